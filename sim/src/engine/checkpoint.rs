//! Saving a settled shard, and building shards from what any number of others saved.
//!
//! A part is a bit stream of lists, in which a one precedes each item and a zero ends the list:
//!
//! | list | item |
//! |---|---|
//! | entities | id, role, vitals, state |
//! | effects for the next tick | source, order, target, effect |
//! | effects going back | the same |
//! | one per frame of history, newest first | id, position, stride, hitbox, group, a one |

use tickmesh_wire::bits::{BitReader, BitSink, Malformed};

use super::history::Target;
use super::{Envelope, Mail, Record, Shard};
use crate::{Data, Game, Tick};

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

impl<G: Game> Shard<G> {
    /// Writes this shard's part of a checkpoint. The parts of all shards hold everything exactly once.
    pub fn save<S: BitSink>(&self, out: &mut S) {
        put_list(out, self.past.store.owned(), |(_, record), out| {
            record.id.pack(out);
            record.role.pack(out);
            record.vitals.pack(out);
            record.state.pack(out);
        });
        let arrived = self.mailroom.arrived.iter().filter(|(_, broadcast)| self.lead || !broadcast);
        put_list(out, arrived, |(envelope, _), out| envelope.pack(out));
        put_list(out, self.mailroom.returning.iter().filter(|_| self.lead), Envelope::pack);
        for frame in self.past.history.frames() {
            put_list(out, frame.targets.iter().filter(|target| target.owned), Target::pack);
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
            let (id, role, vitals) = (Data::unpack(input)?, Data::unpack(input)?, Data::unpack(input)?);
            let mut state = Data::unpack(input)?;
            if self.rules.conform(&mut state) > 0 || self.past.store.find(id).is_some() {
                return Err(Malformed);
            }
            let record = Record::new(id, state, role, vitals, self.past.tick);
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
