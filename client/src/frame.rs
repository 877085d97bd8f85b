//! What a client draws at one moment: interpolated entities, predicted ones, and children on their parents.

use tickmesh_aoi::Track;
use tickmesh_sim::{EntityId, Fixed, Game, State, Vec3};

use crate::prediction::{Predicted, Prediction, Seen};

/// How many ancestors a child is placed on. Parents may form a cycle, so there must be a limit.
const DEPTH: u8 = 4;

pub struct Frame<'a, G: Game> {
    pub seen: Seen<'a, G>,
    pub prediction: Option<&'a Prediction<G>>,
    pub now: f64,
    /// How much of the newest input's tick has passed.
    pub progress: f64,
    pub interpolates: bool,
}

impl<'a, G: Game> Frame<'a, G> {
    pub fn predicted(&self, entity: &Predicted<G::Entity>) -> G::Entity {
        self.predicted_within(entity, DEPTH)
    }

    /// All but the avatar.
    pub fn entities(self) -> impl Iterator<Item = (EntityId, G::Entity)> + use<'a, G> {
        let time = self.seen.time;
        let spawns =
            self.prediction.into_iter().flat_map(|it| &it.spawns).filter(move |it| it.share(time).is_none());
        let tracks = self.seen.mirror.entities_at(time).map(Ok);
        tracks.chain(spawns.map(|spawn| Err(&spawn.predicted))).filter_map(move |entity| match entity {
            Ok(track) => Some((track.id(), self.tracked(track, DEPTH))),
            // An overdue snapshot can bring the server's copy a moment before it is matched.
            Err(spawn) => self.seen.track(spawn.id).is_none().then(|| (spawn.id, self.predicted(spawn))),
        })
    }

    fn predicted_within(&self, entity: &Predicted<G::Entity>, depth: u8) -> G::Entity {
        self.placed(entity.state.clone(), entity.drawn_offset(self.now, self.progress), depth)
    }

    fn tracked(&self, track: &Track<G::Entity>, depth: u8) -> G::Entity {
        let (id, Seen { time, interval, max_ahead, mirror, .. }) = (track.id(), &self.seen);
        if let Some(controlled) =
            self.prediction.and_then(|it| it.controlled.as_ref()).filter(|it| it.id == id)
        {
            return self.predicted_within(controlled, depth);
        }
        let state = if self.interpolates {
            track.state_at(*time, *interval, *max_ahead)
        } else {
            track.state().clone()
        };
        let spawn = self.prediction.and_then(|it| it.spawns.iter().find(|spawn| spawn.is_copy(id)));
        let lead = spawn.and_then(|spawn| {
            let ahead = self.predicted_within(&spawn.predicted, depth).position()? - state.position()?;
            Some(ahead * (Fixed::ONE - spawn.share(*time)?))
        });
        self.placed(mirror.with_private(id, state), lead.unwrap_or_default(), depth)
    }

    /// `state` on its parent as that is drawn, and then moved by `offset`.
    fn placed(&self, mut state: G::Entity, offset: Vec3, depth: u8) -> G::Entity {
        let on_parent = state.parent().position(|parent| {
            let depth = depth.checked_sub(1)?;
            let drawn = match self.prediction.filter(|it| it.avatar.id == parent) {
                Some(prediction) => self.predicted_within(&prediction.avatar, depth),
                None => self.tracked(self.seen.track(parent)?, depth),
            };
            self.seen.rules.pose(&drawn)
        });
        if let Some(position) = state.position_mut() {
            *position = on_parent.unwrap_or(*position) + offset;
        }
        state
    }
}
