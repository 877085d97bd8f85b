//! What a swarm's bots have counted, added up.

use std::collections::BTreeMap;
use std::time::Duration;

use tickmesh_client::rooms::RoomClient;
use tickmesh_client::{Client, Ended, Stats, Status};
use tickmesh_sim::Game;

use crate::FloodTally;

/// A swarm's totals at one moment.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// That moment.
    pub at: Duration,
    /// Bots in the world now.
    pub playing: u64,
    /// Bots that churn has taken out lately, and that are on their way back.
    pub rejoining: u64,
    /// Times that churn had a bot connect anew.
    pub rejoins: u64,
    /// Bots whose sessions are over, by reason.
    pub ended: BTreeMap<String, u64>,
    /// Snapshots that the playing bots are due each second, at the rates that they were granted.
    pub snapshots_due_per_s: u64,
    /// Snapshots that came whole.
    pub snapshots: u64,
    /// Datagrams from the server.
    pub packets_in: u64,
    /// Their bytes.
    pub bytes_in: u64,
    /// Datagrams to the server.
    pub packets_out: u64,
    /// Datagrams dropped as forged, repeated or unexpected.
    pub rejected: u64,
    /// Datagrams that came too late.
    pub stale: u64,
    /// Entity states checked against the server's hashes.
    pub verified_states: u64,
    /// Datagrams that failed that check, or could not be decoded.
    pub state_mismatches: u64,
    /// Snapshots that moved a predicted avatar.
    pub mispredictions: u64,
    /// Times that a bot went on to another node of a mesh.
    pub crossings: u64,
    /// The longest time between snapshots at any of them.
    pub longest_crossing: Duration,
    /// Times that a bot got its avatar back from another node.
    pub returns: u64,
    /// In rooms, times that a bot's prediction was wrong.
    pub rollbacks: u64,
    /// The ticks that were run again for them.
    pub resimulated_ticks: u64,
    /// In rooms, ticks that had to wait for a turn.
    pub stalls: u64,
    /// The playing bots' input delays now, in ticks, summed.
    pub input_delays: u64,
    /// Messages and events received.
    pub notices: u64,
    /// Messages that a full queue refused.
    pub messages_unsent: u64,
    /// Whole snapshots that full clients decoded.
    pub views: u64,
    /// Entities in those views, summed.
    pub visible: u64,
    /// Each playing bot's round trip, in order.
    pub pings: Vec<Duration>,
    /// The flood, if there is one.
    pub flood: FloodTally,
}

impl Tally {
    /// Bots whose first handshake is over, whether it succeeded or not.
    pub fn settled(&self) -> u64 {
        self.playing + self.rejoining + self.ended.values().sum::<u64>()
    }

    /// In a room, a turn counts as a snapshot, and one is due each tick.
    pub(crate) fn add_room_client<G: Game>(&mut self, client: &RoomClient<G>) {
        let stats = client.stats();
        match client.status() {
            Status::Connecting => {}
            Status::Playing => {
                self.playing += 1;
                self.snapshots_due_per_s += client.rules().map_or(0, |rules| u64::from(rules.setup.tick_hz));
                self.input_delays += u64::from(stats.input_delay);
                self.pings.push(stats.ping);
            }
            Status::Ended(reason) => *self.ended.entry(reason.to_string()).or_default() += 1,
        }
        self.snapshots += stats.turns;
        self.packets_in += stats.packets_in;
        self.bytes_in += stats.bytes_in;
        self.packets_out += stats.packets_out;
        self.rejected += stats.rejected;
        self.state_mismatches += stats.malformed;
        self.rollbacks += stats.rollbacks;
        self.resimulated_ticks += stats.resimulated_ticks;
        self.stalls += stats.stalls;
    }

    pub(crate) fn add<G: Game>(&mut self, client: &Client<G>, may_be_away: bool) {
        let stats = client.stats();
        match client.status() {
            Status::Connecting | Status::Ended(Ended::Left) if may_be_away => self.rejoining += 1,
            Status::Connecting => {}
            Status::Playing => {
                self.playing += 1;
                self.snapshots_due_per_s += u64::from(stats.pace.update_hz);
                self.pings.push(stats.ping);
            }
            Status::Ended(reason) => *self.ended.entry(reason.to_string()).or_default() += 1,
        }
        self.add_counts(&stats);
    }

    pub(crate) fn add_counts(&mut self, stats: &Stats) {
        self.snapshots += stats.snapshots;
        self.packets_in += stats.packets_in;
        self.bytes_in += stats.bytes_in;
        self.packets_out += stats.packets_out;
        self.rejected += stats.rejected;
        self.stale += stats.stale;
        self.verified_states += stats.verified_states;
        self.state_mismatches += stats.state_mismatches + stats.malformed;
        self.mispredictions += stats.mispredictions;
        self.crossings += stats.crossings;
        self.longest_crossing = self.longest_crossing.max(stats.longest_crossing);
        self.returns += stats.returns;
    }
}
