//! What a room's server and clients share. `docs/rooms.md` describes the model and the formats.
//!
//! Clients send inputs. Once the server has everyone's for a tick it closes a [`Turn`], and sends it to all. The
//! same turns give the same [`World`] everywhere.

mod notes;
mod packets;
mod turn;
mod world;

pub use notes::{Arrival, Note, Saved, SetupError, SyncSettings, Welcome, to_bytes};
pub use packets::{Receipt, Upload, message_room, read_turns, write_turns};
pub use tickmesh_sim::engine::{Entry, Ticket};
pub use turn::{HORIZON, Roll, Seats, Turn, TurnLog};
pub use world::World;
