//! A reflected type is enough to take a packed value apart by name, and to put it together again.

use proptest::prelude::*;
use tickmesh_sim::schema::reflect::{Count, Record, Type};
use tickmesh_sim::schema::{BitBuffer, BitReader, BitSink, Malformed};
use tickmesh_sim::{Angle, Data, Fixed, List, State, Text, Vec3};

#[derive(Clone, Debug, PartialEq, Data)]
enum Instruction {
    Wait,
    Turn(#[field(precision_bits = 2)] Angle),
    Say { r#loop: bool, text: Text<5> },
}

/// A guard.
/// It walks.
///
/// The rest is left out.
#[derive(Clone, Debug, Default, PartialEq, State)]
struct Guard {
    #[field(position)]
    position: Vec3,
    #[field(range = -3..=9, precision_bits = 1)]
    speed: Fixed,
    #[field(owner, cold)]
    orders: List<Option<Instruction>, 3>,
    #[field(unsent)]
    debts: [i64; 2],
}

/// Copies a packed value with only its type to go by, and notes each number under its path.
struct Copier<'a> {
    input: BitReader<'a>,
    out: BitBuffer,
    numbers: Vec<String>,
}

impl Copier<'_> {
    fn count(&mut self, count: Count) -> Result<usize, Malformed> {
        count.read(&mut self.input).inspect(|&length| count.write(length, &mut self.out))
    }

    fn fields(&mut self, path: &str, record: &Record) -> Result<(), Malformed> {
        record.fields.iter().try_for_each(|field| self.copy(&format!("{path}.{}", field.name), &field.ty))
    }

    fn items(&mut self, path: &str, count: Count, item: &Type) -> Result<(), Malformed> {
        (0..self.count(count)?).try_for_each(|_| self.copy(path, item))
    }

    fn copy(&mut self, path: &str, ty: &Type) -> Result<(), Malformed> {
        match ty {
            Type::Number(number) => number.read(&mut self.input).map(|raw| {
                number.write(raw, &mut self.out);
                self.numbers.push(format!("{path} {raw}"));
            }),
            Type::Vec3(axis) => self.items(path, Count::Exactly(3), &Type::Number(*axis)),
            Type::Struct(record) => self.fields(path, record),
            Type::Enum { variants, .. } => {
                let variant = &variants[self.count(Count::tag(variants.len()))?];
                self.fields(&format!("{path}.{}", variant.name), variant)
            }
            Type::Option(value) => self.items(path, Count::AtMost(1), value),
            Type::List(count, item) => self.items(path, *count, item),
            Type::Text(count) => self.items(path, *count, &u8::reflect()),
            Type::Opaque(_) => Err(Malformed),
        }
    }
}

fn numbers_of<T: Data>(value: &T) -> Vec<String> {
    let mut packed = BitBuffer::default();
    value.pack(&mut packed);
    let mut copier =
        Copier { input: BitReader::new(packed.bytes()), out: BitBuffer::default(), numbers: vec![] };
    copier.copy("", &T::reflect()).unwrap();
    assert_eq!((copier.out.bits(), copier.out.bytes()), (packed.bits(), packed.bytes()));
    let numbers = copier.numbers;

    packed.put(0x5a5a, 16);
    let mut input = BitReader::new(packed.bytes());
    assert_eq!((T::reflect().skip(&mut input), input.take(16)), (Ok(()), Ok(0x5a5a)));
    numbers
}

#[test]
fn a_packed_state_is_read_by_its_names() {
    let say = Instruction::Say { r#loop: true, text: Text::from("A").unwrap() };
    let guard = Guard {
        position: Vec3::int(1, -2, 0),
        speed: Fixed::from_raw(-5),
        orders: [Some(Instruction::Turn(Angle::degrees(90))), None, Some(say)].into(),
        debts: [i64::MIN, 7],
    };
    assert_eq!(
        numbers_of(&guard).join(", "),
        ".position 65536, .position -131072, .position 0, .speed -5, .orders.Turn.0 16384, .orders.Say.loop 1, \
         .orders.Say.text 65, .debts -9223372036854775808, .debts 7"
    );
}

#[test]
fn comments_ranges_and_options_are_reflected() {
    let Type::Struct(Record { name, doc, fields }) = Guard::reflect() else { panic!("not a struct") };
    assert_eq!((&*name, &*doc), ("Guard", "A guard. It walks."));
    assert!(matches!(fields[1].ty, Type::Number(speed) if speed.limits() == (-3 << 16, 9 << 16)));
    let options: Vec<_> = fields.iter().map(|field| (field.owner, field.unsent)).collect();
    assert_eq!(options, [(false, false), (false, false), (true, false), (false, true)]);
}

proptest! {
    #[test]
    fn unbounded_values_are_copied_bit_for_bit(words: Vec<Option<String>>, numbers: Vec<[i16; 2]>) {
        prop_assert_eq!(numbers_of(&words).len(), words.iter().flatten().map(String::len).sum::<usize>());
        let expected: Vec<_> = numbers.as_flattened().iter().map(|number| format!(" {number}")).collect();
        prop_assert_eq!(numbers_of(&numbers), expected);
    }

    #[test]
    fn a_type_passes_over_whatever_bytes_unpack_takes(bytes: Vec<u8>) {
        let (mut unpacked, mut skipped) = (BitReader::new(&bytes), BitReader::new(&bytes));
        let skip = Guard::reflect().skip(&mut skipped);
        if Guard::unpack(&mut unpacked).is_ok() {
            prop_assert_eq!((skip, skipped.remaining()), (Ok(()), unpacked.remaining()));
        }
    }
}
