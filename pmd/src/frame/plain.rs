//! The short way for the usual frame: UDP over IPv4 with no tag and no options, whose fields lie at fixed offsets.

use std::net::{Ipv4Addr, SocketAddr};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::udp::Ports;
use super::{Checksums, Interface, Mac, ethernet, ipv4, udp};
use crate::{DropReason, Flow, MAX_PAYLOAD};

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct IpHeaders(ethernet::Header, ipv4::Header);

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Headers(IpHeaders, udp::Header);

/// An [`Interface`] on untagged IPv4.
#[derive(Clone, Copy, Debug)]
pub struct Plain {
    mac: Mac,
    ip: Ipv4Addr,
    ports: Ports,
}

impl Plain {
    /// The short way, if `interface` has one.
    pub fn of(interface: &Interface) -> Option<Self> {
        let (SocketAddr::V4(address), None) = (interface.address, interface.vlan) else { return None };
        Some(Self { mac: interface.mac, ip: *address.ip(), ports: interface.ports() })
    }

    /// The flow and payload length of a sound datagram for us. Whatever this passes over is for
    /// [`Interface::accept`] to judge.
    #[inline(always)]
    pub fn accept(&self, frame: &[u8], checksums: Checksums) -> Option<(Flow, usize)> {
        let (IpHeaders(link, ip), rest) = IpHeaders::ref_from_prefix(frame).ok()?;
        let is_for_us = link.destination == self.mac
            && link.ether_type == ethernet::IPV4
            && !ethernet::is_group(link.source)
            && ip.destination == self.ip.octets()
            && ip.source != ip.destination;
        if !is_for_us {
            return None;
        }
        let datagram = rest.get(..ip.plain_udp_length(checksums)?)?;
        let (port, endpoint, length) = self.ports.accept(ip, datagram, checksums).ok()?;
        Some((Flow { mac: link.source, ..Flow::to((ip.source, port).into(), endpoint.into()) }, length))
    }

    /// The same as [`Interface::write_datagram`].
    ///
    /// # Errors
    /// The same too.
    #[inline(always)]
    pub fn write_datagram(
        &self,
        frame: &mut [u8],
        flow: &Flow,
        checksums: Checksums,
    ) -> Result<(), DropReason> {
        let (SocketAddr::V4(remote), Some(port)) = (flow.remote, self.ports.of(flow.endpoint)) else {
            return Err(DropReason::NoRoute);
        };
        let (headers, payload) = Headers::mut_from_prefix(frame).map_err(|_| DropReason::Truncated)?;
        if payload.len() > MAX_PAYLOAD {
            return Err(DropReason::Oversized);
        }
        let link =
            ethernet::Header { destination: flow.mac, source: self.mac, ether_type: ethernet::IPV4.into() };
        let length = size_of::<udp::Header>() + payload.len();
        let mut ip = ipv4::Header::new(self.ip, *remote.ip(), udp::PROTOCOL, length);
        if checksums == Checksums::Software {
            ip.fill_checksum();
        }
        let udp = udp::Header::new(&ip, (port, remote.port()), payload, checksums);
        *headers = Headers(IpHeaders(link, ip), udp);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{HEADERS, Inbound};

    #[test]
    fn the_short_way_agrees_with_the_long_on_every_change_of_a_byte_and_every_cut() {
        let interface = |host| Interface {
            mac: [2, 0, 0, 0, 0, host],
            vlan: None,
            address: ([198, 18, 0, host], 40_000).into(),
            endpoints: 4,
        };
        let (ours, theirs, mut sound) = (interface(1), interface(2), [7; HEADERS + 21]);
        let (plain, mut long) = (Plain::of(&ours).unwrap(), sound);
        let flow = Flow { mac: ours.mac, ..Flow::to(ours.address, 1) };
        for checksums in [Checksums::Device, Checksums::Software] {
            Plain::of(&theirs).unwrap().write_datagram(&mut sound, &flow, checksums).unwrap();
            theirs.write_datagram(&mut long, &flow, checksums).unwrap();
            assert_eq!(sound, long);
        }
        assert!(plain.accept(&sound, Checksums::Software).is_some());

        let changed = |place, byte| [&sound[..place], &[byte], &sound[place + 1..]].concat();
        let changes = (0..sound.len()).flat_map(|place| (0..=255).map(move |byte| changed(place, byte)));
        for frame in changes.chain((0..sound.len()).map(|length| sound[..length].to_vec())) {
            for checksums in [Checksums::Software, Checksums::Device] {
                let long = match ours.accept(&mut frame.clone(), checksums) {
                    Ok(Inbound::Datagram { flow, payload }) if payload.start == HEADERS => {
                        Some((flow, payload.len()))
                    }
                    _ => None,
                };
                assert_eq!(plain.accept(&frame, checksums), long, "{frame:?}");
            }
        }
    }
}
