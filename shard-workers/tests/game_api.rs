//! The promises of the game API, on every number of workers and through checkpoints.
//!
//! The entities of the `probe` game act at random, and write all that they do and see to the outbox. `trace`
//! runs it on several clusters at once and requires the same hash and notes of each, at every tick. The other
//! modules hold those notes against a brute-force model of one promise each.

#[path = "game_api/effects.rs"]
mod effects;
#[path = "game_api/lifecycle.rs"]
mod lifecycle;
#[path = "game_api/probe.rs"]
mod probe;
#[path = "game_api/queries.rs"]
mod queries;
#[path = "game_api/trace.rs"]
mod trace;
