//! The library that a game's client links. It owns no socket, thread or clock, and needs no DPDK.
//!
//! Each frame: give [`Client::handle_datagram`] what has arrived, call [`Client::push_input`] while
//! [`Client::input_due`], send what [`Client::poll_transmit`] writes, and draw [`Client::avatar`] and
//! [`Client::entities`]. [`Client`] shows the whole loop.

#[doc(hidden)]
pub mod binding;
mod checks;
mod client;
mod clock;
mod config;
mod connection;
mod delay;
mod frame;
mod inputs;
mod play;
mod prediction;
pub mod rooms;
#[cfg(feature = "socket")]
pub mod socket;
mod status;
mod timeline;
mod traffic;

pub use client::Client;
pub use config::{Config, Interpolation};
pub use status::{Ended, Notice, Stats, Status};
pub use tickmesh_aoi::{Interest, Pace, Shape, ViewTime};
pub use tickmesh_wire::{ConnectToken, Delivery, FarewellReason, MAX_DATAGRAM_BYTES, Rates, SendError};
pub use traffic::{Contents, Datagram, Throughput, Traffic};
