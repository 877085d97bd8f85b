//! Ports on any DPDK poll-mode driver, or on AF_XDP sockets beside the kernel's stack.
//!
//! ```no_run
//! use tickmesh_pmd::dpdk::{Device, DeviceConfig, DeviceSpec, Eal, EalConfig};
//!
//! let eal = Eal::start(&EalConfig::default())?;
//! let config = DeviceConfig::server("198.18.0.1:40000".parse()?, 4);
//! let (device, ports) = Device::open(eal, &DeviceSpec::Vdev("net_tap0,iface=game0".into()), &config)?;
//! assert_eq!(ports.len(), 4); // Move each to its worker's thread.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Only `eal`, `log`, `mbuf` and `ethdev` call DPDK, and only `xdp` the kernel; the rest is safe code over them.

mod append;
mod config;
mod device;
mod eal;
mod error;
mod ethdev;
mod flow_rules;
mod gateway;
mod host;
mod interfaces;
mod log;
mod mbuf;
mod neighbours;
mod next_hop;
mod port;
mod queue;
mod ring_link;
mod transmit;
mod xdp;

pub use config::{DeviceConfig, DeviceSpec, EalConfig, Hugepages};
pub use device::{Device, DeviceCounters, DeviceInfo, Fault, Link, Rss};
pub use eal::{Eal, driver_folder, version};
pub use error::Error;
pub use flow_rules::FlowRules;
pub use log::set_log_writer;
pub use mbuf::Pool;
pub use port::{DpdkPacket, DpdkPort};
pub use ring_link::{RingLink, RingLinkConfig};
