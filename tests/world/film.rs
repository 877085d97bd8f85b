//! What one player is shown, frame by frame, beside what really happened.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tickmesh::Simulation;
use tickmesh::client::ViewTime;
use tickmesh_sim::{EntityId, Fixed, Game, Geometry, State, Tick, Vec3};

type Places = BTreeMap<EntityId, Vec3>;

/// A frame at every tick.
pub struct Film<E> {
    player: usize,
    truth: BTreeMap<Tick, Places>,
    pub frames: Vec<(ViewTime, BTreeMap<EntityId, E>)>,
}

/// Lengths in metres, in ascending order.
#[derive(Debug)]
pub struct Spread(Vec<f64>);

impl Spread {
    fn of(lengths: impl Iterator<Item = Fixed>) -> Self {
        let mut lengths: Vec<_> = lengths.map(Fixed::to_f64).collect();
        lengths.sort_by(f64::total_cmp);
        assert!(lengths.len() >= 30, "too little was filmed");
        Self(lengths)
    }

    pub fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share) as usize]
    }

    pub fn max(&self) -> f64 {
        self.quantile(1.0)
    }
}

impl<E: State> Film<E> {
    pub fn of(player: usize) -> Self {
        Self { player, truth: BTreeMap::new(), frames: Vec::new() }
    }

    pub fn shoot<G: Game<Entity = E>>(&mut self, world: &mut Simulation<G>, duration: Duration) -> &mut Self {
        for _ in 0..duration.as_millis() * 60 / 1_000 {
            world.run_ticks(1);
            let places = world.entities().filter_map(|(_, it)| Some((it.id, it.state.position()?)));
            self.truth.insert(Tick(world.ticks()), places.collect());
            let now = world.now();
            let client = &world.player(self.player).client;
            let drawn: Vec<_> = client.entities(now).collect();
            let distinct: BTreeSet<_> = drawn.iter().map(|(id, _)| id).collect();
            assert_eq!(distinct.len(), drawn.len(), "an entity is drawn twice");
            self.frames.push((client.view_time(now).unwrap(), drawn.into_iter().collect()));
        }
        self
    }

    /// Where an entity really was at `time`.
    fn truth(&self, id: EntityId, time: ViewTime) -> Option<Vec3> {
        let [from, to] = [0, 1].map(|later| self.truth.get(&(time.tick() + later))?.get(&id).copied());
        let (from, to) = from.zip(to)?;
        Some(if from.is_within(Geometry::TELEPORT, to) {
            from.lerp(to, time.ticks_after(time.tick()))
        } else {
            from
        })
    }

    fn miss(&self, frame: usize, id: EntityId) -> Option<Vec3> {
        let (time, drawn) = &self.frames[frame];
        Some(drawn.get(&id)?.position()? - self.truth(id, *time)?)
    }

    /// For each entity in each frame but the first: the frame's number, and the entity.
    fn sightings(&self) -> impl Iterator<Item = (usize, EntityId)> {
        (1..self.frames.len()).flat_map(|frame| self.frames[frame].1.keys().map(move |&id| (frame, id)))
    }

    /// How far entities were drawn from where they were at the time shown.
    pub fn errors(&self) -> Spread {
        Spread::of(self.sightings().filter_map(|(frame, id)| Some(self.miss(frame, id)?.length())))
    }

    /// How much each frame's step differed from the true one. This is what a player sees as a jerk.
    pub fn jerks(&self) -> Spread {
        let jerk = |(frame, id)| Some(self.miss(frame, id)?.distance(self.miss(frame - 1, id)?));
        Spread::of(self.sightings().filter_map(jerk))
    }

    /// How far entities moved on the screen from frame to frame.
    pub fn steps(&self) -> Spread {
        let place = |frame: usize, id| self.frames[frame].1.get(&id)?.position();
        Spread::of(
            self.sightings()
                .filter_map(|(frame, id)| Some(place(frame, id)?.distance(place(frame - 1, id)?))),
        )
    }

    /// Whether every frame has exactly `count` entities.
    pub fn always_shows(&self, count: usize) -> bool {
        self.frames.iter().all(|(_, drawn)| drawn.len() == count)
    }
}
