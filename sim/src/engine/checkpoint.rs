//! Saving a settled shard, and building shards from what any number of others saved.
//!
//! A part is a bit stream of lists, in which a one precedes each item and a zero ends the list:
//!
//! | list | item |
//! |---|---|
//! | entities | id, role, vitals, state. If it has changed node, a 3, its custody and its generation precede the role |
//! | effects for the next tick | source, order, target, effect |
//! | effects going back | the same |
//! | one per frame of history, newest first | id, position, stride, hitbox, group, a one |

use std::ops::Range;

use tickmesh_wire::bits::{BitReader, BitSink, Malformed};

use super::custody::Papers;
use super::history::Target;
use super::{Envelope, Genesis, Mail, Record, Shard, Vitals};
use crate::{Data, EntityId, Game, Tick};

/// Where a restored entity belongs, as one shard sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// This shard owns it.
    Owned,
    /// This shard keeps a ghost of it.
    Ghost,
    /// It is of no concern here.
    Elsewhere,
}

/// Whose an avatar is. The world does not know, so this is saved beside a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The player's account.
    pub client_id: u64,
    /// The avatar.
    pub avatar: EntityId,
}

impl<G: Game> Shard<G> {
    /// About how many bytes [`Shard::save`] writes: rather more, unless the game's vectors and strings are long.
    pub fn estimate_saved_bytes(&self) -> usize {
        let entity = 18 + Vitals::MAX_BITS.div_ceil(8) + size_of::<G::Entity>();
        let effects = self.mailroom.arrived.len() + self.mailroom.returning.len();
        let targets: usize = self.past.history.frames().map(|frame| frame.targets.len()).sum();
        64 + self.past.store.owned_count() * entity
            + effects * size_of::<Envelope<G::Effect>>()
            + targets * (Target::MAX_BITS + 1).div_ceil(8)
    }

    /// Writes this shard's part of a checkpoint. The parts of all shards hold everything exactly once.
    pub fn save<S: BitSink>(&self, out: &mut S) {
        self.save_recent(usize::MAX, out);
    }

    /// Like [`Shard::save`], with only the newest `frames` of history. [`Shard::save_ahead`] gives the others.
    pub fn save_recent<S: BitSink>(&self, frames: usize, out: &mut S) {
        self.save_present(out);
        self.save_history(0..frames, self.past.history.frames().count(), out);
    }

    /// Like [`Shard::save`], for a world that goes on with the longest rewind of `genesis`. History that this
    /// shard lacks is empty.
    pub fn save_for(&self, genesis: &Genesis, out: &mut impl BitSink) {
        self.save_present(out);
        self.save_history(0..usize::MAX, genesis.max_rewind_ticks() as usize + 1, out);
    }

    fn save_present<S: BitSink>(&self, out: &mut S) {
        put_list(out, self.past.store.owned(), |(_, record), out| {
            Papers::of(record).pack(out);
            record.state.pack(out);
        });
        let arrived = self.mailroom.arrived.iter().filter(|(_, broadcast)| self.lead || !broadcast);
        put_list(out, arrived, |(envelope, _), out| envelope.pack(out));
        put_list(out, self.mailroom.returning.iter().filter(|_| self.lead), Envelope::pack);
    }

    /// Writes a part for a checkpoint that is `ages.start` ticks away. It holds only the frames of history that will
    /// then have these `ages`, which no tick can change any more.
    pub fn save_ahead(&self, ages: Range<usize>, out: &mut impl BitSink) {
        // No entities, and neither kind of effect.
        out.put(0, 3);
        self.save_history(ages, self.past.history.frames().count(), out);
    }

    fn save_history(&self, ages: Range<usize>, lists: usize, out: &mut impl BitSink) {
        let mut frames = self.past.history.frames();
        for age in 0..lists {
            let targets =
                ages.contains(&age).then(|| frames.next()).flatten().map_or(&[][..], |it| &it.targets);
            put_list(out, targets.iter().filter(|target| target.owned), Target::pack);
        }
    }

    /// Fills a new shard from all the parts saved at `tick`, and leaves it settled.
    ///
    /// # Errors
    /// If a part is not what [`Shard::save`] writes for this game and genesis.
    pub fn restore<'a>(
        &mut self,
        tick: Tick,
        parts: impl IntoIterator<Item = &'a [u8]>,
        residence: impl Fn(&Record<G::Entity>) -> Residence,
    ) -> Result<(), Malformed> {
        (self.past.tick, self.populated) = (tick, true);
        for part in parts {
            let mut input = BitReader::new(part);
            self.restore_entities(&mut input, &residence)?;
            while input.take_bool()? {
                let envelope = Envelope::unpack(&mut input)?;
                if self.lead {
                    self.mail_hash = self.mail_hash.wrapping_add(envelope.hash(false));
                }
                self.post(Mail::Broadcast(envelope));
            }
            while input.take_bool()? {
                self.post(Mail::Refused(Envelope::unpack(&mut input)?));
            }
            for frame in self.past.history.frames_mut() {
                while input.take_bool()? {
                    // Sorting, below, works out the cells.
                    frame.push(0, Target { owned: self.lead, ..Target::unpack(&mut input)? });
                }
            }
            input.finish()?;
        }
        self.past.history.sort();
        self.index();
        Ok(())
    }

    fn restore_entities(
        &mut self,
        input: &mut BitReader,
        residence: impl Fn(&Record<G::Entity>) -> Residence,
    ) -> Result<(), Malformed> {
        while input.take_bool()? {
            let papers = Papers::unpack(input)?;
            let mut state = Data::unpack(input)?;
            if self.rules.conform(&mut state) > 0 || self.past.store.find(papers.id).is_some() {
                return Err(Malformed);
            }
            let record = papers.record(state, self.past.tick);
            match residence(&record) {
                Residence::Owned => {
                    self.entity_hash = self.entity_hash.wrapping_add(record.hash);
                    self.past.store.put(record, true);
                }
                Residence::Ghost => drop(self.past.store.put(record, false)),
                Residence::Elsewhere => {}
            }
        }
        Ok(())
    }
}

fn put_list<T, S: BitSink>(out: &mut S, items: impl Iterator<Item = T>, pack: impl Fn(T, &mut S)) {
    for item in items {
        out.put_bool(true);
        pack(item, out);
    }
    out.put_bool(false);
}
