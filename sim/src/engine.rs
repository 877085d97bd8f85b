//! What the server, the client and the tools use to run a game. A game needs none of it.

mod checkpoint;
mod command;
mod custody;
mod grid;
mod hash;
mod history;
mod mail;
pub mod morton;
mod pending;
mod randomness;
mod rules;
mod shard;
mod solo;
mod step;
mod store;
mod ticket;
mod upgrade;

pub use checkpoint::{Owner, Residence};
pub use command::{Action, Command, Rewind};
pub use custody::{Custody, Traveller};
pub use grid::{Cells, Grid, Point};
pub use hash::{BitHasher, hash_of};
pub use mail::{Content, Envelope, Mail, Speech};
pub use pending::{Packed, Pending, PendingChange, PendingEffect, PendingKey, PendingTable, SpentToken};
pub use randomness::WorldKey;
pub use rules::{Genesis, Rules, schema_hash, schema_text};
pub(crate) use shard::Past;
pub use shard::{Output, Shard, ShardCounters};
pub use store::{IdMap, Record, Role, Slot, Store, Vitals};
pub use ticket::{Entry, Ticket};
pub use upgrade::{Schema, Shape, Upgrade};
