//! That C agrees on the layouts is tested from C, in `tests/`.

use proptest::prelude::*;
use tickmesh_sim::schema::{BitBuffer, BitReader, BitSink, Malformed, from_bytes};
use tickmesh_sim::{Angle, Data, EntityId, Fixed, List, State, Text, Vec3};

use super::{Definer, Memory};
use crate::syntax::{comment, snake_case};

#[derive(Clone, Debug, PartialEq, Data)]
enum Part {
    Unit,
    Plain(Fixed, Angle, i16, EntityId),
    Stepped(#[field(precision_bits = 10)] Angle, #[field(range = -10..=10, precision_bits = 4)] Vec3),
    Words(Text<5>, String),
    Items(List<Option<i64>, 3>, Vec<[i8; 2]>),
}

fn part() -> impl Strategy<Value = Part> {
    let (fixed, angle) =
        (|| any::<i32>().prop_map(Fixed::from_raw), || any::<u16>().prop_map(Angle::from_raw));
    let near = prop::array::uniform3((-12 << 16..12 << 16).prop_map(Fixed::from_raw));
    prop_oneof![
        Just(Part::Unit),
        (fixed(), angle(), any::<i16>(), any::<u64>()).prop_map(|it| Part::Plain(
            it.0,
            it.1,
            it.2,
            EntityId(it.3)
        )),
        (angle(), near).prop_map(|(angle, axes)| Part::Stepped(angle, axes.into())),
        ("[a-zé]{0,2}", "\\PC*").prop_map(|(short, long)| Part::Words(Text::from(&short).unwrap(), long)),
        (prop::collection::vec(any::<Option<i64>>(), 0..=3), any::<Vec<[i8; 2]>>())
            .prop_map(|(list, pairs)| Part::Items(list.into_iter().collect(), pairs)),
    ]
}

proptest! {
    #[test]
    fn a_value_comes_back_from_c_unchanged(mut parts in prop::collection::vec(part(), 0..8)) {
        parts.conform();
        let layout = Definer::new("").layout(&Vec::<Part>::reflect()).unwrap();
        let (mut packed, mut memory, mut again) = (BitBuffer::default(), Memory::default(), BitBuffer::default());
        parts.pack(&mut packed);
        memory.push(&layout, packed.bytes()).unwrap();
        // SAFETY: the memory holds one value of this layout.
        unsafe { super::from_c::pack(&layout, memory.bytes().as_ptr(), &mut again) }.unwrap();
        prop_assert_eq!(from_bytes(again.bytes()), Ok(parts));
    }
}

fn definitions<Sent: Data, Replicated: Data>() -> Result<String, String> {
    let mut definer = Definer::new("game");
    definer.alias("message", "", &Sent::reflect())?;
    definer.hide_unsent();
    definer.layout(&Replicated::reflect())?;
    Ok(definer.finish())
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Kind {
    /// What is left.
    #[field(range = 0..=100)]
    health: u8,
    #[field(unsent)]
    secret: u8,
}

#[test]
fn an_unsent_field_is_left_out_unless_its_kind_is_also_sent_as_a_message() {
    let shown = "    /** What is left. Ranges from 0 to 100. */\n    uint8_t health;\n";
    assert!(definitions::<u8, Kind>().unwrap().contains(&format!("{shown}}} game_Kind;")));
    assert!(
        definitions::<Kind, Kind>().unwrap().contains(&format!("{shown}    uint8_t secret;\n}} game_Kind;"))
    );
}

#[test]
fn a_message_that_is_only_text_gets_a_struct() {
    assert!(definitions::<Text<3>, u8>().unwrap().contains("struct game_message {\n    char value[4];\n}"));
}

#[test]
fn types_that_c_cannot_have_are_refused_by_name() {
    mod other {
        #[derive(Clone, Debug, PartialEq, tickmesh_sim::Data)]
        pub struct Kind(pub bool);
    }
    assert!(
        definitions::<other::Kind, Kind>().unwrap_err().contains("two different types are called `Kind`")
    );

    #[derive(Clone, Debug, PartialEq)]
    struct ByHand;
    impl Data for ByHand {
        const MAX_BITS: usize = 0;
        fn pack(&self, _: &mut impl BitSink) {}
        fn unpack(_: &mut BitReader) -> Result<Self, Malformed> {
            Ok(Self)
        }
        fn describe(_: &mut String) {}
    }
    assert!(definitions::<Option<ByHand>, u8>().unwrap_err().contains("ByHand` implements `Data` by hand"));
    assert!(crate::header::<tickmesh_market::Market>("my-game").unwrap_err().contains("\"my-game\""));
}

#[test]
fn names_and_comments_suit_c() {
    assert_eq!(["NPCSpawned", "Hit2D", "A"].map(snake_case), ["npc_spawned", "hit2_d", "a"]);
    assert_eq!(comment("", "[`A`](crate::A), [`B`] /*/ ???/"), "/** `A`, `B` / * / ? ? ?/ */\n");
}
