//! An operator's way into a running node.
//!
//! An [`AdminRequest`] goes to every worker over a ring, and comes back over another. The first worker's barrier says how
//! many are due, so all run an admin request at the end of the same tick, when each session is in exactly one place.
//! An admin request brings the memory for its answer: a worker allocates and frees nothing for it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rtrb::{Consumer, Producer, RingBuffer};
use tickmesh_aoi::Pace;
use tickmesh_sim::{EntityId, Tick, Vec3};
use tickmesh_wire::LinkStats;

use crate::{Label, MapSnapshot, Settings, Tap};

/// Admin requests that can be under way. One more is refused.
const REQUESTS: usize = 16;

/// Something for one worker to do, with room for its answer.
#[derive(Debug)]
pub enum AdminRequest {
    /// Describes sessions.
    List {
        /// Their client indices.
        indices: Range<u32>,
        /// The answer. Give it room for all of the range.
        clients: Vec<ClientState>,
        /// Set to an index above all that this worker has held.
        end: u32,
    },
    /// Sends a client away. Its avatar leaves in the next step, by a recorded command.
    Kick {
        /// Its session's index.
        index: u32,
        /// Its id, in case the index has changed hands.
        client_id: u64,
        /// What it is told.
        text: String,
        /// Set if it was here.
        found: bool,
    },
    /// Puts settings in force that differ from the old only in their rate limits, and brings back the old.
    Limit(Arc<Settings>),
    /// Draws the shard.
    MapSnapshot(Box<MapSnapshot>),
    /// Replaces the port's tap, and brings back the old.
    Tap(Option<Box<Tap>>),
}

/// One session, at one moment.
#[derive(Clone, Copy, Debug)]
pub struct ClientState {
    /// Its client index.
    pub index: u32,
    /// The id in its token.
    pub client_id: u64,
    /// The text in its token.
    pub label: Label,
    /// Where it is reached.
    pub address: SocketAddr,
    /// Its worker.
    pub worker: usize,
    /// Ping, loss and traffic.
    pub link: LinkStats,
    /// The rates that it has been told.
    pub pace: Pace,
    /// The share of its recent snapshots that its rate withheld or cut short.
    pub choke: f32,
    /// Entities in its view.
    pub visible: u32,
    /// Its avatar in a shared world, with the position if the avatar has one.
    pub avatar: Option<(EntityId, Option<Vec3>)>,
    /// Where it sits, on a node that runs rooms.
    pub room: Option<RoomPlace>,
}

/// A client's place in a room.
#[derive(Clone, Copy, Debug)]
pub struct RoomPlace {
    /// The room's number.
    pub id: u64,
    /// The room's seats.
    pub seats: usize,
    /// The client's seat. From `seats` on, it is a spectator.
    pub place: usize,
    /// The room's last closed turn.
    pub turn: Tick,
}

/// Whether a node is draining: it then denies every client that is not connected already.
#[derive(Clone, Debug, Default)]
pub struct Drain(Arc<AtomicBool>);

impl Drain {
    /// Starts draining, from the next tick. There is no way back.
    pub fn begin(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether anyone has called [`Drain::begin`].
    pub fn has_begun(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// A worker's end of the rings.
pub(crate) struct AdminInbox {
    pub waiting: Consumer<AdminRequest>,
    pub done: Producer<AdminRequest>,
    pub drain: Drain,
}

/// What [`AdminHandle::take`] needs to find an admin request's answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(u64);

/// The control plane's end of the rings.
#[derive(Debug, Default)]
pub struct AdminHandle {
    workers: Vec<(Producer<AdminRequest>, Consumer<AdminRequest>)>,
    sent: u64,
    returned: u64,
    unclaimed: VecDeque<(RequestId, Vec<AdminRequest>)>,
}

impl AdminHandle {
    pub(crate) fn add_worker(&mut self, drain: &Drain) -> AdminInbox {
        let ((send, waiting), (done, receive)) = (RingBuffer::new(REQUESTS), RingBuffer::new(REQUESTS));
        self.workers.push((send, receive));
        AdminInbox { waiting, done, drain: drain.clone() }
    }

    /// Sends each worker its admin request, all of one kind. Returns `None` if too many are under way.
    ///
    /// # Panics
    /// Unless there is one admin request for each worker.
    pub fn send(&mut self, requests: Vec<AdminRequest>) -> Option<RequestId> {
        assert_eq!(requests.len(), self.workers.len(), "each worker gets a request");
        self.collect();
        if self.sent - self.returned == REQUESTS as u64 {
            return None;
        }
        // The first worker's goes last, so that once it has its own, the others have theirs.
        for ((send, _), request) in self.workers.iter_mut().zip(requests).rev() {
            assert!(send.push(request).is_ok(), "the ring holds every request under way");
        }
        self.sent += 1;
        Some(RequestId(self.sent))
    }

    /// Each worker's answer, once all are back. Answers that stay unclaimed while 64 more come are forgotten.
    pub fn take(&mut self, id: RequestId) -> Option<Vec<AdminRequest>> {
        self.collect();
        let place = self.unclaimed.iter().position(|(it, _)| *it == id)?;
        self.unclaimed.remove(place).map(|(_, answers)| answers)
    }

    fn collect(&mut self) {
        while self.returned < self.sent && self.workers.iter().all(|(_, receive)| !receive.is_empty()) {
            self.returned += 1;
            let answers = self.workers.iter_mut().filter_map(|(_, receive)| receive.pop().ok()).collect();
            self.unclaimed.push_back((RequestId(self.returned), answers));
            self.unclaimed.retain(|(id, _)| id.0 + 64 >= self.returned);
        }
    }
}
