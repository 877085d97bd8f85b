//! Memory that is shared with the kernel.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, ptr};

/// The entries in each ring.
pub(super) const SLOTS: u32 = 2048;

/// A mapping, which dropping undoes.
pub(super) struct Mapping {
    pub start: *mut u8,
    length: usize,
}

// SAFETY: this is only an address. Those who read or write through it say why they may.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps part of a socket, or else new zeroed memory.
    pub fn new(length: usize, source: Option<(&OwnedFd, u64)>) -> io::Result<Self> {
        let (flags, descriptor, offset) = match source {
            Some((socket, offset)) => (libc::MAP_SHARED, socket.as_raw_fd(), offset),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0),
        };
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so nothing else is replaced.
        match unsafe { libc::mmap(ptr::null_mut(), length, access, flags, descriptor, offset as _) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { start: start.cast(), length }),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows from it any more.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}

/// One of a socket's four rings. We only push or only pop; the kernel does the other.
pub(super) struct Ring<T> {
    mapping: Mapping,
    layout: libc::xdp_ring_offset,
    entries: PhantomData<T>,
}

impl<T: Copy> Ring<T> {
    /// # Safety
    /// `socket` has a ring of [`SLOTS`] entries of `T` at `offset`, with this `layout`.
    pub unsafe fn map(socket: &OwnedFd, offset: u64, layout: libc::xdp_ring_offset) -> io::Result<Self> {
        let length = layout.desc as usize + SLOTS as usize * size_of::<T>();
        Ok(Self { mapping: Mapping::new(length, Some((socket, offset)))?, layout, entries: PhantomData })
    }

    pub fn len(&self) -> u32 {
        let produced = self.word(self.layout.producer).load(Acquire);
        produced.wrapping_sub(self.word(self.layout.consumer).load(Acquire))
    }

    /// Publishes `entries`, or as many as there is room for.
    pub fn push(&mut self, entries: impl IntoIterator<Item = T>) {
        let mut next = self.word(self.layout.producer).load(Relaxed);
        for entry in entries.into_iter().take((SLOTS - self.len()) as usize) {
            // SAFETY: the slot is free, so the kernel leaves it alone until the store below.
            unsafe { self.slot(next).write(entry) };
            next = next.wrapping_add(1);
        }
        self.word(self.layout.producer).store(next, Release);
    }

    /// Takes up to `most` entries.
    pub fn pop(&mut self, most: usize, mut take: impl FnMut(T)) {
        let (first, count) = (self.word(self.layout.consumer).load(Relaxed), self.len().min(most as u32));
        if count > 0 {
            // SAFETY: the kernel has published these slots, and leaves them alone until the store below.
            (0..count).for_each(|index| take(unsafe { self.slot(first.wrapping_add(index)).read() }));
            self.word(self.layout.consumer).store(first.wrapping_add(count), Release);
        }
    }

    /// Whether the kernel has stopped looking at this ring until a system call tells it to.
    pub fn needs_wakeup(&self) -> bool {
        self.word(self.layout.flags).load(Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }

    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the layout's offsets name aligned words within the mapping, which both sides use atomically.
        unsafe { AtomicU32::from_ptr(self.mapping.start.add(offset as usize).cast()) }
    }

    fn slot(&self, index: u32) -> *mut T {
        let entries = self.mapping.start.wrapping_add(self.layout.desc as usize).cast::<T>();
        entries.wrapping_add((index % SLOTS) as usize)
    }
}
