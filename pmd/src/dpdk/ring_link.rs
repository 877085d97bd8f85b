//! A server and its bots in one process, joined by `net_ring` devices.
//!
//! ```text
//! bots' port ── Toeplitz ──▶ ring 0 ──▶ worker 0 ──▶ ring 0' ──┐
//!      ▲                 └─▶ ring 1 ──▶ worker 1 ──▶ ring 1' ──┤
//!      └───────────────────────────────────────────────────────┘
//! ```
//!
//! Whole Ethernet frames cross it, with real checksums, and are never copied.

use super::config::check_range;
use super::ethdev::Ethdev;
use super::{Device, DeviceConfig, DpdkPort, Eal, Error};

/// The most that `net_ring` has.
const MOST_QUEUES: usize = 16;

/// How to set a [`RingLink`] up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RingLinkConfig {
    /// The server's end, which decides the number of queues.
    pub server: DeviceConfig,
    /// The bots' end. It has one port.
    pub bots: DeviceConfig,
    /// The frames that each ring holds.
    pub ring_slots: usize,
}

impl RingLinkConfig {
    /// A server at 198.18.0.1:40000, and bots at 198.18.0.2 from UDP port 1024 up.
    pub fn new(workers: usize, bots: usize) -> Self {
        Self {
            server: DeviceConfig::server(([198, 18, 0, 1], 40_000).into(), workers),
            bots: DeviceConfig::clients(([198, 18, 0, 2], 1024).into(), bots),
            ring_slots: 16_383,
        }
    }
}

/// Both ends of the link, each already the other's next hop. They may be dropped in any order.
#[derive(Debug)]
pub struct RingLink {
    /// The server's device.
    pub server: Device,
    /// One port for each worker.
    pub server_ports: Vec<DpdkPort>,
    /// The bots' device.
    pub bots: Device,
    /// It polls every queue, and sends each flow to the queue that a NIC's RSS would choose.
    pub bots_port: DpdkPort,
}

impl RingLink {
    /// Makes the rings and starts both devices.
    ///
    /// # Errors
    /// If a setting is out of range, or DPDK has no memory for the pools and rings.
    pub fn open(eal: Eal, config: &RingLinkConfig) -> Result<Self, Error> {
        config.server.check()?;
        config.bots.check()?;
        check_range("the number of workers at the bots' end", config.bots.workers, 1)?;
        check_range("the number of ring slots", config.ring_slots, 1 << 24)?;
        if config.server.address.ip() == config.bots.address.ip() {
            return Err(Error::Config(
                "the ends of a ring link have one IP address: give the bots another".into(),
            ));
        }
        let queues =
            config.server.workers.min(config.server.max_queues).min(config.bots.max_queues).min(MOST_QUEUES);
        let (near, far) = Ethdev::ring_pair(eal, queues, config.ring_slots)?;
        let (server, server_queues) = Device::start(eal, near, &config.server, config.server.workers)?;
        let (bots, bots_queues) = Device::start(eal, far, &config.bots, queues)?;
        server.set_next_hop(bots.info().mac);
        bots.set_next_hop(server.info().mac);
        Ok(Self {
            server_ports: server.port_for_each_worker(server_queues, &config.server),
            bots_port: bots.single_port(bots_queues, &config.bots),
            server,
            bots,
        })
    }
}
