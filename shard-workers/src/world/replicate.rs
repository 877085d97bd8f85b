//! Snapshots for the players who are due. A batch goes through each stage together: budget, interest, pack, seal, send.

use std::time::Duration;

use arrayvec::ArrayVec;
use tickmesh_aoi::{Downstream, Replicator, SnapshotBudget};
use tickmesh_bits::cache::prefetch;
use tickmesh_pmd::BURST;
use tickmesh_sim::Game;
use tickmesh_sim::engine::{Rules, Shard, Slot};
use tickmesh_wire::{
    ClientIndex, Delivery, FarewellReason, MAX_DATA_OVERHEAD_BYTES, MAX_DATAGRAM_BYTES, Sequence,
};

use super::controlled;
use super::players::{Players, Row, Transition};
use super::profile::Profile;
use crate::app::Env;
use crate::endpoint::{Connection, Endpoint};
use crate::mesh::Lease;
use crate::{Phase, Settings};

/// What encryption and acknowledgements usually add to a datagram.
const OVERHEAD_BYTES: usize = 25;
/// Below this budget a snapshot would be all headers, so it is withheld.
const LEAST_SNAPSHOT_BYTES: usize = 64;
/// A link's dropped messages are added up once in this many snapshots, since the counts are in cold memory.
const DROP_COUNT_PERIOD: u32 = 16;
/// Datagrams of messages alone that may follow one snapshot.
const MESSAGE_DATAGRAMS: usize = 16;
/// The game is told when a client's reliable backlog passes the upper, and again when it is under the lower.
const BACKLOG_BYTES: std::ops::Range<usize> = 16 * 1024..64 * 1024;

/// One player's snapshot in a batch.
struct Job {
    index: ClientIndex,
    slot: Slot,
    budget: SnapshotBudget,
    /// What messages may take of the first datagram.
    message_bytes: usize,
}

pub struct Snapshots {
    pub replicator: Replicator,
    /// The players still to be served in this tick, the next last: a Morton code, then a client index.
    due: Vec<u64>,
    /// The most ticks that an update sent in this tick had waited.
    longest_wait: u64,
}

impl Snapshots {
    pub fn new<G: Game>(rules: &Rules<G>, settings: &Settings, capacity: usize) -> Self {
        let replicator = Replicator::new(rules, &settings.views, capacity);
        Self { replicator, due: Vec::with_capacity(capacity), longest_wait: 0 }
    }

    /// Lists this tick's players in Morton order, so that neighbours find each other's updates in the cache.
    pub fn begin_tick<G: Game>(&mut self, shard: &Shard<G>, players: &Players<G>, settings: &Settings) {
        self.replicator.update(shard);
        let tick_hz = u32::from(settings.genesis.setup.tick_hz);
        let place = (shard.tick().0 % u64::from(tick_hz)) as u32;
        // Client indices spread the players over the ticks of their interval.
        let is_due = |row: &&Row| (place + row.index.0) * row.update_hz % tick_hz < row.update_hz;
        let key =
            |row: &Row| u64::from(shard.store().cell(row.slot).unwrap_or(0)) << 32 | u64::from(row.index.0);
        self.due.extend(players.table.rows().iter().filter(is_due).map(key));
        self.due.sort_unstable();
    }

    /// Serves a batch of players. Returns whether all have been served.
    pub fn serve_batch<G: Game>(
        &mut self,
        shard: &Shard<G>,
        players: &mut Players<G>,
        lease: Option<&Lease>,
        mut profile: Option<&mut Profile<G>>,
        env: &mut Env<G>,
    ) -> bool {
        // A player may have disconnected since the list was made.
        let batch = self.due.drain(self.due.len().saturating_sub(BURST)..).map(|key| ClientIndex(key as u32));
        let batch: ArrayVec<_, BURST> = batch.filter(|&index| players.table.get(index).is_some()).collect();
        let jobs: ArrayVec<_, BURST> =
            batch.iter().filter_map(|&index| prepare(index, shard, players, lease, env)).collect();
        env.lap(Phase::Pack);
        env.endpoint.io.device.prepare_buffers();
        for job in &jobs {
            let (link, view) =
                (&mut env.endpoint.connections[job.index].link, &mut players.table[job.index].view);
            self.replicator
                .acknowledge(view, std::iter::from_fn(|| link.poll_acked().map(|sequence| sequence.0)));
            self.replicator.refresh(view, shard, job.slot, &job.budget);
        }
        env.lap(Phase::Interest);
        // The next batch's rows load while this one is packed.
        for (place, job) in jobs.iter().enumerate() {
            if let Some(&key) = self.due.iter().nth_back(place) {
                prefetch_rows(ClientIndex(key as u32), players, env);
            }
            self.pack(job, shard, players, profile.as_deref_mut(), env);
        }
        env.lap(Phase::Pack);
        env.endpoint.io.device.seal();
        env.lap(Phase::Seal);
        env.endpoint.io.device.send_sealed(env.now());
        env.lap(Phase::Send);
        self.due.is_empty()
    }

    /// Writes one snapshot, and the messages that are due, into the port's buffers.
    #[inline]
    fn pack<G: Game>(
        &mut self,
        &Job { index, slot, ref budget, message_bytes }: &Job,
        shard: &Shard<G>,
        players: &mut Players<G>,
        mut profile: Option<&mut Profile<G>>,
        env: &mut Env<G>,
    ) {
        let (Endpoint { connections, io, .. }, player) = (&mut *env.endpoint, &mut players.table[index]);
        let (Connection { link, flow, .. }, now) = (&mut connections[index], io.now);
        let (replicator, view, pacing) = (&mut self.replicator, &mut player.view, &mut player.pacing);
        let send = |bytes: &[u8]| {
            let is_sent = link.reliable_backlog() < BACKLOG_BYTES.start
                && link.send_message(Delivery::Reliable, bytes).is_ok();
            if let Some(profile) = profile.as_mut().filter(|_| is_sent) {
                profile.charge_private(shard, bytes);
            }
            is_sent
        };
        replicator.send_private(view, (shard, slot), &mut players.scratch, send);
        let outcome = replicator.plan(view, shard, slot, budget);
        let mut message_bytes =
            message_bytes.min(MAX_DATAGRAM_BYTES - MAX_DATA_OVERHEAD_BYTES - replicator.least_room());
        while !replicator.is_written() {
            let mut write = |out: &mut [u8]| {
                let mut body_bytes = 0;
                let body = |Sequence(sequence), out: &mut [u8]| {
                    body_bytes = replicator.write(view, shard, slot, sequence, out);
                    body_bytes
                };
                let frame = link.frame_data(now, out, std::mem::take(&mut message_bytes), body);
                if let Some(profile) = &mut profile {
                    profile.charge_fields(|fields| replicator.charge(view, (shard, slot), fields));
                    profile.framing += frame.length() - body_bytes;
                }
                frame
            };
            match io.device.stage(now, flow, &mut write) {
                Some(length) => pacing.spend(length),
                None => replicator.abandon(view),
            }
        }
        for _ in 0..MESSAGE_DATAGRAMS {
            let room = if budget.bytes == usize::MAX { MAX_DATAGRAM_BYTES } else { pacing.left() };
            if room < LEAST_SNAPSHOT_BYTES || !link.has_messages_due(now) {
                break;
            }
            let mut write = |out: &mut [u8]| link.frame_data(now, out, room - OVERHEAD_BYTES, |_, _| 0);
            let length = io.device.stage(now, flow, &mut write).unwrap_or(0);
            profile.iter_mut().for_each(|profile| profile.framing += length);
            pacing.spend(length);
        }
        pacing.note_view(outcome.visible, outcome.deferred > 0);
        (player.visible, self.longest_wait) = (outcome.visible, self.longest_wait.max(outcome.longest_wait));
        env.counters.snapshots += 1;
        env.counters.visible += u64::from(outcome.visible);
        env.counters.snapshots_of_cut_views += u64::from(outcome.is_cut);
        env.counters.updates_deferred += u64::from(outcome.deferred);
        if view.snapshots().is_multiple_of(DROP_COUNT_PERIOD) {
            connections[index].count_message_drops(env.counters);
        }
    }

    /// The longest that a changed, visible entity had gone unsent to a player who was served in this tick.
    pub fn take_max_update_age<G: Game>(&mut self, env: &Env<G>) -> Duration {
        // The oldest change was made one tick after the snapshot before, and went out no later than now.
        let period = Duration::from_secs(1) / env.settings.genesis.setup.tick_hz.into();
        let waited = std::mem::take(&mut self.longest_wait).checked_sub(1);
        waited.map_or(Duration::ZERO, |ticks| {
            period * ticks as u32 + env.now().saturating_sub(env.schedule.due)
        })
    }
}

#[inline]
fn prefetch_rows<G: Game>(index: ClientIndex, players: &Players<G>, env: &Env<G>) {
    if let Some((connection, player)) = env.endpoint.connections.get(index).zip(players.table.get(index)) {
        prefetch(connection);
        prefetch(player);
    }
}

/// Looks after a player's link. Returns their snapshot's job, unless they get none in this tick.
#[inline]
fn prepare<G: Game>(
    index: ClientIndex,
    shard: &Shard<G>,
    players: &mut Players<G>,
    lease: Option<&Lease>,
    env: &mut Env<G>,
) -> Option<Job> {
    let (slot, now) = (players.table[index].slot().expect("only players with avatars are listed"), env.now());
    let link = &mut env.endpoint.connections[index].link;
    players.pass_deferred(slot, link, env.counters);
    if link.timed_out(now) && !lease.is_some_and(|lease| lease.may_explain_silence(link.last_heard())) {
        env.counters.timeouts += 1;
        players.transition(index, Transition::Leave(Some((FarewellReason::ClientSilent, ""))), shard, env);
        return None;
    }
    let job = if players.table[index].is_welcomed { budget(index, slot, shard, players, env) } else { None };
    let (connection, player) = (&mut env.endpoint.connections[index], &mut players.table[index]);
    if job.is_some() {
        player.view.prefetch();
        connection.link.prefetch();
        prefetch(shard.store().record(slot));
    } else {
        player.pacing.spend(env.endpoint.io.send_control(connection));
    }
    let update_hz = player.pacing.update_hz;
    players.table.set_update_hz(slot, update_hz);
    job
}

/// Works out what the snapshot may spend on entities, and on messages. `None` withholds it.
#[inline]
fn budget<G: Game>(
    index: ClientIndex,
    slot: Slot,
    shard: &Shard<G>,
    players: &mut Players<G>,
    env: &mut Env<G>,
) -> Option<Job> {
    let (now, settings, governor) = (env.now(), env.settings, &mut env.schedule.governor);
    let link = &mut env.endpoint.connections[index].link;
    let stats = link.stats();
    if let Some(pace) =
        players.table[index].pacing.adapt(now, (index, &stats), (settings, governor), env.counters)
        && !players.send_reliable(link, |out| Downstream::<G>::write_pace(&pace, out))
    {
        players.table[index].pacing.retell();
    }
    let player = &mut players.table[index];
    let (intent, pacing) = (&mut player.intent, &mut player.pacing);
    controlled::send_state(shard, slot, intent, link, &mut players.scratch);
    intent.credible_delay = pacing.credible_delay(&stats, settings.genesis.setup.tick_hz);
    intent.backlogged =
        link.reliable_backlog() > if intent.backlogged { BACKLOG_BYTES.start } else { BACKLOG_BYTES.end };

    let (mut budget, mut allowance, mut message_bytes) = (usize::MAX, usize::MAX, MAX_DATAGRAM_BYTES / 2);
    if let Some(earned) = pacing.earn() {
        if earned.available < LEAST_SNAPSHOT_BYTES.min(earned.per_snapshot).max(1) {
            env.counters.snapshots_choked += 1;
            pacing.choked = true;
            pacing.note_choke(true);
            return None;
        }
        // Messages may take a third, and afterwards whatever the entities leave.
        let body = earned.available.saturating_sub(OVERHEAD_BYTES);
        message_bytes = if link.has_messages_due(now) { message_bytes.min(body / 3) } else { 0 };
        (budget, allowance) =
            (body - message_bytes, earned.per_snapshot.saturating_sub(OVERHEAD_BYTES + message_bytes));
    }
    let is_thinned = governor.thins(|| player.view.moving() >= settings.crowded_view);
    let budget = SnapshotBudget {
        bytes: budget,
        allowance,
        update_hz: pacing.ring_hz(),
        falloff: pacing.falloff(settings.detail, shard.rules().game.streaming().detail_rings, is_thinned),
        slowdown: governor.slowdown(),
        lookahead: intent.inputs.lag_ticks(),
        last_input: intent.inputs.last_applied(),
        input_margin: intent.inputs.take_margin(),
        choked: std::mem::take(&mut pacing.choked),
    };
    Some(Job { index, slot, budget, message_bytes })
}
