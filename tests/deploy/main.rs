//! What an operator runs: the binary on real networks, `doctor`, and the files in deploy/.
#![cfg(all(feature = "games", feature = "dpdk"))]

mod doctor;
#[cfg(feature = "etcd")]
#[path = "../process/etcd.rs"]
#[allow(dead_code, reason = "it serves two test binaries")]
mod etcd;
mod fake_host;
mod namespace;
mod networks;
#[path = "../nics/mod.rs"]
#[allow(dead_code, reason = "it serves two test binaries")]
mod nics;
mod profiles;
mod scripts;
mod service;
#[path = "../process/support.rs"]
#[allow(dead_code, reason = "it serves two test binaries")]
mod support;
mod switch;
mod xdp;
