//! The real binary, in real time. Machines are noisy, so these tests check counts and never timings.
#![cfg(feature = "games")]

mod admin;
mod bad_datagrams;
mod bench;
mod config;
mod desyncs;
#[cfg(feature = "etcd")]
mod etcd;
mod floods;
mod goods;
mod host;
mod inputs;
mod keys;
mod lifetime;
mod loopback;
#[cfg(feature = "dpdk")]
mod mesh;
mod namespace;
mod output;
mod play;
mod player;
mod recording_files;
mod recovery;
mod reload;
mod rooms;
#[cfg(all(feature = "dpdk", feature = "etcd"))]
mod stored_mesh;
mod support;
mod upgrade;
mod usage;
#[cfg(feature = "webtransport")]
mod webtransport;
