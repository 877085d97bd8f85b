//! What the server, the client and the tools use to run a game. A game needs none of it.

mod cells;
mod checkpoint;
mod command;
mod custody;
mod hash;
mod history;
mod index;
mod keys;
mod mail;
pub mod morton;
mod past;
mod pending;
mod randomness;
mod receipt;
mod record;
mod rules;
mod shard;
mod step;
mod store;
mod ticket;
mod timer;
mod upgrade;

pub use cells::Cells;
pub use checkpoint::{Owner, Residence};
pub use command::{Action, Command, Rewind};
pub use custody::{Custody, MigratingEntity};
pub use hash::{BitHasher, hash_of};
pub use index::{Chunk, Index};
pub use keys::{create, creates};
pub use mail::{Envelope, MAX_MESSAGE_BYTES, MAX_UNRELIABLE_BYTES, Mail, OutgoingMessage, Payload};
pub(crate) use past::Past;
pub use pending::{Packed, Pending, PendingChange, PendingEffect, PendingKey, PendingTable, SpentToken};
pub use randomness::WorldKey;
pub use receipt::{Outcome, PostId, Receipt};
pub use record::{Record, Role, Vitals};
pub use rules::{Genesis, Rules, hello_hash, schema_hash, schema_text};
pub use shard::{Output, Shard, ShardCounters};
pub use store::{IdMap, Slot, Store};
pub use ticket::{Entry, Ticket};
pub use timer::{Callback, CallbackTimer};
pub use upgrade::{Schema, Shape, Upgrade};

pub use crate::class::{Classes, IndexClass};
pub use crate::scene::{Placement, Pose, Query, Source, Target, predicted_id};
