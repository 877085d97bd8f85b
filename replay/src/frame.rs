//! A file is [`MAGIC`], the format version in four bytes, and frames. A frame is a head and a zstd body:
//!
//! | offset | bytes | field |
//! |---|---|---|
//! | 0 | 1 | kind |
//! | 1 | 8 | tick |
//! | 9 | 4 | the body's length as stored |
//! | 13 | 4 | its length decompressed |
//! | 17 | 4 | CRC-32 of the stored body |
//! | 21 | 4 | CRC-32 of the 21 bytes before, so that a damaged length is not taken for a cut-off file |

use std::io::{self, Read, Seek, SeekFrom};

use tickmesh_sim::Tick;

use crate::fields::Fields;

/// The version of the format that this build writes. It reads the earlier ones too.
pub const FORMAT_VERSION: u32 = 2;

/// The most that one frame holds, stored or decompressed: one checkpoint, or a run of ticks.
pub const MAX_FRAME_BYTES: usize = 512 << 20;

/// The high bit and the line ending show a transfer that took the file for text.
pub(crate) const MAGIC: [u8; 8] = *b"\x89TMREC\r\n";
pub(crate) const HEAD_BYTES: usize = 25;

const MAX_HEADER_BYTES: usize = 1 << 20;
const MAX_END_BYTES: usize = 64;
/// Level 1 uses a window of 512 KiB. A body that asks for over 8 MiB is refused.
const ZSTD_LEVEL: i32 = 1;
const MAX_WINDOW_LOG: u32 = 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Header = 1,
    Ticks = 2,
    Checkpoint = 3,
    End = 4,
    /// Ticks of a state directory, each with its changes to the pending table.
    LoggedTicks = 5,
}

impl Kind {
    fn max_bytes(self) -> usize {
        match self {
            Self::Header => MAX_HEADER_BYTES,
            Self::Ticks | Self::LoggedTicks | Self::Checkpoint => MAX_FRAME_BYTES,
            Self::End => MAX_END_BYTES,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    pub kind: Kind,
    pub tick: Tick,
    pub stored_bytes: u32,
    pub plain_bytes: u32,
    pub body_crc: u32,
}

impl Head {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![self.kind as u8];
        out.extend(self.tick.0.to_le_bytes());
        out.extend([self.stored_bytes, self.plain_bytes, self.body_crc].map(u32::to_le_bytes).as_flattened());
        out.extend(crc32fast::hash(&out).to_le_bytes());
        out
    }

    pub fn decode(bytes: &[u8; HEAD_BYTES]) -> Result<Self, &'static str> {
        let (covered, crc) = bytes.split_at(HEAD_BYTES - 4);
        if crc32fast::hash(covered).to_le_bytes() != crc {
            return Err("its head fails its checksum");
        }
        let head = Self::parse(Fields(covered)).ok_or("it is of no known kind")?;
        if head.stored_bytes.max(head.plain_bytes) as usize > head.kind.max_bytes() {
            return Err("its length is over the limit");
        }
        Ok(head)
    }

    fn parse(mut fields: Fields) -> Option<Self> {
        let [number] = fields.array()?;
        let kinds = [Kind::Header, Kind::Ticks, Kind::Checkpoint, Kind::End, Kind::LoggedTicks];
        Some(Self {
            kind: kinds.into_iter().find(|&kind| kind as u8 == number)?,
            tick: Tick(fields.u64()?),
            stored_bytes: fields.u32()?,
            plain_bytes: fields.u32()?,
            body_crc: fields.u32()?,
        })
    }

    /// Checks and decompresses the body. Memory follows the bytes that come out, not the length claimed.
    pub fn open(&self, stored: &[u8]) -> Result<Vec<u8>, &'static str> {
        if crc32fast::hash(stored) != self.body_crc {
            return Err("its body fails its checksum");
        }
        let decompress = || -> io::Result<Vec<u8>> {
            let mut decoder = zstd::Decoder::with_buffer(stored)?;
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            let plain = read_up_to(&mut decoder, self.plain_bytes as usize)?;
            let exact = plain.len() == self.plain_bytes as usize && decoder.read(&mut [0])? == 0;
            if exact { Ok(plain) } else { Err(io::ErrorKind::InvalidData.into()) }
        };
        decompress().map_err(|_| "its body does not decompress to its stated length")
    }
}

/// A whole frame that holds `plain`.
pub(crate) fn encode(kind: Kind, tick: Tick, plain: &[u8]) -> io::Result<Vec<u8>> {
    let stored = zstd::bulk::compress(plain, ZSTD_LEVEL)?;
    let (bytes, limit) = (stored.len().max(plain.len()), kind.max_bytes());
    if bytes > limit {
        return Err(io::Error::other(format!(
            "tick {tick} needs a frame of {bytes} bytes, over the limit of {limit}"
        )));
    }
    let (stored_bytes, plain_bytes) = (stored.len() as u32, plain.len() as u32);
    let mut frame =
        Head { kind, tick, stored_bytes, plain_bytes, body_crc: crc32fast::hash(&stored) }.encode();
    frame.extend(stored);
    Ok(frame)
}

/// Whether `file` ends with an end frame. It reads only the last bytes.
pub(crate) fn is_ended(file: &mut (impl Read + Seek)) -> io::Result<bool> {
    let length = file.seek(SeekFrom::End(0))?;
    file.seek(SeekFrom::Start(length.saturating_sub((HEAD_BYTES + MAX_END_BYTES) as u64)))?;
    let tail = read_up_to(file, HEAD_BYTES + MAX_END_BYTES)?;
    Ok((0..tail.len()).filter_map(|start| tail[start..].split_first_chunk()).any(|(head, body)| {
        Head::decode(head)
            .is_ok_and(|head| head.kind == Kind::End && head.stored_bytes as usize == body.len())
    }))
}

/// Reads `limit` bytes, or fewer if the input ends. It never reserves more than `limit`.
pub(crate) fn read_up_to(input: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < limit {
        let step = bytes.len().max(64 << 10).min(limit - bytes.len());
        bytes.try_reserve_exact(step)?;
        if input.take(step as u64).read_to_end(&mut bytes)? < step {
            break;
        }
    }
    Ok(bytes)
}
