//! Entities that ride on others.

use super::Pose;
use super::shape::turned;
use crate::{Data, EntityId, Fixed, State, Vec3};

/// The offset of a child that is to stay where it stands. The engine replaces it when the game's call returns.
const IN_PLACE: Vec3 = Vec3::int(-15, -15, -15);

/// What an entity rides on, and where. Mark the field `#[field(parent)]`.
///
/// The engine keeps a child at its offset from its parent, which turns with [`Game::facing`](crate::Game::facing). If the game moves the
/// child, the offset follows. A child steps in every tick. It is let go when its parent despawns, changes layer or is
/// out of reach, or when its offset is 15 m or more on an axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub struct Parent {
    id: Option<EntityId>,
    #[field(range = -15..=15)]
    offset: Vec3,
}

impl Parent {
    /// Riding on nothing.
    pub const NONE: Self = Self { id: None, offset: Vec3::ZERO };

    /// Riding on `id` at `offset`, as in a seat.
    pub fn at(id: EntityId, offset: Vec3) -> Self {
        Self { id: Some(id), offset }
    }

    /// Riding on `id` from where the child stands, as on a platform.
    pub fn on(id: EntityId) -> Self {
        Self::at(id, IN_PLACE)
    }

    /// The parent.
    pub fn id(self) -> Option<EntityId> {
        self.id
    }

    /// The child's position in its parent's axes.
    pub fn offset(self) -> Vec3 {
        self.offset
    }

    /// Offsets from two parents have nothing to do with each other, so they do not blend.
    #[doc(hidden)]
    pub fn blend_on_one(&self, later: &Self, fraction: Fixed) -> Self {
        if self.id == later.id { self.blend(later, fraction) } else { *self }
    }

    /// The child's position, if `pose` knows its parent's.
    #[doc(hidden)]
    pub fn position(self, pose: impl FnOnce(EntityId) -> Option<Pose>) -> Option<Vec3> {
        Some(pose(self.id.filter(|_| self.offset != IN_PLACE)?)?.to_world(self.offset))
    }
}

/// An entity's parent and position when the two last agreed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// Its parent.
    pub parent: Parent,
    /// Its position.
    pub position: Vec3,
}

impl Placement {
    /// That of `state`.
    #[inline]
    pub fn of(state: &impl State) -> Self {
        Self { parent: state.parent(), position: state.position().unwrap_or_default() }
    }

    /// Makes the parent and the position of `state` agree again, after the game may have changed either. Returns false
    /// if `pose` does not know the parent.
    #[inline]
    pub(crate) fn follow<E: State>(
        &mut self,
        state: &mut E,
        pose: impl FnOnce(EntityId) -> Option<Pose>,
    ) -> bool {
        if !E::HAS_PARENT {
            return true;
        }
        let (before, now) = (*self, Self::of(state));
        *self = now;
        let Some(id) = now.parent.id else { return true };
        let known = pose(id);
        let Pose { position, facing } = known.unwrap_or_default();
        let offset = if now.parent.offset != IN_PLACE && now.parent != before.parent {
            now.parent.offset
        } else if before.parent.id == Some(id) && before.parent.offset != IN_PLACE {
            // Only the change is turned, so that rounding cannot move a child that stands still.
            before.parent.offset + turned(now.position - before.position, -facing)
        } else {
            turned(now.position - position, -facing)
        };
        let is_near = offset.axes().iter().all(|axis| axis.abs() < IN_PLACE.x.abs());
        self.parent = if is_near { Parent::at(id, offset) } else { Parent::NONE };
        self.position = self.parent.position(|_| known).unwrap_or(now.position);
        state.set_parent(self.parent);
        if let Some(position) = state.position_mut() {
            *position = self.position;
        }
        known.is_some()
    }
}
