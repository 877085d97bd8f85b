//! The members of one view, and what the client is known to have of each.
//!
//! Nearly all members are *settled*: the client has acknowledged their whole state, so short codes serve it. A snapshot
//! reads four bytes of such a member, and an acknowledgement writes none.

use tickmesh_sim::engine::Slot;
use tickmesh_sim::{EntityId, Tick};

use super::flights::{Flights, Part, Progress};
use super::renewals::{Key, LEVELS};
use super::replicas::Replicas;
use crate::codec::snapshot::MAX_MEMBERS;

/// Members that a view has memory for from the start.
const INITIAL_MEMBERS: usize = 192;
/// So many members of a block are looked up one by one.
pub const FEW_MEMBERS: u32 = 20;
/// Stands for "never". No tick that runs is this one.
pub const NEVER: Tick = Tick(0);

/// One bit for each of 64 members.
#[derive(Clone, Copy, Debug, Default)]
pub struct Block {
    /// The members that the client should have, by level.
    pub levels: [u64; LEVELS],
    /// The client may still have it, and should not.
    pub removing: u64,
    pub settled: u64,
    /// To be sent at the first chance, though it has not been renewed.
    pub overdue: u64,
    /// The datagram with its last update is known to be lost.
    pub lost: u64,
    /// The client may not have it yet.
    pub spawning: u64,
    /// Its class is exact, so it stays at level zero.
    pub pinned: u64,
    /// The tick up to which its members in the far tier have been sent every update.
    pub visited: Tick,
    /// Whether it is for things that were at rest when they came into view.
    pub is_still: bool,
    /// Whether all its members were at rest in the last search.
    pub is_quiet: bool,
}

impl Block {
    #[inline]
    pub fn present(&self) -> u64 {
        self.levels.iter().fold(0, |all, level| all | level)
    }

    #[inline]
    pub fn used(&self) -> u64 {
        self.present() | self.removing
    }
}

/// The low bits of a recent tick.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recent(u32);

impl Recent {
    #[inline]
    pub fn of(tick: Tick) -> Self {
        Self(tick.0 as u32)
    }

    /// The whole tick, which is not after `now`.
    #[inline]
    pub fn get(self, now: Tick) -> Tick {
        now.back((now.0 as u32).wrapping_sub(self.0).into())
    }
}

/// The rest of a member, which most snapshots do not read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Member {
    pub id: EntityId,
    /// When the client last acknowledged its whole state. While it is spawning or being removed, since when.
    pub acked: Recent,
    /// An acknowledgement settles it only if the snapshot is from this tick or later.
    unsettled: Recent,
    /// While it is overdue, since when. Afterwards, when that ended.
    pub served: Recent,
    pub kind: u16,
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
    /// Where each member is in this worker's store, and its level.
    pub keys: Vec<Key>,
    pub details: Vec<Member>,
    pub flights: Flights,
    pub sent: Progress,
    /// For moving and for still things: no earlier block has room.
    first_vacant: [usize; 2],
    removals: u32,
    count: u32,
}

impl Members {
    pub fn new() -> Self {
        Self {
            blocks: Vec::with_capacity(INITIAL_MEMBERS / 64),
            keys: Vec::with_capacity(INITIAL_MEMBERS),
            flights: Flights::new(),
            // Left for the first member, so that what every snapshot reads is allocated side by side.
            details: Vec::new(),
            sent: Progress::default(),
            first_vacant: [0; 2],
            removals: 0,
            count: 0,
        }
    }

    #[inline]
    pub fn block(&mut self, member: usize) -> &mut Block {
        &mut self.blocks[member / 64]
    }

    #[inline]
    pub fn keys_of(&self, block: usize) -> &[Key; 64] {
        self.keys[block * 64..].first_chunk().expect("a block has 64 members")
    }

    #[inline]
    pub fn slot(&self, member: usize) -> Slot {
        self.keys[member].slot()
    }

    /// The members that the client should have.
    pub fn present(&self) -> impl Iterator<Item = usize> {
        self.blocks.iter().enumerate().flat_map(|(number, block)| each(number, block.present()))
    }

    /// Whether the client should have the entity `id`, which is in `slot`.
    #[inline]
    pub fn holds(&self, slot: Slot, id: EntityId) -> bool {
        let first = Key::new(slot, 0).index() as u32;
        let is_listed = self
            .keys
            .iter()
            .fold(false, |any, key| any | ((key.index() as u32).wrapping_sub(first) < LEVELS as u32));
        is_listed && self.present().any(|member| self.slot(member) == slot && self.details[member].id == id)
    }

    #[inline]
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The progress up to which each update has been acknowledged, or is known to be lost.
    #[inline]
    pub fn resolved(&self) -> Progress {
        self.flights.resolved(self.sent)
    }

    /// Adds an entity, unless every number is taken by removals that the client has not acknowledged.
    pub fn add(&mut self, key: Key, (id, kind): (EntityId, u16), is_still: bool, now: Tick) -> Option<usize> {
        // Giving a returning entity its old number means that no client ever holds it twice.
        let blocks = if self.removals > 0 { &self.blocks[..] } else { &[] };
        let mut removed = blocks.iter().enumerate().flat_map(|(number, block)| each(number, block.removing));
        let returning = removed.find(|&member| self.details[member].id == id);
        let member = returning.or_else(|| self.vacancy(is_still))?;
        self.keys[member] = key;
        self.details[member] = Member { id, kind, announced: returning.is_some(), ..Member::default() };
        self.restart(member, now);
        let block = self.block(member);
        block.levels[key.level()] |= bit(member);
        block.spawning |= bit(member);
        self.count += 1;
        Some(member)
    }

    pub fn remove(&mut self, member: usize) {
        self.restart(member, self.sent.inner);
        if self.details[member].announced {
            self.block(member).removing |= bit(member);
            self.removals += 1;
        } else {
            self.block(member).overdue &= !bit(member);
            self.first_vacant = self.first_vacant.map(|first| first.min(member / 64));
        }
    }

    /// Takes nothing for known of any member.
    pub fn respawn_all(&mut self) {
        for number in 0..self.blocks.len() {
            for member in each(number, self.blocks[number].present()) {
                self.details[member].acked = Recent::of(self.sent.inner + 1);
                self.block(member).spawning |= bit(member);
                self.resend(member, true);
            }
        }
    }

    /// Has the client remove `members` of block `number`, which the view does not use.
    pub fn disavow(&mut self, number: usize, members: u64) {
        // The client chooses the block, so it must not choose how much memory the view takes.
        if number == self.blocks.len() && members != 0 {
            self.grow(false);
        }
        for member in each(number, if number < self.blocks.len() { members } else { 0 }) {
            self.details[member] = Member { announced: true, ..Member::default() };
            self.remove(member);
        }
    }

    #[inline]
    pub fn set_level(&mut self, member: usize, level: usize) {
        let before = self.keys[member].level();
        self.keys[member] = Key::new(self.slot(member), level);
        let levels = &mut self.block(member).levels;
        levels[before] &= !bit(member);
        levels[level] |= bit(member);
    }

    /// Has the member sent at the first chance, and as a `whole` state if that is set.
    #[inline]
    pub fn resend(&mut self, member: usize, whole: bool) {
        if self.block(member).overdue & bit(member) == 0 {
            self.details[member].served = Recent::of(self.sent.inner);
        }
        self.block(member).overdue |= bit(member);
        if whole {
            self.unsettle(member);
        }
    }

    /// Has the member's updates be whole states, until the client acknowledges one that is yet to be sent.
    #[inline]
    pub fn unsettle(&mut self, member: usize) {
        self.block(member).settled &= !bit(member);
        self.details[member].unsettled = Recent::of(self.sent.inner + 1);
    }

    /// Takes the acknowledgement of a datagram, and gives up those before it. Returns its tick if it had the avatar.
    #[inline]
    pub fn acknowledge(&mut self, sequence: u64, replicas: &Replicas) -> Option<Tick> {
        let (mut own, mut has_lost) = (None, false);
        while let Some(flight) = self.flights.0.pop_front_if(|flight| flight.sequence <= sequence) {
            own = own.or((flight.part != Part::Later && flight.sequence == sequence).then_some(flight.tick));
            if flight.sequence == sequence && flight.part == Part::Complete && std::mem::take(&mut has_lost) {
                self.blocks.iter_mut().for_each(|block| block.lost &= !(block.levels[0] & block.settled));
            }
            let Some(block) = self.blocks.get_mut(usize::from(flight.block)) else { continue };
            if flight.sequence < sequence {
                (block.lost, has_lost) = (block.lost | flight.members, true);
                continue;
            }
            block.lost &= !flight.members;
            let unsettled = flight.members & block.used() & !block.settled;
            each(flight.block.into(), unsettled)
                .for_each(|member| self.settle(member, flight.tick, replicas));
        }
        own
    }

    /// Gives up the datagrams from before `tick`.
    #[inline]
    pub fn expire(&mut self, tick: Tick) {
        while let Some(flight) = self.flights.0.pop_front_if(|flight| flight.tick < tick) {
            self.blocks
                .get_mut(usize::from(flight.block))
                .into_iter()
                .for_each(|block| block.lost |= flight.members);
        }
    }

    /// The client has what the snapshot of `tick` said of a member that is not settled.
    fn settle(&mut self, member: usize, tick: Tick, replicas: &Replicas) {
        let (block, details, next) =
            (&mut self.blocks[member / 64], &mut self.details[member], replicas.tick + 1);
        if tick < details.acked.get(next) {
            return;
        }
        details.acked = Recent::of(tick);
        block.spawning &= !bit(member);
        if block.removing & bit(member) != 0 {
            (block.removing, block.overdue) = (block.removing & !bit(member), block.overdue & !bit(member));
            (self.removals, self.first_vacant) =
                (self.removals - 1, self.first_vacant.map(|first| first.min(member / 64)));
        } else if tick
            >= details.unsettled.get(next).max(replicas.details[self.keys[member].slot().index()].upset)
        {
            block.settled |= bit(member);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.blocks.capacity() * size_of::<Block>()
            + self.keys.capacity() * size_of::<Key>()
            + self.details.capacity() * size_of::<Member>()
            + self.flights.0.capacity() * size_of::<super::flights::Flight>()
    }

    /// Scenery gets blocks of its own, which a snapshot passes over whole, and leaves no gaps among what moves.
    fn vacancy(&mut self, is_still: bool) -> Option<usize> {
        let (is_full, first) =
            (self.keys.len() == MAX_MEMBERS, &mut self.first_vacant[usize::from(is_still)]);
        let suits = |block: &Block| {
            block.used() != u64::MAX && (block.used() == 0 || block.is_still == is_still || is_full)
        };
        *first += self.blocks[*first..].iter().take_while(|block| !suits(block)).count();
        let number = *first;
        let Some(block) = self.blocks.get_mut(number) else { return (!is_full).then(|| self.grow(is_still)) };
        block.is_still = is_still;
        each(number, !block.used()).next()
    }

    /// Adds a block, and returns its first member.
    fn grow(&mut self, is_still: bool) -> usize {
        let first = self.keys.len();
        if first == self.keys.capacity() {
            // A view's size is steady, so doubling would mostly waste memory.
            self.keys.reserve_exact(128.max(first / 512 * 64));
            self.blocks.reserve_exact(self.keys.capacity() / 64 - self.blocks.len());
        }
        self.details.reserve_exact(self.keys.capacity() - first);
        self.blocks.push(Block { is_still, visited: self.sent.inner, ..Block::default() });
        self.keys.resize(first + 64, Key::default());
        self.details.resize(first + 64, Member::default());
        first
    }

    /// Clears a member's condition, and makes it due from `now`.
    fn restart(&mut self, member: usize, now: Tick) {
        let block = &mut self.blocks[member / 64];
        self.count -= u32::from(block.present() & bit(member) != 0);
        self.removals -= u32::from(block.removing & bit(member) != 0);
        for mask in [&mut block.spawning, &mut block.removing, &mut block.pinned, &mut block.lost]
            .into_iter()
            .chain(&mut block.levels)
        {
            *mask &= !bit(member);
        }
        (block.overdue, block.is_quiet) = (block.overdue | bit(member), false);
        (self.details[member].acked, self.details[member].served) =
            (Recent::of(self.sent.inner + 1), Recent::of(now));
        self.unsettle(member);
    }
}
