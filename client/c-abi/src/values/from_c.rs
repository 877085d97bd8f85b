//! From C's memory to a packed value, with every number, tag, count and text checked.

use std::ffi::{CStr, c_char};

use tickmesh_sim::schema::reflect::{Count, Number, Scalar};
use tickmesh_sim::schema::{BitBuffer, BitSink};
use tickmesh_wire::MAX_MESSAGE_BYTES;

use super::{Form, Layout, Member, range_text, raw_of_real, step};

/// A value that the game's type cannot hold.
#[derive(Debug)]
pub struct Fault {
    /// From the outermost value to it: `.items[2].good`.
    pub path: String,
    /// What is wrong with it, to follow its name.
    pub problem: String,
}

impl From<String> for Fault {
    fn from(problem: String) -> Self {
        Self { path: String::new(), problem }
    }
}

impl Fault {
    fn under(self, step: &str) -> Self {
        Self { path: format!("{step}{}", self.path), ..self }
    }
}

/// A place in the program's memory. Only fields that are in use are read, since the rest may be uninitialised.
#[derive(Clone, Copy)]
struct Source(*const u8);

impl Source {
    fn at(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset))
    }

    /// Any bytes must make a `T`.
    fn read<T: Copy>(self) -> T {
        // SAFETY: the caller of `Layout::pack` vouches for every field that its layout leads to.
        unsafe { self.0.cast::<T>().read_unaligned() }
    }

    /// The bytes before the first zero, if it comes within `most`.
    fn text<'a>(self, most: usize) -> Result<&'a [u8], Fault> {
        if !(0..=most).any(|place| self.at(place).read::<u8>() == 0) {
            return Err(format!("has no terminating zero within its limit of {most} bytes").into());
        }
        // SAFETY: it has just been read up to its zero, and the program leaves it alone during the call.
        let text = unsafe { CStr::from_ptr(self.0.cast::<c_char>()) };
        Ok(text.to_str().map_err(|error| format!("is not UTF-8 at byte {}", error.valid_up_to()))?.as_bytes())
    }
}

fn checked(number: Number, raw: i128) -> Result<i128, Fault> {
    let (min, max) = number.limits();
    (min..=max)
        .contains(&raw)
        .then_some(raw)
        .ok_or_else(|| format!("is {raw}, not {}", range_text(number)).into())
}

fn pack_count(
    count: Count,
    value: i128,
    most: usize,
    name: &str,
    out: &mut BitBuffer,
) -> Result<usize, Fault> {
    let problem = || Fault::from(format!("is {value}, not from 0 to {most}")).under(name);
    let value = usize::try_from(value).ok().filter(|&value| value <= most).ok_or_else(problem)?;
    count.write(value, out);
    Ok(value)
}

fn pack_text(count: Count, text: &[u8], out: &mut BitBuffer) {
    count.write(text.len(), out);
    out.put_stream(text, text.len() * 8);
}

/// Appends the packed form of a C value.
///
/// # Safety
/// `source` points to a value of this layout, whose own pointers are null or lead to what they should.
pub unsafe fn pack(layout: &Layout, source: *const u8, out: &mut BitBuffer) -> Result<(), Fault> {
    pack_from(layout, Source(source), out)
}

fn pack_from(layout: &Layout, source: Source, out: &mut BitBuffer) -> Result<(), Fault> {
    match &layout.form {
        Form::Number(number) => number.write(raw(layout, *number, source)?, out),
        Form::Struct(members) => members.iter().try_for_each(|member| pack_member(member, source, out))?,
        Form::Enum(variants) => {
            let (tags, name) = (Count::tag(variants.len()), if variants[0].offset > 0 { ".tag" } else { "" });
            let tag = pack_count(tags, source.read::<i32>().into(), tags.most(), name, out)?;
            pack_member(&variants[tag], source, out)?;
        }
        Form::Option { offset, value } => {
            if pack_count(Count::AtMost(1), source.read::<u8>().into(), 1, ".present", out)? == 1 {
                pack_from(value, source.at(*offset), out).map_err(|fault| fault.under(".value"))?;
            }
        }
        Form::Items { count: Count::Exactly(length), item, .. } => {
            pack_items(item, source, *length, "", out)?
        }
        Form::Items { count, offset, item } => {
            let length = pack_count(*count, source.read::<u32>().into(), count.most(), ".count", out)?;
            pack_items(item, source.at(*offset), length, ".items", out)?;
        }
        Form::Vec(item) => {
            let length = source.at(size_of::<usize>()).read::<usize>() as i128;
            // Each item takes at least a bit of the message.
            let length = pack_count(Count::Any, length, MAX_MESSAGE_BYTES * 8, ".count", out)?;
            if length > 0 {
                let items = Some(Source(source.read())).filter(|items| !items.0.is_null());
                let items = items.ok_or_else(|| Fault::from("is null".to_owned()).under(".items"))?;
                pack_items(item, items, length, ".items", out)?;
            }
        }
        Form::Text(most) => pack_text(Count::AtMost(*most), source.text(*most)?, out),
        Form::String => {
            let text = Source(source.read());
            pack_text(Count::Any, if text.0.is_null() { &[] } else { text.text(Count::Any.most())? }, out);
        }
        Form::Hidden(_) => unreachable!("only entities have hidden fields, and C writes none"),
    }
    Ok(())
}

fn raw(layout: &Layout, number: Number, source: Source) -> Result<i128, Fault> {
    let word = match layout.size {
        _ if step(number.scalar).is_some() => return Ok(raw_of_real(number, source.read())?),
        1 => source.read::<u8>().into(),
        2 => source.read::<u16>().into(),
        4 => source.read::<u32>().into(),
        _ => source.read::<u64>(),
    };
    checked(number, if number.scalar == Scalar::Bool { word.into() } else { number.scalar.raw_of(word) })
}

fn pack_items(
    layout: &Layout,
    first: Source,
    length: usize,
    name: &str,
    out: &mut BitBuffer,
) -> Result<(), Fault> {
    (0..length).try_for_each(|place| {
        let packed = pack_from(layout, first.at(place * layout.size), out);
        packed.map_err(|fault| fault.under(&format!("{name}[{place}]")))
    })
}

fn pack_member(member: &Member, outer: Source, out: &mut BitBuffer) -> Result<(), Fault> {
    pack_from(&member.layout, outer.at(member.offset), out).map_err(|fault| fault.under(&member.path))
}
