//! The simulated network.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_pmd::sim::{Bandwidth, BurstLoss, Conditions, Direction, Network, NetworkCounters};
use tickmesh_pmd::{Flow, MAX_PAYLOAD, Port};

use crate::support::{CLIENTS, SERVER, START, drain, drops, echo, ms, send};

/// Sends numbered 72-byte datagrams, one a millisecond, and returns each arrival's number and delay.
fn trace(seed: u64, conditions: Conditions, count: u64) -> (Vec<(u64, Duration)>, NetworkCounters) {
    let network = Network::new(seed);
    network.set_conditions(conditions);
    let (mut server, mut client) = (network.server(SERVER, 1).remove(0), network.clients(CLIENTS, 1));
    let mut arrivals = Vec::new();
    for now in 0..count + 1000 {
        if now < count {
            send(&mut client, ms(now), &Flow::to(SERVER, 0), &now.to_le_bytes().repeat(9));
        }
        for (_, payload) in drain(&mut server, ms(now)) {
            let number = u64::from_le_bytes(payload[..8].try_into().unwrap());
            arrivals.push((number, ms(now - number)));
        }
    }
    (arrivals, network.counters())
}

#[test]
fn a_perfect_network_delivers_everything_at_once_and_in_order() {
    assert_eq!(trace(1, Conditions::default(), 100).0, (0..100).map(|n| (n, START)).collect::<Vec<_>>());
}

#[test]
fn the_seed_decides_every_fate_and_every_datagram_is_accounted_for() {
    let rough =
        Conditions { loss: 0.2, jitter: ms(9), duplication: 0.1, reordering: 0.1, ..Default::default() };
    let (arrivals, counters) = trace(1, rough, 10_000);
    assert_eq!(trace(1, rough, 10_000).0, arrivals);
    assert_ne!(trace(2, rough, 10_000).0, arrivals);
    assert_eq!(arrivals.len() as u64, counters.sent - counters.lost + counters.duplicated);
    assert!(
        (1800..2200).contains(&counters.lost) && (700..900).contains(&counters.duplicated),
        "{counters:?}"
    );
}

#[test]
fn delay_spans_latency_to_latency_plus_jitter() {
    let (arrivals, _) = trace(1, Conditions { latency: ms(50), jitter: ms(10), ..Default::default() }, 1000);
    let delays = arrivals.iter().map(|&(_, delay)| delay);
    assert_eq!((delays.clone().min(), delays.max()), (Some(ms(51)), Some(ms(60))));
}

#[test]
fn reordering_lets_later_datagrams_overtake_and_loses_none() {
    let (arrivals, _) = trace(1, Conditions { reordering: 0.1, ..Default::default() }, 1000);
    assert_eq!(arrivals.len(), 1000);
    assert!(!arrivals.is_sorted());
}

#[test]
fn burst_losses_come_in_runs_of_the_mean_length() {
    let burst_loss = Some(BurstLoss { chance: 0.01, mean_length: 8.0 });
    let (arrivals, counters) = trace(1, Conditions { burst_loss, ..Default::default() }, 50_000);
    let runs = arrivals.windows(2).filter(|pair| pair[1].0 > pair[0].0 + 1).count();
    assert!(
        (7.0..9.0).contains(&(counters.lost_in_burst as f64 / runs as f64)),
        "{counters:?} in {runs} runs"
    );
}

#[test]
fn a_bottleneck_passes_its_rate_and_bounds_the_delay() {
    // 100 bytes a millisecond are offered, headers included, and half of that fits.
    let bandwidth = Some(Bandwidth { bytes_per_s: 50_000, queue_bytes: 1000 });
    let (arrivals, counters) = trace(1, Conditions { bandwidth, ..Default::default() }, 1000);
    assert_eq!((arrivals.len(), counters.queue_full), (509, 491));
    assert_eq!(arrivals.iter().map(|&(_, delay)| delay).max(), Some(ms(20)));
}

#[test]
fn the_mtu_counts_headers() {
    let over = |mtu| trace(1, Conditions { mtu: Some(mtu), ..Default::default() }, 1).1.over_mtu;
    assert_eq!((over(100), over(99)), (0, 1));
}

#[test]
fn flows_arrive_at_their_home_worker_and_replies_at_their_endpoint() {
    let network = Network::new(1);
    let (mut workers, mut clients) = (network.server(SERVER, 7), network.clients(CLIENTS, 20_000));
    (0..20_000u32).for_each(|n| send(&mut clients, START, &Flow::to(SERVER, n), &n.to_le_bytes()));
    for (worker, port) in workers.iter_mut().enumerate() {
        let arrived = drain(port, START);
        assert!(arrived.len() > 2500);
        for (flow, payload) in arrived {
            assert_eq!(port.home_worker(&flow), worker);
            send(port, START, &flow, &payload);
        }
    }
    let replies = drain(&mut clients, START);
    assert_eq!(replies.len(), 20_000);
    assert!(
        replies
            .iter()
            .all(|(flow, payload)| flow.remote == SERVER && *payload == flow.endpoint.to_le_bytes())
    );
}

#[test]
fn one_direction_of_one_client_can_be_cut_and_mended() {
    let network = Network::new(1);
    let (mut server, mut clients) = (network.server(SERVER, 1).remove(0), network.clients(CLIENTS, 2));
    let mut answered = || {
        (0..2).for_each(|endpoint| send(&mut clients, START, &Flow::to(SERVER, endpoint), b"x"));
        echo(&mut server, START);
        drain(&mut clients, START).iter().map(|(flow, _)| flow.endpoint).collect::<Vec<_>>()
    };
    network.set_link(CLIENTS, Direction::Down, Some(Conditions { loss: 1.0, ..Default::default() }));
    assert_eq!(answered(), [1]);
    network.set_link(CLIENTS, Direction::Down, None);
    assert_eq!(answered(), [0, 1]);
    assert_eq!(server.counters().rx_packets, 4);
}

#[test]
fn a_rebound_client_is_reached_only_at_its_new_address() {
    let network = Network::new(1);
    let (mut server, mut client) = (network.server(SERVER, 1).remove(0), network.clients(CLIENTS, 1));
    let moved = SocketAddr::from(([198, 19, 0, 7], 5));
    network.rebind(CLIENTS, moved);
    send(&mut client, START, &Flow::to(SERVER, 0), b"x");
    assert_eq!((drain(&mut server, START)[0].0.remote, client.address(0)), (moved, moved));
    send(&mut server, START, &Flow::to(CLIENTS, 0), b"old");
    send(&mut server, START, &Flow::to(moved, 0), b"new");
    assert_eq!(drain(&mut client, START), [(Flow::to(SERVER, 0), b"new".to_vec())]);
    assert_eq!(network.counters().unroutable, 1);
}

#[test]
fn a_wrong_endpoint_or_length_is_a_counted_drop() {
    let mut client = Network::new(1).clients(CLIENTS, 1);
    send(&mut client, START, &Flow::to(SERVER, 1), b"x");
    let packet = client.allocate().unwrap();
    client.send(START, packet, MAX_PAYLOAD + 1, &Flow::to(SERVER, 0));
    assert_eq!(drops(client.counters()), [("oversized", 1), ("no_route", 1)]);
}
