//! A program's hold on its own running server.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use tickmesh_shard_workers::{Inbox, POST_TIMEOUT, PostError, Recipient, Reply};
use tickmesh_sim::Game;
use tickmesh_wire::{ConnectToken, PrivateKey, TokenParams, USER_DATA_BYTES};

use crate::server::keys::entropy;
use crate::server::runtime::lock;

/// How long a token can be used to connect, and the silence that ends its session, in seconds.
const TOKEN_LIFETIME_S: u64 = 300;
const SESSION_TIMEOUT_S: i32 = 10;
const STARTING: &str = "the server is starting";

/// What a handle needs of a node that has been put together.
pub(crate) struct Running<G: Game> {
    pub inbox: Inbox<G>,
    pub key: Arc<Mutex<PrivateKey>>,
    pub protocol_id: u64,
    pub addresses: Vec<SocketAddr>,
}

/// Reaches a server from any thread of its program. Clones share the server.
pub struct Handle<G: Game> {
    running: Arc<OnceLock<Running<G>>>,
    wants_stop: Arc<AtomicBool>,
}

/// Why [`Handle::issue_token`] gives no token. The sentence names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TokenError(String);

impl<G: Game> Clone for Handle<G> {
    fn clone(&self) -> Self {
        Self { running: Arc::clone(&self.running), wants_stop: Arc::clone(&self.wants_stop) }
    }
}

impl<G: Game> Handle<G> {
    pub(crate) fn new() -> Self {
        Self { running: Arc::default(), wants_stop: Arc::default() }
    }

    pub(crate) fn start(&self, running: Running<G>) {
        assert!(self.running.set(running).is_ok(), "a server starts once");
    }

    pub(crate) fn wants_stop(&self) -> bool {
        self.wants_stop.load(Ordering::Relaxed)
    }

    /// Has [`Game::command`] apply `command` to the `recipient`, and returns its answer once no crash can undo that. It
    /// blocks for some ticks, and for 10 s at most.
    ///
    /// With a `key`, the world applies the command once, however often it is posted and to whichever node. A retry gets
    /// the first answer.
    ///
    /// # Errors
    /// Each [`PostError`] says whether the command may have been applied.
    pub fn post(
        &self,
        recipient: Recipient,
        key: Option<&str>,
        command: G::Effect,
    ) -> Result<Option<G::Effect>, PostError> {
        let (sender, result) = crossbeam_channel::bounded(1);
        let inbox = &self.running.get().ok_or(PostError::Unavailable(STARTING))?.inbox;
        post(inbox, recipient, key, command, Box::new(move |result| _ = sender.send(result)))?;
        result.recv_timeout(POST_TIMEOUT).unwrap_or(Err(PostError::OutcomeUnknown))
    }

    /// A connect token for this server, in base64. It is good for five minutes.
    ///
    /// # Errors
    /// If `user_data` is over 256 bytes, or the server is still starting.
    pub fn issue_token(&self, client_id: u64, user_data: &[u8]) -> Result<String, TokenError> {
        let Running { key, protocol_id, addresses, .. } =
            self.running.get().ok_or(TokenError(STARTING.to_owned()))?;
        let (mut padded, now) = ([0; USER_DATA_BYTES], std::time::UNIX_EPOCH.elapsed().unwrap_or_default());
        let too_long = || {
            TokenError(format!(
                "the user data has {} bytes, and a token holds {USER_DATA_BYTES}",
                user_data.len()
            ))
        };
        padded.get_mut(..user_data.len()).ok_or_else(too_long)?.copy_from_slice(user_data);
        let params = TokenParams {
            protocol_id: *protocol_id,
            client_id,
            servers: addresses,
            created: now.as_secs(),
            expires: now.as_secs() + TOKEN_LIFETIME_S,
            timeout_seconds: SESSION_TIMEOUT_S,
            user_data: padded,
        };
        let entropy = entropy().map_err(|failure| TokenError(failure.to_string()))?;
        let token = ConnectToken::issue_at(&lock(key), &params, now, entropy);
        token
            .map(|token| BASE64_STANDARD.encode(token.to_bytes()))
            .map_err(|error| TokenError(error.to_string()))
    }

    /// Stops the server, as SIGTERM does.
    pub fn stop(&self) {
        self.wants_stop.store(true, Ordering::Relaxed);
    }
}

/// Queues `command` on a real server.
pub(crate) fn post<G: Game>(
    inbox: &Inbox<G>,
    recipient: Recipient,
    key: Option<&str>,
    command: G::Effect,
    reply: Reply<G::Effect>,
) -> Result<(), PostError> {
    let random = entropy().map_err(|_| PostError::Unavailable("the system gives no random numbers"))?;
    inbox.post((recipient, key, u64::from_le_bytes(random)), command, reply)
}
