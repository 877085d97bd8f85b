//! The members of one view, and what the client is known to have of each.
//!
//! Nearly all members are in one of two conditions: acknowledged in the latest acknowledged snapshot, or at
//! rest. Both are a bit, so a snapshot reads four bytes per member and an acknowledgement writes none.

use tickmesh_sim::engine::Slot;
use tickmesh_sim::{EntityId, Tick};

use super::Ring;
use super::flights::{Flight, Flights};
use crate::codec::snapshot::MAX_MEMBERS;

/// Members that a view has memory for from the start.
const INITIAL_MEMBERS: usize = 192;

/// So many members of a block are looked up one by one.
pub const FEW_MEMBERS: u32 = 24;

/// Stands for "not acknowledged", and for "never sent". No tick that runs is this one.
pub const NEVER: Tick = Tick(0);

/// One bit for each of 64 members.
#[derive(Clone, Copy, Debug, Default)]
pub struct Block {
    pub used: u64,
    /// The client may not have it yet.
    pub spawning: u64,
    /// The client may still have it.
    pub removing: u64,
    /// Acknowledged at the view's baseline. Other members have their own tick.
    pub current: u64,
    /// The client has its state, and it had not changed by the last refresh.
    pub resting: u64,
    /// To be sent at the first chance, whatever its ring.
    pub overdue: u64,
    /// In a ring without baselines, and the client has acknowledged all about it but its movement.
    pub settled: u64,
    /// The members of each ring but the first.
    pub outer: [u64; Ring::MAX - 1],
    /// Acknowledged at a tick that is about to become the baseline.
    landing: u64,
    /// Whether it is for things that were at rest when they came into view.
    is_still: bool,
}

impl Block {
    #[inline]
    pub fn present(&self) -> u64 {
        self.used & !self.removing
    }

    #[inline]
    pub fn paced(&self) -> u64 {
        self.outer.iter().fold(0, |all, ring| all | ring)
    }

    #[inline]
    pub fn ring(&self, member: usize) -> usize {
        (1..).zip(self.outer).map(|(ring, mask)| ring * usize::from(mask & bit(member) != 0)).sum()
    }
}

/// The rest of a member, which most snapshots do not read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Member {
    pub id: EntityId,
    /// When it was last acknowledged, unless it is current.
    pub acked: Tick,
    pub kind: u16,
    /// The most bits of position that were dropped from any state that the client may hold.
    pub dropped: u8,
    /// Whether any datagram has named it.
    pub announced: bool,
}

/// The numbers of the set bits of `mask`, counted from the start of `block`.
#[inline]
pub fn each(block: usize, mask: u64) -> impl Iterator<Item = usize> {
    tickmesh_bits::ones(mask).map(move |bit| block * 64 + bit)
}

/// The members of a block for whose index `test` holds. Unlike a walk over set bits, it vanishes if none can.
#[inline(always)]
pub fn those(mut test: impl FnMut(usize) -> bool) -> u64 {
    (0..64).fold(0, |all, index| all | u64::from(test(index)) << index)
}

#[inline]
pub fn bit(member: usize) -> u64 {
    1 << (member % 64)
}

#[derive(Debug)]
pub struct Members {
    pub blocks: Vec<Block>,
    /// Where each member is in this worker's store.
    pub slots: Vec<Slot>,
    pub details: Vec<Member>,
    /// The low bits of when each was last sent or known to need nothing. Kept only while it is paced or overdue.
    pub served: Vec<u16>,
    /// The tick of the latest acknowledged snapshot.
    pub baseline: Tick,
    landing: Tick,
    pub flights: Flights,
}

impl Members {
    pub fn new() -> Self {
        Self {
            blocks: Vec::with_capacity(INITIAL_MEMBERS / 64),
            slots: Vec::with_capacity(INITIAL_MEMBERS),
            flights: Flights::new(),
            // Left for the first member, so that what every snapshot reads is allocated side by side.
            details: Vec::new(),
            served: Vec::new(),
            baseline: NEVER,
            landing: NEVER,
        }
    }

    #[inline]
    pub fn block(&mut self, member: usize) -> &mut Block {
        &mut self.blocks[member / 64]
    }

    #[inline]
    pub fn slots_of(&self, block: usize) -> &[Slot; 64] {
        self.slots[block * 64..].first_chunk().expect("a block has 64 members")
    }

    /// The members that the client should have.
    pub fn present(&self) -> impl Iterator<Item = usize> {
        self.blocks.iter().enumerate().flat_map(|(number, block)| each(number, block.present()))
    }

    /// Whether the client should have the entity `id`, which is in `slot`.
    #[inline]
    pub fn holds(&self, slot: Slot, id: EntityId) -> bool {
        let is_listed = self.slots.iter().fold(false, |any, &other| any | (other == slot));
        is_listed && self.present().any(|member| self.slots[member] == slot && self.details[member].id == id)
    }

    pub fn count(&self) -> u32 {
        self.blocks.iter().map(|block| block.present().count_ones()).sum()
    }

    #[inline]
    pub fn acked(&self, member: usize) -> Tick {
        if self.blocks[member / 64].current & bit(member) != 0 {
            self.baseline
        } else {
            self.details[member].acked
        }
    }

    #[inline]
    pub fn serve(&mut self, member: usize, tick: Tick) {
        self.served[member] = tick.0 as u16;
    }

    /// The ticks from when a paced or overdue member was last served to `tick`.
    #[inline]
    pub fn waited(&self, member: usize, tick: Tick) -> u64 {
        (tick.0 as u16).wrapping_sub(self.served[member]).into()
    }

    /// Adds an entity, unless every number is taken by removals that the client has not acknowledged.
    pub fn add(
        &mut self,
        slot: Slot,
        id: EntityId,
        kind: u16,
        is_still: bool,
        served: Tick,
    ) -> Option<usize> {
        // Giving a returning entity its old number means that no client ever holds it twice.
        let returning = self.blocks.iter().enumerate().find_map(|(number, block)| {
            each(number, block.removing).find(|&member| self.details[member].id == id)
        });
        let member = returning.or_else(|| self.vacancy(is_still))?;
        self.slots[member] = slot;
        self.details[member] = Member { id, kind, announced: returning.is_some(), ..Member::default() };
        self.serve(member, served);
        self.restart(member);
        let block = self.block(member);
        block.used |= bit(member);
        block.spawning |= bit(member);
        Some(member)
    }

    pub fn remove(&mut self, member: usize) {
        self.restart(member);
        if self.details[member].announced {
            self.block(member).removing |= bit(member);
        } else {
            self.block(member).used &= !bit(member);
        }
    }

    /// Takes nothing for known of any member.
    pub fn respawn_all(&mut self, served: Tick) {
        for number in 0..self.blocks.len() {
            for member in each(number, self.blocks[number].present()) {
                self.forget_acks(member);
                self.serve(member, served);
                self.block(member).spawning |= bit(member);
            }
        }
    }

    /// Has the client remove `members` of block `number`, which the view does not use.
    pub fn disavow(&mut self, number: usize, members: u64, served: Tick) {
        for member in each(number, members) {
            while self.blocks.len() <= number {
                self.grow(false);
            }
            self.details[member] = Member { announced: true, ..Member::default() };
            self.serve(member, served);
            self.block(member).used |= bit(member);
            self.remove(member);
        }
    }

    /// Moves a member to `ring`, whose positions lack `dropped` bits. `previous` is the last snapshot's tick.
    pub fn set_ring(&mut self, member: usize, ring: usize, dropped: u32, previous: Tick) {
        let (block, details) = (&mut self.blocks[member / 64], &mut self.details[member]);
        if (block.paced() | block.overdue) & !block.resting & bit(member) == 0 {
            self.served[member] = previous.0 as u16;
        }
        for (number, outer) in (1..).zip(&mut block.outer) {
            *outer = *outer & !bit(member) | if number == ring { bit(member) } else { 0 };
        }
        block.settled &= !bit(member);
        if dropped < details.dropped.into() {
            details.dropped = 0;
            self.forget_acks(member);
        }
    }

    /// Takes the acknowledgement of a datagram. Acknowledgements come in order; [`Members::land`] follows them.
    #[inline]
    pub fn acknowledge(&mut self, sequence: u64) -> Option<Flight> {
        let flight = self.flights.seek(sequence)?;
        if flight.tick != self.landing {
            self.land();
            self.landing = flight.tick;
        }
        self.flights.pop(|number, carried| {
            let block = &mut self.blocks[number];
            let gone = carried & block.removing;
            block.used &= !gone;
            block.removing &= !gone;
            block.spawning &= !carried;
            block.landing |= carried & !gone;
        });
        Some(flight)
    }

    /// Makes the latest acknowledged snapshot the baseline.
    #[inline]
    pub fn land(&mut self) {
        for (number, block) in self.blocks.iter_mut().enumerate() {
            if self.landing != self.baseline {
                each(number, block.current & !block.landing)
                    .for_each(|member| self.details[member].acked = self.baseline);
                block.current = 0;
            }
            block.current |= std::mem::take(&mut block.landing);
        }
        self.baseline = self.landing;
    }

    pub fn heap_bytes(&self) -> usize {
        self.blocks.capacity() * size_of::<Block>()
            + self.slots.capacity() * size_of::<Slot>()
            + self.details.capacity() * size_of::<Member>()
            + self.served.capacity() * size_of::<u16>()
            + self.flights.heap_bytes()
    }

    /// Scenery gets blocks of its own, which a snapshot passes over whole, and leaves no gaps among what moves.
    fn vacancy(&mut self, is_still: bool) -> Option<usize> {
        let is_full = self.slots.len() == MAX_MEMBERS;
        let suits = |block: &Block| block.used == 0 || block.is_still == is_still || is_full;
        if let Some(number) = self.blocks.iter().position(|block| block.used != u64::MAX && suits(block)) {
            self.blocks[number].is_still = is_still;
            return each(number, !self.blocks[number].used).next();
        }
        (!is_full).then(|| self.grow(is_still))
    }

    /// Adds a block, and returns its first member.
    fn grow(&mut self, is_still: bool) -> usize {
        let first = self.slots.len();
        if first == self.slots.capacity() {
            // A view's size is steady, so doubling would mostly waste memory.
            self.slots.reserve_exact(128);
            self.blocks.reserve_exact(2);
        }
        self.details.reserve_exact(self.slots.capacity() - first);
        self.served.reserve_exact(self.slots.capacity() - first);
        self.blocks.push(Block { is_still, ..Block::default() });
        self.slots.resize(first + 64, Slot::default());
        self.details.resize(first + 64, Member::default());
        self.served.resize(first + 64, 0);
        first
    }

    /// Clears a member's condition, and makes it due.
    fn restart(&mut self, member: usize) {
        self.forget_acks(member);
        let block = self.block(member);
        for mask in [&mut block.spawning, &mut block.removing].into_iter().chain(&mut block.outer) {
            *mask &= !bit(member);
        }
    }

    fn forget_acks(&mut self, member: usize) {
        self.flights.disown(member);
        self.details[member].acked = NEVER;
        let block = self.block(member);
        for mask in [&mut block.current, &mut block.resting, &mut block.settled, &mut block.landing] {
            *mask &= !bit(member);
        }
        block.overdue |= bit(member);
    }
}
