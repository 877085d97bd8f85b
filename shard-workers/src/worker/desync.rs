//! What follows from a client's check of its view: a resync, an inquiry, and in the end a farewell.

use std::time::Duration;

use tickmesh_aoi::{Discrepancy, Downstream, Testimony};
use tickmesh_pmd::Port;
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::bits::BitReader;
use tickmesh_wire::{ClientIndex, Delivery, FarewellReason};

use super::Worker;

/// Checks that come closer together than this are not judged, so that no client can buy itself more work.
const LEAST_INTERVAL: Duration = Duration::from_millis(30);

/// A client's view that differed from the server's, with both sides' states.
#[derive(Clone, Debug)]
pub struct Desync<E> {
    /// From the client's token.
    pub client_id: u64,
    /// The newest tick that the client had.
    pub tick: Tick,
    /// How many entities of the check differed. The first few are below.
    pub entities: u32,
    /// What the client should have had.
    pub expected: Testimony<E>,
    /// What it says that it had.
    pub reported: Testimony<E>,
}

/// A session's record of desyncs.
pub struct Suspicion<E> {
    next_check: Duration,
    desyncs: u32,
    /// The one about which the client has been asked.
    open: Option<Box<Discrepancy<E>>>,
}

impl<E> Suspicion<E> {
    pub const NONE: Self = Self { next_check: Duration::ZERO, desyncs: 0, open: None };

    /// Joins a client's testimony to what it was asked about.
    pub fn close(&mut self, client_id: u64, reported: Testimony<E>) -> Option<Desync<E>> {
        let Discrepancy { tick, entities, expected, .. } = *self.open.take()?;
        Some(Desync { client_id, tick, entities, expected, reported })
    }
}

impl<G: Game, P: Port> Worker<G, P> {
    #[inline(never)]
    pub(super) fn judge_check(&mut self, index: ClientIndex, check: BitReader) {
        let (counters, now) = (&mut self.totals.counters, self.watch.now);
        let Some(session) = self.roster.get_mut(index).filter(|session| session.slot().is_some()) else {
            return;
        };
        if now < session.suspicion.next_check {
            return counters.over_check_rate += 1;
        }
        session.suspicion.next_check = now + LEAST_INTERVAL;
        let world = (&self.region.shard, session.intent.avatar);
        let Ok((judged, discrepancy)) = self.replicator.verify(&mut session.view, world, check) else {
            return counters.bad_payload += 1;
        };
        counters.states_checked += u64::from(judged);
        let (Some(discrepancy), suspicion) = (discrepancy, &mut session.suspicion) else { return };
        counters.desyncs += 1;
        // The desync that is one too many is inquired into as well, unless the client will not answer.
        if suspicion.desyncs > self.settings.max_desyncs {
            return self.expel(index);
        }
        suspicion.desyncs += 1;
        self.scratch.clear();
        Downstream::<G>::write_inquiry(&discrepancy.inquiry, &mut self.scratch);
        if suspicion.open.is_none()
            && session.link.send_message(Delivery::Reliable, self.scratch.bytes()).is_ok()
        {
            suspicion.open = Some(Box::new(discrepancy));
        }
    }

    /// Reports the desyncs whose testimony came in this step, and sends away those who have had too many.
    pub(super) fn close_inquiries(&mut self) {
        while let Some((index, desync)) = self.testified.pop() {
            self.report.as_mut().expect("a step has a report").desyncs.push(desync);
            if self
                .roster
                .get(index)
                .is_some_and(|session| session.suspicion.desyncs > self.settings.max_desyncs)
            {
                self.expel(index);
            }
        }
    }

    fn expel(&mut self, index: ClientIndex) {
        self.totals.counters.kicks += 1;
        self.end_session(index, Some((FarewellReason::Desynced, "")));
    }
}
