//! Who is in a view, and in which ring.
//!
//! A view is searched anew every few snapshots. In between, only what has spawned or teleported can enter.

use tickmesh_sim::engine::{Index, Role, Rules, Shard, Slot};
use tickmesh_sim::{Fixed, Game, State, Tick, Vec3};

use super::members::{bit, each, those};
use super::nearby::{Nearby, squared, within};
use super::recency::Recency;
use super::{Ring, View, ViewSettings, Viewer};
use crate::Interest;
use crate::codec::snapshot::MAX_MEMBERS;

/// The distance of a member that is to leave.
const GONE: f32 = f32::INFINITY;
/// Members count as a tenth nearer than they are, so that the edges of a crowded view and of rings do not flicker.
const FAVOUR: f32 = 0.8;

/// Working memory, and the indexes that all views share. Distances are squared.
pub struct Search {
    period: u64,
    nearby: Nearby,
    /// By slot: its number in the view at hand, plus `round`. Marks of earlier searches need no clearing.
    marks: Vec<u32>,
    round: u32,
    /// By block and member. One more block takes what is written for strangers.
    distances: Box<[[f32; 64]; MAX_MEMBERS / 64 + 1]>,
    /// Entities in range that are not members. Only the first `entering` count.
    strangers: Vec<(f32, Slot)>,
    entering: usize,
    /// Distances to select among, with whose they are in the low bits.
    keys: Vec<u64>,
    /// What has spawned or teleported since the oldest search of any view.
    arrivals: Vec<(Tick, Slot)>,
    arrivals_index: Index,
}

impl Search {
    pub fn new<G: Game>(rules: &Rules<G>, settings: &ViewSettings, capacity: usize) -> Self {
        Self {
            period: rules.setup.ticks(ViewSettings::REFRESH_MS).into(),
            nearby: Nearby::new(capacity),
            marks: Vec::with_capacity(capacity),
            round: 0,
            distances: Box::new([[GONE; 64]; MAX_MEMBERS / 64 + 1]),
            strangers: Vec::with_capacity(capacity + 1),
            entering: 0,
            keys: Vec::with_capacity(capacity),
            arrivals: Vec::with_capacity(capacity),
            arrivals_index: Index::new(&rules.geometry, settings.radius * 4, capacity),
        }
    }

    pub fn begin_tick<G: Game>(&mut self, shard: &Shard<G>, upset: &Recency) {
        let (store, tick) = (shard.store(), shard.tick());
        self.marks.resize(store.slots(), 0);
        self.strangers.resize(store.slots() + 1, (GONE, Slot(0)));
        let is_listed = |&(appeared, slot): &(Tick, Slot)| {
            store.record(slot).appeared == appeared && store.is_placed(slot)
        };
        for (_, slot) in self
            .arrivals
            .extract_if(.., |arrival| tick.since(arrival.0) >= self.period || !is_listed(arrival))
        {
            self.arrivals_index.remove(slot);
        }
        let upset = store.touched().iter().filter(|&&slot| upset.age(slot) == 0);
        self.arrivals.extend(upset.map(|&slot| (tick, slot)).filter(is_listed));
        for &(_, slot) in &self.arrivals {
            self.arrivals_index
                .put(slot, store.record(slot).state.position().expect("the index lists the slot"));
        }
    }

    /// Lists the members that stay, with their distances times `favour`, and the strangers that enter.
    fn list_keys(&mut self, blocks: usize, favour: f32) {
        // Floats that are not negative sort as their bits do.
        let key = |distance: f32, whose: usize| u64::from(distance.to_bits()) << 32 | whose as u64;
        self.keys.clear();
        for (number, distances) in self.distances[..blocks].iter().enumerate() {
            let staying = each(number, within(distances, f32::MAX));
            self.keys.extend(staying.map(|member| key(distances[member % 64] * favour, member)));
        }
        let strangers = self.strangers[..self.entering].iter().zip(MAX_MEMBERS..);
        self.keys.extend(strangers.map(|(&(distance, _), whose)| key(distance, whose)));
    }

    /// Turns away all but the `most` nearest. Returns the distance of the first that is.
    fn cut(&mut self, blocks: usize, most: usize) -> f32 {
        self.list_keys(blocks, FAVOUR);
        let first_cut = *self.keys.select_nth_unstable(most).1;
        for whose in self.keys[most..].iter().map(|&key| key as u32 as usize) {
            match whose.checked_sub(MAX_MEMBERS) {
                Some(stranger) => self.strangers[stranger].0 = GONE,
                None => self.distances[whose / 64][whose % 64] = GONE,
            }
        }
        self.keep_strangers(|distance, _| distance != GONE);
        distance_of(first_cut)
    }

    #[inline]
    fn keep_strangers(&mut self, keeps: impl Fn(f32, Slot) -> bool) {
        for place in 0..std::mem::take(&mut self.entering) {
            let (distance, slot) = self.strangers[place];
            self.strangers[self.entering] = (distance, slot);
            self.entering += usize::from(keeps(distance, slot));
        }
    }

    /// Brings the members of `view` up to date.
    #[inline]
    pub fn refresh<G: Game>(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>, rings: bool) {
        let slot = viewer.slot;
        let teleported = viewer.replicas.details[slot.index()].appeared > view.previous;
        if viewer.replicas.tick >= view.next_refresh || teleported {
            // Each view has a phase of its own, so that clients who join together do not stay in step.
            let phase = viewer.replicas.tick.0.wrapping_add(viewer.store.record(slot).id.0) % self.period;
            view.next_refresh = viewer.replicas.tick + (self.period - phase);
            self.search_anew(view, viewer, rings);
            (view.refreshed, view.ringed) = (viewer.replicas.tick, rings);
        } else if let Some(centre) = viewer.state.position() {
            self.admit_arrivals(view, viewer, centre);
        }
    }

    fn admit_arrivals<G: Game>(&self, view: &mut View<G::Entity>, viewer: &Viewer<G>, centre: Vec3) {
        let recent = viewer.replicas.tick.since(view.previous);
        self.arrivals_index.visit(centre, viewer.settings.radius.min(view.horizon), |slot, _| {
            let members = &view.members;
            if viewer.replicas.upset.age(slot) < recent
                && slot != viewer.slot
                && !members.holds(slot, viewer.store.record(slot).id)
                && members.count() < viewer.settings.max_view
                && wants(&view.interest, viewer, slot, false)
            {
                add(view, viewer, slot);
            }
        });
    }

    fn search_anew<G: Game>(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>, rings: bool) {
        let blocks = view.members.blocks.len();
        self.mark_members(view, viewer);
        self.distances[..blocks].fill([GONE; 64]);
        self.entering = 0;
        if let Some(centre) = viewer.state.position() {
            self.find_nearest(view, viewer, centre);
        }
        let edges = if rings { self.ring_edges(viewer.settings, blocks) } else { [GONE; Ring::MAX - 1] };
        for &(_, slot) in viewer.store.globals() {
            if slot != viewer.slot && wants(&view.interest, viewer, slot, false) {
                let member = self.marks[slot.index()].wrapping_sub(self.round) as usize;
                if member < MAX_MEMBERS {
                    self.distances[member / 64][member % 64] = 0.0;
                } else {
                    self.strangers[self.entering] = (0.0, slot);
                    self.entering += 1;
                }
            }
        }

        for number in 0..blocks {
            let leaving = view.members.blocks[number].present() & !within(&self.distances[number], f32::MAX);
            each(number, leaving).for_each(|member| view.members.remove(member));
            if rings || view.ringed {
                self.assign_rings(view, viewer, number, &edges);
            }
        }
        for &(distance, slot) in &self.strangers[..self.entering] {
            let ring = edges.iter().filter(|&&edge| distance > edge).count();
            if let Some(member) = add(view, viewer, slot).filter(|_| ring > 0) {
                view.members.set_ring(
                    member,
                    ring,
                    viewer.settings.rings[ring].dropped_bits(),
                    view.previous,
                );
            }
        }
    }

    /// Notes each member's number by its slot, removes those that have gone, and wakes those that have changed.
    fn mark_members<G: Game>(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>) {
        self.round = self.round.checked_add(MAX_MEMBERS as u32).unwrap_or_else(|| {
            self.marks.fill(0);
            MAX_MEMBERS as u32
        });
        for number in 0..view.members.blocks.len() {
            let (block, slots) = (view.members.blocks[number], view.members.slots_of(number));
            let roused = viewer.replicas.woken.after(view.refreshed, slots, block.resting);
            let upset =
                viewer.replicas.upset.after(view.refreshed, slots, block.present() & !block.resting | roused);
            each(number, roused).for_each(|member| view.rouse(member));
            view.members.blocks[number].settled &= !upset;
            for member in each(number, upset) {
                if !viewer.has_same(view, member) {
                    view.members.remove(member);
                }
            }
            let (slots, marks) = (view.members.slots_of(number), &mut self.marks[..]);
            let first = self.round + 64 * number as u32;
            for index in each(0, view.members.blocks[number].present()) {
                marks[slots[index % 64].index()] = first + index as u32;
            }
        }
    }

    /// Leaves at most `max_view` members and strangers with a distance.
    fn find_nearest<G: Game>(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>, centre: Vec3) {
        let (most, exit) = (viewer.settings.max_view as usize, viewer.settings.exit_radius());
        let mut count = self.collect(view, viewer, centre, view.horizon.min(exit));
        if count < most && view.horizon < exit {
            count = self.collect(view, viewer, centre, exit);
        }
        view.horizon = Fixed::MAX;
        if count > most {
            let edge = Fixed::from_raw(self.cut(view.members.blocks.len(), most).sqrt() as i32);
            view.horizon = edge + edge / 5 + Fixed::ONE;
        }
    }

    /// Finds the distance of all that the view may hold within `radius`, and returns how many they are.
    fn collect<G: Game>(
        &mut self,
        view: &View<G::Entity>,
        viewer: &Viewer<G>,
        centre: Vec3,
        radius: Fixed,
    ) -> usize {
        let enter = squared(viewer.settings.radius.min(radius));
        let Self { nearby, marks, round, distances, strangers, .. } = self;
        let (flat, marks, round, strangers) =
            (distances.as_flattened_mut(), &marks[..], *round, &mut strangers[..]);
        let mut entering = 0;
        // The test cannot be predicted, so everything is written, and what fails is written over.
        nearby.visit(viewer.store.index(), centre, radius, |slot, distance| {
            let member = (marks[slot.index()].wrapping_sub(round) as usize).min(MAX_MEMBERS);
            (flat[member], strangers[entering]) = (distance, (distance, slot));
            entering += usize::from((member == MAX_MEMBERS) & (distance <= enter));
        });
        self.entering = entering;

        let narrowed = view.interest != Interest::default();
        let mut count = 0;
        for (number, distances) in distances[..view.members.blocks.len()].iter_mut().enumerate() {
            let (near, slots) = (within(distances, f32::MAX), view.members.slots_of(number));
            let unwanted = if narrowed {
                those(|index| near & bit(index) != 0 && !wants(&view.interest, viewer, slots[index], true))
            } else {
                those(|index| near & bit(index) != 0 && !viewer.can_see(slots[index]))
            };
            each(0, unwanted).for_each(|index| distances[index] = GONE);
            count += (near & !unwanted).count_ones() as usize;
        }
        self.keep_strangers(|_, slot| {
            slot != viewer.slot
                && if narrowed { wants(&view.interest, viewer, slot, false) } else { viewer.can_see(slot) }
        });
        count + self.entering
    }

    /// The distance at which each ring but the last ends: at its own edge, or sooner if it is full.
    fn ring_edges(&mut self, settings: &ViewSettings, blocks: usize) -> [f32; Ring::MAX - 1] {
        self.list_keys(blocks, 1.0);
        let (mut edges, mut keys) = ([GONE; Ring::MAX - 1], &mut self.keys[..]);
        let inner = &settings.rings[..settings.rings.len() - 1];
        for (edge, ring) in edges.iter_mut().zip(inner).rev() {
            *edge = squared(settings.radius * Fixed::ratio(ring.within_percent as i32, 100));
            if keys.len() > ring.nearest as usize {
                let (nearer, first_out, _) = keys.select_nth_unstable(ring.nearest as usize);
                (*edge, keys) = (distance_of(*first_out).min(*edge), nearer);
            }
        }
        edges
    }

    fn assign_rings<G: Game>(
        &self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        number: usize,
        edges: &[f32; Ring::MAX - 1],
    ) {
        let (block, distances) = (view.members.blocks[number], &self.distances[number]);
        let (mut beyond, mut were_beyond, mut moving) = ([0; Ring::MAX - 1], 0, 0);
        for (ring, &edge) in edges.iter().enumerate().rev() {
            were_beyond |= block.outer[ring];
            beyond[ring] = were_beyond & !within(distances, edge) | !within(distances, edge / FAVOUR);
            moving |= beyond[ring] ^ were_beyond;
        }
        for member in each(number, moving & block.present()) {
            let ring = beyond.iter().filter(|&&mask| mask & bit(member) != 0).count();
            view.members.set_ring(member, ring, viewer.settings.rings[ring].dropped_bits(), view.previous);
        }
    }
}

fn distance_of(key: u64) -> f32 {
    f32::from_bits((key >> 32) as u32)
}

fn add<G: Game>(view: &mut View<G::Entity>, viewer: &Viewer<G>, slot: Slot) -> Option<usize> {
    let store = viewer.store;
    let record = store.record(slot);
    let is_still =
        record.role == Role::Thing && store.is_placed(slot) && record.changed < viewer.replicas.tick;
    view.members.add(slot, record.id, record.state.kind() as u16, is_still, viewer.replicas.tick)
}

/// Whether the game lets the viewer see the entity in `slot`, and its client asks to.
fn wants<G: Game>(interest: &Interest, viewer: &Viewer<G>, slot: Slot, is_member: bool) -> bool {
    let state = &viewer.store.record(slot).state;
    let slack = if is_member { ViewSettings::HYSTERESIS } else { Fixed::ZERO };
    let inside = |(centre, position): (Vec3, Vec3)| {
        interest.shape.contains(position - centre, viewer.game.facing(viewer.state), slack)
    };
    viewer.can_see(slot)
        && interest.wants_kind(state.kind())
        && viewer.state.position().zip(state.position()).is_none_or(inside)
}
