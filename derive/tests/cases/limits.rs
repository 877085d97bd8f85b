//! Ranges and sizes that are checked in constants.

use tickmesh_sim::*;

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Wide {
    #[field(range = 0..=300)]
    a: u8, //~ wider than the field's type
}

#[derive(Clone, Debug, Default, PartialEq, Data)]
struct Backward {
    #[field(range = 5..=1)]
    a: u8, //~ the `range` is empty
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct RangedAngle {
    #[field(range = 0..=1)]
    a: Angle, //~ an `Angle` wraps
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct RoundedInteger {
    #[field(precision_bits = 2)]
    a: u8, //~ an integer has no fraction
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct TooPrecise {
    #[field(precision_bits = 17)]
    a: Fixed, //~ at most 16
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Endless {
    #[field(cold)]
    a: String, //~ field `a` has no size limit
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct LargeAndHot {
    a: [u8; 17], //~ field `a` is over 128 bits
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct ManyLanes {
    a: [u32; 4],
    b: [u32; 4],
    c: [u32; 4],
    d: [u32; 4],
    e: [u32; 4],
    f: [u32; 4],
    g: bool, //~ field `g` takes the kind past 24
    h: bool,
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct OverADatagram {
    #[field(cold)]
    a: Text<600>,
    #[field(cold)]
    b: Text<600>, //~ field `b` takes the kind past the 1,000 bytes
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Leaf {
    a: u8,
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Twig {
    a: u8,
}

#[derive(Clone, Debug, PartialEq, State)]
enum Plant {
    Leaf(Leaf),
    Twig(Twig),
}

#[derive(Clone, Debug, PartialEq, State)]
enum Nested {
    Plant(Plant), //~ not another enum of kinds
}

fn main() {}
