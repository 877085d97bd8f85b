//! Entities that go to other nodes, and the players who follow their avatars.
//!
//! A player crosses in five steps. The node sends the client a redirect, with a token. The client connects to the next
//! node, and waits there. The client says that it is ready. The avatar departs, and the old connection sends its last
//! messages. The avatar arrives, and the next node goes on from its last input.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tickmesh_aoi::{Direction, Downstream};
use tickmesh_sim::engine::{Action, Shard, Slot};
use tickmesh_sim::{EntityId, Game, State as _};
use tickmesh_wire::{ClientIndex, FarewellReason};

use super::migration::Issuer;
use super::{MeshPartition, find_ours, notify};
use crate::Access;
use crate::app::Env;
use crate::endpoint::{Connection, Endpoint};
use crate::exchange::Message;
use crate::mesh::{Broadcast, LocalEvent, Migration, MigrationRequest, NodeId, Purpose};
use crate::world::commands::submit;
use crate::world::controlled;
use crate::world::player::State;
use crate::world::players::{Players, Transition};

/// The most entities that one worker sends off in one tick.
const DEPARTURES_PER_TICK: usize = 256;
/// Ticks between looks at entities whose next node could not take them.
const RETRY_TICKS: u64 = 15;
/// A client that comes by failover token replaces only a connection that has been silent for this long.
const SILENCE: Duration = Duration::from_millis(1_500);
/// How long a redirect stands before the next is sent, and how long its token lasts.
const REDIRECT: Duration = Duration::from_secs(6);
const REDIRECT_TOKEN: Duration = Duration::from_secs(20);
/// The redirects that a client may leave unanswered. Its avatar then crosses without it.
const MOST_UNANSWERED: u8 = 2;
/// The time between a client's failover tokens, each of which lasts three times as long.
const FAILOVER_PERIOD: Duration = Duration::from_secs(30);
/// How long a player may take to part, and the datagrams of messages that they are sent in one tick.
const PARTING_WAIT: Duration = Duration::from_secs(30);
const PARTING_DATAGRAMS: usize = 8;
/// A slow link's budget could take a minute to carry a token. So for this many seconds after one is queued, the client
/// gets a token's worth of datagrams outside its budget, once a second.
const PUSHES: u8 = 3;
const TOKEN_DATAGRAMS: usize = 2;

pub struct Departures {
    issuer: Issuer,
    /// The ranges whose nodes can be sent entities.
    open: u64,
    staying: Arc<BTreeSet<EntityId>>,
    /// The ticks until every entity's place is looked at, if that is needed.
    review_in: Option<u64>,
    /// What departs in this step: to where, and the player who follows it.
    departing: BTreeMap<EntityId, (NodeId, Option<ClientIndex>)>,
    parting: Vec<ClientIndex>,
}

impl Departures {
    pub fn new(access: &Access, worker: usize) -> Self {
        let (staying, departing, parting) = Default::default();
        Self { issuer: Issuer::new(access, worker), open: 0, staying, review_in: None, departing, parting }
    }

    pub fn set_open(&mut self, open: u64) {
        (self.open, self.review_in) = (open, Some(0));
    }

    pub fn set_staying(&mut self, entities: Arc<BTreeSet<EntityId>>) {
        (self.staying, self.review_in) = (entities, Some(0));
    }

    /// An avatar that is leaving the world does so on this node.
    fn may_depart<G: Game>(&self, id: EntityId, players: &Players<G>) -> bool {
        !self.departing.contains_key(&id)
            && !self.staying.contains(&id)
            && players.avatars.leavers.client_of(id).is_none()
    }

    fn depart<G: Game>(
        &mut self,
        id: EntityId,
        to: NodeId,
        player: Option<ClientIndex>,
        shard: &mut Shard<G>,
        env: &mut Env<G>,
    ) {
        self.departing.insert(id, (to, player));
        submit(shard, env.control, id, Action::Depart);
    }

    /// Sends an avatar to the node where its client has connected, unless its player here has the better claim.
    pub fn handle_request<G: Game>(
        &mut self,
        MigrationRequest { avatar, to, is_failover }: MigrationRequest,
        shard: &mut Shard<G>,
        players: &mut Players<G>,
        env: &mut Env<G>,
    ) {
        let Some(slot) = find_ours(shard, avatar).filter(|_| self.may_depart(avatar, players)) else {
            return;
        };
        if let Some(index) = players.table.at(slot) {
            let migration = players.table[index].migration();
            // A late request may be this very client's, from before it got the avatar. Only a client that still
            // waits asks twice.
            let is_repeated = migration.claimed_by.replace(to) == Some(to);
            if is_failover && env.now() < env.endpoint.connections[index].link.last_heard() + SILENCE {
                // The client has turned back, and needs a failover token in place of the one that it spent.
                migration.renew_failover = Duration::ZERO;
                return;
            } else if !(is_failover || (env.settings.takeover && is_repeated)) {
                return;
            }
            env.counters.takeovers += 1;
            players.transition(index, Transition::Close(Some((FarewellReason::Replaced, ""))), shard, env);
        }
        self.depart(avatar, to, None, shard, env);
    }

    pub fn before_step<G: Game>(
        &mut self,
        partition: &MeshPartition,
        shard: &mut Shard<G>,
        players: &mut Players<G>,
        env: &mut Env<G>,
    ) {
        self.depart_the_ready(partition, shard, players, env);
        self.depart_the_outside(partition, shard, players, env);
        self.parting.retain(|&index| keep_parting(index, shard, players, env));
        // Each player is looked at once a second.
        let tick_hz = env.settings.genesis.setup.tick_hz;
        let in_turn =
            ((shard.tick().0 % u64::from(tick_hz)) as u32..players.table.end()).step_by(tick_hz.into());
        for index in std::mem::take(&mut players.without_failover).into_iter().chain(in_turn.map(ClientIndex))
        {
            let Some(slot) = players.table.get(index).and_then(|player| player.slot()) else { continue };
            let record = shard.store().record(slot);
            if self.departing.contains_key(&record.id) {
                continue;
            }
            let pushes = &mut players.table[index].migration().pushes;
            if *pushes > 0 && env.endpoint.connections[index].link.reliable_backlog() > 0 {
                push_messages(index, TOKEN_DATAGRAMS, env);
            }
            *pushes = pushes.saturating_sub(1);
            self.renew_failover_token(index, partition, players, env);
            match partition.destination(record.state.position(), self.open) {
                Ok(Some(node)) if self.may_depart(record.id, players) => {
                    self.redirect(index, node, partition, shard, players, env)
                }
                _ => players.table[index].migration().unanswered = 0,
            }
        }
    }

    /// Sends off the avatars whose clients have said in this tick that they are ready.
    fn depart_the_ready<G: Game>(
        &mut self,
        partition: &MeshPartition,
        shard: &mut Shard<G>,
        players: &mut Players<G>,
        env: &mut Env<G>,
    ) {
        while let Some((index, number)) = players.ready.pop() {
            let Some(player) = players.table.get_mut(index).filter(|player| player.slot().is_some()) else {
                continue;
            };
            let controlled =
                player.slot().and_then(|slot| controlled::find(shard, slot)).map(|record| record.id);
            let was_departing = std::mem::take(&mut player.intent.is_departing);
            let (avatar, migration) = (player.intent.avatar, player.migration());
            let open = migration.open_redirect.filter(|_| migration.redirect == number);
            // The controlled entity may be another worker's, so the two depart in the next tick.
            if let Some((entity, (to, _))) = controlled.zip(open).filter(|_| !was_departing) {
                let request = MigrationRequest { avatar: entity, to, is_failover: false };
                env.exchange.send_to_all(|| Message::Mesh(Broadcast::MigrationRequest(request)));
                player.intent.is_departing = true;
                continue;
            }
            let node = migration.open_redirect.take_if(|_| open.is_some()).map(|(node, _)| node);
            if node.is_some() {
                migration.unanswered = 0;
            }
            match node.filter(|&node| partition.is_open(node, self.open) && self.may_depart(avatar, players))
            {
                Some(node) => self.depart(avatar, node, Some(index), shard, env),
                None => direct(index, &Direction::Stay(number), players, env),
            }
        }
    }

    /// Sends off what is outside this node's range. An avatar in play waits for its client, and so does what it controls.
    fn depart_the_outside<G: Game>(
        &mut self,
        partition: &MeshPartition,
        shard: &mut Shard<G>,
        players: &mut Players<G>,
        env: &mut Env<G>,
    ) {
        let is_review = self.review_in == Some(0);
        self.review_in = self.review_in.and_then(|ticks| ticks.checked_sub(1));
        for place in 0..if is_review { shard.store().slots() } else { shard.store().touched().len() } {
            let slot = if is_review { Slot(place as u32) } else { shard.store().touched()[place] };
            let record = shard.store().record(slot);
            if !shard.store().owns(slot) || record.is_proxy() {
                continue;
            }
            match (partition.destination(record.state.position(), self.open), players.table.at(slot)) {
                (Ok(None), _) => {}
                _ if !self.may_depart(record.id, players) || players.controls.is_controlled(record.id) => {}
                (Ok(Some(node)), Some(index)) => self.redirect(index, node, partition, shard, players, env),
                (Ok(Some(_)), None) if self.departing.len() >= DEPARTURES_PER_TICK => {
                    self.review_in = Some(0)
                }
                (Ok(Some(node)), None) => self.depart(record.id, node, None, shard, env),
                (Err(()), _) => _ = self.review_in.get_or_insert(RETRY_TICKS),
            }
        }
    }

    /// Asks a playing client to connect to `node`, unless it has just been asked.
    fn redirect<G: Game>(
        &mut self,
        index: ClientIndex,
        node: NodeId,
        partition: &MeshPartition,
        shard: &mut Shard<G>,
        players: &mut Players<G>,
        env: &mut Env<G>,
    ) {
        let player = &mut players.table[index];
        let address = || partition.public_address(node, env.endpoint.connections[index].flow.remote);
        let Some(address) = player.is_welcomed.then(address).flatten() else { return };
        let (avatar, migration) = (player.intent.avatar, player.migration());
        match migration.open_redirect {
            // The client is not to blame for a node that has stopped answering.
            Some((to, _)) if !partition.is_open(to, self.open) => migration.unanswered = 0,
            Some((_, deadline)) if env.now() < deadline => return,
            _ => {}
        }
        if migration.unanswered == MOST_UNANSWERED {
            // An avatar that stayed would meet nobody, and would hold a drain up.
            env.counters.kicks += 1;
            let farewell = (FarewellReason::Refused, "the client did not follow its avatar to the next node");
            players.transition(index, Transition::Close(Some(farewell)), shard, env);
            return self.depart(avatar, node, None, shard, env);
        }
        migration.unanswered += 1;
        let (connection, validity) =
            (&env.endpoint.connections[index], (env.clock.unix_seconds(), REDIRECT_TOKEN));
        let Some(token) = self.issuer.issue(connection, Purpose::Redirect, &[address], validity) else {
            return;
        };
        let number = migration.redirect.wrapping_add(1);
        (migration.redirect, migration.open_redirect) = (number, Some((node, env.now() + REDIRECT)));
        direct(index, &Direction::Redirect(number, token), players, env);
    }

    fn renew_failover_token<G: Game>(
        &mut self,
        index: ClientIndex,
        partition: &MeshPartition,
        players: &mut Players<G>,
        env: &mut Env<G>,
    ) {
        let (migration, connection) = (players.table[index].migration(), &env.endpoint.connections[index]);
        if migration.failover_version == partition.addresses_version() && env.now() < migration.renew_failover
        {
            return;
        }
        (migration.failover_version, migration.renew_failover) =
            (partition.addresses_version(), env.now() + FAILOVER_PERIOD);
        let (servers, validity) = (
            partition.fallback_servers(connection.client_id, connection.flow.remote),
            (env.clock.unix_seconds(), 3 * FAILOVER_PERIOD),
        );
        if let Some(token) = self.issuer.issue(connection, Purpose::Failover, &servers, validity) {
            direct(index, &Direction::Failover(token), players, env);
        }
    }

    /// Parts the players from the avatars that have departed, and hands those to the peer links.
    pub fn after_step<G: Game>(&mut self, shard: &mut Shard<G>, players: &mut Players<G>, env: &mut Env<G>) {
        while let Some(entity) = shard.output().0.departed.pop() {
            let (node, player) = self.departing[&entity.id];
            let last_input = player.map(|index| {
                players.transition(index, Transition::Departed, shard, env);
                direct(index, &Direction::Parted, players, env);
                self.parting.push(index);
                players.table[index].intent.inputs.last_applied().0
            });
            players.avatars.stop_waiting(entity.id, env.exchange);
            env.counters.node_handoffs += 1;
            notify(env, LocalEvent::Departed(Box::new(Migration { entity, last_input }), node));
        }
        self.departing.clear();
    }
}

fn direct<G: Game>(index: ClientIndex, direction: &Direction, players: &mut Players<G>, env: &mut Env<G>) {
    let link = &mut env.endpoint.connections[index].link;
    if !players.send_reliable(link, |out| Downstream::<G>::write_direction(direction, out)) {
        players.to_kick.push((index, FarewellReason::TooSlow));
    }
    players.table[index].migration().pushes = PUSHES;
}

/// Sends up to so many `datagrams` of the messages that are due, outside the client's budget.
fn push_messages<G: Game>(index: ClientIndex, datagrams: usize, env: &mut Env<G>) {
    let Endpoint { connections, io, .. } = &mut *env.endpoint;
    let (Connection { link, flow, .. }, now) = (&mut connections[index], io.now);
    for _ in 0..datagrams {
        if link.has_messages_due(now) {
            io.send(flow, |out| Some(link.write_data(now, out, usize::MAX, |_, _| 0)));
        }
    }
}

/// Sends a parting player their last messages. Returns whether some are left.
fn keep_parting<G: Game>(
    index: ClientIndex,
    shard: &Shard<G>,
    players: &mut Players<G>,
    env: &mut Env<G>,
) -> bool {
    let Some(player) = players.table.get_mut(index).filter(|player| player.state == State::Parting) else {
        return false;
    };
    let (link, now) = (&env.endpoint.connections[index].link, env.now());
    if link.reliable_backlog() == 0 || link.timed_out(now) || now >= player.migration().since + PARTING_WAIT {
        players.transition(index, Transition::Close(None), shard, env);
        return false;
    }
    push_messages(index, PARTING_DATAGRAMS, env);
    env.endpoint.keep_alive(index);
    true
}
