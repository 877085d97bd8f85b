use super::pair::*;
use super::server::*;
use crate::netcode::packet::Kind;
use crate::*;

pub const HELLO: Hello = Hello {
    wire_version: 1,
    schema_hash: 0x1122_3344_5566_7788,
    rates: Rates { bytes_per_s: 32_000, update_hz: 30, command_hz: 60 },
    interpolation_ms: 100,
    audit: true,
};

#[test]
fn a_keep_alive_precedes_each_payload_until_the_client_is_heard() {
    let (mut client, mut server) = links();
    for _ in 0..3 {
        assert_eq!(control(&mut server, NOW)[0] & 0xf, Kind::KeepAlive as u8);
        assert!(!server.wants_control(NOW));
        data(&mut server, NOW, b"x");
    }
    deliver(&mut server, NOW, &control(&mut client, NOW)).unwrap();
    data(&mut server, NOW, b"x");
    assert!(!server.wants_control(ms(99)) && server.wants_control(ms(100)));
}

#[test]
fn an_idle_link_keeps_alive_at_10_hz_and_only_authentic_packets_delay_its_timeout() {
    let (mut client, mut server) = links();
    assert_eq!((0..1000).filter_map(|millis| server.write_control(ms(millis), &mut [0; 64])).count(), 10);
    let packet = control(&mut client, NOW);
    deliver(&mut server, ms(1000), &packet).unwrap();
    assert_eq!(deliver(&mut server, ms(3000), &packet), Err(Reject::Replayed));
    assert!(!server.timed_out(ms(5999)) && server.timed_out(ms(6000)));
}

#[test]
fn a_negative_timeout_never_ends_a_session() {
    let mut server = Server::new(1, true);
    let token =
        server.token_with(&KEY, TokenParams { timeout_seconds: -1, ..server.params(&[server_address()]) });
    let (client, admission) = server.join_with(address(1), &token);
    assert!(!client.timed_out(ms(1 << 40)) && !admission.link.timed_out(ms(1 << 40)));
}

#[test]
fn the_hello_repeats_until_it_is_welcomed() {
    let (mut client, mut server) = links();
    client.write_hello(NOW, &mut [0; 64], &HELLO);
    assert!(!client.wants_control(ms(99)));
    assert_eq!(
        server.handle_datagram(ms(100), address(1), &mut control(&mut client, ms(100))),
        Ok(Incoming::Hello(HELLO))
    );
    let mut welcome = written(|out| server.write_welcome(ms(100), out, &[5; 1000]));
    assert_eq!(
        client.handle_datagram(ms(100), server_address(), &mut welcome),
        Ok(Incoming::Welcome(&[5; 1000]))
    );
    assert_eq!(
        server.handle_datagram(ms(200), address(1), &mut control(&mut client, ms(200))),
        Ok(Incoming::KeepAlive)
    );
}

#[test]
fn a_long_farewell_is_cut_between_characters_and_a_disconnect_follows() {
    let (mut client, mut server) = links();
    let reason = FarewellReason::Schema;
    let mut farewell = written(|out| server.write_farewell(NOW, out, reason, &"€".repeat(999)));
    assert_eq!(
        client.handle_datagram(NOW, server_address(), &mut farewell),
        Ok(Incoming::Farewell { reason, text: &"€".repeat(170) })
    );
    let mut disconnect = written(|out| server.write_disconnect(NOW, out));
    assert_eq!(client.handle_datagram(NOW, server_address(), &mut disconnect), Ok(Incoming::Disconnect));
}

#[test]
fn the_replay_window_is_256_wide_up_to_the_last_sequence() {
    for first in [1, u64::MAX - 257] {
        let (mut client, mut server) = links_at(NOW, first);
        let packets: Vec<_> = (0..257).map(|_| data(&mut client, NOW, b"x")).collect();
        let results = [256, 0, 1, 1, 255].map(|number| deliver(&mut server, NOW, &packets[number]).is_ok());
        assert_eq!(results, [true, false, true, false, true]);
    }
}

#[test]
fn checks_run_cheapest_first_and_only_an_authentic_packet_moves_the_window() {
    let (mut client, mut server) = links();
    let packet = data(&mut client, NOW, b"x");
    let forged = |head: &[u8]| [head, &[0; 20]].concat();
    assert_eq!(deliver(&mut server, NOW, &packet[..17]), Err(Reject::Size));
    assert_eq!(deliver(&mut server, NOW, &forged(&[0x95, 1])), Err(Reject::Prefix));
    assert_eq!(deliver(&mut server, NOW, &forged(&[0x18, 1])), Err(Reject::Unexpected));
    assert_eq!(deliver(&mut server, NOW, &forged(&[0x25, 0xff, 0xff])), Err(Reject::Forged));
    assert_eq!(server.handle_datagram(NOW, address(2), &mut packet.clone()), Err(Reject::WrongAddress));
    assert_eq!(deliver(&mut client, NOW, &packet), Err(Reject::Forged), "a reflection");
    assert_eq!(deliver(&mut server, NOW, &packet), Ok(()));
    assert_eq!(deliver(&mut server, NOW, &forged(&[0x15, 1])), Err(Reject::Replayed));
    let long_keep_alive = written(|out| client.write_packet(NOW, Kind::KeepAlive, &[], &[0; 9], out));
    assert_eq!(deliver(&mut server, NOW, &long_keep_alive), Err(Reject::Malformed));
}

#[test]
fn no_datagram_exceeds_its_buffer_or_1200_bytes() {
    let (_, mut server) = links_at(NOW, 1 << 60);
    server.send_message(Delivery::Reliable, &[1; 100_000]).unwrap();
    for len in (MAX_DATA_OVERHEAD_BYTES..1500).step_by(7) {
        assert_eq!(server.write_data(NOW, &mut vec![0; len], 300, |_, room| room.len()), len.min(1200));
    }
}

#[test]
fn nothing_changes_across_any_counters_wrap() {
    let outcome = |start, first_sequence: u64| {
        let mut pair = Pair::starting_at(1, ROUGH, start, first_sequence);
        for number in 0..600u32 {
            pair.server.link.send_message(Delivery::Reliable, &number.to_le_bytes()).unwrap();
            pair.server.link.send_message(Delivery::Unreliable, &number.to_le_bytes()).unwrap();
            pair.step();
        }
        let acked: Vec<_> = pair.server.acked.iter().map(|sequence| sequence.0 - first_sequence).collect();
        let stats = pair.server.link.stats();
        (acked, stats.ping, stats.packets_lost, pair.client.reliable, pair.client.unreliable)
    };
    let expected = outcome(NOW, 1);
    assert!(expected.0.len() > 300 && expected.3.len() > 400);
    for bits in [8, 15, 16, 24, 31, 32, 56, 63] {
        assert!(outcome(NOW, (1 << bits) - 100) == expected, "sequence 2^{bits}");
    }
    for wrap_ms in [1 << 15, 1 << 16, (1 << 31) / 1000, (1 << 32) / 1000, 1 << 32] {
        assert!(outcome(ms(wrap_ms - 1000), 1) == expected, "clock at {wrap_ms} ms");
    }
}

#[test]
fn a_steady_link_allocates_nothing_even_under_loss() {
    let (mut client, mut server) = links();
    let mut delivered = 0;
    let mut exchange = |from: &mut Link, to: &mut Link, now, is_lost: bool| {
        let mut buffer = [0; 1200];
        from.send_message(Delivery::Reliable, b"chat").unwrap();
        from.send_message(Delivery::Unreliable, b"shot").unwrap();
        let len = from.write_data(now, &mut buffer, 100, |_, _| 50);
        if !is_lost
            && let Ok(Incoming::Data { sequence, .. }) =
                to.handle_datagram(now, to.remote(), &mut buffer[..len])
        {
            to.acknowledge(sequence);
        }
        from.write_control(now, &mut buffer);
        while to.poll_acked().is_some() {}
        while to.poll_message().is_some() {
            delivered += 1;
        }
    };
    let allocations = allocation_counter::measure(|| {
        for tick in 0..2000 {
            exchange(&mut client, &mut server, ms(33 * tick), tick % 17 == 0);
            exchange(&mut server, &mut client, ms(33 * tick), tick % 13 == 0);
        }
    });
    assert_eq!(allocations.count_total, 0);
    assert!(delivered > 7500);
}

#[test]
fn an_idle_link_is_under_5_kb_and_can_change_threads() {
    let mut kept = None;
    let heap = allocation_counter::measure(|| kept = Some(links().1)).bytes_current as usize;
    assert!(heap + size_of::<Link>() < 5000, "{heap} + {}", size_of::<Link>());
    assert_eq!(std::thread::spawn(move || kept.unwrap().remote()).join().unwrap(), address(1));
}
