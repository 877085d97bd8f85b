//! The real binary, in real time. Machines are noisy, so these tests check counts and never timings.
#![cfg(feature = "games")]

mod admin;
mod bad_datagrams;
mod bench;
mod config;
mod desyncs;
mod floods;
mod inputs;
mod keys;
mod lifetime;
mod loopback;
#[cfg(feature = "dpdk")]
mod mesh;
mod namespace;
mod play;
mod player;
mod recovery;
mod rooms;
mod support;
mod upgrade;
mod usage;
