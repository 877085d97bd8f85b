//! Appending to a vector without a copy.
#![allow(unsafe_code)]

/// Like `push`, but makes room first, so that the item's fields are stored straight into their place.
///
/// `push` builds its item on the stack and copies it. The copy reads narrow stores with wide loads, which the
/// core cannot forward, and on the packet path that stall costs as much as the parsing.
#[inline(always)]
pub(super) fn append<T>(items: &mut Vec<T>, make: impl FnOnce() -> T) -> &mut T {
    items.reserve(1);
    let length = items.len();
    // SAFETY: there is room for one more item, and it is written before the length covers it.
    unsafe {
        items.as_mut_ptr().add(length).write(make());
        items.set_len(length + 1);
    }
    &mut items[length]
}
