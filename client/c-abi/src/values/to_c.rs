//! From a packed value to C's memory.

use tickmesh_sim::schema::reflect::Count;
use tickmesh_sim::schema::{BitReader, Malformed};

use super::{Form, Layout, Member, step};

/// Zeroed memory that is aligned for any layout, and stays in its place when it is moved.
#[derive(Debug, Default)]
struct Block(Vec<u64>);

impl Block {
    fn grow_to(&mut self, size: usize) -> &mut [u8] {
        self.0.resize(size.div_ceil(size_of::<u64>()), 0);
        // SAFETY: the words cover `size` bytes, and any bytes make a word.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), size) }
    }
}

/// An array of values for C to read, and all that they point to.
#[derive(Debug, Default)]
pub struct Memory {
    values: Block,
    size: usize,
    pointees: Vec<Block>,
}

impl Memory {
    pub fn clear(&mut self) {
        self.values.0.clear();
        self.pointees.clear();
        self.size = 0;
    }

    /// Appends the value that fills `packed`.
    pub fn push(&mut self, layout: &Layout, packed: &[u8]) -> Result<(), Malformed> {
        let (start, mut input) = (self.size, BitReader::new(packed));
        self.size += layout.size;
        fill(layout, &mut self.values.grow_to(self.size)[start..], &mut input, &mut self.pointees)?;
        input.finish()
    }

    /// Holds only the value that fills `packed`, and returns it.
    pub fn replace(&mut self, layout: &Layout, packed: &[u8]) -> Result<&[u8], Malformed> {
        self.clear();
        self.push(layout, packed).map(|()| self.bytes())
    }

    pub fn bytes(&mut self) -> &[u8] {
        self.values.grow_to(self.size)
    }
}

fn put<const N: usize>(target: &mut [u8], bytes: [u8; N]) {
    target[..N].copy_from_slice(&bytes);
}

fn put_pointer(target: &mut [u8], block: Block, pointees: &mut Vec<Block>) {
    pointees.push(block);
    let address = pointees.last_mut().map_or(0, |block| block.0.as_mut_ptr().expose_provenance());
    put(target, address.to_ne_bytes());
}

fn fill_text(target: &mut [u8], input: &mut BitReader) -> Result<(), Malformed> {
    target.iter_mut().try_for_each(|byte| input.take(8).map(|word| *byte = word as u8))
}

/// Reads one value into the start of `target`, which is zeroed.
fn fill(
    layout: &Layout,
    target: &mut [u8],
    input: &mut BitReader,
    pointees: &mut Vec<Block>,
) -> Result<(), Malformed> {
    match &layout.form {
        Form::Number(number) => match (number.read(input)?, step(number.scalar), layout.size) {
            (raw, Some(step), _) => put(target, (raw as i32 as f64 * step).to_ne_bytes()),
            (raw, None, 1) => put(target, (raw as u8).to_ne_bytes()),
            (raw, None, 2) => put(target, (raw as u16).to_ne_bytes()),
            (raw, None, 4) => put(target, (raw as u32).to_ne_bytes()),
            (raw, None, _) => put(target, (raw as u64).to_ne_bytes()),
        },
        Form::Struct(members) => {
            for Member { offset, layout, .. } in members {
                fill(layout, &mut target[*offset..], input, pointees)?;
            }
        }
        Form::Enum(variants) => {
            let tag = Count::tag(variants.len()).read(input)?;
            put(target, (tag as i32).to_ne_bytes());
            fill(&variants[tag].layout, &mut target[variants[tag].offset..], input, pointees)?;
        }
        Form::Option { offset, value } => {
            if input.take_bool()? {
                target[0] = 1;
                fill(value, &mut target[*offset..], input, pointees)?;
            }
        }
        Form::Items { count, offset, item } => {
            let length = count.read(input)?;
            if let Count::AtMost(_) = count {
                put(target, (length as u32).to_ne_bytes());
            }
            for place in 0..length {
                fill(item, &mut target[offset + place * item.size..], input, pointees)?;
            }
        }
        Form::Vec(item) => {
            let (length, mut block) = (Count::Any.read(input)?, Block::default());
            for place in block.grow_to(length * item.size).chunks_exact_mut(item.size) {
                fill(item, place, input, pointees)?;
            }
            put_pointer(target, block, pointees);
            put(&mut target[size_of::<usize>()..], length.to_ne_bytes());
        }
        Form::Text(most) => fill_text(&mut target[..Count::AtMost(*most).read(input)?], input)?,
        Form::String => {
            let (length, mut block) = (Count::Any.read(input)?, Block::default());
            fill_text(&mut block.grow_to(length + 1)[..length], input)?;
            put_pointer(target, block, pointees);
        }
        Form::Hidden(ty) => ty.skip(input)?,
    }
    Ok(())
}
