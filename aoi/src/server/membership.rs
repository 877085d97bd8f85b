//! Who is in a view, and in which ring.
//!
//! A view is searched anew every few snapshots. In between, only what has spawned or teleported can enter.

use tickmesh_sim::engine::{Index, Role, Rules, Shard, Slot};
use tickmesh_sim::{Fixed, Game, State, Tick, Vec3};

use super::members::{bit, each, those};
use super::nearby::{Nearby, squared, within};
use super::private::Grants;
use super::recency::Recency;
use super::{Ring, View, ViewSettings, Viewer};
use crate::Interest;
use crate::codec::snapshot::MAX_MEMBERS;

/// The distance of a member that is to leave.
const GONE: f32 = f32::INFINITY;
/// Members count as a tenth nearer than they are, so that the edges of a crowded view and of rings do not flicker.
const FAVOUR: f32 = 0.8;

/// Set in the key of something still, which so sorts after all that moves.
const STILL: u64 = 1 << 63;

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
    /// The entities of which the viewer at hand has a tier.
    granted: Vec<(Slot, u8)>,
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
            granted: Vec::new(),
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
            let state = &store.record(slot).state;
            self.arrivals_index.put(slot, state.layer(), state.position().expect("an index lists the slot"));
        }
    }

    /// Lists the members that stay, with their distances times `favour`, and the strangers that enter.
    fn list_keys<G: Game>(&mut self, view: &View<G::Entity>, viewer: &Viewer<G>, favour: f32) {
        // Floats that are not negative sort as their bits do.
        let key = |distance: f32, whose: usize| u64::from(distance.to_bits()) << 32 | whose as u64;
        self.keys.clear();
        for (number, distances) in self.distances[..view.members.blocks.len()].iter().enumerate() {
            let staying = each(number, within(distances, f32::MAX));
            self.keys.extend(staying.map(|member| key(distances[member % 64] * favour, member)));
        }
        let strangers = self.strangers[..self.entering].iter().zip(MAX_MEMBERS..);
        self.keys.extend(strangers.map(|(&(distance, _), whose)| key(distance, whose)));
        for key in self.keys.iter_mut().take_while(|_| viewer.replicas.has_still) {
            let whose = *key as u32 as usize;
            let slot = whose
                .checked_sub(MAX_MEMBERS)
                .map_or_else(|| view.members.slots[whose], |it| self.strangers[it].1);
            *key |= if viewer.replicas.is_still(slot) { STILL } else { 0 };
        }
    }

    /// Turns away all but the first `most` of the listed keys. Returns the key of the first that is.
    fn cut(&mut self, most: usize) -> u64 {
        let first_cut = *self.keys.select_nth_unstable(most).1;
        for whose in self.keys[most..].iter().map(|&key| key as u32 as usize) {
            match whose.checked_sub(MAX_MEMBERS) {
                Some(stranger) => self.strangers[stranger].0 = GONE,
                None => self.distances[whose / 64][whose % 64] = GONE,
            }
        }
        self.keep_strangers(|distance, _| distance != GONE);
        first_cut
    }

    #[inline]
    fn keep_strangers(&mut self, mut keeps: impl FnMut(f32, Slot) -> bool) {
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
        let has_room = |view: &View<G::Entity>, slot| {
            let (members, most) = (&view.members, viewer.settings.max_view);
            let moving = members.present().filter(|&member| !viewer.replicas.is_still(members.slots[member]));
            members.count() < most || (!viewer.replicas.is_still(slot) && moving.count() < most as usize)
        };
        self.arrivals_index.visit(
            viewer.state.layer(),
            centre,
            viewer.settings.radius.min(view.horizon),
            |slot, _| {
                let members = &view.members;
                if viewer.replicas.upset.age(slot) < recent
                    && slot != viewer.slot
                    && !members.holds(slot, viewer.store.record(slot).id)
                    && has_room(view, slot)
                    && viewer.has_in_range(slot, Fixed::ZERO)
                    && wants(&view.interest, viewer, slot, false)
                    && viewer.access(slot).is_some()
                {
                    add(view, viewer, slot);
                }
            },
        );
    }

    fn search_anew<G: Game>(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>, rings: bool) {
        let blocks = view.members.blocks.len();
        self.mark_members(view, viewer);
        self.distances[..blocks].fill([GONE; 64]);
        self.entering = 0;
        self.granted.clear();
        if let Some(centre) = viewer.state.position() {
            self.find_nearest(view, viewer, centre);
        }
        let edges = if rings { self.ring_edges(view, viewer) } else { [GONE; Ring::MAX - 1] };
        viewer.store.globals().iter().for_each(|&(_, slot)| self.keep_near(view, viewer, slot));
        for slot in viewer.shard.rules().watched(viewer.state).filter_map(|id| viewer.store.find(id)) {
            if viewer.store.is_placed(slot) {
                self.keep_strangers(|_, other| other != slot);
                self.keep_near(view, viewer, slot);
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
        if G::Entity::HAS_TIERS {
            let granted =
                self.granted.iter().map(|&(slot, tiers)| (slot, viewer.store.record(slot).id, tiers));
            let granted = granted
                .filter(|&(slot, id, _)| view.members.holds(slot, id))
                .map(|(_, id, tiers)| (id, tiers));
            let own = (viewer.store.record(viewer.slot).id, u8::MAX);
            view.grants.get_or_insert_with(Grants::new).renew(granted.chain([own]));
        }
    }

    /// Has the global or watched entity in `slot` count as very near.
    fn keep_near<G: Game>(&mut self, view: &View<G::Entity>, viewer: &Viewer<G>, slot: Slot) {
        let kind = viewer.store.record(slot).state.kind();
        let is_sent = viewer.shard.rules().classes.of(kind).view_radius != Some(Fixed::ZERO);
        if slot != viewer.slot
            && is_sent
            && view.interest.wants_kind(kind)
            && grant(&mut self.granted, viewer, slot)
        {
            let member = self.marks[slot.index()].wrapping_sub(self.round) as usize;
            if member < MAX_MEMBERS {
                self.distances[member / 64][member % 64] = 0.0;
            } else {
                self.strangers[self.entering] = (0.0, slot);
                self.entering += 1;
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
        let most = viewer.settings.max_view as usize;
        let mut count = self.collect(view, viewer, centre, view.horizon);
        if count >= most {
            self.list_keys(view, viewer, FAVOUR);
        }
        // Something that moves beyond the horizon comes before anything still within it.
        if view.horizon < Fixed::MAX
            && (count < most || self.keys.iter().filter(|&&key| key < STILL).count() < most)
        {
            count = self.collect(view, viewer, centre, Fixed::MAX);
            self.list_keys(view, viewer, FAVOUR);
        }
        let first_cut = (count > most).then(|| self.cut(most));
        let edge =
            first_cut.filter(|&key| key < STILL).map(|key| Fixed::from_raw(distance_of(key).sqrt() as i32));
        (view.is_cut, view.horizon) =
            (first_cut.is_some(), edge.map_or(Fixed::MAX, |edge| edge + edge / 5 + Fixed::ONE));
    }

    /// Finds the distance of all that the view may hold within `horizon`, and returns how many they are.
    fn collect<G: Game>(
        &mut self,
        view: &View<G::Entity>,
        viewer: &Viewer<G>,
        centre: Vec3,
        horizon: Fixed,
    ) -> usize {
        let Self { nearby, marks, round, distances, strangers, granted, .. } = self;
        let (flat, marks, round, strangers) =
            (distances.as_flattened_mut(), &marks[..], *round, &mut strangers[..]);
        let mut entering = 0;
        for (class, index) in
            viewer.store.indexes().filter(|(class, _)| class.view_radius != Some(Fixed::ZERO))
        {
            let radius = class.view_radius.unwrap_or(viewer.settings.radius);
            let (enter, exit) =
                (squared(radius.min(horizon)), (radius + ViewSettings::HYSTERESIS).min(horizon));
            // The test cannot be predicted, so everything is written, and what fails is written over.
            nearby.visit(index, (centre, viewer.state.layer()), exit, |slot, distance| {
                let member = (marks[slot.index()].wrapping_sub(round) as usize).min(MAX_MEMBERS);
                (flat[member], strangers[entering]) = (distance, (distance, slot));
                entering += usize::from((member == MAX_MEMBERS) & (distance <= enter));
            });
        }
        self.entering = entering;

        let narrowed = view.interest != Interest::default();
        granted.clear();
        let mut count = 0;
        for (number, distances) in distances[..view.members.blocks.len()].iter_mut().enumerate() {
            let (near, slots) = (within(distances, f32::MAX), view.members.slots_of(number));
            let outside = if narrowed {
                those(|index| near & bit(index) != 0 && !wants(&view.interest, viewer, slots[index], true))
            } else {
                0
            };
            let unwanted = outside
                | those(|index| near & !outside & bit(index) != 0 && !grant(granted, viewer, slots[index]));
            each(0, unwanted).for_each(|index| distances[index] = GONE);
            count += (near & !unwanted).count_ones() as usize;
        }
        let mut granted = std::mem::take(granted);
        self.keep_strangers(|_, slot| {
            slot != viewer.slot
                && (!narrowed || wants(&view.interest, viewer, slot, false))
                && grant(&mut granted, viewer, slot)
        });
        self.granted = granted;
        count + self.entering
    }

    /// The distance at which each ring but the last ends: at its own edge, or sooner if what moves fills it.
    fn ring_edges<G: Game>(&mut self, view: &View<G::Entity>, viewer: &Viewer<G>) -> [f32; Ring::MAX - 1] {
        let settings = viewer.settings;
        self.list_keys(view, viewer, 1.0);
        if viewer.replicas.has_still {
            self.keys.retain(|&key| key < STILL);
        }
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

/// Whether the game lets the viewer see the entity in `slot`. Notes the tiers that it grants.
#[inline]
fn grant<G: Game>(granted: &mut Vec<(Slot, u8)>, viewer: &Viewer<G>, slot: Slot) -> bool {
    let access = viewer.access(slot);
    granted.extend(access.filter(|&tiers| G::Entity::HAS_TIERS && tiers != 0).map(|tiers| (slot, tiers)));
    access.is_some()
}

/// Whether the viewer's client asks to see the entity in `slot`.
fn wants<G: Game>(interest: &Interest, viewer: &Viewer<G>, slot: Slot, is_member: bool) -> bool {
    let state = &viewer.store.record(slot).state;
    let slack = if is_member { ViewSettings::HYSTERESIS } else { Fixed::ZERO };
    let inside = |(centre, position): (Vec3, Vec3)| {
        interest.shape.contains(position - centre, viewer.game.facing(viewer.state), slack)
    };
    interest.wants_kind(state.kind()) && viewer.state.position().zip(state.position()).is_none_or(inside)
}
