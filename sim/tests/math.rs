//! Fixed-point arithmetic against `f64`.

use std::f64::consts::TAU;

use proptest::prelude::*;
use tickmesh_sim::{Aabb, Angle, Fixed, Random, Ray, Vec3};

const STEP: f64 = 1.0 / 65_536.0;

/// Of every magnitude, the extremes included.
fn fixed() -> impl Strategy<Value = Fixed> {
    let scaled = (any::<i32>(), 0..32).prop_map(|(raw, shift)| raw >> shift);
    prop_oneof![9 => scaled, 1 => prop::sample::select(&[i32::MIN, 0, i32::MAX][..])]
        .prop_map(Fixed::from_raw)
}

fn point(limit: i32) -> impl Strategy<Value = Vec3> {
    prop::array::uniform3((-limit << 16..limit << 16).prop_map(Fixed::from_raw)).prop_map(Vec3::from)
}

fn is_near(found: Fixed, exact: f64) -> bool {
    (found.to_f64() - exact.clamp(-32_768.0, Fixed::MAX.to_f64())).abs() <= STEP
}

/// Where `ray` enters the box that is `margin` larger than `solid`, if it is `margin` longer too.
fn exact_hit(solid: &Aabb, ray: &Ray, margin: f64) -> Option<f64> {
    let (mut enter, mut leave) = (0.0_f64, ray.length.to_f64() + margin);
    for axis in 0..3 {
        let [min, max, origin, step] =
            [solid.min, solid.max, ray.origin, ray.direction].map(|vector| vector.axes()[axis].to_f64());
        let [first, second] = [min - margin, max + margin].map(|side| (side - origin) / step);
        (enter, leave) = (enter.max(first.min(second)), leave.min(first.max(second)));
    }
    (enter <= leave).then_some(enter)
}

#[test]
fn every_sine_and_cosine_is_within_two_steps() {
    for angle in (0..=u16::MAX).map(Angle::from_raw) {
        let (sin, cos) = (f64::from(angle.raw()) * STEP * TAU).sin_cos();
        assert!((angle.sin().to_f64() - sin).abs() <= 2.0 * STEP, "sin {angle:?}");
        assert!((angle.cos().to_f64() - cos).abs() <= 2.0 * STEP, "cos {angle:?}");
    }
}

#[test]
fn the_axes_are_exact() {
    for (degrees, x, y) in [(0, 1, 0), (90, 0, 1), (180, -1, 0), (-90, 0, -1)] {
        assert_eq!(Angle::degrees(degrees).direction(), Vec3::int(x, y, 0));
        assert_eq!(Angle::toward(Fixed::int(x), Fixed::int(y)), Angle::degrees(degrees));
    }
}

#[test]
fn angles_blend_the_short_way_round() {
    assert_eq!(Angle::degrees(315).lerp(Angle::degrees(45), Fixed::ratio(1, 2)), Angle::ZERO);
}

#[test]
fn random_numbers_are_splitmix64_for_ever() {
    let mut random = Random::new(0);
    assert_eq!([random.bits(), random.bits()], [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn arithmetic_is_within_one_step_or_saturates(a in fixed(), b in fixed()) {
        let (x, y) = (a.to_f64(), b.to_f64());
        prop_assert!(is_near(a + b, x + y) && is_near(a - b, x - y) && is_near(-a, -x) && is_near(a * b, x * y));
        let quotient = if x == 0.0 { 0.0 } else { x / y };
        prop_assert!(is_near(a / b, quotient));
        prop_assert!(is_near(a.sqrt(), x.max(0.0).sqrt()));
    }

    #[test]
    fn toward_is_within_two_steps_of_atan2(x in fixed(), y in fixed()) {
        let exact = Angle::from_raw((y.to_f64().atan2(x.to_f64()) / TAU / STEP).round() as i32 as u16);
        prop_assert!((Angle::toward(x, y) - exact).raw().cast_signed().abs() <= 2);
    }

    #[test]
    fn length_is_within_one_step_or_saturates(axes in prop::array::uniform3(fixed())) {
        let exact = axes.iter().map(|axis| axis.to_f64().powi(2)).sum::<f64>().sqrt();
        prop_assert!(is_near(Vec3::from(axes).length(), exact));
    }

    #[test]
    fn a_random_number_stays_between_its_bounds(seed: u64, low in fixed(), high in fixed()) {
        let found = Random::new(seed).between(low, high);
        prop_assert!(found == low || (low..high).contains(&found));
    }

    #[test]
    fn a_ray_hits_a_box_where_f64_says_unless_it_grazes(
        centre in point(20), origin in point(40), aim in point(6), length in 0..80, is_level: bool,
    ) {
        let solid = Aabb::upright(Fixed::int(3), Fixed::int(5)).at(centre);
        let origin = if is_level { Vec3 { z: (centre + aim).z, ..origin } } else { origin };
        let ray = Ray { origin, direction: (centre + aim - origin).normalised(), length: Fixed::int(length) };
        let (earliest, latest) = (exact_hit(&solid, &ray, 0.001), exact_hit(&solid, &ray, -0.001));
        match solid.hit(&ray).map(Fixed::to_f64) {
            Some(found) => {
                prop_assert!(earliest.is_some_and(|earliest| earliest <= found));
                prop_assert!(latest.is_none_or(|latest| found <= latest));
            }
            None => prop_assert_eq!(latest, None),
        }
    }
}
