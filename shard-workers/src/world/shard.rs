//! The sharded world, with no network: who owns what, and what crosses between shards.

mod balance;
mod border;
mod cluster;
mod ghosts;
mod map;
mod partition;
mod watches;

pub use border::{Post, Region, Transfer, exit_radius};
pub use cluster::{Cluster, Job};
pub use map::{Crossings, Dot, MapSnapshot, PartitionMap};
pub use partition::{Partition, proxy_worker};
pub use watches::WatchChange;
