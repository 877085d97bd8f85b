//! The recent datagrams, for a netgraph.

use std::collections::VecDeque;
use std::time::Duration;

use tickmesh_aoi::Receipt;
use tickmesh_sim::Tick;
use tickmesh_wire::MAX_DATA_OVERHEAD_BYTES;

/// Datagrams kept in each direction. The oldest makes room.
const KEPT: usize = 1_024;
/// Rates are averaged over this long.
const WINDOW: Duration = Duration::from_secs(2);

/// A datagram's bytes, by what they carried. They add up to its length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// Headers, acknowledgements, the framing of messages, and encryption.
    pub overhead: usize,
    /// Messages and events.
    pub messages: usize,
    /// The player's own avatar or, in a datagram to the server, its inputs.
    pub avatar: usize,
    /// Entities that came into view.
    pub spawns: usize,
    /// The rest of a snapshot: changes and removals.
    pub updates: usize,
}

impl Contents {
    /// The datagram's length.
    pub fn total(&self) -> usize {
        self.overhead + self.messages + self.avatar + self.spawns + self.updates
    }

    /// Moves a body out of the overhead, and `messages` bytes. A message in parts, or a repeated one, is known
    /// only by the room that it takes.
    fn split(&mut self, body: usize, messages: usize) {
        let rest = self.overhead.saturating_sub(body);
        self.messages = messages.min(rest).max(rest.saturating_sub(MAX_DATA_OVERHEAD_BYTES));
        self.overhead = rest - self.messages;
    }
}

/// One datagram of a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Datagram {
    /// When the client took or wrote it.
    pub at: Duration,
    /// Its bytes.
    pub contents: Contents,
    /// How many of the server's datagrams just before it had not come. They may only be late.
    pub skipped: u64,
    /// The tick of the snapshot that it is part of.
    pub tick: Option<Tick>,
    /// Whether it completed a snapshot or, to the server, was an input packet.
    pub completes: bool,
    /// Whether the server held something back for the client's rate.
    pub choked: bool,
}

/// What really happened in a second, averaged over the last two.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Throughput {
    /// Datagrams from the server.
    pub packets_in: f32,
    /// Their bytes.
    pub bytes_in: f32,
    /// Datagrams to the server.
    pub packets_out: f32,
    /// Their bytes.
    pub bytes_out: f32,
    /// Snapshots that came whole.
    pub update_hz: f32,
    /// Input packets that left.
    pub command_hz: f32,
    /// Ticks that the server ran, as its snapshots show.
    pub tick_hz: f32,
}

/// The last 1,024 datagrams in each direction.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    received: VecDeque<Datagram>,
    sent: VecDeque<Datagram>,
    /// Bytes of messages queued since the last datagram left.
    queued: usize,
}

impl Traffic {
    /// Those from the server, oldest first.
    pub fn received(&self) -> impl DoubleEndedIterator<Item = &Datagram> {
        self.received.iter()
    }

    /// Those to the server, oldest first.
    pub fn sent(&self) -> impl DoubleEndedIterator<Item = &Datagram> {
        self.sent.iter()
    }

    /// The rates up to `now`.
    pub fn throughput(&self, now: Duration) -> Throughput {
        let ([packets_in, bytes_in, update_hz], [packets_out, bytes_out, command_hz]) =
            (rates(&self.received, now), rates(&self.sent, now));
        let recent = self.received.iter().filter(|datagram| now.saturating_sub(datagram.at) < WINDOW);
        let ticks = recent.filter_map(|datagram| Some((datagram.tick?, datagram.at)));
        let ends = ticks.clone().min().zip(ticks.max()).filter(|((_, from), (_, to))| from < to);
        let tick_hz = ends
            .map_or(0.0, |((first, from), (last, to))| last.since(first) as f32 / (to - from).as_secs_f32());
        Throughput { packets_in, bytes_in, packets_out, bytes_out, update_hz, command_hz, tick_hz }
    }

    pub(crate) fn note_received(&mut self, at: Duration, length: usize) {
        push(&mut self.received, at, length);
    }

    /// The datagram just received was a data packet.
    pub(crate) fn note_data(&mut self, skipped: u64, body: usize, messages: usize) {
        let Some(datagram) = self.received.back_mut() else { return };
        datagram.contents.split(body, messages);
        (datagram.skipped, datagram.contents.updates) = (skipped, body);
    }

    /// And its body was stored.
    pub(crate) fn note_snapshot(&mut self, receipt: &Receipt) {
        let Some(Datagram { contents, tick, completes, choked, .. }) = self.received.back_mut() else {
            return;
        };
        (contents.avatar, contents.spawns) = (receipt.avatar_bits / 8, receipt.spawn_bits / 8);
        contents.updates -= contents.avatar + contents.spawns;
        (*tick, *completes, *choked) = (Some(receipt.tick), receipt.completes, receipt.choked);
    }

    pub(crate) fn note_queued(&mut self, bytes: usize) {
        self.queued += bytes;
    }

    pub(crate) fn note_sent(&mut self, at: Duration, length: usize, inputs: Option<usize>) {
        let datagram = push(&mut self.sent, at, length);
        datagram.contents.split(inputs.unwrap_or(0), std::mem::take(&mut self.queued));
        (datagram.contents.avatar, datagram.completes) = (inputs.unwrap_or(0), inputs.is_some());
    }
}

fn push(datagrams: &mut VecDeque<Datagram>, at: Duration, length: usize) -> &mut Datagram {
    if datagrams.len() == KEPT {
        datagrams.pop_front();
    }
    let contents = Contents { overhead: length, ..Contents::default() };
    datagrams.push_back_mut(Datagram { at, contents, ..Datagram::default() })
}

/// Datagrams, bytes and completions a second, over the window or as much of it as the record covers.
fn rates(datagrams: &VecDeque<Datagram>, now: Duration) -> [f32; 3] {
    let began = datagrams.front().map_or(now, |oldest| oldest.at).max(now.saturating_sub(WINDOW));
    let (mut sums, seconds) = ([0.0; 3], now.saturating_sub(began).as_secs_f32());
    for datagram in datagrams.iter().rev().take_while(|datagram| datagram.at > began && seconds > 0.0) {
        let amounts = [1, datagram.contents.total(), datagram.completes.into()];
        sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount as f32 / seconds);
    }
    sums
}
