//! What a client moves ahead of the server: its avatar, what that controls, and what the two spawn.

mod predicted;
mod seen;
mod spawn;

use tickmesh_aoi::{Controlled, InputNumber};
use tickmesh_sim::{EntityId, Game, State, Tick, Vec3};

pub use self::predicted::Predicted;
pub use self::seen::Seen;
use self::spawn::Spawn;
use crate::Config;
use crate::inputs::Inputs;

/// The most spawns that are predicted at once. The others are drawn when the server sends them.
const MOST_SPAWNS: usize = 256;

pub struct Prediction<G: Game> {
    pub avatar: Predicted<G::Entity>,
    pub controlled: Option<Predicted<G::Entity>>,
    /// The server's newest state of the controlled entity, until the prediction has started again from it.
    news: Option<Box<Controlled<G::Entity>>>,
    news_tick: Tick,
    pub spawns: Vec<Spawn<G::Entity>>,
}

/// When a reconciliation happens, and what it goes by.
pub struct Reconciliation<'a, G: Game> {
    pub now: f64,
    /// The time over which a small correction is blended away.
    pub fade: f64,
    pub seen: Seen<'a, G>,
    pub inputs: &'a Inputs<G::Input>,
    pub config: &'a Config,
}

impl<G: Game> Reconciliation<'_, G> {
    /// Starts `entity` again from the server's `state`, and replays the inputs after `applied`. Returns whether that
    /// has moved it.
    fn replay(
        &self,
        entity: &mut Predicted<G::Entity>,
        (tick, state): (Tick, G::Entity),
        applied: InputNumber,
    ) -> bool {
        let (outcome, position) = (entity.outcome(), entity.position(&self.seen));
        (entity.state, entity.tick) = (state, tick);
        if self.config.predict {
            for stamped in self.inputs.after(applied) {
                entity.advance(&self.seen.at(stamped.view_time), &stamped.input, &mut |_, _| {});
            }
        } else {
            entity.stride = Vec3::ZERO;
        }
        let has_moved = entity.outcome() != outcome;
        if has_moved {
            entity.smooth(
                self.now,
                position - entity.position(&self.seen),
                self.fade,
                self.config.snap_distance,
            );
        }
        has_moved
    }
}

impl<G: Game> Prediction<G> {
    pub fn new(avatar: EntityId, (tick, state): (Tick, &G::Entity)) -> Self {
        let avatar = Predicted::new(avatar, state.clone(), tick);
        Self { avatar, controlled: None, news: None, news_tick: Tick(0), spawns: Vec::new() }
    }

    /// Applies the input `number`, which is given while the client draws `seen`.
    pub fn advance(&mut self, seen: &Seen<G>, number: InputNumber, input: &G::Input) {
        for Spawn { predicted, .. } in &mut self.spawns {
            if seen.rules.classes.is_predicted(predicted.state.kind()) {
                predicted.advance(seen, &G::Input::default(), &mut |_, _| {});
            }
        }
        for entity in self.controlled.iter_mut().chain([&mut self.avatar]) {
            let (spawner, tick, first) = (entity.id, entity.tick + 1, self.spawns.len());
            entity.advance(seen, input, &mut |id, state| {
                let (predicted, count) =
                    (Predicted::new(id, state, tick), (self.spawns.len() - first) as u64);
                if self.spawns.len() < MOST_SPAWNS {
                    self.spawns.push(Spawn::new(predicted, (spawner, count), number, seen.time));
                }
            });
        }
    }

    /// Keeps the server's state of the controlled entity for the next reconciliation, unless it has been overtaken.
    pub fn receive(&mut self, controlled: Box<Controlled<G::Entity>>) {
        if controlled.tick > self.news_tick {
            (self.news_tick, self.news) = (controlled.tick, Some(controlled));
        }
    }

    /// Starts again from the server's newest states. Returns whether that has moved the avatar or what it controls.
    pub fn reconcile(&mut self, by: &Reconciliation<G>, (tick, avatar): (Tick, &G::Entity)) -> bool {
        let (seen, mirror) = (&by.seen, by.seen.mirror);
        let confirmed = (tick, mirror.with_private(self.avatar.id, avatar.clone()));
        let mut has_moved = by.replay(&mut self.avatar, confirmed, mirror.last_input());
        let wanted = seen.rules.game.controlled(avatar).filter(|_| by.config.predict);
        if let Some(news) = self.news.take().filter(|news| Some(news.id) == wanted) {
            let Controlled { id, tick, last_input, state } = *news;
            let was_predicted = self.controlled.as_ref().is_some_and(|it| it.id == id);
            // It glides ahead from where it has been drawn.
            let drawn =
                || seen.track(id).map(|track| track.state_at(seen.time, seen.interval, seen.max_ahead));
            let entity = match &mut self.controlled {
                Some(entity) if was_predicted => entity,
                place => place.insert(Predicted::new(id, drawn().unwrap_or_else(|| state.clone()), tick)),
            };
            has_moved |=
                by.replay(entity, (tick, mirror.with_private(id, state)), last_input) && was_predicted;
        }
        for place in 0..self.spawns.len() {
            if let Some(copy) =
                self.spawns[place].find_copy(seen, |id| self.spawns.iter().any(|it| it.is_copy(id)))
            {
                self.spawns[place].confirm(copy);
            }
        }
        self.spawns.retain(|spawn| !spawn.is_over(seen));
        has_moved
    }
}
