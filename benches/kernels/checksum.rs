//! The Internet checksum, against a loop over 16-bit words.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use tickmesh_pmd::frame::Sum;
use tickmesh_sim::Random;

fn ours(bytes: &[u8]) -> [u8; 2] {
    Sum::default().over(bytes).checksum()
}

fn plain(bytes: &[u8]) -> [u8; 2] {
    let (words, odd) = bytes.as_chunks();
    let mut sum: u32 = words.iter().map(|word| u32::from(u16::from_be_bytes(*word))).sum();
    sum += odd.first().map_or(0, |&byte| u32::from(byte) << 8);
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    (!(sum as u16)).to_be_bytes()
}

pub fn bench(criterion: &mut Criterion) {
    let mut random = Random::new(1);
    let bytes: Vec<_> = (0..1200).map(|_| random.bits() as u8).collect();
    assert!((0..=bytes.len()).all(|length| ours(&bytes[..length]) == plain(&bytes[..length])));

    let mut group = criterion.benchmark_group("checksum");
    for length in [40, 130, 300, 1200] {
        group.throughput(Throughput::Bytes(length as u64));
        group.bench_function(format!("{length}/tickmesh"), |b| b.iter(|| ours(black_box(&bytes[..length]))));
        group.bench_function(format!("{length}/plain"), |b| b.iter(|| plain(black_box(&bytes[..length]))));
    }
}
