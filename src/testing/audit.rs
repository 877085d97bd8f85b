//! Checking views against a brute-force search, and clients against the server's true states.

use std::collections::{BTreeSet, VecDeque};

use tickmesh_aoi::{Interest, View, ViewSettings, access, as_seen};
use tickmesh_client::Client;
use tickmesh_sim::engine::{IdMap, Role, Rules, Shard};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{EntityId, Fixed, Game, State, Tick};

use super::node::SimNode;

/// One tick in this many is checked. It shares no factor with the usual periods of snapshots and refreshes.
const PERIOD: u64 = 7;
/// Checked ticks are kept this long for their snapshots to arrive.
const KEPT: usize = 12;
/// Views measure distance in 64ths of a metre on each axis.
const ROUNDING: Fixed = Fixed::ratio(1, 16);

/// What comparing clients with the server has found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Audit {
    /// Entity states that clients decoded, and that were compared with the server's.
    pub states: u64,
    /// Views whose members were compared with a search of the whole world.
    pub views: u64,
    /// How many of either differed.
    pub mismatches: u64,
    /// The first that did, in words.
    pub first_mismatch: Option<String>,
}

impl Audit {
    fn require(&mut self, holds: bool, problem: impl FnOnce() -> String) {
        if !holds {
            self.mismatches += 1;
            self.first_mismatch.get_or_insert_with(problem);
        }
    }
}

/// The world at a checked tick.
struct Truth<E> {
    tick: Tick,
    entities: IdMap<(E, Role)>,
    /// By avatar, the members of views that this tick's snapshot brought wholly up to date.
    complete_views: IdMap<BTreeSet<EntityId>>,
}

pub(super) struct Auditor<G: Game> {
    pub audit: Audit,
    pub is_on: bool,
    rules: Rules<G>,
    settings: ViewSettings,
    truths: VecDeque<Truth<G::Entity>>,
}

impl<G: Game> Auditor<G> {
    pub fn new(rules: &Rules<G>, settings: &ViewSettings) -> Self {
        Self {
            audit: Audit::default(),
            is_on: true,
            rules: rules.clone(),
            settings: settings.clone(),
            truths: VecDeque::new(),
        }
    }

    /// Call it between ticks, with the avatars of the clients that decode.
    pub fn check_server(&mut self, node: &SimNode<G>, avatars: impl Iterator<Item = EntityId>) {
        let tick = node.server.sinks.tick;
        if !self.is_on || !tick.0.is_multiple_of(PERIOD) {
            return;
        }
        let mut truth = Truth { tick, entities: IdMap::default(), complete_views: IdMap::default() };
        for record in node.records() {
            let other_owner = truth.entities.insert(record.id, (record.state.clone(), record.role));
            self.audit.require(other_owner.is_none(), || {
                format!("tick {tick}: entity {} has two owners", record.id)
            });
        }
        let mut owners = Vec::new();
        node.list_owners(&mut owners);
        let twice = super::checkers::account_with_two_avatars(owners);
        self.audit.require(twice.is_none(), || {
            format!("tick {tick}: client {} has two avatars", twice.unwrap_or(0))
        });
        for avatar in avatars {
            let view = node.server.workers.iter().find_map(|worker| worker.view(avatar).zip(worker.shard()));
            let Some((view, shard)) = view.filter(|(view, _)| view.tick() == tick) else { continue };
            let (members, age) = (view.entities().collect(), tick.since(view.refreshed()));
            let is_fresh = age < self.rules.setup.ticks(ViewSettings::REFRESH_MS).into();
            self.audit.require(is_fresh, || {
                format!("tick {tick}: the view of {avatar} was last searched {age} ticks ago")
            });
            if age == 0 {
                self.check_members(&truth, (shard, avatar), view, &members);
            }
            if view.is_complete() {
                truth.complete_views.insert(avatar, members);
            }
        }
        if self.truths.len() == KEPT {
            self.truths.pop_front();
        }
        self.truths.push_back(truth);
    }

    fn check_members(
        &mut self,
        truth: &Truth<G::Entity>,
        (shard, avatar): (&Shard<G>, EntityId),
        view: &View<G::Entity>,
        members: &BTreeSet<EntityId>,
    ) {
        let (rules, viewer, tick, radius) =
            (&self.rules, &truth.entities[&avatar].0, truth.tick, self.settings.radius);
        let watched = BTreeSet::from_iter(rules.watched(viewer));
        let is_within = |slack, state: &G::Entity| match viewer.position() {
            Some(centre) => rules.is_in_range((centre, viewer.layer()), state, radius, slack),
            None => state.position().is_none(),
        };
        let may_have = |id: &EntityId, (state, role): &(G::Entity, Role)| {
            let is_in_range = is_within(ViewSettings::HYSTERESIS + ROUNDING, state) || watched.contains(id);
            *id != avatar
                && *role != Role::Spectator
                && is_in_range
                && access(shard, (avatar, viewer), state, view.lookahead()).is_some()
        };
        // Global entities are at distance zero.
        let distance = |state: &G::Entity| {
            viewer.position().zip(state.position()).map_or(Fixed::ZERO, |(from, to)| from.distance(to))
        };
        let allowed = truth.entities.iter().filter(|(id, entity)| may_have(id, entity));
        let mut allowed = Vec::from_iter(allowed.map(|(id, (state, _))| (distance(state), *id)));
        allowed.sort_unstable();
        // In a full view, a member may keep its place against a stranger that is a little nearer. What moves may take the
        // place of what rests at any distance, so only an avatar has a sure claim then.
        let crowded_out = allowed
            .get(self.settings.max_view as usize - 1)
            .map_or(Fixed::MAX, |(edge, _)| *edge * Fixed::ratio(87, 100));
        let has_claim = |&&(distance, id): &&(Fixed, EntityId)| {
            let (state, role) = &truth.entities[&id];
            distance < crowded_out - ROUNDING
                && is_within(-ROUNDING, state)
                && (*role == Role::Player || !view.is_cut())
        };
        let missing = allowed.iter().filter(has_claim).find(|(_, id)| !members.contains(id));
        let missing = missing.filter(|_| *view.interest() == Interest::default());
        let surplus = members.len() - allowed.iter().filter(|(_, id)| members.contains(id)).count();
        self.audit.views += 1;
        self.audit.require(missing.is_none() && surplus == 0, || {
            format!("tick {tick}: the view of {avatar} lacks {missing:?} (distance, id), and has {surplus} that it should not")
        });
    }

    /// Call it when `client` has just completed the snapshot of `tick`.
    pub fn check_client(&mut self, client: &Client<G>, tick: Tick) {
        let Some(truth) = self.truths.iter().find(|truth| truth.tick == tick) else { return };
        let Some((avatar, mirror)) =
            client.avatar_id().zip(client.mirror()).filter(|(_, mirror)| mirror.tick() == tick)
        else {
            return;
        };
        if let Some(((_, own), (true_own, _))) = mirror.avatar().zip(truth.entities.get(&avatar)) {
            let same = own.same_part(true_own, Part::Own) && own.same_part(true_own, Part::OwnCold);
            self.audit.states += 1;
            self.audit
                .require(same, || format!("tick {tick}: {avatar} has itself as {own:?}, not {true_own:?}"));
        }
        let members = truth.complete_views.get(&avatar).filter(|_| mirror.decodes_others());
        if let Some(members) = members {
            let held: BTreeSet<_> = mirror.entities().map(|track| track.id()).collect();
            self.audit.require(held == *members, || {
                format!("tick {tick}: {avatar} is wrong about {:?}", &held ^ members)
            });
        }
        for track in mirror.entities() {
            let state = truth.entities.get(&track.id()).map(|(state, _)| state);
            let is_paced =
                |state| self.rules.game.is_dormant(state) || self.rules.game.update_interval_ms(state) > 0;
            // A dormant entity that was moving is sent once more, where it was.
            let is_new =
                track.tick() == tick && !state.is_some_and(|state| self.rules.game.is_dormant(state));
            if is_new || (members.is_some() && !state.is_some_and(is_paced)) {
                let expected = state.map(|state| as_seen(state, track.precision_bits()));
                self.audit.states += 1;
                self.audit.require(expected.as_ref() == Some(track.state()), || {
                    format!(
                        "tick {tick}: {avatar} has {} as {:?}, not {expected:?}",
                        track.id(),
                        track.state()
                    )
                });
            }
        }
    }
}
