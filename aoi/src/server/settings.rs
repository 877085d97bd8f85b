use tickmesh_sim::{Fixed, Geometry};

use super::Falloff;
use crate::InputNumber;
use crate::codec::row::Form;

/// A band of distance and rank around a viewer. An entity is in the first ring whose two limits it meets, or else
/// in the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring {
    /// Its outer edge, in percent of the view radius.
    pub within_percent: u32,
    /// How many entities it and the rings inside it hold.
    pub nearest: u32,
    /// In a crowd, the longest that an update waits, met by a power of two of snapshots. In the first ring none waits.
    pub interval_ms: u32,
    /// The most bits of position after the binary point. It is rounded up to 2, 3, 4 or 6.
    pub precision_bits: u32,
}

impl Ring {
    /// The most rings.
    pub const MAX: usize = 4;

    /// The rings of a server that is told nothing else.
    pub const DEFAULTS: [Self; 4] = [
        Self { within_percent: 40, nearest: 128, interval_ms: 0, precision_bits: 6 },
        Self { within_percent: 70, nearest: 256, interval_ms: 70, precision_bits: 6 },
        Self { within_percent: 110, nearest: 384, interval_ms: 140, precision_bits: 4 },
        Self { within_percent: 110, nearest: 65_535, interval_ms: 540, precision_bits: 2 },
    ];

    /// The snapshots from one of its turns to the next.
    #[inline]
    pub(super) fn period(&self, budget: &SnapshotBudget) -> u32 {
        1 << ((self.interval_ms * budget.update_hz / 1000).max(1).ilog2() + budget.slowdown).min(6)
    }
}

/// What all views of a server share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ViewSettings {
    /// An entity enters a view within this distance.
    pub radius: Fixed,
    /// The most entities in one view, besides global and watched ones: the nearest that move, then the nearest
    /// at rest.
    pub max_view: u32,
    /// From the innermost out.
    pub rings: Vec<Ring>,
}

impl ViewSettings {
    /// How far past the radius an entity must go to leave a view.
    pub const HYSTERESIS: Fixed = Fixed::int(4);

    /// The longest time between two searches for a view's members.
    pub const REFRESH_MS: u32 = 133;

    /// How long an answer of `Game::access` must last: until the next search, its snapshot, and one more if that is lost.
    pub const SIGHT_MS: u32 = Self::REFRESH_MS + 66;
    /// The largest `max_view`.
    pub const MAX_VIEW: u32 = u16::MAX as u32;

    /// The game's own radius, and the defaults.
    pub fn new(geometry: &Geometry) -> Self {
        Self { radius: geometry.view_radius, max_view: 1_024, rings: Ring::DEFAULTS.to_vec() }
    }

    /// How far from its viewer a member can be.
    pub fn exit_radius(&self) -> Fixed {
        self.radius + Self::HYSTERESIS
    }

    /// The level of the last ring, which in a crowd is the far tier.
    #[inline]
    pub(super) fn far_level(&self) -> Option<usize> {
        Some(self.rings.len()).filter(|&level| level > 1)
    }

    /// Checks the limits.
    ///
    /// # Errors
    /// A sentence that names the setting.
    pub fn check(&self) -> Result<(), String> {
        let problem = if !(1..=Self::MAX_VIEW).contains(&self.max_view) {
            "max_view is from 1 to 65535"
        } else if !(Fixed::ONE..=Geometry::MAX_SIDE).contains(&self.radius) {
            "the view radius is from 1 m to the side of the largest world"
        } else if !(1..=Ring::MAX).contains(&self.rings.len()) {
            "there are from 1 to 4 rings"
        } else if self.rings[0].interval_ms != 0 || self.rings[0].precision_bits != Form::FULL_BITS {
            "the first ring has full detail: interval_ms = 0 and precision_bits = 6"
        } else if self.rings.iter().any(|ring| ring.interval_ms > 2_000 || ring.within_percent > 1_000) {
            "a ring's interval_ms is at most 2000, and its within_percent at most 1000"
        } else if self.rings.iter().any(|ring| ring.precision_bits > Form::FULL_BITS) {
            "a ring's precision_bits is at most 6"
        } else if !self.rings.is_sorted_by(|inner, outer| {
            inner.within_percent <= outer.within_percent
                && inner.nearest <= outer.nearest
                && inner.precision_bits >= outer.precision_bits
        }) {
            "each ring has at least the within_percent and nearest, and at most the precision_bits, of the one before"
        } else {
            return Ok(());
        };
        Err(problem.to_owned())
    }
}

/// What varies from one snapshot to the next.
#[derive(Clone, Copy, Debug)]
pub struct SnapshotBudget {
    /// The bytes that its datagrams' bodies may take.
    pub bytes: usize,
    /// The budget of a snapshot that has saved nothing. An update larger than that is sent on credit.
    pub allowance: usize,
    /// The snapshots a second by which the rings' intervals become counts of snapshots.
    pub update_hz: u32,
    /// How detail falls with distance.
    pub falloff: Falloff,
    /// How many times the outer rings' intervals are doubled, to shed load.
    pub slowdown: u32,
    /// The ticks from the moment that the client draws to the one in which its input is applied.
    pub lookahead: u16,
    /// The last input applied to the avatar.
    pub last_input: InputNumber,
    /// Zero if the jitter buffer ran dry since the last snapshot, else one more than the fewest inputs to spare.
    pub input_margin: u32,
    /// Whether a snapshot was withheld since the last one.
    pub choked: bool,
}
