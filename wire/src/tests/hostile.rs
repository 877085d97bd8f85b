//! Properties that hold for any input.

use proptest::collection::vec;
use proptest::prelude::*;

use super::pair::*;
use super::server::*;
use crate::*;

/// Every truncation, every single flipped bit, and one byte too many.
fn damaged(packet: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let flipped = (0..8 * packet.len()).map(|bit| {
        let mut copy = packet.to_vec();
        copy[bit / 8] ^= 1 << (bit % 8);
        copy
    });
    (0..packet.len()).map(|len| packet[..len].to_vec()).chain(flipped).chain([[packet, &[0]].concat()])
}

#[test]
fn no_damaged_handshake_packet_is_answered() {
    let mut server = Server::new(4, true);
    let token = server.token(1);
    let (mut connector, request) = server.begin(&token);
    let (_, mut challenge) = server.send(address(1), &request).unwrap();
    assert!(damaged(&request).all(|packet| server.send(address(1), &packet).is_err()));
    assert!(
        damaged(&challenge)
            .all(|mut packet| connector.handle_datagram(NOW, server_address(), &mut packet).is_err())
    );
    connector.handle_datagram(NOW, server_address(), &mut challenge).unwrap();
    let response = server.next_packet(&mut connector);
    assert!(damaged(&response).all(|packet| server.send(address(1), &packet).is_err()));
    assert!(matches!(server.send(address(1), &response), Ok((GateOutcome::Admitted(_), _))));
}

/// Bytes that are mostly meaningful as leads, tags, offsets and lengths.
fn plausible_byte() -> impl Strategy<Value = u8> {
    prop_oneof![6 => Just(0), 4 => 0..8u8, 1 => 125..=128u8, 2 => 252..=255u8, 1 => any::<u8>()]
}

proptest! {
    #[test]
    fn junk_is_rejected_everywhere(prefix: u8, rest in prop_oneof![vec(any::<u8>(), 0..60), vec(any::<u8>(), 0..1300)]) {
        let junk = [&[prefix][..], &rest].concat();
        let mut gate = Server::new(1, true);
        let token = gate.token(1);
        let (mut connector, _) = gate.half_open(address(1), &token);
        let (mut client, mut server) = links();
        prop_assert!(classify(&junk).is_err() || junk.len() >= 18);
        prop_assert!(gate.send(address(1), &junk).is_err());
        prop_assert!(connector.handle_datagram(NOW, server_address(), &mut junk.clone()).is_err());
        prop_assert!(deliver(&mut client, NOW, &junk).is_err() && deliver(&mut server, NOW, &junk).is_err());
    }

    #[test]
    fn a_packet_is_taken_whole_and_once(body in vec(any::<u8>(), 0..30), first in 1..u64::MAX / 2, shift in 0..63) {
        let (mut client, mut server) = links_at(NOW, first >> shift);
        let packet = data(&mut client, NOW, &body);
        prop_assert!(damaged(&packet).all(|packet| deliver(&mut server, NOW, &packet).is_err()));
        let mut buffer = packet.clone();
        let expected = Incoming::Data { sequence: Sequence(first >> shift), body: &body };
        prop_assert_eq!(server.handle_datagram(NOW, address(1), &mut buffer), Ok(expected));
        prop_assert_eq!(deliver(&mut server, NOW, &packet), Err(Reject::Replayed));
    }

    #[test]
    fn a_peer_with_the_keys_cannot_upset_the_books(payloads in vec(vec(plausible_byte(), 1..40), 1..300)) {
        let (mut client, mut server) = links();
        server.send_message(Delivery::Reliable, &[1; 20_000]).unwrap();
        for (tick, payload) in (0..).zip(payloads) {
            let now = ms(40 * tick);
            data(&mut server, now, b"");
            let _ = deliver(&mut server, now, &raw(&mut client, &payload));
            while server.poll_message().is_some() {}
            while let Some(sequence) = server.poll_acked() {
                prop_assert!((1..=tick + 1).contains(&sequence.0));
            }
            let stats = server.stats();
            prop_assert_eq!(stats.bytes_acked + stats.bytes_lost + stats.bytes_in_flight, stats.bytes_sent);
        }
    }

    #[test]
    fn segments_reassemble_however_they_overlap(pieces in vec((0..120usize, 0..40usize), 0..40)) {
        let stream: Vec<u8> = std::iter::once(119).chain(1..120).collect();
        let (mut client, mut server) = links();
        let mut covered = [false; 120];
        for (start, len) in pieces {
            let range = start..(start + len).min(120);
            covered[range.clone()].fill(true);
            let frame = [&[0x01, 126, start as u8, 0, 0, range.len() as u8, 0][..], &stream[range]].concat();
            deliver(&mut server, NOW, &raw(&mut client, &frame)).unwrap();
        }
        for missing in (0..120).rev().filter(|&position| !covered[position]) {
            prop_assert_eq!(server.poll_message(), None);
            deliver(&mut server, NOW, &raw(&mut client, &[0x01, 126, missing as u8, 0, 0, 1, 0, stream[missing]])).unwrap();
        }
        prop_assert_eq!(server.poll_message(), Some((Delivery::Reliable, &stream[1..])));
    }

    #[test]
    fn a_damaged_token_is_refused_or_safe_to_try(edits in vec((prop_oneof![0..48usize, 1085..1110usize], any::<u8>()), 1..4)) {
        let mut bytes = Server::new(1, true).token(1).to_bytes();
        edits.into_iter().for_each(|(position, byte)| bytes[position] = byte);
        if let Ok(token) = ConnectToken::from_bytes(&bytes) {
            let mut connector = Connector::new(token, [0; 32], ms(1));
            prop_assert!(connector.poll_transmit(ms(1), &mut [0; 1200]).is_some() || connector.error().is_some());
        }
    }
}
