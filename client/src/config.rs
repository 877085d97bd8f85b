use std::time::Duration;

use tickmesh_sim::engine::hello_hash;
use tickmesh_sim::{Fixed, Game, Geometry};
use tickmesh_wire::{Hello, Rates, WIRE_VERSION};

/// How far in the past other entities are drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Interpolation {
    /// Not at all: each is drawn in its newest state, and moves in steps.
    Off,
    /// By [`Config::interpolation`].
    #[default]
    Fixed,
    /// By as little as the link's jitter and loss allow, up to [`Config::max_interpolation`].
    Adaptive,
}

/// How a client plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// What it asks the server for. Zero bytes a second is as many as the server allows.
    pub rates: Rates,
    /// How far behind the newest snapshot other entities are drawn. With zero, dead reckoning does all the work.
    pub interpolation: Duration,
    /// Whether that delay is kept, or is only where an adaptive one starts.
    pub interpolation_mode: Interpolation,
    /// The most that the delay may grow to in play. The server is told, and compensates for no more.
    pub max_interpolation: Duration,
    /// How long an entity goes on by dead reckoning when an update is overdue.
    pub extrapolation: Duration,
    /// Whether the avatar moves at once, before the server confirms it.
    pub predict: bool,
    /// The time over which a wrong prediction, or wrong dead reckoning, is blended away. A prediction that was
    /// wrong by over a metre takes this for each metre, up to three times.
    pub smoothing: Duration,
    /// A prediction that was wrong by more than this is corrected at once.
    pub snap_distance: Fixed,
    /// Whether to decode other entities. A load-test bot saves most of its time by not doing so.
    pub decode: bool,
    /// Whether to have the server add a hash to each datagram, and check what is decoded against it.
    pub audit: bool,
    /// The time in which the client reports all of its view to the server, which mends it if it has gone wrong.
    /// Zero reports nothing.
    pub check_period: Duration,
}

impl Config {
    /// The longest delay that a client keeps states for. One that is given a longer uses this.
    pub const INTERPOLATION_LIMIT: Duration = Duration::from_millis(750);

    /// The delay that the hello announces.
    pub(crate) fn longest_interpolation(&self) -> Duration {
        self.interpolation.max(self.max_interpolation)
    }

    /// The first packet that a client with these settings sends to a node.
    #[cold]
    pub(crate) fn hello<G: Game>(&self) -> Hello {
        Hello {
            wire_version: WIRE_VERSION,
            schema_hash: hello_hash::<G>(false),
            rates: self.rates,
            interpolation_ms: self.longest_interpolation().as_millis().min(u16::MAX.into()) as u16,
            audit: self.audit && self.decode,
        }
    }

    /// With both delays held to [`Config::INTERPOLATION_LIMIT`].
    pub(crate) fn within_limits(self) -> Self {
        let [interpolation, max_interpolation] =
            [self.interpolation, self.max_interpolation].map(|delay| delay.min(Self::INTERPOLATION_LIMIT));
        Self { interpolation, max_interpolation, ..self }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            rates: Rates { bytes_per_s: 0, update_hz: 30, command_hz: 30 },
            interpolation: Duration::from_millis(100),
            interpolation_mode: Interpolation::Fixed,
            max_interpolation: Duration::from_millis(200),
            extrapolation: Duration::from_millis(250),
            predict: true,
            smoothing: Duration::from_millis(100),
            snap_distance: Geometry::TELEPORT,
            decode: true,
            audit: false,
            check_period: Duration::from_millis(800),
        }
    }
}
