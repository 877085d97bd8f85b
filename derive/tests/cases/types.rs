//! Types that do not suit their place.

use tickmesh_sim::*;

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Float {
    a: f32, //~ `f32` cannot be sent
}

#[derive(Clone, Debug, Default, PartialEq, Data)]
struct Size {
    a: usize, //~ `usize` cannot be sent
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct RangedFlag {
    #[field(range = 0..=1)]
    a: bool, //~ cannot have a `range`
}

#[derive(Clone, Debug, Default, PartialEq, Data)]
struct RangedFlagInData {
    #[field(range = 0..=1)]
    a: bool, //~ cannot have a `range`
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct FlatPosition {
    #[field(position)]
    a: Fixed, //~ mismatched types
}

#[derive(Clone, Debug, PartialEq, State)]
enum Kinds {
    Number(u8), //~ not a kind of entity
}

fn main() {}
