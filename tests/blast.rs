//! `loadgen --blast` and `serve --echo`, through the real binary.
#![cfg(feature = "games")]

use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

fn tickmesh(directory: &TempDir, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tickmesh"));
    command.current_dir(directory).args(line.split(' '));
    command
}

fn json(output: &Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn blast(flags: &str) -> Value {
    let line = format!("loadgen --blast --json --duration 0.5 {flags}");
    json(&tickmesh(&TempDir::new().unwrap(), &line).output().unwrap())
}

fn count(report: &Value, key: &str) -> u64 {
    report[key].as_u64().unwrap_or_else(|| panic!("no {key} in {report}"))
}

/// Every datagram came back, and each of two queues had some of them.
fn assert_all_echoed(report: &Value, queues: &Value) {
    let sent = count(report, "sent");
    assert!((1..=500).contains(&sent), "{report}");
    assert_eq!(["echoed", "lost", "duplicates", "strays"].map(|key| count(report, key)), [sent, 0, 0, 0]);
    assert!(report["rtt_p50_us"].as_f64().unwrap() <= report["rtt_max_us"].as_f64().unwrap());
    let [first, second] = [0, 1].map(|queue| count(&queues[queue], "rx_packets"));
    assert!(first > 0 && second > 0 && first + second == sent, "{queues}");
}

#[test]
fn an_echo_on_loopback_returns_every_datagram_and_needs_no_key() {
    let directory = TempDir::new().unwrap();
    let mut echo = tickmesh(&directory, "serve --echo --listen 127.0.0.1:0 --workers 2 --duration 60 --json");
    let mut echo = echo.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(echo.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address = log.find_map(|line| Some(line.strip_prefix("echoing on ")?.split(' ').next()?.to_owned()));
    let report = blast(&format!("--server {} --pps 1000 --sizes 16:3,1472 --linger 2", address.unwrap()));
    assert!(Command::new("sh").args(["-c", &format!("kill {}", echo.id())]).status().unwrap().success());
    let echoed = json(&echo.wait_with_output().unwrap());

    assert_all_echoed(&report, &echoed["queues"]);
    assert_eq!(echoed["tx_packets"], report["sent"]);
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_sink_gives_a_rate_but_no_loss_or_round_trip() {
    let sink = UdpSocket::bind("127.0.0.1:0").unwrap();
    let report =
        blast(&format!("--server {} --pps 100 --sizes 100 --linger 0.01", sink.local_addr().unwrap()));
    assert!(count(&report, "sent") > 0 && report["loss"].is_null() && report["rtt_p50_us"].is_null());
    assert_eq!(sink.recv(&mut [0; 2000]).unwrap(), 100);
}

#[test]
#[cfg(feature = "dpdk")]
fn without_a_device_dpdk_runs_both_ends_over_rings() {
    let report =
        blast("--io dpdk --mbufs 4095 --echo-workers 2 --pps 1000 --sizes 64:7,300:4,1200:1 --linger 2");
    assert_eq!(report["pmd"], "net_ring");
    assert_all_echoed(&report, &report["queues"]);
}

#[test]
#[cfg(feature = "dpdk")]
fn a_named_next_hop_needs_no_arp() {
    let report = blast(
        "--vdev net_null0 --mbufs 4095 --server 198.18.0.1:9 --next-hop 02:00:00:00:00:01 --linger 0.01",
    );
    assert!(count(&report, "sent") > 0);
    assert_eq!((count(&report, "refused"), count(&report, "echoed")), (0, 0));
}

#[test]
fn wrong_flags_are_refused_by_name() {
    let (directory, sink) = (TempDir::new().unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    for (flags, named) in [
        ("--blast --sizes 8", "16 to 1472"),
        ("--blast --flows 0", "--flows"),
        ("--blast --pps 0", "--pps"),
        ("--blast --next-hop 02:00", "--next-hop"),
        ("--blast --players 5", "--players"),
        ("--pps 10", "--blast"),
    ] {
        let line = format!("loadgen --server {} --duration 0.01 {flags}", sink.local_addr().unwrap());
        let output = tickmesh(&directory, &line).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{flags}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(named), "{flags}");
    }
}
