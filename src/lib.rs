//! An authoritative game-world server on DPDK.
//!
//! Write a game against `tickmesh-sim`, and hand it to [`run`]. The program then has the whole command line:
//! `serve`, `loadgen`, `bench`, `simulate`, `replay` and the rest. [`Server::builder`] adds a database, flags and a
//! handle of its own. [`Simulation`] runs the same server and real
//! clients inside a test.

#[macro_use]
mod macros;

mod admin;
mod builder;
mod cli;
mod handle;
mod profile;
mod server;
mod storage;
mod testing;
mod tools;

use std::ffi::OsString;
use std::process::ExitCode;

pub use builder::{Server, ServerBuilder, Startup};
#[doc(hidden)]
pub use cli::Games;
pub(crate) use cli::failure::Failure;
pub use cli::output::logging::LogLevel;
pub use handle::{Handle, TokenError};
/// A global allocator that keeps the heap on transparent hugepages, which makes a player cost less.
pub use mimalloc::MiMalloc as Allocator;
pub use server::recovery::{SavedWorld, StateError, read_state};
pub use storage::Storage;
pub use testing::{Audit, MeshSimulation, Player, Posted, SetupError, Simulation, SimulationBuilder};
#[doc(hidden)]
pub use testing::{DatabaseFaults, Fault};
pub use tickmesh_client as client;
#[doc(hidden)]
pub use tickmesh_pmd::sim as network;
#[doc(hidden)]
pub use tickmesh_shard_workers::{Bounds, Detail, Settings};
pub use tickmesh_shard_workers::{PostError, Recipient};
use tickmesh_sim::Game;

/// Runs the process's command line for the game `G`.
pub fn run<G: Game>() -> ExitCode {
    run_with::<G>(std::env::args_os())
}

/// Runs a command line, whose first word is the program's name, for the game `G`.
#[doc(hidden)]
pub fn run_with<G: Game>(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    Games::new().with::<G>().run(arguments)
}
