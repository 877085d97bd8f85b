//! Updates that are sent only when the eye could tell: what they cost, what stays exact, and shots at any distance.

use tickmesh::Detail;
use tickmesh::client::Config;
use tickmesh_aoi::as_seen;
use tickmesh_arena::Arena;
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Angle, Fixed, Random, State, Vec3};

use crate::film::Film;
use crate::probe::{Body, Entity, Input, Token};
use crate::rig::{Director, RATES, Rig, World, genesis, link, ms, simulation, token, world};

/// The bytes a second for each client, and the drawn error.
fn people(latency_ms: u64, loss: f64) -> (u64, f64) {
    let mut world = simulation::<Arena>(&genesis("people", 1_000, 1), 2, |_| {});
    world.network().set_conditions(link(latency_ms, loss));
    world.start_bots(1_000, RATES);
    world.run_for(ms(4_000));
    let before = world.tally();
    world.measure_drawn_error();
    world.run_for(ms(4_000));
    world.assert_faithful();
    ((world.tally().bytes_in - before.bytes_in) / 4_000, world.drawn_error_p99().unwrap())
}

#[test]
fn people_take_at_most_5_000_bytes_a_second_within_the_tolerance() {
    let (bytes, error) = people(50, 0.01);
    assert!(bytes <= 5_000 && error <= 0.004, "{bytes} bytes a second, with an error of {error}");
}

#[test]
fn on_a_long_and_lossy_link_people_are_decoded_rightly() {
    let (bytes, error) = people(125, 0.05);
    assert!(bytes <= 6_500 && error <= 0.03, "{bytes} bytes a second, with an error of {error}");
}

/// The worst drawn error, in metres, of a token at 40 m that wobbles by 3 cm.
fn wobble_error(workload: &str) -> f64 {
    let mut world: World = simulation(&genesis(workload, 4, 1), 1, |_| {});
    let config = Config {
        rates: tickmesh::client::Rates { update_hz: 60, ..RATES },
        audit: true,
        ..Config::default()
    };
    let (viewer, mut director) = (world.join_as(1, "250 250", config), Director::new(&mut world));
    let stride = Vec3::new(Fixed::ratio(3, 100), Fixed::ZERO, Fixed::ZERO);
    director.spawn(&mut world, Token { stride, wobbles: true, ..token(290, 250) });
    world.run_for(ms(1_000));
    let error = Film::of(viewer).shoot(&mut world, ms(2_000)).errors().max();
    world.assert_faithful();
    error
}

#[test]
fn a_class_can_be_exact_where_others_have_a_tolerance() {
    let [exact, usual] = ["exact", "still"].map(wobble_error);
    assert!(exact < 0.01 && (0.02..0.16).contains(&usual), "{exact} and {usual} m");
}

#[test]
fn a_discrete_change_and_the_last_place_arrive_in_every_ring_under_loss() {
    let mut world = world(1, |settings| {
        settings.detail = Detail::Rings;
        settings.views.rings[2].within_percent = 85;
        settings.rates.congested_update_hz = None;
    });
    world.network().set_conditions(link(40, 0.3));
    let (viewer, mut director, mut random) =
        (world.enter(1, "250 250"), Director::new(&mut world), Random::new(1));
    let places = [260, 285, 297, 306];
    let ids = director.spawn_all(&mut world, places.map(|x| token(x, 250).into()));
    for value in 1..=20 {
        for (&id, x) in ids.iter().zip(places) {
            // Too small a move for any tolerance to notice.
            let position = Vec3::int(x, 250, 0) + random.angle().direction() * Fixed::ratio(3, 100);
            director.set(&mut world, id, Token { position, value: value / 2, ..Token::default() });
        }
        let agrees = |world: &mut World| {
            ids.iter().all(|&id| world.seen(viewer, id) == world.entity(id).map(|it| as_seen(it, 6)))
        };
        world.until(ms(8_000), "the client has every token exactly", agrees);
    }
    world.assert_faithful();
}

#[test]
fn a_check_finds_a_wrong_place_of_an_entity_that_is_renewed_in_every_tick() {
    let mut world = world(1, |_| {});
    world.network().set_conditions(link(40, 0.0));
    let (viewer, mut director) = (world.join_as(1, "250 250", Config::default()), Director::new(&mut world));
    let id = director.spawn(
        &mut world,
        Token {
            stride: Vec3::new(Fixed::ratio(1, 10), Fixed::ZERO, Fixed::ZERO),
            wobbles: true,
            ..token(260, 250)
        },
    );
    world.run_for(ms(2_000));
    // A short code has only the low bits of a position, so none mends this.
    world.player(viewer).client.corrupt(id, |it| it.position_mut().unwrap().y += Fixed::int(16));
    world.until(ms(2_000), "the desync is noticed", |world| world.totals().counters.desyncs == 1);
    let is_right = |it: Entity| it.position().unwrap().y == Fixed::int(250);
    world.until(ms(500), "the view is mended", |world| world.seen(viewer, id).is_some_and(is_right));
}

#[test]
fn nothing_is_decoded_wrongly_however_fast_it_goes_and_turns() {
    let mut world = world(1, |settings| settings.rates.congested_update_hz = None);
    world.network().set_conditions(link(100, 0.2));
    let (_, mut director, mut random) =
        (world.enter(1, "250 250"), Director::new(&mut world), Random::new(1));
    let id = director.spawn(&mut world, token(250, 250));
    for round in 0..600 {
        let (position, speed) = (world.position(id), Fixed::ratio(1 << (round / 100), 16));
        let heading = Angle::toward(Fixed::int(250) - position.x, Fixed::int(250) - position.y)
            + Angle::degrees(random.below(120) as i32 - 60);
        world.edit(id, |it| {
            *it = Token { position, stride: heading.direction() * speed, ..Token::default() }.into()
        });
        world.run_ticks(1 + u64::from(random.below(12)));
    }
    world.assert_faithful();
}

/// Of 200 shots at someone who starts, stops and turns several times a second, `metres` away, those that hit.
fn hits_at(metres: i32, detail: Detail) -> u32 {
    let mut world: World =
        simulation(&Genesis { max_rewind_ms: 500, ..genesis("wide", 2, 1) }, 1, |settings| {
            settings.detail = detail;
            // As in a crowd, all but the nearest are in the far tier.
            let inner = settings.views.rings.iter_mut().take(3).filter(|_| detail == Detail::Rings);
            inner.for_each(|ring| ring.within_percent /= 10);
        });
    world.network().set_conditions(link(50, 0.01));
    let (shooter, target) = (world.enter(1, &format!("{} 250", 300 - metres)), world.enter(2, "300 250"));
    let (mut random, mut input) = (Random::new(1), Input::default());
    world.player(target).steer(move |client, _| {
        let home = Vec3::int(300, 250, 0) - client.predicted().and_then(State::position).unwrap();
        if home.length() > Fixed::int(3) {
            input = Input { heading: Angle::toward(home.x, home.y), speed: 6, shoot: false };
        } else if random.one_in(15) {
            input = Input { heading: random.angle(), speed: 3 * random.below(3) as u8, shoot: false };
        }
        input.clone()
    });
    world.run_for(ms(1_000));
    let mut ticks = 0;
    world.player(shooter).steer(move |client, now| {
        let (_, drawn) = client.entities(now).next().expect("the target is in view");
        let way = drawn.position().unwrap() - client.predicted().and_then(State::position).unwrap();
        ticks += 1;
        Input { heading: Angle::toward(way.x, way.y), speed: 0, shoot: ticks % 31 == 0 }
    });
    let shooter = world.id(shooter);
    world.until(ms(200_000), "200 shots", |world| world.get::<Body>(shooter).unwrap().shots == 200);
    world.get::<Body>(shooter).unwrap().hits
}

#[test]
fn well_aimed_shots_hit_at_every_distance_also_in_the_far_tier() {
    for (metres, detail) in [20, 50, 95].into_iter().flat_map(|it| [(it, Detail::Auto), (it, Detail::Rings)])
    {
        let hits = hits_at(metres, detail);
        println!("{hits} of 200 at {metres} m, {detail:?}");
        assert!(hits >= 198, "{hits} of 200 at {metres} m, {detail:?}");
    }
}
