//! Arithmetic that gives the same bits on every machine.

mod angle;
mod fixed;
mod operators;
mod random;
mod shape;
mod vector;

pub use angle::Angle;
pub use fixed::Fixed;
pub use random::Random;
pub(crate) use random::{keyed_hash, mix};
pub use shape::{Aabb, Ray};
pub use vector::Vec3;
