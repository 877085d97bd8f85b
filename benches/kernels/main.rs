//! The kernels, each beside a plain way to do the same. Results are checked as well as timed.
//!
//! `cargo bench --bench kernels`

mod address_table;
mod bits;
mod checksum;
mod index;
mod link;
mod state_hash;
mod toeplitz;

use std::net::{Ipv4Addr, SocketAddr};

use criterion::Criterion;
use tickmesh_sim::Random;

/// Distinct addresses, as players have.
fn addresses(count: u32) -> Vec<SocketAddr> {
    let mut random = Random::new(1);
    let address = |number| (Ipv4Addr::from_bits(0xc612_0000 + number), random.bits() as u16 | 1024).into();
    (0..count).map(address).collect()
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    bits::bench(&mut criterion);
    toeplitz::bench(&mut criterion);
    address_table::bench(&mut criterion);
    checksum::bench(&mut criterion);
    index::bench(&mut criterion);
    state_hash::bench(&mut criterion);
    link::bench(&mut criterion);
    criterion.final_summary();
}
