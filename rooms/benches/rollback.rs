//! A rollback of 8 ticks in a world of 1,000 soldiers, restored by a flat copy, against one restored from a checkpoint.
//!
//! `cargo bench -p tickmesh-rooms`

use std::collections::VecDeque;

use criterion::Criterion;
use tickmesh_army::{Army, Place};
use tickmesh_rooms::{Arrival, Roll, Seats, Ticket, Turn, World};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Join, Setup, Tick};

const WINDOW: usize = 8;

/// Each army is ordered to the other's camp, so that all march and many fight.
const CHARGE: [Option<Place>; 2] = [Some(Place(255, 128)), Some(Place(0, 128))];

fn run(world: &mut World<Army>, ticks: usize) -> u64 {
    let turn = Turn { roll: Roll::plain(Seats::all(2)), inputs: &CHARGE };
    (0..ticks).for_each(|_| world.step(&turn, &mut VecDeque::new(), None));
    world.hash()
}

fn arrival(seat: u8) -> Arrival {
    let mut join = Join { client_id: seat.into(), user_data: [0; 256] };
    Ticket::player(1, 2).write(&mut join.user_data);
    Ticket::set_seat(&mut join, seat);
    Arrival { tick: Tick(1), seat, join }
}

fn bench(criterion: &mut Criterion) {
    let setup = Setup::new("regiment", 2, 60);
    let genesis = Genesis { setup, seed: 1, key: None, tick: Tick(0), max_rewind_ms: 0 };
    let rules = genesis.rules::<Army>().unwrap();
    let [mut confirmed, mut predicted] = [(); 2].map(|()| World::new(&rules, &genesis));
    confirmed.step(&Turn { roll: Roll::default(), inputs: &CHARGE }, &mut [0, 1].map(arrival).into(), None);
    run(&mut confirmed, 200);

    let (tick, saved) = (confirmed.tick(), confirmed.save());
    let load = || World::load(&rules, &genesis, tick, &saved).unwrap();
    predicted.copy_from(&confirmed);
    assert_eq!(run(&mut predicted, WINDOW), run(&mut load(), WINDOW));
    let moved = predicted.entities().filter(|&(id, entity)| confirmed.entity(id) != Some(entity)).count();
    assert_eq!((moved, confirmed.population()), (1_002, 1_002), "every entity changes");

    let mut group = criterion.benchmark_group("rollback_1000_entities");
    group.bench_function("restore/tickmesh", |b| b.iter(|| predicted.copy_from(&confirmed)));
    group.bench_function("restore/from_checkpoint", |b| b.iter(load));
    group.bench_function("restore_and_8_ticks/tickmesh", |b| {
        b.iter(|| {
            predicted.copy_from(&confirmed);
            run(&mut predicted, WINDOW)
        });
    });
    group.bench_function("restore_and_8_ticks/from_checkpoint", |b| b.iter(|| run(&mut load(), WINDOW)));
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    bench(&mut criterion);
    criterion.final_summary();
}
