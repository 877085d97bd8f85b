//! A world that tests steer by commands alone, as clients do.

use tickmesh_arena::{Arena, Avatar, Entity, Fire, Input};
use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::{Action, Command, Genesis, Rewind, Rules};
use tickmesh_sim::{Angle, Data, EntityId, Fixed, Holds, Join, Setup, Tick, Vec3};

pub const RED: EntityId = EntityId(2);
pub const BLUE: EntityId = EntityId(3);
pub const OTHER_RED: EntityId = EntityId(4);
pub const OTHER_BLUE: EntityId = EntityId(5);

pub struct World {
    pub rules: Rules<Arena>,
    pub cluster: Cluster<Arena>,
}

pub fn genesis(workload: &str, players: u32, seed: u64) -> Genesis {
    let setup = Setup::new(workload, players, 60);
    Genesis { setup, seed, key: None, tick: Tick(0), max_rewind_ms: 250 }
}

/// The client id is the avatar's id, so that ids give teams.
pub fn join(id: EntityId, text: &str) -> (EntityId, Action<Arena>) {
    let mut user_data = [0; 256];
    user_data[..text.len()].copy_from_slice(text.as_bytes());
    (id, Action::Join(Box::new(Join { client_id: id.0, user_data })))
}

/// An input, rounded as the wire rounds it.
pub fn input(id: EntityId, mut input: Input) -> (EntityId, Action<Arena>) {
    assert_eq!(input.conform(), 0);
    (id, Action::Input(input, Rewind::NONE))
}

impl World {
    pub fn new(workload: &str, players: u32, workers: usize, seed: u64) -> Self {
        let genesis = genesis(workload, players, seed);
        let rules = genesis.rules().unwrap();
        Self { cluster: Cluster::new(&rules, &genesis, workers), rules }
    }

    /// An open world in which each avatar has walked to its place, and is named after its id.
    pub fn staged(places: &[(EntityId, Vec3)]) -> Self {
        let mut world = Self::new("battle", 30, 7, 1);
        world.step(places.iter().map(|&(id, _)| join(id, &format!("player {}", id.0))));
        places.iter().for_each(|&(id, place)| world.walk(id, place));
        world
    }

    pub fn step(&mut self, actions: impl IntoIterator<Item = (EntityId, Action<Arena>)>) {
        self.cluster.step(actions.into_iter().map(|(entity, action)| Command { entity, action })).unwrap();
    }

    pub fn wait(&mut self, ticks: u32) {
        (0..ticks).for_each(|_| self.step([]));
    }

    pub fn all<K: Clone>(&self) -> Vec<(EntityId, K)>
    where
        Entity: Holds<K>,
    {
        let records = self.cluster.entities().into_iter();
        records.filter_map(|record| Some((record.id, Holds::<K>::get(&record.state)?.clone()))).collect()
    }

    pub fn avatar(&self, id: EntityId) -> Avatar {
        self.all().into_iter().find(|(found, _)| *found == id).unwrap().1
    }

    pub fn owner(&self, id: EntityId) -> usize {
        self.cluster.shards().position(|shard| shard.store().find_owned(id).is_some()).unwrap()
    }

    pub fn heading(&self, id: EntityId, goal: Vec3) -> Angle {
        let offset = goal - self.avatar(id).position;
        Angle::toward(offset.x, offset.y)
    }

    pub fn shot(&self, shooter: EntityId, target: EntityId, fire: Fire) -> (EntityId, Action<Arena>) {
        let heading = self.heading(shooter, self.avatar(target).position);
        input(shooter, Input { heading, fire, ..Input::default() })
    }

    /// Shoots, and waits until the shot has landed and the weapon is ready again.
    pub fn shoot(&mut self, shooter: EntityId, target: EntityId, fire: Fire) {
        self.step([self.shot(shooter, target, fire)]);
        self.wait(if fire == Fire::Rifle { 12 } else { 95 });
    }

    pub fn walk(&mut self, id: EntityId, goal: Vec3) {
        for _ in 0..3_000 {
            if self.avatar(id).position.is_within(Fixed::ratio(1, 16), goal) {
                return;
            }
            self.step([input(id, Input { heading: self.heading(id, goal), walk: 1, ..Input::default() })]);
        }
        panic!("{id} is stuck at {:?} on its way to {goal:?}", self.avatar(id).position);
    }

    /// Walks to a `goal` on a north-south lane, by lanes. Some way out of a block is always free.
    pub fn walk_by_lanes(&mut self, id: EntityId, goal: Vec3) {
        let (start, level) = (self.avatar(id).position, self.rules.game.level());
        let lane = |at: Fixed, next: i32| Fixed::int((at.floor() / 16 + next) * 16);
        let exits = [0, 1]
            .map(|next| [Vec3 { x: lane(start.x, next), ..start }, Vec3 { y: lane(start.y, next), ..start }]);
        let is_free = |exit: &Vec3| {
            (0..=64).all(|part| level.floor(start.lerp(*exit, Fixed::ratio(part, 64))) == Fixed::ZERO)
        };
        let exit = exits.concat().into_iter().find(is_free).unwrap();
        let crossing = Vec3::new(lane(exit.x, 0), lane(exit.y, 0), Fixed::ZERO);
        let inset = |at: Fixed| at.clamp(Fixed::ratio(1, 4), level.side() - Fixed::ratio(1, 4));
        let route = [exit, crossing, Vec3 { x: goal.x, ..crossing }, goal];
        for stop in route.map(|stop| Vec3::new(inset(stop.x), inset(stop.y), stop.z)) {
            self.walk(id, stop);
        }
    }

    pub fn clamped(&self) -> u64 {
        self.cluster.shards().map(|shard| shard.counters().values_clamped).sum()
    }
}
