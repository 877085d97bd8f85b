//! Pools, and the owning handle to an mbuf.
//!
//! No mbuf can outlive its pool, because no pool is ever freed: one that nobody uses goes to an idle list, from
//! which the next device takes it. A count of references in each packet would prove the same, at the price
//! of an atomic operation for each packet on a line that all cores share.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, ptr, slice};

use tickmesh_dpdk_sys as sys;

use super::{Eal, Error, log};
use crate::frame::Checksums;

/// Eight bursts: a worker then touches the shared part of the pool once in hundreds of packets.
const LARGEST_CACHE: usize = 256;

/// A name that no other DPDK object in this process has.
pub(super) fn unique_name(kind: &str) -> CString {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    CString::new(format!("tm_{kind}{}", NEXT.fetch_add(1, Ordering::Relaxed))).expect("our names have no NUL")
}

/// What reads and writes a pool's mbufs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    /// A device may, so the pool has the platform's layout and handler, which some NICs depend on.
    Dma,
    /// Only CPUs do, so the pool is laid out for their caches.
    CpuOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Shape {
    mbufs: usize,
    cache: usize,
    socket: i32,
    access: Access,
}

#[derive(Clone, Copy, Debug)]
struct Mempool {
    raw: *mut sys::rte_mempool,
    shape: Shape,
}

// SAFETY: the pool is made for many producers and consumers, and each thread has its own cache or none.
unsafe impl Send for Mempool {}
// SAFETY: as above.
unsafe impl Sync for Mempool {}

impl Mempool {
    fn free(&self) -> usize {
        // SAFETY: pools are never freed.
        unsafe { sys::tm_pool_available(self.raw) as usize }
    }
}

fn idle_pools() -> MutexGuard<'static, Vec<Mempool>> {
    static IDLE: Mutex<Vec<Mempool>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A pool in use. Dropping the lease makes the pool idle.
#[derive(Debug)]
struct Lease(Mempool);

impl Drop for Lease {
    fn drop(&mut self) {
        idle_pools().push(self.0);
    }
}

/// A device's mbufs. A clone may outlive the device, to check that they all came back.
#[derive(Clone, Debug)]
pub struct Pool(Arc<Lease>);

impl Pool {
    /// A pool on NUMA node `socket`, or any if that is -1, for about `threads` threads.
    pub(super) fn new(
        eal: Eal,
        mbufs: usize,
        threads: usize,
        socket: i32,
        access: Access,
    ) -> Result<Self, Error> {
        // A cache holds up to twice its size, and idle threads' caches must not be able to empty the pool.
        let cache = (mbufs / (8 * threads)).min(LARGEST_CACHE) & !(crate::BURST - 1);
        let shape = Shape { mbufs, cache, socket, access };
        let mut idle = idle_pools();
        if let Some(index) = idle.iter().position(|pool| pool.shape == shape && pool.free() == mbufs) {
            return Ok(Self(Arc::new(Lease(idle.swap_remove(index)))));
        }
        drop(idle);

        let create = match access {
            Access::Dma => sys::tm_pool_create,
            Access::CpuOnly => sys::tm_pool_create_without_dma,
        };
        let (name, mut raw) = (unique_name("pool"), ptr::null_mut());
        let _control = eal.control();
        // SAFETY: the EAL runs, the name is terminated, and `raw` is live.
        log::explained(|| unsafe { create(name.as_ptr(), mbufs as _, cache as _, socket, &mut raw) })
            .map_err(|cause| Error::OutOfMemory { what: format!("a pool of {mbufs} mbufs"), cause })?;
        Ok(Self(Arc::new(Lease(Mempool { raw, shape }))))
    }

    /// How many mbufs it has in all.
    pub fn capacity(&self) -> usize {
        self.0.0.shape.mbufs
    }

    /// How many nobody holds: exact when no thread is using the pool. A started NIC holds one for each
    /// receive descriptor. This walks every thread's cache, so it is not for the data path.
    pub fn free(&self) -> usize {
        self.0.0.free()
    }

    pub(super) fn raw(&self) -> *mut sys::rte_mempool {
        self.0.0.raw
    }

    /// An mbuf that holds a copy of `frame`, or of as much as fits.
    #[inline]
    pub(super) fn copy_of(&self, frame: &[u8]) -> Option<Mbuf> {
        let frame = &frame[..frame.len().min(sys::TM_FRAME_ROOM as usize)];
        let mut mbuf = self.allocate(frame.len())?;
        mbuf.bytes_mut().copy_from_slice(frame);
        Some(mbuf)
    }

    /// An mbuf whose window is its first `length` bytes, which hold whatever was last in them.
    #[inline]
    pub(super) fn allocate(&self, length: usize) -> Option<Mbuf> {
        // SAFETY: the pool is live. An mbuf that the call returns is ours alone, and has the room claimed below.
        let sys::tm_buffer { mbuf, data } = unsafe { sys::tm_buffer_alloc(self.raw()) };
        if mbuf.is_null() {
            return None;
        }
        let mut mbuf = Mbuf(sys::tm_frame { mbuf, data, length: sys::TM_FRAME_ROOM, flags: 0 });
        mbuf.narrow(0..length);
        Some(mbuf)
    }
}

/// Sole ownership of an mbuf, with a window on its data. Dropping it frees the mbuf.
///
/// An array of these is an array of the shim's frames, so a burst crosses into C without conversion.
#[repr(transparent)]
pub(super) struct Mbuf(sys::tm_frame);

// SAFETY: the handle is the mbuf's only owner, and any thread may free into a pool.
unsafe impl Send for Mbuf {}

impl Mbuf {
    #[inline]
    pub fn len(&self) -> usize {
        self.0.length as usize
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the window lies within the mbuf, which we own. Its memory was mapped zeroed, so is initialised.
        unsafe { slice::from_raw_parts(self.0.data, self.len()) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.0.data, self.len()) }
    }

    /// Shrinks the window to a range within it.
    #[inline]
    pub fn narrow(&mut self, range: Range<usize>) {
        let length = self.bytes()[range.clone()].len();
        self.0.data = self.0.data.wrapping_add(range.start);
        self.0.length = length as u32;
    }

    /// Takes `bytes` more into the front of the window, if the mbuf has them.
    #[inline]
    pub fn widen(&mut self, bytes: usize) -> bool {
        // SAFETY: we own the mbuf.
        let room = self.0.data.addr().saturating_sub(unsafe { sys::tm_mbuf_start(self.0.mbuf) }.addr());
        if room >= bytes {
            self.0.data = self.0.data.wrapping_sub(bytes);
            self.0.length += bytes as u32;
        }
        room >= bytes
    }

    /// Whether a received frame still needs its checksums verified. Some devices call good frames bad,
    /// so only their "good" is trusted.
    #[inline]
    pub fn checksums(&self) -> Checksums {
        if self.has(sys::TM_FRAME_CHECKSUMS_GOOD) { Checksums::Device } else { Checksums::Software }
    }

    #[inline]
    pub fn is_multi_segment(&self) -> bool {
        self.has(sys::TM_FRAME_MULTI_SEGMENT)
    }

    /// Whether this is a UDP datagram on its way out, and not ARP or ping.
    #[inline]
    pub fn is_datagram(&self) -> bool {
        self.has(sys::TM_FRAME_DATAGRAM)
    }

    /// Cuts it to the datagram in its first `length` bytes.
    #[inline]
    pub fn cut_to_datagram(&mut self, length: usize) {
        self.narrow(0..length);
        self.0.flags = sys::TM_FRAME_DATAGRAM;
    }

    /// Says that the datagram goes over IPv6.
    #[inline]
    pub fn mark_ipv6(&mut self) {
        self.0.flags |= sys::TM_FRAME_IPV6;
    }

    #[inline]
    pub fn is_ipv6(&self) -> bool {
        self.has(sys::TM_FRAME_IPV6)
    }

    /// Makes it look as the shim reports the head of a chain.
    #[cfg(test)]
    pub fn mark_multi_segment(&mut self) {
        self.0.flags |= sys::TM_FRAME_MULTI_SEGMENT;
    }

    #[inline]
    fn has(&self, flag: u32) -> bool {
        self.0.flags & flag != 0
    }
}

impl Drop for Mbuf {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we own the mbuf, and pools are never freed.
        unsafe { sys::tm_mbuf_free(self.0.mbuf) }
    }
}

impl fmt::Debug for Mbuf {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Mbuf({} bytes)", self.len())
    }
}
