//! Where every hitbox was in the last ticks, for judging a shot in the world that its shooter saw.
//!
//! History belongs to places: a frame keeps entities that have since left or died.

use std::collections::VecDeque;

use super::{Cells, Rewind, morton};
use crate::{Data, EntityId, Fixed, Geometry, Group, Hit, Hitbox, Ray, Vec3};

/// A hitbox at the end of one tick.
#[derive(Clone, Copy, Debug, PartialEq, Data)]
pub(super) struct Target {
    pub id: EntityId,
    pub position: Vec3,
    /// How far it moved in that tick, so that one frame also covers the time before it.
    pub stride: Vec3,
    pub hitbox: Hitbox,
    pub group: Group,
    /// Whether this shard owned it then, so that a checkpoint holds it once.
    pub owned: bool,
}

#[derive(Debug, Default)]
pub(super) struct Frame {
    /// In order of cell.
    pub targets: Vec<Target>,
    /// The cell of each. Searching these touches far less memory.
    codes: Vec<u32>,
    widest: Fixed,
}

impl Frame {
    /// Adds a target that is in the cell `code`.
    #[inline]
    pub fn push(&mut self, code: u32, target: Target) {
        self.codes.push(code);
        self.widest = self.widest.max(target.hitbox.half_width.abs());
        self.targets.push(target);
    }

    fn in_cell(&self, code: u32) -> &[Target] {
        let first = self.codes.partition_point(|&other| other < code);
        &self.targets[first..][..self.codes[first..].iter().take_while(|&&other| other == code).count()]
    }
}

#[derive(Debug)]
pub(crate) struct History {
    cells: Cells,
    /// The newest first.
    frames: VecDeque<Frame>,
}

impl History {
    pub(super) fn new(cells: Cells, max_rewind_ticks: u32, capacity: usize) -> Self {
        let frame = |_| Frame {
            targets: Vec::with_capacity(capacity),
            codes: Vec::with_capacity(capacity),
            widest: Fixed::ZERO,
        };
        Self { cells, frames: (0..=max_rewind_ticks).map(frame).collect() }
    }

    /// Makes the oldest frame the newest, and returns it empty.
    pub(super) fn advance(&mut self) -> &mut Frame {
        self.frames.rotate_right(1);
        let frame = &mut self.frames[0];
        frame.targets.clear();
        frame.codes.clear();
        frame.widest = Fixed::ZERO;
        frame
    }

    pub(super) fn copy_from(&mut self, Self { cells: _, frames }: &Self) {
        for (frame, Frame { targets, codes, widest }) in self.frames.iter_mut().zip(frames) {
            frame.targets.clone_from(targets);
            frame.codes.clone_from(codes);
            frame.widest = *widest;
        }
    }

    pub(super) fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.iter()
    }

    pub(super) fn frames_mut(&mut self) -> impl Iterator<Item = &mut Frame> {
        self.frames.iter_mut()
    }

    /// Restores the order of cells after targets were added from a checkpoint.
    pub(super) fn sort(&mut self) {
        for frame in &mut self.frames {
            frame.targets.sort_unstable_by_key(|target| self.cells.code(target.position));
            frame.codes.clear();
            frame.codes.extend(frame.targets.iter().map(|target| self.cells.code(target.position)));
        }
    }

    /// The nearest hit, the lowest id at equal distance, among targets that were within `reach` of `anchor`.
    pub(crate) fn raycast(
        &self,
        ray: &Ray,
        rewind: Rewind,
        anchor: Vec3,
        reach: Fixed,
        accept: impl Fn(&Hit) -> bool,
    ) -> Option<Hit> {
        let (ticks, fraction) = rewind.split();
        let frame = &self.frames[ticks.min(self.frames.len() - 1)];
        let slack = if fraction == Fixed::ZERO { Fixed::ONE } else { Geometry::TELEPORT + Fixed::ONE };
        let bounds = ray.bounds().grown(frame.widest + slack);
        let lines =
            |low: Fixed, high: Fixed, at: Fixed| self.cells.lines(low.max(at - reach), high.min(at + reach));
        let mut nearest: Option<Hit> = None;
        for row in lines(bounds.min.y, bounds.max.y, anchor.y) {
            for column in lines(bounds.min.x, bounds.max.x, anchor.x) {
                for target in frame.in_cell(morton::encode(column, row)) {
                    let Some(distance) =
                        target.hitbox.at(target.position - target.stride * fraction).hit(ray)
                    else {
                        continue;
                    };
                    let hit = Hit { id: target.id, group: target.group, distance };
                    let nearer = nearest.is_none_or(|best| (distance, hit.id) < (best.distance, best.id));
                    if nearer && anchor.is_within(reach, target.position) && accept(&hit) {
                        nearest = Some(hit);
                    }
                }
            }
        }
        nearest
    }
}
