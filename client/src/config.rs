use std::time::Duration;

use tickmesh_sim::Fixed;
use tickmesh_wire::Rates;

/// How a client plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// What it asks the server for. Zero bytes a second is as many as the server allows.
    pub rates: Rates,
    /// How far behind the newest snapshot other entities are drawn.
    pub interpolation: Duration,
    /// How long an entity goes on by dead reckoning when its updates stop.
    pub extrapolation: Duration,
    /// Whether the avatar moves at once, before the server confirms it.
    pub predict: bool,
    /// The time over which a wrong prediction is blended away.
    pub smoothing: Duration,
    /// A prediction that was wrong by more than this is corrected at once.
    pub snap_distance: Fixed,
    /// Whether to decode other entities. A load-test bot saves most of its time by not doing so.
    pub decode: bool,
    /// Whether to have the server add a hash to each datagram, and check what is decoded against it.
    pub audit: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            rates: Rates { bytes_per_s: 0, update_hz: 30, command_hz: 30 },
            interpolation: Duration::from_millis(100),
            extrapolation: Duration::from_millis(250),
            predict: true,
            smoothing: Duration::from_millis(100),
            snap_distance: Fixed::int(2),
            decode: true,
            audit: false,
        }
    }
}
