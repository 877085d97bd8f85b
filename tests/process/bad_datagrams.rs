//! What a server does with datagrams that it should not take.

use std::io::ErrorKind;
use std::net::UdpSocket;

use crate::player::Player;
use crate::support::{Home, count};

fn flipped(datagram: &[u8], at: usize) -> Vec<u8> {
    let mut datagram = datagram.to_vec();
    datagram[at] ^= 1;
    datagram
}

#[test]
fn a_strangers_junk_is_counted_by_reason_and_gets_no_reply() {
    let home = Home::new();
    let (server, address) = home.serve("");
    let mut player = Player::join(&home, address, "");
    let (request, input) = (player.sent[0].clone(), player.sent.last().unwrap().clone());
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    let junk = [
        ("connection.size", vec![]),
        ("connection.size", input[..10].to_vec()),
        ("connection.size", request[..request.len() - 1].to_vec()),
        ("connection.prefix", vec![0x1f; 40]),
        ("connection.unexpected", player.received[0].clone()),
        ("connection.version", flipped(&request, 1)),
        ("connection.protocol_id", flipped(&request, 14)),
        // The end of the token's tag, by which the server knows tokens that it has seen.
        ("connection.token_unreadable", flipped(&request, 1_077)),
        ("connection.token_from_other_address", request),
        ("worker.no_session", input),
    ];
    for (_, datagram) in &junk {
        stranger.send_to(datagram, address).unwrap();
    }
    // One socket keeps order, so the junk has been read by the time that a later client is in.
    Player::join(&home, address, "--client-id 2");
    player.play_snapshots(5);

    let summary = server.stop().json(0);
    for (reason, _) in &junk {
        let sent = junk.iter().filter(|(other, _)| other == reason).count() as u64;
        // A slow handshake repeats itself, which may add to a count.
        assert!(summary["drops"][reason].as_u64() >= Some(sent), "{reason} in {}", summary["drops"]);
    }
    assert_eq!(count(&summary["counters"]["joins"]), 2);
    stranger.set_nonblocking(true).unwrap();
    assert_eq!(stranger.recv(&mut [0; 2_048]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn forged_and_replayed_datagrams_from_a_players_address_are_counted_and_it_plays_on() {
    let home = Home::new();
    let (server, address) = home.serve("");
    let mut player = Player::join(&home, address, "");
    let replayed = player.sent.last().unwrap().clone();
    // A payload and a disconnect, whose sequence would push the real ones out of the replay window.
    let forged = |prefix: u8, body: usize| [&[prefix, 0, 0, 0, 1][..], &vec![0; body + 16]].concat();
    for datagram in [&replayed, &replayed, &replayed, &forged(0x45, 20), &forged(0x46, 0)] {
        player.socket.send_to(datagram, address).unwrap();
    }
    Player::join(&home, address, "--client-id 2");
    player.play_snapshots(10);

    let summary = server.stop().json(0);
    let drops = &summary["drops"];
    assert_eq!([&drops["connection.replayed"], &drops["connection.forged"]].map(count), [3, 2], "{drops}");
    assert_eq!([&summary["players"], &summary["counters"]["disconnects"]].map(count), [2, 0]);
}
