//! A stream of bits, least significant first, and in [`cache`] the prefetch that the crates above share.
//!
//! Small numbers of unknown size use Exp-Golomb codes: with `order` k, a value v is n zeros, a one, then
//! the low n + k bits of v + 2^k, where n + k is the position of that sum's top bit.

pub mod cache;

/// The most bits that one call to [`BitSink::put`] or [`BitReader::take`] moves.
pub const MAX_FIELD_BITS: u32 = 56;

/// The stream ended early, or held a value that its type cannot have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

impl std::fmt::Display for Malformed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the data is cut short or holds a value out of range")
    }
}

impl std::error::Error for Malformed {}

/// The places of the set bits of `mask`, lowest first.
#[inline]
pub fn ones(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(place)
    })
}

/// How many bits hold every number from zero to `max`.
pub const fn bits_for(max: u64) -> u32 {
    u64::BITS - max.leading_zeros()
}

#[inline]
const fn low_mask(bits: u32) -> u64 {
    (1 << bits) - 1
}

/// Anything that takes bits: a packet, a growing buffer, a hash.
pub trait BitSink {
    /// Appends `value`, which must fit in `bits`, itself at most [`MAX_FIELD_BITS`].
    fn put(&mut self, value: u64, bits: u32);

    /// Appends one bit.
    #[inline]
    fn put_bool(&mut self, value: bool) {
        self.put(value.into(), 1);
    }

    /// Appends all 64 bits.
    #[inline]
    fn put_u64(&mut self, value: u64) {
        self.put(value & low_mask(32), 32);
        self.put(value >> 32, 32);
    }

    /// Appends an Exp-Golomb code. `order` is at most 16.
    #[inline(always)]
    fn put_golomb(&mut self, value: u32, order: u32) {
        let biased = u64::from(value) + (1 << order);
        let top = biased.ilog2();
        self.put(1 << (top - order), top - order + 1);
        self.put(biased & low_mask(top), top);
    }

    /// Appends the Exp-Golomb code of 0, -1, 1, -2, ... counted from zero.
    #[inline(always)]
    fn put_signed(&mut self, value: i32, order: u32) {
        self.put_golomb(((value << 1) ^ (value >> 31)).cast_unsigned(), order);
    }

    /// Appends the first `bits` of `bytes`.
    #[inline]
    fn put_stream(&mut self, bytes: &[u8], bits: usize) {
        assert!(bits <= 8 * bytes.len(), "the stream is shorter than {bits} bits");
        for start in (0..bits).step_by(MAX_FIELD_BITS as usize) {
            let (rest, count) = (&bytes[start / 8..], (bits - start).min(MAX_FIELD_BITS as usize) as u32);
            let short = || rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            self.put(
                rest.first_chunk().copied().map_or_else(short, u64::from_le_bytes) & low_mask(count),
                count,
            );
        }
    }
}

/// Writes into a fixed buffer. What does not fit is measured, not stored: see [`BitWriter::finish`].
#[derive(Debug)]
pub struct BitWriter<'a> {
    out: &'a mut [u8],
    byte: usize,
    pending: u64,
    pending_bits: u32,
}

impl<'a> BitWriter<'a> {
    /// Starts at the first byte of `out`. Bytes after the stream's end may be overwritten.
    #[inline]
    pub fn new(out: &'a mut [u8]) -> Self {
        Self { out, byte: 0, pending: 0, pending_bits: 0 }
    }

    /// Bits written so far.
    #[inline]
    pub fn bits(&self) -> usize {
        self.byte * 8 + self.pending_bits as usize
    }

    /// Bits that still fit.
    #[inline]
    pub fn room(&self) -> usize {
        (self.out.len() * 8).saturating_sub(self.bits())
    }

    /// Appends `fields`, each a value and its bits, for as long as `reserve` bytes stay free. Returns how many.
    /// It takes a third of the instructions that [`BitSink::put`] does.
    #[inline(always)]
    pub fn put_run(&mut self, fields: impl Iterator<Item = (u64, u32)>, reserve: usize) -> usize {
        let (mut pending, mut pending_bits, mut count) = (self.pending, self.pending_bits, 0);
        let end = self.out.len().saturating_sub(reserve);
        let mut rest = &mut self.out[self.byte.min(end)..end];
        let before = rest.len();
        for (value, bits) in fields {
            let Some(word) = rest.first_chunk_mut() else { break };
            pending |= value << pending_bits;
            *word = pending.to_le_bytes();
            let total = pending_bits + bits;
            rest = &mut rest[total as usize / 8 % 8..];
            (pending, pending_bits, count) = (pending >> (total & !7), total & 7, count + 1);
        }
        (self.byte, self.pending, self.pending_bits) =
            (self.byte + before - rest.len(), pending, pending_bits);
        count
    }

    /// The length in bytes, padded with zeros, or `None` if the buffer was too small.
    #[inline]
    pub fn finish(self) -> Option<usize> {
        Some(self.bits().div_ceil(8)).filter(|&length| length <= self.out.len())
    }
}

#[cold]
fn store_tail(out: &mut [u8], byte: usize, word: u64) {
    for (slot, value) in out.iter_mut().skip(byte).zip(word.to_le_bytes()) {
        *slot = value;
    }
}

impl BitSink for BitWriter<'_> {
    #[inline]
    fn put(&mut self, value: u64, bits: u32) {
        debug_assert!(bits <= MAX_FIELD_BITS && value >> bits == 0, "{value} does not fit in {bits} bits");
        // Storing a whole word every time costs less than a branch on whether it is full.
        self.pending |= value << self.pending_bits;
        match self.out.get_mut(self.byte..self.byte + 8) {
            Some(word) => word.copy_from_slice(&self.pending.to_le_bytes()),
            None => store_tail(self.out, self.byte, self.pending),
        }
        let total = self.pending_bits + bits;
        self.byte += (total / 8) as usize;
        self.pending >>= total & !7;
        self.pending_bits = total & 7;
    }
}

/// Writes into memory of its own, which grows, and is kept by [`BitBuffer::clear`].
#[derive(Clone, Debug, Default)]
pub struct BitBuffer {
    bytes: Vec<u8>,
    bits: usize,
}

impl BitBuffer {
    /// An empty buffer that takes `bytes` before it allocates again.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes + 8), bits: 0 }
    }

    /// Bits written so far.
    pub fn bits(&self) -> usize {
        self.bits
    }

    /// The stream, padded with zeros to whole bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Pads with zeros to the next whole byte.
    pub fn align(&mut self) {
        self.bits = self.bytes.len() * 8;
    }

    /// Forgets the stream.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bits = 0;
    }
}

impl BitSink for BitBuffer {
    #[inline]
    fn put(&mut self, value: u64, bits: u32) {
        debug_assert!(bits <= MAX_FIELD_BITS && value >> bits == 0, "{value} does not fit in {bits} bits");
        let used = self.bits % 8;
        let partial = if used == 0 { 0 } else { self.bytes.pop().unwrap_or(0) };
        self.bytes.extend_from_slice(&(u64::from(partial) | value << used).to_le_bytes());
        self.bits += bits as usize;
        self.bytes.truncate(self.bits.div_ceil(8));
    }
}

/// Reads what a [`BitSink`] wrote. No input can make it panic.
#[derive(Clone, Debug)]
pub struct BitReader<'a> {
    input: &'a [u8],
    position: usize,
    /// The last eight bytes, or as many as there are, in the top of a word. Most payloads are little else.
    tail: u64,
}

impl<'a> BitReader<'a> {
    /// Starts at the first bit of `input`.
    #[inline]
    pub fn new(input: &'a [u8]) -> Self {
        let short = || input.iter().fold(0, |tail, &byte| tail >> 8 | u64::from(byte) << 56);
        Self { input, position: 0, tail: input.last_chunk().copied().map_or_else(short, u64::from_le_bytes) }
    }

    /// Bits not yet read, padding included.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.input.len() * 8 - self.position
    }

    /// At least the next 57 bits, with zeros past the end.
    #[inline]
    fn peek(&self) -> u64 {
        match self.input.get(self.position / 8..).and_then(<[u8]>::first_chunk) {
            Some(word) => u64::from_le_bytes(*word) >> (self.position % 8),
            None => self.tail.unbounded_shr(64 - self.remaining() as u32),
        }
    }

    /// Reads `bits`, at most [`MAX_FIELD_BITS`].
    #[inline]
    pub fn take(&mut self, bits: u32) -> Result<u64, Malformed> {
        debug_assert!(bits <= MAX_FIELD_BITS);
        if bits as usize > self.remaining() {
            return Err(Malformed);
        }
        let value = self.peek() & low_mask(bits);
        self.position += bits as usize;
        Ok(value)
    }

    /// Reads one bit.
    #[inline]
    pub fn take_bool(&mut self) -> Result<bool, Malformed> {
        Ok(self.take(1)? == 1)
    }

    /// Reads 64 bits.
    #[inline]
    pub fn take_u64(&mut self) -> Result<u64, Malformed> {
        Ok(self.take(32)? | self.take(32)? << 32)
    }

    /// Reads up to `limit` zeros and the one that ends them, and returns the number of zeros.
    #[inline]
    pub fn take_unary(&mut self, limit: u32) -> Result<u32, Malformed> {
        let zeros = self.peek().trailing_zeros();
        if zeros > limit {
            return Err(Malformed);
        }
        self.take(zeros + 1).map(|_| zeros)
    }

    /// Reads what [`BitSink::put_golomb`] wrote.
    #[inline]
    pub fn take_golomb(&mut self, order: u32) -> Result<u32, Malformed> {
        let top = self.take_unary(32 - order)? + order;
        u32::try_from((1 << top | self.take(top)?) - (1 << order)).map_err(|_| Malformed)
    }

    /// Reads what [`BitSink::put_signed`] wrote.
    #[inline]
    pub fn take_signed(&mut self, order: u32) -> Result<i32, Malformed> {
        let folded = self.take_golomb(order)?;
        Ok((folded >> 1).cast_signed() ^ -(folded & 1).cast_signed())
    }

    /// Succeeds if nothing is left but the zeros that pad the last byte.
    pub fn finish(self) -> Result<(), Malformed> {
        if self.remaining() < 8 && self.peek() == 0 { Ok(()) } else { Err(Malformed) }
    }
}

#[cfg(test)]
mod tests;
