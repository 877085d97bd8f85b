//! Behaviour tests on a virtual clock. They live inside the crate because they play peers that
//! hold the keys and break the rules.

mod acks;
mod admission;
mod formats;
mod handshake;
mod hostile;
mod messages;
mod pair;
mod rebind;
mod retries;
mod server;
mod session;
mod takeover;
mod vectors;
