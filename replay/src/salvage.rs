//! Reading what is still sound in a damaged recording, so that recovery can use it, or know what it would lose.

use std::io;
use std::path::Path;

use tickmesh_sim::Tick;

use crate::TickEntry;
use crate::fields::Fields;
use crate::frame::{HEAD_BYTES, Head, Kind};

/// CRC-32's polynomial, with its bits reflected.
const POLYNOMIAL: u32 = 0xedb8_8320;

/// The frames of a recording that are sound, or have one flipped bit.
#[derive(Debug, Default)]
pub struct Salvage {
    /// Their ticks, in order. There may be gaps.
    pub ticks: Vec<TickEntry>,
    /// The last tick that they show to have been written, or `None` if there are no such frames.
    pub last_tick: Option<Tick>,
}

impl Salvage {
    /// Searches the whole file at `path`. A missing file has no frames.
    ///
    /// # Errors
    /// If the system cannot read it.
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut bytes = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        let (mut salvage, mut offset, mut last_end) = (Self::default(), 0, 0);
        while offset < bytes.len() {
            // Anywhere else, a repair could make a head out of other bytes.
            match salvage.add_frame(&mut bytes[offset..], offset == last_end) {
                Some(length) => (offset, last_end) = (offset + length, offset + length),
                None => offset += 1,
            }
        }
        Ok(salvage)
    }

    /// Takes the frame at the start of `bytes`, if there is one, and returns its length.
    fn add_frame(&mut self, bytes: &mut [u8], follows_a_frame: bool) -> Option<usize> {
        let (head, rest) = bytes.split_first_chunk_mut::<HEAD_BYTES>()?;
        let mut head = *head;
        let (covered, crc) = head.split_last_chunk_mut()?;
        if follows_a_frame && repair(covered, u32::from_le_bytes(*crc)) {
            *crc = crc32fast::hash(covered).to_le_bytes();
        }
        let head = Head::decode(&head).ok()?;
        let stored = rest.get_mut(..head.stored_bytes as usize)?;
        repair(stored, head.body_crc);
        let has_ticks = matches!(head.kind, Kind::Ticks | Kind::LoggedTicks);
        self.last_tick = self.last_tick.max(Some(head.tick.back(has_ticks.into())));
        if has_ticks && let Ok(body) = head.open(stored) {
            let (mut fields, mut tick) = (Fields(&body), head.tick);
            while let Some(entry) = TickEntry::decode(tick, &mut fields, head.kind == Kind::LoggedTicks) {
                self.last_tick = self.last_tick.max(Some(tick));
                self.ticks.push(entry);
                tick = Tick(tick.0.saturating_add(1));
            }
        }
        Some(HEAD_BYTES + stored.len())
    }
}

/// Mends `bytes` if one flipped bit, in them or in their `crc`, explains a mismatch. Returns whether one does.
fn repair(bytes: &mut [u8], crc: u32) -> bool {
    let mismatch = crc32fast::hash(bytes) ^ crc;
    if mismatch.count_ones() <= 1 {
        return mismatch != 0;
    }
    // A CRC is linear: what a flip does to it depends only on the bit's distance from the end.
    let mut effect = 1u32;
    for bit in (0..bytes.len() * 8).rev() {
        effect = effect >> 1 ^ (POLYNOMIAL * (effect & 1));
        if effect == mismatch {
            bytes[bit / 8] ^= 1 << (bit % 8);
            return true;
        }
    }
    false
}
