use std::collections::BTreeSet;

use super::pair::*;
use super::server::*;
use crate::*;

fn drain(link: &mut Link) -> Vec<u64> {
    std::iter::from_fn(|| link.poll_acked()).map(|sequence| sequence.0).collect()
}

#[test]
fn only_stored_packets_are_acknowledged_once_each_and_oldest_first() {
    let (mut client, mut server) = links();
    for _ in 1..=5 {
        client.handle_datagram(NOW, server_address(), &mut data(&mut server, NOW, b"x")).unwrap();
    }
    [5, 2, 3, 6].into_iter().for_each(|sequence| client.acknowledge(Sequence(sequence)));
    for expected in [&[2, 3, 5][..], &[]] {
        deliver(&mut server, NOW, &data(&mut client, NOW, b"x")).unwrap();
        assert_eq!(drain(&mut server), expected);
    }
}

#[test]
fn every_stored_packet_and_no_other_is_acknowledged_on_a_rough_network() {
    for seed in 0..20 {
        let mut pair = Pair::new(seed, ROUGH);
        pair.run(ms(10_000));
        let settled: BTreeSet<_> = pair.client.stored.iter().copied().collect();
        pair.run(ms(1000));
        let acked: BTreeSet<_> = pair.server.acked.iter().copied().collect();
        assert_eq!(acked.len(), pair.server.acked.len());
        assert!(settled.is_subset(&acked) && acked.is_subset(&pair.client.stored.iter().copied().collect()));
    }
}

#[test]
fn the_header_returns_to_four_bytes_soon_after_a_loss() {
    let (mut client, mut server) = links();
    let header_lengths: Vec<_> = (0..12)
        .map(|round| {
            let snapshot = data(&mut server, NOW, b"x");
            if round != 4 {
                deliver(&mut client, NOW, &snapshot).unwrap();
            }
            let input = data(&mut client, NOW, b"x");
            // With these lost, the packet before the gap is still to be reported after it.
            if !(3..=4).contains(&round) {
                deliver(&mut server, NOW, &input).unwrap();
            }
            input.len() - 19
        })
        .collect();
    assert_eq!(header_lengths, [4, 4, 4, 4, 4, 6, 4, 4, 4, 4, 4, 4]);
}

#[test]
fn one_header_acknowledges_a_burst_of_250() {
    for keep_every in [1, 2, 7] {
        let (mut client, mut server) = links();
        let burst: Vec<_> = (0..250).map(|_| data(&mut server, NOW, b"x")).collect();
        burst.iter().step_by(keep_every).for_each(|packet| deliver(&mut client, NOW, packet).unwrap());
        deliver(&mut server, NOW, &data(&mut client, NOW, b"x")).unwrap();
        assert_eq!(drain(&mut server), (1..=250).step_by(keep_every).collect::<Vec<_>>());
    }
}

#[test]
fn acks_survive_a_two_second_round_trip_with_hundreds_in_flight() {
    let mut pair = Pair::new(1, Faults { latency_ms: 1000, ..Faults::default() });
    pair.server.interval = 1;
    for _ in 0..1000 {
        pair.server.link.send_message(Delivery::Unreliable, &[0; 500]).unwrap();
        pair.step();
    }
    let stats = pair.server.link.stats();
    assert_eq!((stats.ping, stats.packets_lost), (ms(2000), 0));
    assert!(pair.server.acked.len() > 1550);
}

#[test]
fn the_peers_send_rate_does_not_bend_the_ping_and_the_minimum_forgets() {
    for interval in [1, 3, 10] {
        let mut pair = Pair::new(1, Faults { latency_ms: 40, ..Faults::default() });
        pair.client.interval = interval;
        pair.run(ms(3000));
        let stats = pair.server.link.stats();
        assert_eq!((stats.ping, stats.min_ping, stats.jitter, stats.loss), (ms(80), ms(80), ms(0), 0.0));
        pair.faults.latency_ms = 100;
        pair.run(ms(3000));
        assert_eq!(
            (pair.server.link.stats().latest_ping, pair.server.link.stats().min_ping),
            (ms(200), ms(80))
        );
        pair.run(ms(5000));
        assert_eq!(pair.server.link.stats().min_ping, ms(200));
    }
}

#[test]
fn reported_loss_matches_injected_loss_despite_reordering() {
    let mut pair = Pair::new(2, Faults { loss_percent: 0, ..ROUGH });
    pair.run(ms(1000));
    pair.faults.loss_percent = 10;
    let mut mean_loss = 0.0;
    for _ in 0..1000 {
        pair.run(ms(100));
        mean_loss += pair.server.link.stats().loss / 1000.0;
    }
    pair.faults = Faults::default();
    pair.run(ms(1000));
    assert_eq!(pair.server.link.stats().packets_lost, pair.dropped_from_server);
    assert!((0.08..0.12).contains(&mean_loss), "{mean_loss}");
}

#[test]
fn an_ack_on_the_tick_of_the_resend_timeout_or_long_after_is_no_loss() {
    for ack_at in [ms(500), ms(3500)] {
        let (mut client, mut server) = links();
        server.send_message(Delivery::Reliable, b"once").unwrap();
        deliver(&mut client, NOW, &data(&mut server, NOW, b"")).unwrap();
        let ack = data(&mut client, NOW, b"");
        assert!(!server.has_messages_due(ms(499)) && server.has_messages_due(ms(500)));
        deliver(&mut client, ack_at, &data(&mut server, ack_at, b"")).unwrap();
        deliver(&mut server, ack_at, &ack).unwrap();
        assert_eq!((server.stats().packets_lost, server.stats().loss, drain(&mut server)), (0, 0.0, vec![1]));
        assert_eq!(client.poll_message(), Some((Delivery::Reliable, &b"once"[..])));
        assert_eq!(client.poll_message(), None);
    }
}

#[test]
fn acks_of_packets_never_sent_are_rejected_with_all_that_they_carry() {
    let (mut client, mut server) = links();
    data(&mut server, NOW, b"x");
    let in_the_future = [0x05, 2, 0, 0, 1, b'm'];
    let before_the_first = [0x0d, 1, 0, 0, 1, b'm'];
    let unsent_stream_bytes = [0x05, 1, 0, 0, 0x81, b'm', 127, 1, 0, 0, 0, 0, 2];
    for payload in [&in_the_future[..], &before_the_first, &unsent_stream_bytes] {
        assert_eq!(deliver(&mut server, NOW, &raw(&mut client, payload)), Err(Reject::AckOfUnsent));
        assert_eq!((server.poll_acked(), server.stats().ping_samples), (None, 0));
        assert_eq!(server.poll_message(), None);
    }
}

#[test]
fn acks_that_are_never_polled_are_bounded_and_counted() {
    let (mut client, mut server) = links();
    for _ in 0..1000 {
        deliver(&mut client, NOW, &data(&mut server, NOW, b"x")).unwrap();
        deliver(&mut server, NOW, &data(&mut client, NOW, b"x")).unwrap();
    }
    assert_eq!((drain(&mut server).len(), server.stats().acks_unpolled), (256, 744));
}

#[test]
fn a_peer_that_never_acknowledges_costs_bounded_memory() {
    let (_, mut server) = links();
    let heap = allocation_counter::measure(|| (0..10_000).for_each(|_| drop(data(&mut server, NOW, b"x"))));
    assert!(heap.bytes_current < 16 << 10);
    assert_eq!(server.stats().packets_lost, 10_000 - 2048);
}
