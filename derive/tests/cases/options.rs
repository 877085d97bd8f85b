//! Options that the derive itself refuses.

use tickmesh_sim::*;

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Unknown {
    #[field(hidden)] //~ unknown option `hidden`
    a: u8,
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Twice {
    #[field(cold, cold)] //~ `cold` is given twice
    a: u8,
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct OpenRange {
    #[field(range = 0..10)] //~ write both ends
    a: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Data)]
struct EntityOption {
    #[field(owner)] //~ `owner` is for entities
    a: u8,
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct HiddenPosition {
    #[field(position, owner)]
    a: Vec3, //~ `position` takes no other option
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct TwoPositions {
    #[field(position)]
    a: Vec3,
    #[field(position)]
    b: Vec3, //~ this is a second
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct UnsentToOwner {
    #[field(unsent, owner)]
    a: u8, //~ goes to nobody
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct RoundedCold {
    #[field(cold, precision_bits = 4)]
    a: Fixed, //~ has no effect
}

#[derive(Clone, Debug, PartialEq, Data)]
struct Generic<T>(T); //~ take no parameters

#[derive(Clone, Debug, PartialEq, Data)]
enum Empty {} //~ an enum with a variant

#[derive(Clone, Debug, PartialEq, State)]
enum Inline {
    Tree { height: u8 }, //~ wraps one struct
}

#[derive(Clone, Debug, PartialEq, State)]
enum Marked {
    Tree(#[field(cold)] u8), //~ on the kind's own fields
}

fn main() {}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct ColdTier {
    #[field(tier = 1, cold)]
    a: u8, //~ `parent` and `tier` take no other option
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct HiddenLayer {
    #[field(layer, unsent)]
    a: u32, //~ clients need every entity's `layer`
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct GlobalChild {
    #[field(parent)]
    a: Parent, //~ needs a `position`
}
