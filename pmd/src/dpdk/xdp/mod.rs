//! Sharing an interface with the kernel: an XDP program hands our UDP ports' frames to AF_XDP sockets.
//!
//! DPDK's `net_af_xdp` attaches its program to the interface, where it outlives a killed process. Ours is
//! attached through a BPF link, which the kernel takes down with the last descriptor.

mod kernel;
mod program;
mod ring;
mod socket;

use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use kernel::Netdev;
use socket::Socket;
pub(super) use socket::{Receiver, Transmitter};

use super::{DeviceConfig, DeviceCounters, Error, Link, Pool, host};
use crate::frame::Mac;

const PRIVILEGES: &str = "Run as root, or with CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF and CAP_PERFMON";
const OLD_KERNEL: &str =
    "It needs Linux 5.9 or later with AF_XDP, and an MTU that the driver allows under XDP";
const HAS_PROGRAM: &str = "The interface has one already, which `ip link` shows";
const PACKET_SOCKET: &str = "Under systemd, copy the drop-in /usr/share/tickmesh/xdp.conf again";
const MOST_QUEUES: u32 = 1024;
/// A bond does not say how many queues it has. This is the most, and the first that is missing refuses its socket.
const BOND_QUEUES: u32 = 255;
const ANSWERS_AT_ONCE: usize = 256;
/// The kernel frees a closed socket's queue a moment later, so a restart may have to wait for it.
const BUSY_TRIES: usize = 100;
const BUSY_PAUSE: Duration = Duration::from_millis(20);

/// Our program on an interface. Dropping this detaches it.
pub(super) struct Attachment {
    _link: OwnedFd,
    pub mac: Mac,
    pub mode: &'static str,
    netdev: Netdev,
    sockets: Vec<Arc<Socket>>,
    /// These keep others off our first UDP port, and count what reaches it through the kernel.
    reservations: Vec<socket2::Socket>,
    /// Packet sockets that get a copy of each ARP reply or neighbour advertisement.
    answers: Vec<socket2::Socket>,
}

type Halves = Vec<(Receiver, Transmitter)>;

impl Attachment {
    /// Attaches to the interface `name`, with a socket on each of its receive queues.
    pub fn new(name: &str, config: &DeviceConfig, pool: &Pool) -> Result<(Arc<Self>, Halves), Error> {
        if config.vlan.is_some() {
            return Err(Error::Config(
                "under XDP the kernel tags frames: name the VLAN's own interface".into(),
            ));
        }
        let failed = |step, remedy| {
            move |error: io::Error| {
                let remedy = if error.kind() == ErrorKind::PermissionDenied { PRIVILEGES } else { remedy };
                Error::Xdp { interface: name.into(), step, cause: error.to_string(), remedy }
            }
        };
        let unfound = failed("use XDP", "`ip link` lists the Ethernet interfaces");
        let netdev = Netdev::find(name).map_err(unfound)?;
        let mac = netdev.mac().map_err(unfound)?;
        let reservations = config.addresses().map(kernel::reserve).collect::<Result<_, _>>().map_err(failed(
            "listen",
            "Under XDP, the address is one that the interface has (`ip address`), and the UDP port a free one",
        ))?;
        let asks = config.finds_neighbours || !config.gateways.is_empty();
        let answers = config.addresses().filter(|_| asks).map(|address| kernel::answers(address.ip()));
        let answers =
            answers.collect::<Result<_, _>>().map_err(failed("hear the neighbours", PACKET_SOCKET))?;
        let map = kernel::socket_map(MOST_QUEUES).map_err(failed("make an XDP map", OLD_KERNEL))?;
        let instructions = program::assemble(config.addresses(), config.endpoints as u16, &map);
        let program = kernel::load(&instructions).map_err(failed("load the XDP program", OLD_KERNEL))?;
        // Until a queue has its socket, the program leaves its frames to the kernel.
        let is_bond = netdev.is_bond();
        let (link, mode) = kernel::attach(&program, netdev.index, is_bond).map_err(|error| {
            let is_taken = matches!(error.kind(), ErrorKind::ResourceBusy | ErrorKind::AlreadyExists);
            failed("attach the XDP program", if is_taken { HAS_PROGRAM } else { OLD_KERNEL })(error)
        })?;

        // Only now, since virtio opens more queues for a program.
        let queues = if is_bond { BOND_QUEUES } else { netdev.receive_queues() };
        host::check_locked_memory(if is_bond { 1 } else { queues as usize } * (socket::MEMORY_BYTES >> 20))?;
        let (mut sockets, mut halves) = (Vec::new(), Vec::new());
        for queue in 0..queues {
            let opened = once_free(|| Socket::open(netdev.index, queue, pool));
            if is_bond && queue > 0 && opened.as_ref().is_err_and(|it| it.kind() == ErrorKind::InvalidInput) {
                break;
            }
            let (socket, rx, tx) = opened
                .and_then(|opened| kernel::insert(&map, queue, &opened.0.fd).map(|()| opened))
                .map_err(failed(
                    "open an AF_XDP socket",
                    "The interface must be up and its queues free, and each takes 8 MB of `ulimit -l`",
                ))?;
            sockets.push(socket);
            halves.push((rx, tx));
        }
        let attachment = Arc::new(Self { _link: link, mac, mode, netdev, sockets, reservations, answers });
        halves.iter_mut().for_each(|(rx, _)| rx._attachment = Some(Arc::clone(&attachment)));
        Ok((attachment, halves))
    }

    pub fn link(&self) -> Link {
        Link { up: self.netdev.is_running(), megabits: None }
    }

    /// Calls `read` with the frames of the neighbours' answers since the last call.
    pub fn read_answers(&self, mut read: impl FnMut(&mut [u8])) {
        let mut frame = [0; 256];
        for mut socket in &self.answers {
            for _ in 0..ANSWERS_AT_ONCE {
                let Ok(length) = socket.read(&mut frame) else { break };
                read(&mut frame[..length]);
            }
        }
    }

    pub fn is_gone(&self) -> bool {
        self.netdev.is_gone()
    }

    pub fn counters(&self) -> DeviceCounters {
        let left_to_kernel = self.reservations.iter().map(kernel::drops).sum();
        let mut total = DeviceCounters { left_to_kernel, ..Default::default() };
        self.sockets.iter().for_each(|socket| socket.add_counters(&mut total));
        total
    }
}

fn once_free<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..BUSY_TRIES {
        match open() {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => std::thread::sleep(BUSY_PAUSE),
            outcome => return outcome,
        }
    }
    open()
}
