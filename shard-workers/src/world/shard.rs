//! The sharded world, with no network: who owns what, and what crosses between shards.

mod balance;
mod border;
mod cluster;
mod map;
mod partition;

pub use border::{Post, Region, Transfer};
pub use cluster::Cluster;
pub use map::{Crossings, Dot, MapSnapshot, PartitionMap};
pub use partition::Partition;

/// The workers whose bits are set in `mask`.
#[inline]
pub fn workers_in(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let worker = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(worker)
    })
}
