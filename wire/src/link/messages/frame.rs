//! The message frames of a data payload.
//!
//! ```text
//! tag u8        0x80 if another frame follows, | code
//! code 0..=124  an unreliable message of that many bytes
//! code 125      length u16, an unreliable message
//! code 126      offset u24, length u16, a segment of the reliable stream
//! code 127      received u24, credit u24: how far the peer's stream has arrived, and how far it may go
//! ```
//!
//! Offsets are the low bits of 64-bit positions. They are read as the nearest position, which is
//! safe because flow control and the replay window keep them within a few hundred kilobytes.

use crate::Reject;
use crate::cursor::{Reader, Writer};

const MORE: u8 = 0x80;
const LONG_UNRELIABLE: u8 = 125;
const SEGMENT: u8 = 126;
const PROGRESS: u8 = 127;

/// Storing a segment may shift a window's worth of bytes, so this bounds what one packet can cost.
pub(super) const MAX_SEGMENTS_PER_PACKET: usize = 8;

const SEGMENT_HEADER_BYTES: usize = 6;
pub(super) const PROGRESS_BYTES: usize = 7;
pub(super) const LONG_UNRELIABLE_HEADER_BYTES: usize = 3;

pub(super) enum Frame<'a> {
    Unreliable(&'a [u8]),
    Segment { offset: Offset, bytes: &'a [u8] },
    Progress { received: Offset, credit: Offset },
}

/// The low 24 bits of a position in a stream.
#[derive(Clone, Copy)]
pub(super) struct Offset(u32);

impl Offset {
    /// The position with these low bits that is nearest to `reference`, unless that is negative.
    pub fn near(self, reference: u64) -> Result<u64, Reject> {
        let distance = (self.0.wrapping_sub(reference as u32) << 8) as i32 >> 8;
        reference.checked_add_signed(distance.into()).ok_or(Reject::Malformed)
    }
}

/// Visits each frame, and leaves `reader` at the body.
pub(super) fn for_each<'a>(
    reader: &mut Reader<'a>,
    mut visit: impl FnMut(Frame<'a>) -> Result<(), Reject>,
) -> Result<(), Reject> {
    loop {
        let tag = reader.u8()?;
        visit(match tag & !MORE {
            PROGRESS => Frame::Progress { received: Offset(reader.u24()?), credit: Offset(reader.u24()?) },
            SEGMENT => Frame::Segment { offset: Offset(reader.u24()?), bytes: read_counted(reader)? },
            LONG_UNRELIABLE => Frame::Unreliable(read_counted(reader)?),
            len => Frame::Unreliable(reader.take(len.into())?),
        })?;
        if tag & MORE == 0 {
            return Ok(());
        }
    }
}

fn read_counted<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], Reject> {
    let len = reader.u16()?;
    reader.take(len.into())
}

pub(super) struct FrameWriter<'a> {
    writer: Writer<'a>,
    last_tag: Option<usize>,
    segments: usize,
}

impl<'a> FrameWriter<'a> {
    pub fn new(out: &'a mut [u8]) -> Self {
        Self { writer: Writer::new(out), last_tag: None, segments: 0 }
    }

    pub fn len(&self) -> usize {
        self.writer.len()
    }

    /// Returns whether it fitted.
    pub fn unreliable(&mut self, message: &[u8]) -> bool {
        let is_short = message.len() < LONG_UNRELIABLE.into();
        let header_bytes = if is_short { 1 } else { LONG_UNRELIABLE_HEADER_BYTES };
        if header_bytes + message.len() > self.writer.room() {
            return false;
        }
        if is_short {
            self.begin(message.len() as u8).put(message);
        } else {
            self.begin(LONG_UNRELIABLE).u16(message.len() as u16).put(message);
        }
        true
    }

    /// Returns whether it fitted.
    pub fn progress(&mut self, received: u64, credit: u64) -> bool {
        let fits = self.writer.room() >= PROGRESS_BYTES;
        if fits {
            self.begin(PROGRESS).u24(received).u24(credit);
        }
        fits
    }

    /// The longest segment that would fit.
    pub fn segment_room(&self) -> usize {
        if self.segments == MAX_SEGMENTS_PER_PACKET {
            return 0;
        }
        self.writer.room().saturating_sub(SEGMENT_HEADER_BYTES)
    }

    /// Takes the bytes in two parts, as a ring buffer holds them.
    pub fn segment(&mut self, offset: u64, [front, back]: [&[u8]; 2]) {
        self.segments += 1;
        self.begin(SEGMENT).u24(offset).u16((front.len() + back.len()) as u16).put(front).put(back);
    }

    fn begin(&mut self, code: u8) -> &mut Writer<'a> {
        if let Some(position) = self.last_tag.replace(self.writer.len()) {
            self.writer.set_flags(position, MORE);
        }
        self.writer.u8(code)
    }
}
