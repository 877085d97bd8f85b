//! The server proper: workers that each own a shard of one world, and the sessions of its players.
//!
//! [`Node::new`] makes one [`Worker`] for each port. A worker owns no thread and no clock: [`run_worker`] drives
//! it on a core in real time, and a simulator can drive all of them on one thread. What they report each tick
//! comes together in the [`Monitor`]. A [`Cluster`] is the same sharded world with no network, for replays.
//! With [`Settings::rooms`], the same workers and sessions run lockstep or rollback rooms in place of the world.

mod app;
mod clock;
mod control;
mod endpoint;
mod exchange;
pub mod mesh;
mod node;
mod rings;
mod rooms;
mod schedule;
mod settings;
mod table;
mod thread;
mod worker;
mod world;

pub use clock::{Clock, Phase, SystemClock};
pub use control::{
    AdminHandle, AdminRequest, ClientState, Counters, Drain, Inbox, Interruption, LoadRequest, Monitor,
    POST_TIMEOUT, Parts, PostError, PostResult, Profiler, Progress, Recipient, Reply, Report, RequestId,
    RoomPlace, Stopper, Totals, WorkerProfile,
};
pub use endpoint::{Captured, Label, Tap};
pub use node::{Keyring, Node};
#[doc(hidden)]
pub use rings::Rings;
pub use rooms::{Desync as RoomDesync, RoomEvent, RoomSettings, StateDump};
pub use settings::{Access, Bounds, Detail, MAX_WORKERS, RateLimits, Settings};
pub use thread::{IdleStrategy, run_worker};
pub use worker::{Activity, Worker};
pub use world::{AVATAR_GONE, Cluster, Crossings, Desync, Dot, Job, MapSnapshot, PartitionMap};
