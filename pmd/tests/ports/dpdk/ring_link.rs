//! A server and bots over `net_ring`, in good conditions and bad.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use tickmesh_pmd::dpdk::{Error, RingLink, RingLinkConfig, Rss};
use tickmesh_pmd::{DropReason, Flow, MAX_PAYLOAD, Packet, Port, PortCounters};

use super::{assert_all_free, eal, ring_link};
use crate::support::{CLIENTS, SERVER, START, drain, drops, echo, ms, send, until};

fn send_from_each(link: &mut RingLink, bots: u32) {
    (0..bots).for_each(|n| send(&mut link.bots_port, START, &Flow::to(SERVER, n), &n.to_le_bytes()));
    link.bots_port.flush(START);
}

#[test]
fn each_bot_is_its_own_flow_and_arrives_where_toeplitz_says() {
    let mut link = ring_link(4, 1000, |_| ());
    assert_eq!((link.server.info().driver.as_str(), link.server.info().queues), ("net_ring", 4));
    send_from_each(&mut link, 1000);
    let mut sources = HashSet::new();
    for (worker, port) in link.server_ports.iter_mut().enumerate() {
        for (flow, payload) in drain(port, START) {
            assert_eq!(port.home_worker(&flow), worker);
            sources.insert(flow.remote);
            send(port, START, &flow, &payload);
        }
        port.flush(START);
        assert!(port.counters().rx_packets > 200);
    }
    let replies = drain(&mut link.bots_port, START);
    assert_eq!((sources.len(), replies.len()), (1000, 1000));
    assert!(
        replies
            .iter()
            .all(|(flow, payload)| flow.remote == SERVER && *payload == flow.endpoint.to_le_bytes())
    );
    assert_all_free(link.server.pool());
    assert_all_free(link.bots.pool());
}

#[test]
fn a_full_size_payload_crosses_without_a_copy() {
    let mut link = ring_link(1, 1, |_| ());
    let mut packet = link.bots_port.allocate().unwrap();
    packet.payload_mut().fill(7);
    let written_at = packet.payload().as_ptr();
    link.bots_port.send(START, packet, MAX_PAYLOAD, &Flow::to(SERVER, 0));
    link.bots_port.flush(START);
    echo(&mut link.server_ports[0], START);
    let mut burst = Vec::new();
    link.bots_port.receive(START, &mut burst);
    let payload = burst[0].packet.payload();
    assert_eq!((payload.as_ptr(), payload), (written_at, [7; MAX_PAYLOAD].as_slice()));
}

#[test]
fn the_default_sizes_carry_the_largest_tick() {
    let mut link = RingLink::open(eal(), &RingLinkConfig::new(1, 1)).unwrap();
    (0..15_000).for_each(|_| send(&mut link.server_ports[0], START, &Flow::to(CLIENTS, 0), &[1; 300]));
    link.server_ports[0].flush(START);
    assert_eq!(drain(&mut link.bots_port, START).len(), 15_000);
}

#[test]
fn a_device_that_accepts_half_a_burst_gets_the_rest_later_and_in_order() {
    let mut link = ring_link(1, 32, |config| config.ring_slots = 16);
    send_from_each(&mut link, 32);
    assert_eq!(link.bots_port.counters().tx_packets, 16);
    let mut arrived = drain(&mut link.server_ports[0], START);
    assert!(link.bots_port.receive(ms(1), &mut Vec::new()));
    arrived.extend(drain(&mut link.server_ports[0], ms(1)));
    assert!(arrived.iter().map(|(_, payload)| payload[0]).eq(0..32));
    assert_eq!((link.bots_port.counters().tx_packets, drops(link.bots_port.counters())), (32, vec![]));
    assert_all_free(link.bots.pool());
}

#[test]
fn a_device_that_accepts_none_of_a_burst_costs_counted_drops_and_no_mbuf() {
    let mut link = ring_link(1, 200, |config| (config.ring_slots, config.bots.tx_backlog) = (16, 64));
    send_from_each(&mut link, 200);
    assert_eq!(drops(link.bots_port.counters()), [("tx_full", 200 - 16 - 64)]);
    link.bots_port.flush(ms(1000));
    assert_eq!(drops(link.bots_port.counters()), [("tx_full", 200 - 16)]);
    assert_eq!(drain(&mut link.server_ports[0], START).len(), 16);
    assert_all_free(link.bots.pool());
}

#[test]
fn a_tiny_pool_under_overload_counts_its_refusals_and_refills() {
    let mut link = ring_link(2, 500, |config| config.bots.pool_mbufs = 63);
    for _ in 0..20 {
        send_from_each(&mut link, 500);
        assert_eq!(link.bots.pool().free(), 0);
        link.server_ports.iter_mut().for_each(|port| echo(port, START));
        assert_eq!(drain(&mut link.bots_port, START).len(), 63);
        assert_all_free(link.bots.pool());
    }
    assert_eq!(drops(link.bots_port.counters()), [("pool_empty", 20 * (500 - 63))]);
}

#[test]
fn four_workers_all_serve_through_one_queue_without_rss() {
    let mut link = ring_link(4, 400, |config| config.server.max_queues = 1);
    assert_eq!((link.server.info().queues, link.server.info().rss), (1, Rss::Off));
    send_from_each(&mut link, 400);
    let (holder, others) = link.server_ports.split_first_mut().unwrap();
    let mut replies = Vec::new();
    thread::scope(|scope| {
        let spawn_worker = |port| {
            let (forward, forwarded) = mpsc::channel::<tickmesh_pmd::Received<_>>();
            scope.spawn(move || {
                let port: &mut tickmesh_pmd::dpdk::DpdkPort = port;
                forwarded.iter().for_each(|request| port.send(START, request.packet, 2, &request.flow));
            });
            forward
        };
        let forwards: Vec<_> = others.iter_mut().map(spawn_worker).collect();
        let (mut burst, mut served) = (Vec::new(), [0; 4]);
        until("every reply", || {
            holder.receive(START, &mut burst);
            for request in burst.drain(..) {
                let home = holder.home_worker(&request.flow);
                served[home] += 1;
                match home {
                    0 => holder.send(START, request.packet, 2, &request.flow),
                    _ => forwards[home - 1].send(request).unwrap(),
                }
            }
            holder.flush(START);
            replies.extend(drain(&mut link.bots_port, START));
            replies.len() == 400
        });
        assert!(served.iter().all(|&count| count > 50), "{served:?}");
    });
    assert_eq!(link.server_ports.iter().map(Port::counters).sum::<PortCounters>().tx_packets, 400);
    assert_all_free(link.bots.pool());
}

#[test]
fn a_full_ring_to_the_queue_holder_is_a_counted_drop() {
    let mut link = ring_link(2, 1, |config| (config.server.max_queues, config.server.tx_backlog) = (1, 8));
    (0..10).for_each(|_| send(&mut link.server_ports[1], START, &Flow::to(CLIENTS, 0), b"x"));
    link.server_ports[0].flush(START);
    assert_eq!(drain(&mut link.bots_port, START).len(), 8);
    assert_eq!(drops(link.server_ports[1].counters()), [("relay_full", 2)]);
    assert_all_free(link.server.pool());
}

#[test]
fn all_workers_serve_when_arp_arrives_on_one_queue_only() {
    let mut link = ring_link(4, 100, |_| ());
    let done = AtomicBool::new(false);
    let resolved = thread::scope(|scope| {
        scope.spawn(|| {
            until("the bots to resolve", || {
                link.server_ports.iter_mut().for_each(|port| echo(port, START));
                done.load(Ordering::Relaxed)
            });
        });
        let resolved = link.bots_port.resolve([198, 18, 0, 1].into(), ms(20_000));
        done.store(true, Ordering::Relaxed);
        resolved
    });
    assert_eq!(resolved, Ok(link.server.info().mac));
    send_from_each(&mut link, 100);
    for (worker, port) in link.server_ports.iter_mut().enumerate() {
        echo(port, START);
        assert_eq!((port.counters().arp_replies > 0, port.counters().tx_packets > 0), (worker == 0, true));
    }
    assert_eq!(drain(&mut link.bots_port, START).len(), 100);
}

#[test]
fn a_silent_peer_ends_resolution_and_leaves_no_route() {
    let mut link = ring_link(1, 1, |_| ());
    let silent = link.bots_port.resolve([198, 18, 0, 9].into(), ms(5));
    assert!(matches!(silent, Err(Error::NoNeighbour { .. })));
    send_from_each(&mut link, 1);
    assert_eq!(drops(link.bots_port.counters()), [("no_route", 1)]);
    assert!(drain(&mut link.server_ports[0], START).is_empty());
    assert!(link.server_ports[0].counters().dropped(DropReason::WrongAddress) > 0);
}

#[test]
fn closing_frees_what_was_in_flight_and_a_packet_may_outlive_every_handle() {
    let mut link = ring_link(2, 300, |config| (config.ring_slots, config.bots.pool_mbufs) = (64, 1023));
    send_from_each(&mut link, 300);
    let (pool, mut survivor) = (link.bots.pool().clone(), link.server_ports[0].allocate().unwrap());
    drop(link);
    assert_all_free(&pool);
    survivor.payload_mut().fill(1);
    assert_eq!(survivor.payload(), [1; MAX_PAYLOAD]);
}

#[test]
fn opening_and_closing_exhausts_neither_memory_nor_port_ids() {
    for _ in 0..100 {
        let mut link = ring_link(2, 10, |_| ());
        assert_all_free(link.bots.pool());
        send_from_each(&mut link, 10);
    }
}

#[test]
fn tagged_ipv6_is_steered_by_its_own_hash_and_counted_by_its_payload() {
    let [server, bots] = ["[2001:2::1]:40000", "[2001:2::2]:1024"].map(|text| text.parse().unwrap());
    let mut link = ring_link(4, 100, |config| {
        (config.server.address, config.bots.address) = (server, bots);
        (config.server.vlan, config.bots.vlan) = (Some(7), Some(7));
    });
    (0..100).for_each(|bot| send(&mut link.bots_port, START, &Flow::to(server, bot), b"hello"));
    send(&mut link.bots_port, START, &Flow::to(server, 0), &[0; MAX_PAYLOAD]);
    send(&mut link.bots_port, START, &Flow::to(SERVER, 0), b"IPv4");
    link.bots_port.flush(START);
    for (worker, port) in link.server_ports.iter_mut().enumerate() {
        echo(port, START);
        let homes = (1024..1124).map(|source| port.home_worker(&Flow::to((bots.ip(), source).into(), 0)));
        let expected = homes.filter(|&home| home == worker).count() as u64;
        assert!(expected > 0);
        assert_eq!((port.counters().rx_packets, port.counters().tx_bytes), (expected, 5 * expected));
    }
    let replies = drain(&mut link.bots_port, START);
    assert!(
        replies.len() == 100
            && replies.iter().all(|(flow, bytes)| flow.remote == server && bytes == b"hello")
    );
    assert_eq!(drops(link.bots_port.counters()), [("oversized", 1), ("no_route", 1)]);
    assert_all_free(link.bots.pool());
}
