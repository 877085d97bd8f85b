//! One worker's players, and every change in a player's life: join, take over, reclaim, migrate and leave.

mod avatars;
mod deferred;
mod leavers;
mod table;
mod unclaimed;

use tickmesh_aoi::{InputNumber, Replicator, Welcome};
use tickmesh_bits::BitBuffer;
use tickmesh_sim::engine::{Owner, Shard, Slot, SpentToken};
use tickmesh_sim::{Data, EntityId, Game, Session, Setup};
use tickmesh_wire::{ClientIndex, Delivery, FarewellReason, Link};

pub use self::avatars::{AvatarChange, Avatars};
pub use self::deferred::DeferredMessages;
pub use self::leavers::SETTLING_TICKS;
pub use self::table::{PlayerTable, Row};
pub use self::unclaimed::WITHOUT_DEADLINE;
use super::controlled::ControlInputs;
use super::player::{Player, State};
use crate::Counters;
use crate::app::Env;
use crate::endpoint::{Connection, Farewell};
use crate::exchange::Message;
use crate::mesh::Purpose;

/// What happens to a player.
#[derive(Clone, Copy, Debug)]
pub enum Transition<'a> {
    /// The game has made the avatar in this slot.
    Joined(Slot),
    /// The connection that the player replaces has the avatar in this slot.
    TakeOver(Slot),
    /// The connection that the player replaces has ended.
    NothingToReplace,
    /// The avatar in this slot has been waiting for the player.
    Reclaim(Slot),
    /// The other nodes must be asked for the avatar.
    Search,
    /// No node has an avatar for the player.
    NotFound,
    /// The avatar has come from another node. If the player followed it, that node last applied this input.
    Arrived(Slot, Option<InputNumber>),
    /// The avatar has gone to another node.
    Departed,
    /// The client has said that it is gone.
    Disconnected,
    /// The connection ends, and the avatar begins to leave in the next step.
    Leave(Option<Farewell<'a>>),
    /// The connection ends, and the caller deals with the avatar.
    Close(Option<Farewell<'a>>),
}

/// Has the next step tell this worker's `avatar` of a `change`, on whichever worker owns it by then.
pub fn tell_avatar<G: Game>(avatar: EntityId, change: Session, env: &mut Env<G>) {
    env.exchange.send(env.worker(), Message::Session(avatar, change));
}

pub struct Players<G: Game> {
    pub table: PlayerTable<G>,
    /// The avatars that have no player.
    pub avatars: Avatars,
    pub deferred: DeferredMessages,
    pub controls: ControlInputs<G::Input>,
    /// Those who are joining or replacing. The list may still name some who no longer are.
    pub newcomers: Vec<ClientIndex>,
    /// Those whose connections have ended, and whose avatars have yet to begin to leave.
    pub leaving: Vec<(Box<Connection>, Box<Player<G>>)>,
    /// Those whom [`Players::kick_listed`] sends away.
    pub to_kick: Vec<(ClientIndex, FarewellReason)>,
    /// Those whose clients have accepted a redirect in this step, with its number.
    pub ready: Vec<(ClientIndex, u8)>,
    /// On a node of a mesh, those who have just joined, and so have no failover token yet.
    pub without_failover: Vec<ClientIndex>,
    /// The tokens that have given their players an avatar in this step.
    pub spent_tokens: Vec<SpentToken>,
    /// Those who have come with their avatars in this exchange.
    moved_in: Vec<ClientIndex>,
    pub scratch: BitBuffer,
}

impl<G: Game> Players<G> {
    pub fn new(indices: usize, capacity: usize) -> Self {
        Self {
            table: PlayerTable::new(indices, capacity),
            avatars: Avatars::default(),
            deferred: DeferredMessages::new(capacity),
            controls: ControlInputs::new(),
            newcomers: Vec::new(),
            leaving: Vec::new(),
            to_kick: Vec::new(),
            ready: Vec::new(),
            without_failover: Vec::new(),
            spent_tokens: Vec::new(),
            moved_in: Vec::with_capacity(capacity),
            scratch: BitBuffer::with_capacity(2_048),
        }
    }

    /// The whole state machine of a player.
    pub fn transition(
        &mut self,
        index: ClientIndex,
        transition: Transition,
        shard: &Shard<G>,
        env: &mut Env<G>,
    ) {
        let player = &mut self.table[index];
        match (player.state, transition) {
            (State::Joining(_), Transition::Joined(slot)) => {
                env.counters.joins += 1;
                self.connect(index, slot, shard, env);
            }
            (State::Replacing(old), Transition::TakeOver(slot)) => {
                env.counters.takeovers += 1;
                self.transition(old, Transition::Close(Some((FarewellReason::Replaced, ""))), shard, env);
                self.connect(index, slot, shard, env);
            }
            // Within two exchanges, the old connection's worker says that its avatar is leaving.
            (State::Replacing(_), Transition::NothingToReplace) => {
                player.state = State::Joining(shard.tick() + 2)
            }
            (State::Joining(_), Transition::Reclaim(slot))
            | (State::Searching, Transition::Arrived(slot, None)) => {
                env.counters.avatars_reclaimed += 1;
                self.avatars.stop_waiting(shard.store().record(slot).id, env.exchange);
                self.connect(index, slot, shard, env);
            }
            (State::Joining(_), Transition::Search) => {
                (player.state, player.migration().since) = (State::Searching, env.now());
                self.welcome(index, shard, env);
            }
            (State::Searching, Transition::NotFound) => {
                (player.state, player.migration().is_cleared) = (State::Joining(shard.tick()), true);
                self.list_newcomer(index);
            }
            (State::Searching, Transition::Arrived(slot, Some(last_input))) => {
                player.resume(last_input, shard.tick(), env.counters);
                self.play(index, slot, shard);
            }
            (State::Playing(_), Transition::Departed) => {
                let mut player = self.remove(index, env);
                (player.state, player.has_left, player.migration().since) = (State::Parting, true, env.now());
                self.table.insert(index, player);
            }
            (state, Transition::Disconnected) => {
                env.counters.disconnects += u64::from(!std::mem::replace(&mut player.has_left, true));
                // The gate already counts a replaced connection as gone, so this player must stay to end it.
                if !matches!(state, State::Replacing(_)) {
                    self.transition(index, Transition::Leave(None), shard, env);
                }
            }
            (state, Transition::Leave(farewell) | Transition::Close(farewell)) => {
                let (player, connection) = (self.remove(index, env), env.endpoint.close(index, farewell));
                if matches!((state, transition), (State::Playing(_), Transition::Leave(_))) {
                    self.leaving.push((connection, player));
                }
            }
            (state, transition) => unreachable!("{transition:?} cannot happen to a player who is {state:?}"),
        }
    }

    /// Gives a new client the avatar in `slot`.
    fn connect(&mut self, index: ClientIndex, slot: Slot, shard: &Shard<G>, env: &mut Env<G>) {
        self.play(index, slot, shard);
        self.welcome(index, shard, env);
        tell_avatar(shard.store().record(slot).id, Session::Connected, env);
    }

    /// Gives a player the avatar in `slot`.
    fn play(&mut self, index: ClientIndex, slot: Slot, shard: &Shard<G>) {
        let (mut player, record) = (self.table.remove(index), shard.store().record(slot));
        (player.intent.avatar, player.intent.told_backlogged) = (record.id, record.vitals.backlogged);
        (player.state, player.join, player.load) = (State::Playing(slot), None, None);
        self.spent_tokens.extend(player.token.take());
        self.without_failover.extend((player.purpose() == Some(Purpose::Join)).then_some(index));
        self.table.insert(index, player);
    }

    fn remove(&mut self, index: ClientIndex, env: &mut Env<G>) -> Box<Player<G>> {
        if let Some(slot) = self.table[index].slot() {
            self.pass_deferred(slot, &mut env.endpoint.connections[index].link, env.counters);
        }
        self.table.remove(index)
    }

    fn list_newcomer(&mut self, index: ClientIndex) {
        if !self.newcomers.contains(&index) {
            self.newcomers.push(index);
        }
    }

    /// The entry of the newcomers' list at `place`, and that player's state if they are still here.
    pub fn newcomer(&self, place: usize) -> (ClientIndex, Option<State>) {
        let index = self.newcomers[place];
        (index, self.table.get(index).map(|player| player.state))
    }

    /// Moves a player and their connection to another worker.
    pub fn send_to(&mut self, worker: usize, index: ClientIndex, env: &mut Env<G>) {
        let (player, connection) = (self.remove(index, env), env.endpoint.connections.remove(index));
        env.send_connection(index, worker, Message::Player(connection, player));
    }

    /// Takes in what [`Players::send_to`] has sent.
    pub fn adopt(
        &mut self,
        connection: Box<Connection>,
        mut player: Box<Player<G>>,
        shard: &Shard<G>,
        env: &mut Env<G>,
    ) {
        let index = env.endpoint.adopt(connection);
        if let State::Playing(slot) = &mut player.state {
            *slot =
                shard.store().find(player.intent.avatar).expect("an avatar's handoff precedes its player");
            self.moved_in.push(index);
        } else {
            self.list_newcomer(index);
        }
        self.table.insert(index, player);
    }

    /// Once the shard is settled, points the views of those who have moved in at its slots.
    pub fn relocate_views(&mut self, replicator: &Replicator, shard: &Shard<G>) {
        for index in self.moved_in.drain(..) {
            // The client may have disconnected during the exchange.
            if let Some(player) = self.table.get_mut(index) {
                replicator.relocate(&mut player.view, shard.store());
            }
        }
    }

    pub fn kick_listed(&mut self, shard: &Shard<G>, env: &mut Env<G>) {
        while let Some((index, reason)) = self.to_kick.pop() {
            if self.table.get(index).is_some() {
                env.counters.kicks += 1;
                self.transition(index, Transition::Leave(Some((reason, ""))), shard, env);
            }
        }
    }

    /// Answers a hello, once there is an avatar to tell of. A client that follows a redirect has its avatar already.
    pub fn welcome(&mut self, index: ClientIndex, shard: &Shard<G>, env: &mut Env<G>) {
        let player = &self.table[index];
        if player.slot().is_some() || player.purpose() == Some(Purpose::Redirect) {
            let (setup, pace) = (Setup::clone(&env.settings.genesis.setup), player.pacing.told());
            self.scratch.clear();
            Welcome { setup, avatar: player.intent.avatar, tick: shard.tick(), pace }.pack(&mut self.scratch);
            env.endpoint.keep_alive(index);
            env.endpoint.welcome(index, self.scratch.bytes());
        }
    }

    /// Queues the reliable message that `write` makes. Returns whether there was room.
    pub fn send_reliable(&mut self, link: &mut Link, write: impl FnOnce(&mut BitBuffer)) -> bool {
        self.scratch.clear();
        write(&mut self.scratch);
        link.send_message(Delivery::Reliable, self.scratch.bytes()).is_ok()
    }

    /// Moves the deferred messages for the avatar in `slot` into its `link`, which counts what it has no room for.
    #[inline]
    pub fn pass_deferred(&mut self, slot: Slot, link: &mut Link, counters: &mut Counters) {
        self.deferred.take(slot, |message| {
            counters.messages_sent += u64::from(link.send_message(Delivery::Unreliable, message).is_ok());
        });
    }

    pub fn list_owners(&self, shard: &Shard<G>, owners: &mut Vec<Owner>) {
        let playing = self.table.rows().iter().map(|row| &self.table[row.index]);
        owners.extend(playing.chain(self.leaving.iter().map(|(_, player)| &**player)).map(Player::owner));
        let Avatars { unclaimed, leavers } = &self.avatars;
        let is_here = |owner: &Owner| shard.store().find_owned(owner.avatar).is_some();
        owners.extend(unclaimed.owners().chain(leavers.owners()).filter(is_here));
    }
}
