//! The `Data` trait, and its implementations for the types that fields are made of.

use std::fmt::Debug;

use tickmesh_bits::{BitReader, BitSink, Malformed, bits_for};

use super::Changes;
use super::reflect::{Count, Number, Record, Scalar, Type};
use crate::{Angle, EntityId, Fixed, Group, Tick, Vec3};

/// A list of at most `N` items, stored inline.
pub type List<T, const N: usize> = arrayvec::ArrayVec<T, N>;

/// Text of at most `N` bytes of UTF-8, stored inline.
pub type Text<const N: usize> = arrayvec::ArrayString<N>;

/// A value that can be sent, recorded and hashed. Derive it:
///
/// ```
/// use tickmesh_sim::{Angle, Data};
///
/// #[derive(Clone, Debug, Default, PartialEq, Data)]
/// struct Input {
///     #[field(precision_bits = 10)]
///     heading: Angle,
///     #[field(range = 0..=3)]
///     weapon: u8,
///     fire: bool,
/// }
/// assert_eq!(Input::MAX_BITS, 13);
/// ```
///
/// A server refuses a stored world that its types cannot hold in full. `#[stored(...)]`, which `State` takes too,
/// says what has become of a field or a variant:
///
/// ```
/// use tickmesh_sim::Data;
///
/// #[derive(Clone, Debug, PartialEq, Data)]
/// #[stored(removed = "mana")]
/// struct Chest {
///     #[stored(was = "wood")]
///     timber: u32,
///     #[stored(was = "locked", convert = |locked: bool| u8::from(locked))]
///     locks: u8,
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent, recorded or hashed",
    note = "derive `Data` for your own types",
    note = "in place of a tuple use a struct; of `Box`, `Boxed`; of a float, `Fixed`; of `usize`, a sized integer"
)]
pub trait Data: Clone + Debug + PartialEq + Send + 'static {
    /// The most bits that [`Data::pack`] writes, or `usize::MAX` if there is no limit.
    const MAX_BITS: usize;

    /// Writes the value.
    fn pack(&self, out: &mut impl BitSink);

    /// Reads a value, and refuses one outside its declared range.
    fn unpack(input: &mut BitReader) -> Result<Self, Malformed>;

    /// Writes the value for a reader that has `_old`. An array or a list writes only the items that differ.
    fn pack_change(&self, _old: &Self, out: &mut impl BitSink) {
        self.pack(out);
    }

    /// Applies what [`Data::pack_change`] wrote.
    fn unpack_change(&mut self, input: &mut BitReader) -> Result<(), Malformed> {
        Self::unpack(input).map(|value| *self = value)
    }

    /// Makes the value one that survives packing, and returns how many numbers had to be clamped.
    fn conform(&mut self) -> u32 {
        0
    }

    /// The memory that its vectors and strings hold. It counts towards the limit of a `Vec` of such values.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// The value `fraction` of the way to `later`. What is not continuous keeps its earlier value.
    fn blend(&self, _later: &Self, _fraction: Fixed) -> Self {
        self.clone()
    }

    /// Appends the type's shape to a schema text.
    fn describe(out: &mut String);

    /// The names, types and ranges of what [`Data::pack`] writes. An implementation by hand can return
    /// those of a type that packs the same way; without that, its game cannot be exported to C.
    fn reflect() -> Type {
        Type::Opaque(std::any::type_name::<Self>().to_owned())
    }

    /// What the type's `#[stored(...)]` attributes declare about the values that earlier builds saved.
    fn changes() -> Changes {
        Changes::default()
    }
}

/// `Data` for a type that is one number, in the low bits of a `u64`.
macro_rules! word_data {
    ($($ty:ty: $scalar:ident, $to:expr, $from:expr $(, $blend:path)?;)*) => {$(
        impl Data for $ty {
            const MAX_BITS: usize = Scalar::$scalar.bits() as usize;

            #[inline]
            fn pack(&self, out: &mut impl BitSink) {
                let word: u64 = ($to as fn($ty) -> u64)(*self);
                if Self::MAX_BITS == 64 { out.put_u64(word) } else { out.put(word, Self::MAX_BITS as u32) }
            }

            #[inline]
            fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
                (if Self::MAX_BITS == 64 { input.take_u64() } else { input.take(Self::MAX_BITS as u32) }).map($from)
            }

            $(fn blend(&self, later: &Self, fraction: Fixed) -> Self {
                $blend(*self, *later, fraction)
            })?

            fn describe(out: &mut String) {
                out.push_str(stringify!($ty));
            }

            fn reflect() -> Type {
                Type::Number(Number::plain(Scalar::$scalar))
            }
        }
    )*};
}

word_data! {
    bool: Bool, u64::from, |word| word == 1;
    u8: U8, u64::from, |word| word as u8;
    u16: U16, u64::from, |word| word as u16;
    u32: U32, u64::from, |word| word as u32;
    u64: U64, u64::from, u64::from;
    i8: I8, |value| value.cast_unsigned().into(), |word| word as i8;
    i16: I16, |value| value.cast_unsigned().into(), |word| word as i16;
    i32: I32, |value| value.cast_unsigned().into(), |word| word as i32;
    i64: I64, i64::cast_unsigned, u64::cast_signed;
    Fixed: Fixed, |value| value.raw().cast_unsigned().into(), |word| Fixed::from_raw(word as i32), Fixed::lerp;
    Angle: Angle, |value| value.raw().into(), |word| Angle::from_raw(word as u16), Angle::lerp;
    EntityId: EntityId, |id| id.0, EntityId;
    Tick: Tick, |tick| tick.0, Tick;
    Group: Group, |group| group.0.into(), |word| Group(word as u32);
}

impl Data for () {
    const MAX_BITS: usize = 0;

    fn pack(&self, _: &mut impl BitSink) {}

    fn unpack(_: &mut BitReader) -> Result<Self, Malformed> {
        Ok(())
    }

    fn describe(out: &mut String) {
        out.push_str("()");
    }

    fn reflect() -> Type {
        Type::Struct(Record { name: "Unit".to_owned(), doc: String::new(), fields: Vec::new() })
    }
}

impl Data for Vec3 {
    const MAX_BITS: usize = 96;

    #[inline]
    fn pack(&self, out: &mut impl BitSink) {
        self.axes().pack(out);
    }

    #[inline]
    fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        Ok(Self::new(Fixed::unpack(input)?, Fixed::unpack(input)?, Fixed::unpack(input)?))
    }

    fn blend(&self, later: &Self, fraction: Fixed) -> Self {
        self.lerp(*later, fraction)
    }

    fn describe(out: &mut String) {
        out.push_str("Vec3");
    }

    fn reflect() -> Type {
        Type::Vec3(Number::plain(Scalar::Fixed))
    }
}

fn describe_container<T: Data>(name: &str, out: &mut String) {
    out.push_str(name);
    out.push_str(" of ");
    T::describe(out);
}

impl<T: Data> Data for Option<T> {
    const MAX_BITS: usize = T::MAX_BITS.saturating_add(1);

    fn pack(&self, out: &mut impl BitSink) {
        out.put_bool(self.is_some());
        if let Some(value) = self {
            value.pack(out);
        }
    }

    fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        input.take_bool()?.then(|| T::unpack(input)).transpose()
    }

    fn conform(&mut self) -> u32 {
        self.as_mut().map_or(0, T::conform)
    }

    fn heap_bytes(&self) -> usize {
        self.iter().map(T::heap_bytes).sum()
    }

    fn describe(out: &mut String) {
        describe_container::<T>("Option", out);
    }

    fn reflect() -> Type {
        Type::Option(T::reflect().into())
    }

    fn changes() -> Changes {
        T::changes()
    }
}

/// For each item that differs from the old one in its slot: a one, the slot and the item. Then a zero.
fn pack_changed_items<T: Data>(items: &[T], old: &[T], out: &mut impl BitSink) {
    for (slot, (item, _)) in (0..).zip(items.iter().zip(old)).filter(|(_, (item, old))| item != old) {
        out.put_bool(true);
        out.put(slot, bits_for(items.len() as u64));
        item.pack(out);
    }
    out.put_bool(false);
}

fn unpack_changed_items<T: Data>(items: &mut [T], input: &mut BitReader) -> Result<(), Malformed> {
    while input.take_bool()? {
        let slot = input.take(bits_for(items.len() as u64))? as usize;
        *items.get_mut(slot).ok_or(Malformed)? = T::unpack(input)?;
    }
    Ok(())
}

impl<T: Data, const N: usize> Data for [T; N] {
    const MAX_BITS: usize = T::MAX_BITS.saturating_mul(N);

    #[inline]
    fn pack(&self, out: &mut impl BitSink) {
        self.iter().for_each(|item| item.pack(out));
    }

    fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let items: List<T, N> = (0..N).map(|_| T::unpack(input)).collect::<Result<_, _>>()?;
        items.into_inner().map_err(|_| Malformed)
    }

    fn pack_change(&self, old: &Self, out: &mut impl BitSink) {
        pack_changed_items(self, old, out);
    }

    fn unpack_change(&mut self, input: &mut BitReader) -> Result<(), Malformed> {
        unpack_changed_items(self, input)
    }

    fn conform(&mut self) -> u32 {
        self.iter_mut().map(T::conform).sum()
    }

    fn blend(&self, later: &Self, fraction: Fixed) -> Self {
        std::array::from_fn(|index| self[index].blend(&later[index], fraction))
    }

    fn heap_bytes(&self) -> usize {
        self.iter().map(T::heap_bytes).sum()
    }

    fn describe(out: &mut String) {
        describe_container::<T>(&format!("Array {N}"), out);
    }

    fn reflect() -> Type {
        Type::List(Count::Exactly(N), T::reflect().into())
    }

    fn changes() -> Changes {
        T::changes()
    }
}

impl<T: Data, const N: usize> Data for List<T, N> {
    const MAX_BITS: usize = T::MAX_BITS.saturating_mul(N).saturating_add(bits_for(N as u64) as usize);

    fn pack(&self, out: &mut impl BitSink) {
        out.put(self.len() as u64, bits_for(N as u64));
        self.iter().for_each(|item| item.pack(out));
    }

    fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let length = input.take(bits_for(N as u64))?;
        if length > N as u64 {
            return Err(Malformed);
        }
        (0..length).map(|_| T::unpack(input)).collect()
    }

    fn pack_change(&self, old: &Self, out: &mut impl BitSink) {
        let (kept, added) = self.split_at(self.len().min(old.len()));
        out.put(self.len() as u64, bits_for(N as u64));
        pack_changed_items(kept, old, out);
        added.iter().for_each(|item| item.pack(out));
    }

    fn unpack_change(&mut self, input: &mut BitReader) -> Result<(), Malformed> {
        let length = input.take(bits_for(N as u64))? as usize;
        self.truncate(length);
        unpack_changed_items(self, input)?;
        (self.len()..length).try_for_each(|_| self.try_push(T::unpack(input)?).map_err(|_| Malformed))
    }

    fn conform(&mut self) -> u32 {
        self.iter_mut().map(T::conform).sum()
    }

    fn heap_bytes(&self) -> usize {
        self.iter().map(T::heap_bytes).sum()
    }

    fn describe(out: &mut String) {
        describe_container::<T>(&format!("List {N}"), out);
    }

    fn reflect() -> Type {
        Type::List(Count::AtMost(N), T::reflect().into())
    }

    fn changes() -> Changes {
        T::changes()
    }
}

impl<const N: usize> Data for Text<N> {
    const MAX_BITS: usize = List::<u8, N>::MAX_BITS;

    fn pack(&self, out: &mut impl BitSink) {
        out.put(self.len() as u64, bits_for(N as u64));
        out.put_stream(self.as_bytes(), self.len() * 8);
    }

    fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let bytes = List::<u8, N>::unpack(input)?;
        Self::from(str::from_utf8(&bytes).map_err(|_| Malformed)?).map_err(|_| Malformed)
    }

    fn describe(out: &mut String) {
        out.push_str(&format!("Text {N}"));
    }

    fn reflect() -> Type {
        Type::Text(Count::AtMost(N))
    }
}

pub(super) const LENGTH_ORDER: u32 = 4;
const VEC_BYTES_PER_BIT: usize = 8;
const VEC_FREE_BYTES: usize = 64 << 10;

impl<T: Data> Data for Vec<T> {
    const MAX_BITS: usize = usize::MAX;

    fn pack(&self, out: &mut impl BitSink) {
        const { assert!(T::MAX_BITS > 0, "a `Vec` of items that take no bits is only a count: send a number") };
        out.put_golomb(self.len() as u32, LENGTH_ORDER);
        self.iter().for_each(|item| item.pack(out));
    }

    /// Grows with the items that are really there, so a false length allocates nothing. Refuses the vector
    /// once those items, with all that is nested in them, take over 64 KiB plus 64 times their packed size.
    fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let length = input.take_golomb(LENGTH_ORDER)? as usize;
        if length > input.remaining() {
            return Err(Malformed);
        }
        let (mut items, mut memory, start) = (Self::new(), 0, input.remaining());
        for _ in 0..length {
            let item = T::unpack(input)?;
            memory += size_of::<T>() + item.heap_bytes();
            if memory > VEC_FREE_BYTES + VEC_BYTES_PER_BIT * (start - input.remaining()) {
                return Err(Malformed);
            }
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(items)
    }

    fn conform(&mut self) -> u32 {
        self.iter_mut().map(T::conform).sum()
    }

    fn heap_bytes(&self) -> usize {
        self.iter().map(|item| size_of::<T>() + item.heap_bytes()).sum()
    }

    fn describe(out: &mut String) {
        describe_container::<T>("Vec", out);
    }

    fn reflect() -> Type {
        Type::List(Count::Any, T::reflect().into())
    }

    fn changes() -> Changes {
        T::changes()
    }
}

impl Data for String {
    const MAX_BITS: usize = usize::MAX;

    fn pack(&self, out: &mut impl BitSink) {
        out.put_golomb(self.len() as u32, LENGTH_ORDER);
        out.put_stream(self.as_bytes(), self.len() * 8);
    }

    fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        Self::from_utf8(Vec::unpack(input)?).map_err(|_| Malformed)
    }

    fn heap_bytes(&self) -> usize {
        self.len()
    }

    fn describe(out: &mut String) {
        out.push_str("String");
    }

    fn reflect() -> Type {
        Type::Text(Count::Any)
    }
}
