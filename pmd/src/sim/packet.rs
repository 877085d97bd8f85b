//! Pooled buffers for the simulated network.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use crate::{MAX_PAYLOAD, Packet};

/// Grows to the most buffers ever in use at once, and then stops allocating.
#[derive(Clone, Default)]
pub(super) struct Pool {
    buffers: Rc<RefCell<Buffers>>,
}

#[derive(Default)]
struct Buffers {
    free: Vec<Box<[u8]>>,
    made: usize,
}

impl Pool {
    pub fn take(&self) -> SimPacket {
        let Buffers { free, made } = &mut *self.buffers.borrow_mut();
        let buffer = free.pop().unwrap_or_else(|| {
            // Room for all to come back is made now, so that a lull does not allocate.
            *made += 1;
            free.reserve(*made);
            vec![0; MAX_PAYLOAD].into()
        });
        SimPacket { buffer, length: MAX_PAYLOAD, pool: self.clone() }
    }
}

/// A datagram on the simulated network.
pub struct SimPacket {
    buffer: Box<[u8]>,
    pub(super) length: usize,
    pool: Pool,
}

impl SimPacket {
    pub(super) fn duplicate(&self) -> Self {
        let mut copy = self.pool.take();
        copy.length = self.length;
        copy.payload_mut().copy_from_slice(self.payload());
        copy
    }
}

impl Packet for SimPacket {
    #[inline]
    fn payload(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    #[inline]
    fn payload_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.length]
    }
}

impl Drop for SimPacket {
    fn drop(&mut self) {
        self.pool.buffers.borrow_mut().free.push(std::mem::take(&mut self.buffer));
    }
}

impl fmt::Debug for SimPacket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SimPacket({} bytes)", self.length)
    }
}
