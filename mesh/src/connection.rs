//! A connection between two nodes. It is netcode's, as a player's is: the node with the lower id issues itself a
//! token, so the keys are new for each connection. It never times out, so its reliable stream lasts as long as both nodes.
//!
//! ```text
//! datagram   the receiver's worker u8, the sender's worker u8, netcode's datagram
//! ```
//!
//! A datagram with nothing after those two bytes asks the node with the lower id to connect.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_pmd::Flow;
use tickmesh_shard_workers::Access;
use tickmesh_sim::EntityId;
use tickmesh_wire::{
    ConnectToken, Connector, Delivery, Gate, GateConfig, GateOutcome, Incoming, Link, LinkStats,
    MAX_DATAGRAM_BYTES, MAX_MESSAGE_BYTES, MessageLimits, PrivateKey, TokenParams,
};

use crate::NodeId;

/// The most that may wait for a node which does not answer.
const QUEUE_BYTES: usize = 64 << 20;
/// The other end may have admitted a handshake whose end is delayed, so none is given up for as long as a node runs.
const HANDSHAKE_S: u64 = 1 << 30;
/// Set in the first byte of a piece of a message that goes on in the next. The link's own limit is a game's, too.
const CONTINUED: u8 = 1;

/// The first two bytes of every datagram of a peer link. It is for the first worker, and from none in particular.
pub const PEER_LINK: [u8; 2] = [0, u8::MAX];
/// The time between two requests to connect.
const REQUEST_INTERVAL: Duration = Duration::from_millis(50);

/// What this node makes connections with.
pub struct Keys {
    me: (NodeId, SocketAddr),
    key: PrivateKey,
    protocol_id: u64,
    seed: [u8; 32],
    seeds_taken: u64,
}

impl Keys {
    pub fn new(me: (NodeId, SocketAddr), access: &Access) -> Self {
        let seed = std::array::from_fn(|byte| access.entropy[32 + byte] ^ access.entropy[byte]);
        Self { me, key: access.key.clone(), protocol_id: access.protocol_id, seed, seeds_taken: 0 }
    }

    /// Keys for another thread, whose seeds differ from all others.
    pub fn fork(&mut self) -> Self {
        let mut seed = self.seed;
        self.seeds_taken += 1;
        seed[24..].iter_mut().zip(self.seeds_taken.to_le_bytes()).for_each(|(byte, label)| *byte ^= label);
        Self { key: self.key.clone(), seed, seeds_taken: 0, ..*self }
    }

    fn seed(&mut self) -> [u8; 32] {
        let mut seed = self.seed;
        self.seeds_taken += 1;
        seed.iter_mut().zip(self.seeds_taken.to_le_bytes()).for_each(|(byte, label)| *byte ^= label);
        seed
    }

    /// It differs for each connection, so that a token is good for no other link, and no player's token for any.
    fn protocol_id(&self, other: NodeId, header: [u8; 2]) -> u64 {
        let is_reversed = self.me.0 > other && header != PEER_LINK;
        let workers = if is_reversed { u16::from_be_bytes(header) } else { u16::from_le_bytes(header) };
        let pair = EntityId(self.protocol_id).child(self.me.0.min(other).0).child(self.me.0.max(other).0);
        pair.child(workers.into()).0
    }

    fn dial(&mut self, protocol_id: u64, address: SocketAddr, now: Duration) -> Stage {
        // The gate is told that it is always time zero: the ids in the protocol id keep an old token out.
        let params = TokenParams {
            protocol_id,
            client_id: self.me.0.0,
            servers: &[address],
            created: 0,
            expires: HANDSHAKE_S,
            timeout_seconds: 0,
            user_data: [0; 256],
        };
        let seed = self.seed();
        let token = ConnectToken::issue(&self.key, &params, seed).expect("one server, and a lifetime");
        Stage::Dialling(Box::new(Connector::new(token, self.seed(), now)))
    }

    /// This end of a connection, whose datagrams begin with `header`.
    pub fn connect(
        &mut self,
        (node, address): (NodeId, SocketAddr),
        header: [u8; 2],
        now: Duration,
    ) -> PeerConnection {
        let protocol_id = self.protocol_id(node, header);
        let stage = if self.me.0 < node {
            self.dial(protocol_id, address, now)
        } else {
            let config = GateConfig {
                key: self.key.clone(),
                protocol_id,
                public_addresses: vec![self.me.1],
                max_clients: 1,
                takeover: true,
            };
            Stage::Answering(Box::new(Gate::new(config, self.seed())))
        };
        let (early, reply, piece, partial, next_request) = Default::default();
        PeerConnection {
            flow: Flow::to(address, 0),
            header,
            stage,
            early,
            reply,
            piece,
            partial,
            next_request,
        }
    }
}

enum Stage {
    Dialling(Box<Connector>),
    Answering(Box<Gate>),
    Up(Box<Link>),
}

pub struct PeerConnection {
    flow: Flow,
    header: [u8; 2],
    next_request: Duration,
    stage: Stage,
    /// Pieces from before the link was up.
    early: VecDeque<Vec<u8>>,
    reply: Vec<u8>,
    piece: Vec<u8>,
    partial: Vec<u8>,
}

impl PeerConnection {
    fn go_up(&mut self, mut link: Link) {
        let limits = MessageLimits { reliable_queue_bytes: usize::MAX, ..MessageLimits::default() };
        link.set_message_limits(limits, limits);
        self.early.drain(..).for_each(|piece| _ = link.send_message(Delivery::Reliable, &piece));
        self.stage = Stage::Up(Box::new(link));
    }

    /// Takes a datagram without its first two bytes. Returns whether it was sound.
    pub fn handle_datagram(&mut self, now: Duration, flow: Flow, datagram: &mut [u8]) -> bool {
        let is_sound = match &mut self.stage {
            _ if datagram.is_empty() => return true,
            Stage::Dialling(connector) => connector
                .handle_datagram(now, flow.remote, datagram)
                .map(|link| link.map(|link| self.go_up(link)))
                .is_ok(),
            Stage::Answering(gate) => {
                let mut reply = [0; MAX_DATAGRAM_BYTES];
                match gate.handle_datagram(Duration::ZERO, 0, flow.remote, datagram, &mut reply) {
                    Ok(GateOutcome::Reply(length)) => reply[..length].clone_into(&mut self.reply),
                    Ok(GateOutcome::Admitted(admission)) => self.go_up(admission.link),
                    _ => return false,
                }
                true
            }
            Stage::Up(link) => matches!(
                link.handle_datagram(now, flow.remote, datagram),
                Ok(Incoming::Data { .. } | Incoming::KeepAlive)
            ),
        };
        self.flow = if is_sound { flow } else { self.flow };
        is_sound
    }

    pub fn poll_transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(Flow, usize)> {
        let (header, out) = out.split_first_chunk_mut()?;
        let length = match &mut self.stage {
            Stage::Dialling(connector) => connector.poll_transmit(now, out)?.1,
            Stage::Answering(_) if self.reply.is_empty() => {
                // Both nodes learn of a peer link from the cluster map.
                if self.header == PEER_LINK || self.early.is_empty() || now < self.next_request {
                    return None;
                }
                self.next_request = now + REQUEST_INTERVAL;
                0
            }
            Stage::Answering(_) => {
                out[..self.reply.len()].copy_from_slice(&self.reply);
                self.reply.drain(..).len()
            }
            Stage::Up(link) => {
                std::iter::from_fn(|| link.poll_acked()).for_each(drop);
                match link.write_control(now, out) {
                    None if link.has_messages_due(now) => link.write_data(now, out, usize::MAX, |_, _| 0),
                    control => control?,
                }
            }
        };
        *header = self.header;
        Some((self.flow, header.len() + length))
    }

    /// Queues a message. Returns false if too much is waiting.
    pub fn send(&mut self, message: &[u8]) -> bool {
        let mut pieces = message.chunks(MAX_MESSAGE_BYTES - 1).peekable();
        while let Some(bytes) = pieces.next() {
            self.piece.clear();
            self.piece.push(if pieces.peek().is_some() { CONTINUED } else { 0 });
            self.piece.extend_from_slice(bytes);
            match &mut self.stage {
                Stage::Up(link) => _ = link.send_message(Delivery::Reliable, &self.piece),
                _ => self.early.push_back(self.piece.clone()),
            }
        }
        self.backlog() <= QUEUE_BYTES
    }

    /// Puts the next whole message in `message`, if there is one.
    pub fn poll_message(&mut self, message: &mut Vec<u8>) -> bool {
        let Stage::Up(link) = &mut self.stage else { return false };
        while let Some((_, piece)) = link.poll_message() {
            let Some((&flag, bytes)) = piece.split_first() else { continue };
            self.partial.extend_from_slice(&bytes[..bytes.len().min(QUEUE_BYTES - self.partial.len())]);
            if flag != CONTINUED {
                std::mem::swap(message, &mut self.partial);
                self.partial.clear();
                return true;
            }
        }
        false
    }

    pub fn is_up(&self) -> bool {
        matches!(self.stage, Stage::Up(_))
    }

    /// The bytes that the other node has yet to acknowledge.
    pub fn backlog(&self) -> usize {
        match &self.stage {
            Stage::Up(link) => link.reliable_backlog(),
            _ => self.early.iter().map(Vec::len).sum(),
        }
    }

    pub fn stats(&self) -> LinkStats {
        if let Stage::Up(link) = &self.stage { link.stats() } else { LinkStats::default() }
    }
}
