//! A device's addresses: one, or one for each version of IP.

use std::net::IpAddr;

use crate::DropReason;
use crate::frame::{Checksums, Inbound, Interface};

#[derive(Clone, Copy)]
pub(super) struct Interfaces {
    pub first: Interface,
    pub second: Option<Interface>,
}

impl Interfaces {
    pub fn iter(&self) -> impl Iterator<Item = &Interface> {
        [&self.first].into_iter().chain(&self.second)
    }

    /// The one with the version of `peer`. If there is none it is the first, which refuses that peer.
    #[inline]
    pub fn towards(&self, peer: IpAddr) -> &Interface {
        self.second.as_ref().filter(|it| it.address.is_ipv4() == peer.is_ipv4()).unwrap_or(&self.first)
    }

    /// The same as [`Interface::accept`], for a frame to either.
    #[inline]
    pub fn accept(&self, frame: &mut [u8], checksums: Checksums) -> Result<Inbound, DropReason> {
        match (self.first.accept(frame, checksums), &self.second) {
            (Err(DropReason::UnsupportedProtocol), Some(second)) => second.accept(frame, checksums),
            (outcome, _) => outcome,
        }
    }
}
