//! A router that replies go through, whichever station their requests came from.
//!
//! Behind a load balancer or a scrubber with direct return, the last hop inwards forwards nothing outwards.

use std::net::IpAddr;

use super::next_hop::NextHop;
use crate::frame::Mac;

pub(super) struct Gateway {
    pub address: IpAddr,
    /// Our own address, in the same version of IP.
    pub ours: IpAddr,
    pub next_hop: NextHop,
}

impl Gateway {
    /// Its MAC, once it has answered, if `peer` has its version of IP.
    #[inline]
    pub fn mac_for(&self, peer: IpAddr) -> Option<Mac> {
        self.next_hop.get().filter(|_| peer.is_ipv4() == self.ours.is_ipv4())
    }

    /// Whether `peer` is in our /24 or /64, and so is answered directly. A router passes a reply on to any other
    /// host of a larger network, so no netmask is needed.
    #[inline]
    pub fn is_bypassed_for(&self, peer: IpAddr) -> bool {
        match (self.ours, peer) {
            (IpAddr::V4(ours), IpAddr::V4(peer)) => ours.octets()[..3] == peer.octets()[..3],
            (IpAddr::V6(ours), IpAddr::V6(peer)) => ours.octets()[..8] == peer.octets()[..8],
            _ => true,
        }
    }
}
