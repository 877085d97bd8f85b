//! The protocols, with etherparse as the oracle.

use etherparse::{
    ArpHardwareId, ArpOperation, ArpPacket, EtherType, IpHeaders, Ipv4Header, NetSlice, PacketBuilder,
    PacketBuilderStep, SlicedPacket,
};
use proptest::collection::vec;
use proptest::prelude::*;
use tickmesh_pmd::frame::Checksums::{Device, Software};
use tickmesh_pmd::frame::{HEADERS, Inbound, Interface, Mac};
use tickmesh_pmd::{DropReason, Flow, MAX_PAYLOAD};

use crate::support::SERVER;

type Host = (Mac, [u8; 4]);

const WE: Host = ([2, 0, 0, 0, 0, 1], [198, 18, 0, 1]);
const PEER: Host = ([2, 0, 0, 0, 0, 2], [198, 18, 0, 2]);
const INTERFACE: Interface = Interface { mac: WE.0, vlan: None, address: SERVER, endpoints: 3 };

fn ip(from: Host, to: Host, option_words: usize) -> PacketBuilderStep<IpHeaders> {
    let mut header = Ipv4Header::new(0, 64, 0.into(), from.1, to.1).unwrap();
    header.options = vec![1; 4 * option_words].as_slice().try_into().unwrap();
    PacketBuilder::ethernet2(from.0, to.0).ip(IpHeaders::Ipv4(header, Default::default()))
}

fn udp(ip: PacketBuilderStep<IpHeaders>, ports: (u16, u16), payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip.udp(ports.0, ports.1).write(&mut frame, payload).unwrap();
    frame
}

fn ping(option_words: usize, data: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip(PEER, WE, option_words).icmpv4_echo_request(7, 9).write(&mut frame, data).unwrap();
    frame
}

fn arp(operation: ArpOperation, from: Host, to: Host) -> Vec<u8> {
    let packet =
        ArpPacket::new(ArpHardwareId::ETHERNET, EtherType::IPV4, operation, &from.0, &from.1, &to.0, &to.1);
    let destination = if operation == ArpOperation::REQUEST { [0xff; 6] } else { to.0 };
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(from.0, destination).arp(packet.unwrap()).write(&mut frame).unwrap();
    frame
}

fn peer_flow(endpoint: u16) -> Flow {
    Flow { mac: PEER.0, ..Flow::to((PEER.1, 5000).into(), endpoint.into()) }
}

fn datagram() -> Vec<u8> {
    udp(ip(PEER, WE, 0), (5000, 40_000), b"payload")
}

pub fn patched(mut frame: Vec<u8>, offset: usize, bytes: &[u8]) -> Vec<u8> {
    frame[offset..][..bytes.len()].copy_from_slice(bytes);
    frame
}

proptest! {
    #[test]
    fn written_datagrams_equal_the_oracles(payload in vec(any::<u8>(), 0..=MAX_PAYLOAD), endpoint in 0..3u16) {
        let mut frame = [&[0xaa; HEADERS], payload.as_slice()].concat();
        INTERFACE.write_datagram(&mut frame, &peer_flow(endpoint), Software).unwrap();
        prop_assert_eq!(frame, udp(ip(WE, PEER, 0), (40_000 + endpoint, 5000), &payload));
    }

    #[test]
    fn the_oracles_datagrams_are_read_past_options_and_padding(
        sent in vec(any::<u8>(), 0..=MAX_PAYLOAD),
        endpoint in 0..3u16,
        option_words in 0..=10usize,
        padding in vec(any::<u8>(), 0..20),
    ) {
        let mut frame = [udp(ip(PEER, WE, option_words), (5000, 40_000 + endpoint), &sent), padding].concat();
        let start = HEADERS + 4 * option_words;
        let expected = Inbound::Datagram { flow: peer_flow(endpoint), payload: start..start + sent.len() };
        prop_assert_eq!(INTERFACE.accept(&mut frame, Software), Ok(expected));
        prop_assert_eq!(&frame[start..][..sent.len()], sent);
    }

    #[test]
    fn a_ping_becomes_the_oracles_reply(data in vec(any::<u8>(), 0..200), option_words in 0..=10usize) {
        let (mut frame, mut reply) = (ping(option_words, &data), Vec::new());
        ip(WE, PEER, 0).icmpv4_echo_reply(7, 9).write(&mut reply, &data).unwrap();
        let Ok(Inbound::PingAnswer(answer)) = INTERFACE.accept(&mut frame, Software) else { panic!("no answer") };
        prop_assert_eq!(&frame[answer], reply);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(20_000))]

    /// Random bytes would all fail the first check, so this damages good frames. Trusting the device's
    /// check of the checksums lets the damage reach the later checks.
    #[test]
    fn no_frame_panics_the_parser_or_passes_it_unless_the_oracle_reads_it(
        mut frame in prop_oneof![
            (0..=10usize).prop_map(|words| udp(ip(PEER, WE, words), (5000, 40_000), &[3; 30])),
            (0..=10usize).prop_map(|words| ping(words, &[3; 30])),
            Just(arp(ArpOperation::REQUEST, PEER, WE)),
            vec(any::<u8>(), 1..100),
        ],
        damage in vec((0..60usize, any::<u8>()), 0..4),
        length in 0..300usize,
        checksums in prop_oneof![Just(Software), Just(Device)],
    ) {
        for (offset, byte) in damage {
            let offset = offset % frame.len();
            frame[offset] = byte;
        }
        frame.truncate(length);
        let question = frame.clone();
        match INTERFACE.accept(&mut frame, checksums) {
            Ok(Inbound::Datagram { payload, .. }) => {
                let sliced = SlicedPacket::from_ethernet(&question).unwrap();
                let Some(etherparse::TransportSlice::Udp(udp)) = sliced.transport else { panic!("not UDP") };
                prop_assert_eq!(&frame[payload], udp.payload());
            }
            Ok(Inbound::Question(answer)) => prop_assert!(SlicedPacket::from_ethernet(&answer).unwrap().net.is_some()),
            Ok(Inbound::PingAnswer(answer)) => {
                prop_assert!(SlicedPacket::from_ethernet(&frame[answer]).unwrap().net.is_some());
            }
            Ok(Inbound::Neighbour(..)) => {
                prop_assert!(matches!(SlicedPacket::from_ethernet(&question).unwrap().net, Some(NetSlice::Arp(_))));
            }
            Err(_) => prop_assert_eq!(frame, question),
        }
    }
}

#[test]
fn each_bad_frame_is_dropped_for_its_own_reason() {
    use DropReason::*;
    let from = |address| udp(ip((PEER.0, address), WE, 0), (5000, 40_000), b"");
    let cases = [
        ("another MAC", patched(datagram(), 5, &[9]), WrongMac),
        ("a broadcast datagram", patched(datagram(), 0, &[0xff; 6]), WrongMac),
        ("a group as source", patched(datagram(), 6, &[1]), Malformed),
        ("a VLAN tag", patched(datagram(), 12, &[0x81, 0]), WrongVlan),
        ("IP version 6", patched(datagram(), 14, &[0x65]), Malformed),
        ("a 16-byte IP header", patched(datagram(), 14, &[0x44]), Malformed),
        ("an IP length under its header's", patched(datagram(), 16, &[0, 19]), Malformed),
        ("an IP length past the frame", patched(datagram(), 16, &[0, 36]), Truncated),
        ("a first fragment", patched(datagram(), 20, &[0x20, 0]), Fragmented),
        ("a last fragment", patched(datagram(), 20, &[0, 1]), Fragmented),
        ("TCP", patched(datagram(), 23, &[6]), UnsupportedProtocol),
        ("a multicast source", from([224, 0, 0, 1]), Malformed),
        ("a broadcast source", from([255; 4]), Malformed),
        ("our own address as source", from(WE.1), Malformed),
        ("another IP address", patched(datagram(), 33, &[9]), WrongAddress),
        ("source port 0", patched(datagram(), 34, &[0, 0]), Malformed),
        ("the port below ours", udp(ip(PEER, WE, 0), (5000, 39_999), b""), WrongPort),
        ("the port above ours", udp(ip(PEER, WE, 0), (5000, 40_003), b""), WrongPort),
        ("a UDP length under its header's", patched(datagram(), 38, &[0, 7]), Malformed),
        ("a UDP length past the packet", patched(datagram(), 38, &[0, 16]), Truncated),
        ("a jumbo", udp(ip(PEER, WE, 0), (5000, 40_000), &[0; MAX_PAYLOAD + 1]), Oversized),
        ("a ping's reply", patched(ping(0, b"x"), 34, &[0]), UnsupportedProtocol),
        ("a damaged ping", patched(ping(0, b"x"), 42, b"y"), BadChecksum),
        ("ARP for another", arp(ArpOperation::REQUEST, PEER, ([0; 6], [198, 18, 0, 9])), WrongAddress),
        ("ARP that claims our address", arp(ArpOperation::REQUEST, (PEER.0, WE.1), WE), AddressConflict),
        ("ARP from a group", patched(arp(ArpOperation::REQUEST, PEER, WE), 22, &[0xff]), Malformed),
    ];
    for (case, mut frame, reason) in cases {
        assert_eq!(INTERFACE.accept(&mut frame, Device), Err(reason), "{case}");
    }
}

#[test]
fn every_truncation_is_dropped() {
    for mut frame in [datagram(), ping(2, b"data"), arp(ArpOperation::REQUEST, PEER, WE)] {
        for length in 0..frame.len() {
            assert_eq!(INTERFACE.accept(&mut frame[..length], Software), Err(DropReason::Truncated));
        }
    }
}

#[test]
fn every_flipped_bit_past_ethernet_is_dropped_unless_the_sender_gave_no_checksum() {
    for bit in 14 * 8..datagram().len() * 8 {
        let mut frame = datagram();
        frame[bit / 8] ^= 1 << (bit % 8);
        assert!(INTERFACE.accept(&mut frame, Software).is_err(), "bit {bit}");
    }
    assert!(INTERFACE.accept(&mut patched(datagram(), 40, &[0, 0, b'P']), Software).is_ok());
}

#[test]
fn a_checksum_of_zero_is_sent_as_all_ones() {
    let checksum_with = |word: u16| {
        let mut frame = [[0; HEADERS].as_slice(), &word.to_be_bytes()].concat();
        INTERFACE.write_datagram(&mut frame, &peer_flow(0), Software).unwrap();
        u16::from_be_bytes([frame[40], frame[41]])
    };
    assert_eq!(checksum_with(checksum_with(0)), 0xffff);
}

#[test]
fn a_device_that_finishes_the_checksums_arrives_at_the_oracles() {
    let finish = |bytes: &[u8]| etherparse::checksum::Sum16BitWords::new().add_slice(bytes).ones_complement();
    let mut frame = [[0; HEADERS].as_slice(), b"payload"].concat();
    INTERFACE.write_datagram(&mut frame, &peer_flow(0), Device).unwrap();
    let (ip_checksum, udp_checksum) =
        (finish(&frame[14..34]).to_ne_bytes(), finish(&frame[34..]).to_ne_bytes());
    let finished = patched(patched(frame, 24, &ip_checksum), 40, &udp_checksum);
    assert_eq!(finished, udp(ip(WE, PEER, 0), (40_000, 5000), b"payload"));
}

#[test]
fn arp_is_asked_answered_and_learnt_from() {
    assert_eq!(
        INTERFACE.solicitation(PEER.1.into()).unwrap().to_vec(),
        arp(ArpOperation::REQUEST, WE, ([0; 6], PEER.1))
    );
    let mut request = arp(ArpOperation::REQUEST, PEER, ([0; 6], WE.1));
    let answer = arp(ArpOperation::REPLY, WE, PEER).into_iter().collect();
    assert_eq!(INTERFACE.accept(&mut request, Software), Ok(Inbound::Question(answer)));
    assert_eq!(INTERFACE.announcements()[0].to_vec(), arp(ArpOperation::REQUEST, WE, ([0; 6], WE.1)));
    let mut reply = arp(ArpOperation::REPLY, PEER, WE);
    assert_eq!(INTERFACE.accept(&mut reply, Software), Ok(Inbound::Neighbour(PEER.1.into(), PEER.0)));
}
