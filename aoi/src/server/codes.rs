//! This tick's encoded updates. One depends only on its entity and its form, so it is made on first use and
//! then appended, as ready bits, to every viewer's datagram.

use tickmesh_sim::engine::{Record, Slot, Store};
use tickmesh_sim::schema::{MAX_SENT_BITS, Part};
use tickmesh_sim::{Data, State, Tick};
use tickmesh_wire::bits::{BitSink, BitWriter};

use super::replicas::Replicas;
use crate::codec::row::{Layout, POSITION_FRACTION_BITS};

/// Room for the largest update.
const MAX_CODE_BYTES: usize = MAX_SENT_BITS / 8 + 128;
const PRECISIONS: usize = POSITION_FRACTION_BITS as usize + 1;

/// A way to write an entity.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    Delta { age: u32 },
    Whole { dropped: u32, cold: bool },
    Spawn { dropped: u32 },
}

/// Up to 55 bits, or the place of more. The low six bits are the length, or a mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u64);

impl Code {
    pub const UNKNOWN: Self = Self(0);
    const INLINE_BITS: u32 = 55;
    const SPILLED: u64 = 62;
    /// No bits, for an operation without a body.
    pub const EMPTY: Self = Self(1 << 6);
    /// There is no such delta, or whether to send it depends on the viewer.
    pub const NONE: Self = Self(1 << 6 | 63);

    #[inline]
    fn inline(value: u64, bits: u32) -> Self {
        Self(value << 7 | u64::from(bits))
    }

    /// The bits and their number, unless they are spilled.
    #[inline]
    pub fn as_inline(self) -> Option<(u64, u32)> {
        (self.0 & 63 < Self::SPILLED).then_some((self.0 >> 7, (self.0 & 63) as u32))
    }

    /// The bits and their number. If they are spilled, the number is more than a word takes.
    #[inline]
    pub fn as_word(self) -> (u64, u32) {
        (self.0 >> 7, (self.0 & 63) as u32)
    }

    /// Whether it is a delta that any viewer at its baseline can be sent.
    #[inline]
    pub fn is_ready(self) -> bool {
        self.0 > Self::NONE.0
    }

    #[inline]
    pub fn bits(self) -> u32 {
        self.as_inline().map_or(u32::from((self.0 >> 7) as u16), |(_, bits)| bits)
    }
}

/// What encoding reads.
pub struct Source<'a> {
    pub layout: &'a Layout,
    pub replicas: &'a Replicas,
    pub tick: Tick,
}

pub struct Codes {
    /// A table of `capacity` codes for each form.
    tables: Vec<u64>,
    capacity: usize,
    forms: usize,
    /// The entries made this tick, to forget them without clearing the tables.
    made: Vec<usize>,
    /// By age: how many deltas viewers took in this tick, and whether the whole table was made in advance.
    demand: Vec<(usize, bool)>,
    spill: Vec<u8>,
    spilled: usize,
}

impl Codes {
    pub fn new(layout: &Layout, capacity: usize) -> Self {
        let forms = 3 * PRECISIONS + layout.ages() as usize;
        Self {
            tables: vec![0; forms * capacity],
            capacity,
            forms,
            made: Vec::with_capacity(16 * capacity),
            demand: vec![(0, false); layout.ages() as usize],
            spill: vec![0; 128 * capacity + MAX_CODE_BYTES],
            spilled: 0,
        }
    }

    /// Forgets the last tick's codes, and makes in advance the deltas of each age that was then in demand. One
    /// pass in order of slot costs a fraction of what waiting for memory in the viewers' order does.
    pub fn begin_tick<E: State>(&mut self, source: &Source, store: &Store<E>) {
        self.made.drain(..).for_each(|entry| self.tables[entry] = Code::UNKNOWN.0);
        self.spilled = 0;
        if store.slots() > self.capacity {
            self.capacity = 2 * store.slots();
            self.tables = vec![0; self.forms * self.capacity];
        }
        for age in 0..self.demand.len() {
            let is_wanted = self.demand[age].0 > source.replicas.busy();
            let (_, was_made) = std::mem::replace(&mut self.demand[age], (0, is_wanted));
            let start = (3 * PRECISIONS + age) * self.capacity;
            if is_wanted {
                let baseline = source.tick.back(age as u64);
                for (slot, &changed) in (0..).map(Slot).zip(&source.replicas.changed) {
                    let code = if changed > baseline {
                        self.make_delta(source, age as u32, slot, store.record(slot))
                    } else {
                        Code::NONE
                    };
                    self.tables[start + slot.index()] = code.0;
                }
            } else if was_made {
                self.tables[start..][..store.slots()].fill(Code::UNKNOWN.0);
            }
        }
    }

    /// The deltas of `age` by slot, as far as they are made, of which the caller is about to take `count`.
    #[inline]
    pub fn deltas(&mut self, age: u32, count: u32) -> &[u64] {
        self.demand[age as usize].0 += count as usize;
        &self.tables[(3 * PRECISIONS + age as usize) * self.capacity..][..self.capacity]
    }

    /// The code of the entity in `slot`.
    #[inline]
    pub fn get<E: State>(&mut self, source: &Source, form: Form, slot: Slot, record: &Record<E>) -> Code {
        let table = match form {
            Form::Spawn { dropped } => dropped as usize,
            Form::Whole { dropped, cold } => (1 + usize::from(cold)) * PRECISIONS + dropped as usize,
            Form::Delta { age } => 3 * PRECISIONS + age as usize,
        };
        let entry = table * self.capacity + slot.index();
        match Code(self.tables[entry]) {
            Code::UNKNOWN => self.make(entry, source, form, slot, record),
            code => code,
        }
    }

    #[inline(never)]
    fn make<E: State>(
        &mut self,
        entry: usize,
        source: &Source,
        form: Form,
        slot: Slot,
        record: &Record<E>,
    ) -> Code {
        let code = match form {
            Form::Delta { age } => self.make_delta(source, age, slot, record),
            form => self.encode(source, form, slot, record),
        };
        self.tables[entry] = code.0;
        self.made.push(entry);
        code
    }

    /// The delta that any viewer at this baseline is sent without further thought, or [`Code::NONE`].
    #[inline(always)]
    fn make_delta<E: State>(&mut self, source: &Source, age: u32, slot: Slot, record: &Record<E>) -> Code {
        let Source { layout, replicas, tick } = *source;
        let (baseline, replica) = (tick.back(age.into()), &replicas.details[slot.index()]);
        let continuous = replicas.since[slot.index()] <= baseline && replica.appeared <= baseline;
        if !continuous
            || replicas.changed[slot.index()] <= baseline
            || replica.interval > 0
            || replica.dormant
        {
            return Code::NONE;
        }
        match layout.coasting(replicas.row(slot, baseline), replicas.row(slot, tick), age) {
            Some((value, bits)) if replica.cold_changed <= baseline => Code::inline(value, bits),
            _ => self.encode(source, Form::Delta { age }, slot, record),
        }
    }

    /// Encodes without the tables.
    #[inline(never)]
    pub fn encode<E: State>(&mut self, source: &Source, form: Form, slot: Slot, record: &Record<E>) -> Code {
        let Source { layout, replicas, tick } = *source;
        if self.spill.len() < self.spilled + MAX_CODE_BYTES {
            self.spill.resize(2 * self.spill.len(), 0);
        }
        let (replica, row) = (&replicas.details[slot.index()], replicas.row(slot, tick));
        let kind = &layout.kinds[usize::from(replica.kind)];
        let bytes = &mut self.spill[self.spilled..];
        let mut out = BitWriter::new(bytes);
        let cold = match form {
            Form::Delta { age } => {
                let baseline = tick.back(age.into());
                layout.write_changed(kind, replicas.row(slot, baseline), row, age, &mut out);
                replica.cold_changed > baseline
            }
            Form::Whole { dropped, cold } => {
                layout.write_whole(kind, row, dropped, &mut out);
                cold
            }
            Form::Spawn { dropped } => {
                record.id.pack(&mut out);
                out.put(replica.kind.into(), layout.kind_bits);
                layout.write_whole(kind, row, dropped, &mut out);
                true
            }
        };
        if kind.has_cold {
            out.put_bool(cold);
            if cold {
                record.state.pack_part(Part::Cold, &mut out);
            }
        }
        let bits = out.bits();
        if bits <= Code::INLINE_BITS as usize {
            let word = u64::from_le_bytes(*bytes.first_chunk().expect("there is room for any code"));
            return Code::inline(word & ((1 << bits) - 1), bits as u32);
        }
        let place = self.spilled as u64;
        self.spilled += bits.div_ceil(8);
        Code((place << 16 | bits as u64) << 7 | Code::SPILLED)
    }

    #[inline]
    pub fn write(&self, code: Code, out: &mut BitWriter) {
        match code.as_inline() {
            Some((value, bits)) => out.put(value, bits),
            None => out.put_stream(&self.spill[(code.0 >> 23) as usize..], code.bits() as usize),
        }
    }
}
