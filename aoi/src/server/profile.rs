//! What each field costs in the snapshots that a worker sends.
//!
//! An update carries several fields, whether or not they have changed. So the profiler charges an update to the fields
//! whose change caused it: a cold field if it carries those, else a discrete field, else the position and the angles.

use std::collections::BTreeMap;

use tickmesh_bits::BitReader;
use tickmesh_sim::engine::{Slot, Store};
use tickmesh_sim::schema::{FieldClass, KindLayout};
use tickmesh_sim::{Data, EntityId, State, Tick};

use crate::codec::notes::LONG_TAG_BITS;

/// A change is a cause of the updates of this many ticks.
const RECENT_TICKS: u64 = 8;
/// A position takes about three times the bits of an angle.
const POSITION_WEIGHT: f64 = 3.0;

/// An entity as it last was, and when each of its fields last changed.
struct Seen<E> {
    id: EntityId,
    state: E,
    changed: Vec<Option<Tick>>,
}

/// The bits sent since the profiler started, by kind and field.
pub struct ByteProfile<E> {
    layouts: Vec<KindLayout>,
    tick: Tick,
    /// By slot.
    seen: Vec<Option<Seen<E>>>,
    /// By kind and field.
    fields: Vec<Vec<f64>>,
    /// What no field has caused. These names are in brackets.
    other: BTreeMap<(&'static str, &'static str), usize>,
}

impl<E: State> Default for ByteProfile<E> {
    fn default() -> Self {
        let mut layouts = Vec::new();
        E::layouts(&mut layouts);
        let fields = layouts.iter().map(|layout| vec![0.0; layout.fields.len()]).collect();
        Self { layouts, tick: Tick::default(), seen: Vec::new(), fields, other: BTreeMap::new() }
    }
}

impl<E: State> ByteProfile<E> {
    /// Notes which fields have changed in `tick`. It must see every tick.
    pub fn observe(&mut self, store: &Store<E>, tick: Tick) {
        self.tick = tick;
        self.seen.resize_with(store.slots(), || None);
        for &slot in store.touched().iter().filter(|&&slot| store.holds(slot)) {
            let (record, seen) = (store.record(slot), &mut self.seen[slot.index()]);
            match seen.as_mut().filter(|it| it.id == record.id && it.state.kind() == record.state.kind()) {
                Some(Seen { state, changed, .. }) => {
                    record.state.visit_changes(state, &mut |field| changed[field] = Some(tick));
                    state.clone_from(&record.state);
                }
                None => {
                    let changed = vec![None; self.fields[record.state.kind()].len()];
                    *seen = Some(Seen { id: record.id, state: record.state.clone(), changed });
                }
            }
        }
    }

    /// Each kind and field, with its bytes.
    pub fn rows(&self) -> impl Iterator<Item = (&'static str, &'static str, f64)> {
        let of_kinds = self.layouts.iter().zip(&self.fields).flat_map(|(layout, bits)| {
            layout.fields.iter().zip(bits).map(|(&(field, _), &bits)| (layout.name, field, bits / 8.0))
        });
        of_kinds.chain(self.other.iter().map(|(&(kind, name), &bits)| (kind, name, bits as f64 / 8.0)))
    }

    /// Charges a message that [`Replicator::send_private`](super::Replicator::send_private) has made.
    pub fn charge_private(&mut self, store: &Store<E>, message: &[u8]) {
        let mut input = BitReader::new(message);
        let id = input.take(LONG_TAG_BITS).and_then(|_| EntityId::unpack(&mut input));
        match id.ok().and_then(|id| store.find(id)) {
            Some(slot) => self.charge(store, slot, &[&[FieldClass::Tier]], 8 * message.len()),
            None => self.charge_other("(snapshot)", "removals", 8 * message.len()),
        }
    }

    pub(super) fn charge_other(&mut self, kind: &'static str, name: &'static str, bits: usize) {
        *self.other.entry((kind, name)).or_default() += bits;
    }

    pub(super) fn charge_spawn(&mut self, state: &E, bits: usize) {
        self.charge_other(self.layouts[state.kind()].name, "(spawn)", bits);
    }

    /// Shares `bits` among the fields that have changed lately, in the first of the groups of `causes` that has any.
    /// Without any, as for a repeat after a loss, the field that changed last gets them.
    pub(super) fn charge(&mut self, store: &Store<E>, slot: Slot, causes: &[&[FieldClass]], bits: usize) {
        let (record, recent) = (store.record(slot), Some(self.tick.back(RECENT_TICKS)));
        let (kind, seen) =
            (record.state.kind(), self.seen[slot.index()].as_ref().filter(|it| it.id == record.id));
        let changed = |field: usize| seen.and_then(|seen| *seen.changed.get(field)?);
        let fields = &self.layouts[kind].fields;
        let of = |classes: &[FieldClass], since: Option<Tick>| -> Vec<usize> {
            let is_cause = |&field: &usize| classes.contains(&fields[field].1) && changed(field) >= since;
            (0..fields.len()).filter(is_cause).collect()
        };
        let lately = causes.iter().map(|classes| of(classes, recent)).find(|found| !found.is_empty());
        let last = || of(&causes.concat(), Some(Tick(0))).into_iter().max_by_key(|&field| changed(field));
        let Some(found) = lately.or_else(|| last().map(|field| vec![field])) else {
            return self.charge_other(self.layouts[kind].name, "(unchanged)", bits);
        };
        let weight =
            |field: usize| if fields[field].1 == FieldClass::Position { POSITION_WEIGHT } else { 1.0 };
        let total: f64 = found.iter().map(|&field| weight(field)).sum();
        found.into_iter().for_each(|field| self.fields[kind][field] += bits as f64 * weight(field) / total);
    }
}
