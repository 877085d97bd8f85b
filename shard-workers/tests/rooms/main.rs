//! Rooms on the real workers with real clients, over a simulated network in virtual time.

mod bad_input;
mod desync;
mod models;
mod players;
mod rig;
mod saves;
