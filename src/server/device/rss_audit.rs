//! Whether a device puts each flow on the queue that software Toeplitz predicts.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tickmesh_pmd::dpdk::{Device, DpdkPacket, DpdkPort, Rss};
use tickmesh_pmd::{Flow, Port, PortCounters, Received};

use crate::cli::summary::Summary;

/// About how many datagrams each port checks. After them the audit costs nothing.
const SAMPLE: usize = 10_000;

#[derive(Default)]
pub(crate) struct RssAudit {
    checked: AtomicU64,
    mispredicted: AtomicU64,
}

impl RssAudit {
    pub fn add_to(&self, summary: &mut Summary) {
        let (checked, mispredicted) = (self.checked.load(Relaxed), self.mispredicted.load(Relaxed));
        if checked > 0 {
            summary.line(
                "rss",
                format!("{mispredicted} of {checked} datagrams came on another queue than predicted"),
            );
        }
        summary.set("rss_checked", checked);
        summary.set("rss_mispredicted", mispredicted);
    }
}

pub(crate) struct AuditedPort {
    port: DpdkPort,
    queue: usize,
    left: usize,
    audit: Arc<RssAudit>,
}

/// Audits `ports` if the device claims to follow our key and table, and each has a queue.
pub(crate) fn audit_rss(device: &Device, ports: Vec<DpdkPort>) -> (Vec<AuditedPort>, Arc<RssAudit>) {
    let (info, audit) = (device.info(), Arc::<RssAudit>::default());
    let left = if info.rss == Rss::Programmed && info.queues == ports.len() { SAMPLE } else { 0 };
    let audited = |(queue, port)| AuditedPort { port, queue, left, audit: Arc::clone(&audit) };
    (ports.into_iter().enumerate().map(audited).collect(), audit)
}

impl Port for AuditedPort {
    type Packet = DpdkPacket;

    #[inline]
    fn receive(&mut self, now: Duration, burst: &mut Vec<Received<DpdkPacket>>) -> bool {
        let earlier = burst.len();
        let worked = self.port.receive(now, burst);
        if worked && self.left > 0 {
            let fresh = &burst[earlier..];
            let strays = fresh.iter().filter(|it| self.port.home_worker(&it.flow) != self.queue).count();
            self.audit.checked.fetch_add(fresh.len() as u64, Relaxed);
            self.audit.mispredicted.fetch_add(strays as u64, Relaxed);
            self.left = self.left.saturating_sub(fresh.len());
        }
        worked
    }

    #[inline]
    fn allocate(&mut self) -> Option<DpdkPacket> {
        self.port.allocate()
    }

    #[inline]
    fn send(&mut self, now: Duration, packet: DpdkPacket, length: usize, flow: &Flow) {
        self.port.send(now, packet, length, flow);
    }

    #[inline]
    fn flush(&mut self, now: Duration) {
        self.port.flush(now);
    }

    fn wait(&mut self, timeout: Duration) {
        self.port.wait(timeout);
    }

    fn home_worker(&self, flow: &Flow) -> usize {
        self.port.home_worker(flow)
    }

    fn counters(&self) -> PortCounters {
        self.port.counters()
    }
}

#[cfg(test)]
mod tests {
    use tickmesh_pmd::dpdk::{DeviceConfig, DeviceSpec, Eal, EalConfig, Hugepages, RingLink, RingLinkConfig};

    use super::*;

    /// The audit of 100 flows over a ring link, which steers as a NIC does, whose ports are first `arranged`.
    fn audit(arrange: fn(&mut [DpdkPort])) -> (u64, u64) {
        let eal = Eal::start(&EalConfig { hugepages: Hugepages::Never, ..EalConfig::default() }).unwrap();
        let mut config = RingLinkConfig::new(2, 100);
        (config.server.pool_mbufs, config.bots.pool_mbufs) = (1023, 1023);
        let mut link = RingLink::open(eal, &config).unwrap();
        let with_rss = DeviceConfig { pool_mbufs: 1023, ..config.server };
        let (device, _) = Device::open(eal, &DeviceSpec::Vdev("net_null_audit".into()), &with_rss).unwrap();
        arrange(&mut link.server_ports);
        let (mut ports, audit) = audit_rss(&device, link.server_ports);
        for endpoint in 0..100 {
            let packet = link.bots_port.allocate().unwrap();
            link.bots_port.send(Duration::ZERO, packet, 1, &Flow::to(with_rss.address, endpoint));
        }
        link.bots_port.flush(Duration::ZERO);
        for port in &mut ports {
            while port.receive(Duration::ZERO, &mut Vec::new()) {}
        }
        (audit.checked.load(Relaxed), audit.mispredicted.load(Relaxed))
    }

    #[test]
    fn swapped_queues_fail_the_audit() {
        assert_eq!(audit(|_| ()), (100, 0));
        assert_eq!(audit(<[_]>::reverse), (100, 100));
    }
}
