//! What it costs to forward a datagram, with 2 workers and with 64. It prints nanoseconds as JSON.
//!
//! Two threads play half of the workers each, and every datagram goes to a worker of the other thread, so that it
//! crosses between cores. The cost is that of both ends: finding the owner, the ring, the doorbell, and taking it out.
//!
//! `cargo bench --package tickmesh-shard-workers --bench hop`

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tickmesh_pmd::BURST;
use tickmesh_rss::AddressTable;
use tickmesh_shard_workers::Rings;
use tickmesh_sim::Random;

const CLIENTS: u32 = 64_000;
const DATAGRAMS: usize = 1_000_000;
const ROUNDS: usize = 7;

/// As large as what a worker forwards.
type Item = [u64; 14];

fn address(client: u32) -> SocketAddr {
    (Ipv4Addr::from_bits(0xc612_0000 + client), 40_000).into()
}

/// One thread's time for [`DATAGRAMS`], in polls that each forward a `batch`.
fn play(
    side: usize,
    mut workers: Vec<Rings<Item>>,
    routes: &AddressTable,
    batch: usize,
    polls: &[AtomicUsize; 2],
) -> Duration {
    let (mut random, mut inbound) = (Random::new(side as u64), Vec::new());
    let (mut spent, mut taken, count) = (Duration::ZERO, 0, workers.len());
    // Both sides poll as often with any number of workers, and a ring holds what comes between two polls.
    for poll in 0..DATAGRAMS / batch {
        let (rings, began) = (&mut workers[poll % count], Instant::now());
        for burst in (0..batch).step_by(BURST) {
            let sources = (burst..batch.min(burst + BURST)).map(|_| address(random.below(CLIENTS)));
            routes.lookup_burst(sources, |client| {
                let owner = client.and_then(|client| routes.owner(client)).expect("every client is listed");
                rings.send((1 - side) * count + owner % count, [1; 14]);
            });
        }
        rings.flush();
        rings.collect(usize::MAX, &mut inbound);
        taken += inbound.drain(..).map(|item| item[0]).sum::<u64>();
        spent += began.elapsed();
        polls[side].store(poll + 1, Relaxed);
        while polls[1 - side].load(Relaxed) < poll {
            std::thread::yield_now();
        }
    }
    assert!(taken as usize > DATAGRAMS * 9 / 10, "only {taken} came");
    spent
}

fn cost_ns(workers: usize, batch: usize, routes: &AddressTable) -> f64 {
    let (mut first, polls): (Vec<_>, _) = (Rings::mesh(workers, 0).collect(), &Default::default());
    let second = first.split_off(workers / 2);
    let spent = std::thread::scope(|scope| {
        let other = scope.spawn(|| play(1, second, routes, batch, polls));
        play(0, first, routes, batch, polls) + other.join().expect("the other side has failed")
    });
    spent.as_nanos() as f64 / (2 * DATAGRAMS) as f64
}

fn main() {
    let routes = AddressTable::new(CLIENTS as usize, [1; 16]);
    for client in 0..CLIENTS {
        routes.insert(address(client), client).expect("the table has room for every client");
        routes.set_owner(client, Some(client as usize % 32));
    }
    // A worker with 1,000 players finds about 8 datagrams in a poll. One that falls behind forwards 8 bursts at once.
    let cases = [(2, 8), (64, 8), (2, 8 * BURST), (64, 8 * BURST)];
    let rounds = [(); ROUNDS].map(|()| cases.map(|(workers, batch)| cost_ns(workers, batch, &routes)));
    let figures = cases.iter().enumerate().map(|(case, (workers, batch))| {
        let mut costs = rounds.map(|round| round[case]);
        costs.sort_by(f64::total_cmp);
        format!("\"{workers} workers, batches of {batch}\": {:.1}", costs[ROUNDS / 2])
    });
    println!("{{{}}}", figures.collect::<Vec<_>>().join(", "));
}
