//! What a worker does for an operator, at the end of a tick.

use tickmesh_pmd::Port;
use tickmesh_sim::Game;
use tickmesh_wire::{ClientIndex, FarewellReason};

use super::Worker;
use crate::{ClientState, Clock, Errand, Phase};

/// The most errands that one tick runs.
const ERRANDS_PER_TICK: usize = 4;

impl<G: Game, P: Port> Worker<G, P> {
    /// On the first worker, closes the door of a draining node, and says how many errands this tick runs.
    pub(super) fn take_orders(&mut self) -> u8 {
        let Some(lobby) = &mut self.lobby else { return 0 };
        // Counted first, so that whoever sends an errand after beginning to drain finds the door shut on its return.
        let errands = self.reporter.hatch.waiting.slots().min(ERRANDS_PER_TICK) as u8;
        if self.reporter.hatch.drain.has_begun() {
            lobby.close();
        }
        errands
    }

    #[inline]
    pub(super) fn run_errands(&mut self, clock: &impl Clock) {
        if self.verdict.errands == 0 && self.reporter.hatch.regrants == 0 {
            return;
        }
        for _ in 0..self.verdict.errands {
            let mut errand =
                self.reporter.hatch.waiting.pop().expect("the first worker gets its errand last");
            self.run_errand(&mut errand);
            assert!(self.reporter.hatch.done.push(errand).is_ok(), "the ring holds every errand under way");
        }
        if let Some(left) = self.reporter.hatch.regrants.checked_sub(1) {
            self.reporter.hatch.regrants = left;
            for index in (0..self.roster.end()).map(ClientIndex) {
                if let Some(session) = self.roster.get_mut(index) {
                    session.pacing.grant(session.wishes, &self.settings);
                }
            }
        }
        self.watch.lap(clock, Phase::Exchange);
    }

    fn run_errand(&mut self, errand: &mut Errand) {
        match errand {
            Errand::List { indices, clients, end } => {
                clients.extend(indices.clone().filter_map(|index| self.describe(ClientIndex(index))));
                *end = self.roster.end();
            }
            Errand::Kick { index, client_id, text, found } => {
                let index = ClientIndex(*index);
                *found = self.describe(index).is_some_and(|client| client.client_id == *client_id);
                if *found {
                    self.totals.counters.kicks += 1;
                    self.end_session(index, Some((FarewellReason::Refused, text)));
                }
            }
            Errand::Limit(settings) => {
                std::mem::swap(&mut self.settings, settings);
                // A session that the lobby made under the old limits may be on its way here until the next tick.
                self.reporter.hatch.regrants = 2;
            }
            Errand::Chart(chart) => chart.draw(&self.region),
            Errand::Tap(tap) => std::mem::swap(&mut self.port.tap, tap),
        }
    }

    /// The session at `index`, if it is here and has an avatar or a room.
    fn describe(&self, index: ClientIndex) -> Option<ClientState> {
        let session = self.roster.get(index)?;
        let room = self.rooms.as_ref().and_then(|rooms| rooms.place_of(index));
        (room.is_some() || session.slot().is_some()).then(|| ClientState {
            index: index.0,
            client_id: session.client_id,
            label: session.label,
            address: session.flow.remote,
            worker: self.me,
            link: session.link.stats(),
            pace: session.pacing.told(),
            choke: session.pacing.choke(),
            visible: session.visible,
            room,
        })
    }
}
