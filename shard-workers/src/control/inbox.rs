//! What a game's backend and its storage send into the world. The first worker takes it at the start of a step.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use tickmesh_sim::engine::PendingEffect;
use tickmesh_sim::schema::{BitBuffer, from_bytes};
use tickmesh_sim::{Data, EntityId, Game, Join};

/// Commands that may wait for the first worker. As many again may wait there for their outcomes.
pub const INBOX_COMMANDS: usize = 1_024;
/// How long a caller waits for a command's outcome.
pub const POST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_COMMAND_BYTES: usize = 4_096;
const MAX_KEY_BYTES: usize = 255;

/// Who a posted command is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recipient {
    /// The avatar of this client id, on any node, whether or not its player is connected.
    Client(u64),
    /// This entity, on any node.
    Entity(EntityId),
    /// No entity: the game applies the command once, on the node that takes it.
    World,
}

/// Why a posted command has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PostError {
    /// The command or its key is malformed or too large. It was not applied.
    #[error("{0}")]
    Invalid(String),
    /// The recipient is not in the world. The command was not applied, and its key can be used again.
    #[error("the recipient is not in the world")]
    NotFound,
    /// The game has refused the command for this reason. A retry with the same key gets the same refusal.
    #[error("{0}")]
    Refused(String),
    /// The key has been used for a different command to this recipient. This one was not applied.
    #[error("this key has been used for a different command")]
    KeyReused,
    /// The server takes no command now, for this reason. This call applied nothing, so try again later.
    #[error("{0}")]
    Unavailable(&'static str),
    /// The server has stopped or taken too long, and may or may not apply the command. Retry with the same key.
    #[error("the outcome is not known yet: retry with the same key")]
    OutcomeUnknown,
}

/// The game's answer to a posted command, or why there is none.
pub type PostResult<F> = Result<Option<F>, PostError>;
/// Takes a command's result on the control thread, so it must not block. A node that stops drops it.
pub type Reply<F> = Box<dyn FnOnce(PostResult<F>) + Send>;

/// A posted command, with the way back to its caller.
pub(crate) struct Call<F> {
    pub id: EntityId,
    pub is_keyed: bool,
    pub fingerprint: u64,
    pub recipient: Recipient,
    pub command: F,
    pub reply: Reply<F>,
}

/// The first worker's end.
pub(crate) struct InboxReader<F> {
    pub calls: Receiver<Call<F>>,
    pub answers: Receiver<PendingEffect>,
}

/// The way into one node's world, for any thread.
pub struct Inbox<G: Game> {
    calls: Sender<Call<G::Effect>>,
    answers: Sender<PendingEffect>,
}

impl<G: Game> Clone for Inbox<G> {
    fn clone(&self) -> Self {
        Self { calls: self.calls.clone(), answers: self.answers.clone() }
    }
}

impl<G: Game> Inbox<G> {
    pub(crate) fn new() -> (Self, InboxReader<G::Effect>) {
        let ((send_call, calls), (send_answer, answers)) = (bounded(INBOX_COMMANDS), unbounded());
        (Self { calls: send_call, answers: send_answer }, InboxReader { calls, answers })
    }

    /// Queues `command`. Without a `key`, the `random` number tells it from every other.
    ///
    /// # Errors
    /// If the command is invalid, or there is no room for it. `reply` is then not called.
    pub fn post(
        &self,
        (recipient, key, random): (Recipient, Option<&str>, u64),
        command: G::Effect,
        reply: Reply<G::Effect>,
    ) -> Result<(), PostError> {
        check(key, &command).map_err(PostError::Invalid)?;
        // Stored receipts have these two hashes, so their texts must not change.
        let name = match recipient {
            Recipient::Client(id) => format!("client {id} {}", key.unwrap_or_default()),
            Recipient::Entity(id) => format!("entity {} {}", id.0, key.unwrap_or_default()),
            Recipient::World => format!("world {}", key.unwrap_or_default()),
        };
        let id = EntityId(if key.is_some() { digest(&name) } else { random });
        // The text outlasts a change to the game's types, which would pack the same command differently.
        let fingerprint = digest(&format!("{name} {command:?}"));
        let call = Call { id, is_keyed: key.is_some(), fingerprint, recipient, command, reply };
        self.calls.try_send(call).map_err(|error| {
            PostError::Unavailable(match error.is_full() {
                true => "the inbox is full",
                false => "the server is not running a shared world",
            })
        })
    }

    /// Queues an answer of the game's storage, which the caller has put in the pending table. The outbox bounds their number.
    pub fn answer(&self, effect: PendingEffect) {
        // A node that has stopped leaves the answer in the table.
        _ = self.answers.send(effect);
    }
}

/// A player may choose part of a key, and must not be able to hit another player's.
fn digest(text: &str) -> u64 {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    u64::from_le_bytes(*digest.as_ref().first_chunk().expect("it has 32 bytes"))
}

fn check<F: Data>(key: Option<&str>, command: &F) -> Result<(), String> {
    let mut packed = BitBuffer::default();
    command.pack(&mut packed);
    let bytes = packed.bytes().len();
    if let Some(length) = key.map(str::len).filter(|length| !(1..=MAX_KEY_BYTES).contains(length)) {
        Err(format!("the key has {length} bytes, not from 1 to {MAX_KEY_BYTES}"))
    } else if bytes > MAX_COMMAND_BYTES {
        Err(format!("the command packs into {bytes} bytes, over the limit of {MAX_COMMAND_BYTES}"))
    } else if command.clone().conform() > 0 || from_bytes::<F>(packed.bytes()).is_err() {
        Err("the command has a value outside its field's range".to_owned())
    } else {
        Ok(())
    }
}

/// A character that the game's storage is to load, for a player who waits to join.
pub struct LoadRequest<E> {
    /// What the player's token says.
    pub join: Join,
    /// Takes the character, or a refusal for the client to show. Dropping it refuses the player too.
    pub reply: Sender<Result<Option<E>, String>>,
}
