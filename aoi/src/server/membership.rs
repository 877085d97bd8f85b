//! Who is in a view, and at which level.
//!
//! A view is searched anew every few snapshots. In between, only what has spawned or teleported can enter.

use tickmesh_bits::cache::prefetch;
use tickmesh_sim::engine::{Index, Role, Rules, Shard, Slot};
use tickmesh_sim::{Fixed, Game, State, Tick, Vec3};

use super::members::{bit, each, those};
use super::nearby::{Nearby, squared, visit_aimed, within};
use super::private::Grants;
use super::recency::Recency;
use super::renewals::Key;
use super::rings::{Edges, FAVOUR};
use super::{Falloff, View, ViewSettings, Viewer};
use crate::Interest;
use crate::codec::snapshot::MAX_MEMBERS;

/// The distance of a member that is to leave.
const GONE: f32 = f32::INFINITY;

/// What spawns near a larger view waits for the next search, since finding whether it is a member takes too long.
const LARGE_VIEW: u32 = 1_024;
/// The most entities that a viewer counts as aiming at.
const MOST_AIMED: usize = 16;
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
    distances: Box<[[f32; 64]]>,
    /// Entities in range that are not members. Only the first `entering` count.
    strangers: Vec<(f32, Slot)>,
    entering: usize,
    /// Distances to select among, with whose they are in the low bits.
    keys: Vec<u64>,
    /// The entities of which the viewer at hand has a tier.
    granted: Vec<(Slot, u8)>,
    /// Whether the game has ever hidden an entity. If so, it reads those that it is asked about.
    has_hidden: bool,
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
            distances: vec![[GONE; 64]; MAX_MEMBERS / 64 + 1].into(),
            strangers: Vec::with_capacity(capacity + 1),
            entering: 0,
            keys: Vec::with_capacity(capacity),
            granted: Vec::new(),
            has_hidden: false,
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

    /// Lists the members that stay, with their favoured distances, and the strangers that enter.
    fn list_keys<G: Game>(&mut self, view: &View<G::Entity>, viewer: &Viewer<G>) {
        // Floats that are not negative sort as their bits do.
        let key = |distance: f32, whose: usize| u64::from(distance.to_bits()) << 32 | whose as u64;
        self.keys.clear();
        for (number, distances) in self.distances[..view.members.blocks.len()].iter().enumerate() {
            let staying = each(number, within(distances, f32::MAX));
            self.keys.extend(staying.map(|member| key(distances[member % 64] * FAVOUR, member)));
        }
        let strangers = self.strangers[..self.entering].iter().zip(MAX_MEMBERS..);
        self.keys.extend(strangers.map(|(&(distance, _), whose)| key(distance, whose)));
        for key in self.keys.iter_mut().take_while(|_| viewer.replicas.has_still) {
            let whose = *key as u32 as usize;
            let slot = whose
                .checked_sub(MAX_MEMBERS)
                .map_or_else(|| view.members.slot(whose), |it| self.strangers[it].1);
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
    pub fn refresh<G: Game>(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>, falloff: Falloff) {
        let slot = viewer.slot;
        let teleported = viewer.store.record(slot).appeared > view.tick();
        if viewer.replicas.tick >= view.next_refresh || teleported {
            // Each view has a phase of its own, so that clients who join together do not stay in step.
            let phase = viewer.replicas.tick.0.wrapping_add(viewer.store.record(slot).id.0) % self.period;
            view.next_refresh = viewer.replicas.tick + (self.period - phase);
            self.search_anew(view, viewer, falloff);
            view.refreshed = viewer.replicas.tick;
        } else if let Some(centre) = viewer.state.position().filter(|_| view.members.count() <= LARGE_VIEW) {
            self.admit_arrivals(view, viewer, centre);
        }
    }

    fn admit_arrivals<G: Game>(&self, view: &mut View<G::Entity>, viewer: &Viewer<G>, centre: Vec3) {
        let recent = viewer.replicas.tick.since(view.tick());
        let has_room = |view: &View<G::Entity>, slot| {
            let (members, most) = (&view.members, viewer.settings.max_view);
            let moving = members.present().filter(|&member| !viewer.replicas.is_still(members.slot(member)));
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
                    add(view, viewer, slot, 0);
                }
            },
        );
    }

    fn search_anew<G: Game>(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>, falloff: Falloff) {
        let blocks = view.members.blocks.len();
        self.mark_members(view, viewer);
        self.distances[..blocks].fill([GONE; 64]);
        self.entering = 0;
        self.granted.clear();
        if let Some(centre) = viewer.state.position() {
            self.find_nearest(view, viewer, centre);
        }
        let edges = Edges::new(viewer.settings, falloff, |count| self.count_moving(view, viewer, count));
        if falloff.has_rings() {
            self.favour_aimed(viewer);
        }
        let before = std::mem::replace(&mut view.falloff, falloff);
        if falloff.is_paced && !before.is_paced {
            view.entered = view.tick();
            view.members.blocks.iter_mut().for_each(|block| block.visited = view.entered);
        }
        let far = viewer.settings.far_level().filter(|_| before.is_paced);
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
            if falloff.has_rings() || before.has_rings() {
                edges.assign(
                    falloff,
                    &mut view.members,
                    number,
                    &self.distances[number],
                    |members, member, level| {
                        let from = members.keys[member].level();
                        members.set_level(member, level);
                        // A short code of the new level serves a client that has kept up with a near one.
                        if !viewer.has_last_state(members, members.slot(member)) {
                            members.resend(member, level == 0 || Some(from) == far);
                        }
                    },
                );
            }
        }
        for &(distance, slot) in &self.strangers[..self.entering] {
            add(view, viewer, slot, edges.ring(distance));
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

    /// Notes each member's number by its slot, and removes those that have gone.
    fn mark_members<G: Game>(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>) {
        self.round = self.round.checked_add(MAX_MEMBERS as u32).unwrap_or_else(|| {
            self.marks.fill(0);
            MAX_MEMBERS as u32
        });
        for number in 0..view.members.blocks.len() {
            let (present, keys) = (view.members.blocks[number].present(), view.members.keys_of(number));
            for member in each(number, viewer.replicas.upset.after(view.refreshed, keys, present)) {
                if !viewer.has_same(view, member) {
                    view.members.remove(member);
                }
            }
            let (block, keys) = (&view.members.blocks[number], view.members.keys_of(number));
            let (marks, first) = (&mut self.marks[..], self.round + 64 * number as u32);
            for index in each(0, block.present()) {
                marks[keys[index % 64].slot().index()] = first + index as u32;
            }
            let is_at_rest = |index: usize| viewer.replicas.is_at_rest(keys[index % 64].slot());
            let is_unchanged = block.is_quiet && viewer.replicas.woken <= view.refreshed;
            view.members.blocks[number].is_quiet =
                is_unchanged || (block.is_still && each(0, block.present()).all(is_at_rest));
        }
    }

    /// Leaves at most `max_view` members and strangers with a distance.
    fn find_nearest<G: Game>(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>, centre: Vec3) {
        let most = viewer.settings.max_view as usize;
        let mut count = self.collect(view, viewer, centre, view.horizon);
        if count >= most {
            self.list_keys(view, viewer);
        }
        // Something that moves beyond the horizon comes before anything still within it.
        if view.horizon < Fixed::MAX
            && (count < most || self.keys.iter().filter(|&&key| key < STILL).count() < most)
        {
            count = self.collect(view, viewer, centre, Fixed::MAX);
            self.list_keys(view, viewer);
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
        let Self { nearby, marks, round, distances, strangers, granted, has_hidden, .. } = self;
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
            let (near, keys) = (within(distances, f32::MAX), view.members.keys_of(number));
            if *has_hidden {
                each(0, near).for_each(|index| prefetch(&viewer.store.record(keys[index].slot()).state));
            }
            let outside = if narrowed {
                those(|index| {
                    near & bit(index) != 0 && !wants(&view.interest, viewer, keys[index].slot(), true)
                })
            } else {
                0
            };
            let unwanted = outside
                | those(|index| {
                    near & !outside & bit(index) != 0 && !grant(granted, viewer, keys[index].slot())
                });
            *has_hidden |= unwanted != outside;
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
        self.has_hidden |= !narrowed && self.entering + 1 < entering;
        count + self.entering
    }

    /// Gives `count` the distances of all that stays or enters, with a bit for each that moves.
    fn count_moving<G: Game>(
        &self,
        view: &View<G::Entity>,
        viewer: &Viewer<G>,
        count: &mut dyn FnMut(&[f32], u64),
    ) {
        let is_still = |slot| viewer.replicas.has_still && viewer.replicas.is_still(slot);
        for (number, distances) in self.distances[..view.members.blocks.len()].iter().enumerate() {
            let keys = view.members.keys_of(number);
            count(distances, within(distances, f32::MAX) & !those(|index| is_still(keys[index].slot())));
        }
        self.strangers[..self.entering]
            .iter()
            .for_each(|&(distance, slot)| count(&[distance], (!is_still(slot)).into()));
    }

    /// Has the members that the viewer aims at count as very near, so that a shot at any distance is judged by the
    /// detail that the shooter was sent.
    fn favour_aimed<G: Game>(&mut self, viewer: &Viewer<G>) {
        let Some((centre, facing)) = viewer.state.position().zip(viewer.game.facing(viewer.state)) else {
            return;
        };
        let range = viewer.settings.radius.min(viewer.shard.rules().geometry.reach);
        self.keys.clear();
        for (_, index) in viewer.store.indexes().filter(|(class, _)| !class.is_static) {
            visit_aimed(index, (centre, viewer.state.layer()), facing, range, |slot| {
                let member = (self.marks[slot.index()].wrapping_sub(self.round) as usize).min(MAX_MEMBERS);
                let distance = self.distances[member / 64][member % 64];
                if member < MAX_MEMBERS && distance != GONE {
                    self.keys.push(u64::from(distance.to_bits()) << 32 | member as u64);
                }
            });
        }
        if self.keys.len() > MOST_AIMED {
            self.keys.select_nth_unstable(MOST_AIMED);
        }
        self.keys
            .iter()
            .take(MOST_AIMED)
            .for_each(|&key| self.distances.as_flattened_mut()[key as u32 as usize] = 0.0);
    }
}

fn distance_of(key: u64) -> f32 {
    f32::from_bits((key >> 32) as u32)
}

fn add<G: Game>(view: &mut View<G::Entity>, viewer: &Viewer<G>, slot: Slot, ring: usize) {
    let (record, replicas) = (viewer.store.record(slot), viewer.replicas);
    let is_still =
        record.role == Role::Thing && viewer.store.is_placed(slot) && record.changed < replicas.tick;
    let kind = record.state.kind() as u16;
    let is_pinned = replicas.renewals.is_exact(kind);
    let key = Key::new(slot, if is_pinned { 0 } else { view.falloff.level(ring) });
    if let Some(member) =
        view.members.add(key, (record.id, kind), is_still, replicas.tick).filter(|_| is_pinned)
    {
        view.members.block(member).pinned |= bit(member);
    }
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
