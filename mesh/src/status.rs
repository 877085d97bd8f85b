//! What the peer links tell the control plane, a few times a second.

use std::time::Duration;

use crate::NodeId;

/// The link to another node.
#[derive(Clone, Copy, Debug)]
pub struct LinkStatus {
    /// That node.
    pub node: NodeId,
    /// Whether it has lately heard us, and we it.
    pub is_open: bool,
    /// Whether it has ever shown that it hears us.
    pub(crate) has_answered: bool,
    /// The round trip.
    pub ping: Duration,
    /// Its avatars, as it reports them.
    pub avatars: u32,
    /// Our entities that it has ghosts of.
    pub ghosts: usize,
    /// UDP payload sent to it.
    pub bytes_sent: u64,
}

/// One node's part in the mesh.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// One for each other node.
    pub links: Vec<LinkStatus>,
    /// The avatars that it owns.
    pub avatars: u32,
    /// Other nodes' entities that it holds.
    pub proxies: usize,
    /// Entities that it has restored from dead nodes.
    pub restored: u64,
    /// Entities of dead nodes that it has left out, since they had moved on.
    pub outlived: u64,
    /// Remote effects that it has dropped, since their targets and their sources were both gone.
    pub effects_dropped: u64,
    /// Messages from other nodes that it could not read.
    pub malformed: u64,
    /// Whether nobody can join, since a failed node's log cannot be read and no running node knows its accounts.
    pub joins_wait: bool,
    /// Whether it is draining, has given everything away, and may stop.
    pub is_vacated: bool,
    /// Why the peer links have stopped the node, if they have.
    pub failure: Option<String>,
    pub(crate) load: Vec<(u32, u32)>,
    /// The last failed nodes whose entities are restored, and on the disk.
    pub(crate) settled: Vec<NodeId>,
}
