//! Bursts of datagrams over DPDK, kernel sockets or a simulated network.
//!
//! A worker sees only the [`Port`] trait. Behind it stand:
//!
//! | module | carries datagrams over |
//! |---|---|
//! | `dpdk` (a feature) | any poll-mode driver, without copies or system calls |
//! | [`socket`] | the kernel's UDP sockets |
//! | [`sim`] | a seeded network on one thread, in virtual time |
//!
//! [`Impaired`] adds a wide-area network's delay and loss to any of them.

mod counters;
pub mod cpu;
mod delay_queue;
#[cfg(feature = "dpdk")]
pub mod dpdk;
pub mod frame;
mod impaired;
mod link;
pub mod nic;
mod pool;
mod port;
pub mod sim;
pub mod socket;

pub use counters::{DropReason, PortCounters};
pub use impaired::{Impaired, Impairment};
pub use port::{BURST, Flow, MAX_PAYLOAD, Packet, Port, Received};
