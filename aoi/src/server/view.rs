//! One client's view.

use tickmesh_sim::engine::{Slot, Store};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{EntityId, Fixed, State, Tick};
use tickmesh_wire::cache::prefetch;

use super::members::{Members, NEVER, bit, each};
use super::private::Grants;
use crate::Interest;

/// What one client sees and has acknowledged. It moves between workers with its session.
#[derive(Debug)]
pub struct View<E> {
    pub(super) members: Members,
    pub(super) interest: Interest,
    pub(super) audited: bool,
    /// The tick of the last snapshot.
    pub(super) previous: Tick,
    pub(super) snapshots: u32,
    pub(super) refreshed: Tick,
    pub(super) next_refresh: Tick,
    /// How far the next search need go. Under the radius only in a crowd.
    pub(super) horizon: Fixed,
    pub(super) ringed: bool,
    /// Whether the budget held anything back from the last snapshot.
    pub(super) was_short: bool,
    /// Whether `max_view` kept something out in the last search.
    pub(super) is_cut: bool,
    pub(super) lookahead: u16,
    pub(super) own: Own<E>,
    /// In a game that has fields with a tier.
    pub(super) grants: Option<Box<Grants<E>>>,
}

/// The avatar as last sent.
#[derive(Debug)]
pub(super) struct Own<E> {
    state: Option<E>,
    changed: Tick,
    cold_changed: Tick,
    acked: Tick,
}

impl<E: State> Own<E> {
    /// Notes the avatar's state at `tick`. Returns whether to send it, and if so whether with its cold fields.
    #[inline]
    pub fn observe(&mut self, state: &E, tick: Tick) -> Option<bool> {
        let same = |part| self.state.as_ref().is_some_and(|sent| sent.same_part(state, part));
        let same_cold = same(Part::OwnCold);
        if !(same_cold && same(Part::Own)) {
            self.changed = tick;
            self.cold_changed = if same_cold { self.cold_changed } else { tick };
            self.state = Some(state.clone());
        }
        (self.changed > self.acked).then_some(self.cold_changed > self.acked)
    }

    /// The avatar, if its client is known to have that `part` of it.
    pub fn acknowledged(&self, part: Part) -> Option<&E> {
        let changed = if part == Part::OwnCold { self.cold_changed } else { self.changed };
        self.state.as_ref().filter(|_| changed <= self.acked)
    }
}

impl<E: State> View<E> {
    /// An empty view. An `audited` one's datagrams carry hashes, by which the client checks what it decoded.
    pub fn new(audited: bool) -> Self {
        Self {
            members: Members::new(),
            interest: Interest::default(),
            audited,
            previous: NEVER,
            snapshots: 0,
            refreshed: NEVER,
            next_refresh: NEVER,
            horizon: Fixed::MAX,
            ringed: false,
            was_short: false,
            is_cut: false,
            lookahead: 0,
            grants: None,
            own: Own { state: None, changed: NEVER, cold_changed: NEVER, acked: NEVER },
        }
    }

    /// Starts loading the lists that a snapshot reads. The processor follows longer lists by itself.
    #[inline]
    pub fn prefetch(&self) {
        let Members { blocks, slots, flights, .. } = &self.members;
        prefetch(&blocks[..blocks.len().min(16)]);
        prefetch(&slots[..slots.len().min(256)]);
        flights.prefetch();
    }

    /// Narrows the view, from the next snapshot on.
    pub fn set_interest(&mut self, interest: Interest) {
        (self.interest, self.next_refresh) = (interest, NEVER);
    }

    /// Takes the sequences of newly acknowledged datagrams, oldest first.
    #[inline]
    pub fn acknowledge(&mut self, sequences: impl Iterator<Item = u64>) {
        for sequence in sequences {
            if let Some(flight) = self.members.acknowledge(sequence).filter(|flight| flight.own) {
                self.own.acked = flight.tick;
            }
        }
        self.members.land();
    }

    /// Finds the members again in the store of the worker that the view has moved to.
    pub fn relocate(&mut self, store: &Store<E>) {
        // Members that are being removed have no slot here. The first stands in, since it exists in any store.
        self.members.slots.fill(Slot(0));
        for number in 0..self.members.blocks.len() {
            for member in each(number, self.members.blocks[number].present()) {
                match store.find(self.members.details[member].id) {
                    Some(slot) => self.members.slots[member] = slot,
                    None => self.members.remove(member),
                }
            }
        }
    }

    /// Sends everything again as if it were new, and removes the `phantoms` that the client has in block `number`.
    pub(super) fn resync(&mut self, number: usize, phantoms: u64) {
        self.own.state = None;
        self.members.respawn_all(self.previous);
        self.members.disavow(number, phantoms, self.previous);
    }

    /// Ends a member's rest. It changed after the last time that it was looked at.
    pub(super) fn rouse(&mut self, member: usize) {
        self.members.block(member).resting &= !bit(member);
        self.members.serve(member, self.refreshed);
    }

    /// The entities that the client should have.
    pub fn entities(&self) -> impl Iterator<Item = EntityId> {
        self.members.present().map(|member| self.members.details[member].id)
    }

    /// How many of its members are not at rest.
    pub fn moving(&self) -> u32 {
        self.members.blocks.iter().map(|block| (block.present() & !block.resting).count_ones()).sum()
    }

    /// The tick of its last snapshot.
    pub fn tick(&self) -> Tick {
        self.previous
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
        !self.ringed && self.members.blocks.iter().all(|block| block.overdue & block.used == 0)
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
