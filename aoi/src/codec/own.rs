//! A client's own avatar, which is sent exactly.
//!
//! ```text
//! own?[whole?[kind, cold?[cold fields], the other fields], or else n less one (4), n flags, the flagged words (16)]
//! ```
//!
//! Most of an avatar stays as it is. So its other fields, if they are short, count as n words, of which a snapshot has
//! those that have changed since the client last acknowledged one.

use tickmesh_bits::{BitReader, BitSink, BitWriter, Malformed, ones};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{State, Tick};

use super::row::Layout;

const WORDS: usize = 16;

/// The packed fields, if they fit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Words {
    bytes: [[u8; 2]; WORDS],
    count: u8,
}

impl Words {
    #[inline]
    fn of(avatar: &impl State) -> Self {
        // The writer is quickest with eight bytes to spare.
        let mut bytes = [0; 2 * WORDS + 8];
        let mut writer = BitWriter::new(&mut bytes);
        avatar.pack_part(Part::Own, &mut writer);
        let count = writer.bits().div_ceil(16);
        Self {
            bytes: std::array::from_fn(|word| bytes.as_chunks().0[word]),
            count: if count <= WORDS { count as u8 } else { 0 },
        }
    }
}

/// What a snapshot has of the avatar.
#[derive(Clone, Copy, Debug)]
pub enum OwnNews {
    None,
    /// A bit for each word.
    Words(u16),
    Whole {
        has_cold: bool,
    },
}

/// The avatar as last sent.
#[derive(Debug)]
pub struct Own<E> {
    /// The tick of the last snapshot whose avatar the client has acknowledged.
    pub acked: Tick,
    changed: Tick,
    /// When it last changed in a way that words cannot tell.
    reshaped: Tick,
    cold_changed: Tick,
    words: Words,
    /// By word, the low bits of the tick in which it last changed.
    stamps: [u16; WORDS],
    state: Option<E>,
}

impl<E: State> Own<E> {
    /// Nothing has been sent.
    pub fn new() -> Self {
        let (acked, changed, reshaped, cold_changed, words, stamps) = Default::default();
        Self { acked, changed, reshaped, cold_changed, words, stamps, state: None }
    }

    /// Notes the avatar's state at `tick`, and returns what to send of it.
    #[inline]
    pub fn observe(&mut self, state: &E, tick: Tick) -> OwnNews {
        let same = |part| self.state.as_ref().is_some_and(|sent| sent.same_part(state, part));
        let same_cold = same(Part::OwnCold);
        if !(same_cold && same(Part::Own)) {
            let words = Words::of(state);
            for ((stamp, old), new) in self.stamps.iter_mut().zip(self.words.bytes).zip(words.bytes) {
                *stamp = if old == new { *stamp } else { tick.0 as u16 };
            }
            self.reshaped = if same_cold && words.count == self.words.count && words.count > 0 {
                self.reshaped
            } else {
                tick
            };
            self.cold_changed = if same_cold { self.cold_changed } else { tick };
            (self.changed, self.words, self.state) = (tick, words, Some(state.clone()));
        }
        match u16::try_from(tick.since(self.acked)) {
            _ if self.changed <= self.acked => OwnNews::None,
            Ok(limit) if self.reshaped <= self.acked => {
                let is_new = |word: usize| (tick.0 as u16).wrapping_sub(self.stamps[word]) < limit;
                OwnNews::Words(
                    (0..WORDS).fold(0, |all, word| all | u16::from(is_new(word)) << word)
                        & u16::MAX >> (WORDS as u8 - self.words.count),
                )
            }
            _ => OwnNews::Whole { has_cold: self.cold_changed > self.acked },
        }
    }

    /// Writes `news` of the `avatar` that was last observed.
    #[inline]
    pub fn write(&self, layout: &Layout, avatar: &E, news: OwnNews, out: &mut impl BitSink) {
        match news {
            OwnNews::None => out.put(0, 1),
            OwnNews::Words(mask) => {
                let count = u32::from(self.words.count);
                out.put(u64::from(1 | (count - 1) << 2) | u64::from(mask) << 6, 6 + count);
                ones(mask.into())
                    .for_each(|word| out.put(u16::from_le_bytes(self.words.bytes[word % WORDS]).into(), 16));
            }
            OwnNews::Whole { has_cold } => {
                out.put((avatar.kind() as u64) << 2 | 3, 2 + layout.kind_bits);
                out.put_bool(has_cold);
                if has_cold {
                    avatar.pack_part(Part::OwnCold, out);
                }
                avatar.pack_part(Part::Own, out);
            }
        }
    }

    /// The avatar, if its client is known to have that `part` of it.
    pub fn acknowledged(&self, part: Part) -> Option<&E> {
        let changed = if part == Part::OwnCold { self.cold_changed } else { self.changed };
        self.state.as_ref().filter(|_| changed <= self.acked)
    }

    /// Has the whole avatar sent again.
    pub fn forget(&mut self) {
        self.state = None;
    }
}

/// Reads the avatar over the `known` one and its `words`. A snapshot that `is_late` gives `None`.
#[inline]
pub fn read<E: State>(
    layout: &Layout,
    known: Option<&E>,
    mut words: Words,
    is_late: bool,
    input: &mut BitReader,
) -> Result<Option<(E, Words)>, Malformed> {
    let has_news = input.take_bool()?;
    if has_news && input.take_bool()? {
        let kind = input.take(layout.kind_bits)? as usize;
        let mut avatar =
            known.filter(|it| it.kind() == kind).cloned().or_else(|| E::blank(kind)).ok_or(Malformed)?;
        if input.take_bool()? {
            avatar.unpack_part(Part::OwnCold, input)?;
        }
        avatar.unpack_part(Part::Own, input)?;
        return Ok((!is_late).then(|| (avatar.clone(), Words::of(&avatar))));
    }
    let count = if has_news { input.take(4)? as u32 + 1 } else { 0 };
    for word in ones(input.take(count)?) {
        words.bytes[word % WORDS] = (input.take(16)? as u16).to_le_bytes();
    }
    if is_late {
        return Ok(None);
    }
    let mut avatar = known.ok_or(Malformed)?.clone();
    if has_news {
        avatar.unpack_part(Part::Own, &mut BitReader::new(words.bytes.as_flattened()))?;
    }
    Ok(Some((avatar, words)))
}
