//! The server's own addresses, and its routers.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tickmesh_pmd::nic;

use crate::Failure;
use crate::cli::address;
use crate::server::device::Io;

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct ListenOptions {
    /// The address to serve on; give two to serve IPv4 and IPv6 together. On DPDK, the one to answer neighbours for
    /// [default: 127.0.0.1:40000; on DPDK, 198.18.0.1:40000]
    #[arg(long, value_name = "HOST:PORT", value_parser = address::parse_one)]
    listen: Vec<SocketAddr>,
    /// On DPDK, the router to other networks; one for each version of IP [default: the station that a request came from]
    #[arg(long, value_name = "HOST", value_parser = address::parse_ip)]
    gateway: Vec<IpAddr>,
}

/// Where a device is on its network.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "dpdk"), expect(dead_code, reason = "only DPDK finds its own next hops"))]
pub(crate) struct Listen {
    /// One, or one for each version of IP.
    pub addresses: Vec<SocketAddr>,
    pub gateways: Vec<IpAddr>,
    /// Whether it starts conversations with the other nodes of a mesh.
    pub is_node: bool,
}

impl Listen {
    pub fn at(address: SocketAddr) -> Self {
        Self { addresses: vec![address], gateways: Vec::new(), is_node: false }
    }

    /// The addresses, for a line of the log.
    pub fn spell(addresses: &[SocketAddr]) -> String {
        addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(" and ")
    }
}

impl ListenOptions {
    pub fn resolve(&self, io: Io) -> Result<Listen, Failure> {
        let default_ip = if io == Io::Socket { Ipv4Addr::LOCALHOST } else { Ipv4Addr::new(198, 18, 0, 1) };
        let mut listen = Listen::at((default_ip, 40_000).into());
        if !self.listen.is_empty() {
            listen.addresses.clone_from(&self.listen);
        }
        let ips: Vec<_> = listen.addresses.iter().map(SocketAddr::ip).collect();
        for (flag, ips) in [("--listen", &ips), ("--gateway", &self.gateway)] {
            if ips.len() > 2 || matches!(&ips[..], [one, other] if one.is_ipv4() == other.is_ipv4()) {
                return Err(usage!("{flag} takes at most one address for IPv4, and one for IPv6"));
            }
        }
        if io == Io::Dpdk {
            listen.addresses.iter().try_for_each(|&it| nic::check_address(it)).map_err(Failure::usage)?;
            let is_unreachable = |gateway: &&IpAddr| ips.iter().all(|ip| ip.is_ipv4() != gateway.is_ipv4());
            if let Some(gateway) = self.gateway.iter().find(is_unreachable) {
                return Err(usage!("--gateway {gateway} has another version of IP than --listen"));
            }
            listen.gateways.clone_from(&self.gateway);
        } else if !self.gateway.is_empty() {
            log!("warning: on sockets the kernel's routes apply, and --gateway does not");
        }
        Ok(listen)
    }
}
