//! `drawn_error_p99` is small when clients get every update, and large when the server withholds them.

use tickmesh::{Bounds, Detail, Settings};
use tickmesh_arena::Arena;
use tickmesh_sim::Fixed;

use crate::rig::{RATES, genesis, link, ms, simulation};

fn drawn_error(workload: &str, update_hz: u16, loss: f64, adjust: impl FnOnce(&mut Settings)) -> f64 {
    let mut world = simulation::<Arena>(&genesis(workload, 200, 1), 2, adjust);
    world.network().set_conditions(link(50, loss));
    world.start_bots(200, tickmesh::client::Rates { update_hz, ..RATES });
    world.run_for(ms(2_000));
    assert_eq!(world.drawn_error_p99(), None);
    world.measure_drawn_error();
    world.run_for(ms(3_000));
    world.drawn_error_p99().unwrap()
}

#[test]
fn with_an_exact_update_in_every_tick_it_is_the_quantisation_error() {
    // Half a step of 1/64 m on two axes, at 25 m. A heading comes as an input, which is already quantised.
    let quantisation = f64::hypot(0.5 / 64.0, 0.5 / 64.0) / 25.0;
    let error = drawn_error("people", 60, 0.0, |settings| settings.detail = Detail::Full);
    assert!((quantisation / 2.0..quantisation * 2.0).contains(&error), "{error} against {quantisation}");
}

#[test]
fn people_keep_the_limit_at_the_default_rate_and_one_percent_loss() {
    let error = drawn_error("people", 30, 0.01, |_| {});
    assert!(error <= 0.004, "{error}");
}

#[test]
fn withheld_updates_take_it_well_over_the_limit() {
    let error =
        drawn_error("people", 30, 0.0, |settings| settings.rates.update_hz = Bounds { min: 5, max: 5 });
    assert!((0.012..1.0).contains(&error), "{error}");
}

#[test]
fn an_entity_that_is_not_drawn_counts_as_one() {
    let error = drawn_error("field", 30, 0.0, |settings| settings.views.radius = Fixed::int(60));
    assert_eq!(error, 1.0);
}
