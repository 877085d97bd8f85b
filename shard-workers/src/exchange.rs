//! What workers tell each other once a tick, and the barrier that ends it.
//!
//! While a worker waits at the barrier, or for room in a ring, it keeps draining its own rings. So no two workers can
//! wait for each other, and no message is ever dropped.

use std::time::Duration;

use tickmesh_bits::ones;
use tickmesh_sim::{EntityId, Game, Session};
use tickmesh_wire::ClientIndex;

use crate::endpoint::{Accepted, Connection, RouteChange};
use crate::mesh::Broadcast;
use crate::rings::Rings;
use crate::world::{AvatarChange, ControlInput, Player, Transfer};

/// What a worker proposes at the barrier. All workers then go by the union of their proposals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub stop: bool,
    /// How many admin requests every worker runs at the end of this tick.
    pub admin_requests: u8,
    /// Whether this tick ends with a checkpoint that was asked for.
    pub checkpoint: bool,
    /// Whether a node that is stopping needs another tick for avatars to leave.
    pub has_leavers: bool,
    /// How far to put the schedule back.
    pub slip: Duration,
    /// How far to bring it forward.
    pub catch_up: Duration,
}

impl Flags {
    fn union(self, other: Self) -> Self {
        Self {
            stop: self.stop | other.stop,
            admin_requests: self.admin_requests.max(other.admin_requests),
            checkpoint: self.checkpoint | other.checkpoint,
            has_leavers: self.has_leavers | other.has_leavers,
            slip: self.slip.max(other.slip),
            catch_up: self.catch_up.max(other.catch_up),
        }
    }
}

pub enum Message<G: Game> {
    Shard(Transfer<G>),
    /// A connection with its player: new, or behind its avatar's handoff.
    Player(Box<Connection>, Box<Player<G>>),
    Avatar(AvatarChange),
    /// For whichever worker owns this avatar in the next step.
    Session(EntityId, Session),
    Control(ControlInput<G::Input>),
    Mesh(Broadcast<G>),
    /// A new connection for a room.
    Member(Box<Accepted>),
    /// The client of this connection in a room has connected anew.
    Replaced(ClientIndex),
    /// For the first worker.
    Route(RouteChange),
    /// The end of its sender's messages for this tick.
    Barrier(Flags),
}

pub struct Exchange<G: Game> {
    /// The union of this tick's flags, once the barrier is passed.
    pub agreed: Flags,
    me: usize,
    rings: Rings<Message<G>>,
    /// A bit for each worker whose barrier has yet to come.
    awaited: u64,
}

impl<G: Game> Exchange<G> {
    pub fn new(me: usize, rings: Rings<Message<G>>) -> Self {
        Self { agreed: Flags::default(), me, rings, awaited: 0 }
    }

    pub fn workers(&self) -> usize {
        self.rings.workers()
    }

    /// Sends `message` to `worker`, which may be this one. Order is kept.
    #[inline]
    pub fn send(&mut self, worker: usize, message: Message<G>) {
        self.rings.stream(worker, message);
    }

    pub fn send_to_all(&mut self, message: impl Fn() -> Message<G>) {
        (0..self.workers()).for_each(|worker| self.send(worker, message()));
    }

    pub fn send_to_others(&mut self, message: impl Fn() -> Message<G>) {
        let me = self.me;
        (0..self.workers()).filter(|&worker| worker != me).for_each(|worker| self.send(worker, message()));
    }

    /// Ends this worker's messages of the tick.
    pub fn enter_barrier(&mut self, flags: Flags) {
        self.send_to_all(|| Message::Barrier(flags));
        self.rings.flush();
        (self.agreed, self.awaited) = (Flags::default(), u64::MAX >> (64 - self.workers()));
    }

    /// Moves waiting messages into the rings. Returns whether any moved.
    pub fn flush(&mut self) -> bool {
        self.rings.flush() > 0
    }

    /// The next message of this tick that has come. It takes the barriers itself.
    #[inline]
    pub fn poll(&mut self) -> Option<Message<G>> {
        for worker in ones(self.awaited) {
            match self.rings.pop(worker) {
                Some(Message::Barrier(flags)) => {
                    (self.agreed, self.awaited) = (self.agreed.union(flags), self.awaited & !(1 << worker));
                }
                Some(message) => return Some(message),
                None => {}
            }
        }
        None
    }

    /// Whether every worker's barrier has come, and this worker's has reached every ring.
    pub fn is_complete(&self) -> bool {
        self.awaited == 0 && !self.rings.is_holding(|message| matches!(message, Message::Barrier(_)))
    }

    pub fn has_lost_a_worker(&self) -> bool {
        self.rings.has_lost_a_worker()
    }
}
