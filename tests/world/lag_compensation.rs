//! A shot is judged in the world that its shooter saw.

use tickmesh::client::Config;
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Angle, State};

use crate::probe::{Entity, Input};
use crate::rig::{Rig, World, genesis, link, ms, simulation};

/// The share of shots that hit a target which runs across the line of fire, around (`x`, `y`), from 25 m west.
fn hit_rate(
    max_rewind_ms: u16,
    (x, y): (i32, i32),
    config: Config,
    max_interpolation_ms: u32,
) -> (f64, World) {
    let genesis = Genesis { max_rewind_ms, ..genesis("still", 2, 1) };
    let mut world: World = simulation(&genesis, 4, |settings| {
        (settings.rebalance, settings.max_interpolation_ms) = (false, max_interpolation_ms)
    });
    world.network().set_conditions(link(40, 0.0));
    let (shooter, target) =
        (world.join_as(1, &format!("{} {y}", x - 25), config), world.join(2, &format!("{x} {y}")));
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
fn a_client_cannot_claim_more_delay_than_it_has_or_than_the_server_allows() {
    let laggard = Config { interpolation: ms(600), ..Config::default() };
    assert!(hit_rate(1_000, (100, 100), laggard, 1_000).0 >= 0.99);
    for (max_rewind_ms, max_interpolation_ms) in [(1_000, 200), (250, 1_000)] {
        let (rate, world) = hit_rate(max_rewind_ms, (100, 100), laggard, max_interpolation_ms);
        assert!(rate < 0.1 && world.totals().counters.rewinds_clamped > 1_000, "{rate}");
    }
}
