//! Asking for memory a little before it is needed.
//!
//! Thousands of sessions or entities do not fit in a core's cache, and each is visited too seldom to stay there. Asking for
//! the next ones while working on this one hides the wait.
#![allow(unsafe_code)]

const LINE_BYTES: usize = 64;
/// How many items ahead a pass asks for memory.
pub const LOOKAHEAD: usize = 6;

/// Starts loading every cache line of `value`. It changes nothing that a program can observe.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    let (start, length) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value));
    for offset in (0..length).step_by(LINE_BYTES) {
        prefetch_line(start.wrapping_add(offset));
    }
    if length > 8 {
        prefetch_line(start.wrapping_add(length - 1));
    }
}

/// Each of `items`, after `load` has been called with the one that comes a little later.
#[inline]
pub fn ahead<T>(items: &[T], load: impl Fn(&T)) -> impl Iterator<Item = &T> {
    items.iter().enumerate().map(move |(place, item)| {
        items.get(place + LOOKAHEAD).into_iter().for_each(&load);
        item
    })
}

#[inline]
fn prefetch_line(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch reads nothing and cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
