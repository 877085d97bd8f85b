//! Commands from outside, on the first worker: from the inbox into the world, and their outcomes back to their callers.
//!
//! A command enters the world only if no node has a receipt for it, or the last attempt has found no target. In a mesh,
//! the peer links ask every node first.

use std::collections::BTreeMap;
use std::time::Duration;

use tickmesh_sim::engine::{
    Action, Envelope, Outcome, Owner, Pending, PendingChange, PendingEffect, PendingKey, PendingTable,
    PostId, Receipt, Shard,
};
use tickmesh_sim::{EntityId, Game, Tick};

use super::commands::submit;
use super::mesh::notify;
use super::receipts::Receipts;
use crate::app::Env;
use crate::control::{Call, INBOX_COMMANDS, InboxReader};
use crate::mesh::{LocalEvent, Lookup, ReceiptQuery};
use crate::{POST_TIMEOUT, PostError, PostResult, Recipient};

/// The most commands that one tick takes from the inbox.
const CALLS_PER_TICK: usize = 256;
/// Every checkpoint holds all receipts, so a node takes no new command while it has this many.
const MAX_RECEIPTS: usize = 500_000;

struct Waiting<F> {
    call: Call<F>,
    deadline: Duration,
    /// The attempt whose outcome the caller gets, once there is one.
    attempt: Option<u32>,
}

pub struct Posts<G: Game> {
    pub receipts: Receipts,
    /// On a single server, the avatar of each client id.
    avatars: BTreeMap<u64, EntityId>,
    /// In a mesh, what all nodes have answered in this tick, by command.
    pub lookups: BTreeMap<EntityId, Lookup>,
    inbox: InboxReader<G::Effect>,
    waiting: Vec<Waiting<G::Effect>>,
    /// The answers of the game's storage that an earlier run has left.
    restored: Vec<PendingEffect>,
}

impl<G: Game> Posts<G> {
    pub fn new(inbox: InboxReader<G::Effect>) -> Self {
        let (receipts, avatars, lookups, waiting, restored) = Default::default();
        Self { receipts, avatars, lookups, inbox, waiting, restored }
    }

    pub fn restore(&mut self, tick: Tick, owners: &[Owner], pending: &PendingTable) {
        owners.iter().for_each(|&owner| self.add_avatar(owner));
        for row in pending.rows() {
            match row {
                Pending::Receipt(receipt) => _ = self.receipts.add(receipt.clone(), tick),
                Pending::Effect(answer) => self.restored.push(answer.clone()),
                _ => {}
            }
        }
    }

    pub fn add_avatar(&mut self, Owner { client_id, avatar }: Owner) {
        self.avatars.insert(client_id, avatar);
    }

    pub fn remove_avatar(&mut self, Owner { client_id, avatar }: Owner) {
        if self.avatars.get(&client_id) == Some(&avatar) {
            self.avatars.remove(&client_id);
        }
    }

    /// Logs a receipt of this tick.
    pub fn log(&mut self, receipt: Receipt, env: &mut Env<G>) {
        env.control.report().pending.push(self.receipts.add(receipt, env.schedule.tick));
    }

    /// Submits what has come from outside, and answers the callers whose commands have an outcome.
    pub fn before_step(&mut self, shard: &mut Shard<G>, is_meshed: bool, env: &mut Env<G>) {
        let window_s = env.settings.idempotency_window.as_secs();
        self.receipts.begin_tick(env.clock.unix_seconds(), window_s, env.control.progress.durable());
        if !env.is_closing {
            self.submit_answers(shard, env);
            let (room, deadline) = (INBOX_COMMANDS - self.waiting.len(), env.now() + POST_TIMEOUT);
            let calls = self.inbox.calls.try_iter().take(room.min(CALLS_PER_TICK));
            self.waiting.extend(calls.map(|call| Waiting { call, deadline, attempt: None }));
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut place = 0;
        while let Some(next) = waiting.get_mut(place) {
            let is_late = env.now() >= next.deadline;
            match self
                .advance(next, shard, is_meshed, env)
                .or(is_late.then_some(Err(PostError::OutcomeUnknown)))
            {
                Some(result) => {
                    env.counters.commands_failed += u64::from(result.is_err());
                    env.control.report().replies.push((waiting.remove(place).call.reply, result));
                }
                None => place += 1,
            }
        }
        self.waiting = waiting;
        self.lookups.clear();
    }

    /// An answer leaves the pending table in the tick in which it enters the world, so no crash loses or repeats it.
    fn submit_answers(&mut self, shard: &mut Shard<G>, env: &mut Env<G>) {
        let answers = self.restored.drain(..).chain(self.inbox.answers.try_iter());
        for (order, answer) in (Envelope::<()>::FIRST_ANSWER..).zip(answers) {
            let envelope =
                answer.envelope(shard.output().0.effect_type).expect("a restored table has been checked");
            submit(shard, env.control, EntityId(0), Action::Post(Envelope { order, ..envelope }));
            env.control.report().pending.push(PendingChange::Remove(PendingKey::Id(answer.id)));
        }
    }

    /// Takes one call a step further. Returns its result, once it has one.
    fn advance(
        &mut self,
        Waiting { call, attempt: awaited, .. }: &mut Waiting<G::Effect>,
        shard: &mut Shard<G>,
        is_meshed: bool,
        env: &mut Env<G>,
    ) -> Option<PostResult<G::Effect>> {
        let client_id =
            if let Recipient::Client(client_id) = call.recipient { Some(client_id) } else { None };
        let lookup = match is_meshed {
            true => self.lookups.get(&call.id).cloned(),
            false => Some(Lookup {
                avatar: client_id.and_then(|it| self.avatars.get(&it).copied()),
                ..Lookup::default()
            }),
        };
        let Some(Lookup { receipt, avatar, is_partial }) = lookup else {
            notify(
                env,
                LocalEvent::ReceiptQuery(ReceiptQuery { id: call.id, client_id, is_keyed: call.is_keyed }),
            );
            return None;
        };
        let mut attempt = 0;
        if let Some(Receipt { post, outcome, fingerprint, .. }) =
            receipt.into_iter().chain(self.receipts.get(call.id)).reduce(Receipt::merge)
        {
            match outcome {
                Outcome::NotFound if awaited.is_some_and(|it| it <= post.attempt) => {
                    return Some(Err(PostError::NotFound));
                }
                Outcome::NotFound => attempt = post.attempt + 1,
                _ if fingerprint.is_some_and(|it| it != call.fingerprint) => {
                    return Some(Err(PostError::KeyReused));
                }
                Outcome::Open => {
                    *awaited = Some(post.attempt);
                    return None;
                }
                Outcome::Applied(answer) => {
                    return Some(Ok(answer.and_then(|it| it.read(shard.output().0.effect_type))));
                }
                Outcome::Refused(reason) => return Some(Err(PostError::Refused(reason))),
            }
        }
        if is_partial || env.is_closing {
            return None;
        } else if is_meshed && env.control.is_draining() {
            return Some(Err(PostError::Unavailable("this node is draining: post to another")));
        } else if env.control.progress.cannot_save() {
            return Some(Err(PostError::Unavailable("the world is not being saved")));
        } else if env.control.progress.is_storage_behind() {
            return Some(Err(PostError::Unavailable("the game's storage is behind with the outbox")));
        } else if self.receipts.len() >= MAX_RECEIPTS {
            return Some(Err(PostError::Unavailable(
                "the node holds 500,000 receipts: lower --idempotency-window",
            )));
        }
        let target = match (call.recipient, avatar) {
            (Recipient::World, _) => EntityId(0),
            (Recipient::Entity(id), _) | (Recipient::Client(_), Some(id)) if id != EntityId(0) => id,
            _ => return Some(Err(PostError::NotFound)),
        };
        let post = PostId { id: call.id, is_keyed: call.is_keyed, attempt };
        submit(shard, env.control, EntityId(0), Action::Post(post.envelope(target, call.command.clone())));
        self.log(Receipt { fingerprint: Some(call.fingerprint), ..Receipt::new(post, Outcome::Open) }, env);
        (*awaited, env.counters.commands_posted) = (Some(attempt), env.counters.commands_posted + 1);
        None
    }
}
