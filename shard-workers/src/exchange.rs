//! What workers tell each other once a tick, and the barrier that ends it.
//!
//! While a worker waits at the barrier, or for room in a ring, it keeps draining its own rings. So no two workers can
//! wait for each other, and no message is ever dropped.
//!
//! A message for an entity goes to the worker that owned the entity in this step. If that worker has handed the entity
//! off, it forwards the message after its barrier. So a worker that was handed an entity also waits for its forwards.

use std::time::Duration;

use tickmesh_bits::ones;
use tickmesh_sim::engine::{Owner, Receipt};
use tickmesh_sim::{EntityId, Game, Session};
use tickmesh_wire::ClientIndex;

use crate::endpoint::{Accepted, Connection, RouteChange};
use crate::mesh::{Broadcast, Instruction};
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
    /// For the first worker, which finds the recipients of posted commands: a single server's new avatar.
    Joined(Owner),
    /// The same, for an avatar that has left.
    Left(Owner),
    /// For the first worker, which logs it.
    Receipt(Box<Receipt>),
    Session(EntityId, Session),
    Control(ControlInput<G::Input>),
    Mesh(Broadcast<G>),
    /// From the peer links, before the step.
    Instruction(Box<Instruction<G>>),
    /// A new connection for a room.
    Member(Box<Accepted>),
    /// The client of this connection in a room has connected anew.
    Replaced(ClientIndex),
    /// For the first worker.
    Route(RouteChange),
    /// The end of its sender's own messages for this tick.
    Barrier {
        flags: Flags,
        may_forward: bool,
    },
    /// The end of what its sender forwards in this tick.
    Forwarded,
}

impl<G: Game> Message<G> {
    /// The entity whose owner the message must reach, if there is one.
    #[inline]
    pub fn addressee(&self) -> Option<EntityId> {
        match self {
            Self::Shard(transfer) => transfer.addressee(),
            Self::Session(avatar, _) => Some(*avatar),
            Self::Control(input) => Some(input.entity),
            Self::Mesh(Broadcast::Offer(offer)) => offer.is_direct.then(|| offer.addressee()),
            _ => None,
        }
    }
}

pub struct Exchange<G: Game> {
    /// The union of this tick's flags, once the barrier is passed.
    pub agreed: Flags,
    me: usize,
    rings: Rings<Message<G>>,
    /// A bit for each worker whose barrier has yet to come, and for each whose forwards have yet to end.
    awaited: u64,
    forwarding: u64,
    /// A bit for each worker that waits for this one's forwards.
    forwards_to: u64,
}

impl<G: Game> Exchange<G> {
    pub fn new(me: usize, rings: Rings<Message<G>>) -> Self {
        Self { agreed: Flags::default(), me, rings, awaited: 0, forwarding: 0, forwards_to: 0 }
    }

    pub fn workers(&self) -> usize {
        self.rings.workers()
    }

    /// Sends `message` to `worker`, which may be this one. Order is kept.
    #[inline]
    pub fn send(&mut self, worker: usize, message: Message<G>) {
        self.rings.send(worker, message);
    }

    pub fn send_to_all(&mut self, message: impl Fn() -> Message<G>) {
        (0..self.workers()).for_each(|worker| self.send(worker, message()));
    }

    pub fn send_to_others(&mut self, message: impl Fn() -> Message<G>) {
        let me = self.me;
        (0..self.workers()).filter(|&worker| worker != me).for_each(|worker| self.send(worker, message()));
    }

    /// Ends this worker's own messages of the tick. It may yet forward some to the workers in `forwards_to`.
    pub fn enter_barrier(&mut self, flags: Flags, forwards_to: u64) {
        self.send_barrier(flags, forwards_to);
        (self.agreed, self.awaited) = (Flags::default(), u64::MAX >> (64 - self.workers()));
    }

    /// Enters a barrier at which only the first worker's messages are awaited.
    pub fn await_first_worker(&mut self) {
        if self.me == 0 {
            self.send_barrier(Flags::default(), 0);
        }
        self.awaited = 1;
    }

    fn send_barrier(&mut self, flags: Flags, forwards_to: u64) {
        for worker in 0..self.workers() {
            let may_forward = forwards_to >> worker & 1 == 1;
            self.rings.send_awaited(worker, Message::Barrier { flags, may_forward });
        }
        self.rings.flush();
        self.forwards_to = forwards_to;
    }

    /// Moves waiting messages into the rings. Returns whether any moved.
    pub fn flush(&mut self) -> bool {
        self.rings.flush()
    }

    /// The next message of this tick that has come. It takes the barriers itself.
    #[inline]
    pub fn poll(&mut self) -> Option<Message<G>> {
        while let Some(worker) = ones((self.awaited | self.forwarding) & self.rings.ready()).next() {
            match self.rings.pop(worker) {
                Some(Message::Barrier { flags, may_forward }) => {
                    (self.agreed, self.awaited) = (self.agreed.union(flags), self.awaited & !(1 << worker));
                    self.forwarding |= u64::from(may_forward) << worker;
                }
                Some(Message::Forwarded) => self.forwarding &= !(1 << worker),
                Some(message) => return Some(message),
                None => {}
            }
        }
        if self.awaited == 0 {
            for worker in ones(std::mem::take(&mut self.forwards_to)) {
                self.rings.send_awaited(worker, Message::Forwarded);
            }
        }
        None
    }

    /// After a flush, whether all of this tick's messages have come, and this worker's have reached their rings.
    pub fn is_complete(&self) -> bool {
        self.awaited | self.forwarding == 0 && !self.rings.holds_awaited()
    }

    pub fn has_lost_a_worker(&self) -> bool {
        self.rings.has_lost_a_worker()
    }
}
