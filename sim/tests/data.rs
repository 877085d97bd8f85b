//! What the derives pack, and what they refuse to unpack.

use proptest::prelude::*;
use tickmesh_sim::schema::{BitBuffer, BitReader, BitSink, MAX_LANES, Part, from_bytes};
use tickmesh_sim::{Angle, Data, EntityId, Fixed, List, State, Text, Vec3};

#[derive(Clone, Debug, PartialEq, Data)]
enum Bounded {
    Unit,
    Ranged(#[field(range = -3..=9)] i8, #[field(range = -10..=10, precision_bits = 4)] Vec3),
    Named {
        #[field(precision_bits = 10)]
        angle: Angle,
        text: Text<5>,
        list: List<Option<i16>, 5>,
        ids: [EntityId; 2],
    },
}

#[derive(Clone, Debug, PartialEq, Data)]
struct Unbounded {
    items: Vec<Bounded>,
    text: String,
    signed: i64,
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Kind {
    #[field(position)]
    position: Vec3,
    #[field(range = 0..=10, precision_bits = 2)]
    hot: Fixed,
    target: Option<EntityId>,
    #[field(owner)]
    owner: u8,
    #[field(cold)]
    cold: u8,
    #[field(owner, cold)]
    owner_cold: u8,
    #[field(unsent)]
    unsent: u8,
}

fn bounded() -> impl Strategy<Value = Bounded> {
    let vector = prop::array::uniform3((-12 << 16..12 << 16).prop_map(Fixed::from_raw)).prop_map(Vec3::from);
    let named =
        (any::<u16>(), "[a-zé]{0,2}", prop::collection::vec(any::<Option<i16>>(), 0..=5), any::<[u64; 2]>());
    prop_oneof![
        Just(Bounded::Unit),
        (any::<i8>(), vector).prop_map(|(number, vector)| Bounded::Ranged(number, vector)),
        named.prop_map(|(angle, text, list, ids)| Bounded::Named {
            angle: Angle::from_raw(angle),
            text: Text::from(&text).unwrap(),
            list: list.into_iter().collect(),
            ids: ids.map(EntityId),
        }),
    ]
}

fn unbounded() -> impl Strategy<Value = Unbounded> {
    (prop::collection::vec(bounded(), 0..20), ".{0,40}", any::<i64>())
        .prop_map(|(items, text, signed)| Unbounded { items, text, signed })
}

fn written(write: impl FnOnce(&mut BitBuffer)) -> Vec<u8> {
    let mut buffer = BitBuffer::default();
    write(&mut buffer);
    buffer.bytes().to_vec()
}

fn packed(value: &impl Data) -> Vec<u8> {
    written(|out| value.pack(out))
}

#[test]
fn a_value_out_of_range_is_clamped_and_counted_but_rounding_is_not_counted() {
    let mut value = Bounded::Ranged(100, Vec3::new(Fixed::int(-11), Fixed::ratio(33, 100), Fixed::int(10)));
    assert_eq!(value.conform(), 2);
    assert_eq!(value, Bounded::Ranged(9, Vec3::new(Fixed::int(-10), Fixed::ratio(5, 16), Fixed::int(10))));
}

#[test]
fn a_bad_tag_number_length_or_text_is_refused() {
    let fields =
        |fields: &[(u64, u32)]| written(|out| fields.iter().for_each(|&(value, bits)| out.put(value, bits)));
    assert!(from_bytes::<Bounded>(&fields(&[(3, 2)])).is_err());
    assert!(from_bytes::<Bounded>(&fields(&[(1, 2), (12, 4), (0, 27)])).is_ok());
    assert!(from_bytes::<Bounded>(&fields(&[(1, 2), (13, 4), (0, 27)])).is_err());
    assert!(from_bytes::<List<bool, 5>>(&fields(&[(6, 3), (0, 6)])).is_err());
    assert!(from_bytes::<Text<5>>(&fields(&[(1, 3), (0xff, 8)])).is_err());
    assert!(from_bytes::<String>(&packed(&vec![0xc3_u8])).is_err());
    assert!(from_bytes::<Vec<u64>>(&written(|out| out.put_golomb(1 << 20, 4))).is_err());
}

#[test]
fn a_vector_that_is_far_larger_in_memory_than_packed_is_refused_however_it_is_nested() {
    #[derive(Clone, Debug, PartialEq, Data)]
    struct Page(Option<[Vec<Option<Text<200>>>; 1]>);
    fn survives<T: Data>(value: T) -> bool {
        from_bytes(&packed(&value)) == Ok(value)
    }
    let blanks = |count| vec![None::<Text<200>>; count];
    assert!(survives(blanks(300)) && !survives(blanks(400)));
    assert!(survives(vec![blanks(10); 10]) && !survives(vec![blanks(10); 100]));
    assert!(!survives(vec![Page(Some([blanks(10)])); 100]));
    assert!(survives(vec![false; 1 << 20]) && survives(vec![String::new(); 100_000]));
}

/// It is enough that this compiles.
#[allow(dead_code)]
mod with_the_prelude_shadowed {
    use std::io::Result;

    struct Option;
    struct Vec;
    struct From;
    struct Default;

    fn uses(_: Result<()>) {}

    #[derive(Clone, Debug, Default, PartialEq, tickmesh_sim::State)]
    struct Kind {
        #[field(position)]
        position: tickmesh_sim::Vec3,
        #[field(range = 0..=3)]
        level: u8,
    }

    #[derive(Clone, Debug, PartialEq, tickmesh_sim::State)]
    enum Kinds {
        Kind(Kind),
    }
}

#[test]
fn each_audience_gets_its_fields_and_nobody_the_unsent_one() {
    let (position, hot, target) = (Vec3::int(1, 2, 3), Fixed::ratio(3, 10), Some(EntityId(u64::MAX - 1)));
    let full = Kind { position, hot, target, owner: 1, cold: 2, owner_cold: 3, unsent: 4 };
    let received = |part| {
        let mut copy = Kind::default();
        copy.unpack_part(part, &mut BitReader::new(&written(|out| full.pack_part(part, out)))).unwrap();
        assert!(copy.same_part(&full, part) && !copy.same_part(&Kind::default(), part));
        copy
    };
    assert_eq!(received(Part::Own), Kind { position, hot, target, owner: 1, ..Kind::default() });
    assert_eq!(received(Part::Cold), Kind { cold: 2, ..Kind::default() });
    assert_eq!(received(Part::OwnCold), Kind { cold: 2, owner_cold: 3, ..Kind::default() });

    let (mut lanes, mut seen) = ([0; MAX_LANES], Kind::default());
    full.write_lanes(&mut lanes);
    seen.read_lanes(&lanes).unwrap();
    assert_eq!(seen, Kind { hot: Fixed::ratio(1, 4), target, ..Kind::default() });
    assert_eq!(from_bytes(&packed(&full)), Ok(full));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2_000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_unpacked_is_the_conformed_value(mut value in unbounded()) {
        let bytes = packed(&value);
        value.conform();
        prop_assert_eq!(from_bytes(&bytes), Ok(value.clone()));
        prop_assert_eq!((value.conform(), packed(&value)), (0, bytes));
    }

    #[test]
    fn no_value_is_longer_than_its_declared_most(value in bounded()) {
        prop_assert!(packed(&value).len() <= Bounded::MAX_BITS.div_ceil(8));
    }

    #[test]
    fn cut_or_padded_bytes_are_refused(value in unbounded(), cut: prop::sample::Index, padding: u8) {
        let mut bytes = packed(&value);
        prop_assert!(from_bytes::<Unbounded>(&bytes[..cut.index(bytes.len())]).is_err());
        bytes.push(padding);
        prop_assert!(from_bytes::<Unbounded>(&bytes).is_err());
    }

    #[test]
    fn corrupt_bytes_are_refused_or_are_another_value_s_own(
        value in unbounded(), place: prop::sample::Index, flips in 1..=u8::MAX,
    ) {
        let mut bytes = packed(&value);
        *place.get_mut(&mut bytes) ^= flips;
        if let Ok(mut other) = from_bytes::<Unbounded>(&bytes) {
            prop_assert_eq!((other.conform(), packed(&other)), (0, bytes));
        }
    }
}
