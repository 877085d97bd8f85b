//! The server proper: workers that each own a shard of one world, and the sessions of its players.
//!
//! [`Node::new`] makes one [`Worker`] for each port. A worker owns no thread and no clock: [`run_worker`] drives
//! it on a core in real time, and a simulator can drive all of them on one thread. What they report each tick
//! comes together in the [`Monitor`]. A [`Cluster`] is the same sharded world with no network, for replays.
//! With [`Settings::rooms`], the same workers and sessions run lockstep or rollback rooms in place of the world.

pub mod abroad;
mod clock;
mod cluster;
mod console;
mod counters;
mod monitor;
mod node;
mod overload;
mod parts;
mod progress;
mod rings;
mod room;
mod session;
mod settings;
mod tap;
mod thread;
mod worker;
mod world;

pub use clock::{Clock, Phase, SystemClock};
pub use cluster::Cluster;
pub use console::{ClientState, Console, Drain, Errand, Label, Receipt, RoomPlace};
pub use counters::{Counters, Totals};
pub use monitor::{Monitor, Report};
pub use node::{Keyring, Node, Stopper};
pub use parts::Parts;
pub use progress::Progress;
pub use room::{Desync as RoomDesync, RoomEvent, RoomSettings, Testimony};
pub use settings::{Access, Bounds, Detail, MAX_WORKERS, RateLimits, Settings};
pub use tap::{Sighting, Tap};
pub use thread::{Manners, run_worker};
pub use worker::{AVATAR_GONE, Activity, Desync, Worker};
pub use world::{Atlas, Chart, Crossings, Dot};
