//! Others move smoothly, and are drawn where they were.

use tickmesh::client::{Config, Interpolation};
use tickmesh::network::{Conditions, Direction};
use tickmesh::{Detail, Simulation};
use tickmesh_aoi::as_seen;
use tickmesh_arena::Arena;
use tickmesh_sim::{Angle, Fixed, State, Vec3};

use crate::film::Film;
use crate::probe::{Entity, Input, Message, Token};
use crate::rig::{Director, Rig, World, connect_bot, genesis, link, ms, simulation, token, world};

const BOTS: usize = 20;
const EAST: Vec3 = Vec3::new(Fixed::ratio(1, 10), Fixed::ZERO, Fixed::ZERO);

fn config(interpolation_mode: Interpolation, delay_ms: u64) -> Config {
    Config { interpolation_mode, interpolation: ms(delay_ms), audit: true, ..Config::default() }
}

/// Player 0 watches bots, who are on perfect links, in a `field` that it sees all of. A server that
/// `slows_down`, as it does by default, answers congestion with 10 snapshots a second.
fn field(config: Config, conditions: Conditions, slows_down: bool) -> Simulation<Arena> {
    let mut world = simulation::<Arena>(&genesis("field", 10, 1), 4, |settings| {
        settings.max_clients = 100;
        settings.rates.congested_update_hz.take_if(|_| !slows_down);
    });
    world.set_step(ms(2));
    world.connect(0, b"", config);
    [Direction::Up, Direction::Down].into_iter().for_each(|way| world.impair(0, way, Some(conditions)));
    for client_id in 1..=BOTS as u64 {
        connect_bot(&mut world, client_id, Config { decode: false, ..Config::default() });
    }
    world.run_for(ms(6_000));
    world
}

/// Player 0 stands at (100, 100), 30 ms from the server.
fn stage(config: Config, detail: Detail) -> (World, Director) {
    let mut world = world(1, |settings| settings.detail = detail);
    world.network().set_conditions(link(30, 0.0));
    world.join_as(1, "100 100", config);
    let director = Director::new(&mut world);
    (world, director)
}

#[test]
fn at_20_percent_loss_and_40_ms_of_jitter_others_move_smoothly_and_end_where_the_server_has_them() {
    // In metres: the error and the jerk of 99 frames in 100, and of the worst. A frame's walk is 0.083 m.
    let cases = [
        (Interpolation::Fixed, [0.1, 0.05], [1.0, 0.25]),
        (Interpolation::Adaptive, [0.1, 0.05], [1.0, 0.25]),
    ];
    for (mode, usual, worst) in cases {
        let mut world = field(config(mode, 100), Conditions { jitter: ms(40), ..link(40, 0.2) }, true);
        let mut film = Film::of(0);
        film.shoot(&mut world, ms(60_000));
        let spreads = [film.errors(), film.jerks()];
        let figures = [0.5, 0.99, 1.0].map(|share| spreads.each_ref().map(|spread| spread.quantile(share)));
        println!("{mode:?}: error and jerk at the median, 99% and the worst: {figures:.3?}");
        assert!((0..2).all(|it| figures[1][it] < usual[it] && figures[2][it] < worst[it]));
        assert!(film.always_shows(BOTS) && film.frames.is_sorted_by_key(|(time, _)| *time));

        (1..=BOTS).for_each(|player| world.player(player).hold(Default::default()));
        let (_, last) = film.shoot(&mut world, ms(2_000)).frames.last().unwrap();
        assert!(last.iter().all(|(id, drawn)| *drawn == as_seen(world.entity(*id).unwrap(), 6)));
        let (now, avatar) = (world.now(), world.id(0));
        assert_eq!(world.player(0).client.avatar(now).unwrap().position(), Some(world.position(avatar)));
        world.assert_faithful();
    }
}

#[test]
fn with_no_delay_dead_reckoning_keeps_others_close_and_smooth() {
    let mut world = field(config(Interpolation::Fixed, 0), link(40, 0.0), true);
    let mut film = Film::of(0);
    film.shoot(&mut world, ms(10_000));
    let (errors, steps) = (film.errors(), film.steps());
    println!("errors {:.3} and {:.3}, steps {:.3}", errors.quantile(0.5), errors.max(), steps.max());
    assert!(errors.quantile(0.5) < 0.02 && errors.max() < 0.4 && steps.max() < 0.16);
}

#[test]
fn an_adaptive_delay_follows_the_link_without_a_jump() {
    let mut world = field(config(Interpolation::Adaptive, 100), link(40, 0.0), false);
    let mut film = Film::of(0);
    let links = [
        (link(40, 0.0), 33..45),
        (Conditions { jitter: ms(60), ..link(40, 0.0) }, 60..80),
        (link(40, 0.1), 66..110),
        (link(40, 0.5), 160..201),
    ];
    for (conditions, delay_ms) in links {
        world.impair(0, Direction::Down, Some(conditions));
        film.shoot(&mut world, ms(10_000));
        let now = world.now();
        let delay = world.player(0).client.interpolation(now).as_millis();
        assert!(delay_ms.contains(&delay), "{delay} ms under {conditions:?}");
    }
    // A frame is 256 steps of view time.
    assert!(film.frames.windows(2).all(|pair| (215..280).contains(&(pair[1].0.0 - pair[0].0.0))));
}

#[test]
fn interpolation_can_be_switched_in_play() {
    let mut world = field(Config::default(), link(40, 0.0), true);
    let mut film = |mode, delay_ms| {
        let (now, mut film) = (world.now(), Film::of(0));
        film.shoot(&mut world, ms(17));
        world.player(0).client.set_interpolation(now + ms(17), mode, ms(delay_ms));
        film.shoot(&mut world, ms(2_000));
        (film.steps(), world.player(0).client.interpolation(now))
    };
    let (steps, delay) = film(Interpolation::Fixed, 5_000);
    assert!(delay == ms(200) && steps.max() < 0.17, "a new delay is held to the most, and eased into");
    let (steps, _) = film(Interpolation::Off, 100);
    assert!(steps.quantile(0.4) == 0.0 && steps.quantile(0.7) > 0.15, "off, others move once a snapshot");
    let (steps, _) = film(Interpolation::Fixed, 100);
    assert!(steps.quantile(0.05) > 0.06 && steps.quantile(0.95) < 0.1);
}

#[test]
fn dead_reckoning_stops_at_its_bound_and_nothing_pops_when_snapshots_return() {
    let (mut world, mut director) = stage(Config::default(), Detail::Full);
    director.spawn(&mut world, Token { stride: EAST, ..token(80, 100) });
    world.run_for(ms(1_000));
    world.impair(0, Direction::Down, Some(link(30, 1.0)));
    let mut film = Film::of(0);
    film.shoot(&mut world, ms(1_000));
    let known = world.player(0).client.mirror().unwrap().entities().next().unwrap().state().position();
    let drawn = film.frames.last().unwrap().1.values().next().unwrap().position();
    let beyond = (drawn.unwrap().x - known.unwrap().x).to_f64();
    assert!((1.45..1.55).contains(&beyond), "250 ms at 6 m/s, not {beyond} m");

    world.impair(0, Direction::Down, None);
    film.shoot(&mut world, ms(1_000));
    assert!(film.errors().max() > 3.0 && film.steps().max() < 0.3, "{}", film.steps().max());
    assert!(Film::of(0).shoot(&mut world, ms(1_000)).errors().max() < 0.02);
}

#[test]
fn nothing_pops_when_a_stalled_server_goes_on() {
    let (mut world, mut director) = stage(Config::default(), Detail::Full);
    director.spawn(&mut world, Token { stride: EAST, ..token(80, 100) });
    world.run_for(ms(1_000));
    world.stall_server(ms(2_000));
    let mut film = Film::of(0);
    film.shoot(&mut world, ms(1_000));
    assert!(film.always_shows(1) && film.steps().max() < 0.3, "{}", film.steps().max());
}

#[test]
fn an_entity_on_the_slowest_ring_glides_between_its_two_updates_a_second() {
    let mut world = world(1, |settings| {
        settings.detail = Detail::Rings;
        settings.views.rings.iter_mut().rev().skip(1).for_each(|ring| ring.within_percent /= 10);
    });
    world.network().set_conditions(link(30, 0.0));
    let (viewer, mut director) = (world.enter(1, "100 100"), Director::new(&mut world));
    let id = director.spawn(&mut world, Token { stride: EAST, ..token(60, 130) });
    world.run_for(ms(1_500));
    let (mut film, mut updates) = (Film::of(viewer), std::collections::BTreeSet::new());
    for _ in 0..50 {
        film.shoot(&mut world, ms(100));
        updates.extend(world.player(viewer).client.mirror().unwrap().entities().map(|track| track.tick()));
    }
    assert!((9..=12).contains(&updates.len()), "{} updates", updates.len());
    let steps = film.steps();
    assert!(steps.quantile(0.0) > 0.07 && steps.max() < 0.13, "{} to {}", steps.quantile(0.0), steps.max());

    let position = world.position(id);
    director.set(&mut world, id, Token { position, stride: EAST * Fixed::int(-1), ..Token::default() });
    film.shoot(&mut world, ms(3_000));
    assert!(film.always_shows(1) && film.steps().max() < 0.4, "{}", film.steps().max());
}

#[test]
fn an_angle_turns_the_short_way_through_zero() {
    for delay_ms in [100, 0] {
        let (mut world, _) = stage(config(Interpolation::Fixed, delay_ms), Detail::Full);
        let (turner, mut heading) = (world.enter(2, "110 100"), Angle::ZERO);
        world.player(turner).steer(move |_, _| {
            heading += Angle::degrees(6);
            Input { heading, speed: 1, shoot: false }
        });
        world.run_for(ms(1_000));
        let mut film = Film::of(0);
        let yaws =
            film.shoot(&mut world, ms(3_000)).frames.iter().map(|(_, drawn)| match drawn.values().next() {
                Some(Entity::Body(body)) => body.yaw,
                other => panic!("{other:?} is drawn"),
            });
        let turns: Vec<_> =
            yaws.collect::<Vec<_>>().windows(2).map(|pair| (pair[1] - pair[0]).raw() / 182).collect();
        assert!(turns.iter().all(|degrees| (4..=7).contains(degrees)), "{turns:?} at {delay_ms} ms");
    }
}

#[test]
fn a_teleport_is_never_drawn_as_a_journey() {
    for (delay_ms, loss) in [(100, 0.0), (100, 0.3), (0, 0.3)] {
        let (mut world, _) = stage(config(Interpolation::Fixed, delay_ms), Detail::Full);
        let (jumper, mut film) = (world.enter(2, "110 100"), Film::of(0));
        world.run_for(ms(500));
        world.impair(0, Direction::Down, Some(Conditions { jitter: ms(40), ..link(30, loss) }));
        // Some come so fast that two lie within the interpolation delay.
        for round in 0..80 {
            world.send(jumper, Message::Teleport(Vec3::int(110 + round % 3 * 9, 100, 0)));
            film.shoot(&mut world, ms(50 + round as u64 % 4 * 100));
        }
        let places =
            film.frames.iter().flat_map(|(_, drawn)| drawn.values()).map(|it| it.position().unwrap().x);
        let places: std::collections::BTreeSet<_> = places.collect();
        assert!(places.iter().copied().eq([110, 119, 128].map(Fixed::int)), "{places:?}");
    }
}

#[test]
fn an_entity_that_wakes_sets_off_when_it_did_on_the_server() {
    for interval_ms in [0, 90] {
        let (mut world, mut director) = stage(config(Interpolation::Fixed, 150), Detail::Full);
        let asleep = Token { interval_ms, ..token(90, 100) };
        let id = director.spawn(&mut world, asleep.clone());
        world.run_for(ms(5_000));
        world.send(
            1,
            Message::Change(id, crate::probe::Effect::Become(Token { stride: EAST, ..asleep }.into())),
        );
        let mut film = Film::of(0);
        film.shoot(&mut world, ms(1_500));
        assert!(film.steps().quantile(0.5) > 0.09 && film.errors().max() < 0.03, "{}", film.errors().max());
    }
}
