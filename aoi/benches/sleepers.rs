//! What 50,000 sleeping entities with hitboxes add to a tick: its step, its history and its snapshots.
//!
//! `cargo bench --package tickmesh-aoi`

use std::time::{Duration, Instant};

use tickmesh_aoi::{Falloff, InputNumber, Replicator, SnapshotBudget, View, ViewSettings};
use tickmesh_sim::engine::{Genesis, Shard, Slot};
use tickmesh_sim::{Angle, Context, Fixed, Game, Geometry, Hitbox, Join, Joined, Setup, State, Tick, Vec3};

/// They walk in one corner of the world, where each sees about 100 others.
const WALKERS: usize = 1_000;
const CORNER: Fixed = Fixed::int(560);
const SLEEPERS: u32 = 50_000;
const BUDGET: SnapshotBudget = SnapshotBudget {
    bytes: usize::MAX,
    allowance: usize::MAX,
    update_hz: 30,
    falloff: Falloff { is_tolerant: false, is_paced: false },
    slowdown: 0,
    lookahead: 0,
    last_input: InputNumber(0),
    input_margin: 0,
    choked: false,
};

/// The sleepers are spread evenly over a world of this side, in metres. With a side of zero there are none.
struct Yard(u32);

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Body {
    #[field(position)]
    position: Vec3,
    heading: Option<Angle>,
}

impl Game for Yard {
    const NAME: &'static str = "yard";

    type Entity = Body;
    type Input = ();
    type Effect = ();
    type Message = ();
    type Event = ();
    type Outbox = ();
    type Bot = ();

    fn new(setup: &Setup) -> Result<Self, String> {
        Ok(Self(setup.players))
    }

    fn geometry(&self) -> Geometry {
        Geometry {
            side: Fixed::int(self.0 as i32).max(CORNER),
            view_radius: Fixed::int(100),
            reach: Fixed::int(100),
        }
    }

    fn populate(&self, context: &mut Context<Self>) {
        for number in 0..WALKERS + if self.0 > 0 { SLEEPERS as usize } else { 0 } {
            let (random, is_walker) = (context.random(), number < WALKERS);
            let side = if is_walker { CORNER } else { self.geometry().side };
            let [x, y] = [(); 2].map(|()| random.between(Fixed::ZERO, side));
            let heading = is_walker.then(|| random.angle());
            context.spawn(Body { position: Vec3::new(x, y, Fixed::ZERO), heading });
        }
    }

    fn join(&self, _: &Join, _: &mut Context<Self>) -> Joined<Body> {
        Joined::Refused("the walkers are the viewers")
    }

    fn movement(&self, _: &mut Body, (): &()) {}

    fn step(&self, me: &mut Body, context: &mut Context<Self>) {
        let Some(heading) = &mut me.heading else { return context.sleep() };
        let next = me.position + heading.direction() * Fixed::ratio(1, 12);
        if context.random().one_in(60) || next.x.min(next.y) < Fixed::ZERO || next.x.max(next.y) > CORNER {
            *heading = context.random().angle();
        } else {
            me.position = next;
        }
    }

    fn hitbox(&self, _: &Body) -> Option<Hitbox> {
        Some(Hitbox { half_width: Fixed::ratio(1, 2), height: Fixed::int(2) })
    }
}

struct World {
    shard: Shard<Yard>,
    replicator: Replicator,
    views: Vec<View<Body>>,
}

impl World {
    fn new(side: u32) -> Self {
        let setup = Setup::new("default", side, 60);
        let genesis = Genesis { setup, seed: 1, key: None, tick: Tick(0), max_rewind_ms: 500 };
        let rules = genesis.rules().expect("the setup is valid");
        let replicator = Replicator::new(&rules, &ViewSettings::new(&rules.geometry), WALKERS);
        let views = (0..WALKERS).map(|_| View::new(false)).collect();
        Self { shard: Shard::new(&rules, &genesis, true, WALKERS), replicator, views }
    }

    /// Runs a second of ticks. Each walker gets a snapshot in every other tick, and acknowledges it at once.
    fn run(&mut self) -> Duration {
        let (Self { shard, replicator, views }, began) = (self, Instant::now());
        for _ in 0..60 {
            shard.step_alone();
            replicator.update(shard);
            for (slot, view) in (0..).map(Slot).zip(&mut *views).skip(shard.tick().0 as usize % 2).step_by(2)
            {
                replicator.refresh(view, shard, slot, &BUDGET);
                replicator.plan(view, shard, slot, &BUDGET);
                let mut sequences = 64 * shard.tick().0..64 * shard.tick().0;
                while !replicator.is_written() {
                    replicator.write(view, shard, slot, sequences.end, &mut [0; 1_100]);
                    sequences.end += 1;
                }
                replicator.acknowledge(view, sequences);
            }
        }
        began.elapsed() / 60
    }
}

fn main() {
    println!(
        "| side of the world | sleepers in a view | tick without, µs | with | ratio |\n|---|---|---|---|---|"
    );
    for side in [32_000, 16_000, 4_000] {
        let mut worlds = [World::new(0), World::new(side)];
        let mut pairs: Vec<_> =
            (0..44).map(|_| worlds.each_mut().map(|it| it.run().as_secs_f64() * 1e6)).skip(4).collect();
        pairs.sort_by(|one, other| (one[1] / one[0]).total_cmp(&(other[1] / other[0])));
        let [without, with] = pairs[pairs.len() / 2];
        let resting: usize =
            worlds[1].views.iter().map(|it| it.entities().count() - it.moving() as usize).sum();
        let in_view = resting as f64 / WALKERS as f64;
        println!("| {side} m | {in_view:.1} | {without:.0} | {with:.0} | {:.2} |", with / without);
    }
}
