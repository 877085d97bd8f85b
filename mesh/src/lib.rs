//! Several nodes as one world. `docs/mesh.md` gives the design and its promises.
//!
//! A node's [`Steward`] deals with the [`Registry`], which is etcd: it keeps the lease, and reads and amends the
//! [`Charter`]. It gives the node's first worker an embassy, which deals with the other nodes. Neither owns a clock,
//! a socket or a thread, so a whole mesh can run in virtual time.

mod charter;
mod embassy;
#[cfg(feature = "etcd")]
mod etcd;
mod plan;
mod registry;
mod saved;
mod status;
mod steward;

pub use charter::{Charter, Citizen, World};
#[cfg(feature = "etcd")]
pub use etcd::{Etcd, EtcdConfig};
pub use registry::{Listing, MemoryRegistry, Registry, RegistryError};
pub use saved::{SavedNode, Vault};
pub use status::{LinkStatus, Status};
pub use steward::{Application, Founding, Gauges, JoinError, Steward};
pub use tickmesh_shard_workers::abroad::NodeId;

/// The version of the charter, and of all that nodes send each other.
pub const MESH_VERSION: u32 = 2;
