//! Up to which tick every effect in the mesh has settled, so that an avatar can leave with all that it is owed.
//!
//! Each heartbeat names the oldest remote effect that its node holds. The oldest of all nodes is the *horizon*: every
//! earlier effect has landed. Their answers were all sent by the time that this was seen, so the answers have landed
//! once the horizon has passed that time too.

use std::collections::VecDeque;

use tickmesh_sim::Tick;

/// An effect spends up to this many ticks within a node before it goes in search of its target.
const TICKS_WITHIN_NODE: u64 = 4;

#[derive(Default)]
pub struct Horizon {
    /// Each advance of the horizon: the newest tick of any node then, and the horizon.
    advances: VecDeque<(Tick, Tick)>,
    highest: Tick,
    settled: Tick,
}

impl Horizon {
    /// Takes the `horizon` as it is when the newest tick of any node is `newest`. Returns the last settled tick.
    pub fn advance(&mut self, newest: Tick, horizon: Tick) -> Tick {
        if horizon > self.highest {
            self.highest = horizon;
            self.advances.push_back((newest, horizon));
        }
        while let Some((_, then)) =
            self.advances.pop_front_if(|(seen, _)| *seen <= horizon.back(TICKS_WITHIN_NODE))
        {
            self.settled = then.back(TICKS_WITHIN_NODE);
        }
        self.settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tick_settles_only_once_the_horizon_has_passed_the_moment_at_which_its_effects_had_landed() {
        let mut horizon = Horizon::default();
        // An effect of tick 10 is held up until tick 100, and its answer until tick 200.
        let settled = [(50, 10), (101, 100), (150, 100), (201, 201)]
            .map(|(now, oldest)| horizon.advance(Tick(now), Tick(oldest)).0);
        assert_eq!(settled, [0, 6, 6, 96]);
    }
}
