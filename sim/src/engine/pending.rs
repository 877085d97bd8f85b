//! The pending table: what a node must remember through a crash, besides its world.
//!
//! Each tick's changes to the table are logged with that tick's commands, and each checkpoint holds the whole table.
//! So after a crash, the table and the world go back to the same tick. An item is either still in the world or in the
//! table, and never in both.

use std::collections::BTreeMap;

use tickmesh_bits::{BitBuffer, Malformed};

use super::{Envelope, Outcome, Receipt, hash_of};
use crate::schema::from_bytes;
use crate::{Data, EntityId, Game, OutboxId};

/// A value of one of the game's types, with a hash of that type, so that no other build misreads it.
#[derive(Clone, Debug, PartialEq, Data)]
pub struct Packed {
    type_hash: u64,
    bytes: Vec<u8>,
}

impl Packed {
    /// What [`Packed::new`] and [`Packed::read`] need to know of `T`. It is slow, so keep it.
    pub fn type_hash<T: Data>() -> u64 {
        let mut text = String::new();
        T::describe(&mut text);
        hash_of(0, &text)
    }

    /// Packs `value`, whose type has `type_hash`.
    pub fn new(value: &impl Data, type_hash: u64) -> Self {
        Self { type_hash, bytes: to_bytes(value) }
    }

    /// The value, if it is of the type that has `type_hash`.
    pub fn read<T: Data>(&self, type_hash: u64) -> Option<T> {
        from_bytes(&self.bytes).ok().filter(|_| self.type_hash == type_hash)
    }
}

fn to_bytes(value: &impl Data) -> Vec<u8> {
    let mut packed = BitBuffer::default();
    value.pack(&mut packed);
    packed.bytes().to_vec()
}

/// A connect token that has led to a `join`, or has given its player an avatar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub struct SpentToken {
    /// Tells it from every other token.
    pub fingerprint: u64,
    /// The Unix time from which no node needs to remember it.
    pub expires: u64,
}

/// An effect that is on its way between nodes, or from the game's storage into the world.
#[derive(Clone, Debug, PartialEq, Data)]
pub struct PendingEffect {
    /// Names it on every node.
    pub id: EntityId,
    /// One more on each node that takes it, so that the newest copy can be told from older ones.
    pub generation: u64,
    source: EntityId,
    order: u32,
    target: EntityId,
    effect: Packed,
}

impl PendingEffect {
    /// For an `envelope` whose effect's type has `type_hash`.
    pub fn new(id: EntityId, generation: u64, envelope: &Envelope<impl Data>, type_hash: u64) -> Self {
        let Envelope { source, order, target, ref effect } = *envelope;
        Self { id, generation, source, order, target, effect: Packed::new(effect, type_hash) }
    }

    /// The effect with its addresses, if it is of the type that has `type_hash`.
    pub fn envelope<F: Data>(&self, type_hash: u64) -> Option<Envelope<F>> {
        let Self { source, order, target, .. } = *self;
        Some(Envelope { source, order, target, effect: self.effect.read(type_hash)? })
    }
}

/// One row of the table. Stored files hold a variant's number, so add new ones at the end.
#[derive(Clone, Debug, PartialEq, Data)]
pub enum Pending {
    /// An outbox item that the game has yet to store.
    Item(OutboxId, Packed),
    /// A client id whose avatar has left, and whose items may not all be stored.
    Account(u64),
    /// A token that must not be taken again.
    Token(SpentToken),
    /// An effect that this node holds, until it has applied it or another node has it on its disk.
    Effect(PendingEffect),
    /// An entity or effect that has ended here or gone on. Any copy of a lower generation is stale.
    Tombstone {
        /// The entity or effect.
        id: EntityId,
        /// Above that of every stale copy.
        generation: u64,
    },
    /// An entity's state as it left for another node, until that node has it on its disk. Its proxy will not do, since
    /// that follows ticks of the other node that a crash may undo.
    Departed(EntityId, Packed),
    /// What has become of a posted command.
    Receipt(Receipt),
}

/// Names a row. An effect's tombstone has the effect's key, and so replaces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Data)]
pub enum PendingKey {
    /// Of [`Pending::Item`].
    Item(OutboxId),
    /// Of [`Pending::Account`].
    Account(u64),
    /// Of [`Pending::Token`].
    Token(u64),
    /// Of the other rows.
    Id(EntityId),
    /// Of [`Pending::Receipt`].
    Receipt(EntityId),
}

impl Pending {
    /// The row's key.
    pub fn key(&self) -> PendingKey {
        match *self {
            Self::Item(id, _) => PendingKey::Item(id),
            Self::Account(client_id) => PendingKey::Account(client_id),
            Self::Receipt(Receipt { post, .. }) => PendingKey::Receipt(post.id),
            Self::Token(token) => PendingKey::Token(token.fingerprint),
            Self::Effect(PendingEffect { id, .. }) | Self::Tombstone { id, .. } | Self::Departed(id, _) => {
                PendingKey::Id(id)
            }
        }
    }
}

/// A change to the table.
#[derive(Clone, Debug, PartialEq, Data)]
pub enum PendingChange {
    /// Adds a row, or replaces the row that has its key.
    Put(Pending),
    /// Removes a row, if it is there.
    Remove(PendingKey),
}

impl PendingChange {
    /// Packs `changes` for [`PendingTable::apply_packed`]. No changes take no bytes.
    pub fn pack_all(changes: &[Self]) -> Vec<u8> {
        if changes.is_empty() { Vec::new() } else { to_bytes(&changes.to_vec()) }
    }
}

/// The rows: items in the order in which they are stored, then the rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PendingTable(BTreeMap<PendingKey, Pending>);

impl PendingTable {
    /// Every row.
    pub fn rows(&self) -> impl Iterator<Item = &Pending> {
        self.0.values()
    }

    /// The row that has `key`.
    pub fn get(&self, key: PendingKey) -> Option<&Pending> {
        self.0.get(&key)
    }

    /// Makes one change.
    pub fn apply(&mut self, change: PendingChange) {
        match change {
            PendingChange::Put(row) => self.0.insert(row.key(), row),
            PendingChange::Remove(key) => self.0.remove(&key),
        };
    }

    /// Makes the changes that [`PendingChange::pack_all`] or [`PendingTable::pack`] packed.
    ///
    /// # Errors
    /// If the bytes are something else. The table is then as it was.
    pub fn apply_packed(&mut self, bytes: &[u8]) -> Result<(), Malformed> {
        if !bytes.is_empty() {
            from_bytes::<Vec<PendingChange>>(bytes)?.into_iter().for_each(|change| self.apply(change));
        }
        Ok(())
    }

    /// The changes that make this table from an empty one.
    pub fn pack(&self) -> Vec<u8> {
        PendingChange::pack_all(&Vec::from_iter(self.rows().cloned().map(PendingChange::Put)))
    }

    /// Forgets the tokens and receipts that have expired at the Unix time `now`.
    pub fn expire(&mut self, now: u64) {
        self.0.retain(|_, row| match row {
            Pending::Token(token) => token.expires > now,
            Pending::Receipt(receipt) => receipt.expires > Some(now),
            _ => true,
        });
    }

    /// Replaces each effect that has the `old` type hash, and removes those for which `convert` gives nothing. Its
    /// second argument says whether the effect is yet to be applied, rather than a receipt's answer.
    pub(super) fn convert_effects(
        &mut self,
        old: u64,
        mut convert: impl FnMut(&[u8], bool) -> Option<Packed>,
    ) {
        self.0.retain(|_, row| match row {
            Pending::Effect(PendingEffect { effect, .. }) if effect.type_hash == old => {
                convert(&effect.bytes, true).map(|new| *effect = new).is_some()
            }
            Pending::Receipt(Receipt { outcome: Outcome::Applied(answer), .. }) => {
                if let Some(earlier) = answer.take_if(|it| it.type_hash == old) {
                    *answer = convert(&earlier.bytes, false);
                }
                true
            }
            _ => true,
        });
    }

    /// Checks that `G`, as built, can read every row.
    ///
    /// # Errors
    /// A sentence that names the type that has changed, and the remedy.
    pub fn check<G: Game>(&self) -> Result<(), String> {
        let (item_type, effect_type) = (Packed::type_hash::<G::Outbox>(), Packed::type_hash::<G::Effect>());
        let entity_type = Packed::type_hash::<G::Entity>();
        let changed_type = self.rows().find_map(|row| match row {
            Pending::Item(_, item) if item.read::<G::Outbox>(item_type).is_none() => Some("Outbox"),
            Pending::Effect(it) if it.envelope::<G::Effect>(effect_type).is_none() => Some("Effect"),
            Pending::Departed(_, state) if state.read::<G::Entity>(entity_type).is_none() => Some("Entity"),
            _ => None,
        });
        changed_type.map_or(Ok(()), |name| {
            Err(format!(
                "the game's {name} type has changed, and values of the old one still wait to be delivered: run the \
                 earlier build until they are, and stop it cleanly"
            ))
        })
    }
}
