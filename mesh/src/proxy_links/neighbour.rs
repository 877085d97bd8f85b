//! One worker's links to the workers of one other node.

use std::time::Duration;

use fnv::FnvHashMap;
use tickmesh_bits::{BitBuffer, BitSink};
use tickmesh_shard_workers::mesh::proxy_worker;
use tickmesh_sim::{Data, EntityId, Tick};

use super::ghost::{Ghost, HANDLE_ORDER, News};
use super::{PeerInfo, Report};
use crate::connection::{Keys, PeerConnection};

/// A message is sent once it is this long, so that the other node can start on it.
const MESSAGE_BYTES: usize = 16 << 10;
/// While this much is unacknowledged, a node is sent nothing new. It then gets each entity's latest state.
const BACKLOG_BYTES: usize = 1 << 20;

/// What a worker makes its links with.
pub struct Dialler {
    pub keys: Keys,
    pub worker: u8,
    pub now: Duration,
}

pub struct Link {
    /// The other node's.
    worker: u8,
    pub connection: PeerConnection,
    outgoing: BitBuffer,
    /// A message that has been taken from the stream, and belongs to a later tick. Else it is empty.
    pub unread: Vec<u8>,
    /// By the other worker's handle.
    pub imported: FnvHashMap<u32, Ghost>,
}

impl Link {
    pub fn flush(&mut self) {
        if self.outgoing.bits() > 0 {
            self.outgoing.put_bool(false);
            // The sender pauses long before the connection's own limit.
            self.connection.send(self.outgoing.bytes());
            self.outgoing.clear();
        }
    }
}

pub struct Neighbour {
    pub info: PeerInfo,
    pub links: Vec<Link>,
    /// By handle, our ghosts as it has them.
    pub exported: FnvHashMap<u32, Ghost>,
    /// The ghosts and the bytes at the last report.
    reported: (usize, u64),
}

impl Neighbour {
    pub fn new(info: PeerInfo) -> Self {
        Self { info, links: Vec::new(), exported: FnvHashMap::default(), reported: (0, 0) }
    }

    /// The link to its `worker`.
    pub fn link(&mut self, worker: u8, dialler: &mut Dialler) -> &mut Link {
        let place = self.links.iter().position(|link| link.worker == worker).unwrap_or_else(|| {
            let (peer, header) = ((self.info.id, self.info.address), [worker, dialler.worker]);
            let (connection, (outgoing, unread, imported)) =
                (dialler.keys.connect(peer, header, dialler.now), Default::default());
            self.links.push(Link { worker, connection, outgoing, unread, imported });
            self.links.len() - 1
        });
        &mut self.links[place]
    }

    /// Starts an item about the entity `id` in `tick`, and returns where the rest of it goes.
    #[inline]
    pub fn begin(
        &mut self,
        (id, handle): (EntityId, u32),
        news: News,
        tick: Tick,
        dialler: &mut Dialler,
    ) -> &mut BitBuffer {
        let link = self.link(proxy_worker(id, self.info.workers) as u8, dialler);
        if link.outgoing.bits() >= 8 * MESSAGE_BYTES {
            link.flush();
        }
        let out = &mut link.outgoing;
        if out.bits() == 0 {
            tick.pack(out);
        }
        out.put_bool(true);
        news.pack(out);
        out.put_golomb(handle, HANDLE_ORDER);
        out
    }

    pub fn is_congested(&self) -> bool {
        self.links.iter().any(|link| link.connection.backlog() > BACKLOG_BYTES)
    }

    pub fn poll_traffic(&mut self) -> Option<Report> {
        let now =
            (self.exported.len(), self.links.iter().map(|link| link.connection.stats().bytes_sent).sum());
        let before = std::mem::replace(&mut self.reported, now);
        let ghosts = now.0.wrapping_sub(before.0).cast_signed();
        (now != before).then_some(Report::Traffic { node: self.info.id, ghosts, bytes: now.1 - before.1 })
    }
}
