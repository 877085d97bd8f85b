//! What a session on a node of a mesh has besides, and the tokens that one node issues for another.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_sim::{Game, Join};
use tickmesh_wire::{ConnectToken, PrivateKey, TokenParams, USER_DATA_BYTES};

use super::Session;
use crate::Access;
use crate::abroad::NodeId;

/// A node's tokens end their user data with these and a [`Purpose`], so that none lets a player join anew.
const MARK: &[u8] = b"\0tickmesh node 1";

/// Why a client has connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// With a token from the studio's backend.
    Join,
    /// By invitation, ahead of its avatar.
    Cross,
    /// By lifeboat.
    Return,
}

impl Purpose {
    pub fn of(join: &Join) -> Self {
        match join.user_data.split_last() {
            Some((1, rest)) if rest.ends_with(MARK) => Self::Cross,
            Some((2, rest)) if rest.ends_with(MARK) => Self::Return,
            _ => Self::Join,
        }
    }
}

pub struct Passport {
    pub purpose: Purpose,
    /// While it waits, what it would join with.
    pub join: Option<Box<Join>>,
    /// Whether no node has its avatar, so that it may join.
    pub is_cleared: bool,
    /// Whether a node was found to have it.
    pub is_known: bool,
    /// When it began to wait or to part.
    pub since: Duration,
    pub next_seek: Duration,
    /// The newest inputs, which cannot be read until the avatar brings their numbering.
    pub early_inputs: Vec<u8>,
    /// The number of the last invitation, and while that is open its node and its end.
    pub invitation: (u8, Option<(NodeId, Duration)>),
    /// The invitations that it has been sent since it last answered one, or its avatar was last in this node's range.
    pub unanswered: u8,
    /// The node that last asked for its avatar, for another client.
    pub claimed_by: Option<NodeId>,
    /// The doors that its lifeboat lists, and when it needs a new one.
    pub lifeboat: (u64, Duration),
}

impl Passport {
    pub fn new(purpose: Purpose) -> Box<Self> {
        Box::new(Self {
            purpose,
            join: None,
            is_cleared: false,
            is_known: false,
            since: Duration::ZERO,
            next_seek: Duration::ZERO,
            early_inputs: Vec::new(),
            invitation: (0, None),
            unanswered: 0,
            claimed_by: None,
            lifeboat: (0, Duration::ZERO),
        })
    }
}

/// One worker's source of tokens.
pub struct Issuer {
    key: PrivateKey,
    protocol_id: u64,
    seed: [u8; 32],
    issued: u64,
}

impl Issuer {
    pub fn new(access: &Access, worker: usize) -> Self {
        let mut seed: [u8; 32] = std::array::from_fn(|byte| access.entropy[byte]);
        seed[31] ^= worker as u8;
        Self { key: access.key.clone(), protocol_id: access.protocol_id, seed, issued: 0 }
    }

    /// A token for the client of `session`, without its trailing zeros. `None` if there are no `servers`.
    pub fn issue<G: Game>(
        &mut self,
        session: &Session<G>,
        purpose: Purpose,
        servers: &[SocketAddr],
        (created, lifetime): (u64, Duration),
    ) -> Option<Vec<u8>> {
        let (mut user_data, label) = ([0; USER_DATA_BYTES], session.label.text());
        user_data[..label.len()].copy_from_slice(label.as_bytes());
        user_data[USER_DATA_BYTES - 1 - MARK.len()..].copy_from_slice(&[MARK, &[purpose as u8]].concat());
        let params = TokenParams {
            protocol_id: self.protocol_id,
            client_id: session.client_id,
            servers,
            created,
            expires: created + lifetime.as_secs(),
            timeout_seconds: session.link.timeout().map_or(0, |timeout| timeout.as_secs() as i32),
            user_data,
        };
        let mut seed = self.seed;
        self.issued += 1;
        seed.iter_mut().zip(self.issued.to_le_bytes()).for_each(|(byte, label)| *byte ^= label);
        let bytes = ConnectToken::issue(&self.key, &params, seed).ok()?.to_bytes();
        Some(bytes[..=bytes.iter().rposition(|&byte| byte != 0)?].to_vec())
    }
}
