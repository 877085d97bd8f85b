//! The commands that run or watch a world, one to a file.

pub mod bench;
pub mod blast;
pub mod echo;
pub mod loadgen;
pub mod search;
pub mod serve;
pub mod simulate;
pub mod top;
