//! What becomes of a command that is posted from outside.
//!
//! A posted command travels as an effect, so it reaches its target once, on any worker or node and through any crash.
//! The node that applies it logs its *receipt* in the same tick. A retry finds that receipt, and is not applied.

use super::{Envelope, Packed};
use crate::{Data, EntityId};

/// The bits of an envelope's `order` that no entity's own effect has.
const POSTED: u32 = 1 << 31;
const KEYED: u32 = 1 << 30;

/// One attempt to apply a posted command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub struct PostId {
    /// The same for every attempt with one key and recipient.
    pub id: EntityId,
    /// Whether the command has an idempotency key, so that its receipt must be kept.
    pub is_keyed: bool,
    /// How many earlier attempts have found no target.
    pub attempt: u32,
}

impl PostId {
    /// The envelope that carries `command` to `target`.
    pub fn envelope<F>(self, target: EntityId, command: F) -> Envelope<F> {
        let order = POSTED | if self.is_keyed { KEYED } else { 0 } | self.attempt.min(KEYED - 1);
        Envelope { source: self.id, order, target, effect: command }
    }
}

impl<F> Envelope<F> {
    /// The first `order` of the effects with which the game's storage answers.
    pub const FIRST_ANSWER: u32 = KEYED;

    /// Which posted command this is, unless an entity has emitted it.
    #[inline]
    pub fn post_id(&self) -> Option<PostId> {
        let (is_keyed, attempt) = (self.order & KEYED != 0, self.order % KEYED);
        (self.order & POSTED != 0).then_some(PostId { id: self.source, is_keyed, attempt })
    }
}

/// How far an attempt has come. Stored files hold a variant's number, so add new ones at the end.
#[derive(Clone, Debug, PartialEq, Data)]
pub enum Outcome {
    /// The command is on its way to its target.
    Open,
    /// The target does not exist, so the command may be tried again.
    NotFound,
    /// The game has applied the command, and has perhaps answered with an effect.
    Applied(Option<Packed>),
    /// The game has refused the command, for this reason.
    Refused(String),
}

/// What a node knows of a posted command.
#[derive(Clone, Debug, PartialEq, Data)]
pub struct Receipt {
    /// The attempt.
    pub post: PostId,
    /// What has become of it.
    pub outcome: Outcome,
    /// A hash of the command. Only the node that took the command has it.
    pub fingerprint: Option<u64>,
    /// The Unix time from which no node needs to remember it. It is `None` until the first worker has set it.
    pub expires: Option<u64>,
}

impl Receipt {
    /// For an attempt that has just come to its `outcome`.
    pub fn new(post: PostId, outcome: Outcome) -> Self {
        Self { post, outcome, fingerprint: None, expires: None }
    }

    /// All that two receipts of one command say together.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        let rank = |it: &Self| (it.post.attempt, it.outcome != Outcome::Open);
        let (older, newer) = if rank(&self) < rank(&other) { (self, other) } else { (other, self) };
        let fingerprint = older.fingerprint.filter(|_| older.post == newer.post);
        Self { fingerprint: newer.fingerprint.or(fingerprint), ..newer }
    }
}
