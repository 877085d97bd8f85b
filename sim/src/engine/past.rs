//! The world at the end of the last tick, which is all that a step can read.

use super::history::History;
use super::randomness::Randomness;
use super::{CallbackTimer, Pose, Query, Record, Rewind, Role, Rules, Slot, Source, Store, Target};
use crate::context::SpareLists;
use crate::{Aabb, EntityId, Fixed, Game, State, Tick, Vec3};

/// How far from where it is now a parent is looked for in the history.
const PARENT_TRAVEL: Fixed = Fixed::int(24);
/// Each player wakes the sleepers around them once in this many ticks.
const WAKE_PERIOD: u64 = 16;

pub(crate) struct Past<G: Game> {
    pub tick: Tick,
    pub rules: Rules<G>,
    pub store: Store<G::Entity>,
    pub history: History,
    pub spare_lists: SpareLists,
    pub randomness: Randomness,
    /// While the profiler is on.
    pub timer: Option<Box<CallbackTimer>>,
}

impl<G: Game> Past<G> {
    /// The entity `id`, if it is global, or in `layer` and within reach of `anchor`.
    #[inline]
    pub fn find(&self, id: EntityId, layer: u32, anchor: Option<Vec3>) -> Option<&Record<G::Entity>> {
        let record = self.store.record(self.store.find(id)?);
        let in_reach = |position| {
            record.state.layer() == layer
                && anchor.is_some_and(|at| at.is_within(self.rules.geometry.reach, position))
        };
        (record.role != Role::Spectator && record.state.position().is_none_or(in_reach)).then_some(record)
    }

    /// Where the entity `id` will be after the coming step, if it moves as it did in the last. Its own step may run on
    /// another worker, so a child cannot wait for the result.
    pub fn next_pose(&self, id: EntityId, layer: u32, anchor: Option<Vec3>) -> Option<Pose> {
        let record = self.find(id, layer, anchor)?;
        let pose = self.rules.pose(&record.state)?;
        Some(Pose { position: pose.position + record.stride(self.tick), ..pose })
    }

    /// The entity in `slot` as a target, if it is one, and whether it is static.
    #[inline]
    pub fn target(&self, slot: Slot) -> Option<(Target, bool)> {
        let record = self.store.is_placed(slot).then(|| self.store.record(slot))?;
        let target =
            Target { stride: record.stride(self.tick), ..Target::of(&self.rules, record.id, &record.state)? };
        Some((target, self.rules.classes.of(record.state.kind()).is_static))
    }

    /// Lists the owned entities whose class wakes for a player who is near. It costs nothing for each sleeper.
    pub fn list_woken(&self, woken: &mut Vec<Slot>) {
        let waking = self.store.indexes().filter_map(|(class, index)| Some((class.wake_radius?, index)));
        for (radius, index) in waking {
            let players = self.store.players().map(|slot| self.store.record(slot));
            for Record { state, .. } in
                players.filter(|it| it.id.0 % WAKE_PERIOD == self.tick.0 % WAKE_PERIOD)
            {
                if let Some(centre) = state.position() {
                    index.visit(state.layer(), centre, radius, |slot, _| {
                        woken.extend(self.store.owns(slot).then_some(slot))
                    });
                }
            }
        }
    }
}

impl<G: Game> Source for Past<G> {
    fn visit(&self, query: &Query, visit: &mut dyn FnMut(&Target)) {
        self.history.visit(&self.store, query, self.rules.geometry.reach, visit);
    }

    fn pose(&self, id: EntityId, query: &Query) -> Option<Pose> {
        let state = &self.find(id, query.layer, query.anchor)?.state;
        let mut pose = self.rules.pose(state)?;
        if query.rewind > Rewind::NONE {
            let bounds = Aabb { min: pose.position, max: pose.position }.grown(PARENT_TRAVEL);
            let is_solid_only = self.rules.classes.is_solid(state.kind());
            self.visit(&Query { bounds, is_solid_only, ..*query }, &mut |target| {
                if target.id == id {
                    pose = target.pose();
                }
            });
        }
        Some(pose)
    }
}
