//! `SocketClient` against a real server on loopback. Machines are noisy, so nothing here checks a timing.

mod server;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use tickmesh_client::socket::SocketClient;
use tickmesh_client::{Config, Ended, FarewellReason, Status};
use tickmesh_market::{Entity, Good, Input, Market};
use tickmesh_sim::{Angle, State};

use self::server::{Server, token};

const V4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);
const INPUT: Input = Input { walk: Some(Angle::degrees(45)), gather: false, buying: Some(Good(1)) };

struct Rig {
    server: Server<Market>,
    clients: Vec<SocketClient<Market>>,
    began: Instant,
}

impl Rig {
    fn new(ip: IpAddr) -> Self {
        Self { server: Server::start(ip), clients: Vec::new(), began: Instant::now() }
    }

    fn join(&mut self, servers: &[SocketAddr], timeout_seconds: i32) {
        let token = token(self.clients.len() as u8, servers, timeout_seconds);
        self.clients.push(SocketClient::connect(token, self.began.elapsed(), Config::default()).unwrap());
    }

    #[track_caller]
    fn play_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            let now = self.began.elapsed();
            assert!(
                now < Duration::from_secs(50),
                "gave up: {:?}",
                self.clients.first().map(|it| it.status())
            );
            self.server.poll();
            self.clients.iter_mut().for_each(|client| client.update(now, || INPUT));
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// A socket that answers nothing. Without IPv6 its test fails, rather than pass with nothing checked.
fn silent_socket(ip: IpAddr) -> UdpSocket {
    UdpSocket::bind((ip, 0)).unwrap_or_else(|error| panic!("this test needs {ip} on loopback: {error}"))
}

fn two_players_meet_and_one_leaves(ip: IpAddr) {
    let mut rig = Rig::new(ip);
    // The timeout is longer than the test, so only a disconnect can end a session.
    (0..2).for_each(|_| rig.join(&[rig.server.address], 200));
    rig.play_until(|rig| rig.clients.iter().all(|client| client.status() == Status::Playing));
    let (other, start) =
        (rig.clients[1].avatar_id().unwrap(), rig.clients[1].predicted().unwrap().position());
    let seen = |rig: &Rig| rig.clients[0].entities(rig.began.elapsed()).find(|(id, _)| *id == other);
    rig.play_until(|rig| {
        matches!(seen(rig), Some((_, Entity::Trader(it))) if it.buying == INPUT.buying && Some(it.position) != start)
    });

    rig.clients.pop();
    rig.play_until(|rig| rig.server.counters.disconnects == 1 && seen(rig).is_none());
    let errors = rig.clients[0].socket_errors();
    assert_eq!((errors.sends, errors.receives, rig.server.counters.timeouts), (0, 0, 0), "{errors:?}");
}

#[test]
fn players_meet_over_ipv4_and_a_dropped_one_leaves_at_once() {
    two_players_meet_and_one_leaves(V4);
}

#[test]
fn players_meet_over_ipv6_and_a_dropped_one_leaves_at_once() {
    drop(silent_socket(V6));
    two_players_meet_and_one_leaves(V6);
}

#[test]
fn a_silent_first_address_of_either_family_does_not_keep_a_client_waiting_for_its_timeout() {
    for (dead, live) in [(V6, V4), (V4, V6)] {
        let [silent, _] = [dead, live].map(silent_socket);
        let mut rig = Rig::new(live);
        // The timeout is longer than the test.
        rig.join(&[silent.local_addr().unwrap(), rig.server.address], 200);
        rig.play_until(|rig| rig.clients[0].status() == Status::Playing && rig.server.counters.joins == 1);
        silent.set_nonblocking(true).unwrap();
        assert!(silent.recv(&mut [0; 2_048]).is_ok(), "the first server was never tried");
    }
}

#[test]
fn a_load_that_outlasts_the_timeout_drops_only_the_client_that_is_not_kept_alive() {
    let mut rig = Rig::new(V4);
    (0..2).for_each(|_| rig.join(&[rig.server.address], 3));
    rig.play_until(|rig| rig.clients.iter().all(|client| client.status() == Status::Playing));
    let background = rig.clients.pop().unwrap().keep_alive(rig.began.elapsed());
    let (mut blocked, load_ends) = (rig.clients.pop().unwrap(), rig.began.elapsed() + Duration::from_secs(4));
    rig.play_until(|rig| rig.began.elapsed() >= load_ends && rig.server.counters.timeouts > 0);

    blocked.update(rig.began.elapsed(), || INPUT);
    let dropped = Ended::Farewell { reason: FarewellReason::ClientSilent, text: String::new() };
    assert_eq!(blocked.status(), Status::Ended(dropped));
    rig.clients.push(background.resume());
    let snapshots = rig.clients[0].stats().snapshots;
    rig.play_until(|rig| rig.clients[0].stats().snapshots > snapshots + 10);
    assert_eq!((rig.clients[0].status(), rig.server.counters.timeouts), (Status::Playing, 1));
}

#[test]
fn sends_that_the_system_refuses_are_counted() {
    // Nothing can be sent to port zero.
    let token = token(1, &[(V4, 0).into()], 1);
    let mut client = SocketClient::<Market>::connect(token, Duration::ZERO, Config::default()).unwrap();
    (0..30).for_each(|frame| client.update(Duration::from_millis(50) * frame, || INPUT));
    let errors = client.socket_errors();
    assert!(errors.sends > 1 && errors.last.is_some(), "{errors:?}");
    assert!(matches!(client.status(), Status::Ended(Ended::Handshake(_))));
}

#[test]
fn empty_and_oversized_datagrams_are_counted_as_rejected() {
    let mock = UdpSocket::bind((V4, 0)).unwrap();
    mock.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let mut rig = Rig::new(V4);
    rig.join(&[mock.local_addr().unwrap()], 200);
    rig.clients[0].update(rig.began.elapsed(), || INPUT);
    let (_, client) = mock.recv_from(&mut [0; 2_048]).unwrap();
    for length in [0, 1, 100, 9_000] {
        mock.send_to(&vec![7; length], client).unwrap();
    }
    rig.play_until(|rig| rig.clients[0].stats().rejected == 4);
    assert_eq!(rig.clients[0].status(), Status::Connecting);
}
