//! Lockstep and rollback matches. `docs/rooms.md` describes them.
//!
//! Each frame: give [`RoomClient::handle_datagram`] what has arrived, call [`RoomClient::advance`], send what
//! [`RoomClient::poll_transmit`] writes, and draw [`RoomClient::world`]. The server says which model is played.
//!
//! ```no_run
//! use std::net::UdpSocket;
//! use std::time::{Duration, Instant};
//!
//! use tickmesh_client::rooms::{RoomClient, RoomNotice};
//! use tickmesh_client::{ConnectToken, Ended, Status};
//! use tickmesh_sim::Game;
//!
//! /// `socket` does not block, `token` names a room, and `seed` is from the system's random source.
//! fn play<G: Game>(socket: &UdpSocket, token: ConnectToken, seed: [u8; 32]) -> Ended {
//!     let (start, mut buffer) = (Instant::now(), [0; 1_500]);
//!     let mut client = RoomClient::<G>::new(token, seed, start.elapsed());
//!     loop {
//!         let now = start.elapsed();
//!         while let Ok((length, from)) = socket.recv_from(&mut buffer) {
//!             client.handle_datagram(now, from, &mut buffer[..length]);
//!         }
//!         client.advance(now, |_world| G::Input::default()); // Read the controls here.
//!         while let Some((to, length)) = client.poll_transmit(now, &mut buffer) {
//!             _ = socket.send_to(&buffer[..length], to);
//!         }
//!         while let Some(notice) = client.poll_notice() {
//!             if let RoomNotice::Event(tick, event, certainty) = notice {
//!                 println!("{tick}: {event:?} is {certainty:?}");
//!             }
//!         }
//!         for (_, entity) in client.world().into_iter().flat_map(|world| world.entities()) {
//!             println!("{entity:?}"); // Draw it here.
//!         }
//!         if let Status::Ended(why) = client.status() {
//!             return why;
//!         }
//!         std::thread::sleep(Duration::from_millis(4));
//!     }
//! }
//! ```

mod client;
mod notices;
mod pace;
mod play;
mod worlds;

pub use client::RoomClient;
pub use notices::{Certainty, RoomNotice, RoomStats};
pub use tickmesh_rooms::{Entry, SyncSettings, Ticket, Welcome, World};
