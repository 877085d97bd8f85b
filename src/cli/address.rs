//! Addresses as people type them: a host is an IP address or a name.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

/// Every address of a `HOST:PORT`, IPv4 first. There is at least one.
#[derive(Clone, Debug)]
pub(crate) struct Addresses {
    /// The host, if it was given by name.
    pub name: Option<String>,
    all: Vec<SocketAddr>,
}

impl Addresses {
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(address.into());
        }
        let parts = text.rsplit_once(':').filter(|(host, _)| is_name(host));
        let parts = parts.and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = parts
            .ok_or("expected HOST:PORT, as in game.example:40000, 192.0.2.7:40000 or [2001:db8::7]:40000")?;
        Self::look_up(host, port)
    }

    fn look_up(name: &str, port: u16) -> Result<Self, String> {
        let found = (name, port).to_socket_addrs();
        let mut all: Vec<_> = found.map_err(|error| format!("cannot look up {name}: {error}"))?.collect();
        // The resolver's order varies, and a server and its tools must choose the same address.
        all.sort_unstable();
        all.dedup();
        if all.is_empty() {
            return Err(format!("{name} has no address"));
        }
        Ok(Self { name: Some(name.to_owned()), all })
    }

    /// The address to use where there is room for only one.
    pub fn first(&self) -> SocketAddr {
        self.all[0]
    }

    /// The addresses of all `hosts`, in order.
    pub fn flatten(hosts: &[Self]) -> Vec<SocketAddr> {
        hosts.iter().flat_map(|host| &host.all).copied().collect()
    }
}

impl From<SocketAddr> for Addresses {
    fn from(address: SocketAddr) -> Self {
        Self { name: None, all: vec![address] }
    }
}

pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || ".-_".contains(it))
}

/// A `HOST:PORT` for one socket.
pub(crate) fn parse_one(text: &str) -> Result<SocketAddr, String> {
    Addresses::parse(text).map(|addresses| addresses.first())
}

/// A `HOST` without a port.
pub(crate) fn parse_ip(text: &str) -> Result<IpAddr, String> {
    match text.parse() {
        Ok(ip) => Ok(ip),
        Err(_) if is_name(text) => Addresses::look_up(text, 0).map(|addresses| addresses.first().ip()),
        Err(_) => Err("expected a name or an IP address, without a port".to_owned()),
    }
}
