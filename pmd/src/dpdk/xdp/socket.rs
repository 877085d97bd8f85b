//! An AF_XDP socket on one queue.
//!
//! Its frames are copied to and from mbufs. So a packet may cross to another worker or wait in a backlog
//! without keeping a buffer from the kernel, and the two directions share nothing that changes.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, slice};

use arrayvec::ArrayVec;
use rustix::net::xdp::{SocketAddrXdp, SocketAddrXdpFlags, XdpUmemReg, XdpUmemRegFlags};
use rustix::net::{self, RecvFlags, SendFlags, sockopt};

use super::ring::{Mapping, Ring, SLOTS};
use super::{Attachment, kernel};
use crate::BURST;
use crate::dpdk::mbuf::Mbuf;
use crate::dpdk::{DeviceCounters, Pool};

const CHUNK_BYTES: usize = 2048;
/// A chunk for each slot of the fill ring, and then one for each of the transmit ring.
pub(super) const MEMORY_BYTES: usize = 2 * SLOTS as usize * CHUNK_BYTES;
/// One call sends a burst at most, and earlier frames may still be waiting.
const MOST_WAKEUPS: usize = 4;

pub(super) struct Socket {
    pub fd: OwnedFd,
    memory: Mapping,
    no_mbuf: AtomicU64,
}

impl Socket {
    pub fn open(interface: u32, queue: u32, pool: &Pool) -> io::Result<(Arc<Self>, Receiver, Transmitter)> {
        let fd = OwnedFd::from(socket2::Socket::new(libc::AF_XDP.into(), socket2::Type::RAW, None)?);
        let memory = Mapping::new(MEMORY_BYTES, None)?;
        let region = XdpUmemReg {
            addr: memory.start.expose_provenance() as u64,
            len: MEMORY_BYTES as u64,
            chunk_size: CHUNK_BYTES as u32,
            headroom: 0,
            flags: XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        // The kernel writes to this memory from now on, so it is kept with the socket.
        sockopt::set_xdp_umem_reg(&fd, region)?;
        sockopt::set_xdp_umem_fill_ring_size(&fd, SLOTS)?;
        sockopt::set_xdp_umem_completion_ring_size(&fd, SLOTS)?;
        sockopt::set_xdp_rx_ring_size(&fd, SLOTS)?;
        sockopt::set_xdp_tx_ring_size(&fd, SLOTS)?;
        // SAFETY: the layouts are integers. The rings were made above, and these are their types and offsets.
        let (mut fill, completed, received, outgoing) = unsafe {
            let layouts: libc::xdp_mmap_offsets = kernel::option(&fd, libc::SOL_XDP, libc::XDP_MMAP_OFFSETS)?;
            (
                Ring::map(&fd, libc::XDP_UMEM_PGOFF_FILL_RING, layouts.fr)?,
                Ring::map(&fd, libc::XDP_UMEM_PGOFF_COMPLETION_RING, layouts.cr)?,
                Ring::map(&fd, libc::XDP_PGOFF_RX_RING as u64, layouts.rx)?,
                Ring::map(&fd, libc::XDP_PGOFF_TX_RING as u64, layouts.tx)?,
            )
        };
        let mut chunks = (0..MEMORY_BYTES as u64).step_by(CHUNK_BYTES);
        fill.push(chunks.by_ref().take(SLOTS as usize));
        // Without a copy, some drivers send nothing in generic mode. And a slow worker would then starve the queue of
        // buffers, which loses the kernel's own packets too, uncounted.
        let flags = SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP | SocketAddrXdpFlags::XDP_COPY;
        net::bind(&fd, &SocketAddrXdp::new(flags, interface, queue))?;

        let socket = Arc::new(Self { fd, memory, no_mbuf: AtomicU64::new(0) });
        let receiver =
            Receiver { fill, received, pool: pool.clone(), socket: Arc::clone(&socket), _attachment: None };
        let transmitter =
            Transmitter { completed, outgoing, free: chunks.collect(), socket: Arc::clone(&socket) };
        Ok((socket, receiver, transmitter))
    }

    pub fn add_counters(&self, total: &mut DeviceCounters) {
        total.no_mbuf += self.no_mbuf.load(Ordering::Relaxed);
        // SAFETY: the statistics are integers.
        let counts =
            unsafe { kernel::option::<libc::xdp_statistics>(&self.fd, libc::SOL_XDP, libc::XDP_STATISTICS) };
        if let Ok(counts) = counts {
            total.missed += counts.rx_dropped + counts.rx_ring_full;
            total.rx_errors += counts.rx_invalid_descs;
            total.tx_errors += counts.tx_invalid_descs;
        }
    }
}

/// A socket's receiving half.
pub(in crate::dpdk) struct Receiver {
    fill: Ring<u64>,
    received: Ring<libc::xdp_desc>,
    pool: Pool,
    socket: Arc<Socket>,
    /// Keeps the program attached for as long as this lives.
    pub(super) _attachment: Option<Arc<Attachment>>,
}

impl Receiver {
    #[inline(never)]
    pub fn receive(&mut self) -> ArrayVec<Mbuf, BURST> {
        let (mut burst, mut chunks) = (ArrayVec::new(), ArrayVec::<u64, BURST>::new());
        let Socket { fd, memory, no_mbuf } = &*self.socket;
        self.received.pop(BURST, |frame| {
            // SAFETY: the kernel names bytes within one of our chunks, which is ours until it is given back below.
            let bytes =
                unsafe { slice::from_raw_parts(memory.start.add(frame.addr as usize), frame.len as usize) };
            match self.pool.copy_of(bytes) {
                Some(mbuf) => burst.push(mbuf),
                None => _ = no_mbuf.fetch_add(1, Ordering::Relaxed),
            }
            chunks.push(frame.addr - frame.addr % CHUNK_BYTES as u64);
        });
        if !chunks.is_empty() {
            self.fill.push(chunks);
        } else if self.fill.needs_wakeup() {
            _ = net::recv(fd, &mut [0u8; 0], RecvFlags::DONTWAIT);
        }
        burst
    }
}

/// A socket's transmitting half.
pub(in crate::dpdk) struct Transmitter {
    completed: Ring<u64>,
    outgoing: Ring<libc::xdp_desc>,
    /// The chunks that the kernel does not have. There is a slot in `outgoing` for each.
    free: Vec<u64>,
    socket: Arc<Socket>,
}

impl Transmitter {
    /// Sends copies of the first frames, up to a burst, and returns how many.
    #[inline(never)]
    pub fn send(&mut self, frames: &[Mbuf]) -> usize {
        self.completed.pop(SLOTS as usize, |chunk| self.free.push(chunk));
        let count = frames.len().min(BURST).min(self.free.len());
        let chunks = self.free.drain(self.free.len() - count..);
        self.outgoing.push(chunks.zip(frames).map(|(chunk, frame)| {
            // SAFETY: a free chunk lies within the memory, and is ours alone.
            let room = unsafe {
                slice::from_raw_parts_mut(self.socket.memory.start.add(chunk as usize), CHUNK_BYTES)
            };
            room[..frame.len()].copy_from_slice(frame.bytes());
            libc::xdp_desc { addr: chunk, len: frame.len() as u32, options: 0 }
        }));
        let wake = || net::send(&self.socket.fd, &[], SendFlags::DONTWAIT).is_ok();
        for _ in 0..MOST_WAKEUPS {
            if self.outgoing.len() == 0 || !self.outgoing.needs_wakeup() || wake() {
                break;
            }
        }
        count
    }
}
