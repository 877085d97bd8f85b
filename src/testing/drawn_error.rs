//! How far what clients draw is from what the server had: the guard on every saving of bytes.

use std::collections::BTreeMap;
use std::f64::consts::PI;
use std::time::Duration;

use hdrhistogram::Histogram;
use tickmesh_client::Client;
use tickmesh_sim::engine::{IdMap, Pose as Place, Query, Record, Role, Rules, Source, Target};
use tickmesh_sim::{Angle, EntityId, Fixed, Game, Geometry, Scene, State, Tick, Vec3};

/// Where each band of distance ends, in metres. Each band has its own percentile, so that the few entities that
/// are near count as much as the many that are far.
const BAND_ENDS_M: [f64; 4] = [10.0, 25.0, 50.0, f64::INFINITY];
/// An error is divided by the entity's distance, or by this if that is more.
const LEAST_DISTANCE_M: f64 = 25.0;
/// The share of the view radius that is measured. Beyond it, entities are on their way in or out of the view.
const MEASURED_RADIUS: Fixed = Fixed::ratio(9, 10);
/// The error of an entity that is not drawn.
const NOT_DRAWN: f64 = 1.0;
/// So many entities nearest to a viewer also have a percentile of their own, since in a crowd no band tells of them.
const NEAREST: usize = 100;
/// Errors are counted in millionths.
const STEPS: f64 = 1e6;
/// No client's view time is further behind than this.
const LONGEST_HISTORY_MS: u32 = 15_000;

/// The true world at the end of one tick.
struct Frame<E> {
    states: IdMap<E>,
    /// What a client may see, in order of x.
    visible: Vec<(Vec3, EntityId)>,
}

/// A frame, for a game's access rules to query.
struct TrueScene<'a, G: Game>(&'a Rules<G>, &'a Frame<G::Entity>);

impl<G: Game> Source for TrueScene<'_, G> {
    fn visit(&self, query: &Query, visit: &mut dyn FnMut(&Target)) {
        let Self(rules, Frame { states, visible }) = self;
        let (bounds, margin) = (query.bounds.grown(rules.classes.extent), rules.classes.extent);
        let strip = &visible[visible.partition_point(|(position, _)| position.x < bounds.min.x)..];
        let near = strip
            .iter()
            .take_while(|(at, _)| at.x <= bounds.max.x)
            .filter(|(at, _)| query.may_touch(*at, margin));
        near.filter_map(|(_, id)| Target::of(rules, *id, &states[id])).for_each(|target| visit(&target));
    }

    fn pose(&self, id: EntityId, _: &Query) -> Option<Place> {
        self.0.pose(self.1.states.get(&id)?)
    }
}

/// A true position and heading.
type Pose = (Vec3, Option<Angle>);

pub(crate) struct DrawnError<G: Game> {
    rules: Rules<G>,
    frames: BTreeMap<Tick, Frame<G::Entity>>,
    measured: Tick,
    bands: [Histogram<u64>; BAND_ENDS_M.len()],
    nearest: Histogram<u64>,
}

impl<G: Game> DrawnError<G> {
    pub fn new(rules: &Rules<G>) -> Self {
        let bands = BAND_ENDS_M.map(|_| Histogram::new(3).expect("three digits are allowed"));
        Self {
            rules: rules.clone(),
            frames: BTreeMap::new(),
            measured: Tick(0),
            nearest: bands[0].clone(),
            bands,
        }
    }

    /// Takes the entities that one node owns at the end of `tick`.
    pub fn record<'a>(&mut self, tick: Tick, records: impl Iterator<Item = &'a Record<G::Entity>>) {
        let frame =
            self.frames.entry(tick).or_insert(Frame { states: IdMap::default(), visible: Vec::new() });
        for record in records.filter(|record| !record.is_proxy()) {
            let is_new = frame.states.insert(record.id, record.state.clone()).is_none();
            let position = record.state.position().filter(|_| is_new && record.role != Role::Spectator);
            frame.visible.extend(position.map(|position| (position, record.id)));
        }
        frame.visible.sort_unstable_by_key(|(position, _)| position.x);
    }

    /// Once for each recorded tick, measures what `clients` draw. Each comes with the time on its own clock.
    pub fn measure<'a>(&mut self, clients: impl Iterator<Item = (&'a Client<G>, Duration)>) {
        let Some(&newest) = self.frames.keys().next_back().filter(|&&newest| newest > self.measured) else {
            return;
        };
        self.measured = newest;
        let oldest_drawn = clients.filter_map(|(client, now)| self.measure_client(client, now)).min();
        let limit = newest.0.saturating_sub(self.rules.setup.ticks(LONGEST_HISTORY_MS).into());
        self.frames = self.frames.split_off(&oldest_drawn.unwrap_or(newest).max(Tick(limit)));
    }

    /// The worst 99th percentile of the bands, if anything has been measured.
    pub fn p99(&self) -> Option<f64> {
        self.bands.iter().filter_map(p99).reduce(f64::max)
    }

    /// The 99th percentile over the entities nearest to each viewer.
    pub fn nearest_p99(&self) -> Option<f64> {
        p99(&self.nearest)
    }

    /// Returns the tick that the client draws.
    fn measure_client(&mut self, client: &Client<G>, now: Duration) -> Option<Tick> {
        let (avatar, time) = client.avatar_id().zip(client.view_time(now))?;
        let (tick, game) = (time.tick(), &self.rules.game);
        let (Some(earlier), Some(later)) = (self.frames.get(&tick), self.frames.get(&(tick + 1))) else {
            return Some(tick);
        };
        let pose = |state: &G::Entity| Some((state.position()?, game.facing(state)));
        let true_pose = |id| {
            let [earlier, later] = [earlier, later].map(|frame| pose(frame.states.get(&id)?));
            Some(between(earlier?, later?, time.ticks_after(tick)))
        };
        let Some((centre, _)) = true_pose(avatar) else { return Some(tick) };
        let drawn: IdMap<_> = client.entities(now).collect();

        let radius = self.rules.geometry.view_radius * MEASURED_RADIUS;
        let first = earlier.visible.partition_point(|(position, _)| centre.x - position.x > radius);
        let strip =
            earlier.visible[first..].iter().take_while(|(position, _)| position.x - centre.x <= radius);
        let (mut errors, is_interpolated) = (Vec::new(), |id| id != avatar && !client.predicts(id));
        for &(_, id) in
            strip.filter(|(position, id)| is_interpolated(*id) && centre.is_within(radius, *position))
        {
            let (viewer, state) = (&earlier.states[&avatar], &earlier.states[&id]);
            let is_in_range = self.rules.is_in_range((centre, viewer.layer()), state, radius, Fixed::ZERO);
            let has_access = || {
                game.access(
                    viewer,
                    state,
                    &Scene::new(&self.rules, &TrueScene(&self.rules, earlier), avatar, viewer.layer()),
                )
                .tiers()
                .is_some()
            };
            let may_be_seen =
                is_in_range && game.can_see(viewer, state) && (drawn.contains_key(&id) || has_access());
            let Some(truth) = true_pose(id).filter(|_| may_be_seen) else { continue };
            let distance = centre.distance(truth.0).to_f64();
            let error = match drawn.get(&id).and_then(pose) {
                Some(drawn) => metres_apart(drawn, truth) / distance.max(LEAST_DISTANCE_M),
                None => NOT_DRAWN,
            };
            let steps = (error * STEPS).round() as u64;
            self.bands[BAND_ENDS_M.partition_point(|&end| end < distance)] += steps;
            errors.push((distance.to_bits(), steps));
        }
        if errors.len() > NEAREST {
            errors.select_nth_unstable(NEAREST);
        }
        errors.iter().take(NEAREST).for_each(|&(_, steps)| self.nearest += steps);
        Some(tick)
    }
}

fn p99(errors: &Histogram<u64>) -> Option<f64> {
    (!errors.is_empty()).then(|| (errors.value_at_quantile(0.99) as f64 / STEPS).min(NOT_DRAWN))
}

/// A teleport takes no time, so nothing lies between its ends.
fn between(earlier: Pose, later: Pose, fraction: Fixed) -> Pose {
    if !earlier.0.is_within(Geometry::TELEPORT, later.0) {
        return earlier;
    }
    let heading = earlier.1.zip(later.1).map(|(earlier, later)| earlier.lerp(later, fraction));
    (earlier.0.lerp(later.0, fraction), heading)
}

/// The distance between the positions, plus the arc between the headings on a lever of 1 m.
fn metres_apart(one: Pose, other: Pose) -> f64 {
    let turn = one.1.zip(other.1).map_or(0, |(one, other)| (one - other).raw().cast_signed().unsigned_abs());
    one.0.distance(other.0).to_f64() + f64::from(turn) * PI / 32_768.0
}
