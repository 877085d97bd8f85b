//! Turning what players have sent, and their leaving, into the commands of a step.

use tickmesh_aoi::{Downstream, Upstream};
use tickmesh_bits::BitBuffer;
use tickmesh_bits::cache::{LOOKAHEAD, prefetch};
use tickmesh_sim::engine::{
    Action, Command, Owner, Payload, Pending, PendingChange, Rewind, Role, Shard, Slot,
};
use tickmesh_sim::{Audience, EntityId, Game, Session, Tick};
use tickmesh_wire::{ClientIndex, FarewellReason, Rates};

use super::controlled;
use super::mesh::find_ours;
use super::player::Player;
use super::players::{AvatarChange, Players, Row, SETTLING_TICKS, Transition, WITHOUT_DEADLINE, tell_avatar};
use super::shard::Region;
use crate::app::Env;
use crate::control::Control;
use crate::exchange::Message;

/// Messages taken from one client in one tick. The rest wait, and in the end hold the client back.
const MESSAGES_PER_TICK: usize = 8;

/// The way into the shard, so that the log holds exactly what was applied.
pub fn submit<G: Game>(shard: &mut Shard<G>, control: &mut Control<G>, entity: EntityId, action: Action<G>) {
    let command = Command { entity, action };
    log(control, &command);
    assert!(shard.command(command).is_ok(), "a command goes to the worker that owns its entity");
}

/// Like [`submit`], for a caller that knows the entity's slot.
#[inline]
fn submit_at<G: Game>(shard: &mut Shard<G>, control: &mut Control<G>, slot: Slot, command: Command<G>) {
    log(control, &command);
    shard.command_at(slot, command.action);
}

#[inline]
fn log<G: Game>(control: &mut Control<G>, command: &Command<G>) {
    if let Some(log) = control.command_log() {
        command.pack(log);
        log.align();
    }
}

/// Submits those of the `queued` commands that are for this worker.
pub fn submit_queued<G: Game>(
    queued: &mut Vec<(EntityId, Action<G>)>,
    shard: &mut Shard<G>,
    env: &mut Env<G>,
) {
    for (entity, action) in queued.drain(..) {
        let spawns = matches!(action, Action::Put(_)) && shard.store().find(entity).is_none();
        if spawns || find_ours(shard, entity).is_some() {
            submit(shard, env.control, entity, action);
        }
    }
}

/// Submits one input for every avatar in play, and the messages of its player.
pub fn submit_inputs<G: Game>(players: &mut Players<G>, region: &mut Region<G>, env: &mut Env<G>) {
    let (genesis, tick) = (&env.settings.genesis, region.shard.tick());
    let longest = u64::from(genesis.max_rewind_ms) * u64::from(genesis.setup.tick_hz);
    let longest = Rewind((longest * u64::from(Rewind::PER_TICK) / 1000) as u16);
    players.controls.submit(longest, &mut region.shard, env);
    for place in 0..players.table.rows().len() {
        if let Some(later) = players.table.rows().get(place + LOOKAHEAD) {
            prefetch(&players.table[later.index].intent);
        }
        let Row { index, slot, .. } = players.table.rows()[place];
        let intent = &mut players.table[index].intent;
        if intent.is_departing {
            // What the player controls has yet to get the last input, so this one waits for the next node.
            players.ready.push((index, players.table[index].migration().redirect));
            continue;
        }
        let applied = intent.inputs.last_applied();
        let (entity, (input, rewind)) =
            (intent.avatar, intent.inputs.take(tick, intent.credible_delay, longest, env.counters).clone());
        intent.controlled_lag = 0;
        if let Some(record) = controlled::find(&region.shard, slot) {
            controlled::forward(entity, record, (&input, rewind), region, env);
            intent.controlled_lag = (intent.inputs.last_applied().0 - applied.0).min(u8::MAX.into()) as u8;
        }
        let shard = &mut region.shard;
        submit_at(shard, env.control, slot, Command { entity, action: Action::Input(input, rewind) });
        if std::mem::replace(&mut intent.told_silent, intent.inputs.is_silent) != intent.inputs.is_silent {
            tell_avatar(entity, if intent.told_silent { Session::Silent } else { Session::Resumed }, env);
        }
        if std::mem::replace(&mut intent.told_backlogged, intent.backlogged) != intent.backlogged {
            submit(shard, env.control, entity, Action::Backlogged(intent.backlogged));
        }
        if intent.has_mail {
            take_messages(index, players, shard, env);
        }
    }
}

fn take_messages<G: Game>(
    index: ClientIndex,
    players: &mut Players<G>,
    shard: &mut Shard<G>,
    env: &mut Env<G>,
) {
    let player = &mut players.table[index];
    for _ in 0..MESSAGES_PER_TICK {
        let Some((_, bytes)) = env.endpoint.connections[index].link.poll_message() else {
            player.intent.has_mail = false;
            return;
        };
        match Upstream::<G>::read(bytes) {
            Ok(Upstream::Ready(number)) if player.migration.is_some() => players.ready.push((index, number)),
            Ok(message) => take_message(message, player, shard, env),
            Err(_) => env.counters.bad_payload += 1,
        }
        if player.desync.is_over(env.settings.max_desyncs) {
            return players.to_kick.push((index, FarewellReason::Desynced));
        }
    }
}

fn take_message<G: Game>(
    message: Upstream<G>,
    player: &mut Player<G>,
    shard: &mut Shard<G>,
    env: &mut Env<G>,
) {
    match message {
        Upstream::Message(message) => {
            env.counters.messages_received += 1;
            submit(shard, env.control, player.intent.avatar, Action::Message(message));
        }
        Upstream::Rates(bytes_per_s, update_hz, command_hz) => {
            player.pacing.grant(Rates { bytes_per_s, update_hz, command_hz }, env.settings);
        }
        Upstream::Interest(interest) => player.view.set_interest(interest),
        Upstream::StateDump(dump) => match player.desync.close(player.client_id, *dump) {
            Some(desync) => env.control.report().desyncs.push(desync),
            None => env.counters.bad_payload += 1,
        },
        Upstream::Ready(_) => env.counters.bad_payload += 1,
    }
}

/// Has the avatars begin to leave whose players have gone, or have not come in time.
pub fn begin_leaves<G: Game>(players: &mut Players<G>, shard: &mut Shard<G>, env: &mut Env<G>) {
    let (avatars, tick) = (&mut players.avatars, shard.tick() + 1);
    avatars.leavers.unblock(env.control.progress.stored());
    // A world that outlives the process keeps its avatars for the next run.
    let avatars_stay = env.is_closing && env.settings.rejoin_grace.is_some_and(|grace| !grace.is_zero());
    let deadline = if env.is_closing && !avatars_stay { Tick::NEVER } else { tick };
    let is_here = |owner: &Owner| shard.store().find_owned(owner.avatar).is_some();
    let outlives_session = |shard: &Shard<G>, avatar| {
        let state = shard.store().find(avatar).map(|slot| &shard.store().record(slot).state);
        deadline != Tick::NEVER && state.is_some_and(|state| shard.rules().game.outlives_session(state))
    };
    let changed = shard.store().touched().iter().take_while(|_| avatars.unclaimed.has_bodies());
    let bodies = changed.map(|&slot| shard.store().record(slot)).filter(|record| record.role != Role::Thing);
    let released = bodies
        .filter_map(|it| avatars.unclaimed.body(it.id))
        .filter(|it| !outlives_session(shard, it.avatar));
    let mut due: Vec<_> = avatars.unclaimed.due(deadline).chain(released).filter(is_here).collect();
    due.sort_unstable_by_key(|owner| owner.avatar);
    due.dedup();
    for owner in due {
        if outlives_session(shard, owner.avatar) {
            avatars.announce(AvatarChange::Unclaimed(owner, WITHOUT_DEADLINE), env.exchange);
            continue;
        }
        env.counters.avatars_abandoned += u64::from(avatars.unclaimed.body(owner.avatar).is_none());
        avatars.stop_waiting(owner.avatar, env.exchange);
        avatars.announce(AvatarChange::Leaving(owner, tick), env.exchange);
    }
    for (mut connection, mut player) in players.leaving.drain(..) {
        // What the client said last may have been acknowledged already, so the game must hear it.
        while let Some((_, bytes)) = connection.link.poll_message() {
            match Upstream::read(bytes) {
                Ok(Upstream::Ready(_)) => {}
                Ok(message) => take_message(message, &mut player, shard, env),
                Err(_) => env.counters.bad_payload += 1,
            }
        }
        tell_avatar(player.intent.avatar, Session::Disconnected, env);
        let change = if avatars_stay && !player.has_left {
            AvatarChange::Unclaimed(player.owner(), Tick::NEVER)
        } else if outlives_session(shard, player.intent.avatar) {
            AvatarChange::Unclaimed(player.owner(), WITHOUT_DEADLINE)
        } else {
            AvatarChange::Leaving(player.owner(), tick)
        };
        avatars.announce(change, env.exchange);
    }
}

/// Has the avatars leave whose effects have settled. In a mesh, that must be so up to the tick `mesh_settled` too.
pub fn submit_leaves<G: Game>(
    players: &mut Players<G>,
    shard: &mut Shard<G>,
    mesh_settled: Option<Tick>,
    env: &mut Env<G>,
) {
    let settled = (shard.tick() + 1).back(SETTLING_TICKS).min(mesh_settled.unwrap_or(Tick::NEVER));
    for avatar in players.avatars.leavers.due(shard, settled) {
        submit(shard, env.control, avatar, Action::Leave);
    }
}

/// After the step, blocks the account of each avatar that has gone, and sends its player away if they are here.
pub fn end_despawned<G: Game>(players: &mut Players<G>, shard: &mut Shard<G>, env: &mut Env<G>) {
    for place in 0..shard.store().removed().len() {
        let slot = shard.store().removed()[place];
        let (record, index) = (shard.store().record(slot), players.table.at(slot));
        if record.role == Role::Thing {
            continue;
        }
        let (avatar, avatars) = (record.id, &mut players.avatars);
        let playing = index.map(|index| players.table[index].client_id);
        if let Some(client_id) =
            playing.or(avatars.unclaimed.client_of(avatar)).or(avatars.leavers.client_of(avatar))
        {
            avatars.stop_waiting(avatar, env.exchange);
            avatars.announce(AvatarChange::Left(Owner { client_id, avatar }, shard.tick()), env.exchange);
            env.exchange.send(0, Message::Left(Owner { client_id, avatar }));
            env.control.report().pending.push(PendingChange::Put(Pending::Account(client_id)));
        }
        if let Some(index) = index {
            env.counters.kicks += 1;
            env.counters.message_bytes_abandoned += unsent_bytes(shard, avatar);
            let farewell = (FarewellReason::Refused, "the game removed this player");
            players.transition(index, Transition::Close(Some(farewell)), shard, env);
        }
    }
}

/// The size of this step's reliable messages for the player of `avatar`.
fn unsent_bytes<G: Game>(shard: &mut Shard<G>, avatar: EntityId) -> u64 {
    let mut bytes = BitBuffer::default();
    for outgoing in shard.output().0.messages.iter().filter(|it| it.audience == Audience::Player(avatar)) {
        if let Payload::Reliable(message) = &outgoing.content {
            Downstream::<G>::write_message(message, &mut bytes);
            bytes.align();
        }
    }
    bytes.bytes().len() as u64
}
