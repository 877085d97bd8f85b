//! What follows from a client's check of its view: a resync, a dump request, and in the end a farewell.

use std::time::Duration;

use tickmesh_aoi::{Discrepancy, Downstream, Replicator, StateDump};
use tickmesh_bits::BitReader;
use tickmesh_sim::engine::Shard;
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::{ClientIndex, FarewellReason};

use super::players::Players;
use crate::app::Env;

/// Checks that come closer together than this are not judged, so that no client can buy itself more work.
const LEAST_INTERVAL: Duration = Duration::from_millis(30);

/// A client's view that differed from the server's, with both sides' states.
#[derive(Clone, Debug)]
pub struct Desync<E> {
    /// From the client's token.
    pub client_id: u64,
    /// The newest tick that the client had.
    pub tick: Tick,
    /// How many entities of the check differed. The first few are below.
    pub entities: u32,
    /// What the client should have had.
    pub expected: StateDump<E>,
    /// What it says that it had.
    pub reported: StateDump<E>,
}

/// A player's record of desyncs.
pub struct DesyncState<E> {
    next_check: Duration,
    desyncs: u32,
    /// The one about which the client has been asked.
    open: Option<Box<Discrepancy<E>>>,
}

impl<E> DesyncState<E> {
    pub const NONE: Self = Self { next_check: Duration::ZERO, desyncs: 0, open: None };

    /// Whether the client has had more than `most` desyncs, and has answered for the last.
    pub fn is_over(&self, most: u32) -> bool {
        self.desyncs > most && self.open.is_none()
    }

    /// Joins a client's state dump to what it was asked about.
    pub fn close(&mut self, client_id: u64, reported: StateDump<E>) -> Option<Desync<E>> {
        let Discrepancy { tick, entities, expected, .. } = *self.open.take()?;
        Some(Desync { client_id, tick, entities, expected, reported })
    }
}

/// Judges a client's check of its view. If the view is wrong, it is sent anew, and the client is asked what it held.
#[inline(never)]
pub fn judge<G: Game>(
    index: ClientIndex,
    check: BitReader,
    replicator: &Replicator,
    shard: &Shard<G>,
    players: &mut Players<G>,
    env: &mut Env<G>,
) {
    let player = &mut players.table[index];
    if player.slot().is_none() {
        return;
    } else if env.now() < player.desync.next_check {
        env.counters.over_check_rate += 1;
        return;
    }
    player.desync.next_check = env.now() + LEAST_INTERVAL;
    let Ok((judged, discrepancy)) = replicator.verify(&mut player.view, (shard, player.intent.avatar), check)
    else {
        env.counters.bad_payload += 1;
        return;
    };
    env.counters.states_checked += u64::from(judged);
    let Some(discrepancy) = discrepancy else { return };
    env.counters.desyncs += 1;
    // The client is asked about the desync that is one too many as well, unless it will not answer.
    if player.desync.desyncs > env.settings.max_desyncs {
        players.to_kick.push((index, FarewellReason::Desynced));
        return players.kick_listed(shard, env);
    }
    player.desync.desyncs += 1;
    let link = &mut env.endpoint.connections[index].link;
    if player.desync.open.is_none()
        && players
            .send_reliable(link, |out| Downstream::<G>::write_dump_request(&discrepancy.dump_request, out))
    {
        players.table[index].desync.open = Some(Box::new(discrepancy));
    }
}
