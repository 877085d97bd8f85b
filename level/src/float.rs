//! Conversions between fixed and floating point. An `f64` holds every `Fixed`, and every difference of two, exactly.

use glam::DVec3;
use tickmesh_sim::{Fixed, Vec3};

#[inline]
pub(crate) fn float(vector: Vec3) -> DVec3 {
    DVec3::from(vector.axes().map(|axis| f64::from(axis.raw()))) * Fixed::EPSILON.to_f64()
}

/// The nearest `Fixed`.
#[inline]
pub(crate) fn round(value: f64) -> Fixed {
    Fixed::from_raw((value * f64::from(Fixed::ONE.raw()) + 0.5_f64.copysign(value)) as i32)
}

#[inline]
pub(crate) fn fixed(vector: DVec3) -> Vec3 {
    vector.to_array().map(round).into()
}
