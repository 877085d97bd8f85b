//! The bodies of a room's data packets. Each repeats all that the other end has not acknowledged, so a lost
//! packet is mended by the next. `eg` is an Exp-Golomb code of order 2, and `±eg` a signed one.
//!
//! ```text
//! up     known 32, first input - known ±eg, (1, input)*, 0, hashes eg, [first hash - known ±eg, hash 32 *]
//! down   first turn 32, held - first ±eg, hashed - first ±eg, lead 8, (1, turn)*, 0, more 1
//! turn   0 (those present in the turn before, or all, and nothing else happens) or 1 and a roll of 4 × 16,
//!        then an input for each seat that is present
//! input  0 (as the one before it in this packet, or the default) or 1 and the game's `Input`
//! ```

use std::ops::RangeInclusive;

use tickmesh_bits::{BitReader, BitSink, BitWriter, Malformed};
use tickmesh_sim::{Data, List, Tick};
use tickmesh_wire::MAX_UNRELIABLE_BYTES;

use crate::{HORIZON, Roll, Seats, Turn, TurnLog};

const ORDER: u32 = 2;
const MAX_HASHES: usize = 16;
/// More than all of a body but its inputs or turns, in either direction.
const FRAME_BYTES: usize = 24;

/// How much of a datagram messages may take, so that a turn of `seats` still fits, or an input and its hashes.
pub fn message_room<I: Data>(seats: usize) -> usize {
    let needed = FRAME_BYTES + (turn_bits::<I>(seats).div_ceil(8)).max(64 + 4 * MAX_HASHES + 1);
    (MAX_UNRELIABLE_BYTES - needed).min(MAX_UNRELIABLE_BYTES / 2)
}

fn turn_bits<I: Data>(seats: usize) -> usize {
    2 + Roll::MAX_BITS + seats * (1 + I::MAX_BITS)
}

fn put_tick(out: &mut BitWriter, tick: Tick) {
    (tick.0 as u32).pack(out);
}

fn put_offset(out: &mut BitWriter, tick: Tick, base: Tick) {
    out.put_signed(tick.0.wrapping_sub(base.0) as i32, ORDER);
}

fn take_offset(input: &mut BitReader, base: Tick) -> Result<Tick, Malformed> {
    base.0.checked_add_signed(input.take_signed(ORDER)?.into()).map(Tick).ok_or(Malformed)
}

#[inline]
fn put_input<I: Data>(out: &mut BitWriter, input: &I, before: &I) {
    out.put_bool(input != before);
    if input != before {
        input.pack(out);
    }
}

/// What a client sends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Upload<I> {
    /// The last turn that it has, with none missing before.
    pub known: Tick,
    /// The tick of the first input.
    pub first_input: Tick,
    /// Its inputs, for consecutive ticks.
    pub inputs: Vec<I>,
    /// The tick of the first hash.
    pub first_hash: Tick,
    /// The low halves of its confirmed world's hashes, [`hash_every`](crate::SyncSettings::hash_every) ticks apart.
    pub hashes: List<u32, MAX_HASHES>,
}

impl<I: Data + Default> Upload<I> {
    /// An empty one, which takes any packet without allocating.
    pub fn new() -> Self {
        Self { inputs: Vec::with_capacity(HORIZON as usize), ..Self::default() }
    }

    /// Writes it with as many inputs as fit, and returns its length. That is zero if nothing fits.
    pub fn write(&self, out: &mut [u8]) -> usize {
        let (mut out, blank) = (BitWriter::new(out), I::default());
        put_tick(&mut out, self.known);
        put_offset(&mut out, self.first_input, self.known);
        let reserve = 2 + I::MAX_BITS + 8 * FRAME_BYTES / 2 + 32 * self.hashes.len();
        let before = std::iter::once(&blank).chain(&self.inputs);
        for (input, before) in self.inputs.iter().zip(before).take(HORIZON as usize) {
            if out.room() < reserve {
                break;
            }
            out.put_bool(true);
            put_input(&mut out, input, before);
        }
        out.put_bool(false);
        out.put_golomb(self.hashes.len() as u32, ORDER);
        if !self.hashes.is_empty() {
            put_offset(&mut out, self.first_hash, self.known);
            self.hashes.iter().for_each(|hash| hash.pack(&mut out));
        }
        out.finish().unwrap_or(0)
    }

    /// Becomes what `body` holds.
    ///
    /// # Errors
    /// If that is not what [`Upload::write`] writes.
    pub fn read(&mut self, body: &[u8]) -> Result<(), Malformed> {
        let mut input = BitReader::new(body);
        self.known = Tick(input.take(32)?);
        self.first_input = take_offset(&mut input, self.known)?;
        self.inputs.clear();
        while input.take_bool()? {
            if self.inputs.len() == HORIZON as usize {
                return Err(Malformed);
            }
            let next = Option::<I>::unpack(&mut input)?.or_else(|| self.inputs.last().cloned());
            self.inputs.push(next.unwrap_or_default());
        }
        self.hashes.clear();
        let hashes = input.take_golomb(ORDER)?;
        self.first_hash = if hashes > 0 { take_offset(&mut input, self.known)? } else { Tick(0) };
        for _ in 0..hashes {
            self.hashes.try_push(u32::unpack(&mut input)?).map_err(|_| Malformed)?;
        }
        input.finish()
    }
}

/// What the server tells a player of that player's own packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// The tick of the last input that it holds. Zero until one has come in time.
    pub held: Tick,
    /// The tick of the last hash that it has taken.
    pub hashed: Tick,
    /// How much earlier than the room's mean this player's inputs arrive, in 16ths of a tick.
    pub lead: i8,
}

/// Writes as many of the turns of `ticks` as fit. Returns the length, and the first tick that was left out.
pub fn write_turns<I: Data + Default>(
    out: &mut [u8],
    receipt: &Receipt,
    log: &TurnLog<I>,
    ticks: RangeInclusive<Tick>,
) -> (usize, Tick) {
    let (mut out, blank, (first, last)) = (BitWriter::new(out), I::default(), ticks.into_inner());
    put_tick(&mut out, first);
    put_offset(&mut out, receipt.held, first);
    put_offset(&mut out, receipt.hashed, first);
    receipt.lead.pack(&mut out);
    let seats = log.turn(first).inputs.len();
    let (mut tick, mut present, mut before) = (first, Seats::all(seats), [&blank; 16]);
    while tick <= last && out.room() >= turn_bits::<I>(seats) + 2 {
        let Turn { roll, inputs } = log.turn(tick);
        out.put_bool(true);
        (roll != Roll::plain(present)).then_some(roll).pack(&mut out);
        for seat in roll.present.iter() {
            put_input(&mut out, &inputs[seat], std::mem::replace(&mut before[seat], &inputs[seat]));
        }
        (tick, present) = (tick + 1, roll.present);
    }
    out.put_bool(false);
    out.put_bool(tick <= last);
    out.finish().map_or((0, first), |length| (length, tick))
}

/// Gives `take` each turn in `body`, with its tick. `inputs` is scratch, with a place for each seat. Returns the
/// receipt, and whether the server has more turns than these.
///
/// # Errors
/// If `body` is not what [`write_turns`] writes.
pub fn read_turns<I: Data + Default>(
    body: &[u8],
    inputs: &mut [I],
    mut take: impl FnMut(Tick, Turn<I>),
) -> Result<(Receipt, bool), Malformed> {
    let mut input = BitReader::new(body);
    let mut tick = Tick(input.take(32)?);
    let (held, hashed) = (take_offset(&mut input, tick)?, take_offset(&mut input, tick)?);
    let receipt = Receipt { held, hashed, lead: Data::unpack(&mut input)? };
    let all = Seats::all(inputs.len());
    let mut present = all;
    inputs.fill(I::default());
    while input.take_bool()? {
        let roll = Option::unpack(&mut input)?.unwrap_or(Roll::plain(present));
        if (roll.present.0 | roll.leaves.0 | roll.joins.0 | roll.saves.0) & !all.0 != 0 {
            return Err(Malformed);
        }
        for seat in roll.present.iter() {
            if input.take_bool()? {
                inputs[seat] = I::unpack(&mut input)?;
            }
        }
        take(tick, Turn { roll, inputs });
        (tick, present) = (tick + 1, roll.present);
    }
    let has_more = input.take_bool()?;
    input.finish().map(|()| (receipt, has_more))
}
