//! The library that a game's client links. It owns no socket, thread or clock, and needs no DPDK.
//!
//! Each frame: give [`Client::handle_datagram`] what has arrived, call [`Client::push_input`] while
//! [`Client::input_due`], send what [`Client::poll_transmit`] writes, and draw [`Client::avatar`] and
//! [`Client::entities`].

mod client;
mod clock;
mod config;
mod inputs;
mod play;
mod prediction;
mod status;

pub use client::Client;
pub use config::Config;
pub use status::{Ended, Notice, Stats, Status};
pub use tickmesh_aoi::{Interest, Mirror, Pace, Shape, Track, ViewTime};
pub use tickmesh_wire::{ConnectToken, Delivery, FarewellReason, MAX_DATAGRAM_BYTES, Rates, SendError};
