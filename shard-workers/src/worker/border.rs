//! A worker's part in a mesh: the embassy's orders, and entities that go to and come from other nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tickmesh_pmd::{Packet, Port, Received};
use tickmesh_sim::engine::{Action, Command, Owner, Role, Slot};
use tickmesh_sim::{EntityId, Game, State, Tick};
use tickmesh_wire::{ClientIndex, FarewellReason};

use super::Worker;
use super::exchange::Parcel;
use crate::abroad::{Decree, Dispatch, Embassy, Lease, Membership, NodeId, Order, Passage, Summons};
use crate::session::{Issuer, Passport, Purpose};
use crate::world::Transfer;
use crate::{Access, Clock};

/// The most entities that one worker sends off in one tick.
const DEPARTURES_PER_TICK: usize = 256;
/// Ticks between looks at entities whose next node could not take them.
const RETRY_TICKS: u64 = 15;
/// The time between looks at the disk while something waits for it.
const DISK_POLL: Duration = Duration::from_millis(2);
/// A node that is behind the mesh's schedule runs faster by one part in this many.
const HASTE: u32 = 50;
/// A client that comes by lifeboat replaces only a session that has been silent for this long.
const SILENCE: Duration = Duration::from_millis(1_500);
/// The longest that a client which is still there is likely to go unheard.
const CLIENT_GAP: Duration = Duration::from_millis(500);

pub struct Border<G: Game> {
    pub lease: Lease,
    /// The first worker has it.
    pub embassy: Option<Box<dyn Embassy<G>>>,
    /// The client index that stands for the embassy in the address table.
    pub index: ClientIndex,
    pub issuer: Issuer,
    is_founder: bool,
    /// The durable tick, as the peer links last heard of it between ticks.
    released: Tick,
    /// As last decreed.
    pub settled: Tick,
    unstored: Arc<BTreeSet<EntityId>>,
    /// The ranges whose nodes can be sent entities.
    pub open: u64,
    /// The ticks until every entity's place is looked at, if that is needed.
    review_in: Option<u64>,
    orders: Vec<Order<G>>,
    pub decrees: Vec<Decree<G>>,
    /// What departs in this step: to where, and the session that crosses with it.
    pub departing: BTreeMap<EntityId, (NodeId, Option<ClientIndex>)>,
    /// The avatars that arrive in this step, each with its last input if its player is crossing.
    arriving: Vec<(Owner, Option<u64>)>,
    /// By client id, the sessions that wait for an avatar.
    pub waiting: BTreeMap<u64, ClientIndex>,
    pub parting: Vec<ClientIndex>,
}

impl<G: Game> Border<G> {
    /// Whether a client's silence since `last_heard` may be this node's own. Its avatar must then stay, to be restored.
    pub fn may_be_cut_off(&self, last_heard: Duration) -> bool {
        self.lease.renewed() < last_heard + CLIENT_GAP
    }
}

impl<G: Game, P: Port> Worker<G, P> {
    /// Makes the `workers` of a new node a part of a mesh, before their first poll.
    pub fn enlist(workers: &mut [Self], access: &Access, membership: Membership<G>) {
        let Membership { embassy, lease, is_founder } = membership;
        let mut embassy = Some(embassy);
        for worker in workers {
            let index = ClientIndex(worker.roster.capacity() as u32);
            worker.addresses.set_owner(index.0, Some(0));
            worker.region.enlist();
            worker.border = Some(Box::new(Border {
                lease: lease.clone(),
                embassy: embassy.take(),
                index,
                issuer: Issuer::new(access, worker.me),
                is_founder,
                released: Tick(0),
                settled: Tick(0),
                unstored: Arc::default(),
                open: 0,
                review_in: None,
                orders: Vec::new(),
                decrees: Vec::new(),
                departing: BTreeMap::new(),
                arriving: Vec::new(),
                waiting: BTreeMap::new(),
                parting: Vec::new(),
            }));
        }
    }

    #[inline]
    pub(super) fn is_embassy(&self, index: Option<ClientIndex>) -> bool {
        self.border.as_ref().is_some_and(|border| Some(border.index) == index)
    }

    pub(super) fn pass_to_embassy(
        &mut self,
        arrived: Duration,
        Received { flow, mut packet }: Received<P::Packet>,
    ) {
        let embassy = self.border.as_mut().and_then(|border| border.embassy.as_mut());
        let is_sound =
            embassy.is_some_and(|embassy| embassy.handle_datagram(arrived, flow, packet.payload_mut()));
        self.totals.counters.bad_node_datagram += u64::from(!is_sound);
        self.send_for_embassy();
    }

    fn send_for_embassy(&mut self) {
        let Some(embassy) = self.border.as_mut().and_then(|border| border.embassy.as_mut()) else { return };
        while let Some(mut packet) = self.port.allocate() {
            let Some((flow, length)) = embassy.poll_transmit(self.watch.now, packet.payload_mut()) else {
                break;
            };
            self.port.send(self.watch.now, packet, length, &flow);
        }
    }

    pub(super) fn dispatch(&mut self, dispatch: Dispatch<G>) {
        self.exchange.stage(0, Parcel::World(Transfer::Dispatch(dispatch)));
    }

    /// How far to bring the schedule forward, so that all nodes run a tick at the same time.
    pub(super) fn haste(&self) -> Duration {
        let Some(embassy) = self.border.as_ref().and_then(|border| border.embassy.as_ref()) else {
            return Duration::ZERO;
        };
        let (genesis, tick) = (&self.settings.genesis, self.region.shard.tick());
        let behind = self.due.saturating_sub(embassy.due(tick));
        let most = Duration::from_secs(1) / (HASTE * u32::from(genesis.setup.tick_hz));
        if tick == genesis.tick + 1 { behind } else { behind.min(most) }
    }

    /// Adds the mesh's commands to those of the coming step.
    pub(super) fn submit_border(&mut self, clock: &impl Clock) {
        let Some(mut border) = self.border.take() else { return };
        let action = Action::Mesh(border.is_founder);
        if self.me == 0 {
            self.submit(EntityId(0), action);
        } else {
            _ = self.region.shard.command(Command { entity: EntityId(0), action });
        }
        let (mut orders, mut decrees) =
            (std::mem::take(&mut border.orders), std::mem::take(&mut border.decrees));
        decrees.drain(..).for_each(|decree| self.obey(&mut border, decree));
        if let Some(embassy) = &mut border.embassy {
            embassy.instruct(
                self.watch.now,
                self.region.shard.tick() + 1,
                &self.reporter.progress,
                &mut orders,
            );
        }
        orders.drain(..).for_each(|order| self.carry_out(&mut border, order));
        (border.orders, border.decrees) = (orders, decrees);
        self.answer_the_ready(&mut border);
        self.emigrate(&mut border, clock);
        self.tend_passports(&mut border, clock);
        self.border = Some(border);
    }

    fn carry_out(&mut self, border: &mut Border<G>, order: Order<G>) {
        match order {
            Order::Command(Command { entity, action }) => self.submit(entity, action),
            Order::Admit(passage) => {
                let Passage { traveller, last_input } = *passage;
                let owner = traveller.client_id.map(|client_id| Owner { client_id, avatar: traveller.id });
                border.arriving.extend(owner.map(|owner| (owner, last_input)));
                self.submit(traveller.id, Action::Arrive(Box::new(traveller)));
            }
            Order::Decree(decree) => (0..self.exchange.workers())
                .for_each(|worker| self.exchange.stage(worker, Parcel::Decree(decree.clone()))),
            Order::Hearsay(hearsay) => {
                for worker in 0..self.exchange.workers() {
                    let copy = crate::abroad::Hearsay {
                        speech: hearsay.speech.clone(),
                        except: hearsay.except.clone(),
                        ..hearsay
                    };
                    self.exchange.stage(worker, Parcel::World(Transfer::Hearsay(copy)));
                }
            }
            Order::Found(client_id, finding) => self.end_search(border, client_id, finding),
            Order::Listen(address, true) => {
                self.totals.counters.address_table_full +=
                    u64::from(self.addresses.insert(address, border.index.0).is_err())
            }
            Order::Listen(address, false) => self.addresses.remove(address, border.index.0),
        }
    }

    /// Takes a decree from the exchange. New ranges count from the end of this one, on every worker alike.
    pub(super) fn take_decree(&mut self, decree: Decree<G>) {
        let Some(border) = &mut self.border else { return };
        match decree {
            Decree::Frontier(frontier, open) => {
                (border.open, border.review_in) = (open, Some(0));
                self.region.announce_frontier(frontier);
            }
            Decree::Settled(tick) => border.settled = tick,
            Decree::Unstored(entities) => (border.unstored, border.review_in) = (entities, Some(0)),
            decree => border.decrees.push(decree),
        }
    }

    /// The slot of an entity that is this worker's, and no proxy.
    fn find_ours(&self, id: EntityId) -> Option<Slot> {
        let store = self.region.shard.store();
        store.find_owned(id).filter(|&slot| !store.record(slot).is_proxy())
    }

    fn obey(&mut self, border: &mut Border<G>, decree: Decree<G>) {
        match decree {
            Decree::Offer(number, envelope, returned) => {
                let addressee = if returned { envelope.source } else { envelope.target };
                if self.find_ours(addressee).is_some() {
                    self.submit(addressee, Action::Deliver(envelope, returned));
                    self.dispatch(Dispatch::Taken(number));
                }
            }
            Decree::Summons(Summons { avatar, to, is_return }) => {
                let Some(slot) = self.find_ours(avatar).filter(|_| self.may_depart(border, avatar)) else {
                    return;
                };
                if let Some(session) = self.roster.at(slot).and_then(|index| self.roster.get_mut(index)) {
                    let is_silent = self.watch.now >= session.link.last_heard() + SILENCE;
                    // A late summons may be this very client's, from before it got the avatar. Only a client that
                    // still waits asks twice.
                    let passport = session.passport.get_or_insert_with(|| Passport::new(Purpose::Join));
                    let is_repeated = passport.claimed_by.replace(to) == Some(to);
                    if !if is_return { is_silent } else { self.settings.takeover && is_repeated } {
                        // A client that has turned back has spent its failover token, and needs another.
                        passport.lifeboat.1 = if is_return { Duration::ZERO } else { passport.lifeboat.1 };
                        return;
                    }
                    let index = session.index();
                    self.totals.counters.takeovers += 1;
                    self.close_session(index, Some((FarewellReason::Replaced, "")));
                }
                self.depart(border, avatar, to, None);
            }
            Decree::Frontier(..) | Decree::Settled(_) | Decree::Unstored(_) => {}
        }
    }

    /// An avatar that is leaving the world does so here.
    pub(super) fn may_depart(&self, border: &Border<G>, id: EntityId) -> bool {
        !border.departing.contains_key(&id)
            && !border.unstored.contains(&id)
            && self.leavers.client_of(id).is_none()
    }

    pub(super) fn depart(
        &mut self,
        border: &mut Border<G>,
        id: EntityId,
        to: NodeId,
        session: Option<ClientIndex>,
    ) {
        if let std::collections::btree_map::Entry::Vacant(entry) = border.departing.entry(id) {
            entry.insert((to, session));
            self.submit(id, Action::Depart);
        }
    }

    /// Sends off what is outside this node's range. An avatar in play waits for its client.
    fn emigrate(&mut self, border: &mut Border<G>, clock: &impl Clock) {
        let is_review = border.review_in == Some(0);
        border.review_in = border.review_in.and_then(|ticks| ticks.checked_sub(1));
        let store = self.region.shard.store();
        for place in 0..if is_review { store.slots() } else { store.touched().len() } {
            let (store, Some(frontier)) = (self.region.shard.store(), self.region.frontier()) else { return };
            let slot = if is_review { Slot(place as u32) } else { store.touched()[place] };
            if !store.owns(slot) || store.record(slot).is_proxy() {
                continue;
            }
            let record = store.record(slot);
            match (frontier.destination(record.state.position(), border.open), self.roster.at(slot)) {
                (Ok(None), _) => {}
                _ if !self.may_depart(border, record.id) => {}
                (Ok(Some(node)), Some(index)) => self.invite(border, clock, index, node),
                (Ok(Some(_)), None) if border.departing.len() >= DEPARTURES_PER_TICK => {
                    border.review_in = Some(0)
                }
                (Ok(Some(node)), None) => self.depart(border, record.id, node, None),
                (Err(()), _) => _ = border.review_in.get_or_insert(RETRY_TICKS),
            }
        }
    }

    /// After the step, sees off what has departed, seats what has arrived, and tells the embassy.
    pub(super) fn clear_border(&mut self) {
        let Some(mut border) = self.border.take() else { return };
        while let Some(traveller) = self.region.shard.output().0.departed.pop() {
            let Some(&(node, session)) = border.departing.get(&traveller.id) else { continue };
            let last_input = session.and_then(|index| self.see_off(&mut border, index));
            self.stop_awaiting(traveller.id);
            self.totals.counters.node_handoffs += 1;
            self.dispatch(Dispatch::Departed(Box::new(Passage { traveller, last_input }), node));
        }
        border.departing.clear();
        while let Some((owner, last_input)) = border.arriving.pop() {
            self.receive_avatar(&mut border, owner, last_input);
        }
        let (output, store) = self.region.shard.output();
        let is_noted = |slot: &&Slot| {
            let record = store.record(**slot);
            !record.is_proxy() && (record.generation > 0 || record.role != Role::Thing)
        };
        let ended =
            store.removed().iter().filter(is_noted).map(|&slot| Dispatch::Ended(store.record(slot).id));
        for dispatch in ended.chain(output.strays.drain(..).map(Dispatch::Stray)) {
            self.exchange.stage(0, Parcel::World(Transfer::Dispatch(dispatch)));
        }
        self.border = Some(border);
    }

    /// Between ticks, sends what has waited for the disk. Returns when to look again, if something still waits.
    pub(super) fn release_durable(&mut self) -> Option<Duration> {
        let (border, durable) = (self.border.as_mut()?, self.reporter.progress.durable());
        let embassy = border.embassy.as_mut().filter(|embassy| embassy.waits_for_disk())?;
        if std::mem::replace(&mut border.released, durable) < durable {
            embassy.release(self.watch.now, durable);
            self.send_for_embassy();
            self.port.flush(self.watch.now);
        }
        Some(self.watch.now + DISK_POLL)
    }

    /// Once the shard is settled, lets the embassy end its tick.
    pub(super) fn conclude_border(&mut self) {
        let Some(embassy) = self.border.as_mut().and_then(|border| border.embassy.as_mut()) else { return };
        self.region.dispatches.drain(..).for_each(|dispatch| embassy.hear(self.watch.now, dispatch));
        let report = self.report.as_mut().expect("a tick begins with a blank report");
        report.wants_sync = embassy.conclude(&self.region.shard, &mut report.pending);
        self.send_for_embassy();
        self.port.flush(self.watch.now);
    }
}
