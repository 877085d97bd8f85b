//! Streams a recording, one frame in memory at a time.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use tickmesh_sim::Tick;

use crate::fields::Fields;
use crate::frame::{HEAD_BYTES, Head, Kind, MAGIC, read_up_to};
use crate::{Checkpoint, Entry, Error, FORMAT_VERSION, Header, TickEntry};

/// How a recording ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With its end frame.
    Whole,
    /// Without: its writer was killed, ran out of disk or is still writing, or the file is a partial copy.
    CutOff,
}

/// Reads the header of the recording at `path`, of whatever game.
///
/// # Errors
/// As [`Reader::open`].
pub fn read_header(path: impl AsRef<Path>) -> Result<Header, Error> {
    Reader::open(path).map(|reader| reader.header)
}

/// The entries of a recording, in order. Ticks follow one another without a gap, and an error is the last item.
///
/// No file can make it panic, or hold more than twice [`MAX_FRAME_BYTES`](crate::MAX_FRAME_BYTES) and an
/// 8 MiB window.
#[derive(Debug)]
pub struct Reader<R = BufReader<File>> {
    frames: Frames<R>,
    header: Header,
    last_tick: Tick,
    /// The body of the current frame of ticks, and how much of it has been read.
    ticks: Vec<u8>,
    ticks_read: usize,
    /// Whether that frame is of [`Kind::LoggedTicks`].
    is_logged: bool,
    ending: Option<Ending>,
    failed: bool,
}

impl Reader {
    /// Opens the recording at `path`. [`Header::check`] tells whether it is of a given game.
    ///
    /// # Errors
    /// If the file cannot be read, is no recording, is of another format version, or lacks a sound header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(BufReader::new(File::open(path)?))
    }
}

impl<R: BufRead> Reader<R> {
    /// Reads a recording from `input`.
    ///
    /// # Errors
    /// As [`Reader::open`].
    pub fn new(mut input: R) -> Result<Self, Error> {
        if !MAGIC.starts_with(&read_up_to(&mut input, MAGIC.len())?) {
            return Err(Error::NotARecording);
        }
        let version = Fields(&read_up_to(&mut input, 4)?).u32().ok_or(Error::NoHeader)?;
        let mut frames = Frames { input, begun: 0, start: 0, end: MAGIC.len() as u64 + 4 };
        let header = match frames.read_header() {
            Ok(header) if header.format_version == version => header,
            Ok(header) => {
                return Err(Error::DamagedVersion { found: version, header: header.format_version });
            }
            Err(_) if version > FORMAT_VERSION => return Err(Error::OtherVersion(version)),
            Err(error) => return Err(error),
        };
        let last_tick = header.genesis.tick;
        Ok(Self {
            frames,
            header,
            last_tick,
            ticks: Vec::new(),
            ticks_read: 0,
            is_logged: false,
            ending: None,
            failed: false,
        })
    }

    /// The header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// How the recording ends, once the last entry has been read.
    pub fn ending(&self) -> Option<Ending> {
        self.ending
    }

    /// The bytes up to the end of the last whole frame read.
    pub fn bytes(&self) -> u64 {
        self.frames.end
    }

    fn read_entry(&mut self) -> Result<Option<Entry>, Error> {
        if self.ticks_read == self.ticks.len() {
            (self.ticks, self.ticks_read) = (Vec::new(), 0);
            let Some((head, body)) = self.frames.read()? else {
                self.ending = Some(Ending::CutOff);
                return Ok(None);
            };
            if head.tick != self.last_tick + u64::from(matches!(head.kind, Kind::Ticks | Kind::LoggedTicks)) {
                return Err(self.frames.corrupt("its tick does not follow from the frame before"));
            }
            match head.kind {
                Kind::Header => return Err(self.frames.corrupt("it is a second header")),
                Kind::Ticks | Kind::LoggedTicks => {
                    (self.ticks, self.is_logged) = (body, head.kind == Kind::LoggedTicks)
                }
                Kind::Checkpoint => {
                    let checkpoint = Checkpoint::decode(head.tick, body)
                        .ok_or_else(|| self.frames.corrupt("it is not a list of parts"))?;
                    return Ok(Some(Entry::Checkpoint(checkpoint)));
                }
                Kind::End if body.is_empty() && self.frames.input.fill_buf()?.is_empty() => {
                    self.ending = Some(Ending::Whole);
                    return Ok(None);
                }
                Kind::End => return Err(self.frames.corrupt("it is the end, and more follows")),
            }
        }
        let mut fields = Fields(&self.ticks[self.ticks_read..]);
        let entry = TickEntry::decode(self.last_tick + 1, &mut fields, self.is_logged)
            .ok_or_else(|| self.frames.corrupt("it is not a list of ticks"))?;
        (self.last_tick, self.ticks_read) = (entry.tick, self.ticks.len() - fields.0.len());
        Ok(Some(Entry::Tick(entry)))
    }
}

impl<R: BufRead> Iterator for Reader<R> {
    type Item = Result<Entry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed || self.ending.is_some() {
            return None;
        }
        self.read_entry().inspect_err(|_| self.failed = true).transpose()
    }
}

#[derive(Debug)]
struct Frames<R> {
    input: R,
    begun: u64,
    /// The offset of the frame last begun.
    start: u64,
    /// The offset after the last whole frame.
    end: u64,
}

impl<R: BufRead> Frames<R> {
    /// The next frame with its body decompressed, or `None` if the file holds no further whole frame.
    fn read(&mut self) -> Result<Option<(Head, Vec<u8>)>, Error> {
        (self.begun, self.start) = (self.begun + 1, self.end);
        let Some(bytes) = Fields(&read_up_to(&mut self.input, HEAD_BYTES)?).array() else {
            return Ok(None);
        };
        // After a power cut, some file systems fill what was never written with zeros.
        if bytes == [0; HEAD_BYTES] && self.only_zeros_follow()? {
            return Ok(None);
        }
        let head = Head::decode(&bytes).map_err(|fault| self.corrupt(fault))?;
        let stored = read_up_to(&mut self.input, head.stored_bytes as usize)?;
        if stored.len() < head.stored_bytes as usize {
            return Ok(None);
        }
        let body = head.open(&stored).map_err(|fault| self.corrupt(fault))?;
        self.end += (HEAD_BYTES + stored.len()) as u64;
        Ok(Some((head, body)))
    }

    fn read_header(&mut self) -> Result<Header, Error> {
        let (head, body) = self.read()?.ok_or(Error::NoHeader)?;
        Header::decode(head.tick, &body)
            .filter(|_| head.kind == Kind::Header)
            .ok_or_else(|| self.corrupt("it is not a header"))
    }

    fn only_zeros_follow(&mut self) -> Result<bool, Error> {
        loop {
            let bytes = self.input.fill_buf()?;
            let length = bytes.len();
            if length == 0 || bytes.iter().any(|&byte| byte != 0) {
                return Ok(length == 0);
            }
            self.input.consume(length);
        }
    }

    fn corrupt(&self, fault: &'static str) -> Error {
        Error::Corrupt { frame: self.begun - 1, offset: self.start, fault }
    }
}
