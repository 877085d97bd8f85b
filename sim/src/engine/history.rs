//! Where every hitbox was in the last ticks, for judging a shot in the world that its shooter saw.
//!
//! A tick's frame holds only the hitboxes that changed in that tick. A hitbox at rest is stored once, with the ticks
//! of its rest, so it costs a tick nothing. History belongs to places: it keeps entities that have since left or died.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Cells, Index, Rewind, Slot, morton};
use crate::{Data, EntityId, Fixed, Geometry, Group, Hit, Hitbox, Ray, Tick, Vec3};

/// A frame's cells share this many lists, by the low bits of their codes.
const BUCKETS: usize = 1_024;
const NONE: u32 = u32::MAX;

/// A hitbox at the end of a tick.
#[derive(Clone, Copy, Debug, PartialEq, Data)]
pub(super) struct Target {
    pub id: EntityId,
    pub position: Vec3,
    /// How far it moved in that tick, so that one frame also covers the time before it.
    pub stride: Vec3,
    pub hitbox: Hitbox,
    pub group: Group,
}

/// The ticks for which a saved target stands, besides the tick of the list that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Data)]
pub(super) enum Earlier {
    Ticks(u16),
    None,
}

/// A target as a checkpoint holds it.
#[derive(Clone, Copy, Debug, PartialEq, Data)]
pub(super) struct SavedTarget {
    target: Target,
    earlier: Earlier,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    target: Target,
    /// Whether this shard owned the entity then, and so writes it to checkpoints.
    owned: bool,
}

/// A hitbox that did not change from the tick `first` to the tick `last`.
#[derive(Clone, Copy, Debug)]
struct Rest {
    entry: Entry,
    first: Tick,
    last: Tick,
}

/// Items by cell, each linked to the one that its bucket got before it.
#[derive(Debug)]
struct Frame<T> {
    newest: Vec<u32>,
    items: Vec<(T, u32)>,
}

impl<T: Copy> Frame<T> {
    fn new(capacity: usize) -> Self {
        Self { newest: vec![NONE; BUCKETS], items: Vec::with_capacity(capacity) }
    }

    #[inline]
    fn push(&mut self, code: u32, item: T) {
        let before = std::mem::replace(&mut self.newest[code as usize % BUCKETS], self.items.len() as u32);
        self.items.push((item, before));
    }

    /// Keeps the items for which `code` gives a cell.
    fn retain(&mut self, code: impl Fn(&T) -> Option<u32>) {
        if !self.items.is_empty() {
            self.newest.fill(NONE);
        }
        let mut kept = 0;
        self.items.retain_mut(|(item, before)| {
            let Some(code) = code(item) else { return false };
            *before = std::mem::replace(&mut self.newest[code as usize % BUCKETS], kept);
            kept += 1;
            true
        });
    }

    fn bucket(&self, code: u32) -> impl Iterator<Item = &T> {
        let item = |place: u32| self.items.get(place as usize);
        std::iter::successors(item(self.newest[code as usize % BUCKETS]), move |it| item(it.1))
            .map(|it| &it.0)
    }

    fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter().map(|(item, _)| item)
    }

    fn copy_from(&mut self, Self { newest, items }: &Self) {
        self.newest.clone_from(newest);
        self.items.clone_from(items);
    }
}

#[derive(Debug)]
pub(crate) struct History {
    cells: Cells,
    /// The tick of the newest frame.
    tick: Tick,
    /// The newest first.
    frames: VecDeque<Frame<Entry>>,
    /// By slot, the rest that follows the entity's last change. The store's index finds these.
    resting: Vec<Option<Rest>>,
    resting_count: usize,
    /// Rests that are over, and that a rewind may still reach.
    ended: Frame<Rest>,
    widest: Fixed,
}

impl History {
    pub(super) fn new(geometry: &Geometry, tick: Tick, max_rewind_ticks: u32, capacity: usize) -> Self {
        Self {
            cells: Cells::new(geometry, geometry.view_radius / 2, 256),
            tick,
            frames: (0..=max_rewind_ticks).map(|_| Frame::new(capacity)).collect(),
            resting: Vec::with_capacity(capacity),
            resting_count: 0,
            ended: Frame::new(capacity * max_rewind_ticks as usize),
            widest: Fixed::ZERO,
        }
    }

    /// How many ticks it covers.
    pub(super) fn ticks(&self) -> usize {
        self.frames.len()
    }

    /// The most targets that a checkpoint would hold.
    pub(super) fn targets(&self) -> usize {
        self.frames.iter().map(|frame| frame.items.len()).sum::<usize>()
            + self.resting_count
            + self.ended.items.len()
    }

    /// Begins the frame of `tick`, in the memory of the oldest.
    pub(super) fn advance(&mut self, tick: Tick) {
        self.tick = tick;
        self.frames.rotate_right(1);
        self.frames[0].retain(|_| None);
        let (cells, ticks) = (self.cells, self.ticks() as u64);
        if tick.0.is_multiple_of(ticks) {
            self.ended.retain(|rest| {
                (tick.since(rest.last) < ticks).then(|| cells.code(rest.entry.target.position))
            });
        }
    }

    /// Notes that the entity in `slot` has changed in this tick, and what hitbox it has now.
    #[inline]
    pub(super) fn record(&mut self, slot: Slot, target: Option<Target>, owned: bool) {
        match self.resting.get(slot.index()).copied().flatten() {
            // The store lists a slot twice if it was written twice.
            Some(rest) if rest.first > self.tick => return,
            Some(rest) if rest.first < self.tick && self.ticks() > 1 => {
                let code = self.cells.code(rest.entry.target.position);
                self.ended.push(code, Rest { last: self.tick.back(1), ..rest });
            }
            _ => {}
        }
        if let Some(target) = target {
            self.frames[0].push(self.cells.code(target.position), Entry { target, owned });
        }
        self.begin_rest(slot, target, owned);
    }

    /// Has `target` stand for the entity in `slot` from the next tick, until that entity changes.
    #[inline]
    pub(super) fn begin_rest(&mut self, slot: Slot, target: Option<Target>, owned: bool) {
        if self.resting.len() <= slot.index() {
            self.resting.resize(slot.index() + 1, None);
        }
        let rest = target.map(|target| {
            self.widest = self.widest.max(target.hitbox.half_width.abs());
            let entry = Entry { target: Target { stride: Vec3::ZERO, ..target }, owned };
            Rest { entry, first: self.tick + 1, last: Tick::NEVER }
        });
        let before = std::mem::replace(&mut self.resting[slot.index()], rest);
        self.resting_count = self.resting_count + usize::from(rest.is_some()) - usize::from(before.is_some());
    }

    /// This shard's targets of the frame that is `age` ticks old.
    pub(super) fn saved_frame(&self, age: usize) -> impl Iterator<Item = SavedTarget> {
        let entries = self.frames.get(age).into_iter().flat_map(Frame::iter).filter(|entry| entry.owned);
        entries.map(|entry| SavedTarget { target: entry.target, earlier: Earlier::None })
    }

    /// This shard's rests whose last tick is `ages.start` ticks old, cut to those `ages`.
    pub(super) fn saved_rests(&self, ages: Range<usize>) -> impl Iterator<Item = SavedTarget> {
        let resting = if ages.start == 0 { &self.resting[..] } else { &[] };
        let rests = resting.iter().flatten().chain(self.ended.iter()).filter(|rest| rest.entry.owned);
        let most = ages.end.min(self.ticks()).checked_sub(ages.start + 1);
        rests.filter_map(move |rest| {
            let last = rest.last.min(self.tick);
            let is_listed = self.tick.since(last) == ages.start as u64 && rest.first <= last;
            let ticks = last.since(rest.first).min(most.filter(|_| is_listed)? as u64) as u16;
            let earlier = if ticks == 0 { Earlier::None } else { Earlier::Ticks(ticks) };
            Some(SavedTarget { target: rest.entry.target, earlier })
        })
    }

    /// Starts an empty history again at `tick`.
    pub(super) fn restart(&mut self, tick: Tick) {
        self.tick = tick;
    }

    /// Adds a target from a checkpoint's list for `age`.
    pub(super) fn restore(&mut self, age: usize, SavedTarget { target, earlier }: SavedTarget, owned: bool) {
        let (code, entry, last) =
            (self.cells.code(target.position), Entry { target, owned }, self.tick.back(age as u64));
        self.widest = self.widest.max(target.hitbox.half_width.abs());
        match earlier {
            Earlier::None => self.frames[age].push(code, entry),
            Earlier::Ticks(ticks) => {
                self.ended.push(code, Rest { entry, first: last.back(ticks.into()), last })
            }
        }
    }

    pub(super) fn copy_from(&mut self, other: &Self) {
        let Self { cells: _, tick, frames, resting, resting_count, ended, widest } = other;
        self.frames.iter_mut().zip(frames).for_each(|(frame, other)| frame.copy_from(other));
        self.resting.clone_from(resting);
        self.ended.copy_from(ended);
        (self.tick, self.resting_count, self.widest) = (*tick, *resting_count, *widest);
    }

    /// The nearest hit, the lowest id at equal distance, among targets that were within `reach` of `anchor`.
    pub(crate) fn raycast(
        &self,
        index: &Index,
        ray: &Ray,
        rewind: Rewind,
        (anchor, reach): (Vec3, Fixed),
        accept: impl Fn(&Hit) -> bool,
    ) -> Option<Hit> {
        let (age, fraction) = rewind.split();
        let age = age.min(self.ticks() - 1);
        let is_then = |rest: &&Rest| (rest.first..=rest.last).contains(&self.tick.back(age as u64));
        let mut nearest: Option<Hit> = None;
        let mut test = |target: &Target| {
            let Some(distance) = target.hitbox.at(target.position - target.stride * fraction).hit(ray) else {
                return;
            };
            let hit = Hit { id: target.id, group: target.group, distance };
            let nearer = nearest.is_none_or(|best| (distance, hit.id) < (best.distance, best.id));
            if nearer && anchor.is_within(reach, target.position) && accept(&hit) {
                nearest = Some(hit);
            }
        };
        let slack = if fraction == Fixed::ZERO { Fixed::ONE } else { Geometry::TELEPORT + Fixed::ONE };
        let bounds = ray.bounds().grown(self.widest + slack);
        let low =
            Vec3::new(bounds.min.x.max(anchor.x - reach), bounds.min.y.max(anchor.y - reach), Fixed::ZERO);
        let high =
            Vec3::new(bounds.max.x.min(anchor.x + reach), bounds.max.y.min(anchor.y + reach), Fixed::ZERO);
        for row in self.cells.lines(low.y, high.y) {
            for code in self.cells.lines(low.x, high.x).map(|column| morton::encode(column, row)) {
                self.frames[age].bucket(code).for_each(|entry| test(&entry.target));
                self.ended.bucket(code).filter(is_then).for_each(|rest| test(&rest.entry.target));
            }
        }
        index.visit_chunks(low, high, |chunk, length| {
            let is_between = |axis: usize, lane: usize| {
                (low.axes()[axis].raw()..=high.axes()[axis].raw()).contains(&chunk.axes[axis][lane])
            };
            let near = (0..length).filter(|&lane| is_between(0, lane) && is_between(1, lane));
            let rests = near.filter_map(|lane| self.resting.get(chunk.slots[lane].index())?.as_ref());
            rests.filter(is_then).for_each(|rest| test(&rest.entry.target));
        });
        nearest
    }
}
