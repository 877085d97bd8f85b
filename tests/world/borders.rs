//! Borders are invisible.

#[path = "../../games/market/tests/books/mod.rs"]
mod books;

use tickmesh_market::Market;
use tickmesh_sim::{Angle, State};

use crate::probe::{Entity, Input, Message, To};
use crate::rig::{RATES, Rig, genesis, link, ms, numbers, simulation, world};

#[test]
fn an_avatar_that_runs_to_and_fro_over_a_border_has_one_owner_and_gets_each_effect_and_message_once() {
    let mut world = world(4, |_| {});
    world.network().set_conditions(link(30, 0.1));
    let (runner, west, east) =
        (world.enter(1, "256 100"), world.enter(2, "230 100"), world.enter(3, "282 100"));
    let ids = [runner, west, east].map(|player| world.id(player));
    let mut heading = Angle::ZERO;
    world.player(runner).steer(move |client, _| {
        let x = client.predicted().and_then(State::position).unwrap().x.floor();
        heading = if x > 260 {
            Angle::degrees(180)
        } else if x < 251 {
            Angle::ZERO
        } else {
            heading
        };
        Input { heading, speed: 30, shoot: true }
    });
    world.player(west).hold(Input { heading: Angle::ZERO, speed: 0, shoot: true });
    world.player(east).hold(Input { heading: Angle::degrees(180), speed: 0, shoot: true });

    let mut heard = [Vec::new(), Vec::new()];
    for number in 0..1_400 {
        if number < 1_200 {
            world.send(runner, Message::Say(To::Player(ids[2]), number));
            world.send(west, Message::Say(To::Player(ids[0]), number));
        } else {
            [runner, west, east].into_iter().for_each(|player| world.player(player).hold(Input::default()));
        }
        world.run_ticks(1);
        assert_eq!(world.entities().filter(|(_, record)| record.id == ids[0]).count(), 1);
        heard[0].extend(numbers(world.notices(runner)));
        heard[1].extend(numbers(world.notices(east)));
    }
    assert!(heard.iter().all(|heard| heard.iter().copied().eq(0..1_200)));
    let bodies =
        ids.map(|id| if let Some(Entity::Body(body)) = world.entity(id) { body.clone() } else { panic!() });
    let [runner, west, east] = &bodies;
    assert!(runner.hits > 1_000 && runner.wounds > 2_000, "{runner:?}");
    assert_eq!((runner.wounds, runner.hits), (west.hits + east.hits, west.wounds + east.wounds));
    assert!(world.totals().counters.session_handoffs > 40);
    world.assert_faithful();
}

#[test]
fn an_entity_is_drawn_without_a_flicker_or_a_jump_while_it_and_its_viewer_cross_borders() {
    let mut world = world(4, |_| {});
    world.network().set_conditions(link(75, 0.0));
    let (viewer, runner) = (world.enter(1, "240 236"), world.enter(2, "236 246"));
    [viewer, runner].into_iter().for_each(|player| {
        world.player(player).hold(Input { heading: Angle::degrees(45), speed: 6, shoot: false })
    });
    world.run_for(ms(1_000));
    let mut last = None;
    for _ in 0..360 {
        world.run_ticks(1);
        let now = world.now();
        let drawn: Vec<_> =
            world.player(viewer).client.entities(now).map(|(_, entity)| entity.position().unwrap()).collect();
        let [position] = drawn[..] else { panic!("{} entities are drawn", drawn.len()) };
        let step = last.replace(position).map_or(0.1, |last| position.distance(last).to_f64());
        assert!((0.07..0.13).contains(&step), "a step of {step} m in one frame");
    }
    assert!(world.totals().counters.session_handoffs >= 4);
}

#[test]
fn trades_under_loss_and_handoffs_conserve_every_item() {
    for seed in 0..3 {
        let mut world = simulation::<Market>(&genesis("default", 40, seed), 7, |_| {});
        world.network().set_conditions(link(40, 0.1));
        world.start_bots(40, RATES);
        let mut books = books::Books::default();
        for _ in 0..1_200 {
            world.run_ticks(1);
            books.check(world.entities().map(|(_, record)| record), world.pending_effects());
        }
        assert!(books.trades > 10 && world.totals().counters.session_handoffs > 40, "{}", books.trades);
        world.assert_faithful();
    }
}
