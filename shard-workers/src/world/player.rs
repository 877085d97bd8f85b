//! One player in the shared world. It has one owner, and moves between workers with its connection and its avatar.

mod congestion;
mod jitter;
mod pacing;

use tickmesh_aoi::{InputNumber, View, read_inputs};
use tickmesh_bits::BitReader;
use tickmesh_sim::engine::{Owner, Rewind, Slot, SpentToken};
use tickmesh_sim::{EntityId, Game, Join, Tick};
use tickmesh_wire::{ClientIndex, Hello, Link, Sequence};

use self::jitter::JitterBuffer;
use self::pacing::Pacing;
use super::desync::DesyncState;
use super::loads::Load;
use super::mesh::MigrationState;
use crate::endpoint::Data;
use crate::mesh::Purpose;
use crate::{Counters, Settings};

/// How far a player has come. Only [`Players::transition`](super::Players::transition) changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The player's hello is accepted, and they take over the avatar of this earlier connection.
    Replacing(ClientIndex),
    /// The player gets an avatar that waits for them, or from this tick on a new one.
    Joining(Tick),
    /// The avatar may be on another node.
    Searching,
    /// The avatar is in this slot of the worker's store.
    Playing(Slot),
    /// The avatar has gone to another node, and messages are left to send.
    Parting,
}

/// The fields are in the order of who reads them, so that each phase of a tick loads few cache lines.
#[repr(C, align(64))]
pub struct Player<G: Game> {
    pub intent: Intent<G::Input>,
    pub state: State,
    /// Whether the client has shown, by sending data, that it has the welcome.
    pub is_welcomed: bool,
    /// Whether the client has disconnected, or its avatar has gone to another node.
    pub has_left: bool,
    /// Entities in the last snapshot's view.
    pub visible: u32,
    newest_data: Sequence,
    pub pacing: Pacing,
    pub view: View<G::Entity>,
    pub client_id: u64,
    pub desync: DesyncState<G::Entity>,
    /// What the token said, until the player has an avatar.
    pub join: Option<Box<Join>>,
    /// Until then too, if the game's storage must load a character.
    pub load: Option<Box<Load<G::Entity>>>,
    /// The backend's token, until it has given the player an avatar.
    pub token: Option<SpentToken>,
    /// On a node of a mesh.
    pub migration: Option<Box<MigrationState>>,
}

/// All that a step reads of a player.
#[repr(C)]
pub struct Intent<I> {
    pub avatar: EntityId,
    /// The most delay that the client can truly have had.
    pub credible_delay: Rewind,
    /// Whether messages may be waiting in the link.
    pub has_mail: bool,
    /// Whether reliable messages to the client are piling up, and what the game was last told of that.
    pub backlogged: bool,
    pub told_backlogged: bool,
    /// Whether the game was last told that the player is silent.
    pub told_silent: bool,
    /// Whether the avatar goes to another node in the next step, together with what it controls.
    pub is_departing: bool,
    /// By how many inputs what the player controls is behind the avatar.
    pub controlled_lag: u8,
    pub inputs: JitterBuffer<I>,
}

impl<G: Game> Player<G> {
    pub fn new(
        join: Box<Join>,
        hello: &Hello,
        replaces: Option<ClientIndex>,
        token: Option<SpentToken>,
        settings: &Settings,
    ) -> Self {
        Self {
            intent: Intent {
                avatar: EntityId::default(),
                // Only `max_rewind_ms` limits the inputs that a client brings from another node.
                credible_delay: Rewind(u16::MAX),
                has_mail: false,
                backlogged: false,
                told_backlogged: false,
                told_silent: false,
                is_departing: false,
                controlled_lag: 0,
                inputs: JitterBuffer::new(settings.genesis.setup.tick_hz),
            },
            state: replaces.map_or(State::Joining(Tick(0)), State::Replacing),
            is_welcomed: false,
            has_left: false,
            visible: 0,
            newest_data: Sequence(0),
            pacing: Pacing::new(hello, settings),
            view: View::new(hello.audit),
            client_id: join.client_id,
            desync: DesyncState::NONE,
            join: Some(join),
            load: None,
            token,
            migration: None,
        }
    }

    #[inline]
    pub fn slot(&self) -> Option<Slot> {
        if let State::Playing(slot) = self.state { Some(slot) } else { None }
    }

    pub fn owner(&self) -> Owner {
        Owner { client_id: self.client_id, avatar: self.intent.avatar }
    }

    /// Why the client has connected to this node of a mesh. `None` until the mesh has looked at the player.
    pub fn purpose(&self) -> Option<Purpose> {
        self.migration.as_ref().map(|migration| migration.purpose)
    }

    /// On a node of a mesh, the player's state of migration.
    pub fn migration(&mut self) -> &mut MigrationState {
        let purpose = || self.join.as_deref().map_or(Purpose::Join, Purpose::of);
        self.migration.get_or_insert_with(|| MigrationState::new(purpose()))
    }

    /// Takes a data packet that came during `tick`. Returns the check in it, if that can still be judged.
    #[inline]
    pub fn take_inputs<'a>(
        &mut self,
        Data { arrived, sequence, body, .. }: Data<'a>,
        link: &mut Link,
        tick: Tick,
        counters: &mut Counters,
    ) -> Option<BitReader<'a>> {
        self.newest_data = self.newest_data.max(sequence);
        (self.is_welcomed, self.intent.has_mail) = (true, link.has_mail());
        if body.is_empty() {
            return None;
        }
        if let State::Searching | State::Parting = self.state {
            if sequence == self.newest_data {
                body.clone_into(&mut self.migration().early_inputs);
            }
            link.acknowledge(sequence);
            return None;
        }
        if !self.pacing.admits_inputs(arrived) {
            counters.over_command_rate += 1;
            return None;
        }
        let inputs = &mut self.intent.inputs;
        let read = read_inputs(body, inputs.complete(), tick, |number, input| {
            inputs.insert(number, input, tick, counters)
        });
        let check = read.inspect_err(|_| counters.bad_payload += 1).ok()?;
        link.acknowledge(sequence);
        check.filter(|_| sequence == self.newest_data)
    }

    /// Goes on from another node, which had `applied` an input last, with the inputs that came meanwhile.
    pub fn resume(&mut self, applied: InputNumber, tick: Tick, counters: &mut Counters) {
        let (body, inputs) = (std::mem::take(&mut self.migration().early_inputs), &mut self.intent.inputs);
        inputs.resume(applied);
        let read =
            read_inputs(&body, applied, tick, |number, input| inputs.insert(number, input, tick, counters));
        counters.bad_payload += u64::from(read.is_err());
        self.is_welcomed = true;
    }
}
