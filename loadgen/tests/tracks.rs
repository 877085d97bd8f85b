//! Every type that an input may hold survives a track's JSON.

use tickmesh_loadgen::{Track, Tracks};
use tickmesh_sim::{Angle, Data, EntityId, Fixed, List, Text, Vec3};

#[derive(Clone, Debug, Default, PartialEq, Data)]
enum Instruction {
    #[default]
    Wait,
    Go(Vec3),
    Cast {
        spell: u8,
        target: Option<EntityId>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Data)]
struct Input {
    yaw: Angle,
    #[field(range = -2..=2)]
    throttle: Fixed,
    order: Instruction,
    slot: Option<Option<i16>>,
    keys: [bool; 2],
    marks: List<i64, 2>,
    word: Text<4>,
}

#[test]
fn a_track_is_read_back_as_it_was_written() {
    let orders = [
        Instruction::Go(Vec3::int(-1, 31_999, 3)),
        Instruction::Cast { spell: 7, target: Some(EntityId(u64::MAX)) },
    ];
    let input = |raw: u16| Input {
        yaw: Angle::from_raw(raw),
        throttle: Fixed::from_raw(i32::from(raw) - 40_000),
        order: orders.get(usize::from(raw % 3)).cloned().unwrap_or_default(),
        slot: [None, Some(None), Some(Some(-3))][usize::from(raw % 3)],
        keys: [raw > 9, true],
        marks: [i64::MIN, i64::MAX].into_iter().take(usize::from(raw % 3)).collect(),
        word: Text::from("\"é\n").unwrap(),
    };
    let track = Track { tick_hz: 144, inputs: (0..=u16::MAX).map(input).collect() };
    assert!(Tracks::read(track.to_json().unwrap().as_bytes()).unwrap().as_slice() == [track]);
}

#[test]
fn a_value_that_does_not_fit_is_named() {
    for (line, words) in [
        (r#"{"throttle":[2.5]}"#, "expected a number from -2.0 to 2.0, not 2.5"),
        (
            r#"{"order":[{"Cast":{"spell":256,"target":null}}]}"#,
            r#"in "spell", expected a whole number from 0 to 255"#,
        ),
        (r#"{"order":["Go"]}"#, r#"expected an object with the keys ["0"]"#),
        (r#"{"keys":[[true]]}"#, "expected 2 items, not 1"),
        (r#"{"word":["hello"]}"#, "expected at most 4 bytes, not 5"),
    ] {
        let error = Tracks::<Input>::read(line.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("line 1: field") && error.contains(words), "{error}");
    }
}
