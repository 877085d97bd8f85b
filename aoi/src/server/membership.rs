//! Who is in a view, and in which ring.
//!
//! A view is searched anew every few snapshots. In between, only what has spawned or teleported can enter.

use tickmesh_sim::engine::{Cells, Grid, Point, Rules, Shard, Slot, Store};
use tickmesh_sim::{Fixed, Game, State, Tick, Vec3};

use super::members::{bit, each};
use super::{Replicator, Ring, Terms, View, ViewSettings, Viewer};
use crate::Interest;
use crate::codec::snapshot::MAX_MEMBERS;

/// Marks a slot that is not in the view at hand.
const STRANGER: u16 = u16::MAX;

/// A slot's number in the view of one search. Marks of earlier searches need no clearing.
#[derive(Clone, Copy, Debug, Default)]
struct Mark {
    round: u16,
    member: u16,
}

impl Mark {
    #[inline]
    fn member_in(self, round: u16) -> u16 {
        std::hint::select_unpredictable(self.round == round, self.member, STRANGER)
    }
}

/// An entity in range.
#[derive(Clone, Copy, Debug, Default)]
struct Candidate {
    /// Squared, in 64ths of a metre.
    distance: u64,
    slot: Slot,
    member: u16,
}

impl Candidate {
    /// Members count as a tenth nearer, so that the edge of a crowded view does not flicker.
    fn standing(&self) -> u64 {
        if self.member == STRANGER { self.distance } else { self.distance - self.distance / 5 }
    }
}

/// A length as a [`Candidate::distance`].
fn squared(length: Fixed) -> u64 {
    u64::from((length.raw() >> 10).unsigned_abs()).pow(2)
}

#[inline]
fn distance_squared(from: Vec3, to: Vec3) -> u64 {
    // Both are inside the world, so no difference overflows.
    let axis = |from: Fixed, to: Fixed| i64::from((to.raw() - from.raw()) >> 10).pow(2).cast_unsigned();
    axis(from.x, to.x) + axis(from.y, to.y) + axis(from.z, to.z)
}

/// Working memory, and the recent arrivals that all views share.
pub struct Search {
    period: u64,
    /// By slot.
    marks: Vec<Mark>,
    /// The number of the search at hand.
    round: u16,
    /// By member: whether it stays. The last entry takes the strangers.
    kept: Vec<bool>,
    candidates: Vec<Candidate>,
    arrivals: Vec<(Tick, Slot)>,
    arrivals_grid: Grid,
}

impl Search {
    pub fn new<G: Game>(rules: &Rules<G>, settings: &ViewSettings, capacity: usize) -> Self {
        Self {
            period: rules.setup.ticks(ViewSettings::REFRESH_MS).into(),
            marks: Vec::with_capacity(capacity),
            round: 0,
            kept: Vec::with_capacity(MAX_MEMBERS + 1),
            candidates: Vec::with_capacity(capacity),
            arrivals: Vec::with_capacity(capacity),
            arrivals_grid: Grid::new(Cells::new(&rules.geometry, settings.radius * 2, 64), capacity),
        }
    }

    pub fn note_arrivals<E: State>(&mut self, store: &Store<E>, tick: Tick) {
        self.marks.resize(store.slots(), Mark::default());
        self.candidates.resize(store.slots() + 1, Candidate::default());
        let is_listed = |&(appeared, slot): &(Tick, Slot)| {
            store.record(slot).appeared == appeared && store.is_placed(slot)
        };
        self.arrivals.retain(|arrival| tick.since(arrival.0) < self.period && is_listed(arrival));
        self.arrivals.extend(store.touched().iter().map(|&slot| (tick, slot)).filter(is_listed));
        if !(self.arrivals.is_empty() && self.arrivals_grid.points().is_empty()) {
            let cells = self.arrivals_grid.cells();
            self.arrivals_grid.rebuild(self.arrivals.iter().map(|&(_, slot)| {
                let position = store.record(slot).state.position().unwrap_or_default();
                (cells.code(position), Point { position, slot })
            }));
        }
    }
}

impl<G: Game> Replicator<G> {
    /// Brings the members of `view` up to date, for the avatar in `slot`.
    pub fn refresh(&mut self, view: &mut View<G::Entity>, shard: &Shard<G>, slot: Slot, terms: &Terms) {
        let viewer = Viewer::new(shard, slot);
        let teleported = self.replicas.details[slot.index()].appeared > view.previous;
        if self.tick >= view.next_refresh || teleported {
            // Each view has a phase of its own, so that clients who join together do not stay in step.
            let phase = self.tick.0.wrapping_add(shard.store().record(slot).id.0) % self.search.period;
            view.next_refresh = self.tick + (self.search.period - phase);
            self.search_anew(view, &viewer, terms.rings);
            (view.refreshed, view.ringed) = (self.tick, terms.rings);
        } else if let Some(centre) = viewer.state.position() {
            self.admit_arrivals(view, &viewer, centre);
        }
    }

    fn admit_arrivals(&self, view: &mut View<G::Entity>, viewer: &Viewer<G>, centre: Vec3) {
        self.search.arrivals_grid.visit(centre, self.settings.radius.min(view.horizon), |point, _| {
            let slot = point.slot;
            if self.replicas.details[slot.index()].appeared <= view.previous || slot == viewer.slot {
                return;
            }
            let (id, members) = (viewer.shard.store().record(slot).id, &view.members);
            let known = members
                .present()
                .any(|member| members.slots[member] == slot && members.details[member].id == id);
            if !known
                && members.count() < self.settings.max_view
                && wants(&view.interest, viewer, slot, false)
            {
                self.add(view, viewer, slot);
            }
        });
    }

    fn search_anew(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>, rings: bool) {
        self.mark_members(view, viewer.shard.store());
        let mut count = viewer.state.position().map_or(0, |centre| self.find_nearest(view, viewer, centre));
        let edges = if rings { self.ring_edges(count) } else { [u64::MAX; Ring::MAX] };
        for &(_, slot) in viewer.shard.store().globals() {
            let member = self.search.marks[slot.index()].member_in(self.search.round);
            if slot != viewer.slot && wants(&view.interest, viewer, slot, false) {
                self.search.candidates[count] = Candidate { distance: 0, slot, member };
                count += 1;
            }
        }

        let kept = &mut self.search.kept;
        kept.clear();
        kept.resize(view.members.slots.len() + 1, false);
        for candidate in &self.search.candidates[..count] {
            let last = kept.len() - 1;
            kept[usize::from(candidate.member).min(last)] = true;
        }
        for number in 0..view.members.blocks.len() {
            let stays = kept[number * 64..][..64].as_chunks::<8>().0.iter().rev().fold(0, |all, eight| {
                // The product gathers the low bit of each byte into the top byte.
                all << 8 | u64::from_le_bytes(eight.map(u8::from)).wrapping_mul(0x0102_0408_1020_4080) >> 56
            });
            each(number, view.members.blocks[number].present() & !stays)
                .for_each(|member| view.members.remove(member));
        }
        let reassign = rings || view.ringed;
        for candidate in &self.search.candidates[..count] {
            let is_new = candidate.member == STRANGER;
            let member =
                if is_new { self.add(view, viewer, candidate.slot) } else { Some(candidate.member.into()) };
            if let Some(member) = member.filter(|_| reassign) {
                self.assign_ring(view, member, candidate.distance, &edges, is_new);
            }
        }
    }

    /// Notes each member's number by its slot, removes those that have gone, and wakes those that have changed.
    fn mark_members(&mut self, view: &mut View<G::Entity>, store: &Store<G::Entity>) {
        self.search.round = self.search.round.checked_add(1).unwrap_or_else(|| {
            self.search.marks.fill(Mark::default());
            1
        });
        for number in 0..view.members.blocks.len() {
            let (block, slots) = (view.members.blocks[number], view.members.slots_of(number));
            let roused = self.replicas.changed_after(view.refreshed, slots, block.resting);
            let suspect = self.replicas.turned_over_after(
                view.refreshed,
                slots,
                block.present() & !block.resting | roused,
            );
            each(number, roused).for_each(|member| view.rouse(member));
            for member in each(number, suspect) {
                if !self.is_same(view, member, store) {
                    view.members.remove(member);
                }
            }
            let (slots, marks, round) =
                (view.members.slots_of(number), &mut self.search.marks[..], self.search.round);
            for member in each(number, view.members.blocks[number].present()) {
                marks[slots[member % 64].index()] = Mark { round, member: member as u16 };
            }
        }
    }

    /// Whether a member's slot still holds its entity, as the kind that the client knows.
    pub(super) fn is_same(&self, view: &View<G::Entity>, member: usize, store: &Store<G::Entity>) -> bool {
        let (slot, details) = (view.members.slots[member], &view.members.details[member]);
        store.holds(slot)
            && store.record(slot).id == details.id
            && self.replicas.details[slot.index()].kind == details.kind
    }

    /// Leaves at most `max_view` candidates at the start of the list, and returns how many.
    fn find_nearest(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>, centre: Vec3) -> usize {
        let (most, exit) = (self.settings.max_view as usize, self.settings.exit_radius());
        let mut count = self.collect(view, viewer, centre, view.horizon.min(exit));
        if count < most && view.horizon < exit {
            count = self.collect(view, viewer, centre, exit);
        }
        view.horizon = Fixed::MAX;
        if count > most {
            let (_, first_cut, _) =
                self.search.candidates[..count].select_nth_unstable_by_key(most, Candidate::standing);
            let edge = Fixed::from_raw(i32::try_from(first_cut.standing().isqrt() << 10).unwrap_or(i32::MAX));
            view.horizon = edge + edge / 5 + Fixed::ONE;
        }
        count.min(most)
    }

    fn collect(&mut self, view: &View<G::Entity>, viewer: &Viewer<G>, centre: Vec3, radius: Fixed) -> usize {
        let (enter, exit) = (squared(self.settings.radius.min(radius)), squared(radius));
        let (candidates, marks, round) =
            (&mut self.search.candidates[..], &self.search.marks[..], self.search.round);
        let mut near = 0;
        viewer.shard.grid().visit_runs(centre, radius, |run| {
            // Whether a point is in range cannot be predicted, so write each one and advance only past the good.
            for &Point { position, slot } in run {
                let distance = distance_squared(centre, position);
                candidates[near] = Candidate { distance, slot, member: STRANGER };
                near += usize::from(distance <= exit);
            }
        });
        let narrowed = view.interest != Interest::default();
        let mut count = 0;
        for index in 0..near {
            let Candidate { distance, slot, .. } = candidates[index];
            let member = marks[slot.index()].member_in(round);
            let allowed = if narrowed {
                wants(&view.interest, viewer, slot, member != STRANGER)
            } else {
                viewer.can_see(slot)
            };
            candidates[count] = Candidate { distance, slot, member };
            count +=
                usize::from(allowed & (slot != viewer.slot) & ((member != STRANGER) | (distance <= enter)));
        }
        count
    }

    fn add(&self, view: &mut View<G::Entity>, viewer: &Viewer<G>, slot: Slot) -> Option<usize> {
        let (id, kind) = (viewer.shard.store().record(slot).id, self.replicas.details[slot.index()].kind);
        view.members.add(slot, id, kind, self.tick)
    }

    /// The distance at which each ring ends: at its own edge, or sooner if it is full.
    fn ring_edges(&mut self, count: usize) -> [u64; Ring::MAX] {
        let mut edges = [u64::MAX; Ring::MAX];
        let mut candidates = &mut self.search.candidates[..count];
        let inner = &self.settings.rings[..self.settings.rings.len() - 1];
        for (edge, ring) in edges.iter_mut().zip(inner).rev() {
            *edge = squared(self.settings.radius * Fixed::ratio(ring.within_percent as i32, 100));
            if candidates.len() > ring.nearest as usize {
                let (nearer, first_out, _) =
                    candidates.select_nth_unstable_by_key(ring.nearest as usize, |it| it.distance);
                *edge = first_out.distance.min(*edge);
                candidates = nearer;
            }
        }
        edges
    }

    fn assign_ring(
        &self,
        view: &mut View<G::Entity>,
        member: usize,
        distance: u64,
        edges: &[u64; Ring::MAX],
        is_new: bool,
    ) {
        let ring_at = |distance: u64| edges.iter().map(|&edge| usize::from(distance > edge)).sum::<usize>();
        let block = view.members.block(member);
        let before: usize =
            (1..).zip(block.outer).map(|(ring, mask)| ring * usize::from(mask & bit(member) != 0)).sum();
        // Moving outward takes a tenth more distance than moving inward.
        let ring = if is_new {
            ring_at(distance)
        } else {
            before.clamp(ring_at(distance - distance / 5), ring_at(distance))
        };
        if ring != before {
            view.members.set_ring(member, ring, self.settings.rings[ring].dropped_bits(), view.previous);
        }
    }
}

/// Whether the game lets the viewer see the entity in `slot`, and its client asks to.
fn wants<G: Game>(interest: &Interest, viewer: &Viewer<G>, slot: Slot, is_member: bool) -> bool {
    let state = &viewer.shard.store().record(slot).state;
    let slack = if is_member { ViewSettings::HYSTERESIS } else { Fixed::ZERO };
    let inside = |(centre, position): (Vec3, Vec3)| {
        interest.shape.contains(position - centre, viewer.shard.rules().game.facing(viewer.state), slack)
    };
    viewer.can_see(slot)
        && interest.wants_kind(state.kind())
        && viewer.state.position().zip(state.position()).is_none_or(inside)
}
