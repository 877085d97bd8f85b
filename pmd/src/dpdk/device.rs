//! Opening a device: ask what it can do, use that, and do the rest in software.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use rtrb::RingBuffer;
use tickmesh_dpdk_sys::tm_device_info;
use tickmesh_rss::Steering;

use super::ethdev::{Ethdev, Request, RssRequest};
use super::flow_rules::{FlowRules, Requests};
use super::gateway::Gateway;
use super::mbuf::Access;
use super::neighbours::Neighbours;
use super::next_hop::NextHop;
use super::port::{ANNOUNCE, ASK_GATEWAYS, Shared};
use super::queue::{Queues, RxQueue, TxQueue};
use super::transmit::{Backlog, Outlet};
use super::xdp::Attachment;
use super::{DeviceConfig, DeviceSpec, DpdkPort, Eal, Error, Pool, host};
use crate::frame::{Checksums, Inbound, Interface, Mac, Plain};
use crate::nic;

/// Drivers whose frames only CPUs ever touch.
const WITHOUT_DMA: [&str; 5] = ["net_af_packet", "net_null", "net_pcap", "net_ring", "net_tap"];

/// How a device spreads flows over its queues. Every case works; the others cost more hops between workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rss {
    /// By addresses and UDP ports, under our key and table, so software Toeplitz predicts the queue.
    Programmed,
    /// By RSS, but it keeps its own key or table, or ignores UDP ports.
    Unpredictable,
    /// It has one queue, or no RSS.
    Off,
}

/// What an open device is, and what of it is in use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// DPDK's name for the driver, such as `net_ring`. With our own XDP program it is `af_xdp`.
    pub driver: String,
    /// The Ethernet address that it answers to.
    pub mac: Mac,
    /// Its NUMA node, where its pool and descriptors also are. Virtual devices have none.
    pub numa_node: Option<usize>,
    /// The pairs of a receive and a transmit queue in use. The first workers hold them.
    pub queues: usize,
    /// How it spreads flows.
    pub rss: Rss,
    /// Whether it verifies checksums.
    pub rx_checksum_offload: bool,
    /// Whether it fills them in.
    pub tx_checksum_offload: bool,
    /// Whether its memory is hugepages.
    pub hugepages: bool,
    /// With our own XDP program, where that runs: `driver` or, more slowly, `generic`.
    pub xdp_mode: Option<&'static str>,
}

/// The state of a device's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// Whether it carries frames.
    pub up: bool,
    /// Its speed in Mbit/s, if it is up and the driver knows.
    pub megabits: Option<u32>,
}

/// Why a device carries nothing any more. Opening it anew, in a new process, mends a reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// As after a reset of a virtual function's physical function.
    #[error("the device needs a reset")]
    Reset,
    /// As after a hot unplug.
    #[error("the device was removed")]
    Removed,
}

/// What a device dropped or failed at before any port saw the frame, or after the port let go of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceCounters {
    /// Frames that found a receive queue full: a worker polled too seldom.
    pub missed: u64,
    /// Failures to get an mbuf to receive into: the pool is too small.
    pub no_mbuf: u64,
    /// Frames that arrived damaged.
    pub rx_errors: u64,
    /// Frames that could not be sent.
    pub tx_errors: u64,
    /// Datagrams for our first UDP port that our XDP program did not take, and the kernel then dropped.
    pub left_to_kernel: u64,
}

#[derive(Clone)]
enum Backend {
    Ethdev(Arc<Ethdev>),
    Xdp(Arc<Attachment>),
}

/// A running device, for the control plane. It closes when this, its clones and its ports are all dropped.
#[derive(Clone)]
pub struct Device {
    backend: Backend,
    shared: Arc<Shared>,
    info: DeviceInfo,
}

impl Device {
    /// Attaches and starts a device, and makes one port for each worker.
    ///
    /// # Errors
    /// If a setting is out of range, the device or its driver is missing or not ours to use, or DPDK has
    /// no memory for the pool.
    pub fn open(eal: Eal, spec: &DeviceSpec, config: &DeviceConfig) -> Result<(Self, Vec<DpdkPort>), Error> {
        config.check()?;
        let ethdev = match spec {
            DeviceSpec::Xdp(interface) => return Self::open_xdp(eal, interface, config),
            DeviceSpec::Vdev(spec) => {
                host::check_vdev(spec)?;
                Ethdev::attach(eal, host::device_name(spec), spec)?
            }
            DeviceSpec::Pci(spec) => {
                host::check_pci_device(Path::new(host::SYSFS), spec)?;
                Ethdev::attach(eal, &nic::pci_address(spec), spec)?
            }
        };
        let (device, queues) = Self::start(eal, ethdev, config, config.workers)?;
        let ports = device.port_for_each_worker(queues, config);
        Ok((device, ports))
    }

    /// What it is.
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// Its mbufs.
    pub fn pool(&self) -> &Pool {
        &self.shared.pool
    }

    /// What the device itself has dropped. This takes a lock and may read registers: not for a worker.
    pub fn counters(&self) -> DeviceCounters {
        match &self.backend {
            Backend::Ethdev(ethdev) => ethdev.counters(),
            Backend::Xdp(attachment) => attachment.counters(),
        }
    }

    /// The link's state. A NIC may take seconds to negotiate after it starts. Not for a worker either.
    pub fn link(&self) -> Link {
        match &self.backend {
            Backend::Ethdev(ethdev) => ethdev.link(),
            Backend::Xdp(attachment) => attachment.link(),
        }
    }

    /// The fault that its driver has reported, if any.
    pub fn fault(&self) -> Option<Fault> {
        match &self.backend {
            Backend::Ethdev(ethdev) => ethdev.fault(),
            Backend::Xdp(attachment) => attachment.is_gone().then_some(Fault::Removed),
        }
    }

    /// Has the next port that polls tell switches and neighbours that our address is here. Call it when the
    /// link comes up. Under XDP the address is the kernel's, and this does nothing.
    pub fn announce(&self) {
        if matches!(self.backend, Backend::Ethdev(_)) {
            self.shared.requests.fetch_or(ANNOUNCE, Ordering::Relaxed);
        }
    }

    /// Has the next port that polls ask for the gateways' MACs. Call it about once a second, since a router may be
    /// replaced. Returns a gateway that has never answered, if there is one.
    pub fn ask_gateways(&self) -> Option<IpAddr> {
        let gateways = &self.shared.gateways;
        for gateway in gateways {
            gateway.next_hop.want(gateway.address);
            self.shared.requests.fetch_or(ASK_GATEWAYS, Ordering::Relaxed);
        }
        gateways.iter().find(|gateway| gateway.next_hop.get().is_none()).map(|gateway| gateway.address)
    }

    /// Under XDP the neighbours' answers go to the kernel. This reads copies of them, so call it often.
    pub fn read_neighbours(&self) {
        let Backend::Xdp(attachment) = &self.backend else { return };
        attachment.read_answers(|frame| {
            if let Ok(Inbound::Neighbour(peer, mac)) =
                self.shared.interfaces.accept(frame, Checksums::Software)
            {
                self.shared.learn(peer, mac);
            }
        });
    }

    /// On a NIC with several queues, the rules that its ports ask for from now on. Only the first call gets them.
    pub fn flow_rules(&self) -> Option<FlowRules> {
        let Backend::Ethdev(ethdev) = &self.backend else { return None };
        let is_useful = self.info.queues > 1 && !WITHOUT_DMA.contains(&self.info.driver.as_str());
        (is_useful && self.shared.rule_requests.set(Requests::new()).is_ok())
            .then(|| FlowRules::new(Arc::clone(ethdev), Arc::clone(&self.shared)))
    }

    /// Sends flows without a MAC of their own to `mac`, in place of [`DpdkPort::resolve`].
    pub fn set_next_hop(&self, mac: Mac) {
        self.shared.next_hop.set(mac);
    }

    /// Starts `ethdev` with as many of the `wanted` pairs of queues as it has.
    pub(super) fn start(
        eal: Eal,
        mut ethdev: Ethdev,
        config: &DeviceConfig,
        wanted: usize,
    ) -> Result<(Self, Vec<Queues>), Error> {
        let (abilities, driver) = ethdev.describe(config)?;
        let queues = wanted.min(config.max_queues).min(abilities.max_queues.into()).max(1);
        let access = if WITHOUT_DMA.contains(&driver.as_str()) { Access::CpuOnly } else { Access::Dma };
        // Of the virtual devices, only a tap keeps mbufs in its queues.
        let keeps_mbufs = access == Access::Dma || driver == "net_tap";
        let mbufs = nic::pool_size(
            config.pool_mbufs,
            queues * abilities.descriptors as usize * usize::from(keeps_mbufs),
        );
        // Besides the workers, the far end of a link and the main thread may free into the pool.
        let pool = Pool::new(eal, mbufs, config.workers + 2, abilities.socket, access)?;
        let granted = ethdev.configure(&pool, config, requests(&abilities, config, queues))?;
        let queues = granted.queues;
        // Some virtual devices have no address. Ours is locally administered, and as unique as the IP address.
        let [.., a, b, c, d] = match config.address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
        let mac = if abilities.mac == [0; 6] { [2, 0, a, b, c, d] } else { abilities.mac };
        let mut info = DeviceInfo {
            driver,
            mac,
            numa_node: usize::try_from(abilities.socket).ok(),
            queues,
            rss: Rss::Off,
            rx_checksum_offload: granted.rx_checksums,
            tx_checksum_offload: granted.tx_checksums,
            hugepages: eal.hugepages(),
            xdp_mode: None,
        };
        let (ethdev, pairs) = ethdev.start(config, &mut info, mac != abilities.mac)?;
        if let Some(groups) = config.interfaces(mac).iter().find_map(Interface::groups) {
            ethdev.join(&groups)?;
        }

        let table =
            (granted.rss != RssRequest::Off).then(|| program_table(&ethdev, config, queues)).flatten();
        info.rss = match granted.rss {
            RssRequest::OurKey
                if table.is_some() && abilities.rss_udp_ports && ethdev.has_our_rss_key(config) =>
            {
                Rss::Programmed
            }
            RssRequest::OurKey | RssRequest::ItsKey => Rss::Unpredictable,
            RssRequest::Off => Rss::Off,
        };
        let workers =
            table.filter(|_| queues == config.workers).unwrap_or_else(|| Steering::even(config.workers));
        Ok((Self::new(eal, Backend::Ethdev(ethdev), info, config, pool, workers), pairs))
    }

    /// Opens a socket on every queue of the interface, since a flow may arrive on any, and deals them out.
    fn open_xdp(eal: Eal, name: &str, config: &DeviceConfig) -> Result<(Self, Vec<DpdkPort>), Error> {
        let pool = Pool::new(eal, config.pool_mbufs, config.workers + 2, -1, Access::CpuOnly)?;
        let (attachment, sockets) = Attachment::new(name, config, &pool)?;
        let holders = config.workers.min(config.max_queues);
        let mut queues: Vec<Queues> = Vec::new();
        for (number, (rx, tx)) in sockets.into_iter().enumerate() {
            match queues.get_mut(number % holders) {
                Some(holder) => holder.inlets.push(RxQueue::Xdp(rx)),
                None => queues
                    .push(Queues { inlets: vec![RxQueue::Xdp(rx)], outlet: TxQueue::xdp(tx, config.vlan) }),
            }
        }
        let info = DeviceInfo {
            driver: "af_xdp".into(),
            mac: attachment.mac,
            numa_node: None,
            queues: queues.len(),
            rss: if queues.len() > 1 { Rss::Unpredictable } else { Rss::Off },
            rx_checksum_offload: false,
            tx_checksum_offload: false,
            hugepages: eal.hugepages(),
            xdp_mode: Some(attachment.mode),
        };
        let device =
            Self::new(eal, Backend::Xdp(attachment), info, config, pool, Steering::even(config.workers));
        let ports = device.port_for_each_worker(queues, config);
        Ok((device, ports))
    }

    fn new(
        eal: Eal,
        backend: Backend,
        info: DeviceInfo,
        config: &DeviceConfig,
        pool: Pool,
        workers: Steering,
    ) -> Self {
        let interfaces = config.interfaces(info.mac);
        let gateway = |&address| Gateway {
            address,
            ours: interfaces.towards(address).address.ip(),
            next_hop: NextHop::default(),
        };
        let shared = Shared {
            eal,
            interfaces,
            plain: interfaces.iter().find_map(Plain::of),
            pool,
            tx_checksums: if info.tx_checksum_offload { Checksums::Device } else { Checksums::Software },
            workers,
            queues: Steering::even(info.queues),
            next_hop: NextHop::default(),
            gateways: config.gateways.iter().map(gateway).collect(),
            neighbours: config.finds_neighbours.then(Neighbours::default),
            requests: AtomicU8::new(0),
            rule_requests: Default::default(),
            is_rss_known: info.rss == Rss::Programmed && info.queues == config.workers,
        };
        Self { backend, shared: Arc::new(shared), info }
    }

    /// Gives the first workers a pair of queues each, and the rest a ring to one of those, in turn.
    pub(super) fn port_for_each_worker(&self, queues: Vec<Queues>, config: &DeviceConfig) -> Vec<DpdkPort> {
        let mut relayed: Vec<Vec<_>> = queues.iter().map(|_| Vec::new()).collect();
        let mut without_queue = Vec::new();
        for worker in queues.len()..config.workers {
            let (producer, consumer) = RingBuffer::new(config.tx_backlog);
            relayed[worker % queues.len()].push(consumer);
            without_queue.push(DpdkPort::new(Arc::clone(&self.shared), Vec::new(), Outlet::Relay(producer)));
        }
        let holders = queues.into_iter().zip(relayed).map(|(Queues { inlets, outlet }, relayed)| {
            let outlet = Outlet::Queues { backlogs: vec![Backlog::new(outlet, config.tx_backlog)], relayed };
            DpdkPort::new(Arc::clone(&self.shared), inlets, outlet)
        });
        holders.chain(without_queue).collect()
    }

    /// Gives one port all the queues.
    pub(super) fn single_port(&self, queues: Vec<Queues>, config: &DeviceConfig) -> DpdkPort {
        let (mut inlets, mut backlogs) = (Vec::new(), Vec::new());
        for pair in queues {
            inlets.extend(pair.inlets);
            backlogs.push(Backlog::new(pair.outlet, config.tx_backlog));
        }
        DpdkPort::new(Arc::clone(&self.shared), inlets, Outlet::Queues { backlogs, relayed: Vec::new() })
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.fmt(formatter)
    }
}

/// What to ask for, best first. Drivers claim more than they grant: iavf too many queues, and mana any number of them.
fn requests(abilities: &tm_device_info, config: &DeviceConfig, most: usize) -> impl Iterator<Item = Request> {
    let counts = std::iter::successors(Some(most), |&count| (count > 1).then(|| 1 << (count - 1).ilog2()));
    // A tap claims hash types but has no table: the kernel spreads its flows.
    let has_rss = abilities.rss_addresses && abilities.rss_table_size > 0;
    let with_rss = counts.clone().filter(move |&queues| has_rss && queues > 1);
    let shapes = with_rss
        .flat_map(|queues| [(queues, RssRequest::OurKey), (queues, RssRequest::ItsKey)])
        .chain(counts.map(|queues| (queues, RssRequest::Off)));
    let offered = [abilities.rx_checksums, abilities.tx_checksums].map(|it| it && config.checksum_offload);
    let offloads = std::iter::once(offered).chain((offered != [false; 2]).then_some([false; 2]));
    shapes.flat_map(move |(queues, rss)| {
        offloads.clone().map(move |[rx_checksums, tx_checksums]| Request {
            queues,
            rss,
            rx_checksums,
            tx_checksums,
        })
    })
}

/// Programs the device's redirection table, and returns how it now steers. `None` if it keeps its own table.
fn program_table(ethdev: &Ethdev, config: &DeviceConfig, queues: usize) -> Option<Steering> {
    // Some drivers size the table by the number of queues, so only a started device knows.
    let size = usize::from(ethdev.describe(config).ok()?.0.rss_table_size);
    let steering = (size > 0).then(|| Steering::round_robin(size, queues as u16))?;
    ethdev.set_rss_table(steering.table()).is_ok().then_some(steering)
}
