//! A snapshot's worth of fields, written and read, against `bitvec`.

use std::hint::black_box;

use bitvec::prelude::*;
use criterion::{Criterion, Throughput};
use tickmesh_bits::{BitReader, BitSink, BitWriter};
use tickmesh_sim::Random;

type Field = (u64, u32);

fn write(fields: &[Field], out: &mut [u8]) -> Option<usize> {
    let mut writer = BitWriter::new(out);
    fields.iter().for_each(|&(value, bits)| writer.put(value, bits));
    writer.finish()
}

fn write_bitvec(fields: &[Field], out: &mut [u8]) -> usize {
    let out = out.view_bits_mut::<Lsb0>();
    fields.iter().fold(0, |start, &(value, bits)| {
        out[start..][..bits as usize].store_le(value);
        start + bits as usize
    })
}

fn read(fields: &[Field], bytes: &[u8]) -> u64 {
    let mut reader = BitReader::new(bytes);
    fields.iter().map(|&(_, bits)| reader.take(bits).unwrap()).sum()
}

fn read_bitvec(fields: &[Field], bytes: &[u8]) -> u64 {
    let mut rest = bytes.view_bits::<Lsb0>();
    let take = |&(_, bits): &Field| {
        let field;
        (field, rest) = rest.split_at(bits as usize);
        field.load_le::<u64>()
    };
    fields.iter().map(take).sum()
}

pub fn bench(criterion: &mut Criterion) {
    let mut random = Random::new(1);
    let widths = [1, 7, 17, 17, 10, 3].into_iter().cycle().take(600);
    let fields: Vec<Field> = widths.map(|bits| (random.bits() >> (64 - bits), bits)).collect();
    let (mut ours, mut theirs) = ([0; 1200], [0; 1200]);
    let length = write(&fields, &mut ours).unwrap();
    write_bitvec(&fields, &mut theirs);
    assert_eq!(ours[..length], theirs[..length]);
    assert_eq!(read(&fields, &ours), read_bitvec(&fields, &ours));

    let mut group = criterion.benchmark_group("bits");
    group.throughput(Throughput::Elements(fields.len() as u64));
    group.bench_function("write/tickmesh", |b| b.iter(|| write(black_box(&fields), black_box(&mut ours))));
    group.bench_function("write/bitvec", |b| {
        b.iter(|| write_bitvec(black_box(&fields), black_box(&mut theirs)))
    });
    group.bench_function("read/tickmesh", |b| b.iter(|| read(black_box(&fields), black_box(&ours))));
    group.bench_function("read/bitvec", |b| b.iter(|| read_bitvec(black_box(&fields), black_box(&ours))));
}
