//! A node's dealings with the others, on its first worker. This file holds the state and the order of a tick.

mod accounts;
mod backlog;
mod ghosts;
mod horizon;
mod inquest;
mod item;
mod letters;
mod line;
mod peer;
mod players;
mod talk;
mod travel;
mod whereabouts;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use tickmesh_pmd::Flow;
use tickmesh_shard_workers::abroad::{self, Decree, Dispatch, Frontier, Order};
use tickmesh_shard_workers::{Access, Progress};
use tickmesh_sim::engine::{Owner, Packed, PendingChange, Rules, Shard};
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::bits::{BitReader, Malformed};

use self::backlog::Backlog;
use self::ghosts::Ghosts;
use self::horizon::Horizon;
use self::inquest::Inquests;
use self::item::{Arrival, Beat, Item, Note, Transfer};
use self::letters::Letters;
use self::line::Keys;
use self::peer::{Peer, Peers};
use self::players::Players;
use self::talk::Talk;
use self::travel::Departure;
use self::whereabouts::Whereabouts;
use crate::{Gauges, LinkStatus, NodeId, SavedNode, Status};

/// The time between updates of the status.
const STATUS_PERIOD: Duration = Duration::from_millis(100);
/// A report of the load has about this many samples.
const LOAD_SAMPLES: usize = 64;

/// The charter, as the embassy needs it.
pub struct Survey {
    pub epoch: u64,
    pub nodes: Vec<(NodeId, SocketAddr)>,
    pub estates: Vec<NodeId>,
    /// Those of them whose logs are not known to be unreadable.
    pub restorable: Vec<NodeId>,
    /// Whether this node is draining, and has lost its range.
    pub is_leaving: bool,
    pub frontier: Arc<Frontier>,
}

/// News from the steward.
pub enum Bulletin<G: Game> {
    Survey(Survey),
    /// What the failed nodes had saved, for this one to restore.
    Restore(Vec<(NodeId, SavedNode<G>)>),
}

pub struct Embassy<G: Game> {
    me: NodeId,
    keys: Keys,
    gauges: Arc<Gauges>,
    bulletins: Receiver<Bulletin<G>>,
    tick_hz: u32,
    /// A moment on the workers' clock, and the world's age then.
    anchor: (Duration, Duration),
    /// The Unix time at that moment.
    anchor_unix: Duration,
    now: Duration,
    /// The tick in whose step `orders` will be carried out.
    tick: Tick,
    orders: Vec<Order<G>>,
    survey: Option<Survey>,
    /// The open ranges as last decreed, unless the frontier has changed since.
    decreed: Option<u64>,
    peers: Peers<G>,
    whereabouts: Whereabouts,
    ghosts: Ghosts,
    letters: Letters<G>,
    talk: Talk<G>,
    players: Players,
    inquests: Inquests<G>,
    entity_type: u64,
    horizon: Horizon,
    backlog: Backlog,
    /// This tick's changes to the pending table, and whether something else waits for the tick to be on the disk.
    changes: Vec<PendingChange>,
    wants_sync: bool,
    departures: Vec<Departure<G::Entity>>,
    /// Entities that come in with the next step.
    arrivals: VecDeque<Arrival<G::Entity>>,
    /// Entities and effects sent to nodes that died before they said that they had them.
    orphans: BTreeMap<NodeId, Vec<Transfer<G>>>,
    census: Vec<(u32, u64)>,
    /// Censuses in a row that have found nothing, since an entity last came.
    empty_censuses: u32,
    is_vacant: bool,
    status: Status,
    next_status: Duration,
    message: Vec<u8>,
}

impl<G: Game> Embassy<G> {
    pub fn new(
        (me, address): (NodeId, SocketAddr),
        anchor: (Duration, Duration),
        anchor_unix: Duration,
        rules: &Rules<G>,
        access: &Access,
        gauges: Arc<Gauges>,
        bulletins: Receiver<Bulletin<G>>,
    ) -> Self {
        Self {
            me,
            keys: Keys::new((me, address), access),
            gauges,
            bulletins,
            tick_hz: rules.setup.tick_hz.into(),
            anchor,
            anchor_unix,
            now: anchor.0,
            tick: Tick::default(),
            orders: Vec::new(),
            survey: None,
            decreed: None,
            peers: Peers::default(),
            whereabouts: Whereabouts::default(),
            ghosts: Ghosts::default(),
            letters: Letters::default(),
            talk: Talk::new(me),
            players: Players::default(),
            inquests: Inquests::default(),
            entity_type: Packed::type_hash::<G::Entity>(),
            horizon: Horizon::default(),
            backlog: Backlog::default(),
            changes: Vec::new(),
            wants_sync: false,
            departures: Vec::new(),
            arrivals: VecDeque::new(),
            orphans: BTreeMap::new(),
            census: Vec::new(),
            empty_censuses: 0,
            is_vacant: false,
            status: Status::default(),
            next_status: Duration::ZERO,
            message: Vec::new(),
        }
    }

    fn has_estates(&self) -> bool {
        self.survey.as_ref().is_none_or(|survey| !survey.estates.is_empty())
    }

    /// Whether entities of failed nodes are about to be restored.
    fn is_restoring(&self) -> bool {
        self.steady_epoch().is_none()
    }

    /// The cluster map's epoch, unless a restore is under way. A search is whole only if every node had the same.
    fn steady_epoch(&self) -> Option<u64> {
        self.survey.as_ref().filter(|survey| survey.restorable.is_empty()).map(|survey| survey.epoch)
    }

    /// This node holds no remote effect from before the tick that this returns.
    fn oldest_effect(&self) -> Tick {
        if self.is_restoring() {
            return Tick(0);
        }
        let sent = self.peers.iter().flat_map(|peer| &peer.held).filter_map(|(_, transfer)| match transfer {
            Transfer::Effect(letter) => Some(letter),
            Transfer::Entity(_) => None,
        });
        self.letters.iter().chain(sent).map(|letter| letter.born).fold(self.tick, Tick::min)
    }

    fn decree_settled(&mut self) {
        let newest = self.peers.iter().map(|peer| peer.beat.tick).fold(self.tick, Tick::max);
        let oldest =
            self.peers.iter().map(|peer| peer.beat.oldest_effect).fold(self.oldest_effect(), Tick::min);
        // An avatar may have come from a node that is ahead of this one, and its effects have that node's ticks.
        let settled = self.horizon.advance(newest, oldest).back(newest.since(self.tick));
        self.orders.push(Order::Decree(Decree::Settled(settled)));
    }

    fn take_survey(&mut self, survey: Survey) {
        let mut has_changed = false;
        while let Some((seat, mut peer)) =
            self.peers.take(|peer| survey.nodes.iter().all(|&(node, _)| node != peer.id))
        {
            self.orders.push(Order::Listen(peer.address, false));
            self.forget_ghosts(seat, &peer);
            self.talk.forget(peer.id);
            // A node sends all its accounts before its first beat.
            if peer.beat.tick > Tick(0) {
                self.players.of_failed.insert(peer.id, std::mem::take(&mut peer.accounts));
            }
            self.orphans.insert(peer.id, peer.into_unconfirmed());
            has_changed = true;
        }
        for &(node, address) in &survey.nodes {
            if node != self.me && self.peers.seat(node).is_none() {
                let mut peer = Peer::new(node, address, self.keys.open_line(node, address, self.now));
                peer.send_accounts(&self.players.all_accounts());
                self.peers.add(peer);
                self.orders.push(Order::Listen(address, true));
                self.talk.note(node, 0);
                has_changed = true;
            }
        }
        self.players.of_failed.retain(|node, _| survey.estates.contains(node));
        let settled: Vec<_> = self.orphans.extract_if(.., |node, _| !survey.estates.contains(node)).collect();
        settled.iter().flat_map(|(_, orphans)| orphans).for_each(|orphan| self.confirm(orphan));
        self.ghosts.resurvey(&survey.frontier, &self.peers);
        (self.survey, self.decreed) = (Some(survey), None);
        if has_changed {
            self.players.abandon_searches();
            self.reopen_inquest();
        }
    }

    /// Takes what has come from one node, but nothing of a tick that this one has yet to run.
    fn read_from(&mut self, seat: usize) {
        let is_supplement = |message: &[u8]| {
            matches!(Item::<G>::read(&mut BitReader::new(message)), Ok(Some(Item::Note(Note::Supplement))))
        };
        let (mut message, mut has_ended) = (std::mem::take(&mut self.message), false);
        while let Some(peer) = self.peers.get_mut(seat)
            && (!peer.unread.is_empty() || peer.line.poll_message(&mut peer.unread))
            && (!has_ended || is_supplement(&peer.unread))
        {
            message.clear();
            std::mem::swap(&mut message, &mut peer.unread);
            match self.read_message(seat, &message) {
                Ok(ended) => has_ended |= ended.is_some_and(|tick| tick + 1 == self.tick),
                Err(Malformed) => self.status.malformed += 1,
            }
        }
        self.message = message;
    }

    /// Returns the tick that the message ends, if it does.
    fn read_message(&mut self, seat: usize, message: &[u8]) -> Result<Option<Tick>, Malformed> {
        let (mut input, mut ended) = (BitReader::new(message), None);
        let from = self.peers.get_mut(seat).ok_or(Malformed)?.id;
        while let Some(item) = Item::<G>::read(&mut input)? {
            match item {
                Item::Ghost(news, handle) => self.read_ghost(seat, news, handle, &mut input)?,
                Item::Arrival(arrival) => {
                    let (peer, id) = (self.peers.get_mut(seat).ok_or(Malformed)?, arrival.traveller.id);
                    peer.count_arrival(self.tick);
                    if let Some(serial) = self.talk.last_from(from, id).filter(|&it| it > peer.beat.delivered)
                    {
                        self.backlog.add_sender(id, from, serial);
                    }
                    self.admit(arrival);
                }
                Item::Letter(letter) => {
                    self.peers.get_mut(seat).ok_or(Malformed)?.count_arrival(self.tick);
                    let letter = self.take_letter(letter);
                    self.route(letter);
                }
                Item::Speech(serial, follows, speech) => self.talk.overhear(from, serial, follows, speech),
                Item::Orphan(serial, orphan) => self.inquests.take_orphan(serial, orphan),
                Item::Note(Note::Seek { serial, seek }) => self.answer_seek(from, serial, seek),
                Item::Note(Note::Sought { serial, client_id, finding, epoch }) => {
                    self.take_answer(from, serial, client_id, finding, epoch)
                }
                Item::Note(Note::Accounts(changes)) => {
                    let accounts = &mut self.peers.get_mut(seat).ok_or(Malformed)?.accounts;
                    changes.into_iter().for_each(|change| accounts.apply(change));
                }
                Item::Note(Note::Inquest(question)) => self.inquests.take_question(from, question),
                Item::Note(Note::Claims(serial, claims, is_last)) => {
                    self.inquests.take_claims(from, serial, &claims, is_last)
                }
                Item::Note(Note::Supplement) => {}
                Item::Note(Note::Beat(beat)) => {
                    self.talk.note(from, beat.spoken);
                    self.peers.get_mut(seat).ok_or(Malformed)?.beat = beat;
                    while let Some(transfer) = self.peers.get_mut(seat).and_then(Peer::pop_confirmed) {
                        self.confirm(&transfer);
                    }
                    ended = Some(beat.tick);
                }
            }
        }
        Ok(ended)
    }

    fn decree_frontier(&mut self) {
        let Some(Survey { frontier, .. }) = &self.survey else { return };
        let takes =
            |node: &NodeId| self.peers.find(*node).is_some_and(|peer| peer.is_open && !peer.beat.is_vacant);
        let open =
            frontier.now().nodes().iter().rev().fold(0, |open, node| open << 1 | u64::from(takes(node)));
        if self.decreed.replace(open) != Some(open) {
            self.orders.push(Order::Decree(Decree::Frontier(Arc::clone(frontier), open)));
        }
    }

    fn take_census(&mut self) {
        self.empty_censuses = if self.census.is_empty() { self.empty_censuses.saturating_add(1) } else { 0 };
        self.census.sort_unstable();
        let sum = |samples: &[(u32, u64)]| {
            let work = samples.iter().map(|&(_, work)| work).sum::<u64>();
            (samples[samples.len() - 1].0, work.try_into().unwrap_or(u32::MAX))
        };
        self.status.load.clear();
        self.status.load.extend(self.census.chunks(self.census.len().div_ceil(LOAD_SAMPLES).max(1)).map(sum));
        self.census.clear();
    }

    /// Ends the tick's message to each node.
    fn beat(&mut self, tick: Tick) {
        let is_leaving = self.survey.as_ref().is_some_and(|survey| survey.is_leaving);
        // The first empty census may have been taken before the last entity came.
        let is_empty = self.empty_censuses >= 2
            && self.departures.is_empty()
            && self.peers.iter().all(|peer| peer.held.is_empty());
        self.is_vacant |= is_leaving && is_empty;
        let is_in_doubt = self.peers.iter().any(|peer| peer.has_held_long(self.now));
        let (avatars, spoken, durable) = (self.players.count(), self.talk.spoken, self.gauges.durable());
        let (oldest_effect, informed_epoch) = (self.oldest_effect(), self.informed_epoch());
        let delivered = self.peers.tenants().map(|peer| peer.beat.passed_on).fold(spoken, u64::min);
        let account_changes = self.players.take_changes();
        for peer in self.peers.iter_mut() {
            peer.send_accounts(&account_changes);
            let (echo, confirmed) = (peer.beat.tick, peer.durable_arrivals(durable));
            let knows_vacant = peer.beat.is_vacant;
            let beat = Beat {
                tick,
                echo,
                confirmed,
                oldest_effect,
                spoken,
                passed_on: self.talk.passed_on(peer.id),
                delivered,
                avatars,
                informed_epoch,
                is_in_doubt,
                is_vacant: self.is_vacant,
                knows_vacant,
            };
            if !peer.end_tick(self.now, beat) {
                self.status.failure =
                    Some(format!("too much waits for the node at {}, which does not answer", peer.address));
                self.next_status = Duration::ZERO;
            }
        }
        let has_let_go = |peer: &Peer<G>| peer.beat.knows_vacant && peer.has_delivered_all();
        self.status.is_vacated = self.is_vacant
            && is_empty
            && self.peers.iter().all(has_let_go)
            && self.letters.iter().next().is_none()
            && self.orphans.values().all(Vec::is_empty)
            && !self.inquests.is_executing();
    }

    fn publish_status(&mut self) {
        let Ok(mut shared) = self.gauges.status.try_lock() else { return };
        self.next_status = self.now + STATUS_PERIOD;
        self.status.joins_wait = self.joins_wait();
        let (mut links, mut load) = (std::mem::take(&mut shared.links), std::mem::take(&mut shared.load));
        links.clear();
        links.extend(self.peers.iter().map(|peer| {
            let stats = peer.line.stats();
            let (ghosts, avatars) = (peer.exported.len(), peer.beat.avatars);
            LinkStatus {
                node: peer.id,
                is_open: peer.is_open,
                ping: stats.ping,
                avatars,
                ghosts,
                bytes_sent: stats.bytes_sent,
            }
        }));
        load.clone_from(&self.status.load);
        let (avatars, proxies, failure) =
            (self.players.count(), self.ghosts.proxies(), self.status.failure.clone());
        if failure.is_some() {
            self.gauges.lease.end();
        }
        *shared = Status {
            links,
            load,
            avatars,
            proxies,
            failure,
            settled: self.status.settled.clone(),
            ..self.status
        };
    }
}

impl<G: Game> abroad::Embassy<G> for Embassy<G> {
    fn handle_datagram(&mut self, now: Duration, flow: Flow, datagram: &mut [u8]) -> bool {
        let peer = self.peers.iter_mut().find(|peer| peer.address == flow.remote);
        peer.is_some_and(|peer| peer.line.handle_datagram(now, flow, datagram))
    }

    fn poll_transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(Flow, usize)> {
        self.peers.iter_mut().find_map(|peer| peer.line.poll_transmit(now, out))
    }

    fn due(&self, tick: Tick) -> Duration {
        let (ticks, (then, age)) = (tick.back(1).0, self.anchor);
        let hz = u64::from(self.tick_hz);
        (then + Duration::new(ticks / hz, (ticks % hz * 1_000_000_000 / hz) as u32)).saturating_sub(age)
    }

    fn instruct(&mut self, now: Duration, tick: Tick, progress: &Progress, orders: &mut Vec<Order<G>>) {
        let passed = now.saturating_sub(std::mem::replace(&mut self.now, now));
        self.tick = tick;
        let (durable, stored) = (progress.durable(), progress.stored());
        self.talk.begin_tick(now);
        while let Ok(bulletin) = self.bulletins.try_recv() {
            match bulletin {
                Bulletin::Survey(survey) => self.take_survey(survey),
                Bulletin::Restore(saved) => self.open_inquest(saved),
            }
        }
        let unix_s = (self.anchor_unix + now.saturating_sub(self.anchor.0)).as_secs();
        self.players.expire(tick, stored, unix_s);
        self.peers.iter_mut().for_each(|peer| peer.accounts.spent.expire(unix_s));
        self.backlog.advance(stored, |node, serial| {
            self.peers.find(node).is_none_or(|it| it.beat.delivered >= serial)
        });
        self.orders.extend(self.backlog.poll_staying(tick).map(|it| Order::Decree(Decree::Unstored(it))));
        self.send_departures(durable);
        while let Some(arrival) = self.arrivals.pop_front() {
            self.admit(arrival);
        }
        (0..self.peers.seats()).for_each(|seat| self.read_from(seat));
        for (seat, peer) in self.peers.seated_mut() {
            if peer.judge(tick, self.tick_hz) {
                self.ghosts.catch_up(seat);
            }
        }
        self.talk.pass_on(now, &mut self.orders);
        self.route_the_waiting(durable);
        self.answer_inquests(durable);
        self.execute_estate(durable);
        self.fade_proxies();
        self.players.forget_departed(now, &self.whereabouts);
        // What an inquest may yet ask about must not be forgotten.
        if !self.has_estates() && self.peers.iter().all(|peer| peer.is_open && !peer.beat.is_in_doubt) {
            self.whereabouts.age(passed, &mut self.changes);
        }
        self.decree_frontier();
        self.decree_settled();
        orders.append(&mut self.orders);
        self.tick = tick + 1;
    }

    fn hear(&mut self, now: Duration, dispatch: Dispatch<G>) {
        self.now = self.now.max(now);
        match dispatch {
            Dispatch::Departed(passage, node) => self.send_off(*passage, node),
            Dispatch::Joined(owner) => self.players.add(owner),
            Dispatch::Ended(id) => self.note_end(id),
            Dispatch::Stray(envelope) => self.collect(envelope, self.tick.back(1)),
            Dispatch::Taken(number) => self.note_taken(number),
            Dispatch::Speech(speech) => self.talk.fresh.push(speech),
            Dispatch::Seek(seek) => self.seek(seek),
            Dispatch::TokenSpent(token) => self.players.spend(token),
            Dispatch::Persisted(source) => self.backlog.add_item(source, self.tick.back(1)),
            Dispatch::Load(code, work) => self.census.push((code, work)),
            Dispatch::Counted => self.take_census(),
        }
    }

    fn conclude(&mut self, shard: &Shard<G>, pending: &mut Vec<PendingChange>) -> bool {
        self.route_the_untaken(shard.tick());
        self.export_ghosts(shard.store());
        self.spread_speech();
        self.beat(shard.tick());
        if self.now >= self.next_status {
            self.publish_status();
        }
        pending.append(&mut self.changes);
        std::mem::take(&mut self.wants_sync)
    }

    fn waits_for_disk(&self) -> bool {
        self.letters.waits_for_disk() || !self.departures.is_empty()
    }

    fn release(&mut self, now: Duration, durable: Tick) {
        self.now = self.now.max(now);
        self.peers.iter_mut().for_each(Peer::begin_supplement);
        self.send_departures(durable);
        self.route_the_waiting(durable);
        self.peers.iter_mut().for_each(Peer::end_supplement);
    }

    fn list_departed(&self, owners: &mut Vec<Owner>) {
        let held = self.peers.iter().flat_map(|peer| peer.held.iter().map(|(_, transfer)| transfer));
        let sent = held.chain(self.orphans.values().flatten()).filter_map(|transfer| match transfer {
            Transfer::Entity(traveller) => Some(traveller),
            Transfer::Effect(_) => None,
        });
        let unsent = self.arrivals.iter().chain(self.departures.iter().map(|it| &it.arrival));
        let travellers = sent.chain(unsent.map(|arrival| &arrival.traveller));
        owners.extend(travellers.filter_map(|it| Some(Owner { client_id: it.client_id?, avatar: it.id })));
    }
}
