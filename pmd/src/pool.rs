//! Pooled buffers on the heap, for the ports that have no mbufs.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use crossbeam_queue::ArrayQueue;

use crate::{MAX_PAYLOAD, Packet};

type Buffer = Box<[u8]>;

/// Where a dropped packet's buffer goes.
pub trait Recycle: 'static {
    fn recycle(&self, buffer: Buffer);
}

/// A datagram in a pooled buffer.
pub struct HeapPacket<R: Recycle> {
    buffer: Buffer,
    pub(crate) length: usize,
    home: R,
}

/// A datagram to or from a kernel socket. Any thread may drop it.
pub type SocketPacket = HeapPacket<Arc<ArrayQueue<Buffer>>>;
/// A datagram on the simulated network.
pub type SimPacket = HeapPacket<GrowingPool>;

impl<R: Recycle> Packet for HeapPacket<R> {
    #[inline]
    fn payload(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    #[inline]
    fn payload_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.length]
    }

    fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }
}

impl<R: Recycle> Drop for HeapPacket<R> {
    fn drop(&mut self) {
        self.home.recycle(std::mem::take(&mut self.buffer));
    }
}

/// A limited number of buffers, which one socket port takes from.
pub(crate) struct FixedPool {
    pub returned: Arc<ArrayQueue<Buffer>>,
    /// Taken only when none has come back, so that the buffers in rotation stay few and in cache.
    unused: Vec<Buffer>,
    /// How many more it makes when all are in use.
    unmade: usize,
}

impl FixedPool {
    /// A pool of up to `most` buffers, which starts with so many of them `made`.
    pub fn new(made: usize, most: usize) -> Self {
        let unused = (0..made).map(|_| vec![0; MAX_PAYLOAD].into()).collect();
        Self { returned: Arc::new(ArrayQueue::new(most)), unused, unmade: most - made }
    }

    pub fn take(&mut self) -> Option<SocketPacket> {
        let buffer = self.returned.pop().or_else(|| self.unused.pop()).or_else(|| {
            self.unmade = self.unmade.checked_sub(1)?;
            Some(vec![0; MAX_PAYLOAD].into())
        })?;
        Some(HeapPacket { buffer, length: MAX_PAYLOAD, home: Arc::clone(&self.returned) })
    }
}

impl Recycle for Arc<ArrayQueue<Buffer>> {
    fn recycle(&self, buffer: Buffer) {
        let returned = self.push(buffer);
        debug_assert!(returned.is_ok(), "the queue has room for every buffer of its pool");
    }
}

/// The simulated network's pool. It grows to the most buffers ever in use at once, and then stops allocating.
#[derive(Clone, Default)]
pub struct GrowingPool(Rc<RefCell<Vec<Buffer>>>);

impl GrowingPool {
    pub fn take(&self) -> SimPacket {
        let mut free = self.0.borrow_mut();
        let buffer = free.pop().unwrap_or_else(|| {
            // Each packet holds a reference. Room for all to come back is made now, so that a lull does not allocate.
            free.reserve(Rc::strong_count(&self.0));
            vec![0; MAX_PAYLOAD].into()
        });
        HeapPacket { buffer, length: MAX_PAYLOAD, home: self.clone() }
    }
}

impl Recycle for GrowingPool {
    fn recycle(&self, buffer: Buffer) {
        self.0.borrow_mut().push(buffer);
    }
}

impl SimPacket {
    pub(crate) fn duplicate(&self) -> Self {
        let mut copy = self.home.take();
        copy.length = self.length;
        copy.payload_mut().copy_from_slice(self.payload());
        copy
    }
}
