//! Driving a worker in real time.

use std::time::Duration;

use tickmesh_pmd::Port;
use tickmesh_sim::Game;

use crate::{Activity, Clock, Worker};

/// The longest nap of a worker whose port cannot wake it.
const NAP: Duration = Duration::from_micros(500);

/// How long an idle worker lets datagrams gather. A burst costs half as much per datagram as a trickle, since the
/// memory of its sessions can be fetched side by side.
const GATHER: Duration = Duration::from_micros(250);

/// How a worker waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdleStrategy {
    /// It has a core to itself, and polls without pause.
    Spin,
    /// It polls a port that cannot wake it, on a core that others need too.
    Share,
    /// Its port wakes it, so it sleeps.
    Sleep,
}

/// Polls `worker` on the calling thread until its node stops. Pin the thread first.
pub fn run_worker<G: Game, P: Port>(worker: &mut Worker<G, P>, clock: &dyn Clock, idle: IdleStrategy) {
    loop {
        match (worker.poll(clock), idle) {
            (Activity::Finished, _) => return,
            (Activity::Busy, _) => {}
            (Activity::Waiting, IdleStrategy::Spin) => std::hint::spin_loop(),
            (Activity::IdleUntil(due), IdleStrategy::Spin) => {
                let until = due.min(clock.now() + GATHER);
                while clock.now() < until {
                    std::hint::spin_loop();
                }
            }
            (Activity::Waiting, _) => std::thread::yield_now(),
            (Activity::IdleUntil(due), IdleStrategy::Share) => {
                std::thread::sleep(due.saturating_sub(clock.now()).min(NAP))
            }
            (Activity::IdleUntil(due), IdleStrategy::Sleep) => worker.wait(due.saturating_sub(clock.now())),
        }
    }
}
