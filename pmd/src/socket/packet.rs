//! Pooled buffers that any thread may give back.

use std::fmt;
use std::sync::Arc;

use crossbeam_queue::ArrayQueue;

use crate::{MAX_PAYLOAD, Packet};

/// A fixed number of buffers, which one port takes from.
pub(super) struct Pool {
    returned: Arc<ArrayQueue<Box<[u8]>>>,
    /// Taken only when none has come back, so that the buffers in rotation stay few and in cache.
    unused: Vec<Box<[u8]>>,
}

impl Pool {
    pub fn new(buffers: usize) -> Self {
        Self {
            returned: Arc::new(ArrayQueue::new(buffers)),
            unused: (0..buffers).map(|_| vec![0; MAX_PAYLOAD].into()).collect(),
        }
    }

    pub fn take(&mut self) -> Option<SocketPacket> {
        let buffer = self.returned.pop().or_else(|| self.unused.pop())?;
        Some(SocketPacket { buffer, length: MAX_PAYLOAD, home: Arc::clone(&self.returned) })
    }
}

/// A datagram to or from a kernel socket.
pub struct SocketPacket {
    buffer: Box<[u8]>,
    pub(super) length: usize,
    home: Arc<ArrayQueue<Box<[u8]>>>,
}

impl Packet for SocketPacket {
    #[inline]
    fn payload(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    #[inline]
    fn payload_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.length]
    }
}

impl Drop for SocketPacket {
    fn drop(&mut self) {
        let returned = self.home.push(std::mem::take(&mut self.buffer));
        debug_assert!(returned.is_ok(), "the queue has room for every buffer of its pool");
    }
}

impl fmt::Debug for SocketPacket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SocketPacket({} bytes)", self.length)
    }
}
