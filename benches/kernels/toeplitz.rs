//! The RSS hash of an IPv4 flow, by table against bit by bit.

use std::hint::black_box;
use std::net::SocketAddr;

use criterion::Criterion;
use tickmesh_rss::{DEFAULT_KEY, Toeplitz};

fn bit_by_bit(key: &[u8; 40], source: SocketAddr, destination: SocketAddr) -> u32 {
    let (SocketAddr::V4(source), SocketAddr::V4(destination)) = (source, destination) else {
        unreachable!("the flows are IPv4")
    };
    let input = u128::from(source.ip().to_bits()) << 96
        | u128::from(destination.ip().to_bits()) << 64
        | u128::from(source.port()) << 48
        | u128::from(destination.port()) << 32;
    let key = u128::from_be_bytes(*key.first_chunk().unwrap());
    (0..96).filter(|bit| input << bit >> 127 == 1).fold(0, |hash, bit| hash ^ (key << bit >> 96) as u32)
}

pub fn bench(criterion: &mut Criterion) {
    let (table, sources) = (Toeplitz::default(), crate::addresses(10_000));
    let server = SocketAddr::from(([198, 19, 0, 1], 40_000));
    for &source in &sources {
        assert_eq!(table.hash_flow(source, server), bit_by_bit(&DEFAULT_KEY, source, server));
    }

    let (mut group, mut sources) = (criterion.benchmark_group("toeplitz"), sources.iter().cycle());
    let mut next = || *sources.next().unwrap();
    group.bench_function("tickmesh", |b| b.iter(|| table.hash_flow(next(), black_box(server))));
    group.bench_function("bit_by_bit", |b| {
        b.iter(|| bit_by_bit(black_box(&DEFAULT_KEY), next(), black_box(server)))
    });
}
