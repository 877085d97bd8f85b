//! DPDK against the kernel's own stack, in a network namespace that has no way out and ends with the test.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Instant;
use std::{env, fs, panic, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tickmesh_arena::Arena;
use tickmesh_client::Config;
use tickmesh_client::socket::SocketClient;

use crate::player::{Player, token};
use crate::support::{Home, Process, count, in_use, until};

/// Runs `test` on a thread with a namespace of its own, which the commands that it starts inherit.
#[expect(unsafe_code, reason = "the standard library has no `unshare`")]
fn in_namespace(test: impl FnOnce(&Home) + Send + 'static) {
    if fs::metadata("/proc/self").unwrap().uid() != 0 {
        assert!(env::var("CI").as_deref() != Ok("true"), "this test needs root, and CI skips nothing");
        let notice = format!("SKIPPED {}: it needs root\n", thread::current().name().unwrap());
        // Unlike `eprintln!`, this gets past the harness's capture.
        return io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    let isolated = thread::spawn(|| {
        // SAFETY: `unshare` takes no pointers, and this flag affects only the calling thread.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0, "{}", io::Error::last_os_error());
        test(&Home::new());
    });
    isolated.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
}

fn configure(line: &str) {
    let (program, arguments) = line.split_once(' ').unwrap();
    let output = Command::new(program).args(arguments.split(' ')).output();
    let output = output.unwrap_or_else(|error| panic!("{program}: {error}; run `scripts/setup.sh test`"));
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
}

fn has_tap() -> bool {
    fs::read_to_string("/proc/thread-self/net/dev").unwrap().contains("game0")
}

/// Starts a server on a tap, with the kernel at 198.18.0.2.
fn serve_on_tap(home: &Home, flags: &str) -> (Process, SocketAddr) {
    let server = home.serve_with(&format!("--io dpdk --vdev net_tap0,iface=game0 --mbufs 16383 {flags}"));
    configure("ip address add 198.18.0.2/24 dev game0");
    configure("ip link set game0 up");
    server
}

fn play_on_tap(home: &Home, flags: &str) -> Value {
    let (server, address) = serve_on_tap(home, &format!("--workload field --players 100 {flags}"));
    home.play(address, 100, "--duration 3");
    let summary = server.stop().json(0);
    assert_eq!((&summary["pmd"], count(&summary["counters"]["joins"])), (&"net_tap".into(), 100));
    assert!(count(&summary["counters"]["session_handoffs"]) > 0, "{summary}");
    summary
}

#[test]
fn socket_bots_play_against_two_dpdk_workers_through_both_queues_of_a_tap() {
    in_namespace(|home| {
        let summary = play_on_tap(home, "--workers 2");
        for key in ["rx_packets", "tx_packets"] {
            assert_eq!(in_use(&summary, key), [true, true], "{summary}");
        }
    });
}

#[test]
fn four_workers_all_serve_through_one_queue() {
    in_namespace(|home| {
        let summary = play_on_tap(home, "--workers 4 --queues 1");
        assert_eq!(in_use(&summary, "rx_packets"), [true, false, false, false], "{summary}");
        assert_eq!(in_use(&summary, "snapshots"), [true, true, true, true], "{summary}");
    });
}

#[test]
fn dpdk_bots_play_against_a_socket_server_over_a_veth_once_its_checksums_are_mended_as_advised() {
    in_namespace(|home| {
        configure("ip link add host0 type veth peer name bots0");
        configure("ip address add 198.18.0.1/24 dev host0");
        configure("ip link set host0 up");
        configure("ip link set bots0 up");
        let (server, address) = home.serve_with("--listen 198.18.0.1:40000 --workers 2 --players 60");
        let flags = "--vdev net_af_packet0,iface=bots0 --mbufs 16383 --duration 1";
        let unheard = home.run(&format!("loadgen --server {address} --players 1 {flags}"));
        assert!(unheard.code == Some(1) && unheard.stdout.contains("ethtool -K"), "{unheard:?}");
        configure("ethtool -K host0 tx off");
        let bots = home.play(address, 60, flags);
        assert_eq!(bots["pmd"], "net_af_packet");
        let summary = server.stop().json(0);
        assert_eq!(in_use(&summary, "rx_packets"), [true, true], "{summary}");
    });
}

#[test]
fn a_signal_tells_the_clients_of_a_dpdk_server_and_removes_its_tap() {
    in_namespace(|home| {
        let (server, address) = serve_on_tap(home, "--workers 2");
        let mut player = Player::join(home, address, "");
        assert!(has_tap());
        assert_eq!(server.stop().json(0)["players"], 1);
        player.assert_told_of_shutdown();
        assert!(!has_tap());
    });
}

#[test]
fn a_dpdk_server_restarts_on_its_tap_after_kill_9() {
    in_namespace(|home| {
        for signal in [libc::SIGKILL, libc::SIGTERM] {
            let (server, address) = serve_on_tap(home, "");
            Player::join(home, address, "");
            server.signal(signal);
            assert_eq!(server.finish().code, (signal == libc::SIGTERM).then_some(0));
        }
    });
}

#[test]
fn a_second_server_on_a_tap_is_refused_and_the_first_serves_on() {
    in_namespace(|home| {
        let (_server, address) = serve_on_tap(home, "");
        home.run("serve --vdev net_tap0,iface=game0 --mbufs 16383 --duration 1")
            .refuses(1, &["tap game0", "in use"]);
        Player::join(home, address, "");
    });
}

#[test]
fn two_dpdk_servers_never_choose_the_same_core() {
    in_namespace(|home| {
        let mut servers = [(); 2].map(|()| home.serve_with("--vdev net_null0 --mbufs 16383").0);
        let lines = servers.each_mut().map(|server| server.await_line("serving "));
        let [first, second] = lines.each_ref().map(|line| line.rsplit_once("; ").unwrap().1);
        assert!(first.starts_with("workers on cores") && first != second, "{lines:?}");
    });
}

#[test]
fn a_token_lists_both_addresses_of_a_name_and_an_unknown_name_is_refused() {
    in_namespace(|home| {
        home.run("keygen").output();
        home.write("hosts", "2001:db8::7 game.test\n192.0.2.7 game.test\n");
        let script = r#"exec unshare --mount sh -c 'mount --bind hosts /etc/hosts && exec "$@"' sh "$@""#;
        let token = |host: &str| home.start_in_shell(script, &format!("token --server {host}:4660")).finish();
        let bytes = BASE64_STANDARD.decode(token("game.test").output().trim_end()).unwrap();
        // The count, then each address: its type, its bytes and its port.
        assert_eq!(bytes[1_089..1_103], [2, 0, 0, 0, 1, 192, 0, 2, 7, 0x34, 0x12, 2, 0x01, 0x20]);
        token("other.test").refuses(2, &["cannot look up other.test"]);
    });
}

#[test]
fn an_admin_server_that_is_open_to_a_network_lists_players_only_to_its_token() {
    in_namespace(|home| {
        configure("ip link set lo up");
        let (mut server, _) = home.serve("--admin 0.0.0.0:0");
        server.await_line("the token travels unencrypted");
        let admin = crate::admin::Admin::of(home, &mut server);
        admin.get("/api/v1/clients").refuses(401, "admin token");
        assert_eq!((admin.call("GET", "clients", "").status, admin.get("/metrics").status), (200, 200));
        let top = format!("top --json --admin {} --admin-token-file tickmesh-admin.key", admin.address);
        assert_eq!(home.run(&top).json(0)["clients"]["total"], 0);
    });
}

#[test]
fn under_a_cpu_quota_a_dpdk_worker_rests_between_polls() {
    in_namespace(|home| {
        let script = r#"exec unshare --mount --cgroup sh -c 'mount -t tmpfs none /sys/fs/cgroup &&
            echo 150000 100000 >/sys/fs/cgroup/cpu.max && exec "$@"' sh "$@""#;
        let ran = home
            .start_in_shell(script, "serve --vdev net_ring0 --mbufs 4095 --cores 0 --duration 0.2")
            .finish();
        assert!(ran.code == Some(0) && ran.stderr.contains("to keep the CPU quota"), "{ran:?}");
    });
}

#[test]
#[expect(unsafe_code, reason = "the standard library has no `unshare`")]
fn a_client_on_a_network_with_only_ipv6_reaches_an_ipv4_server_through_nat64() {
    in_namespace(|home| {
        // SAFETY: `unshare` takes no pointers, and this flag affects only the calling thread.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
        home.write("hosts", "192.0.0.170 ipv4only.arpa\n64:ff9b::192.0.0.170 ipv4only.arpa\n");
        configure("mount --make-rprivate /");
        configure(&format!("mount --bind {} /etc/hosts", home.path("hosts").display()));
        configure("ip link set lo up");
        // The server stands where the translator would, and nothing leads to its IPv4 address.
        configure("ip address add 64:ff9b::198.18.0.1/128 dev lo");
        let _server =
            home.serve_with("--listen [64:ff9b::198.18.0.1]:40000 --public-address 198.18.0.1:40000");
        let (token, began) = (token(home, ([198, 18, 0, 1], 40_000).into(), ""), Instant::now());
        let mut client = SocketClient::<Arena>::connect(token, began.elapsed(), Config::default()).unwrap();
        until("snapshots", || {
            client.update(began.elapsed(), Default::default);
            (client.stats().snapshots > 5).then_some(())
        });
        assert!(client.socket_errors().sends > 0);
    });
}

#[cfg(feature = "etcd")]
#[test]
fn a_node_that_could_not_read_another_nodes_state_is_refused() {
    use crate::etcd::{Etcd, WORLD};

    in_namespace(|home| {
        configure("ip link set lo up");
        let etcd = Etcd::start(home, "http", "");
        let _first = etcd.node(home, "first", "");
        // Without these capabilities, root is a user like any other.
        let script =
            r#"chown 900 state/node-* && exec setpriv --bounding-set -dac_override,-dac_read_search "$@""#;
        let second = home.start_in_shell(
            script,
            &format!("serve --listen 127.0.0.1:0 --duration 1 --etcd {} {WORLD}", etcd.url),
        );
        second.finish().refuses(2, &["state/node-", "same numeric user id"]);
    });
}
