//! A studio's database in virtual time: slow, failing, and shared by every node.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tickmesh_shard_workers::LoadRequest;
use tickmesh_sim::{EntityId, Game, OutboxId, Random};

use crate::Storage;
use crate::server::loader::load;
use crate::server::outbox::{Outbox, Outcome, StorageCalls, retry_delay};
use crate::storage::GameStorage;

/// How the simulated database treats each call. The default is at once, and without fail.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DatabaseFaults {
    /// The chance that a call fails. Half of those calls have stored the item all the same, as when a reply is lost.
    pub failure: f64,
    /// The most that a call takes, uniformly at random.
    pub latency: Duration,
}

pub(crate) struct Database<G: Game> {
    pub storage: Arc<dyn Storage<G>>,
    random: Random,
    pub now: Duration,
    pub faults: DatabaseFaults,
    /// Each item once, in the order in which it was first stored.
    pub items: Vec<(OutboxId, G::Outbox)>,
    places: BTreeMap<OutboxId, usize>,
    /// The first id that came with two different items.
    pub conflict: Option<OutboxId>,
    /// The first item that was stored after a later one of its source.
    pub overtaken: Option<OutboxId>,
    newest: BTreeMap<EntityId, OutboxId>,
}

impl<G: Game> Database<G> {
    pub fn new(game: &Arc<G>, random: Random) -> Rc<RefCell<Self>> {
        let (now, faults, items, places, newest) = Default::default();
        Rc::new(RefCell::new(Self {
            storage: GameStorage::of(game),
            random,
            now,
            faults,
            items,
            places,
            conflict: None,
            overtaken: None,
            newest,
        }))
    }

    /// The outbox of one more run of a node.
    pub fn outbox(shared: &Rc<RefCell<Self>>) -> Outbox<G> {
        let connection = Connection {
            database: Rc::clone(shared),
            items: VecDeque::new(),
            loads: Vec::new(),
            call: None,
            next_call: Duration::ZERO,
            failures: 0,
        };
        Outbox::new(Box::new(connection), shared.borrow_mut().random.bits())
    }

    fn chance(&mut self) -> f64 {
        f64::from(self.random.below(1 << 20)) / f64::from(1 << 20)
    }

    /// When the next call is answered, and the lot that says whether it fails.
    fn draw(&mut self) -> (Duration, f64) {
        (self.now + self.faults.latency.mul_f64(self.chance()), self.chance())
    }

    /// Returns when the answer comes, and the answer. A crash meanwhile leaves the item stored, and the node unaware.
    fn call(&mut self, id: OutboxId, item: &G::Outbox) -> (Duration, Outcome<G>) {
        let (answered, lot) = self.draw();
        let failure = || Err(io::Error::other("the simulated database has failed"));
        let stored = if lot < self.faults.failure / 2.0 { failure() } else { self.storage.persist(id, item) };
        if stored.is_ok() {
            self.note(id, item);
        }
        (answered, Outcome::of(if lot < self.faults.failure { failure() } else { stored }))
    }

    fn note(&mut self, id: OutboxId, item: &G::Outbox) {
        let place = *self.places.entry(id).or_insert(self.items.len());
        if place == self.items.len() {
            self.items.push((id, item.clone()));
            if self.newest.insert(id.source(), id).is_some_and(|newest| newest > id) {
                self.overtaken.get_or_insert(id);
            }
        } else if self.items[place].1 != *item {
            self.conflict.get_or_insert(id);
        }
    }
}

/// One node's way to the database.
struct Connection<G: Game> {
    database: Rc<RefCell<Database<G>>>,
    items: VecDeque<(OutboxId, G::Outbox)>,
    /// Each with when its answer comes.
    loads: Vec<(Duration, LoadRequest<G::Entity>)>,
    call: Option<(Duration, Outcome<G>)>,
    next_call: Duration,
    failures: u32,
}

impl<G: Game> StorageCalls<G> for Connection<G> {
    fn load(&mut self, request: LoadRequest<G::Entity>) {
        let mut database = self.database.borrow_mut();
        let (answered, lot) = database.draw();
        // A request that is dropped has failed.
        self.loads.extend((lot >= database.faults.failure).then_some((answered, request)));
    }

    fn answer_loads(&mut self) {
        let database = self.database.borrow();
        for (_, request) in self.loads.extract_if(.., |(answered, _)| *answered <= database.now) {
            load(&*database.storage, request);
        }
    }

    fn give(&mut self, id: OutboxId, item: G::Outbox) {
        self.items.push_back((id, item));
    }

    fn poll(&mut self) -> Option<Outcome<G>> {
        let (mut database, (id, item)) = (self.database.borrow_mut(), self.items.front()?);
        if self.call.is_none() && database.now >= self.next_call {
            self.call = Some(database.call(*id, item));
        }
        let (_, outcome) = self.call.take_if(|(answered, _)| *answered <= database.now)?;
        if let Outcome::Failed(_) = outcome {
            (self.next_call, self.failures) = (database.now + retry_delay(self.failures), self.failures + 1);
        } else {
            self.items.pop_front();
            self.failures = 0;
        }
        Some(outcome)
    }
}
