//! How a newcomer gets an avatar: from the connection that they replace, as one that waits for them, or from the game.

use siphasher::sip::SipHasher13;
use tickmesh_sim::engine::{Action, Shard};
use tickmesh_sim::{EntityId, Game};
use tickmesh_wire::{ClientIndex, FarewellReason};

use super::commands::submit;
use super::loads::Load;
use super::mesh::notify;
use super::player::State;
use super::players::{Players, Transition};
use crate::app::Env;
use crate::exchange::Message;
use crate::mesh::LocalEvent;

/// Gives each player who replaces a connection that connection's avatar, or sends them to its worker.
pub fn take_over_avatars<G: Game>(players: &mut Players<G>, shard: &Shard<G>, env: &mut Env<G>) {
    for place in 0..players.newcomers.len() {
        let (index, Some(State::Replacing(old))) = players.newcomer(place) else { continue };
        take_over(index, old, players, shard, env);
        if players.table.get(index).is_some_and(|it| it.has_left && !matches!(it.state, State::Replacing(_)))
        {
            players.transition(index, Transition::Leave(None), shard, env);
        }
    }
}

fn take_over<G: Game>(
    index: ClientIndex,
    old: ClientIndex,
    players: &mut Players<G>,
    shard: &Shard<G>,
    env: &mut Env<G>,
) {
    let (here, client_id) = (players.table.get(old), players.table[index].client_id);
    // The old index may have gone to another client meanwhile.
    let state = here.filter(|it| it.client_id == client_id && old != index).map(|it| it.state);
    let is_pending = env.endpoint.acceptor.as_ref().is_some_and(|acceptor| acceptor.is_pending(old));
    match (state, env.endpoint.io.owner(old)) {
        (Some(State::Playing(slot)), _) => players.transition(index, Transition::TakeOver(slot), shard, env),
        (Some(State::Searching | State::Parting), _) => {
            players.transition(old, Transition::Close(None), shard, env)
        }
        // The old player is still getting an avatar.
        (Some(State::Replacing(_) | State::Joining(_)), _) => {}
        (None, Some(owner)) if owner != env.worker() => players.send_to(owner, index, env),
        // The old player is on the way here.
        (None, Some(_)) if here.is_none() && !is_pending => {}
        (None, _) => players.transition(index, Transition::NothingToReplace, shard, env),
    }
}

/// Gives each joining player the avatar that waits for them, or sends them on to look at the next worker.
pub fn reclaim_avatars<G: Game>(players: &mut Players<G>, shard: &Shard<G>, env: &mut Env<G>) {
    for place in 0..players.newcomers.len() {
        let (index, Some(State::Joining(_))) = players.newcomer(place) else { continue };
        let Some(avatar) = players.avatars.unclaimed.avatar_of(players.table[index].client_id) else {
            continue;
        };
        match shard.store().find_owned(avatar) {
            Some(slot) => players.transition(index, Transition::Reclaim(slot), shard, env),
            None => players.send_to((env.worker() + 1) % env.exchange.workers(), index, env),
        }
    }
}

/// Asks the game for the avatars of those whose accounts are free to join, and whose characters are loaded.
pub fn submit_joins<G: Game>(
    players: &mut Players<G>,
    shard: &mut Shard<G>,
    ids: &SipHasher13,
    env: &mut Env<G>,
) {
    for place in 0..players.newcomers.len() {
        let (index, Some(State::Joining(from))) = players.newcomer(place) else { continue };
        let (player, leavers) = (&mut players.table[index], &players.avatars.leavers);
        let join = player.join.as_deref().expect("a player is joined once");
        if shard.tick() < from || env.is_closing {
            continue;
        }
        let loaded = match env.settings.needs_load.map(|needs_load| needs_load(join)) {
            Some(true) => {
                let load =
                    player.load.get_or_insert_with(|| Load::new(env.now() + env.settings.load_timeout));
                load.poll(join, !leavers.blocks(join.client_id), env)
            }
            Some(false) => (!leavers.is_settling(join.client_id)).then_some(Ok(None)),
            // The token may hold the account's last save.
            None => (!leavers.blocks(join.client_id)).then_some(Ok(None)),
        };
        let loaded = match loaded {
            None => continue,
            Some(Ok(loaded)) => loaded,
            Some(Err(reason)) => {
                env.counters.loads_failed += 1;
                players.transition(
                    index,
                    Transition::Close(Some((FarewellReason::Refused, &reason))),
                    shard,
                    env,
                );
                continue;
            }
        };
        // A client is told its id, so the id must give away nothing of the world's seed.
        let cause = [shard.tick().0, player.client_id, index.0.into()].map(u64::to_le_bytes);
        player.intent.avatar = EntityId(ids.hash(cause.as_flattened()));
        if let Some(mut state) = loaded {
            // The log must hold exactly what `join` gets.
            shard.rules().conform(&mut state);
            submit(shard, env.control, player.intent.avatar, Action::Load(state));
        }
        let join = player.join.take().expect("a player is joined once");
        submit(shard, env.control, player.intent.avatar, Action::Join(join));
        // What `join` spawns stands even if it refuses, so the token is spent either way.
        players.spent_tokens.extend(player.token.take());
    }
}

/// After the step, welcomes or refuses those for whom the game was asked, and keeps the other newcomers connected.
pub fn finish_joins<G: Game>(
    players: &mut Players<G>,
    shard: &mut Shard<G>,
    is_meshed: bool,
    env: &mut Env<G>,
) {
    let refusals = std::mem::take(&mut shard.output().0.refusals);
    for place in 0..players.newcomers.len() {
        let (index, Some(State::Joining(_))) = players.newcomer(place) else { continue };
        let (owner, was_submitted) = (players.table[index].owner(), players.table[index].join.is_none());
        if !was_submitted {
            if !env.endpoint.keep_alive(index) {
                env.counters.timeouts += 1;
                players.transition(index, Transition::Close(None), shard, env);
            }
        } else if let Some(slot) = shard.store().find(owner.avatar) {
            if is_meshed {
                notify(env, LocalEvent::Joined(owner));
            } else {
                env.exchange.send(0, Message::Joined(owner));
            }
            players.transition(index, Transition::Joined(slot), shard, env);
        } else {
            let reason = refusals.iter().find(|(id, _)| *id == owner.avatar).map_or("", |(_, reason)| reason);
            env.counters.refused += 1;
            players.transition(index, Transition::Close(Some((FarewellReason::Refused, reason))), shard, env);
        }
    }
    let is_new = |state| matches!(state, State::Replacing(_) | State::Joining(_));
    players.newcomers.retain(|&index| players.table.get(index).is_some_and(|player| is_new(player.state)));
}
