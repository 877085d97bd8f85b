//! How a server idles, stops and starts again.

use std::net::UdpSocket;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::player::Player;
use crate::support::{Home, Process};

fn tells_the_clients_and_releases_the_port(signal: libc::c_int) {
    let home = Home::new();
    let (server, address) = home.serve("--workers 2");
    let mut bots = home.start(&format!("loadgen --server {address} --players 20 --duration 100 --json"));
    bots.await_line("20 bots playing");
    let mut player = Player::join(&home, address, "");
    server.signal(signal);
    assert_eq!(server.finish().json(0)["players"], 21);
    player.assert_told_of_shutdown();
    assert_eq!(bots.finish().json(1)["ended"]["the server is shutting down"], 20);
    UdpSocket::bind(address).unwrap();
}

#[test]
fn sigint_tells_the_clients_why_and_releases_the_port() {
    tells_the_clients_and_releases_the_port(libc::SIGINT);
}

#[test]
fn sigterm_tells_the_clients_why_and_releases_the_port() {
    tells_the_clients_and_releases_the_port(libc::SIGTERM);
}

#[test]
fn a_server_restarts_on_its_port_and_key_after_kill_9() {
    let home = Home::new();
    let (server, address) = home.serve("--workers 2");
    Player::join(&home, address, "");
    let key = home.read("tickmesh.key");
    server.signal(libc::SIGKILL);
    assert_eq!(server.finish().code, None);
    let (server, _) = home.serve_with(&format!("--workers 2 --listen {address}"));
    Player::join(&home, address, "");
    assert_eq!(server.stop().json(0)["players"], 1);
    assert_eq!(home.read("tickmesh.key"), key);
}

#[test]
fn a_repeated_signal_within_a_second_lets_the_stop_finish() {
    let home = Home::new();
    let (server, _) = home.serve("--state-dir world");
    // Both are pending when the process goes on, so neither can come late.
    for signal in [libc::SIGSTOP, libc::SIGTERM, libc::SIGINT, libc::SIGCONT] {
        server.signal(signal);
    }
    assert!(server.finish().json(0)["ticks"].is_u64());
}

/// The time that all of a process's threads have run.
fn cpu_time(process: &Process) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    // User and system time are fields 14 and 15, in hundredths of a second. The name is field 2.
    let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    Duration::from_millis(10 * times.map(|time| time.parse::<u64>().unwrap()).sum::<u64>())
}

#[test]
fn an_idle_socket_server_burns_no_core() {
    for workers in [1, 2] {
        let home = Home::new();
        let (server, _) = home.serve(&format!("--workers {workers} --workload field"));
        let (began, before) = (Instant::now(), cpu_time(&server));
        thread::sleep(Duration::from_secs(2));
        let (used, passed) = (cpu_time(&server) - before, began.elapsed());
        assert!(used < passed / 3, "{workers} workers used {used:?} of {passed:?}");
        assert!(server.stop().json(0)["ticks"].as_u64() > Some(1));
    }
}

#[cfg(feature = "dpdk")]
#[test]
fn a_server_flooded_by_net_null_counts_the_junk_by_reason_and_stops_by_itself() {
    let summary =
        Home::new().run("serve --vdev net_null0 --workers 2 --mbufs 16383 --duration 1 --json").json(0);
    assert_eq!((&summary["pmd"], &summary["players"]), (&"net_null".into(), &0.into()));
    assert!(summary["ticks"].as_u64() > Some(1), "{summary}");
    assert!(summary["drops"]["port.unsupported_protocol"].as_u64() > Some(0), "{summary}");
    assert_eq!(crate::support::per_queue(&summary, "tx_packets"), [0, 0]);
}
