//! The library that a game's client links. It owns no socket, thread or clock, and needs no DPDK.
//!
//! Each frame: give [`Client::handle_datagram`] what has arrived, call [`Client::push_input`] while
//! [`Client::input_due`], send what [`Client::poll_transmit`] writes, and draw [`Client::avatar`] and
//! [`Client::entities`].
//!
//! ```no_run
//! # mod tickmesh { pub use tickmesh_client as client; }
//! use std::net::UdpSocket;
//! use std::time::{Duration, Instant};
//!
//! use tickmesh::client::{Client, Config, ConnectToken, Delivery, Ended, Notice, Status};
//! use tickmesh_sim::Game;
//!
//! /// `token` comes from your backend, and `seed` from the system's random source.
//! fn play<G: Game>(token: ConnectToken, seed: [u8; 32], hello: G::Message) -> std::io::Result<Ended> {
//!     let socket = UdpSocket::bind(if token.servers()[0].is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
//!     socket.set_nonblocking(true)?;
//!     let (start, mut buffer, mut hello) = (Instant::now(), [0; 1_500], Some(hello));
//!     let mut client = Client::<G>::new(token, seed, start.elapsed(), Config::default());
//!     loop {
//!         while let Ok((length, from)) = socket.recv_from(&mut buffer) {
//!             client.handle_datagram(start.elapsed(), from, &mut buffer[..length]);
//!         }
//!         let now = start.elapsed();
//!         while client.input_due(now) {
//!             client.push_input(now, G::Input::default()); // Read the controls here.
//!         }
//!         if client.status() == Status::Playing
//!             && let Some(message) = hello.take()
//!             && let Err(error) = client.send(Delivery::Reliable, message)
//!         {
//!             eprintln!("not sent: {error:?}");
//!         }
//!         while let Some((to, length)) = client.poll_transmit(now, &mut buffer) {
//!             _ = socket.send_to(&buffer[..length], to); // A failure is one more lost datagram.
//!         }
//!         while let Some(notice) = client.poll_notice() {
//!             match notice {
//!                 Notice::Message(message) => println!("{message:?}"),
//!                 Notice::Event(tick, event) => println!("{tick}: {event:?}"),
//!             }
//!         }
//!         for entity in client.avatar(now).into_iter().chain(client.entities(now).map(|(_, it)| it)) {
//!             println!("{entity:?}"); // Draw it here.
//!         }
//!         if let Status::Ended(why) = client.status() {
//!             return Ok(why);
//!         }
//!         std::thread::sleep(Duration::from_millis(4));
//!     }
//! }
//! # fn main() {}
//! ```

mod checks;
mod client;
mod clock;
mod config;
mod delay;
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
pub use tickmesh_aoi::{Interest, Mirror, Pace, Shape, Track, ViewTime};
pub use tickmesh_wire::{ConnectToken, Delivery, FarewellReason, MAX_DATAGRAM_BYTES, Rates, SendError};
pub use traffic::{Contents, Datagram, Throughput, Traffic};
