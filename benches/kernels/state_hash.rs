//! An avatar's state hash, taken as it is packed, against packing it and hashing the bytes with SipHash.

use std::hash::{DefaultHasher, Hasher};
use std::hint::black_box;

use criterion::Criterion;
use tickmesh_arena::{Avatar, Entity};
use tickmesh_bits::BitWriter;
use tickmesh_sim::engine::hash_of;
use tickmesh_sim::{Data, Vec3};

fn pack_then_hash(label: u64, entity: &Entity) -> u64 {
    let mut bytes = [0; 128];
    let mut writer = BitWriter::new(&mut bytes);
    entity.pack(&mut writer);
    let (length, mut hasher) = (writer.finish().unwrap(), DefaultHasher::new());
    hasher.write_u64(label);
    hasher.write(&bytes[..length]);
    hasher.finish()
}

pub fn bench(criterion: &mut Criterion) {
    let avatar =
        |health| Entity::Avatar(Avatar { position: Vec3::int(700, 90, 1), health, ..Avatar::default() });
    let (hale, hurt) = (avatar(100), avatar(99));
    assert!(hash_of(1, &hale) != hash_of(1, &hurt) && pack_then_hash(1, &hale) != pack_then_hash(1, &hurt));

    let mut group = criterion.benchmark_group("state_hash");
    group.bench_function("tickmesh", |b| b.iter(|| hash_of(black_box(1), black_box(&hale))));
    group.bench_function("pack_then_siphash", |b| b.iter(|| pack_then_hash(black_box(1), black_box(&hale))));
}
