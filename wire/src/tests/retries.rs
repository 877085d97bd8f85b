//! Handshakes that meet a dead address, a change of address, or a stale request.

use std::net::SocketAddr;
use std::time::Duration;

use super::server::*;
use crate::netcode::handshake::Request;
use crate::*;

const SALT: [u8; 8] = [6; 8];

fn retry(token: &ConnectToken) -> Vec<u8> {
    written(|out| Request::write_retry(token, SALT, out))
}

/// Runs a handshake on a path with this round trip. `route` is given each datagram's destination and the time, and
/// returns the source that the server sees, if it gets there, and whether replies get back.
fn connect(
    server: &mut Server,
    token: ConnectToken,
    round_trip: Duration,
    route: impl Fn(SocketAddr, Duration) -> Option<(SocketAddr, bool)>,
) -> Duration {
    let (began, mut out) = (server.now, [0; MAX_DATAGRAM_BYTES]);
    let (mut connector, mut replies) = (Connector::new(token, [5; 32], began), Vec::new());
    let mut admitted = None;
    while connector.error().is_none() {
        let now = server.now;
        while let Some((to, len)) = connector.poll_transmit(now, &mut out) {
            let Some((from, is_answered)) = route(to, now - began) else { continue };
            let reply = match server.send(from, &out[..len]) {
                Ok((GateOutcome::Admitted(admission), _)) => {
                    let link = admitted.insert(admission.link);
                    written(|out| link.write_control(now, out).unwrap())
                }
                Ok((_, reply)) => reply,
                Err(_) => continue,
            };
            replies.extend(is_answered.then_some((now + round_trip, to, reply)));
        }
        for (_, from, mut reply) in replies.extract_if(.., |(at, ..)| *at <= now) {
            if let Ok(Some(mut link)) = connector.handle_datagram(now, from, &mut reply) {
                let (mut packet, mut admitted) =
                    (written(|out| link.write_disconnect(now, out)), admitted.unwrap());
                assert_eq!(
                    admitted.handle_datagram(now, admitted.remote(), &mut packet),
                    Ok(Incoming::Disconnect)
                );
                assert_eq!(server.gate.clients(), 1);
                return now - began;
            }
        }
        server.wait(ms(10));
    }
    panic!("{:?}", connector.error())
}

fn v6(host: u16) -> SocketAddr {
    SocketAddr::from(([0x2001, 0xdb8, 0, 0, 0, 0, 0, host], 40000))
}

#[test]
fn a_client_is_in_within_a_second_whichever_family_is_dead() {
    let dead_v6: Vec<_> = (1..9).map(v6).chain([server_address()]).collect();
    let dead_v4: Vec<_> = (1..9).map(address).chain([server_address(), v6(1)]).collect();
    for (servers, is_v4_alive) in [(dead_v6, true), (dead_v4, false)] {
        for is_dead_both_ways in [true, false] {
            let mut server = Server::new(1, true);
            let token = server.token_with(&KEY, server.params(&servers));
            let route = |to: SocketAddr, _| match to.is_ipv4() == is_v4_alive {
                true => Some((address(100), true)),
                false => (!is_dead_both_ways).then_some((v6(100), false)),
            };
            assert!(connect(&mut server, token, ms(100), route) < ms(1_000));
        }
    }
}

#[test]
fn a_slow_path_to_two_addresses_of_one_server_gives_one_working_session() {
    for round_trip in (0..2_400).step_by(100) {
        let mut server = Server::new(1, true);
        let token = server.token_with(&KEY, server.params(&[v6(1), server_address()]));
        let route = |to: SocketAddr, _| Some((if to.is_ipv4() { address(100) } else { v6(100) }, true));
        assert!(connect(&mut server, token, ms(round_trip), route) <= ms(2 * round_trip + 30));
    }
}

#[test]
fn a_stale_request_does_not_tie_a_token_to_its_salt_or_its_timeout() {
    for age in [0, 7_000] {
        let mut server = Server::new(1, true);
        let token = server.token(1);
        assert_eq!(server.refusal(address(1), &token), None);
        server.wait(ms(age));
        assert!(connect(&mut server, token, ms(50), |_, _| Some((address(1), true))) < ms(1_000));
    }
}

#[test]
fn only_the_tokens_owner_can_write_a_retry() {
    let mut server = Server::new(1, true);
    let token = server.token(1);
    let (_, response) = server.half_open(address(1), &token);
    for place in [1078, 1086, 1117] {
        let mut altered = retry(&token);
        altered[place] ^= 1;
        assert_eq!(server.send(address(2), &altered).err(), Some(Reject::Forged));
    }
    assert!(matches!(server.send(address(2), &retry(&token)), Ok((GateOutcome::Reply(_), _))));
    assert!(matches!(server.send(address(1), &response), Ok((GateOutcome::Admitted(_), _))));
    assert_eq!(server.gate.pending_handshakes(), 0);
}

#[test]
fn a_retry_cannot_use_a_token_again_once_its_client_has_been_heard_or_has_gone() {
    let ends: [fn(&mut Gate, ClientIndex); 3] =
        [Gate::mark_heard, |gate, index| _ = gate.confirm(index), |gate, index| _ = gate.release(index)];
    for end in ends {
        let mut server = Server::new(4, true);
        let token = server.token(1);
        let index = server.join_with(address(1), &token).1.client_index;
        let (mut connector, _) = server.begin(&token);
        server.wait(ms(300));
        let (_, mut challenge) = server.send(address(2), &server.next_packet(&mut connector)).unwrap();
        connector.handle_datagram(server.now, server_address(), &mut challenge).unwrap();

        end(&mut server.gate, index);
        let response = server.next_packet(&mut connector);
        assert_eq!(server.send(address(2), &response).err(), Some(Reject::TokenSpent));
        assert_eq!(server.send(address(3), &retry(&token)).err(), Some(Reject::TokenSpent));
    }
}
