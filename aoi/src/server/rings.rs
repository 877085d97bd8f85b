//! At which level each member of a view is.

use tickmesh_sim::Fixed;

use super::members::{Block, Members, bit, each};
use super::nearby::{squared, within};
use super::renewals::LEVELS;
use super::{Ring, ViewSettings};

/// Members count as a tenth nearer than they are, so that the edges of a crowded view and of rings do not flicker.
pub const FAVOUR: f32 = 0.8;
/// A histogram of squared distances keeps the top bits of each float. Its buckets are 4% wide, from 0.5 m to 512 m.
const BUCKET_SHIFT: u32 = 19;
const FIRST_BUCKET: u32 = (127 + 30) << 4;
const BUCKETS: usize = 20 << 4;

/// How detail falls with distance in one view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Falloff {
    /// Whether an entity is renewed only when its drawn error would pass its tolerance, even in the first ring.
    pub is_tolerant: bool,
    /// Whether the rings' `nearest` and `interval_ms` apply, and the last ring is the far tier.
    pub is_paced: bool,
}

impl Falloff {
    /// Whether any member is in a ring.
    #[inline]
    pub(super) fn has_rings(self) -> bool {
        self.is_tolerant || self.is_paced
    }

    #[inline]
    pub(super) fn level(self, ring: usize) -> usize {
        if ring == 0 { self.is_tolerant.into() } else { ring + 1 }
    }

    /// How many rings it uses.
    #[inline]
    fn rings(self, settings: &ViewSettings) -> usize {
        match self {
            Self { is_paced: true, .. } => settings.rings.len(),
            Self { is_tolerant: true, .. } => settings.rings.len().max(2) - 1,
            _ => 1,
        }
    }

    /// A bit for each level that it uses.
    #[inline]
    pub(super) fn levels(self, settings: &ViewSettings) -> u8 {
        ((2 << self.rings(settings)) - 4) | 1 << self.level(0)
    }
}

/// The squared distance at which each ring but the last ends.
pub struct Edges([f32; Ring::MAX - 1]);

impl Edges {
    /// A ring ends at its own edge. In a paced view it ends sooner, if what is `moving` at these distances fills it.
    pub fn new(
        settings: &ViewSettings,
        falloff: Falloff,
        moving: impl FnOnce(&mut dyn FnMut(&[f32], u64)),
    ) -> Self {
        let (mut edges, rings) =
            ([f32::INFINITY; Ring::MAX - 1], &settings.rings[..falloff.rings(settings) - 1]);
        for (edge, ring) in edges.iter_mut().zip(rings) {
            *edge = squared(settings.radius * Fixed::ratio(ring.within_percent as i32, 100));
        }
        if falloff.is_paced {
            let mut counts = [0_u32; BUCKETS];
            moving(&mut |distances, members| {
                for index in each(0, members) {
                    let bucket = (distances[index].to_bits() >> BUCKET_SHIFT).saturating_sub(FIRST_BUCKET);
                    counts[(bucket as usize).min(BUCKETS - 1)] += 1;
                }
            });
            let (mut bucket, mut nearer) = (1, counts[0]);
            for (edge, ring) in edges.iter_mut().zip(rings) {
                while bucket < BUCKETS && nearer + counts[bucket] <= ring.nearest {
                    (bucket, nearer) = (bucket + 1, nearer + counts[bucket]);
                }
                if bucket < BUCKETS {
                    *edge = edge.min(f32::from_bits((FIRST_BUCKET + bucket as u32) << BUCKET_SHIFT));
                }
            }
        }
        Self(edges)
    }

    #[inline]
    pub fn ring(&self, distance: f32) -> usize {
        self.0.iter().filter(|&&edge| distance > edge).count()
    }

    /// Calls `moved` with each member of the block `number` whose level must change, and with the new level.
    #[inline]
    pub fn assign(
        &self,
        falloff: Falloff,
        members: &mut Members,
        number: usize,
        distances: &[f32; 64],
        mut moved: impl FnMut(&mut Members, usize, usize),
    ) {
        let block @ Block { levels, pinned, .. } = members.blocks[number];
        let (mut beyond, mut were_beyond) = ([0; Ring::MAX - 1], 0);
        let mut changing = levels[usize::from(!falloff.is_tolerant)];
        for (ring, &edge) in self.0.iter().enumerate().rev() {
            were_beyond |= levels[(ring + 2).min(LEVELS - 1)];
            if edge.is_finite() {
                beyond[ring] = were_beyond & !within(distances, edge) | !within(distances, edge / FAVOUR);
            }
            changing |= beyond[ring] ^ were_beyond;
        }
        for member in each(number, changing & block.present() & !pinned) {
            moved(
                members,
                member,
                falloff.level(beyond.iter().filter(|&&mask| mask & bit(member) != 0).count()),
            );
        }
    }
}
