//! One bot: a client, and what chooses its inputs.

use std::time::Duration;

use tickmesh_client::{Client, Delivery};
use tickmesh_sim::{EntityId, Game, Random, Sight};

use crate::Tracks;
use crate::behaviour::Controller;

pub struct Bot<G: Game> {
    pub client: Client<G>,
    controller: Controller<G>,
    random: Random,
}

/// Lists that all bots share.
pub struct Scratch<G: Game> {
    others: Vec<(EntityId, G::Entity)>,
    messages: Vec<G::Message>,
    /// Messages and events that the bots have received.
    pub notices: u64,
    /// Messages that a full queue refused.
    pub unsent: u64,
}

impl<G: Game> Scratch<G> {
    pub fn new() -> Self {
        Self { others: Vec::new(), messages: Vec::new(), notices: 0, unsent: 0 }
    }
}

impl<G: Game> Bot<G> {
    pub fn new(client: Client<G>, tracks: Option<&Tracks<G::Input>>, mut random: Random) -> Self {
        Self { client, controller: Controller::new(tracks, &mut random), random }
    }

    /// Gives the inputs that are due.
    #[inline]
    pub fn play(&mut self, now: Duration, tracks: Option<&Tracks<G::Input>>, scratch: &mut Scratch<G>) {
        scratch.notices += std::iter::from_fn(|| self.client.poll_notice()).count() as u64;
        if let Some(mirror) = self.client.mirror().filter(|_| G::BOTS_SEE) {
            scratch.others.clear();
            scratch.others.extend(mirror.entities().map(|track| (track.id(), track.state().clone())));
        }
        while self.client.input_due(now) {
            let (Some(rules), Some(id), Some(me)) =
                (self.client.rules(), self.client.avatar_id(), self.client.predicted())
            else {
                break;
            };
            let mut sight = Sight {
                id,
                me,
                others: &scratch.others,
                random: &mut self.random,
                messages: &mut scratch.messages,
            };
            let input = self.controller.input(rules, tracks, &mut sight);
            self.client.push_input(now, input);
        }
        for message in scratch.messages.drain(..) {
            scratch.unsent += u64::from(self.client.send(Delivery::Reliable, message).is_err());
        }
    }
}
