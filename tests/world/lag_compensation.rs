//! A shot is judged in the world that its shooter saw.

use tickmesh::Settings;
use tickmesh::client::{Config, Interpolation, Notice, Rates};
use tickmesh_arena::{Arena, Event, Fire};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Angle, Fixed, State, Vec3};

use crate::probe::{Entity, Input};
use crate::rig::{RATES, Rig, World, connect_bot, genesis, link, ms, simulation};

/// The share of shots that hit a target which runs across the line of fire, around (`x`, `y`), from 25 m west.
fn hit_rate(
    max_rewind_ms: u16,
    place: (i32, i32),
    config: Config,
    max_interpolation_ms: u32,
) -> (f64, World) {
    hit_rate_at(80, max_rewind_ms, place, config, max_interpolation_ms)
}

fn hit_rate_at(
    ping_ms: u64,
    max_rewind_ms: u16,
    (x, y): (i32, i32),
    config: Config,
    max_interpolation_ms: u32,
) -> (f64, World) {
    let genesis = Genesis { max_rewind_ms, ..genesis("still", 2, 1) };
    let mut world: World = simulation(&genesis, 4, |settings| {
        (settings.rebalance, settings.max_interpolation_ms) = (false, max_interpolation_ms)
    });
    world.network().set_conditions(link(ping_ms / 2, 0.0));
    let (shooter, target) =
        (world.join_as(1, &format!("{} {y}", x - 25), config), world.enter(2, &format!("{x} {y}")));
    let mut heading = Angle::degrees(90);
    world.player(target).steer(move |client, _| {
        let offset = client.predicted().and_then(State::position).unwrap().y.floor() - y;
        heading = if offset.abs() > 8 { Angle::degrees(-90 * offset.signum()) } else { heading };
        Input { heading, speed: 7, shoot: false }
    });
    world.run_for(ms(3_000));
    world.player(shooter).steer(|client, now| {
        let (_, seen) = client.entities(now).next().unwrap();
        let offset = seen.position().unwrap() - client.predicted().and_then(State::position).unwrap();
        Input { heading: Angle::toward(offset.x, offset.y), speed: 0, shoot: true }
    });
    world.run_for(ms(20_000));
    let avatar = world.id(shooter);
    let Some(Entity::Body(body)) = world.entity(avatar) else { panic!() };
    assert!(body.shots > 1_000);
    (f64::from(body.hits) / f64::from(body.shots), world)
}

#[test]
fn at_180_ms_of_delay_aimed_shots_hit_with_compensation_and_miss_without_on_and_off_borders() {
    // An 80 ms round trip, and the default 100 ms of interpolation.
    for (place, is_border) in [((100, 100), false), ((270, 256), true)] {
        let (with, world) = hit_rate(250, place, Config::default(), 200);
        let (without, _) = hit_rate(0, place, Config::default(), 200);
        println!("at {place:?}: {with:.3} with compensation, {without:.3} without");
        assert!(with >= 0.99 && without < 0.1);
        assert_eq!(world.totals().counters.session_handoffs > 8, is_border);
    }
}

#[test]
fn by_default_every_perfect_shot_hits_up_to_a_ping_of_250_ms() {
    for (ping_ms, place) in [(110, (100, 100)), (150, (100, 100)), (250, (100, 100)), (250, (270, 256))] {
        let (rate, world) =
            hit_rate_at(ping_ms, Settings::DEFAULT_MAX_REWIND_MS, place, Config::default(), 200);
        assert_eq!((rate, world.totals().counters.rewinds_clamped), (1.0, 0), "at {ping_ms} ms, {place:?}");
    }
}

#[test]
fn a_client_cannot_claim_more_delay_than_it_has_or_than_the_server_allows() {
    let laggard = Config { interpolation: ms(600), ..Config::default() };
    assert!(hit_rate(1_000, (100, 100), laggard, 1_000).0 >= 0.99);
    for (max_rewind_ms, max_interpolation_ms) in [(1_000, 200), (250, 1_000)] {
        let (rate, world) = hit_rate(max_rewind_ms, (100, 100), laggard, max_interpolation_ms);
        assert!(rate < 0.1 && world.totals().counters.rewinds_clamped > 1_000, "{rate}");
    }
}

#[test]
fn shots_hit_whatever_the_interpolation_even_where_it_has_grown_past_its_setting() {
    let slow = Rates { update_hz: 10, ..RATES };
    let adaptive =
        Config { interpolation_mode: Interpolation::Adaptive, interpolation: ms(0), ..Config::default() };
    let configs = [
        (Config { interpolation_mode: Interpolation::Off, ..Config::default() }, 0..1),
        (Config { interpolation: ms(0), ..Config::default() }, 0..1),
        (adaptive, 33..45),
        (Config { rates: slow, ..adaptive }, 100..112),
    ];
    for (config, delay_ms) in configs {
        let (rate, mut world) = hit_rate(300, (100, 100), config, 200);
        let now = world.now();
        let delay = world.player(0).client.interpolation(now).as_millis();
        assert!(rate >= 0.98 && delay_ms.contains(&delay), "{rate} at {delay} ms with {config:?}");
    }
}

#[test]
fn a_tracer_shows_that_the_server_had_the_hitbox_where_the_shooter_drew_it() {
    let mut world = simulation::<Arena>(&genesis("field", 8, 1), 4, |_| {});
    world.network().set_conditions(link(40, 0.0));
    let (shooter, target) = (world.enter(1, ""), connect_bot(&mut world, 2, Config::default()));
    world.run_for(ms(3_000));
    let (target, mut answers) = (world.id(target), 0);
    for _ in 0..40 {
        let (seen, taken) = std::sync::mpsc::sync_channel(1);
        let mut has_fired = false;
        world.player(shooter).steer(move |client, now| {
            let drawn = client.entities(now).find_map(|(_, entity)| entity.position()).unwrap();
            let way = drawn - client.predicted().and_then(State::position).unwrap();
            // A near miss, so that the target lives.
            let aside = (Angle::toward(way.x, way.y) + Angle::degrees(90)).direction();
            let (heading, fires) =
                (Angle::toward(way.x + aside.x, way.y + aside.y), !std::mem::replace(&mut has_fired, true));
            let fire = if fires && seen.send(drawn).is_ok() { Fire::Tracer } else { Fire::None };
            tickmesh_arena::Input { heading, fire, ..Default::default() }
        });
        world.run_for(ms(400));
        let drawn = taken.recv().unwrap();
        for notice in world.notices(shooter) {
            let Notice::Event(_, Event::Rewound { target: id, position }) = notice else { continue };
            assert!(id == target && drawn.is_within(Fixed::ratio(1, 10), Vec3 { z: drawn.z, ..position }));
            answers += 1;
        }
    }
    assert_eq!(answers, 40);
}
