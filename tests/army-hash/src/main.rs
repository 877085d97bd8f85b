//! Plays 1,200 ticks of `army` with 1,000 soldiers, and prints the world's hash. As WebAssembly, it exports the hash.

use std::collections::VecDeque;

use tickmesh_army::{Army, Place};
use tickmesh_rooms::{Arrival, Roll, Seats, Ticket, Turn, World};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Join, Setup, Tick};

fn arrival(seat: u8) -> Arrival {
    let mut join = Join { client_id: seat.into(), user_data: [0; 256] };
    Ticket::player(1, 2).write(&mut join.user_data);
    Ticket::set_seat(&mut join, seat);
    Arrival { tick: Tick(1), seat, join }
}

#[cfg_attr(
    target_family = "wasm",
    expect(unsafe_code, reason = "no other symbol has the name"),
    unsafe(no_mangle)
)]
extern "C" fn army_hash() -> u64 {
    let setup = Setup::new("regiment", 2, 60);
    let genesis = Genesis { setup, seed: 1, key: None, tick: Tick(0), max_rewind_ms: 0 };
    let rules = genesis.rules::<Army>().expect("the game has that workload");
    let mut world = World::new(&rules, &genesis);
    let (mut arrivals, mut first) = (VecDeque::from([0, 1].map(arrival)), Vec::new());
    for tick in 0..1_200_u32 {
        // The armies are sent through each other, along a line that shifts.
        let inputs = [255, 0].map(|x| Some(Place(x, 112 + (tick / 40) as u8)));
        let roll = if tick == 0 { Roll::default() } else { Roll::plain(Seats::all(2)) };
        world.step(&Turn { roll, inputs: &inputs }, &mut arrivals, None);
        if tick == 1 {
            first.extend(world.entities().map(|(id, _)| id));
        }
    }
    assert!(first.into_iter().any(|id| world.entity(id).is_none()), "a soldier has fallen");
    world.hash()
}

fn main() {
    println!("{:016x}", army_hash());
}
