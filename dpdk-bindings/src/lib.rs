//! Raw bindings to the system's DPDK, 22.11 or later, through a thin C shim.
//!
//! `shim/shim.h` is the reference. `tickmesh-pmd` is the safe layer over it. A dependent's build script
//! finds the version that this was compiled against in `DEP_DPDK_VERSION`.
#![no_std]
#![allow(unsafe_code, missing_docs, non_camel_case_types, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/shim.rs"));
