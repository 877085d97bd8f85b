//! Another node, and what is under way between it and this one.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_bits::{BitBuffer, BitSink};
use tickmesh_sim::{Game, Tick};

use super::accounts::{AccountChange, Accounts};
use super::item::{Arrival, Heartbeat, Item, Note, RemoteEffect, TAG_BITS, Transfer};
use crate::NodeId;
use crate::connection::PeerConnection;

/// A node that has not echoed a heartbeat of the last so many milliseconds is sent no ghost and no entity.
const OPEN_MS: u64 = 400;
/// The time between heartbeats to such a node, and to one that is no neighbour. That has two of these more to answer.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// An entity is usually confirmed within half a second.
const DOUBT: Duration = Duration::from_secs(3);
/// A message is sent once it is this long, so that the other node can start on it.
const MESSAGE_BYTES: usize = 16 << 10;
const CHANGES_PER_NOTE: usize = 1_024;

pub struct Peer<G: Game> {
    pub id: NodeId,
    pub address: SocketAddr,
    pub connection: PeerConnection,
    /// Its last heartbeat.
    pub heartbeat: Heartbeat,
    pub is_open: bool,
    pub accounts: Accounts,
    /// How many of our entities it has proxies of, and what the proxy links have sent it.
    pub ghosts: usize,
    pub proxy_bytes: u64,
    /// For the [`Heartbeat::confirmed_ms`] that it is sent.
    pub confirmed_ms: u64,
    /// The entities and effects sent to it that it has not confirmed, each with when it left.
    pub held: VecDeque<(Duration, Transfer<G>)>,
    /// How many it has confirmed.
    released: u64,
    received: Received,
    outgoing: Outgoing,
    /// A message from it that has been taken from the stream, and belongs to a later tick. Else it is empty.
    pub unread: Vec<u8>,
}

/// How many entities and effects have come from a node.
#[derive(Default)]
struct Received {
    all: u64,
    /// The count by each tick that is not on the disk, and by the last that is.
    undurable: VecDeque<(Tick, u64)>,
    durable: u64,
}

/// The message that is being written to a node.
#[derive(Default)]
struct Outgoing {
    message: BitBuffer,
    is_supplement: bool,
    /// The tick in which the node was last sent something that must not be lost.
    owed: Tick,
    is_owed: bool,
    /// The last heartbeat, and when the next is due at the latest.
    heartbeat: Heartbeat,
    next_probe: Duration,
    has_overflowed: bool,
}

impl<G: Game> Peer<G> {
    pub fn new(id: NodeId, address: SocketAddr, connection: PeerConnection) -> Self {
        Self {
            id,
            address,
            connection,
            heartbeat: Heartbeat::default(),
            is_open: false,
            accounts: Accounts::default(),
            ghosts: 0,
            proxy_bytes: 0,
            confirmed_ms: 0,
            held: VecDeque::new(),
            released: 0,
            received: Received::default(),
            outgoing: Outgoing {
                message: BitBuffer::with_capacity(2 * MESSAGE_BYTES),
                ..Outgoing::default()
            },
            unread: Vec::new(),
        }
    }

    pub fn send(&mut self, item: &Item<G>) {
        self.outgoing.is_owed = true;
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
        self.outgoing.is_supplement = self.outgoing.message.bits() == 0;
        if self.outgoing.is_supplement {
            self.begin(&Item::Note(Note::Supplement));
        }
    }

    pub fn end_supplement(&mut self) {
        if self.outgoing.is_owed {
            self.flush();
        } else if std::mem::take(&mut self.outgoing.is_supplement) {
            self.outgoing.message.clear();
        }
    }

    pub fn send_entity(&mut self, now: Duration, arrival: Arrival<G::Entity>) {
        self.held.push_back((now, Transfer::Entity(arrival.entity.clone())));
        self.send(&Item::Arrival(arrival));
    }

    pub fn send_effect(&mut self, now: Duration, effect: RemoteEffect<G::Effect>) {
        self.held.push_back((now, Transfer::Effect(effect.clone())));
        self.send(&Item::RemoteEffect(effect));
    }

    fn begin(&mut self, item: &Item<G>) {
        if self.outgoing.message.bytes().len() >= MESSAGE_BYTES {
            self.flush();
        }
        item.write(&mut self.outgoing.message);
    }

    fn flush(&mut self) {
        self.outgoing.message.put(0, TAG_BITS);
        self.outgoing.has_overflowed |= !self.connection.send(self.outgoing.message.bytes());
        self.outgoing.message.clear();
    }

    /// Sends what the tick has for it. Returns false if too much is waiting.
    pub fn end_tick(&mut self, now: Duration, heartbeat: Heartbeat) -> bool {
        let is_owed = std::mem::take(&mut self.outgoing.is_owed);
        let last = &self.outgoing.heartbeat;
        let has_news = self.outgoing.message.bits() > 0
            || (heartbeat.confirmed, heartbeat.passed_on) != (last.confirmed, last.passed_on)
            || heartbeat.oldest_effect < last.oldest_effect;
        let is_due = self.connection.is_up() && now >= self.outgoing.next_probe;
        if is_owed || is_due || (self.is_open && (self.ghosts > 0 || has_news)) {
            self.outgoing.heartbeat = heartbeat;
            (self.outgoing.next_probe, self.outgoing.owed) =
                (now + PROBE_INTERVAL, if is_owed { heartbeat.tick } else { self.outgoing.owed });
            self.begin(&Item::Note(Note::Heartbeat(heartbeat)));
            self.flush();
        }
        !self.outgoing.has_overflowed
    }

    pub fn has_delivered_all(&self) -> bool {
        self.heartbeat.echo >= self.outgoing.owed
    }

    /// Decides whether it is open at `tick`.
    pub fn judge(&mut self, tick: Tick, tick_hz: u32) {
        let limit_ms = OPEN_MS + if self.ghosts > 0 { 0 } else { 2 * PROBE_INTERVAL.as_millis() as u64 };
        self.is_open = self.heartbeat.echo.0 > 0
            && tick.since(self.heartbeat.echo) * 1_000 <= limit_ms * u64::from(tick_hz);
    }

    pub fn count_arrival(&mut self, tick: Tick) {
        self.received.all += 1;
        self.received.undurable.pop_back_if(|(last, _)| *last == tick);
        self.received.undurable.push_back((tick, self.received.all));
    }

    /// How many of its entities and effects are in a log that is on the disk up to `durable`.
    pub fn durable_arrivals(&mut self, durable: Tick) -> u64 {
        while let Some((_, count)) = self.received.undurable.pop_front_if(|(tick, _)| *tick <= durable) {
            self.received.durable = count;
        }
        self.received.durable
    }

    pub fn pop_confirmed(&mut self) -> Option<Transfer<G>> {
        let (_, transfer) = self.held.pop_front_if(|_| self.released < self.heartbeat.confirmed)?;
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

/// The other nodes. Each keeps its index, which is its bit in masks.
pub struct Peers<G: Game>(Vec<Option<Peer<G>>>);

impl<G: Game> Default for Peers<G> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<G: Game> Peers<G> {
    pub fn indices(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, peer: Peer<G>) {
        match self.0.iter_mut().find(|index| index.is_none()) {
            Some(index) => *index = Some(peer),
            None => self.0.push(Some(peer)),
        }
    }

    /// Removes one that `has_gone`, and returns it with its index.
    pub fn take(&mut self, has_gone: impl Fn(&Peer<G>) -> bool) -> Option<(usize, Peer<G>)> {
        self.0
            .iter_mut()
            .enumerate()
            .find_map(|(index, peer)| Some((index, peer.take_if(|peer| has_gone(peer))?)))
    }

    pub fn get(&self, index: usize) -> Option<&Peer<G>> {
        self.0.get(index)?.as_ref()
    }

    pub fn index(&self, node: NodeId) -> Option<usize> {
        self.0.iter().position(|peer| peer.as_ref().is_some_and(|peer| peer.id == node))
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut Peer<G>> {
        self.0.get_mut(index)?.as_mut()
    }

    pub fn find(&self, node: NodeId) -> Option<&Peer<G>> {
        self.iter().find(|peer| peer.id == node)
    }

    pub fn find_mut(&mut self, node: NodeId) -> Option<&mut Peer<G>> {
        self.iter_mut().find(|peer| peer.id == node)
    }

    /// Those that may own something.
    pub fn owners(&mut self) -> impl Iterator<Item = &mut Peer<G>> {
        self.iter_mut().filter(|peer| !peer.heartbeat.is_vacant)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer<G>> {
        self.0.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Peer<G>> {
        self.0.iter_mut().flatten()
    }

    pub fn indexed_mut(&mut self) -> impl Iterator<Item = (usize, &mut Peer<G>)> {
        self.0.iter_mut().enumerate().filter_map(|(index, peer)| Some((index, peer.as_mut()?)))
    }
}
