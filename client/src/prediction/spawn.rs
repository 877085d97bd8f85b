//! An entity that a predicted movement has spawned, until it has become the server's copy.
//!
//! The prediction is ahead of what the client draws by its *lead*: a round trip and the interpolation delay. Once the
//! server's copy is drawn, the two are blended over twice that time, so the entity slows to half its speed and never jumps.

use tickmesh_aoi::{InputNumber, ViewTime};
use tickmesh_sim::engine::predicted_id;
use tickmesh_sim::{EntityId, Fixed, Game, State, Tick};

use super::{Predicted, Seen};

/// A server that repeats or skips inputs applies one in another tick, which changes the ids of its spawns.
const TICK_SHIFTS: [i64; 7] = [0, -1, 1, -2, 2, -3, 3];
/// A spawn is given up once the server has applied so many later inputs, and has not sent it.
const PATIENCE: u64 = 12;

pub struct Spawn<E> {
    pub predicted: Predicted<E>,
    spawner: EntityId,
    /// Its place among the spawns of its `input`.
    count: u64,
    input: InputNumber,
    lead: Fixed,
    /// The tick from which the server's copy is in view.
    confirmed: Option<Tick>,
}

impl<E: State> Spawn<E> {
    /// The spawn `count` of the `input` of `spawner`, which was given while the client drew `time`.
    pub fn new(
        predicted: Predicted<E>,
        (spawner, count): (EntityId, u64),
        input: InputNumber,
        time: ViewTime,
    ) -> Self {
        let lead = (-time.ticks_after(predicted.tick)).max(Fixed::ONE);
        Self { predicted, spawner, count, input, lead, confirmed: None }
    }

    /// The server's copy, if it has come and this spawn is still without one. It is none that `is_taken`.
    pub fn find_copy<G: Game<Entity = E>>(
        &self,
        seen: &Seen<G>,
        is_taken: impl Fn(EntityId) -> bool,
    ) -> Option<(EntityId, Tick)> {
        let age =
            seen.mirror.last_input().0.checked_sub(self.input.0).filter(|_| self.confirmed.is_none())?;
        let tick = seen.mirror.avatar()?.0.back(age);
        let ids = TICK_SHIFTS
            .map(|shift| predicted_id(self.spawner, Tick(tick.0.saturating_add_signed(shift)), self.count));
        let track = |id| seen.mirror.entities().find(|track| track.id() == id);
        ids.into_iter().filter(|&id| !is_taken(id)).find_map(|id| Some((id, track(id)?.since())))
    }

    pub fn confirm(&mut self, (id, since): (EntityId, Tick)) {
        (self.predicted.id, self.confirmed) = (id, Some(since));
    }

    pub fn is_copy(&self, id: EntityId) -> bool {
        self.confirmed.is_some() && self.predicted.id == id
    }

    /// How much of the server's copy is in what is drawn at `time`, once that copy is drawn.
    pub fn share(&self, time: ViewTime) -> Option<Fixed> {
        let ticks = time.ticks_after(self.confirmed?);
        (ticks >= Fixed::ZERO).then(|| (ticks / (self.lead * 2)).min(Fixed::ONE))
    }

    pub fn is_over<G: Game<Entity = E>>(&self, seen: &Seen<G>) -> bool {
        match self.confirmed {
            Some(_) => self.share(seen.time) == Some(Fixed::ONE),
            None => seen.mirror.last_input().0 > self.input.0 + PATIENCE,
        }
    }
}
