//! Looking up one of 10,000 players, and a stranger, against a `HashMap` that no other thread could write to.

use std::collections::HashMap;

use criterion::Criterion;
use tickmesh_rss::AddressTable;

const PLAYERS: u32 = 10_000;

pub fn bench(criterion: &mut Criterion) {
    let addresses = crate::addresses(2 * PLAYERS);
    let (players, strangers) = addresses.split_at(PLAYERS as usize);
    let table = AddressTable::new(players.len(), [7; 16]);
    let map: HashMap<_, u32> = players.iter().copied().zip(0..).collect();
    map.iter().for_each(|(&address, &client)| table.insert(address, client).unwrap());
    assert!(addresses.iter().all(|address| table.lookup(*address) == map.get(address).copied()));

    let mut group = criterion.benchmark_group("address_table");
    for (name, addresses) in [("hit", players), ("miss", strangers)] {
        let mut addresses = addresses.iter().cycle();
        let mut next = || addresses.next().unwrap();
        group.bench_function(format!("{name}/tickmesh"), |b| b.iter(|| table.lookup(*next())));
        group.bench_function(format!("{name}/hash_map"), |b| b.iter(|| map.get(next()).copied()));
    }
}
