use std::net::SocketAddr;
use std::time::Duration;

use super::pair::*;
use super::server::*;
use crate::netcode::packet::Kind;
use crate::*;

fn request(client: &mut Link) -> Vec<u8> {
    written(|out| client.write_packet(NOW, Kind::RebindRequest, &[3, 0, 0, 0], &[0; 12], out))
}

/// Plays a request from `from` and its challenge, and returns the client's answer.
fn answer(client: &mut Link, server: &mut Link, now: Duration, from: SocketAddr) -> Vec<u8> {
    let mut request = request(client);
    assert_eq!(classify(&request), Ok(Class::Rebind(ClientIndex(3))));
    let Ok(Incoming::Reply(challenge)) = server.handle_datagram(now, from, &mut request) else {
        panic!("no challenge")
    };
    deliver(client, now, challenge).unwrap();
    control(client, now)
}

#[test]
fn the_session_follows_a_new_port_and_then_a_new_ip() {
    for seed in 0..10 {
        let mut pair = Pair::new(seed, ROUGH);
        pair.run(ms(1000));
        for moved_to in [SocketAddr::new(address(1).ip(), 6000), address(2)] {
            pair.client_address = moved_to;
            pair.server.link.send_message(Delivery::Reliable, b"still here").unwrap();
            pair.run(ms(3000));
            assert_eq!(pair.server.link.remote(), moved_to);
            assert_eq!(pair.client.reliable.pop().unwrap(), b"still here");
        }
    }
}

#[test]
fn a_client_asks_only_while_the_server_is_quiet() {
    let (mut client, mut server) = links();
    let requests = |client: &mut Link, millis: std::ops::Range<u64>| {
        let mut out = [0; 64];
        millis.filter(|&at| client.write_control(ms(at), &mut out).is_some() && out[0] & 0xf == 7).count()
    };
    assert_eq!((requests(&mut client, 0..500), requests(&mut client, 500..1000)), (0, 5));
    deliver(&mut client, ms(1000), &control(&mut server, ms(1000))).unwrap();
    assert_eq!(requests(&mut client, 1000..1500), 0);
}

#[test]
fn the_longest_challenge_is_shorter_than_the_shortest_request_and_is_rate_limited() {
    let (mut client, mut server) = (links().0, links_at(NOW, 1 << 60).1);
    let mut first = request(&mut client);
    let len = first.len();
    assert!(
        matches!(server.handle_datagram(NOW, address(2), &mut first), Ok(Incoming::Reply(reply)) if reply.len() < len)
    );
    assert_eq!(
        server.handle_datagram(ms(49), address(3), &mut request(&mut client)),
        Err(Reject::RebindTooSoon)
    );
    assert_eq!(server.remote(), address(1));
}

#[test]
fn a_request_cannot_be_replayed_or_have_its_index_changed() {
    let (mut client, mut server) = links();
    let mut packet = request(&mut client);
    let mut altered = packet.clone();
    altered[2] ^= 1;
    assert_eq!(server.handle_datagram(NOW, address(2), &mut altered), Err(Reject::Forged));
    assert_eq!(server.handle_datagram(NOW, address(1), &mut packet.clone()), Ok(Incoming::KeepAlive));
    assert_eq!(server.handle_datagram(NOW, address(2), &mut packet), Err(Reject::Replayed));
}

#[test]
fn an_answer_counts_only_from_the_challenged_address_and_in_time() {
    for (from, at) in [(address(3), NOW), (address(2), ms(5000))] {
        let (mut client, mut server) = links();
        let mut answer = answer(&mut client, &mut server, NOW, address(2));
        assert_eq!(server.handle_datagram(at, from, &mut answer), Err(Reject::WrongChallenge));
    }
}

#[test]
fn fresh_traffic_from_the_old_address_cancels_a_move() {
    let (mut client, mut server) = links();
    let mut answer = answer(&mut client, &mut server, NOW, address(2));
    deliver(&mut server, NOW, &data(&mut client, NOW, b"x")).unwrap();
    assert_eq!(server.handle_datagram(NOW, address(2), &mut answer), Err(Reject::WrongChallenge));
}

#[test]
fn fresh_traffic_from_the_old_address_reverts_a_move_and_stragglers_do_not() {
    let (mut client, mut server) = links();
    let (old, new) = (address(1), address(2));
    let [early, mut late] = [(); 2].map(|()| data(&mut client, NOW, b"x"));
    let mut answer = answer(&mut client, &mut server, NOW, new);
    deliver(&mut server, NOW, &early).unwrap();
    assert_eq!(server.handle_datagram(NOW, new, &mut answer), Ok(Incoming::Moved { from: old, to: new }));
    assert_eq!(server.handle_datagram(NOW, old, &mut late), Err(Reject::WrongAddress));
    let mut fresh = data(&mut client, NOW, b"x");
    assert_eq!(server.handle_datagram(REVERT_WINDOW, old, &mut fresh.clone()), Err(Reject::WrongAddress));
    assert_eq!(
        server.handle_datagram(ms(100), old, &mut fresh),
        Ok(Incoming::Reverted { from: new, to: old })
    );
    assert_eq!((server.remote(), server.previous_remote(ms(100))), (old, None));
}
