//! What release 0.1.0 stored must still open, and the names that it published must still be there.
//!
//! These tests use only the binary and the documented API, so that they outlast any change inside.
//! `fixtures/README.md` says how each fixture was written.
#![cfg(feature = "games")]

mod expected;
mod files;
#[cfg(feature = "etcd")]
mod mesh;
mod names;
mod state;
mod support;
