//! Another node, and what is under way between it and this one.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_sim::{Game, Tick};
use tickmesh_wire::bits::{BitBuffer, BitSink};

use super::accounts::{AccountChange, Accounts};
use super::ghosts::Ghost;
use super::item::{Arrival, Beat, GhostNews, Item, Letter, Note, TAG_BITS, Transfer};
use super::line::Line;
use crate::NodeId;

/// A node that has not echoed a beat of the last so many milliseconds is sent no ghost and no entity.
const OPEN_MS: u64 = 400;
/// The time between beats to such a node.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// An entity is usually confirmed within half a second.
const DOUBT: Duration = Duration::from_secs(3);
/// A message is sent once it is this long, so that the other node can start on it.
const MESSAGE_BYTES: usize = 16 << 10;
const CHANGES_PER_NOTE: usize = 1_024;

pub struct Peer<G: Game> {
    pub id: NodeId,
    pub address: SocketAddr,
    pub line: Line,
    /// Its last beat.
    pub beat: Beat,
    pub is_open: bool,
    pub accounts: Accounts,
    /// By handle: our ghosts as it has them, and its ghosts as we have them.
    pub exported: BTreeMap<u32, Ghost<G::Entity>>,
    pub imported: BTreeMap<u32, Ghost<G::Entity>>,
    /// The entities and effects sent to it that it has not confirmed, each with when it left.
    pub held: VecDeque<(Duration, Transfer<G>)>,
    /// How many it has confirmed.
    released: u64,
    /// How many entities and effects have come from it: in all, by each tick that is not on the disk, and by the last that is.
    arrivals: u64,
    undurable: VecDeque<(Tick, u64)>,
    durable: u64,
    message: BitBuffer,
    is_supplement: bool,
    /// A message from it that has been taken from the stream, and belongs to a later tick. Else it is empty.
    pub unread: Vec<u8>,
    /// The tick in which it was last sent something that must not be lost.
    owed: Tick,
    is_owed: bool,
    next_probe: Duration,
    has_overflowed: bool,
}

impl<G: Game> Peer<G> {
    pub fn new(id: NodeId, address: SocketAddr, line: Line) -> Self {
        Self {
            id,
            address,
            line,
            beat: Beat::default(),
            is_open: false,
            accounts: Accounts::default(),
            exported: BTreeMap::new(),
            imported: BTreeMap::new(),
            held: VecDeque::new(),
            released: 0,
            arrivals: 0,
            undurable: VecDeque::new(),
            durable: 0,
            message: BitBuffer::with_capacity(2 * MESSAGE_BYTES),
            is_supplement: false,
            unread: Vec::new(),
            owed: Tick::default(),
            is_owed: false,
            next_probe: Duration::ZERO,
            has_overflowed: false,
        }
    }

    pub fn send(&mut self, item: &Item<G>) {
        self.is_owed = true;
        self.begin(item);
    }

    /// Sends what a drain need not wait for: the asker asks again once this node has gone.
    pub fn answer(&mut self, item: &Item<G>) {
        self.begin(item);
    }

    pub fn send_accounts(&mut self, changes: &[AccountChange]) {
        for part in changes.chunks(CHANGES_PER_NOTE) {
            self.answer(&Item::Note(Note::Accounts(part.to_vec())));
        }
    }

    /// Between ticks, has what is sent from now until [`Peer::end_supplement`] count as part of the last tick.
    pub fn begin_supplement(&mut self) {
        self.is_supplement = self.message.bits() == 0;
        if self.is_supplement {
            self.begin(&Item::Note(Note::Supplement));
        }
    }

    pub fn end_supplement(&mut self) {
        if self.is_owed {
            self.flush();
        } else if std::mem::take(&mut self.is_supplement) {
            self.message.clear();
        }
    }

    pub fn send_entity(&mut self, now: Duration, arrival: Arrival<G::Entity>) {
        self.held.push_back((now, Transfer::Entity(arrival.traveller.clone())));
        self.send(&Item::Arrival(arrival));
    }

    pub fn send_letter(&mut self, now: Duration, letter: Letter<G::Effect>) {
        self.held.push_back((now, Transfer::Effect(letter.clone())));
        self.send(&Item::Letter(letter));
    }

    /// Starts an item about a ghost, and returns where its state goes.
    pub fn send_ghost(&mut self, news: GhostNews, handle: u32) -> &mut BitBuffer {
        self.begin(&Item::Ghost(news, handle))
    }

    fn begin(&mut self, item: &Item<G>) -> &mut BitBuffer {
        if self.message.bytes().len() >= MESSAGE_BYTES {
            self.flush();
        }
        item.write(&mut self.message);
        &mut self.message
    }

    fn flush(&mut self) {
        self.message.put(0, TAG_BITS);
        self.has_overflowed |= !self.line.send(self.message.bytes());
        self.message.clear();
    }

    /// Sends what the tick has for it. Returns false if too much is waiting.
    pub fn end_tick(&mut self, now: Duration, beat: Beat) -> bool {
        let is_owed = std::mem::take(&mut self.is_owed);
        if self.is_open || is_owed || (self.line.is_up() && now >= self.next_probe) {
            (self.next_probe, self.owed) =
                (now + PROBE_INTERVAL, if is_owed { beat.tick } else { self.owed });
            self.begin(&Item::Note(Note::Beat(beat)));
            self.flush();
        }
        !self.has_overflowed
    }

    pub fn has_delivered_all(&self) -> bool {
        self.beat.echo >= self.owed
    }

    /// Decides whether it is open at `tick`. Returns whether it has just become so.
    pub fn judge(&mut self, tick: Tick, tick_hz: u32) -> bool {
        let is_open =
            self.beat.echo.0 > 0 && tick.since(self.beat.echo) * 1_000 <= OPEN_MS * u64::from(tick_hz);
        !std::mem::replace(&mut self.is_open, is_open) && is_open
    }

    pub fn count_arrival(&mut self, tick: Tick) {
        self.arrivals += 1;
        self.undurable.pop_back_if(|(last, _)| *last == tick);
        self.undurable.push_back((tick, self.arrivals));
    }

    /// How many of its entities and effects are in a log that is on the disk up to `durable`.
    pub fn durable_arrivals(&mut self, durable: Tick) -> u64 {
        while let Some((_, count)) = self.undurable.pop_front_if(|(tick, _)| *tick <= durable) {
            self.durable = count;
        }
        self.durable
    }

    pub fn pop_confirmed(&mut self) -> Option<Transfer<G>> {
        let (_, transfer) = self.held.pop_front_if(|_| self.released < self.beat.confirmed)?;
        self.released += 1;
        Some(transfer)
    }

    pub fn has_held_long(&self, now: Duration) -> bool {
        self.held.front().is_some_and(|(since, _)| now >= *since + DOUBT)
    }

    pub fn into_unconfirmed(self) -> Vec<Transfer<G>> {
        self.held.into_iter().map(|(_, transfer)| transfer).collect()
    }
}

/// The other nodes. Each keeps its seat, which is its bit in masks.
pub struct Peers<G: Game>(Vec<Option<Peer<G>>>);

impl<G: Game> Default for Peers<G> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<G: Game> Peers<G> {
    pub fn seats(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, peer: Peer<G>) {
        match self.0.iter_mut().find(|seat| seat.is_none()) {
            Some(seat) => *seat = Some(peer),
            None => self.0.push(Some(peer)),
        }
    }

    /// Removes one that `has_gone`, and returns it with its seat.
    pub fn take(&mut self, has_gone: impl Fn(&Peer<G>) -> bool) -> Option<(usize, Peer<G>)> {
        self.0
            .iter_mut()
            .enumerate()
            .find_map(|(seat, peer)| Some((seat, peer.take_if(|peer| has_gone(peer))?)))
    }

    pub fn seat(&self, node: NodeId) -> Option<usize> {
        self.0.iter().position(|peer| peer.as_ref().is_some_and(|peer| peer.id == node))
    }

    pub fn get_mut(&mut self, seat: usize) -> Option<&mut Peer<G>> {
        self.0.get_mut(seat)?.as_mut()
    }

    pub fn find(&self, node: NodeId) -> Option<&Peer<G>> {
        self.iter().find(|peer| peer.id == node)
    }

    pub fn find_mut(&mut self, node: NodeId) -> Option<&mut Peer<G>> {
        self.iter_mut().find(|peer| peer.id == node)
    }

    /// Those that may own something.
    pub fn tenants(&mut self) -> impl Iterator<Item = &mut Peer<G>> {
        self.iter_mut().filter(|peer| !peer.beat.is_vacant)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer<G>> {
        self.0.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Peer<G>> {
        self.0.iter_mut().flatten()
    }

    pub fn seated_mut(&mut self) -> impl Iterator<Item = (usize, &mut Peer<G>)> {
        self.0.iter_mut().enumerate().filter_map(|(seat, peer)| Some((seat, peer.as_mut()?)))
    }
}
