//! The commands that measure, test and inspect a world or a host, one to a file.

pub mod bench;
pub mod blast;
pub mod determinism;
pub mod doctor;
pub mod echo;
pub mod loadgen;
pub mod replay;
pub mod search;
pub mod simulate;
pub mod top;
