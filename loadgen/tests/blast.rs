//! The generator and the echo on a simulated network.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::{NonZeroU16, NonZeroU64};
use std::time::Duration;

use tickmesh_loadgen::{Blast, BlastConfig, BlastReport, Echo, SizeMix};
use tickmesh_pmd::sim::{Conditions, Network, SimPort};
use tickmesh_pmd::{BURST, Packet, Port, Received};

const TARGET: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 40_000);
const SOURCE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 2)), 1024);
const STEP: Duration = Duration::from_micros(100);

/// A second of datagrams over 8 flows, from a port that has `endpoints`.
fn rig(conditions: Conditions, pps: u64, endpoints: usize) -> (Network, Blast<SimPort>, SimPort) {
    let network = Network::new(7);
    network.set_conditions(conditions);
    let config = BlastConfig {
        target: TARGET,
        pps: NonZeroU64::new(pps),
        sizes: "64:7,300:4,1200:1".parse().unwrap(),
        flows: NonZeroU16::new(8).unwrap(),
        duration: Duration::from_secs(1),
        linger: Duration::from_millis(200),
        tag: 0x1234_5678_9abc_def0,
    };
    let (server, port) = (network.server(TARGET, 1).remove(0), network.clients(SOURCE, endpoints));
    (network, Blast::new(config, port), server)
}

fn run(blast: &mut Blast<SimPort>, mut far_end: impl FnMut(Duration)) -> BlastReport {
    for now in (0..20_000).map(|step| STEP * step) {
        blast.poll(now);
        far_end(now);
        if blast.is_finished(now) {
            return blast.report().clone();
        }
    }
    panic!("the run did not end");
}

fn against_echo(conditions: Conditions, endpoints: usize) -> (Network, BlastReport) {
    let (network, mut blast, server) = rig(conditions, 12_000, endpoints);
    let mut echo = Echo::new(server);
    (network, run(&mut blast, |now| _ = echo.poll(now)))
}

#[test]
fn the_rate_sizes_and_flows_are_exactly_those_asked_for() {
    let (_, mut blast, mut server) = rig(Conditions::default(), 12_000, 8);
    let (mut sizes, mut ports, mut burst) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    let report = run(&mut blast, |now| {
        server.receive(now, &mut burst);
        for Received { flow, packet } in burst.drain(..) {
            *sizes.entry(packet.payload().len()).or_insert(0) += 1;
            *ports.entry(flow.remote.port()).or_insert(0) += 1;
        }
        let due = (now.as_micros() as u64 * 12 / 1000 + 1).min(12_000);
        assert_eq!(server.counters().rx_packets, due, "at {now:?}");
    });
    assert_eq!(sizes, [(64, 7000), (300, 4000), (1200, 1000)].into());
    assert_eq!(ports, (1024..1032).map(|port| (port, 1500)).collect());
    assert_eq!((report.sent, report.echoed, report.elapsed), (12_000, 0, Duration::from_secs(1)));
}

#[test]
fn without_a_rate_every_poll_sends_a_burst_until_it_is_stopped() {
    let (_, mut blast, _server) = rig(Conditions::default(), 0, 8);
    (0..10).for_each(|step| assert!(blast.poll(STEP * step)));
    blast.stop(STEP * 10);
    assert!(!blast.poll(STEP * 10));
    assert_eq!(blast.report().sent, 10 * BURST as u64);
    assert!(!blast.is_finished(STEP * 10) && blast.is_finished(STEP * 2010));
}

#[test]
fn a_rate_beyond_reach_still_ends() {
    let (_, mut blast, server) = rig(Conditions::default(), u64::MAX, 8);
    let mut echo = Echo::new(server);
    let report = run(&mut blast, |now| _ = echo.poll(now));
    assert_eq!(report.sent, 11_000 * BURST as u64);
    assert!(report.elapsed > Duration::from_secs(1));
}

#[test]
fn loss_is_what_the_network_lost() {
    let (network, report) = against_echo(Conditions { loss: 0.05, ..Conditions::default() }, 8);
    assert!(report.lost() > 1000);
    assert_eq!((report.lost(), report.refused()), (network.counters().lost, 0));
}

#[test]
fn round_trips_are_the_injected_delay() {
    let (latency, jitter) = (Duration::from_millis(20), Duration::from_millis(10));
    let (_, report) = against_echo(Conditions { latency, jitter, ..Conditions::default() }, 8);
    let [least, median, most] =
        [0.0, 0.5, 1.0].map(|at| report.round_trips.value_at_quantile(at) as f64 / 1e6);
    assert!((39.9..41.0).contains(&least) && (49.5..50.5).contains(&median) && (59.0..60.3).contains(&most));
    assert_eq!((report.round_trips.len(), report.duplicates, report.strays), (12_000, 0, 0));
}

#[test]
fn duplicates_are_counted_apart_from_echoes() {
    let (network, report) = against_echo(Conditions { duplication: 0.1, ..Conditions::default() }, 8);
    assert!(report.duplicates > 2000);
    assert_eq!((report.echoed, report.duplicates), (12_000, network.counters().duplicated));
}

#[test]
fn what_the_port_refuses_is_not_loss() {
    let (_, report) = against_echo(Conditions::default(), 6);
    assert_eq!((report.offered, report.refused(), report.lost()), (12_000, 3000, 0));
}

#[test]
fn altered_and_misdirected_replies_are_strays() {
    let (_, mut blast, mut server) = rig(Conditions::default(), 1000, 8);
    let (mut burst, mut count) = (Vec::new(), 0);
    let report = run(&mut blast, |now| {
        server.receive(now, &mut burst);
        for Received { mut flow, mut packet } in burst.drain(..) {
            let mut length = packet.payload().len();
            count += 1;
            match count % 5 {
                0 => packet.payload_mut()[7] ^= 1,
                1 => packet.payload_mut()[15] = 0xff,
                2 => length = 3,
                3 => length -= 1,
                _ => flow.remote.set_port(flow.remote.port() ^ 1),
            }
            server.send(now, packet, length, &flow);
        }
    });
    assert_eq!((report.strays, report.echoed), (1000, 0));
}

#[test]
fn a_size_mix_is_interleaved_and_a_bad_one_is_refused() {
    let mix: SizeMix = "100:2, 200:2".parse().unwrap();
    assert_eq!([0, 1, 2, 3, 4].map(|sequence| mix.size(sequence)), [100, 200, 100, 200, 100]);
    for bad in ["", "15", "1473", "64:0", "64:", "64,", "x:1", "64:-1", "64:9000,65:1001"] {
        assert!(bad.parse::<SizeMix>().is_err(), "{bad}");
    }
}
