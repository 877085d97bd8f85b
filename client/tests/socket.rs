//! `SocketClient` against a real server on loopback. Machines are noisy, so nothing here checks a timing.

mod server;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use tickmesh_client::socket::SocketClient;
use tickmesh_client::{Config, Ended, Status};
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
            assert!(now < Duration::from_secs(50), "gave up: {:?}", self.clients[0].status());
            self.server.poll();
            self.clients.iter_mut().for_each(|client| client.update(now, || INPUT));
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

fn has_ipv6() -> bool {
    let has = UdpSocket::bind((V6, 0)).is_ok();
    if !has {
        assert!(std::env::var_os("CI").is_none(), "CI needs IPv6 on loopback");
        eprintln!("skipped: loopback has no IPv6");
    }
    has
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
    if has_ipv6() {
        two_players_meet_and_one_leaves(V6);
    }
}

#[test]
fn a_token_may_list_servers_of_both_families() {
    if has_ipv6() {
        let (mut rig, silent) = (Rig::new(V4), UdpSocket::bind((V6, 0)).unwrap());
        rig.join(&[silent.local_addr().unwrap(), rig.server.address], 2);
        rig.play_until(|rig| rig.clients[0].status() == Status::Playing);
        silent.set_nonblocking(true).unwrap();
        assert!(silent.recv(&mut [0; 2_048]).is_ok(), "the first server was never tried");
    }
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
