//! The arena's rules and workloads, on a sharded world without a network.

mod combat;
mod movement;
mod pickups;
mod players;
mod workloads;
mod world;
