//! What a client may see, what it asks to see, and how often.

use std::collections::BTreeSet;

use tickmesh::Detail;
use tickmesh::client::{Config, Interest, Rates, Shape};
use tickmesh_sim::{Angle, EntityId, Fixed, Vec3};

use crate::probe::{Entity, Input, Token, Tome};
use crate::rig::{Director, RATES, Rig, World, link, ms, token, world};

const CREEP: Vec3 = Vec3::new(Fixed::ZERO, Fixed::ZERO, Fixed::ratio(1, 60));

/// A token that is renewed in every tick, at any level of detail.
fn restless(x: i32) -> Token {
    Token { stride: Vec3::new(Fixed::ratio(1, 4), Fixed::ZERO, Fixed::ZERO), wobbles: true, ..token(x, 250) }
}

/// For each of `ids`, the number of snapshots in the next `seconds` that brought news of it.
fn updates(world: &mut World, viewer: usize, ids: &[EntityId], seconds: u64) -> Vec<usize> {
    let mut ticks = vec![BTreeSet::new(); ids.len()];
    for _ in 0..=60 * seconds {
        world.run_ticks(1);
        for track in world.player(viewer).client.mirror().unwrap().entities() {
            ids.iter().position(|id| *id == track.id()).map(|place| ticks[place].insert(track.tick()));
        }
    }
    ticks.iter().map(|ticks| ticks.len().saturating_sub(1)).collect()
}

#[test]
fn a_declared_interest_narrows_the_view_and_cannot_widen_it() {
    let mut world = world(4, |_| {});
    let (mut director, viewer) = (Director::new(&mut world), world.enter(1, "250 250"));
    let tome = Tome { position: Vec3::int(250, 235, 0), ..Tome::default() };
    let entities = [
        token(260, 250).into(),
        token(290, 250).into(),
        token(230, 250).into(),
        tome.into(),
        token(330, 250).into(),
    ];
    let [near, ahead, behind, tome, _beyond] = director.spawn_all(&mut world, entities)[..] else { panic!() };
    let within = |shape| Interest { shape, ..Interest::default() };
    let cases = [
        (within(Shape::Sphere { radius: Fixed::int(12) }), vec![near]),
        (within(Shape::Sphere { radius: Fixed::int(5_000) }), vec![near, ahead, behind, tome]),
        (within(Shape::Box { half_extent: Vec3::int(25, 5, 5) }), vec![near, behind]),
        (within(Shape::Cone { radius: Fixed::MAX, half_angle: Angle::degrees(30) }), vec![near, ahead]),
        (Interest { kinds: 0b100, ..Interest::default() }, vec![tome]),
        (within(Shape::Sphere { radius: -Fixed::MAX }), vec![]),
    ];
    for (interest, mut expected) in cases {
        world.player(viewer).client.set_interest(interest).unwrap();
        world.run_for(ms(200));
        expected.sort();
        assert_eq!(world.visible(viewer), expected, "{interest:?}");
    }
    world
        .player(viewer)
        .client
        .set_interest(within(Shape::Cone { radius: Fixed::int(50), half_angle: Angle::degrees(30) }))
        .unwrap();
    world.player(viewer).hold(Input { heading: Angle::degrees(180), speed: 1, shoot: false });
    world.run_for(ms(400));
    assert_eq!(world.visible(viewer), [behind]);
    world.assert_faithful();
}

#[test]
fn broadcast_shows_the_whole_world_across_all_workers() {
    let mut world = world(7, |settings| settings.views.radius = Fixed::int(800));
    let (mut director, viewer) = (Director::new(&mut world), world.enter(1, "1 1"));
    director.spawn_all(&mut world, (1..=50).map(|step| token(10 * step, 509 - 7 * step).into()));
    world.run_for(ms(300));
    assert_eq!(world.visible(viewer).len(), 50);
    world.assert_faithful();
}

#[test]
fn no_state_of_a_hidden_entity_and_no_owner_field_reaches_another_client() {
    let mut world = world(4, |_| {});
    let (mut director, viewer, other) =
        (Director::new(&mut world), world.enter(1, "250 250"), world.enter(2, "260 260"));
    let id = director.spawn(&mut world, Token { stride: CREEP, ..token(260, 250) });
    for _ in 0..10 {
        world.until(ms(400), "it shows", |world| world.seen(viewer, id).is_some());
        director.set(&mut world, id, Token { hidden: true, value: 666, stride: CREEP, ..token(260, 250) });
        for _ in 0..20 {
            assert!(!matches!(world.seen(viewer, id), Some(Entity::Token(Token { value: 666, .. }))));
            world.run_ticks(1);
        }
        assert_eq!(world.seen(viewer, id), None);
        director.set(&mut world, id, Token { stride: CREEP, ..token(260, 250) });
    }
    let (other_id, own) = (world.id(other), world.player(viewer).client.predicted().cloned());
    assert!(matches!(world.seen(viewer, other_id), Some(Entity::Body(body)) if body.secret == 0));
    assert!(matches!(own, Some(Entity::Body(body)) if body.secret == 0xc0de));
}

#[test]
fn a_spectator_sees_and_crosses_borders_and_is_seen_by_nobody() {
    let mut world = world(4, |_| {});
    let (player, spectator) = (world.enter(1, "256 250"), world.enter(2, "watch 245 250"));
    world.player(spectator).hold(Input { speed: 10, ..Input::default() });
    world.run_for(ms(2_500));
    assert_eq!((world.visible(player), world.visible(spectator)), (vec![], vec![world.id(player)]));
    assert!(world.totals().counters.session_handoffs > 0);
    world.assert_faithful();
}

#[test]
fn rate_and_precision_fall_with_distance_and_return_with_it() {
    let mut world = world(1, |settings| settings.detail = Detail::Rings);
    // The viewer faces east, and stands aside so that it aims at none of them.
    let (mut director, viewer) = (Director::new(&mut world), world.enter(1, "250 245"));
    let ids = director.spawn_all(&mut world, [260, 285, 305].map(|x| restless(x).into()));
    world.run_for(ms(300));
    assert_eq!(updates(&mut world, viewer, &ids, 4), [120, 60, 30]);
    let precisions = |world: &mut World| {
        let mirror = world.player(viewer).client.mirror().unwrap();
        ids.iter()
            .map(|id| mirror.entities().find(|track| track.id() == *id).unwrap().precision_bits())
            .collect::<Vec<_>>()
    };
    assert_eq!(precisions(&mut world), [4, 4, 3]);

    world.player(viewer).hold(Input { speed: 20, ..Input::default() });
    world.run_for(ms(2_000));
    assert_eq!(precisions(&mut world)[2], 4);
    world.assert_faithful();
}

#[test]
fn a_full_view_holds_the_nearest() {
    let mut world = world(4, |settings| settings.views.max_view = 10);
    let (mut director, viewer) = (Director::new(&mut world), world.enter(1, "250 250"));
    let ids = director.spawn_all(&mut world, (1..=40).rev().map(|step| token(250 + step, 250).into()));
    world.run_for(ms(500));
    let visible = world.visible(viewer);
    assert!(visible.len() == 10 && ids[31..].iter().all(|id| visible.contains(id)));
    world.assert_faithful();
}

#[test]
fn an_entitys_own_interval_and_dormancy_hold_its_updates_back() {
    let mut world = world(1, |_| {});
    let (mut director, viewer) = (Director::new(&mut world), world.enter(1, "250 250"));
    let moving = restless(255);
    let kinds = [
        moving.clone(),
        // An odd number of ticks, so that each update finds it at its other end.
        Token { interval_ms: 515, ..moving.clone() },
        Token { dormant: true, ..moving.clone() },
    ];
    let ids = director.spawn_all(&mut world, kinds.map(Entity::from));
    world.run_for(ms(300));
    assert_eq!(updates(&mut world, viewer, &ids, 4), [120, 8, 0]);
    director.set(&mut world, ids[2], token(256, 250));
    world.until(ms(100), "it wakes", |world| world.seen(viewer, ids[2]) == Some(token(256, 250).into()));
    world.assert_faithful();
}

#[test]
fn a_tight_budget_favours_the_near_the_faced_and_the_weighty_and_starves_nothing() {
    let mut world = world(1, |settings| settings.detail = Detail::Full);
    world.network().set_conditions(link(30, 0.0));
    let config = Config { rates: Rates { bytes_per_s: 3_000, ..RATES }, ..Config::default() };
    let (mut director, viewer) = (Director::new(&mut world), world.join_as(1, "250 250", config));
    let at = |x, heavy| Entity::from(Token { heavy, ..restless(x) });
    let ids = director.spawn_all(&mut world, [at(255, false), at(295, false), at(205, false), at(205, true)]);
    let crowd = director.spawn_all(&mut world, (0..180).map(|number| at(205 + number / 2, false)));
    world.run_for(ms(4_000));

    let before = world.player(viewer).client.stats().bytes_in;
    let counts = updates(&mut world, viewer, &[ids, crowd].concat(), 8);
    let [near, far, behind, heavy] = counts[..4] else { panic!() };
    assert!(near > far && far > behind && heavy > 2 * behind, "{:?}", &counts[..4]);
    assert!(counts.iter().all(|&count| count >= 4), "{counts:?}");
    let stats = world.player(viewer).client.stats();
    // An eighth of a snapshot's 200 bytes may have been carried over.
    assert!((20_000..=24_025).contains(&(stats.bytes_in - before)) && stats.choke > 0.9, "{stats:?}");
    world.assert_faithful();
}

#[test]
fn a_late_joiner_has_not_been_waiting_since_the_start() {
    let mut world = world(1, |settings| settings.detail = Detail::Rings);
    Director::new(&mut world).spawn_all(&mut world, [260, 285, 305].map(|x| restless(x).into()));
    world.run_for(ms(3_000));
    world.enter(1, "250 245");
    world.run_for(ms(500));
    assert!(world.max_update_age() < ms(200), "{:?}", world.max_update_age());
}

#[test]
fn a_resting_entity_that_comes_into_a_finer_ring_has_not_been_waiting() {
    let mut world = world(1, |settings| settings.detail = Detail::Rings);
    let (mut director, viewer) = (Director::new(&mut world), world.enter(1, "250 250"));
    director.spawn(&mut world, token(305, 250));
    world.run_for(ms(5_000));
    world.player(viewer).hold(Input { speed: 20, ..Input::default() });
    world.run_for(ms(2_000));
    assert!(world.max_update_age() < ms(200), "{:?}", world.max_update_age());
}
