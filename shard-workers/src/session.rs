//! One player's connection. It is one value with one owner, and moves between workers with its avatar.

mod congestion;
mod jitter;
mod pacing;
mod passport;

use std::time::Duration;

pub use jitter::JitterBuffer;
pub use pacing::Pacing;
pub use passport::{Issuer, Passport, Purpose};
use tickmesh_aoi::{InputNumber, View, read_inputs};
use tickmesh_pmd::Flow;
use tickmesh_sim::engine::{Rewind, Slot, SpentToken};
use tickmesh_sim::{EntityId, Game, Join, Tick};
use tickmesh_wire::bits::BitReader;
use tickmesh_wire::cache::prefetch;
use tickmesh_wire::{ClientIndex, Hello, Link, Rates, Sequence};

use crate::worker::Suspicion;
use crate::{Counters, Label, Settings};

/// How far a session has come.
pub enum Standing {
    /// Its hello is accepted, and it has no avatar yet. It may be taking over that of an earlier session.
    Arriving { join: Box<Join>, replaces: Option<ClientIndex> },
    /// Its avatar is in this slot of its worker's store.
    Seated(Slot),
    /// Its avatar may be on another node.
    Waiting,
    /// Its avatar has gone to another node, and it has messages left to send.
    Parting,
}

/// Not `Clone`, so that no two cores can seal with one nonce.
///
/// The fields are in the order of who reads them, so that each phase of a tick loads few cache lines.
#[repr(C, align(64))]
pub struct Session<G: Game> {
    pub intent: Intent<G::Input>,
    pub pacing: Pacing,
    pub link: Link,
    /// The way back to the client, as its last authentic packet came.
    pub flow: Flow,
    /// Whether the client has shown, by sending data, that it has the welcome.
    pub playing: bool,
    newest_data: Sequence,
    pub standing: Standing,
    pub interpolation: Duration,
    /// Entities in the last snapshot's view.
    pub visible: u32,
    pub view: View<G::Entity>,
    pub client_id: u64,
    pub suspicion: Suspicion<G::Entity>,
    /// Whether the client left before it had taken over the session that it replaces.
    pub has_left: bool,
    /// The link's counts of dropped messages, as far as they have been added to a worker's.
    counted_drops: (u64, u64),
    /// What the client last asked for, to be granted anew when the limits change.
    pub wishes: Rates,
    pub label: Label,
    pub passport: Option<Box<Passport>>,
    /// The backend's token that it came with, until that has given it an avatar.
    pub token: Option<SpentToken>,
    /// The first tick in which it may get a new avatar.
    pub joins_from: Tick,
}

/// All that a step reads of a session.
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
    pub inputs: JitterBuffer<I>,
}

impl<I> Intent<I> {
    /// Starts loading all but the waiting inputs.
    #[inline]
    pub fn prefetch_head(&self) {
        prefetch(&self.avatar);
    }
}

impl<G: Game> Session<G> {
    pub fn new(
        link: Link,
        flow: Flow,
        join: Box<Join>,
        replaces: Option<ClientIndex>,
        hello: &Hello,
        settings: &Settings,
    ) -> Self {
        let interpolation_ms = u32::from(hello.interpolation_ms).min(settings.max_interpolation_ms);
        Self {
            intent: Intent {
                avatar: EntityId::default(),
                // Only `max_rewind_ms` limits the inputs that a client brings from another node.
                credible_delay: Rewind(u16::MAX),
                has_mail: false,
                backlogged: false,
                told_backlogged: false,
                inputs: JitterBuffer::new(settings.genesis.setup.tick_hz),
            },
            pacing: Pacing::new(hello.rates, settings),
            link,
            flow,
            playing: false,
            newest_data: Sequence(0),
            suspicion: Suspicion::NONE,
            has_left: false,
            client_id: join.client_id,
            wishes: hello.rates,
            label: Label::of(&join),
            passport: None,
            token: None,
            joins_from: Tick(0),
            standing: Standing::Arriving { join, replaces },
            interpolation: Duration::from_millis(interpolation_ms.into()),
            visible: 0,
            view: View::new(hello.audit),
            counted_drops: (0, 0),
        }
    }

    /// Starts loading what opening a datagram needs.
    #[inline]
    pub fn prefetch_for_opening(&self) {
        self.intent.prefetch_head();
        self.pacing.prefetch_for_inputs();
        prefetch(&self.link);
        prefetch(&self.playing);
    }

    /// Starts loading what a snapshot needs.
    #[inline]
    pub fn prefetch_for_serving(&self) {
        self.intent.prefetch_head();
        prefetch(&self.pacing);
        prefetch(&self.link);
        prefetch(&self.playing);
        prefetch(&self.view);
    }

    pub fn index(&self) -> ClientIndex {
        self.link.client_index()
    }

    pub fn slot(&self) -> Option<Slot> {
        if let Standing::Seated(slot) = self.standing { Some(slot) } else { None }
    }

    /// Takes the body of a data packet that came at `now`, during `tick`. Returns the check in it, if that
    /// can still be judged.
    #[inline]
    pub fn take_inputs<'a>(
        &mut self,
        now: Duration,
        tick: Tick,
        sequence: Sequence,
        body: &'a [u8],
        counters: &mut Counters,
    ) -> Option<BitReader<'a>> {
        self.newest_data = self.newest_data.max(sequence);
        (self.playing, self.intent.has_mail) = (true, self.link.has_mail());
        if body.is_empty() {
            return None;
        }
        if let (Standing::Waiting | Standing::Parting, Some(passport)) = (&self.standing, &mut self.passport)
        {
            if sequence == self.newest_data {
                body.clone_into(&mut passport.early_inputs);
            }
            self.link.acknowledge(sequence);
            return None;
        }
        if !self.pacing.admits_inputs(now) {
            counters.over_command_rate += 1;
            return None;
        }
        let inputs = &mut self.intent.inputs;
        let read = read_inputs(body, inputs.newest(), tick, |number, input| {
            inputs.insert(number, input, tick, counters)
        });
        let check = read.inspect_err(|_| counters.bad_payload += 1).ok()?;
        self.link.acknowledge(sequence);
        check.filter(|_| sequence == self.newest_data)
    }

    /// Goes on from another node's session, which had `applied` an input last, with the `body` that came meanwhile.
    pub fn resume(&mut self, applied: InputNumber, body: &[u8], tick: Tick, counters: &mut Counters) {
        let inputs = &mut self.intent.inputs;
        inputs.resume(applied);
        let read =
            read_inputs(body, applied, tick, |number, input| inputs.insert(number, input, tick, counters));
        counters.bad_payload += u64::from(read.is_err());
        self.playing = true;
    }

    /// Adds the messages that the link has dropped since the last call.
    pub fn count_message_drops(&mut self, counters: &mut Counters) {
        let stats = self.link.message_stats();
        let now = (stats.unreliable_unsent + stats.unreliable_discarded, stats.reliable_oversized);
        let before = std::mem::replace(&mut self.counted_drops, now);
        counters.message_unreliable += now.0 - before.0;
        counters.message_oversized += now.1 - before.1;
    }
}
