//! IPv6 and VLAN tags, with etherparse as the oracle.

use std::net::{IpAddr, Ipv6Addr};

use etherparse::{
    Icmpv6Type, IpHeaders, Ipv4Header, Ipv6Extensions, Ipv6Header, Ipv6RawExtHeader, PacketBuilder,
    PacketBuilderStep, SlicedPacket, TransportSlice, VlanId,
};
use proptest::collection::vec;
use proptest::prelude::*;
use tickmesh_pmd::frame::Checksums::{Device, Software};
use tickmesh_pmd::frame::{Inbound, Interface, Mac};
use tickmesh_pmd::{DropReason, Flow};

use crate::frames::patched;

type Host = (Mac, IpAddr);

const fn host(number: u8, ipv6: bool) -> Host {
    let ip = match ipv6 {
        true => IpAddr::V6(Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0xab, number as u16)),
        false => IpAddr::V4(std::net::Ipv4Addr::new(198, 18, 0, number)),
    };
    ([2, 0, 0, 0, 0, number], ip)
}

const WE: Host = host(1, true);
const PEER: Host = host(2, true);
const SOLICITED: Host =
    ([0x33, 0x33, 0xff, 0xab, 0, 1], IpAddr::V6(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xffab, 1)));
const ALL_NODES: Host = ([0x33, 0x33, 0, 0, 0, 1], IpAddr::V6(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1)));

fn interface((mac, ip): Host, vlan: Option<u16>) -> Interface {
    Interface { mac, vlan, address: (ip, 40_000).into(), endpoints: 1 }
}

fn octets(ip: IpAddr) -> [u8; 16] {
    let IpAddr::V6(ip) = ip else { panic!("{ip} is not IPv6") };
    ip.octets()
}

fn ip(from: Host, to: Host, vlan: Option<u16>, hop_limit: u8, options: bool) -> PacketBuilderStep<IpHeaders> {
    let headers = match (from.1, to.1) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => IpHeaders::Ipv4(
            Ipv4Header::new(0, hop_limit, 0.into(), source.octets(), destination.octets()).unwrap(),
            Default::default(),
        ),
        _ => IpHeaders::Ipv6(
            Ipv6Header { hop_limit, source: octets(from.1), destination: octets(to.1), ..Default::default() },
            Ipv6Extensions {
                hop_by_hop_options: options.then(|| Ipv6RawExtHeader::new_raw(0.into(), &[0; 14]).unwrap()),
                ..Default::default()
            },
        ),
    };
    let link = PacketBuilder::ethernet2(from.0, to.0);
    match vlan {
        Some(id) => link.single_vlan(VlanId::try_new(id).unwrap()).ip(headers),
        None => link.ip(headers),
    }
}

fn udp(ip: PacketBuilderStep<IpHeaders>, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip.udp(40_000, 40_000).write(&mut frame, payload).unwrap();
    frame
}

fn icmp(ip: PacketBuilderStep<IpHeaders>, kind: u8, flags: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut frame = Vec::new();
    let header = Icmpv6Type::Unknown { type_u8: kind, code_u8: 0, bytes5to8: [flags, 0, 0, 0] };
    ip.icmpv6(header).write(&mut frame, &parts.concat()).unwrap();
    frame
}

fn solicitation(from: Host, to: Host, target: Host, options: &[u8]) -> Vec<u8> {
    icmp(ip(from, to, None, 255, false), 135, 0, &[&octets(target.1), options])
}

fn advertisement(from: Host, to: Host, flags: u8) -> Vec<u8> {
    icmp(ip(from, to, None, 255, false), 136, flags, &[&octets(from.1), &[2, 1], &from.0])
}

fn query(more: &[u8]) -> Vec<u8> {
    icmp(ip(PEER, ALL_NODES, None, 1, true), 130, 0, &[&[0; 16], more])
}

fn answer_to(mut question: Vec<u8>) -> Vec<u8> {
    match interface(WE, None).accept(&mut question, Software) {
        Ok(Inbound::Question(answer)) => answer.to_vec(),
        other => panic!("{other:?}"),
    }
}

/// An ICMPv6 message, once the oracle has found its checksum good.
fn checked_message(frame: &[u8]) -> Vec<u8> {
    let sliced = SlicedPacket::from_ethernet(frame).unwrap();
    let header = sliced.net.as_ref().and_then(|net| net.ipv6_ref()).unwrap().header();
    let Some(TransportSlice::Icmpv6(message)) = &sliced.transport else { panic!("not ICMPv6") };
    assert!(message.is_checksum_valid(header.source(), header.destination()));
    message.slice().to_vec()
}

proptest! {
    #[test]
    fn datagrams_equal_the_oracles_and_the_oracles_are_read(
        ipv6: bool,
        options: bool,
        vlan in proptest::option::of(1..=4094u16),
        sent in vec(any::<u8>(), 0..=1452),
    ) {
        let (we, peer) = (host(1, ipv6), host(2, ipv6));
        let (ours, expected) = (interface(we, vlan), Flow { mac: peer.0, ..Flow::to((peer.1, 40_000).into(), 0) });
        let mut frame = [vec![0xaa; ours.headers()], sent.clone()].concat();
        ours.write_datagram(&mut frame, &expected, Software).unwrap();
        prop_assert_eq!(frame, udp(ip(we, peer, vlan, 64, false), &sent));

        let mut frame = [udp(ip(peer, we, vlan, 3, options), &sent), vec![9; 5]].concat();
        let Ok(Inbound::Datagram { flow, payload }) = ours.accept(&mut frame, Software) else { panic!("dropped") };
        prop_assert_eq!((flow, &frame[payload]), (expected, &sent[..]));
    }

    #[test]
    fn a_ping_becomes_the_oracles_reply(options: bool, vlan in proptest::option::of(1..=4094u16), data in vec(any::<u8>(), 0..200)) {
        let mut frame = icmp(ip(PEER, WE, vlan, 9, options), 128, 7, &[&data]);
        let Ok(Inbound::PingAnswer(answer)) = interface(WE, vlan).accept(&mut frame, Software) else { panic!("no answer") };
        prop_assert_eq!(&frame[answer], icmp(ip(WE, PEER, vlan, 64, false), 129, 7, &[&data]));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(20_000))]

    /// Options are random under a good checksum, since damage alone would never get past that.
    #[test]
    fn no_frame_panics_the_parser_and_every_answer_is_sound(
        mut frame in prop_oneof![
            any::<bool>().prop_map(|options| udp(ip(PEER, WE, None, 9, options), &[3; 30])),
            any::<bool>().prop_map(|options| icmp(ip(PEER, WE, Some(0), 9, options), 128, 0, &[&[3; 30]])),
            vec(0..3u8, 0..25).prop_map(|options| solicitation(PEER, SOLICITED, WE, &options)),
            vec(any::<u8>(), 0..5).prop_map(|more| query(&more)),
        ],
        damage in vec((0..80usize, any::<u8>()), 0..3),
        length in 0..400usize,
    ) {
        for (offset, byte) in damage {
            let offset = offset % frame.len();
            frame[offset] = byte;
        }
        frame.truncate(length);
        match interface(WE, None).accept(&mut frame, Device) {
            Ok(Inbound::Datagram { payload, .. }) => prop_assert!(payload.start >= 62 && payload.end <= frame.len()),
            Ok(Inbound::PingAnswer(answer)) => prop_assert_eq!(checked_message(&frame[answer])[0], 129),
            Ok(Inbound::Question(answer)) => prop_assert!([131, 136, 143].contains(&checked_message(&answer)[0])),
            Ok(Inbound::Neighbour(..)) | Err(_) => {}
        }
    }
}

#[test]
fn neighbours_are_asked_answered_and_learnt_from() {
    let question = solicitation(PEER, SOLICITED, WE, &[&[1, 1], &PEER.0[..]].concat());
    assert_eq!(interface(PEER, None).solicitation(WE.1).unwrap().to_vec(), question);
    assert_eq!(answer_to(question), advertisement(WE, PEER, 0x60));
    // A router that only checks on us asks by unicast, and may leave its MAC out.
    assert_eq!(answer_to(solicitation(PEER, WE, WE, &[])), advertisement(WE, PEER, 0x60));
    let learnt = interface(WE, None).accept(&mut advertisement(PEER, WE, 0x60), Software);
    assert_eq!(learnt, Ok(Inbound::Neighbour(PEER.1, PEER.0)));
    assert_eq!(interface(WE, None).solicitation(host(2, false).1), None);
}

#[test]
fn our_address_is_announced_and_defended_to_all_nodes() {
    let to_all = advertisement(WE, ALL_NODES, 0x20);
    assert_eq!(interface(WE, None).announcements()[1].to_vec(), to_all);
    assert_eq!(answer_to(solicitation((PEER.0, Ipv6Addr::UNSPECIFIED.into()), SOLICITED, WE, &[])), to_all);
}

#[test]
fn a_multicast_query_gets_a_report_of_its_own_version() {
    for (more, kind) in [(&[][..], 131), (&[0; 4], 143)] {
        let report = checked_message(&answer_to(query(more)));
        assert!(report[0] == kind && report.ends_with(&octets(SOLICITED.1)), "{report:?}");
    }
}

#[test]
fn only_frames_of_our_vlan_are_taken_whatever_their_priority() {
    let outcome = |ours, theirs: Option<u16>| {
        let frame = udp(ip(PEER, WE, theirs, 9, false), b"x");
        let mut urgent = theirs.map_or(frame.clone(), |id| patched(frame, 14, &(0xe000 | id).to_be_bytes()));
        interface(WE, ours).accept(&mut urgent, Software).err()
    };
    let tags = [None, Some(0), Some(7), Some(8)];
    let wrong = Some(DropReason::WrongVlan);
    assert_eq!(tags.map(|tag| outcome(None, tag)), [None, None, wrong, wrong]);
    assert_eq!(tags.map(|tag| outcome(Some(7), tag)), [wrong, wrong, None, wrong]);
}

#[test]
fn each_bad_ipv6_frame_is_dropped_for_its_own_reason() {
    use DropReason::*;
    let between = |from, to| udp(ip(from, to, None, 9, false), b"payload");
    let (datagram, from) =
        (|| between(PEER, WE), |source: &str| between((PEER.0, source.parse().unwrap()), WE));
    let cases = [
        ("IPv4", between(host(2, false), host(1, false)), UnsupportedProtocol),
        ("another MAC", between(PEER, host(3, true)), WrongMac),
        ("another address", between(PEER, (WE.0, host(3, true).1)), WrongAddress),
        ("a datagram to all nodes", between(PEER, ALL_NODES), WrongAddress),
        ("a multicast source", from("ff02::1"), Malformed),
        ("no source", from("::"), Malformed),
        ("a mapped source", from("::ffff:198.18.0.2"), Malformed),
        ("our own source", between((PEER.0, WE.1), WE), Malformed),
        ("IP version 4", patched(datagram(), 14, &[0x40]), Malformed),
        ("a length past the frame", patched(datagram(), 18, &[0, 16]), Truncated),
        ("a fragment", patched(datagram(), 20, &[44]), Fragmented),
        ("a routing header", patched(datagram(), 20, &[43]), UnsupportedProtocol),
        ("options past the packet", patched(datagram(), 20, &[60]), Truncated),
        ("no UDP checksum", patched(datagram(), 60, &[0, 0]), BadChecksum),
        ("a damaged payload", patched(datagram(), 62, b"P"), BadChecksum),
        ("a forwarded solicitation", patched(solicitation(PEER, WE, WE, &[]), 21, &[254]), Malformed),
        ("a damaged solicitation", patched(solicitation(PEER, WE, WE, &[]), 58, &[1]), BadChecksum),
        ("an option of no length", solicitation(PEER, WE, WE, &[1, 0, 0, 0, 0, 0, 0, 0]), Malformed),
        ("a solicitation for another", solicitation(PEER, SOLICITED, host(3, true), &[]), WrongAddress),
        ("a claim to our address", advertisement((PEER.0, WE.1), ALL_NODES, 0x20), AddressConflict),
    ];
    for (case, mut frame, reason) in cases {
        assert_eq!(interface(WE, None).accept(&mut frame, Software), Err(reason), "{case}");
    }
}
