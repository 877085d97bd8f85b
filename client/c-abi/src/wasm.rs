//! What a WebAssembly module needs besides the C calls: memory for their arguments, random numbers, and a panic's text.

use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};

use crate::error::set_last_error;

#[link(wasm_import_module = "tickmesh")]
unsafe extern "C" {
    /// Fills `size` bytes from the browser's secure generator.
    fn random(bytes: *mut u8, size: usize);
}

/// The source of `getrandom`, in a build with `--cfg getrandom_backend="custom"`.
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(bytes: *mut u8, size: usize) -> Result<(), getrandom::Error> {
    // SAFETY: `getrandom` gives room for `size` bytes.
    unsafe { random(bytes, size) };
    Ok(())
}

/// Keeps the text of a panic as the last error, since the trap that follows has none.
#[unsafe(no_mangle)]
extern "C" fn tickmesh_start() {
    std::panic::set_hook(Box::new(|panic| {
        set_last_error(&format!(
            "the client panicked: {}",
            panic.payload_as_str().unwrap_or("it gave no reason")
        ));
    }));
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size.max(1), align_of::<u64>()).expect("the value fits in memory")
}

/// Zeroed memory that is aligned for any argument.
#[unsafe(no_mangle)]
extern "C" fn tickmesh_allocate(size: usize) -> *mut u8 {
    // SAFETY: the layout is not empty.
    let memory = unsafe { alloc_zeroed(layout(size)) };
    if memory.is_null() { handle_alloc_error(layout(size)) } else { memory }
}

/// `memory` is what [`tickmesh_allocate`] has given for `size`.
#[unsafe(no_mangle)]
unsafe extern "C" fn tickmesh_free(memory: *mut u8, size: usize) {
    // SAFETY: the caller's promise.
    unsafe { dealloc(memory, layout(size)) }
}
