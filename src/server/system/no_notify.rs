//! The supervisor off Linux, where there is no systemd to tell.

use std::net::SocketAddr;
use std::time::Duration;

pub(crate) struct Supervisor;

impl Supervisor {
    pub fn ready(_address: SocketAddr) -> Self {
        Self
    }

    pub fn poll(&mut self, _now: Duration, _progress: u64) {}

    pub fn stopping(self) {}
}
