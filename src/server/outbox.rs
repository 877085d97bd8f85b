//! The game's outbox, from the tick that makes an item until the game has stored it.
//!
//! An item goes to the game only once no crash can undo its tick. It stays in the node's pending table until the game
//! has stored it, so a crash gives it again, under the same id.

mod storage;

use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tickmesh_replay::private;
use tickmesh_shard_workers::Report;
use tickmesh_sim::engine::{Envelope, Packed, Pending, PendingChange, PendingEffect, PendingKey, hash_of};
use tickmesh_sim::{Data, EntityId, Game, OutboxId, Tick};

use self::storage::StorageThreads;
pub(crate) use self::storage::{Outcome, StorageCalls, retry_delay};
use crate::server::keys;
use crate::{Failure, Storage};

/// Items that may wait. Beyond this the world waits, since none may be lost.
const CAPACITY: u64 = 65_536;
/// From this many on the node refuses posted commands, so that the rest of the room is the players'.
const BEHIND: u64 = CAPACITY / 8;
/// Players who have left behind an item that waits. They cost little, so a stuck item does not soon stop the world.
const MOST_ENTRIES: usize = 1 << 20;

/// An item, or the end of an account's items.
struct Entry<T> {
    /// The tick that logged it.
    tick: Tick,
    key: PendingKey,
    item: Option<T>,
}

/// What has become of the items since the start.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OutboxCounts {
    pub stored: u64,
    /// Errors of `persist`, after which the item was given again.
    pub retries: u64,
    /// Items with an error that the game declared final.
    pub rejected: u64,
    /// Items that wait now.
    pub waiting: u64,
}

pub(crate) struct Outbox<G: Game> {
    pub calls: Box<dyn StorageCalls<G>>,
    /// Makes this run's ids differ from any other's.
    run: u64,
    item_type: u64,
    effect_type: u64,
    /// In order. The first `released` are durable, and the storage has their items.
    entries: VecDeque<Entry<G::Outbox>>,
    released: usize,
    /// Entries that are done, each with the tick that logs its removal. Until then a crash would bring it back.
    done: VecDeque<(Tick, Tick)>,
    /// For the next tick's log: the removals, and the storage's answers. One tick logs both, so a crash that undoes an
    /// answer gives its item again.
    pub changes: Vec<PendingChange>,
    /// The same answers, for the first worker.
    pub answers: Vec<PendingEffect>,
    pub counts: OutboxCounts,
    /// The errors in a row.
    failures: u64,
}

impl<G: Game> Outbox<G> {
    pub fn new(calls: Box<dyn StorageCalls<G>>, run: u64) -> Self {
        let (entries, done, changes, answers, counts) = Default::default();
        let (item_type, effect_type) = (Packed::type_hash::<G::Outbox>(), Packed::type_hash::<G::Effect>());
        Self {
            calls,
            run,
            item_type,
            effect_type,
            entries,
            released: 0,
            done,
            changes,
            answers,
            counts,
            failures: 0,
        }
    }

    /// For a server in real time, which stores its items from a thread for as long as it `may_store`.
    pub fn start(
        storage: Arc<dyn Storage<G>>,
        load_timeout: Duration,
        may_store: impl Fn() -> bool + Send + 'static,
    ) -> Result<Self, Failure> {
        let threads = StorageThreads::start(storage, load_timeout, may_store)?;
        Ok(Self::new(Box::new(threads), u64::from_le_bytes(keys::entropy()?)))
    }

    /// Takes one tick's items and accounts from its `reports`. Returns all its changes to the pending table.
    pub fn take_tick(&mut self, reports: &mut [Box<Report<G>>]) -> Vec<PendingChange> {
        let (tick, mut changes) = (reports[0].tick, std::mem::take(&mut self.changes));
        let items = reports.iter_mut().flat_map(|report| report.outbox.drain(..)).collect();
        self.add_items(tick, items, &mut changes);
        for change in reports.iter_mut().flat_map(|report| report.pending.drain(..)) {
            if let PendingChange::Put(row) = &change {
                self.add_row(tick, row);
            }
            changes.push(change);
        }
        changes
    }

    fn add_items(
        &mut self,
        tick: Tick,
        mut items: Vec<(EntityId, G::Outbox)>,
        changes: &mut Vec<PendingChange>,
    ) {
        // The order must not depend on which worker had which source.
        items.sort_by_key(|&(source, _)| source);
        let mut last = None;
        for (source, item) in items {
            let index = last.filter(|&(earlier, _)| earlier == source).map_or(0, |(_, index)| index + 1);
            last = Some((source, index));
            let id = OutboxId::new(tick, source, index, self.run);
            changes.push(PendingChange::Put(Pending::Item(id, Packed::new(&item, self.item_type))));
            self.push(Entry { tick, key: PendingKey::Item(id), item: Some(item) });
        }
    }

    /// Takes a row that `tick` has logged, if it is one of the outbox: the account of a player who left, or what an
    /// earlier run or a failed node had not stored.
    pub fn add_row(&mut self, tick: Tick, row: &Pending) {
        let item = match row {
            Pending::Item(_, item) => {
                Some(item.read(self.item_type).expect("a restored table has been checked"))
            }
            Pending::Account(_) => None,
            _ => return,
        };
        self.push(Entry { tick, key: row.key(), item });
    }

    fn push(&mut self, entry: Entry<G::Outbox>) {
        self.counts.waiting += u64::from(entry.item.is_some());
        self.entries.push_back(entry);
    }

    /// Gives the storage what is `durable`, and takes its answers. `next` is the tick that will log the removals.
    /// Returns the last tick whose items are all stored for good.
    pub fn poll(&mut self, durable: Tick, next: Tick) -> Tick {
        self.calls.answer_loads();
        while let Some(entry) = self.entries.get(self.released).filter(|entry| entry.tick <= durable) {
            if let (PendingKey::Item(id), Some(item)) = (entry.key, &entry.item) {
                self.calls.give(id, item.clone());
            }
            self.released += 1;
        }
        while self.released > 0 && (self.entries[0].item.is_none() || self.take_outcome()) {
            let entry = self.entries.pop_front().expect("it was released");
            self.released -= 1;
            self.done.push_back((entry.tick, next));
            self.changes.push(PendingChange::Remove(entry.key));
        }
        while self.done.pop_front_if(|(_, logged)| *logged <= durable).is_some() {}
        let oldest =
            self.done.front().map(|&(tick, _)| tick).or(self.entries.front().map(|entry| entry.tick));
        oldest.map_or(durable, |tick| tick.back(1).min(durable))
    }

    /// Returns whether the storage is done with the first entry's item.
    fn take_outcome(&mut self) -> bool {
        let Entry { key: PendingKey::Item(id), item: Some(item), .. } = &self.entries[0] else {
            unreachable!("only an item has an outcome")
        };
        loop {
            match self.calls.poll() {
                None => return false,
                Some(Outcome::Failed(error)) => {
                    (self.counts.retries, self.failures) = (self.counts.retries + 1, self.failures + 1);
                    let is_news = self.counts.retries.is_power_of_two() || self.failures.is_multiple_of(16);
                    if is_news && self.calls.is_real() {
                        let waiting = self.counts.waiting;
                        log!(
                            "warning: the game could not store the outbox item {id}, and is given it again; {waiting} wait: {error}"
                        );
                    }
                    continue;
                }
                Some(Outcome::Stored(None)) => self.counts.stored += 1,
                Some(Outcome::Stored(Some(mut effect))) => {
                    self.counts.stored += 1;
                    effect.conform();
                    let envelope = Envelope { source: id.source(), order: 0, target: id.source(), effect };
                    let answer = PendingEffect::new(EntityId(hash_of(0, id)), 0, &envelope, self.effect_type);
                    self.changes.push(PendingChange::Put(Pending::Effect(answer.clone())));
                    self.answers.push(answer);
                }
                Some(Outcome::Rejected(error)) => {
                    self.counts.rejected += 1;
                    log!("error: the game will never store the outbox item {id}, {item:?}: {error}");
                }
            }
            (self.failures, self.counts.waiting) = (0, self.counts.waiting - 1);
            return true;
        }
    }

    pub fn is_full(&self) -> bool {
        self.counts.waiting >= CAPACITY || self.entries.len() >= MOST_ENTRIES
    }

    pub fn is_behind(&self) -> bool {
        self.counts.waiting >= BEHIND
    }

    /// Gives the storage a moment, if it has work that it may yet do. Returns whether it has.
    pub fn wait(&self) -> bool {
        let is_busy = self.released > 0 && !self.is_broken() && self.calls.is_real();
        if is_busy {
            std::thread::sleep(Duration::from_millis(1));
        }
        is_busy
    }

    /// Whether the game's `persist` has panicked.
    pub fn is_broken(&self) -> bool {
        self.calls.is_broken()
    }

    /// Ends the run. Items that still wait go to a file, unless they `are_kept` in a state directory.
    pub fn finish(&self, are_kept: bool) -> Result<(), Failure> {
        let OutboxCounts { waiting, rejected, .. } = self.counts;
        let cause = if self.is_broken() { "the game's `persist` panicked, and " } else { "" };
        // Items of ticks that never reached the disk are undone with those ticks.
        if self.released > 0 && !are_kept {
            let place = self.list_waiting();
            return Err(failure!("{cause}the game has not stored {waiting} outbox items: {place}"));
        }
        _ = std::fs::remove_file(self.list_path());
        let kept = format!("{cause}{waiting} outbox items wait in the state directory for the next start");
        if self.is_broken() {
            return Err(Failure::new(kept));
        } else if self.released > 0 && self.calls.is_real() {
            log!("warning: {kept}");
        }
        match rejected {
            0 => Ok(()),
            _ => Err(failure!("the game could not store {rejected} outbox items, and the log lists them")),
        }
    }

    /// Writes the items that wait to a file, for an operator to store by hand. Returns a clause that names the file.
    pub fn list_waiting(&self) -> String {
        let (path, draft) = (self.list_path(), self.list_path() + ".new");
        match self.write_waiting(&draft).and_then(|()| std::fs::rename(&draft, &path)) {
            Ok(()) => format!("they are listed in {path}"),
            Err(error) => format!("they cannot be listed in {path}: {error}"),
        }
    }

    fn list_path(&self) -> String {
        format!("tickmesh-outbox-{:016x}.txt", self.run)
    }

    fn write_waiting(&self, path: &str) -> io::Result<()> {
        let mut file = BufWriter::new(private::create_new_file(path.as_ref())?);
        for entry in self.entries.iter().take(self.released) {
            if let (PendingKey::Item(id), Some(item)) = (entry.key, &entry.item) {
                writeln!(file, "{id} {item:?}")?;
            }
        }
        file.into_inner()?.sync_all()
    }

    /// For the status document and the summary.
    pub fn section(&self) -> Value {
        let OutboxCounts { stored, retries, rejected, waiting } = self.counts;
        json!({"stored": stored, "retries": retries, "rejected": rejected, "waiting": waiting})
    }
}

#[cfg(test)]
mod tests {
    use tickmesh_market::{Market, Saved};
    use tickmesh_shard_workers::LoadRequest;
    use tickmesh_sim::FinalError;

    use super::*;

    /// Declares every error final for account 1.
    struct Strict(VecDeque<Outcome<Market>>);

    impl StorageCalls<Market> for Strict {
        fn load(&mut self, _: LoadRequest<<Market as Game>::Entity>) {}

        fn give(&mut self, _: OutboxId, Saved(account, _): Saved) {
            let refusal = || Err(FinalError::new("the account is closed").into());
            self.0.push_back(Outcome::of(if account == 1 { refusal() } else { Ok(None) }));
        }

        fn poll(&mut self) -> Option<Outcome<Market>> {
            self.0.pop_front()
        }
    }

    #[test]
    fn a_final_error_lets_later_items_pass_and_fails_the_run() {
        let mut outbox = Outbox::new(Box::new(Strict(VecDeque::new())), 0);
        let items = [1, 2].map(|account| (EntityId(account), Saved(account, [0; 2])));
        outbox.add_items(Tick(1), items.into(), &mut Vec::new());
        outbox.poll(Tick(1), Tick(2));
        assert_eq!(outbox.section(), json!({"stored": 1, "retries": 0, "rejected": 1, "waiting": 0}));
        assert!(
            outbox
                .finish(true)
                .is_err_and(|failure| failure.to_string().contains("could not store 1 outbox items"))
        );
    }
}
