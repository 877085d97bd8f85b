//! Clients' checks of their views.

use tickmesh::client::{Config, Ended, FarewellReason, Status};
use tickmesh::network::Conditions;
use tickmesh_arena::Arena;
use tickmesh_sim::{EntityId, Fixed, List, Vec3};

use crate::probe::{Entity, Token, Tome};
use crate::rig::{Director, Rig, World, connect_bot, genesis, link, ms, simulation, token, world};

/// A player on a poor link, who has seen `entities` for a while.
fn watching(entities: Vec<Entity>, max_desyncs: u32) -> (World, usize, Vec<EntityId>) {
    let mut world = world(4, |settings| settings.max_desyncs = max_desyncs);
    world.network().set_conditions(link(40, 0.02));
    let ids = Director::new(&mut world).spawn_all(&mut world, entities);
    let player = world.join_as(1, "250 250", Config::default());
    world.run_for(ms(2_500));
    assert_eq!(world.totals().counters.desyncs, 0);
    (world, player, ids)
}

fn spoil(entity: &mut Entity) {
    match entity {
        Entity::Token(token) => token.value ^= 1,
        Entity::Tome(tome) => tome.pages = List::default(),
        Entity::Body(body) => body.secret ^= 1,
    }
}

#[test]
fn a_corrupted_view_is_noticed_within_two_seconds_and_mended() {
    let mut pages = List::default();
    pages.push(7);
    let crowd = (0..300).map(|number| token(230 + number % 20 * 2, 230 + number / 20 * 2).into());
    let special = [
        Token { stride: Vec3::new(Fixed::ratio(1, 100), Fixed::ZERO, Fixed::ZERO), ..token(252, 250) }.into(),
        Tome { position: Vec3::int(251, 251, 0), pages }.into(),
        token(249, 250).into(),
    ];
    let (mut world, player, ids) = watching(crowd.chain(special).collect(), 9);
    let me = world.id(player);
    let held = |world: &mut World, id| {
        let own = world.player(player).client.mirror().unwrap().avatar().map(|(_, own)| own.clone());
        match if id == me { own } else { world.seen(player, id) }.unwrap() {
            Entity::Token(token) => u32::from(token.value),
            Entity::Tome(tome) => tome.pages.len() as u32,
            Entity::Body(body) => body.secret,
        }
    };
    for (count, id) in (1..).zip(ids[300..].iter().copied().chain([me])) {
        let truth = held(&mut world, id);
        world.player(player).client.corrupt(id, spoil);
        world.run_ticks(1);
        assert_ne!(held(&mut world, id), truth);
        world.until(ms(2_000), "the desync is noticed", |world| world.totals().counters.desyncs == count);
        world.until(ms(500), "the view is mended", |world| held(world, id) == truth);
        world.run_for(ms(3_000));
        assert_eq!(
            (world.totals().counters.desyncs, world.player(player).client.stats().resyncs),
            (count, count)
        );
    }
}

#[test]
fn a_client_that_keeps_going_wrong_is_sent_away_and_told_why() {
    for max_desyncs in [0, 2] {
        let (mut world, player, ids) = watching(vec![token(251, 250).into()], max_desyncs);
        for _ in 0..=max_desyncs {
            assert_eq!(world.player(player).client.status(), Status::Playing);
            world.player(player).client.corrupt(ids[0], spoil);
            world.run_for(ms(2_500));
        }
        let farewell = Ended::Farewell { reason: FarewellReason::Desynced, text: String::new() };
        assert_eq!(world.player(player).client.status(), Status::Ended(farewell));
    }
}

#[test]
fn an_hour_of_honest_play_on_a_bad_network_raises_no_alarm() {
    let mut world = simulation::<Arena>(&genesis("arena", 4, 1), 2, |_| {});
    let conditions = Conditions { jitter: ms(40), duplication: 0.02, reordering: 0.05, ..link(60, 0.1) };
    world.network().set_conditions(conditions);
    world.set_step(ms(9));
    let players = [1, 2, 3].map(|client_id| connect_bot(&mut world, client_id, Config::default()));
    world.run_for(ms(3_600_000));
    let counters = world.totals().counters;
    assert!(players.iter().all(|&player| world.player(player).client.status() == Status::Playing));
    assert!(counters.states_checked > 20_000 && counters.handoffs > 100, "{counters:?}");
    assert_eq!((counters.desyncs, counters.bad_payload), (0, 0));
}
