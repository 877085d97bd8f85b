//! One worker's shard, and what it exchanges with the others: ghosts, handoffs, effects and new ranges.

use std::sync::Arc;

use tickmesh_aoi::ViewSettings;
use tickmesh_bits::{Malformed, ones};
use tickmesh_sim::engine::{
    Classes, Genesis, Mail, OutgoingMessage, Record, Residence, Role, Rules, Shard, Slot,
};
use tickmesh_sim::{Audience, EntityId, Fixed, Game, State, Tick, Vec3};

use super::balance::{self, Census, Sample};
use super::watches::{WatchChange, Watches};
use super::{Crossings, Partition};
use crate::Counters;
use crate::mesh::{LocalEvent, MeshPartition, RemoteMessage};

/// What keeping one ghost current costs, in eighths of an entity's step.
const GHOST_WORK: u32 = 16;
/// A census counts one in this many sleeping entities.
const SLEEPERS_PER_SAMPLE: usize = 64;

/// What one region tells another in the exchange of a tick.
pub enum Transfer<G: Game> {
    Ghost(Record<G::Entity>),
    GhostGone(EntityId),
    Handoff(Record<G::Entity>),
    Mail(Mail<G::Effect>),
    Message(OutgoingMessage<G>),
    Census(Sample),
    Watch(WatchChange),
    /// Where that worker's range will start.
    Boundary(usize, u32),
    /// For the first worker's peer links.
    Event(LocalEvent<G>),
    RemoteMessage(RemoteMessage<G>),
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
}

/// The place that decides which worker owns an entity. A proxy is the first worker's, as a global entity is.
#[inline]
fn anchor<E: State>(record: &Record<E>) -> Option<Vec3> {
    record.state.position().filter(|_| !record.is_proxy())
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
    /// By slot of an owned entity: the other workers that hold a ghost of it.
    ghosted: Vec<u64>,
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
            messages: Vec::with_capacity(capacity),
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
            ghosted: Vec::with_capacity(capacity),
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
        self.shard.restore(tick, parts.iter().copied(), |record| match partition.owner(anchor(record)) {
            owner if owner == me => Residence::Owned,
            _ if record.role != Role::Spectator
                && partition.watchers_within(record.state.position(), exit_radius(&classes, record))
                    & 1 << me
                    != 0 =>
            {
                Residence::Ghost
            }
            _ => Residence::Elsewhere,
        })?;
        self.ghosted.resize(self.shard.store().slots(), 0);
        for (slot, record) in self.shard.store().owned() {
            self.ghosted[slot.index()] = self.watchers(record) & !(1 << me);
        }
        Ok(())
    }

    /// Sends what the step just made to whoever needs it.
    pub fn export(&mut self, post: &mut impl Post<G>, counters: &mut Counters) {
        self.ghosted.resize(self.shard.store().slots(), 0);
        if self.switch.take_if(|switch| *switch == self.shard.tick()).is_some() {
            std::mem::swap(&mut self.partition, &mut self.next);
            self.review = true;
        }
        self.export_balance(post, counters);
        self.export_mail(post);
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
            Transfer::Ghost(record) => drop(self.shard.store_mut().put(record, false)),
            Transfer::GhostGone(id) => {
                let slot = self.shard.store().find(id).expect("an owner removes only ghosts that it made");
                self.shard.store_mut().remove(slot);
            }
            Transfer::Handoff(record) => {
                let others = self.watchers(&record) & !(1 << self.me);
                let slot = self.shard.store_mut().put(record, true);
                self.ghosted.resize(self.shard.store().slots(), 0);
                self.ghosted[slot.index()] = others;
            }
            Transfer::Mail(mail) => self.shard.post(mail),
            Transfer::Message(message) => self.messages.push(message),
            Transfer::Event(event) => self.mesh.events.push(event),
            Transfer::RemoteMessage(message) => self.mesh.messages.push(message),
            Transfer::Watch(change) => self.watches.incoming.push(change),
            Transfer::Census(sample) => self.census.samples.push(sample),
            Transfer::Boundary(worker, code) => {
                self.next.set_start(worker, code);
                self.announced = true;
            }
        }
    }

    /// Ends the tick, once every transfer is in.
    pub fn settle(&mut self) {
        self.shard.settle();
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
    pub fn watchers(&self, record: &Record<G::Entity>) -> u64 {
        if record.role == Role::Spectator {
            return 0;
        }
        let (position, radius) = (record.state.position(), exit_radius(&self.shard.rules().classes, record));
        let is_for_links = record.is_proxy() || self.mesh.is_watched(position, radius);
        let next = self.switch.map_or(0, |_| self.next.watchers_within(position, radius));
        self.partition.watchers_within(position, radius)
            | next
            | self.watches.workers(record.id)
            | u64::from(is_for_links)
    }

    fn export_entities(&mut self, post: &mut impl Post<G>, counters: &mut Counters) {
        let store = self.shard.store();
        for &slot in store.removed() {
            let holders = std::mem::take(&mut self.ghosted[slot.index()]);
            ones(holders).for_each(|worker| post.send(worker, Transfer::GhostGone(store.record(slot).id)));
        }
        if std::mem::take(&mut self.review) {
            for slot in (0..store.slots() as u32).map(Slot) {
                self.export_entity(slot, post, counters);
            }
        } else {
            for index in 0..store.touched().len() {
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
        }
    }

    /// The owner at the start of a tick makes all of that tick's changes to an entity's ghosts, even as it hands
    /// the entity on, so no worker hears of one entity from two others.
    #[inline]
    fn export_entity(&mut self, slot: Slot, post: &mut impl Post<G>, counters: &mut Counters) {
        let (store, mine) = (self.shard.store(), 1 << self.me);
        if !store.owns(slot) {
            return;
        }
        let (record, holders) = (store.record(slot), self.ghosted[slot.index()]);
        let watchers = self.watchers(record);
        if watchers == mine && holders == 0 {
            return;
        }
        let owner = self.partition.next_owner(self.me, anchor(record));
        let others = !(mine | 1 << owner);
        let outdated = if record.changed == self.shard.tick() { watchers } else { watchers & !holders };
        for worker in ones(outdated & others) {
            post.send(worker, Transfer::Ghost(record.clone()));
            counters.ghost_updates += 1;
        }
        ones(holders & !watchers & others)
            .for_each(|worker| post.send(worker, Transfer::GhostGone(record.id)));
        self.ghosted[slot.index()] = if owner == self.me { watchers & others } else { 0 };
        if owner != self.me {
            post.send(owner, Transfer::Handoff(record.clone()));
            post.handed_off(slot, owner);
            counters.handoffs += 1;
            self.crossings.note(record.state.position(), owner);
            self.shard.store_mut().demote(slot);
            if watchers & mine == 0 {
                self.leaving.push(slot);
            }
        }
    }

    fn export_mail(&mut self, post: &mut impl Post<G>) {
        let (me, partition, tick, review) = (self.me, &self.partition, self.shard.tick(), self.review);
        let (output, store) = self.shard.output();
        // Where an entity that is owned here will be once this exchange is over.
        let destination = |id: EntityId| {
            let record = store.record(store.find_owned(id)?);
            Some(if review || record.changed == tick { partition.next_owner(me, anchor(record)) } else { me })
        };
        for envelope in output.effects.drain(..) {
            match destination(envelope.target) {
                Some(worker) => post.send(worker, Transfer::Mail(Mail::Direct(envelope))),
                None => output.notices.push(Mail::Broadcast(envelope)),
            }
        }
        for mail in output.notices.drain(..) {
            ones(partition.everyone()).for_each(|worker| post.send(worker, Transfer::Mail(mail.clone())));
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
            let listeners = match message.audience {
                Audience::Player(id) => destination(id).map_or(partition.everyone(), |worker| 1 << worker),
                _ => partition.watchers_within(position, radius.unwrap_or_default()),
            };
            ones(listeners & (listeners - 1))
                .for_each(|worker| post.send(worker, Transfer::Message(message.clone())));
            post.send(listeners.trailing_zeros() as usize, Transfer::Message(message));
        }
    }

    /// Takes a census in one tick; in the next, the first worker announces new ranges if they are worth it.
    fn export_balance(&mut self, post: &mut impl Post<G>, counters: &mut Counters) {
        let (tick, workers, census) = (self.shard.tick(), self.partition.workers(), &mut self.census);
        if self.mesh.is_joined && self.me == 0 && tick.0 % census.period == 1 {
            self.mesh
                .events
                .extend(census.samples.iter().map(|sample| LocalEvent::Load(sample.code, sample.work)));
            self.mesh.events.push(LocalEvent::Counted);
        }
        if census.rebalances && !census.samples.is_empty() {
            let announce = |owner, code| {
                (0..workers).for_each(|worker| post.send(worker, Transfer::Boundary(owner, code)))
            };
            counters.rebalances += u64::from(balance::redraw(&mut census.samples, workers, announce));
        }
        census.samples.clear();
        if !(census.rebalances || self.mesh.is_joined) || tick.0 % census.period != 0 {
            return;
        }
        let store = self.shard.store();
        let is_ours = |slot: &Slot| store.owns(*slot) && !store.record(*slot).is_proxy();
        let code =
            |slot| store.record(slot).state.position().map_or(0, |position| self.partition.code(position));
        // A range takes in about as many ghosts as it gives out.
        let work = |slot: Slot| {
            8 + GHOST_WORK * self.ghosted[slot.index()].count_ones() + 8 * post.session_work(slot)
        };
        census.workload.clear();
        census
            .workload
            .extend(self.shard.awake().iter().copied().filter(is_ours).map(|slot| (code(slot), work(slot))));
        // Sleepers cost only memory, so a few stand for all. An empty census tells the mesh that the node is empty.
        let slots = (0..store.slots() as u32).map(Slot);
        let sampled = slots.clone().step_by(SLEEPERS_PER_SAMPLE).filter(is_ours);
        census.workload.extend(sampled.map(|slot| (code(slot), 1)));
        if census.workload.is_empty() {
            census.workload.extend(slots.filter(is_ours).take(1).map(|slot| (code(slot), 1)));
        }
        balance::summarise(self.me, &mut census.workload, |sample| post.send(0, Transfer::Census(sample)));
    }
}
