//! Where every target was in the last ticks, for judging a shot in the world that its shooter saw.
//!
//! A tick's frame holds only the targets that changed in that tick. A target at rest is stored once, with the ticks
//! of its rest, so it costs a tick nothing. History belongs to places: it keeps entities that have since left or died.
//! A static entity has no past: only its present target is kept.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tickmesh_bits::cache::prefetch;

use super::{Cells, Classes, Index, Query, Slot, Store, Target, morton};
use crate::scene::Body;
use crate::{Data, Fixed, Geometry, State, Tick, Vec3};

/// A frame's cells share this many lists, by the low bits of their codes.
const BUCKETS: u32 = 1_024;
const NONE: u32 = u32::MAX;
/// The first tick of a static target's rest. Any other rest begins later.
const ALWAYS: Tick = Tick(0);
/// Solid targets have as many lists of their own, so that movement need not pass over a crowd.
const SOLID: u32 = BUCKETS;
/// The side of the cells in which static targets are found. Movement looks there several times in each step.
const STATIC_CELL: Fixed = Fixed::int(16);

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

/// A target that did not change from the tick `first` to the tick `last`.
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
        Self { newest: vec![NONE; 2 * BUCKETS as usize], items: Vec::with_capacity(capacity) }
    }

    #[inline]
    fn push(&mut self, code: u32, item: T) {
        let before = std::mem::replace(&mut self.newest[code as usize], self.items.len() as u32);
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
            *before = std::mem::replace(&mut self.newest[code as usize], kept);
            kept += 1;
            true
        });
    }

    fn bucket(&self, code: u32) -> impl Iterator<Item = &T> {
        let item = |place: u32| self.items.get(place as usize);
        std::iter::successors(item(self.newest[code as usize]), move |it| item(it.1)).map(|it| &it.0)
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
    /// Which of `resting` are static.
    statics: Index,
    classes: Arc<Classes>,
    /// How far any target reaches from its position.
    widest: Fixed,
}

impl History {
    pub(super) fn new(
        geometry: &Geometry,
        classes: &Arc<Classes>,
        tick: Tick,
        max_rewind_ticks: u32,
        capacity: usize,
    ) -> Self {
        let has_statics = classes.indexes.iter().any(|class| class.is_static);
        Self {
            cells: Cells::new(geometry, geometry.view_radius / 2, 256),
            tick,
            frames: (0..=max_rewind_ticks).map(|_| Frame::new(capacity)).collect(),
            resting: Vec::with_capacity(capacity),
            resting_count: 0,
            // Room for every entity to stop and start several times a second.
            ended: Frame::new(capacity * max_rewind_ticks.div_ceil(8) as usize),
            statics: Index::new(geometry, STATIC_CELL, if has_statics { capacity } else { 0 }),
            classes: Arc::clone(classes),
            widest: classes.extent,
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
        let (cells, classes, ticks) = (self.cells, &self.classes, self.ticks() as u64);
        if tick.0.is_multiple_of(ticks) {
            self.ended.retain(|rest| {
                (tick.since(rest.last) < ticks).then(|| bucket(cells, classes, &rest.entry.target))
            });
        }
    }

    /// Starts loading what [`History::record`] reads.
    #[inline]
    pub(super) fn prefetch(&self, slot: Slot) {
        self.resting.get(slot.index()).into_iter().for_each(prefetch);
    }

    /// Notes that the entity in `slot` has changed in this tick, and what target it is now, with whether that is static.
    #[inline]
    pub(super) fn record(&mut self, slot: Slot, target: Option<(Target, bool)>, owned: bool) {
        match self.resting.get(slot.index()).copied().flatten() {
            // The store lists a slot twice if it was written twice.
            Some(rest) if rest.first > self.tick => return,
            Some(rest) if rest.first == ALWAYS => self.statics.remove(slot),
            Some(rest) if rest.first < self.tick && self.ticks() > 1 => {
                let code = bucket(self.cells, &self.classes, &rest.entry.target);
                self.ended.push(code, Rest { last: self.tick.back(1), ..rest });
            }
            _ => {}
        }
        if let Some((target, false)) = target {
            self.frames[0].push(bucket(self.cells, &self.classes, &target), Entry { target, owned });
        }
        self.begin_rest(slot, target, owned);
    }

    /// Has `target` stand for the entity in `slot` from the next tick, until that entity changes.
    #[inline]
    pub(super) fn begin_rest(&mut self, slot: Slot, target: Option<(Target, bool)>, owned: bool) {
        if self.resting.len() <= slot.index() {
            self.resting.resize(slot.index() + 1, None);
        }
        let rest = target.map(|(target, is_static)| {
            self.widen(&target);
            if is_static {
                self.statics.put(slot, target.layer, target.position);
            }
            // A static target follows from its entity's state, so no checkpoint needs it.
            let entry = Entry { target: Target { stride: Vec3::ZERO, ..target }, owned: owned && !is_static };
            Rest { entry, first: if is_static { ALWAYS } else { self.tick + 1 }, last: Tick::NEVER }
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
            (bucket(self.cells, &self.classes, &target), Entry { target, owned }, self.tick.back(age as u64));
        self.widen(&target);
        match earlier {
            Earlier::None => self.frames[age].push(code, entry),
            Earlier::Ticks(ticks) => {
                self.ended.push(code, Rest { entry, first: last.back(ticks.into()), last })
            }
        }
    }

    pub(super) fn copy_from(&mut self, other: &Self) {
        let Self { cells: _, tick, frames, resting, resting_count, ended, statics, classes: _, widest } =
            other;
        self.statics.copy_from(statics);
        self.frames.iter_mut().zip(frames).for_each(|(frame, other)| frame.copy_from(other));
        self.resting.clone_from(resting);
        self.ended.copy_from(ended);
        (self.tick, self.resting_count, self.widest) = (*tick, *resting_count, *widest);
    }

    #[inline]
    fn widen(&mut self, target: &Target) {
        if let Body::Hitbox(hitbox) = target.body {
            self.widest = self.widest.max(hitbox.half_width.abs());
        }
    }

    /// Calls `visit` with the targets of `query`, where they were at its time, if that was within `reach` of its anchor.
    pub(super) fn visit<E: State>(
        &self,
        store: &Store<E>,
        query: &Query,
        reach: Fixed,
        visit: &mut dyn FnMut(&Target),
    ) {
        let (age, fraction) = query.rewind.split();
        let (age, margin) = (age.min(self.ticks() - 1), self.widest + Fixed::ONE);
        let mut offer = |target: &Target| {
            let position = target.position - target.stride * fraction;
            if query.may_touch(position, margin)
                && query.anchor.is_none_or(|at| at.is_within(reach, target.position))
            {
                visit(&Target { position, ..*target });
            }
        };
        let corners = |margin| {
            let (bounds, far) = (query.bounds.grown(margin), query.anchor.map_or(Fixed::MAX, |_| reach));
            let at = query.anchor.unwrap_or_default();
            let low = Vec3 { x: bounds.min.x.max(at.x - far), y: bounds.min.y.max(at.y - far), ..at };
            (low, Vec3 { x: bounds.max.x.min(at.x + far), y: bounds.max.y.min(at.y + far), ..at })
        };
        let is_then = |rest: &&Rest| (rest.first..=rest.last).contains(&self.tick.back(age as u64));
        let mut offer_rest = |slot: Slot| {
            if let Some(rest) = self.resting.get(slot.index()).and_then(Option::as_ref).filter(is_then) {
                offer(&rest.entry.target);
            }
        };
        let (low, high) = corners(margin);
        self.statics.visit_between(query.layer, low, high, &mut offer_rest);
        // Whether any moving kind is not solid, and whether any is.
        let mut has_moving = [false; 2];
        for (class, index) in
            store.indexes().filter(|(it, _)| !it.is_static && (it.is_solid || !query.is_solid_only))
        {
            has_moving[usize::from(class.is_solid)] = true;
            index.visit_between(query.layer, low, high, &mut offer_rest);
        }
        // A solid kind without shapes has a hitbox, which is listed as not solid.
        has_moving[0] |= has_moving[1] && !query.is_solid_only;
        let (low, high) = corners(if fraction == Fixed::ZERO { margin } else { margin + Geometry::TELEPORT });
        for (_, first) in has_moving.into_iter().zip([0, SOLID]).filter(|&(is_used, _)| is_used) {
            for row in self.cells.lines(low.y, high.y) {
                for code in self
                    .cells
                    .lines(low.x, high.x)
                    .map(|column| morton::encode(column, row) % BUCKETS + first)
                {
                    self.frames[age].bucket(code).for_each(|entry| offer(&entry.target));
                    self.ended.bucket(code).filter(is_then).for_each(|rest| offer(&rest.entry.target));
                }
            }
        }
    }
}

/// The list of a frame that holds `target`.
#[inline]
fn bucket(cells: Cells, classes: &Classes, target: &Target) -> u32 {
    cells.code(target.position) % BUCKETS + if target.is_solid(classes) { SOLID } else { 0 }
}
