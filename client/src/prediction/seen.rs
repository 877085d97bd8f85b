//! A client's view as the scene that movement reads.

use tickmesh_aoi::{Mirror, Track, ViewTime};
use tickmesh_sim::engine::{Pose, Query, Rules, Source, Target};
use tickmesh_sim::{EntityId, Fixed, Game, State};

/// How far from its newest state a moving entity may have been at the time that is drawn.
const TRAVEL: Fixed = Fixed::int(24);

/// The view at one moment. The server rewinds to the same moment for an input that is stamped with it.
pub struct Seen<'a, G: Game> {
    pub rules: &'a Rules<G>,
    pub mirror: &'a Mirror<G::Entity>,
    pub time: ViewTime,
    /// The ticks between snapshots, and those for which dead reckoning goes on.
    pub interval: u64,
    pub max_ahead: Fixed,
}

impl<G: Game> Seen<'_, G> {
    pub fn at(&self, time: ViewTime) -> Self {
        Self { time, ..*self }
    }

    pub fn track(&self, id: EntityId) -> Option<&Track<G::Entity>> {
        self.mirror.entities_at(self.time).find(|track| track.id() == id)
    }

    fn is_static(&self, track: &Track<G::Entity>) -> bool {
        self.rules.classes.of(track.state().kind()).is_static
    }

    fn state(&self, track: &Track<G::Entity>) -> G::Entity {
        if self.is_static(track) {
            track.state().clone()
        } else {
            track.estimate(self.time, self.interval, self.max_ahead)
        }
    }
}

impl<G: Game> Source for Seen<'_, G> {
    fn visit(&self, query: &Query, visit: &mut dyn FnMut(&Target)) {
        let classes = &self.rules.classes;
        let statics = self.mirror.entities().filter(|track| self.is_static(track));
        for track in statics.chain(self.mirror.entities_at(self.time).filter(|track| !self.is_static(track)))
        {
            let (class, position) = (classes.of(track.state().kind()), track.state().position());
            let margin = classes.extent + if class.is_static && class.is_solid { Fixed::ONE } else { TRAVEL };
            if (class.is_solid || !query.is_solid_only)
                && position.is_some_and(|position| query.may_touch(position, margin))
                && let Some(target) = Target::of(self.rules, track.id(), &self.state(track))
            {
                visit(&target);
            }
        }
    }

    fn pose(&self, id: EntityId, query: &Query) -> Option<Pose> {
        let state = self.state(self.track(id)?);
        self.rules.pose(&state).filter(|_| state.layer() == query.layer)
    }
}
