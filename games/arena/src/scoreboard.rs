//! How a kill reaches the scoreboard.

use std::cmp::Reverse;

use tickmesh_sim::Context;

use crate::{Arena, Avatar, Effect, Leader, Scoreboard};

pub(crate) fn credit_kill(me: &mut Avatar, context: &mut Context<Arena>) {
    me.kills = me.kills.saturating_add(1);
    for (board, _) in context.globals::<Scoreboard>() {
        context.effect(board, Effect::Score(Leader { name: me.name, team: me.team, kills: me.kills }));
    }
}

impl Scoreboard {
    pub(crate) fn count(&mut self, killer: &Leader) {
        let score = &mut self.scores[killer.team as usize];
        *score = score.saturating_add(1);
        // Lines need no id: players whose lines are equal are interchangeable.
        let before = Leader { kills: killer.kills.saturating_sub(1), ..*killer };
        let place = self.top.iter().position(|line| *line == before).unwrap_or(self.top.len() - 1);
        if killer.kills > self.top[place].kills {
            self.top[place] = *killer;
            self.top.sort_by_key(|line| Reverse(line.kills));
        }
    }
}
