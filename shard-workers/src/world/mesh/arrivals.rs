//! Entities that come from other nodes, and the players who wait for their avatars.
//!
//! A player waits on the first worker. An entity arrives on the worker that owns its proxy, and its player is sent there.

use std::collections::BTreeMap;
use std::time::Duration;

use tickmesh_aoi::InputNumber;
use tickmesh_sim::engine::{Action, Owner, Shard};
use tickmesh_sim::{Game, Session};
use tickmesh_wire::{ClientIndex, FarewellReason};

use super::notify;
use crate::app::Env;
use crate::endpoint::TOKEN_SPENT;
use crate::mesh::{AccountQuery, Finding, LocalEvent, Migration, Purpose};
use crate::world::commands::submit;
use crate::world::player::{Player, State};
use crate::world::players::{AvatarChange, Players, Transition, tell_avatar};

/// What a client that comes back by failover token is told, if no node has its avatar.
pub const AVATAR_GONE: &str = "the avatar is gone";

const QUERY_INTERVAL: Duration = Duration::from_millis(300);
/// How long a player waits for an avatar, by the purpose of their token.
const JOIN_WAIT: Duration = Duration::from_secs(15);
const REDIRECT_WAIT: Duration = Duration::from_secs(10);
const FAILOVER_WAIT: Duration = Duration::from_secs(35);

#[derive(Default)]
pub struct Arrivals {
    /// The avatars that arrive in this step, each with its last input if its player is following it.
    avatars: Vec<(Owner, Option<u64>)>,
    /// By client id, the players who are searching. It may still name some who no longer are.
    searching: BTreeMap<u64, ClientIndex>,
}

fn searching<G: Game>(
    players: &mut Players<G>,
    client_id: u64,
    index: ClientIndex,
) -> Option<&mut Player<G>> {
    players.table.get_mut(index).filter(|it| it.client_id == client_id && it.state == State::Searching)
}

impl Arrivals {
    pub fn begin_searches<G: Game>(&mut self, shard: &Shard<G>, players: &mut Players<G>, env: &mut Env<G>) {
        for place in 0..players.newcomers.len() {
            let (index, Some(State::Joining(_))) = players.newcomer(place) else { continue };
            if players.table[index].migration().is_cleared {
                // No other node may let the account in while its character loads here.
                notify(env, LocalEvent::Joining(players.table[index].client_id));
            } else if env.worker() == 0 {
                self.searching.insert(players.table[index].client_id, index);
                players.transition(index, Transition::Search, shard, env);
            } else {
                players.send_to(0, index, env);
            }
        }
    }

    /// Keeps the searching players connected, asks the nodes for their avatars, and gives up in time.
    pub fn keep_searching<G: Game>(&mut self, shard: &Shard<G>, players: &mut Players<G>, env: &mut Env<G>) {
        self.searching.retain(|&client_id, &mut index| {
            let Some(player) = searching(players, client_id, index) else { return false };
            let awaits_saves =
                env.settings.needs_load.zip(player.join.as_deref()).is_none_or(|(needs, join)| needs(join));
            let (token, migration) = (player.token.map(|token| token.fingerprint), player.migration());
            let wait = match migration.purpose {
                Purpose::Join => JOIN_WAIT,
                Purpose::Redirect => REDIRECT_WAIT,
                Purpose::Failover => FAILOVER_WAIT,
            };
            if !env.endpoint.keep_alive(index) {
                env.counters.timeouts += 1;
                players.transition(index, Transition::Close(None), shard, env);
            } else if env.now() >= migration.since + wait {
                let text = match (migration.purpose, migration.is_known) {
                    (Purpose::Redirect, _) => "the avatar did not come",
                    (_, true) => "the player is on another node, or is still being saved: try again",
                    (Purpose::Join, false) => "a node does not answer: try again",
                    (Purpose::Failover, false) => AVATAR_GONE,
                };
                refuse(index, text, shard, players, env);
            } else if migration.purpose != Purpose::Redirect && env.now() >= migration.next_query {
                migration.next_query = env.now() + QUERY_INTERVAL;
                notify(env, LocalEvent::AccountQuery(AccountQuery { client_id, token, awaits_saves }));
            }
            true
        });
    }

    /// Takes what all nodes have answered about a client.
    pub fn end_search<G: Game>(
        &self,
        client_id: u64,
        finding: Finding,
        shard: &Shard<G>,
        players: &mut Players<G>,
        env: &mut Env<G>,
    ) {
        let Some(&index) = self.searching.get(&client_id) else { return };
        let Some(migration) = searching(players, client_id, index).map(Player::migration) else { return };
        migration.is_known = finding != Finding::Nothing;
        match (finding, migration.purpose) {
            (Finding::Nothing, Purpose::Join) => players.transition(index, Transition::NotFound, shard, env),
            (Finding::Nothing, Purpose::Failover) => refuse(index, AVATAR_GONE, shard, players, env),
            (Finding::TokenSpent, Purpose::Join) => refuse(index, TOKEN_SPENT, shard, players, env),
            _ => {}
        }
    }

    /// Before the step, sends the player who gets an arriving avatar to its `worker`.
    pub fn send_player<G: Game>(
        &self,
        Migration { entity, last_input }: &Migration<G::Entity>,
        worker: usize,
        players: &mut Players<G>,
        env: &mut Env<G>,
    ) {
        if let Some((index, _)) = entity.client_id.and_then(|it| self.claimant(it, *last_input, players)) {
            players.send_to(worker, index, env);
        }
    }

    /// Takes in a player whom [`Arrivals::send_player`] has sent.
    pub fn adopt(&mut self, client_id: u64, index: ClientIndex) {
        self.searching.insert(client_id, index);
    }

    /// The searching player who gets the avatar of `client_id`, and the input that they go on from.
    fn claimant<G: Game>(
        &self,
        client_id: u64,
        last_input: Option<u64>,
        players: &mut Players<G>,
    ) -> Option<(ClientIndex, Option<InputNumber>)> {
        let index = *self.searching.get(&client_id)?;
        match searching(players, client_id, index)?.purpose()? {
            Purpose::Redirect => Some((index, Some(InputNumber(last_input?)))),
            Purpose::Join | Purpose::Failover => Some((index, None)),
        }
    }

    /// Takes an entity in with the coming step.
    pub fn admit<G: Game>(
        &mut self,
        Migration { entity, last_input }: Migration<G::Entity>,
        shard: &mut Shard<G>,
        env: &mut Env<G>,
    ) {
        self.avatars
            .extend(entity.client_id.map(|client_id| (Owner { client_id, avatar: entity.id }, last_input)));
        submit(shard, env.control, entity.id, Action::Arrive(Box::new(entity)));
    }

    /// Gives each avatar that has arrived to its player, or has it wait for them.
    pub fn after_step<G: Game>(&mut self, shard: &Shard<G>, players: &mut Players<G>, env: &mut Env<G>) {
        while let Some((owner, last_input)) = self.avatars.pop() {
            let slot = shard.store().find_owned(owner.avatar).expect("the step has stored what arrived");
            match self.claimant(owner.client_id, last_input, players) {
                Some((index, input)) => {
                    players.transition(index, Transition::Arrived(slot, input), shard, env)
                }
                None => {
                    let grace = env.settings.rejoin_grace.unwrap_or_default().max(FAILOVER_WAIT);
                    let deadline =
                        shard.tick() + (grace * env.settings.genesis.setup.tick_hz.into()).as_secs();
                    players.avatars.announce(AvatarChange::Unclaimed(owner, deadline), env.exchange);
                    tell_avatar(owner.avatar, Session::Disconnected, env);
                }
            }
        }
    }
}

fn refuse<G: Game>(
    index: ClientIndex,
    text: &str,
    shard: &Shard<G>,
    players: &mut Players<G>,
    env: &mut Env<G>,
) {
    env.counters.refused += 1;
    players.transition(index, Transition::Close(Some((FarewellReason::Refused, text))), shard, env);
}
