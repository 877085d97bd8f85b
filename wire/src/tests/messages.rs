use super::pair::*;
use super::server::*;
use crate::Delivery::{Reliable, Unreliable};
use crate::*;

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| ((index + len) % 251) as u8).collect()
}

#[test]
fn reliable_messages_arrive_once_and_in_order_on_a_rough_network() {
    for seed in 0..12 {
        let mut pair = Pair::new(seed, ROUGH);
        let mut sent = Vec::new();
        for len in
            [0, 127, 128, 16_383, 16_384, 200_000].into_iter().chain((0..300).map(|number| number * 7 % 900))
        {
            sent.push(pattern(len));
            pair.server.link.send_message(Reliable, &pattern(len)).unwrap();
            pair.client.link.send_message(Reliable, &pattern(len)).unwrap();
            pair.server.message_budget = pair.below(400) as usize;
            pair.step();
        }
        pair.run(ms(8000));
        assert!(pair.client.reliable == sent && pair.server.reliable == sent, "seed {seed}");
        assert_eq!((pair.client.link.reliable_backlog(), pair.server.link.reliable_backlog()), (0, 0));
    }
}

#[test]
fn a_mebibyte_crosses_a_lossy_path_in_four_seconds_and_its_buffers_are_given_back() {
    let mut pair = Pair::new(1, Faults { latency_ms: 50, loss_percent: 5, ..Faults::default() });
    let heap = allocation_counter::measure(|| {
        pair.server.link.send_message(Reliable, &pattern(1 << 20)).unwrap();
        pair.run(ms(4000));
        assert!(std::mem::take(&mut pair.client.reliable) == [pattern(1 << 20)]);
        pair.run(ms(500));
    });
    assert!(pair.server.link.message_stats().bytes_resent < 100_000);
    assert!(heap.bytes_current < 64 << 10, "{heap:?}");
}

#[test]
fn two_messages_40_000_packets_apart_both_arrive() {
    let mut pair = Pair::new(1, ROUGH);
    pair.server.interval = 1;
    for (message, millis) in [(b"one", 400_000), (b"two", 2000)] {
        pair.server.link.send_message(Reliable, message).unwrap();
        pair.run(ms(millis));
    }
    assert_eq!(pair.client.reliable, [b"one", b"two"]);
}

#[test]
fn a_message_one_byte_over_the_limit_is_an_error_and_the_next_arrives() {
    let mut pair = Pair::new(1, Faults::default());
    for (delivery, limit) in [(Reliable, MAX_MESSAGE_BYTES), (Unreliable, MAX_UNRELIABLE_BYTES)] {
        assert_eq!(pair.client.link.send_message(delivery, &pattern(limit + 1)), Err(SendError::TooLarge));
        pair.client.link.send_message(delivery, &pattern(MAX_UNRELIABLE_BYTES)).unwrap();
    }
    pair.run(ms(100));
    assert_eq!(
        [pair.server.reliable, pair.server.unreliable],
        [[pattern(MAX_UNRELIABLE_BYTES)], [pattern(MAX_UNRELIABLE_BYTES)]]
    );
}

#[test]
fn a_message_over_the_receivers_limit_is_skipped_and_counted() {
    let mut pair = Pair::new(1, ROUGH);
    let small = MessageLimits { max_message_bytes: 100, ..MessageLimits::default() };
    pair.server.link.set_message_limits(MessageLimits::default(), small);
    for len in [5, 300_000, 101, 100] {
        pair.client.link.send_message(Reliable, &pattern(len)).unwrap();
    }
    pair.run(ms(8000));
    assert_eq!(pair.server.reliable, [pattern(5), pattern(100)]);
    assert_eq!(pair.server.link.message_stats().reliable_oversized, 2);
}

#[test]
fn a_slow_reader_pushes_back_and_loses_nothing() {
    let mut pair = Pair::new(1, ROUGH);
    pair.client.polls = false;
    let limits = MessageLimits { reliable_queue_bytes: 50_000, ..MessageLimits::default() };
    pair.server.link.set_message_limits(limits, limits);
    let mut accepted = 0;
    for _ in 0..1000 {
        accepted += usize::from(pair.server.link.send_message(Reliable, &pattern(998)).is_ok());
        pair.step();
    }
    assert_eq!(accepted, (128 * 1024 + 50_000) / 1000);
    assert_eq!(pair.server.link.send_message(Reliable, &pattern(998)), Err(SendError::Full));
    assert!(!pair.server.link.has_messages_due(pair.now));
    pair.client.polls = true;
    pair.run(ms(3000));
    assert_eq!(pair.client.reliable.len(), accepted);
}

#[test]
fn messages_get_through_even_if_no_body_is_ever_acknowledged() {
    let mut pair = Pair::new(1, ROUGH);
    (pair.server.acknowledges, pair.client.extra_packets, pair.server.extra_packets) = (false, 0, 0);
    pair.client.link.send_message(Reliable, &pattern(5000)).unwrap();
    pair.run(ms(10_000));
    assert_eq!((pair.server.reliable, pair.client.link.reliable_backlog()), (vec![pattern(5000)], 0));
}

#[test]
fn the_stream_outlives_its_24_bit_offsets() {
    let mut pair = Pair::new(1, Faults { loss_percent: 2, ..Faults::default() });
    pair.server.extra_packets = 100;
    let message = pattern(1 << 20);
    for _ in 0..18 {
        pair.server.link.send_message(Reliable, &message).unwrap();
        pair.run(ms(2000));
        assert!(pair.client.reliable.pop().as_ref() == Some(&message));
    }
}

#[test]
fn receive_memory_follows_bytes_received_and_not_claims() {
    let (mut client, mut server) = links();
    let claims_a_mebibyte = raw(&mut client, &[0x01, 126, 0, 0, 0, 3, 0, 0x80, 0x80, 0x40]);
    let far_ahead = raw(&mut client, &[0x01, 126, 0xff, 0xff, 1, 1, 0, 7]);
    let heap = allocation_counter::measure(|| {
        deliver(&mut server, NOW, &claims_a_mebibyte).and(deliver(&mut server, NOW, &far_ahead)).unwrap();
    });
    assert_eq!(heap.bytes_current, 0);
    assert_eq!(
        deliver(&mut server, NOW, &raw(&mut client, &[0x01, 126, 3, 0, 2, 1, 0, 7])),
        Err(Reject::FlowControl)
    );
    let scatter = |number: u16| [&[0x01, 126][..], &(10 + 2 * number).to_le_bytes(), &[0, 1, 0, 7]].concat();
    let taken =
        (0..1000).filter(|&number| deliver(&mut server, NOW, &raw(&mut client, &scatter(number))).is_ok());
    assert_eq!(taken.count(), 511);
}

#[test]
fn unreliable_messages_that_wait_or_overflow_are_dropped_and_counted() {
    let (mut client, mut server) = links();
    let queued = (0..20).filter(|_| server.send_message(Unreliable, &[0; 1000]).is_ok()).count();
    server.send_message(Unreliable, b"small").unwrap();
    let mut with_small_budget = |now| written(|out| server.write_data(now, out, 100, |_, _| 0));
    deliver(&mut client, NOW, &with_small_budget(NOW)).unwrap();
    with_small_budget(ms(250));
    assert_eq!(client.poll_message(), Some((Unreliable, &b"small"[..])));
    assert_eq!((queued, server.message_stats().unreliable_unsent), (16, 4));
    deliver(&mut client, NOW, &data(&mut server, ms(251), b"")).unwrap();
    assert_eq!((client.poll_message(), server.message_stats().unreliable_unsent), (None, 20));

    for _ in 0..20 {
        server.send_message(Unreliable, &[0; 1000]).unwrap();
        deliver(&mut client, NOW, &data(&mut server, ms(251), b"")).unwrap();
    }
    assert_eq!(client.message_stats().unreliable_discarded, 4);
}

#[test]
fn neither_kind_of_message_starves_the_other() {
    let mut pair = Pair::new(1, Faults::default());
    pair.server.extra_packets = 0;
    pair.server.link.send_message(Reliable, &pattern(4000)).unwrap();
    pair.server.link.send_message(Reliable, &pattern(100_000)).unwrap();
    for _ in 0..200 {
        pair.server.link.send_message(Unreliable, &[0; 99]).unwrap();
        pair.step();
    }
    assert!(pair.client.reliable.len() == 1 && pair.client.unreliable.len() > 60);
}

#[test]
fn a_packet_carries_at_most_eight_segments() {
    let (mut client, mut server) = links();
    for _ in 0..20 {
        client.send_message(Reliable, b"lost").unwrap();
        data(&mut client, NOW, b"");
    }
    let delivered = [(); 3].map(|()| {
        deliver(&mut server, NOW, &data(&mut client, ms(500), b"")).unwrap();
        std::iter::from_fn(|| server.poll_message().map(drop)).count()
    });
    assert_eq!(delivered, [8, 8, 4]);
    let nine = [&[0x01][..], &[0xfe, 0, 0, 0, 0, 0].repeat(8), &[126, 0, 0, 0, 0, 0]].concat();
    assert_eq!(deliver(&mut server, NOW, &raw(&mut client, &nine)), Err(Reject::FlowControl));
}
