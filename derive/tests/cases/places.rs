//! Options that are not on a field.

use tickmesh_sim::*;

#[derive(Clone, Debug, Default, PartialEq, State)]
#[field(owner)] //~ belong on a field
struct OnStruct {
    a: u8,
}

#[derive(Clone, Debug, PartialEq, Data)]
#[field(range = 0..=1)] //~ belong on a field
enum OnEnum {
    A(u8),
}

#[derive(Clone, Debug, PartialEq, Data)]
enum OnVariant {
    #[field(range = 0..=1)] //~ belong on a field
    A(u8),
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Kind {
    a: u8,
}

#[derive(Clone, Debug, PartialEq, State)]
enum OnKind {
    #[field(unsent)] //~ belong on a field
    A(Kind),
}

#[derive(Clone, Debug, PartialEq, Data)]
#[stored(was = "Old")] //~ on a type takes `removed`
struct Renamed {
    a: u8,
}

#[derive(Clone, Debug, PartialEq, Data)]
struct RemovedOnField {
    #[stored(removed = "b")] //~ on a field takes `was` or `convert`
    a: u8,
}

fn main() {}
