//! Which worker a packet goes to.
//!
//! [`Steering`] is receive-side scaling in software: it names the queue that a NIC with the same key
//! and table would choose. RSS knows flows, not places, so the worker that polls that queue then asks
//! the [`AddressTable`] who owns the sender's session.

mod address_table;
mod steering;
mod toeplitz;

pub use address_table::{AddressTable, TableFull};
pub use steering::Steering;
pub use toeplitz::{DEFAULT_KEY, Toeplitz};
