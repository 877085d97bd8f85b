//! A seeded network on one thread, in virtual time: the same calls give the same packets.
//!
//! ```
//! use std::time::Duration;
//! use tickmesh_pmd::sim::{Conditions, Network};
//! use tickmesh_pmd::{Flow, Packet, Port};
//!
//! let address = "198.18.0.1:40000".parse().unwrap();
//! let latency = Duration::from_millis(20);
//! let network = Network::new(7);
//! network.set_conditions(Conditions { latency, ..Conditions::default() });
//! let mut server = network.server(address, 1).remove(0);
//! let mut clients = network.clients("198.18.0.2:10000".parse().unwrap(), 100);
//!
//! let mut packet = clients.allocate().unwrap();
//! packet.payload_mut()[..2].copy_from_slice(b"hi");
//! clients.send(Duration::ZERO, packet, 2, &Flow::to(address, 5));
//!
//! let mut burst = Vec::new();
//! server.receive(latency, &mut burst);
//! assert_eq!(burst[0].flow.remote.port(), 10005);
//! ```

mod network;
mod port;

pub use network::{Direction, Network, NetworkCounters};
pub use port::SimPort;

pub use crate::link::{Bandwidth, BurstLoss, Conditions};
pub use crate::pool::SimPacket;
