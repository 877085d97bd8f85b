//! Messages and events between players and the game.

use tickmesh::Bounds;
use tickmesh::client::{Delivery, Ended, FarewellReason, Notice, SendError, Status};
use tickmesh_sim::Group;

use crate::probe::{Entity, Message, To};
use crate::rig::{Rig, link, ms, numbers, world};

/// The largest blob: a message is 1 MiB with its tags and its length.
const LARGEST: usize = (1 << 20) - 6;

#[test]
fn each_audience_is_exactly_who_it_says_across_workers() {
    let mut world = world(4, |_| {});
    let places = ["250 250", "270 270", "400 400", "10 400", "watch 260 240"];
    let players: Vec<_> = (0..).zip(places).map(|(client_id, place)| world.enter(client_id, place)).collect();
    let far = world.id(players[3]);
    for (number, to) in (1..).zip([To::Owner, To::Player(far), To::Team(Group(0)), To::Nearby, To::All]) {
        world.send(players[0], Message::Say(to, number));
        world.send(players[0], Message::Flash(to, 10 + number));
    }
    world.run_for(ms(300));
    let expected: [&[u32]; 5] = [&[1, 3, 4, 5], &[4, 5], &[3, 5], &[2, 5], &[3, 4, 5]];
    for (player, expected) in players.into_iter().zip(expected) {
        let (events, messages): (Vec<_>, Vec<_>) =
            numbers(world.notices(player)).into_iter().partition(|&number| number > 10);
        assert_eq!(messages, expected);
        assert_eq!(events.iter().map(|number| number - 10).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_mebibyte_goes_both_ways_under_loss_without_stalling_snapshots() {
    let mut world = world(2, |settings| settings.rates.rate = Bounds { min: 2_000, max: u32::MAX });
    world.network().set_conditions(link(50, 0.05));
    let player = world.enter(1, "");
    let blob: Vec<_> = (0..LARGEST).map(|index| (index * 31 % 251) as u8).collect();
    world.send(player, Message::Blob(blob.clone()));
    let (before, mut notices) = (world.player(player).client.stats().snapshots, Vec::new());
    let took = world.until(ms(20_000), "it comes back", |world| {
        notices.extend(world.notices(player));
        !notices.is_empty()
    });
    assert!(matches!(&notices[..], [Notice::Message(Message::Blob(echo))] if *echo == blob));
    let snapshots = world.player(player).client.stats().snapshots - before;
    assert!(snapshots as f64 > 0.9 * 30.0 * took.as_secs_f64(), "{snapshots} snapshots in {took:?}");
}

#[test]
fn a_message_one_byte_over_the_limit_is_an_error_and_the_next_arrives() {
    let mut world = world(1, |_| {});
    let player = world.enter(1, "");
    let client = &mut world.player(player).client;
    assert_eq!(
        client.send(Delivery::Reliable, Message::Blob(vec![0; LARGEST + 1])),
        Err(SendError::TooLarge)
    );
    assert_eq!(client.send(Delivery::Unreliable, Message::Blob(vec![0; 1_200])), Err(SendError::TooLarge));
    client.send(Delivery::Unreliable, Message::Pour(1, LARGEST as u32 + 1)).unwrap();
    world.send(player, Message::Number(5));
    world.run_for(ms(200));
    assert_eq!((numbers(world.notices(player)), world.totals().counters.message_too_large), (vec![5], 1));
}

#[test]
fn a_message_after_40_000_packets_without_any_still_arrives() {
    let mut world = world(1, |_| {});
    let rates = tickmesh::client::Rates { bytes_per_s: 0, update_hz: 60, command_hz: 60 };
    let player = world.join_as(1, "", tickmesh::client::Config { rates, ..Default::default() });
    world.send(player, Message::Number(1));
    world.run_ticks(40_100);
    world.send(player, Message::Number(2));
    world.run_for(ms(100));
    let stats = world.player(player).client.stats();
    assert!(stats.packets_in.min(stats.packets_out) > 40_000);
    assert_eq!(numbers(world.notices(player)), [1, 2]);
}

#[test]
fn a_client_that_sends_faster_than_its_link_is_held_back_and_loses_nothing() {
    let mut world = world(1, |_| {});
    world.network().set_conditions(link(20, 0.1));
    let player = world.enter(1, "");
    let filler = || Message::Change(Default::default(), crate::probe::Effect::RemoveProxy);
    let client = &mut world.player(player).client;
    let big = (0..100)
        .take_while(|_| client.send(Delivery::Reliable, Message::Blob(vec![1; 700_000])).is_ok())
        .count();
    assert_eq!(
        (big, client.send(Delivery::Reliable, Message::Blob(vec![1; 700_000]))),
        (2, Err(SendError::Full))
    );
    world.send(player, filler());
    world.until(ms(30_000), "all three arrive", |world| world.totals().counters.messages_received == 3);
}

#[test]
fn the_game_sees_a_backlog_build_and_clear_and_an_overflow_ends_the_session_aloud() {
    let mut world = world(2, |_| {});
    let player = world.enter(1, "");
    let avatar = world.id(player);
    let backlogged = |world: &mut crate::rig::World| matches!(world.entity(avatar), Some(Entity::Body(body)) if body.backlogged);
    world.send(player, Message::Pour(20, 10_000));
    world.until(ms(200), "the game is told", backlogged);
    world.until(ms(5_000), "and told again", |world| !backlogged(world));
    world.run_for(ms(500));
    assert_eq!(world.notices(player).len(), 20);

    world.send(player, Message::Pour(300, 10_000));
    world.run_for(ms(200));
    assert!(matches!(
        world.player(player).client.status(),
        Status::Ended(Ended::Farewell { reason: FarewellReason::TooSlow, .. })
    ));
}

#[test]
fn what_a_client_said_just_before_leaving_reaches_the_game_and_what_it_never_heard_is_counted() {
    let mut world = world(4, |_| {});
    let (leaver, listener) = (world.enter(1, "400 400"), world.enter(2, "10 10"));
    let to = To::Player(world.id(listener));
    world.send(leaver, Message::Pour(1, 500_000));
    (0..60).for_each(|number| world.send(leaver, Message::Say(to, number)));
    world.until(ms(200), "the first are taken", |world| world.totals().counters.messages_received > 0);
    world.player(leaver).client.disconnect();
    world.run_for(ms(200));
    assert!(numbers(world.notices(listener)).into_iter().eq(0..60));
    assert!(world.totals().counters.message_bytes_abandoned > 400_000);
}
