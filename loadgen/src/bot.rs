//! One bot: a client, and what chooses its inputs.

use std::time::Duration;

use tickmesh_client::{Client, Delivery};
use tickmesh_sim::Game;

use crate::Tally;
use crate::behaviour::{Controller, Inputs};

pub struct Bot<G: Game> {
    pub client: Client<G>,
    pub controller: Controller<G>,
}

impl<G: Game> Bot<G> {
    /// Gives the inputs that are due.
    #[inline]
    pub fn play(&mut self, now: Duration, inputs: &mut Inputs<G>, tally: &mut Tally) {
        let Self { client, controller } = self;
        tally.notices += std::iter::from_fn(|| client.poll_notice()).count() as u64;
        if let Some(mirror) = client.mirror().filter(|_| G::BOTS_SEE) {
            inputs.others.clear();
            inputs.others.extend(mirror.entities().map(|track| (track.id(), track.state().clone())));
        }
        while client.input_due(now)
            && let (Some(rules), Some(id), Some(me)) =
                (client.rules(), client.avatar_id(), client.predicted())
        {
            let input = inputs.choose(controller, rules, id, me);
            client.push_input(now, input);
        }
        for message in inputs.messages.drain(..) {
            tally.messages_unsent += u64::from(client.send(Delivery::Reliable, message).is_err());
        }
    }
}
