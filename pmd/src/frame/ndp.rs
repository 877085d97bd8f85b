//! Neighbour discovery (RFC 4861), and the membership reports (RFC 2710, RFC 3810) without which a snooping
//! switch passes no solicitation on to us.

use std::net::Ipv6Addr;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::ethernet::{self, Envelope, Mac};
use super::ipv6::{self, ALL_NODES, group_mac, solicited_nodes};
use super::{ControlFrame, Inbound, Interface};
use crate::DropReason;

const QUERY: u8 = 130;
const REPORT_V1: u8 = 131;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const REPORT_V2: u8 = 143;

const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
const SOURCE_MAC: u8 = 1;
const TARGET_MAC: u8 = 2;
/// No router has forwarded a packet that still has this limit.
const ON_LINK: u8 = 255;

/// Kinds of record in a report. With no source to exclude, they mean "I am a member" and "I join".
const IS_EXCLUDE: u8 = 2;
const TO_EXCLUDE: u8 = 4;
const REPORT_LISTENERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0x16);
/// The hop-by-hop header before a report: a router alert, and padding.
const ROUTER_ALERT: [u8; 8] = [ipv6::ICMP, 0, 5, 2, 0, 0, 1, 0];

/// How solicitations, advertisements and queries all start.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Message {
    kind: u8,
    code: u8,
    checksum: [u8; 2],
    flags: [u8; 4],
    target: [u8; 16],
}

/// Whether an ICMPv6 message is for [`accept`].
#[inline]
pub(super) fn covers(message: &[u8]) -> bool {
    matches!(message, [QUERY | SOLICITATION | ADVERTISEMENT, ..])
}

#[cold]
pub(super) fn accept(
    interface: &Interface,
    ours: Ipv6Addr,
    link: Envelope,
    ip: &ipv6::Header,
    bytes: &[u8],
) -> Result<Inbound, DropReason> {
    let (source, destination, group) =
        (Ipv6Addr::from(ip.source), ip.destination.into(), solicited_nodes(ours));
    if ![ours, group, ALL_NODES].contains(&destination) {
        return Err(DropReason::WrongAddress);
    }
    let (message, options) = Message::ref_from_prefix(bytes).map_err(|_| DropReason::Truncated)?;
    if !ip.pseudo_header(ipv6::ICMP, (bytes.len() as u16).into()).over(bytes).verifies() {
        return Err(DropReason::BadChecksum);
    }
    let target = Ipv6Addr::from(message.target);
    if message.kind == QUERY {
        return match target.is_unspecified() || target == group {
            _ if ip.hop_limit != 1 => Err(DropReason::Malformed),
            false => Err(DropReason::WrongAddress),
            // Only its length tells a query of the first version, whose sender reads no other.
            true if options.is_empty() => Ok(Inbound::Question(report_v1(interface, group))),
            true => Ok(Inbound::Question(report_v2(interface, group, IS_EXCLUDE))),
        };
    }
    let option = if message.kind == SOLICITATION { SOURCE_MAC } else { TARGET_MAC };
    let mac = mac_option(options, option)?.unwrap_or(link.source);
    // The kernel's end of a tap has our MAC, so that alone does not make a frame our own.
    let is_echo = mac == interface.mac && source == ours;
    if ip.hop_limit != ON_LINK || message.code != 0 || ethernet::is_group(mac) || is_echo {
        return Err(DropReason::Malformed);
    }
    match message.kind {
        ADVERTISEMENT if target == ours => Err(DropReason::AddressConflict),
        ADVERTISEMENT => Ok(Inbound::Neighbour(target.into(), mac)),
        _ if source == ours => Err(DropReason::AddressConflict),
        _ if target != ours => Err(DropReason::WrongAddress),
        // A host that is checking whether our address is free has none to be answered at.
        _ if source.is_unspecified() => Ok(Inbound::Question(advertisement_to_all(interface, ours))),
        _ => {
            let answer =
                discovery(interface, ours, (mac, source), [ADVERTISEMENT, SOLICITED | OVERRIDE], ours);
            Ok(Inbound::Question(answer))
        }
    }
}

/// Asks who has `peer`.
pub(super) fn solicitation(interface: &Interface, ours: Ipv6Addr, peer: Ipv6Addr) -> ControlFrame {
    let group = solicited_nodes(peer);
    discovery(interface, ours, (group_mac(group), group), [SOLICITATION, 0], peer)
}

/// Joins the group in which we are solicited, and corrects every neighbour that knew `ours` at another MAC.
pub(super) fn announcements(interface: &Interface, ours: Ipv6Addr) -> [ControlFrame; 2] {
    [report_v2(interface, solicited_nodes(ours), TO_EXCLUDE), advertisement_to_all(interface, ours)]
}

/// The address in the option of this `kind`. Every option must be whole.
fn mac_option(mut options: &[u8], kind: u8) -> Result<Option<Mac>, DropReason> {
    let mut found = None;
    while !options.is_empty() {
        let length = options.get(1).map_or(0, |&words| 8 * usize::from(words));
        let (option, rest) =
            options.split_at_checked(length).filter(|_| length > 0).ok_or(DropReason::Malformed)?;
        if option[0] == kind {
            found = option[2..].first_chunk().copied();
        }
        options = rest;
    }
    Ok(found)
}

fn advertisement_to_all(interface: &Interface, ours: Ipv6Addr) -> ControlFrame {
    discovery(interface, ours, (group_mac(ALL_NODES), ALL_NODES), [ADVERTISEMENT, OVERRIDE], ours)
}

/// A solicitation or an advertisement about `target`, with our MAC as its option.
fn discovery(
    interface: &Interface,
    ours: Ipv6Addr,
    (mac, destination): (Mac, Ipv6Addr),
    [kind, flags]: [u8; 2],
    target: Ipv6Addr,
) -> ControlFrame {
    let message =
        Message { kind, code: 0, checksum: [0; 2], flags: [flags, 0, 0, 0], target: target.octets() };
    let option = [if kind == SOLICITATION { SOURCE_MAC } else { TARGET_MAC }, 1];
    let mut body: ControlFrame =
        [message.as_bytes(), &option, &interface.mac].into_iter().flatten().copied().collect();
    let mut ip = ipv6::Header::new(ours, destination, ipv6::ICMP, body.len());
    ip.hop_limit = ON_LINK;
    fill_checksum(&ip, &mut body);
    interface.control_frame(mac, ethernet::IPV6, &[ip.as_bytes(), &body])
}

fn report_v1(interface: &Interface, group: Ipv6Addr) -> ControlFrame {
    report(interface, group, &[&[REPORT_V1, 0, 0, 0, 0, 0, 0, 0], &group.octets()])
}

fn report_v2(interface: &Interface, group: Ipv6Addr, record: u8) -> ControlFrame {
    let one_record = [REPORT_V2, 0, 0, 0, 0, 0, 0, 1];
    report(interface, REPORT_LISTENERS, &[&one_record, &[record, 0, 0, 0], &group.octets()])
}

/// A report must come from a link-local address. We use ours for nothing else.
fn report(interface: &Interface, destination: Ipv6Addr, parts: &[&[u8]]) -> ControlFrame {
    let mut body: ControlFrame = parts.iter().copied().flatten().copied().collect();
    let (source, length) = (ipv6::link_local(interface.mac), ROUTER_ALERT.len() + body.len());
    let mut ip = ipv6::Header::new(source, destination, ipv6::HOP_BY_HOP, length);
    ip.hop_limit = 1;
    fill_checksum(&ip, &mut body);
    interface.control_frame(group_mac(destination), ethernet::IPV6, &[ip.as_bytes(), &ROUTER_ALERT, &body])
}

fn fill_checksum(ip: &ipv6::Header, message: &mut [u8]) {
    let checksum = ip.pseudo_header(ipv6::ICMP, (message.len() as u16).into()).over(message).checksum();
    message[2..4].copy_from_slice(&checksum);
}
