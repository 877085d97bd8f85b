//! How a swarm's bots play: where their inputs come from, which of them are full clients, and how they come and go.

use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Game, Random, Sight};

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
pub(crate) enum Controller<G: Game> {
    Game(G::Bot),
    Replay(Cursor),
}

impl<G: Game> Controller<G> {
    pub fn new(tracks: Option<&Tracks<G::Input>>, random: &mut Random) -> Self {
        match tracks {
            Some(tracks) => Self::Replay(tracks.random_cursor(random)),
            None => Self::Game(G::Bot::default()),
        }
    }

    /// The next tick's input. `tracks` are those that the controller was made with.
    #[inline]
    pub fn input(
        &mut self,
        rules: &Rules<G>,
        tracks: Option<&Tracks<G::Input>>,
        sight: &mut Sight<G>,
    ) -> G::Input {
        match self {
            Self::Game(memory) => rules.game.bot(memory, sight),
            Self::Replay(cursor) => {
                tracks.expect("a cursor comes from tracks").next(cursor, rules.setup.tick_hz).clone()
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
