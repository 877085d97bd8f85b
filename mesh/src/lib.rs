//! Several nodes as one world. `docs/mesh.md` gives the design and its promises.
//!
//! A node's [`MembershipAgent`] deals with the [`Registry`], which is etcd: it keeps the lease, and reads and amends the
//! [`ClusterMap`]. It gives the node's workers the links that deal with the other nodes. Neither the agent
//! nor the links own a clock, a socket or a thread, so a whole mesh can run in virtual time.

mod agent;
mod cluster_map;
mod connection;
mod directory;
#[cfg(feature = "etcd")]
mod etcd;
mod monitor;
mod peer_links;
mod plan;
mod proxy_links;
mod registry;
mod saved;
mod status;

pub use agent::{AgentError, Founding, Gauges, JoinError, MembershipAgent, NodeConfig};
pub use cluster_map::{ClusterMap, ClusterMapError, Member, World};
#[cfg(feature = "etcd")]
pub use etcd::{Etcd, EtcdConfig};
pub use registry::{Listing, MemoryRegistry, Registry, RegistryError};
pub use saved::{CheckpointStore, SavedNode};
pub use status::{LinkStatus, Status};
pub use tickmesh_shard_workers::mesh::NodeId;

/// The version of the cluster map, and of all that nodes send each other.
pub const MESH_VERSION: u32 = 2;
