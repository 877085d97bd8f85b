//! One client's view.

use tickmesh_bits::cache::prefetch;
use tickmesh_sim::engine::{Slot, Store};
use tickmesh_sim::{EntityId, Fixed, State, Tick};

use super::Falloff;
use super::members::{Members, NEVER, each};
use super::private::Grants;
use super::renewals::{Key, LEVELS};
use super::replicas::Replicas;
use crate::Interest;
use crate::codec::own::Own;

/// What one client sees and has acknowledged. It moves between workers with its session.
#[derive(Debug)]
pub struct View<E> {
    pub(super) members: Members,
    pub(super) interest: Interest,
    pub(super) audited: bool,
    /// For each level from the second ring's on, the tick of its last turn.
    pub(super) turns: [Tick; LEVELS - 2],
    /// The next member of the far tier to be looked at, and when the first of its block was.
    pub(super) cursor: usize,
    pub(super) entered: Tick,
    pub(super) snapshots: u32,
    pub(super) refreshed: Tick,
    pub(super) next_refresh: Tick,
    /// How far the next search need go. Under the radius only in a crowd.
    pub(super) horizon: Fixed,
    pub(super) falloff: Falloff,
    /// Whether the budget held nothing back from the last snapshot, outside the far tier.
    pub(super) is_whole: bool,
    /// Whether `max_view` kept something out in the last search.
    pub(super) is_cut: bool,
    pub(super) lookahead: u16,
    pub(super) own: Own<E>,
    /// In a game that has fields with a tier.
    pub(super) grants: Option<Box<Grants<E>>>,
}

impl<E: State> View<E> {
    /// An empty view. An `audited` one's datagrams carry hashes, by which the client checks what it decoded.
    pub fn new(audited: bool) -> Self {
        Self {
            members: Members::new(),
            interest: Interest::default(),
            audited,
            turns: [NEVER; LEVELS - 2],
            cursor: 0,
            entered: NEVER,
            snapshots: 0,
            refreshed: NEVER,
            next_refresh: NEVER,
            horizon: Fixed::MAX,
            falloff: Falloff::default(),
            is_whole: true,
            is_cut: false,
            lookahead: 0,
            grants: None,
            own: Own::new(),
        }
    }

    /// Starts loading the lists that a snapshot reads. The processor follows longer lists by itself.
    #[inline]
    pub fn prefetch(&self) {
        let Members { blocks, keys, flights, .. } = &self.members;
        prefetch(&blocks[..blocks.len().min(16)]);
        prefetch(&keys[..keys.len().min(192)]);
        flights.prefetch();
    }

    /// Narrows the view, from the next snapshot on.
    pub fn set_interest(&mut self, interest: Interest) {
        (self.interest, self.next_refresh) = (interest, NEVER);
    }

    #[inline]
    pub(super) fn acknowledge(&mut self, sequences: impl Iterator<Item = u64>, replicas: &Replicas) {
        for sequence in sequences {
            self.own.acked = self.members.acknowledge(sequence, replicas).unwrap_or(self.own.acked);
        }
    }

    /// Finds the members again in the store of the worker that the view has moved to. That worker has its own anchors,
    /// so all are sent again but those that have rested for `long` ticks.
    pub(super) fn relocate(&mut self, store: &Store<E>, long: u64) {
        let resolved = self.members.resolved();
        for number in 0..self.members.blocks.len() {
            // Members that are being removed have no slot here. The first stands in, since it exists in any store.
            let present = self.members.blocks[number].present();
            each(number, !present).for_each(|member| self.members.keys[member] = Key::default());
            self.members.blocks[number].is_quiet = false;
            for member in each(number, present) {
                let found = store.find(self.members.details[member].id);
                self.members.keys[member] =
                    Key::new(found.unwrap_or(Slot(0)), self.members.keys[member].level());
                match found {
                    Some(slot) if store.record(slot).changed + long <= resolved.near.min(resolved.far) => {}
                    Some(_) => self.members.resend(member, true),
                    None => self.members.remove(member),
                }
            }
        }
    }

    /// Sends everything again as if it were new, and removes the `phantoms` that the client has in block `number`.
    pub(super) fn resync(&mut self, number: usize, phantoms: u64) {
        self.own.forget();
        self.members.respawn_all();
        self.members.disavow(number, phantoms);
    }

    /// The entities that the client should have.
    pub fn entities(&self) -> impl Iterator<Item = EntityId> {
        self.members.present().map(|member| self.members.details[member].id)
    }

    /// How many of its members were not at rest when they came into it.
    pub fn moving(&self) -> u32 {
        self.members
            .blocks
            .iter()
            .filter(|block| !block.is_still)
            .map(|block| block.present().count_ones())
            .sum()
    }

    /// The tick of its last snapshot.
    pub fn tick(&self) -> Tick {
        self.members.sent.inner
    }

    /// How many snapshots it has had. The count wraps.
    pub fn snapshots(&self) -> u32 {
        self.snapshots
    }

    /// The tick at which its members were last searched for.
    pub fn refreshed(&self) -> Tick {
        self.refreshed
    }

    /// Whether its last snapshot brought every member up to date at full detail.
    pub fn is_complete(&self) -> bool {
        !self.falloff.has_rings() && self.is_whole
    }

    /// The [`SnapshotBudget::lookahead`](super::SnapshotBudget::lookahead) of its last snapshot.
    pub fn lookahead(&self) -> u16 {
        self.lookahead
    }

    /// Whether `max_view` kept something out in the last search.
    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    /// What its client has asked to see.
    pub fn interest(&self) -> &Interest {
        &self.interest
    }

    /// Memory held, besides the value itself.
    pub fn heap_bytes(&self) -> usize {
        self.members.heap_bytes()
    }
}
