//! Who gets into a server that has restarted or is under churn, and what its log says of the rest.

use std::net::UdpSocket;
use std::time::{Duration, UNIX_EPOCH};

use tickmesh::client::{ConnectToken, Ended, MAX_DATAGRAM_BYTES, Status};
use tickmesh_wire::{ConnectError, Connector, PrivateKey, TokenParams};

use crate::player::{Player, token};
use crate::support::{Home, count};

/// Spends a token on a server without a state directory, and sends it to the next, which has `flags`.
fn assert_earlier_token_is_refused(flags: &str) {
    let home = Home::new();
    let (first, address) = home.serve("");
    let spent = token(&home, address, "");
    Player::start(spent.clone()).play_snapshots(1);
    drop(first);

    let (mut second, _) = home.serve_with(&format!("--listen {address} {flags}"));
    let (socket, mut buffer) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; MAX_DATAGRAM_BYTES]);
    let mut replayer = Connector::new(spent, [2; 32], Duration::ZERO);
    let (_, length) = replayer.poll_transmit(Duration::ZERO, &mut buffer).unwrap();
    socket.send_to(&buffer[..length], address).unwrap();
    assert!(second.await_line("before this server's start").contains("issue a new one"));
    Player::join(&home, address, "");
    let summary = second.stop().json(0);
    assert_eq!(count(&summary["counters"]["joins"]), 1);
    assert_eq!(count(&summary["drops"]["connection.token_before_start"]), 1);
    socket.set_nonblocking(true).unwrap();
    assert!(socket.recv(&mut buffer).is_err(), "the spent token was answered");
}

#[test]
fn without_a_state_directory_a_token_from_before_the_start_is_refused() {
    assert_earlier_token_is_refused("");
}

#[test]
fn a_new_world_refuses_a_token_from_before_it() {
    assert_earlier_token_is_refused("--state-dir world");
}

#[cfg(feature = "etcd")]
#[test]
fn a_new_mesh_refuses_a_token_from_before_it() {
    let home = Home::new();
    let etcd = crate::etcd::Etcd::start(&home, "http", "");
    assert_earlier_token_is_refused(&format!("--state-dir world --etcd {}", etcd.url));
}

#[test]
fn an_unspent_token_outlasts_a_restart_on_a_state_directory() {
    let home = Home::new();
    let (first, address) = home.serve("--state-dir world");
    let unspent = token(&home, address, "");
    drop(first);
    let _second = home.serve_with(&format!("--listen {address} --state-dir world"));
    Player::start(unspent).play_snapshots(1);
}

#[test]
fn after_a_restart_of_a_full_server_newcomers_cannot_take_the_places_of_waiting_avatars() {
    let (home, flags) = (Home::new(), "--max-clients 3 --players 3 --state-dir world");
    let (first, address) = home.serve(flags);
    let players = [1, 2].map(|id| Player::join(&home, address, &format!("--client-id {id}")));
    first.stop().json(0);

    let (_second, address) = home.serve(&format!("{flags} --resume"));
    let _spare_place = Player::join(&home, address, "--client-id 3");
    let mut newcomer = Player::start(token(&home, address, "--client-id 4"));
    newcomer.play_until("an answer", |client| client.status() == Status::Playing);
    assert_eq!(newcomer.client.status(), Status::Ended(Ended::Handshake(ConnectError::Denied(address))));
    for (id, before) in (1..).zip(players) {
        let after = Player::join(&home, address, &format!("--client-id {id}"));
        assert_eq!(after.client.avatar_id(), before.client.avatar_id());
    }
}

/// Presents as many fresh tokens as a small server remembers. Returns whether another account is then answered, and
/// the server's log.
fn present_many_tokens(client_id: fn(u64) -> u64, patience_s: u64) -> (bool, String) {
    let home = Home::new();
    let (mut server, address) = home.serve("--max-clients 8");
    let key = PrivateKey::from_hex(&home.read("tickmesh.key")).unwrap();
    let (socket, now) = (UdpSocket::bind("127.0.0.1:0").unwrap(), UNIX_EPOCH.elapsed().unwrap());
    let (mut buffer, created) = ([0; MAX_DATAGRAM_BYTES], now.as_secs());
    let mut is_answered = |number: u64, client_id: u64, patience_s: u64| {
        let params = TokenParams {
            protocol_id: 1,
            client_id,
            servers: &[address],
            created,
            expires: created + 300,
            timeout_seconds: 10,
            user_data: [0; 256],
        };
        let token =
            ConnectToken::issue_at(&key, &params, now + Duration::from_millis(number), [1; 32]).unwrap();
        let (_, length) = Connector::new(token, [2; 32], now).poll_transmit(now, &mut buffer).unwrap();
        socket.send_to(&buffer[..length], address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(patience_s))).unwrap();
        socket.recv(&mut buffer).is_ok()
    };
    assert!((0..4_096).all(|number| is_answered(number, client_id(number), 30)));
    let is_answered = is_answered(4_096, u64::MAX, patience_s);
    if !is_answered {
        server.await_line("is full");
    }
    (is_answered, server.stop().stderr)
}

#[test]
fn one_accounts_churn_locks_nobody_out() {
    let (is_answered, log) = present_many_tokens(|_| 1, 30);
    assert!(is_answered && !log.contains("is full"), "{log}");
}

#[test]
fn a_full_table_of_tokens_is_logged_with_its_remedy() {
    let (is_answered, log) = present_many_tokens(|number| number, 1);
    assert!(
        !is_answered && log.contains("unexpired tokens is full") && log.contains("--max-clients"),
        "{log}"
    );
}

#[test]
fn a_simulated_mesh_takes_churn_and_faults_together_and_gives_one_count() {
    let flags =
        "--crashes 1 --churn 5 --players 4 --workload field --tick-hz 20 --ticks 300 --loss 0.1 --seed 1";
    let ran = Home::new().run(&format!("simulate --nodes 2 {flags} --json"));
    let summary = ran.json(0);
    assert!(summary["players"] == 4 && ran.stderr.contains("4 of 4 playing"), "{ran:?}");
    assert!(count(&summary["rejoins"]) > 10, "{summary}");
}
