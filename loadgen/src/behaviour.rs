//! How a swarm's bots play: where their inputs come from, which of them are full clients, and how they come and go.

use tickmesh_sim::engine::Rules;
use tickmesh_sim::{EntityId, Game, Random, Sight};

use crate::tracks::{Cursor, Tracks};

/// How a swarm's bots play. By default the game's own bot steers, and nobody leaves.
#[derive(Debug)]
pub struct Behaviour<G: Game> {
    /// Recorded play to replay, in place of [`Game::bot`].
    pub tracks: Option<Tracks<G::Input>>,
    /// The share of the bots that decode, verify and predict; in rooms, the share of the rooms whose bots run
    /// their world. By default it is one in a hundred, and at least eight.
    pub full_clients: Option<f64>,
    /// Bots that go and come back each second: half say goodbye first, and half crash.
    pub churn_per_s: u32,
}

impl<G: Game> Default for Behaviour<G> {
    fn default() -> Self {
        Self { tracks: None, full_clients: None, churn_per_s: 0 }
    }
}

impl<G: Game> Clone for Behaviour<G> {
    fn clone(&self) -> Self {
        Self { tracks: self.tracks.clone(), ..*self }
    }
}

/// An even sample of numbered things, which starts with number zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    chosen: u64,
    of: u64,
}

impl Sample {
    /// So large a `share` of `count` things or, by default, one in a hundred and at least eight.
    pub fn new(share: Option<f64>, count: usize) -> Self {
        const MILLION: u64 = 1_000_000;
        match share {
            Some(share) => Self { chosen: (share * MILLION as f64).round() as u64, of: MILLION },
            None => Self { chosen: 1, of: (count as u64 / 8).clamp(1, 100) },
        }
    }

    #[inline]
    pub fn has(self, number: usize) -> bool {
        number as u64 * self.chosen % self.of < self.chosen
    }
}

/// What chooses one bot's inputs.
pub(crate) struct Controller<G: Game> {
    source: Source<G>,
    random: Random,
}

enum Source<G: Game> {
    Game(G::Bot),
    Replay(Cursor),
}

/// What all the controllers of a swarm share.
pub(crate) struct Inputs<G: Game> {
    seed: u64,
    tracks: Option<Tracks<G::Input>>,
    /// The entities that the bot whose turn it is can see.
    pub others: Vec<(EntityId, G::Entity)>,
    /// The messages that this bot wants to send.
    pub messages: Vec<G::Message>,
}

impl<G: Game> Inputs<G> {
    pub fn new(seed: u64, tracks: Option<Tracks<G::Input>>) -> Self {
        Self { seed, tracks, others: Vec::new(), messages: Vec::new() }
    }

    /// The controller of bot `number`.
    pub fn controller(&self, number: usize) -> Controller<G> {
        let mut random = Random::new(self.seed).fork(number as u64);
        let source = match &self.tracks {
            Some(tracks) => Source::Replay(tracks.random_cursor(&mut random)),
            None => Source::Game(G::Bot::default()),
        };
        Controller { source, random }
    }

    /// The next tick's input for the bot whose avatar is `me`.
    #[inline]
    pub fn choose(
        &mut self,
        bot: &mut Controller<G>,
        rules: &Rules<G>,
        id: EntityId,
        me: &G::Entity,
    ) -> G::Input {
        match &mut bot.source {
            Source::Game(memory) => {
                let Self { others, messages, .. } = self;
                rules.game.bot(memory, &mut Sight { id, me, others, random: &mut bot.random, messages })
            }
            Source::Replay(cursor) => {
                let tracks = self.tracks.as_ref().expect("a cursor comes from tracks");
                tracks.next(cursor, rules.setup.tick_hz).clone()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Sample;

    #[test]
    fn a_sample_has_its_share() {
        let size = |share, count| (0..count).filter(|&number| Sample::new(share, count).has(number)).count();
        assert_eq!([0.0, 0.001, 0.07, 0.3, 1.0].map(|share| size(Some(share), 100)), [0, 1, 7, 30, 100]);
        assert_eq!([3, 80, 5_000].map(|count| size(None, count)), [3, 8, 50]);
    }
}
