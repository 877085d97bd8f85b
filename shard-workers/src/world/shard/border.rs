//! One worker's shard, and what it exchanges with the others: ghosts, handoffs, effects and new ranges.

use std::ops::Range;
use std::sync::Arc;

use tickmesh_aoi::ViewSettings;
use tickmesh_bits::cache::{LOOKAHEAD, prefetch};
use tickmesh_bits::{Malformed, ones};
use tickmesh_sim::engine::{
    Classes, Genesis, Mail, OutgoingMessage, Record, Residence, Role, Rules, Shard, Slot, Store, creates,
};
use tickmesh_sim::{Audience, EntityId, Fixed, Game, State, Tick, Vec3};

use super::balance::{self, Census, Sample, Work};
use super::ghosts::{GhostBatch, GhostBatches};
use super::watches::{WatchChange, Watches};
use super::{Crossings, Partition, proxy_worker};
use crate::Counters;
use crate::mesh::{LocalEvent, MeshPartition, RemoteMessage};

/// What keeping one ghost current costs, and one item of the peer links.
const GHOST_WORK: Work = Work::new(4, 16);
const LINK_ITEM_WORK: u64 = 32;
/// A census counts one in this many sleeping entities.
const SLEEPERS_PER_SAMPLE: usize = 64;

/// What one region tells another in the exchange of a tick.
pub enum Transfer<G: Game> {
    Ghosts(GhostBatch<G::Entity>),
    GhostGone(EntityId),
    Handoff(Record<G::Entity>),
    Mail(Mail<G::Effect>),
    /// For every worker that may have a listener.
    Message(OutgoingMessage<G>),
    /// For the one player whose avatar is this entity.
    Private(EntityId, OutgoingMessage<G>),
    Census(Sample),
    Watch(WatchChange),
    /// Where that worker's range will start.
    Boundary(usize, u32),
    /// What the ranges will divide.
    Span(Range<u32>),
    /// For the first worker's peer links.
    Event(LocalEvent<G>),
    RemoteMessage(RemoteMessage<G>),
}

impl<G: Game> Transfer<G> {
    /// The entity whose owner the transfer must reach, if there is one.
    #[inline]
    pub fn addressee(&self) -> Option<EntityId> {
        match self {
            Self::Mail(Mail::Direct(envelope)) => Some(envelope.target),
            Self::Private(avatar, _) => Some(*avatar),
            _ => None,
        }
    }
}

/// What carries transfers to other workers, and knows what else belongs to an entity.
pub trait Post<G: Game> {
    /// Sends `transfer` to `worker`, which may be the sender. Order is kept.
    fn send(&mut self, worker: usize, transfer: Transfer<G>);

    /// The entity in `slot` has just been sent to `worker`.
    fn handed_off(&mut self, _slot: Slot, _worker: usize) {}

    /// The work of the entity's session, in units of one entity's step.
    fn session_work(&self, _slot: Slot) -> u32 {
        0
    }

    /// The first worker's work for handshakes since the last call, in the same units.
    fn take_overhead(&mut self) -> u64 {
        0
    }
}

/// Who should own an entity that the worker `current` owns now.
#[inline]
fn rightful_owner<E: State>(partition: &Partition, current: usize, record: &Record<E>) -> usize {
    if record.is_proxy() {
        proxy_worker(record.id, partition.workers())
    } else {
        partition.next_owner(current, record.state.position())
    }
}

#[inline]
fn owner_of<E: State>(id: EntityId, store: &Store<E>, copies: &[u64], me: usize) -> Option<usize> {
    store
        .find(id)
        .map(|slot| if store.owns(slot) { me } else { copies[slot.index()].trailing_zeros() as usize })
}

fn listeners<G: Game>(partition: &Partition, message: &OutgoingMessage<G>) -> u64 {
    let position = message.sender.as_ref().and_then(State::position);
    partition.watchers_within(position, message.audience.radius().unwrap_or_default())
}

/// From how far an entity stays in a view, if its class says.
#[inline]
pub fn exit_radius(classes: &Classes, record: &Record<impl State>) -> Fixed {
    classes.view_radius(record.state.kind()) + ViewSettings::HYSTERESIS
}

/// What a region holds for the mesh.
pub struct MeshSide<G: Game> {
    pub is_joined: bool,
    /// This tick's messages from other nodes.
    pub messages: Vec<RemoteMessage<G>>,
    /// On the first worker, this tick's news for the peer links.
    pub events: Vec<LocalEvent<G>>,
    pub partition: Option<Arc<MeshPartition>>,
    next: Option<Arc<MeshPartition>>,
}

impl<G: Game> MeshSide<G> {
    /// Puts `partition` in force once this tick is settled.
    pub fn announce(&mut self, partition: Arc<MeshPartition>) {
        self.next =
            Some(partition).filter(|new| !self.partition.as_ref().is_some_and(|old| Arc::ptr_eq(old, new)));
    }

    /// Whether another node must know of something at `position` that carries for `radius`.
    #[inline]
    fn is_watched(&self, position: Option<Vec3>, radius: Fixed) -> bool {
        self.partition.as_ref().is_some_and(|partition| partition.is_watched(position, radius))
    }
}

pub struct Region<G: Game> {
    pub shard: Shard<G>,
    /// This tick's messages that may have listeners here.
    pub messages: Vec<OutgoingMessage<G>>,
    pub crossings: Crossings,
    pub mesh: MeshSide<G>,
    pub watches: Watches,
    me: usize,
    partition: Partition,
    /// The partition that takes over at `switch`. Until then its watchers get ghosts too.
    next: Partition,
    switch: Option<Tick>,
    announced: bool,
    /// Whether every entity's owner and watchers must be looked at, not only those that changed.
    review: bool,
    census: Census,
    batches: GhostBatches<G::Entity>,
    /// By slot, a bit for each worker: of an owned entity, the others that hold a ghost; of a ghost, its owner.
    copies: Vec<u64>,
    /// The entities that this exchange has handed off, in order, each with its next owner.
    handed_off: Vec<(EntityId, usize)>,
    leaving: Vec<Slot>,
}

impl<G: Game> Region<G> {
    /// Worker `me`'s region of `partition`, with memory for `capacity` entities.
    pub fn new(
        rules: &Rules<G>,
        genesis: &Genesis,
        partition: &Partition,
        me: usize,
        rebalance: bool,
        capacity: usize,
    ) -> Self {
        let partition =
            &partition.clone().with_sight(rules.classes.farthest_view() + ViewSettings::HYSTERESIS);
        Self {
            watches: Watches::default(),
            shard: Shard::new(rules, genesis, me == 0, capacity),
            messages: Vec::with_capacity(capacity / 4),
            crossings: Crossings::NONE,
            mesh: MeshSide {
                is_joined: false,
                messages: Vec::new(),
                events: Vec::new(),
                partition: None,
                next: None,
            },
            me,
            partition: partition.clone(),
            next: partition.clone(),
            switch: None,
            announced: false,
            review: false,
            census: Census::new(genesis, rebalance && partition.workers() > 1, partition.workers(), capacity),
            batches: GhostBatches::new(me, partition.workers(), capacity),
            copies: Vec::with_capacity(capacity),
            handed_off: Vec::with_capacity(capacity),
            leaving: Vec::with_capacity(capacity),
        }
    }

    /// How far a region must see: as far as a view or a step reaches.
    pub fn sight(rules: &Rules<G>, view_exit_radius: Fixed) -> Fixed {
        view_exit_radius.max(rules.geometry.reach)
    }

    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// Fills a new region from the parts of a checkpoint.
    pub fn restore(&mut self, tick: Tick, parts: &[&[u8]]) -> Result<(), Malformed> {
        let (me, partition, classes) = (self.me, &self.partition, self.shard.rules().classes.clone());
        self.shard.restore(tick, parts.iter().copied(), |record| {
            match rightful_owner(partition, usize::MAX, record) {
                owner if owner == me => Residence::Owned,
                _ if record.role != Role::Spectator
                    && partition.watchers_within(record.state.position(), exit_radius(&classes, record))
                        & 1 << me
                        != 0 =>
                {
                    Residence::Ghost
                }
                _ => Residence::Elsewhere,
            }
        })?;
        self.copies.resize(self.shard.store().slots(), 0);
        for slot in (0..self.copies.len() as u32).map(Slot) {
            let record = self.shard.store().record(slot);
            self.copies[slot.index()] = match rightful_owner(&self.partition, usize::MAX, record) {
                owner if owner == me => self.watchers(record) & !(1 << me),
                owner => 1 << owner,
            };
        }
        Ok(())
    }

    /// Until the exchange, the worker that owns the entity `id` in this step, if it or a ghost of it is here.
    #[inline]
    pub fn owner(&self, id: EntityId) -> Option<usize> {
        owner_of(id, self.shard.store(), &self.copies, self.me)
    }

    /// The worker to which this exchange has handed the entity `id`, if it has.
    #[inline]
    pub fn next_owner(&self, id: EntityId) -> Option<usize> {
        self.handed_off.binary_search_by_key(&id, |&(id, _)| id).ok().map(|place| self.handed_off[place].1)
    }

    /// A bit for each worker to which this exchange has handed any.
    pub fn next_owners(&self) -> u64 {
        self.handed_off.iter().fold(0, |all, &(_, worker)| all | 1 << worker)
    }

    /// Sends what the step just made to whoever needs it.
    pub fn export(&mut self, post: &mut impl Post<G>, counters: &mut Counters) {
        self.copies.resize(self.shard.store().slots(), 0);
        if self.switch.take_if(|switch| *switch == self.shard.tick()).is_some() {
            std::mem::swap(&mut self.partition, &mut self.next);
            self.review = true;
        }
        match self.shard.tick().0 % self.census.period {
            0 if self.census.rebalances || self.mesh.is_joined => self.take_census(post),
            1 if self.me == 0 => self.rebalance(post, counters),
            _ => {}
        }
        self.export_mail(post, counters);
        let workers = self.partition.workers();
        if workers > 1 || self.mesh.is_joined {
            let announce =
                |change| (0..workers).for_each(|worker| post.send(worker, Transfer::Watch(change)));
            self.watches.look(&self.shard, self.me, announce);
        }
        if workers > 1 {
            self.export_entities(post, counters);
        }
        self.watches.changed.clear();
    }

    /// Takes one transfer of this tick's exchange.
    pub fn import(&mut self, transfer: Transfer<G>) {
        match transfer {
            Transfer::Ghosts(mut batch) => {
                self.shard.store().prefetch_all(batch.ghosts.iter().map(|(record, _)| record.id));
                batch.ghosts.drain(..).for_each(|(record, owner)| self.put(record, false, 1 << owner));
                self.batches.recycle(batch);
            }
            Transfer::GhostGone(id) => {
                let slot = self.shard.store().find(id).expect("an owner removes only ghosts that it made");
                self.shard.store_mut().remove(slot);
                self.copies[slot.index()] = 0;
            }
            Transfer::Handoff(record) => {
                let others = self.watchers(&record) & !(1 << self.me);
                self.put(record, true, others);
            }
            Transfer::Mail(mail) => self.shard.post(mail),
            Transfer::Message(message) | Transfer::Private(_, message) => self.messages.push(message),
            Transfer::Event(event) => {
                self.mesh.events.push(event);
                self.census.link_items += 1;
            }
            Transfer::RemoteMessage(message) => self.mesh.messages.push(message),
            Transfer::Watch(change) => self.watches.incoming.push(change),
            Transfer::Census(sample) => self.census.samples.push(sample),
            Transfer::Boundary(worker, code) => self.next.set_start(worker, code),
            Transfer::Span(span) => {
                self.next.set_span(span);
                self.announced = true;
            }
        }
    }

    #[inline]
    fn put(&mut self, record: Record<G::Entity>, is_owned: bool, copies: u64) {
        let slot = self.shard.store_mut().put(record, is_owned);
        self.copies.resize(self.shard.store().slots(), 0);
        self.copies[slot.index()] = copies;
    }

    /// Ends the tick, once every transfer is in.
    pub fn settle(&mut self) {
        self.shard.settle();
        self.handed_off.clear();
        let has_links = self.mesh.is_joined && self.me == 0;
        self.watches.settle(|id, is_watched| {
            self.mesh.events.extend(has_links.then_some(LocalEvent::Watch(id, is_watched)))
        });
        if self.mesh.next.is_some() {
            (self.mesh.partition, self.review) = (self.mesh.next.take(), true);
        }
        if std::mem::take(&mut self.announced) {
            self.next.survey();
            (self.switch, self.review) = (Some(self.shard.tick() + self.census.notice_ticks), true);
        }
    }

    /// The workers that must know of an entity, its owner among them.
    #[inline]
    fn watchers(&self, record: &Record<G::Entity>) -> u64 {
        if record.role == Role::Spectator {
            return 0;
        }
        let (position, radius) = (record.state.position(), exit_radius(&self.shard.rules().classes, record));
        let is_for_links = record.is_proxy() || self.mesh.is_watched(position, radius);
        let for_links = proxy_worker(record.id, self.partition.workers());
        let next = self.switch.map_or(0, |_| self.next.watchers_within(position, radius));
        self.partition.watchers_within(position, radius)
            | next
            | self.watches.workers(record.id, for_links)
            | u64::from(is_for_links) << for_links
    }

    /// A bit for each worker that may have a listener of `message`.
    pub fn listeners(&self, message: &OutgoingMessage<G>) -> u64 {
        listeners(&self.partition, message)
    }

    fn export_entities(&mut self, post: &mut impl Post<G>, counters: &mut Counters) {
        let store = self.shard.store();
        for &slot in store.removed() {
            let holders = std::mem::take(&mut self.copies[slot.index()]);
            ones(holders).for_each(|worker| post.send(worker, Transfer::GhostGone(store.record(slot).id)));
        }
        if std::mem::take(&mut self.review) {
            for slot in (0..store.slots() as u32).map(Slot) {
                self.export_entity(slot, post, counters);
            }
        } else {
            for index in 0..store.touched().len() {
                let store = self.shard.store();
                store
                    .touched()
                    .get(index + LOOKAHEAD)
                    .into_iter()
                    .for_each(|&slot| prefetch(store.record(slot)));
                self.export_entity(self.shard.store().touched()[index], post, counters);
            }
        }
        while let Some(id) = self.watches.changed.pop() {
            if let Some(slot) = self.shard.store().find(id) {
                self.export_entity(slot, post, counters);
            }
        }
        for slot in self.leaving.drain(..) {
            self.shard.store_mut().remove(slot);
            self.copies[slot.index()] = 0;
        }
        self.handed_off.sort_unstable();
        self.batches.flush(post);
    }

    /// The owner at the start of a tick makes all of that tick's changes to an entity's ghosts, even as it hands
    /// the entity on, so no worker hears of one entity from two others.
    #[inline]
    fn export_entity(&mut self, slot: Slot, post: &mut impl Post<G>, counters: &mut Counters) {
        let (store, mine) = (self.shard.store(), 1 << self.me);
        if !store.owns(slot) {
            return;
        }
        let (record, holders) = (store.record(slot), self.copies[slot.index()]);
        let watchers = self.watchers(record);
        if watchers == mine && holders == 0 {
            return;
        }
        let owner = rightful_owner(&self.partition, self.me, record);
        let others = !(mine | 1 << owner);
        let has_news = record.changed == self.shard.tick() || owner != self.me;
        let outdated = if has_news { watchers } else { watchers & !holders };
        for worker in ones(outdated & others) {
            self.batches.send(worker, record, owner, post);
            counters.ghost_updates += 1;
        }
        ones(holders & !watchers & others)
            .for_each(|worker| post.send(worker, Transfer::GhostGone(record.id)));
        self.copies[slot.index()] = if owner == self.me { watchers & others } else { 1 << owner };
        if owner != self.me {
            post.send(owner, Transfer::Handoff(record.clone()));
            post.handed_off(slot, owner);
            self.handed_off.push((record.id, owner));
            counters.handoffs += 1;
            self.crossings.note(record.state.position(), owner);
            self.shard.store_mut().demote(slot);
            if watchers & mine == 0 {
                self.leaving.push(slot);
            }
        }
    }

    fn export_mail(&mut self, post: &mut impl Post<G>, counters: &mut Counters) {
        let (me, partition, everyone) = (self.me, &self.partition, self.partition.everyone());
        let (output, store, rules) = self.shard.output_and_rules();
        for envelope in output.effects.drain(..) {
            // The first worker must hear of an effect that may create its target, in case the target has just gone.
            let owner = owner_of(envelope.target, store, &self.copies, me);
            match owner.filter(|&owner| owner == me || !creates(rules, &envelope)) {
                Some(owner) => post.send(owner, Transfer::Mail(Mail::Direct(envelope))),
                None => output.notices.push(Mail::Broadcast(envelope)),
            }
        }
        counters.broadcasts += output.notices.len() as u64;
        for mail in output.notices.drain(..) {
            ones(everyone).for_each(|worker| post.send(worker, Transfer::Mail(mail.clone())));
        }
        for message in output.messages.drain(..) {
            let (position, radius) =
                (message.sender.as_ref().and_then(State::position), message.audience.radius());
            let may_carry = || match message.audience {
                Audience::Player(id) => store.find_owned(id).is_none_or(|slot| store.record(slot).is_proxy()),
                _ => radius.is_none_or(|radius| self.mesh.is_watched(position, radius)),
            };
            if self.mesh.is_joined && may_carry() {
                post.send(0, Transfer::Event(LocalEvent::Message(message.clone())));
            }
            if let Audience::Player(avatar) = message.audience {
                if let Some(owner) = owner_of(avatar, store, &self.copies, me) {
                    post.send(owner, Transfer::Private(avatar, message));
                    continue;
                }
                counters.broadcasts += 1;
            }
            let listeners = listeners(partition, &message);
            ones(listeners & (listeners - 1))
                .for_each(|worker| post.send(worker, Transfer::Message(message.clone())));
            post.send(listeners.trailing_zeros() as usize, Transfer::Message(message));
        }
    }

    /// In the tick after a census, has the first worker announce new ranges if they are worth it.
    fn rebalance(&mut self, post: &mut impl Post<G>, counters: &mut Counters) {
        let (workers, census) = (self.partition.workers(), &mut self.census);
        if self.mesh.is_joined {
            let loads =
                census.samples.iter().map(|sample| LocalEvent::Load(sample.code, sample.work.total()));
            self.mesh.events.extend(loads.chain([LocalEvent::Counted]));
        }
        if census.rebalances {
            let duties = 8 * post.take_overhead() + LINK_ITEM_WORK * std::mem::take(&mut census.link_items);
            census.add_duties(duties);
            let span = self.mesh.partition.as_ref().map_or(Partition::WHOLE, |partition| partition.span());
            let mut announce = |transfer: &dyn Fn() -> Transfer<G>| {
                (0..workers).for_each(|worker| post.send(worker, transfer()))
            };
            let is_redrawn = balance::redraw(&mut census.samples, workers, |owner, code| {
                announce(&|| Transfer::Boundary(owner, code))
            });
            if !is_redrawn && span != self.partition.span() {
                for (owner, &code) in self.partition.starts().iter().enumerate() {
                    announce(&|| Transfer::Boundary(owner, code));
                }
            }
            if is_redrawn || span != self.partition.span() {
                announce(&|| Transfer::Span(span.clone()));
                counters.rebalances += 1;
            }
        }
        census.samples.clear();
    }

    /// Sends the first worker this worker's work along the curve.
    fn take_census(&mut self, post: &mut impl Post<G>) {
        let (store, workload) = (self.shard.store(), &mut self.census.workload);
        let is_ours = |slot: &Slot| store.owns(*slot) && !store.record(*slot).is_proxy();
        let code =
            |slot| store.record(slot).state.position().map_or(0, |position| self.partition.code(position));
        // A range takes in about as many ghosts as it gives out.
        let work = |slot: Slot| {
            let (ghosts, session) =
                (u64::from(self.copies[slot.index()].count_ones()), post.session_work(slot));
            Work::new(8 + GHOST_WORK.step * ghosts, GHOST_WORK.send * ghosts + 8 * u64::from(session))
        };
        workload.clear();
        workload
            .extend(self.shard.awake().iter().copied().filter(is_ours).map(|slot| (code(slot), work(slot))));
        // Sleepers cost only memory, so a few stand for all. An empty census tells the mesh that the node is empty.
        let (slots, asleep) = ((0..store.slots() as u32).map(Slot), |slot| (code(slot), Work::new(1, 0)));
        workload.extend(slots.clone().step_by(SLEEPERS_PER_SAMPLE).filter(is_ours).map(asleep));
        if workload.is_empty() {
            workload.extend(slots.filter(is_ours).take(1).map(asleep));
        }
        balance::summarise(self.me, workload, |sample| post.send(0, Transfer::Census(sample)));
    }
}
