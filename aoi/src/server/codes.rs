//! This tick's encoded updates. One depends only on its entity and its form, so it is made on first use and
//! then appended, as ready bits, to every viewer's datagram.

use tickmesh_bits::{BitSink, BitWriter};
use tickmesh_sim::engine::{Record, Slot, Store};
use tickmesh_sim::schema::{MAX_SENT_BITS, Part};
use tickmesh_sim::{Data, State};

use super::code::{Code, Word};
use super::members::each;
use super::replicas::Replicas;
use crate::codec::row::{Layout, POSITION_FRACTION_BITS};
use crate::codec::snapshot::{JUMP_ORDER, Operation};
use crate::codec::update;

/// Room for the largest update.
const MAX_CODE_BYTES: usize = MAX_SENT_BITS / 8 + 128;
const PRECISIONS: usize = POSITION_FRACTION_BITS as usize + 1;
/// The tables before those of the deltas.
const WHOLE_TABLES: usize = 4 * PRECISIONS;

/// About how many times less a delta costs in a pass over all slots than on first use.
const EAGER_GAIN: usize = 3;

/// A way to write an entity.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// Against the default baseline, which is `age` ticks old.
    Delta {
        age: u32,
    },
    /// Against a baseline of its own.
    Aged {
        age: u32,
    },
    /// For a viewer that knows all about it but where it has moved. It has no code if there is more to tell.
    Moved {
        dropped: u32,
    },
    /// With the ticks since it `jumped`, if the client should know of that.
    Whole {
        dropped: u32,
        cold: bool,
        jumped: Option<u32>,
    },
    Spawn {
        dropped: u32,
    },
}

impl Form {
    /// Where its codes are kept, if they are.
    #[inline]
    fn table(self) -> Option<usize> {
        Some(match self {
            Self::Moved { dropped } => dropped as usize,
            Self::Spawn { dropped } => PRECISIONS + dropped as usize,
            Self::Whole { dropped, cold, jumped: None } => {
                (2 + usize::from(cold)) * PRECISIONS + dropped as usize
            }
            Self::Delta { age } => WHOLE_TABLES + age as usize,
            Self::Whole { .. } | Self::Aged { .. } => return None,
        })
    }
}

pub struct Codes {
    /// A table of `capacity` codes for each form.
    tables: Vec<u64>,
    capacity: usize,
    forms: usize,
    /// The entries made this tick, to forget them without clearing the tables.
    made: Vec<usize>,
    /// By age: how many deltas viewers took in this tick.
    demand: Vec<usize>,
    /// A bit for each age whose table was made in advance.
    eager: [u64; 4],
    spill: Vec<u8>,
    spilled: usize,
}

impl Codes {
    pub fn new(layout: &Layout, capacity: usize) -> Self {
        let forms = WHOLE_TABLES + layout.ages() as usize;
        Self {
            tables: vec![0; forms * capacity],
            capacity,
            forms,
            made: Vec::with_capacity(16 * capacity),
            demand: vec![0; layout.ages() as usize],
            eager: [0; 4],
            spill: vec![0; 128 * capacity + MAX_CODE_BYTES],
            spilled: 0,
        }
    }

    /// Forgets the last tick's codes, and makes in advance the deltas of each age that was then in demand. One
    /// pass in order of slot costs a fraction of what waiting for memory in the viewers' order does.
    pub fn begin_tick<E: State>(&mut self, replicas: &mut Replicas, store: &Store<E>) {
        self.made.drain(..).for_each(|entry| self.tables[entry] = Code::UNKNOWN.0);
        self.spilled = 0;
        if store.slots() > self.capacity {
            self.capacity = 2 * store.slots();
            self.tables = vec![0; self.forms * self.capacity];
        }
        replicas.retire(|slot| {
            (WHOLE_TABLES..self.forms)
                .for_each(|table| self.tables[table * self.capacity + slot.index()] = Code::UNKNOWN.0);
        });
        let was_made = std::mem::take(&mut self.eager);

        for (age, demand) in self.demand.iter_mut().enumerate() {
            self.eager[age / 64] |=
                u64::from(EAGER_GAIN * std::mem::take(demand) > replicas.busy()) << (age % 64);
        }
        for (word, eager) in self.eager.into_iter().enumerate() {
            for age in each(word, was_made[word] & !eager) {
                let table = &mut self.tables[(WHOLE_TABLES + age) * self.capacity..];
                replicas.active().for_each(|slot| table[slot.index()] = Code::UNKNOWN.0);
            }
            for age in each(word, eager) {
                make_table(self, replicas, store, age);
            }
        }
    }

    /// The codes of a routine `form` by slot, as far as they are made. The caller is about to take `count`.
    #[inline]
    pub fn table(&mut self, form: Form, count: u32) -> &[u64] {
        if let Form::Delta { age } = form {
            self.demand[age as usize] += count as usize;
        }
        &self.tables[form.table().expect("a routine form has a table") * self.capacity..][..self.capacity]
    }

    /// The code of the entity in `slot`. A routine form's may be [`Code::NONE`].
    #[inline]
    pub fn get<E: State>(&mut self, replicas: &Replicas, form: Form, slot: Slot, record: &Record<E>) -> Code {
        let Some(table) = form.table() else { return self.encode(replicas, form, slot, record) };
        let entry = table * self.capacity + slot.index();
        match Code(self.tables[entry]) {
            Code::UNKNOWN => self.make(entry, replicas, form, slot, record),
            code => code,
        }
    }

    /// The delta of an entity that has changed since a baseline of `age`, whatever else is true of it.
    #[inline]
    pub fn delta<E: State>(
        &mut self,
        replicas: &Replicas,
        (age, default_age): (u32, u32),
        slot: Slot,
        record: &Record<E>,
    ) -> Code {
        let shared = self.get(replicas, Form::Delta { age }, slot, record);
        if age == default_age && shared.is_ready() {
            return shared;
        }
        let form = if age == default_age { Form::Delta { age } } else { Form::Aged { age } };
        shared
            .aged(age, replicas.layout.age_bits)
            .unwrap_or_else(|| self.encode(replicas, form, slot, record))
    }

    #[inline(never)]
    fn make<E: State>(
        &mut self,
        entry: usize,
        replicas: &Replicas,
        form: Form,
        slot: Slot,
        record: &Record<E>,
    ) -> Code {
        let code = match form {
            Form::Delta { age } => self.make_delta(replicas, age, slot, record),
            Form::Moved { .. } if !replicas.has_only_moved(slot, replicas.tick) => Code::NONE,
            form => self.encode(replicas, form, slot, record),
        };
        self.tables[entry] = code.0;
        self.made.push(entry);
        code
    }

    /// The delta that any viewer at this baseline is sent without further thought, or [`Code::NONE`].
    #[inline(always)]
    fn make_delta<E: State>(
        &mut self,
        replicas: &Replicas,
        age: u32,
        slot: Slot,
        record: &Record<E>,
    ) -> Code {
        let (layout, tick) = (&replicas.layout, replicas.tick);
        let (baseline, replica) = (tick.back(age.into()), &replicas.details[slot.index()]);
        let continuous = replicas.since[slot.index()] <= baseline && replica.appeared <= baseline;
        if !continuous || replicas.is_at_rest(slot) || replica.interval > 0 || replica.dormant {
            return Code::NONE;
        }
        if replicas.changed[slot.index()] <= baseline {
            return Code::UNCHANGED;
        }
        let (kind, rows) = (
            &layout.kinds[usize::from(replica.kind)],
            (replicas.row(slot, baseline), replicas.row(slot, tick)),
        );
        let mut word = Word::default();
        Operation::Update.write(&mut word);
        let is_changed = update::write_delta(layout, kind, rows, (age, false), &mut word);
        word.put(0, u32::from(is_changed && kind.has_cold));
        let code = word.code().filter(|_| replica.cold_changed <= baseline);
        code.unwrap_or_else(|| self.encode(replicas, Form::Delta { age }, slot, record))
    }

    /// Encodes without the tables.
    #[inline(never)]
    fn encode<E: State>(&mut self, replicas: &Replicas, form: Form, slot: Slot, record: &Record<E>) -> Code {
        let (layout, tick) = (&replicas.layout, replicas.tick);
        if self.spill.len() < self.spilled + MAX_CODE_BYTES {
            self.spill.resize(2 * self.spill.len(), 0);
        }
        let (replica, row) = (&replicas.details[slot.index()], replicas.row(slot, tick));
        let kind = &layout.kinds[usize::from(replica.kind)];
        let bytes = &mut self.spill[self.spilled..];
        let mut out = BitWriter::new(bytes);
        let cold = match form {
            Form::Delta { age } | Form::Aged { age } => {
                if let Form::Aged { .. } = form {
                    Operation::Aged.write(&mut out);
                    out.put(age.into(), layout.age_bits);
                } else {
                    Operation::Update.write(&mut out);
                }
                let baseline = tick.back(age.into());
                update::write_delta(layout, kind, (replicas.row(slot, baseline), row), (age, true), &mut out);
                replica.cold_changed > baseline
            }
            Form::Moved { dropped } => {
                Operation::Whole.write(&mut out);
                out.put_bool(false);
                update::write_whole(layout, kind, row, dropped, &mut out);
                false
            }
            Form::Whole { dropped, cold, jumped } => {
                Operation::Whole.write(&mut out);
                out.put_bool(jumped.is_some());
                if let Some(age) = jumped {
                    out.put_golomb(age, JUMP_ORDER);
                }
                update::write_whole(layout, kind, row, dropped, &mut out);
                cold
            }
            Form::Spawn { dropped } => {
                Operation::Spawn.write(&mut out);
                record.id.pack(&mut out);
                out.put(replica.kind.into(), layout.kind_bits);
                update::write_whole(layout, kind, row, dropped, &mut out);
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
        let place = self.spilled;
        self.spilled += bits.div_ceil(8);
        Code::spilled(place, bits)
    }

    /// The bytes that spilled codes point into.
    pub fn spill(&self) -> &[u8] {
        &self.spill
    }
}

/// Makes every delta of one `age`.
#[inline(never)]
fn make_table<E: State>(codes: &mut Codes, replicas: &Replicas, store: &Store<E>, age: usize) {
    let start = (WHOLE_TABLES + age) * codes.capacity;
    for slot in replicas.active() {
        codes.tables[start + slot.index()] =
            codes.make_delta(replicas, age as u32, slot, store.record(slot)).0;
    }
}
