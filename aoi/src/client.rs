//! The client's side: from datagrams back to entities.

mod checksums;
mod mirror;
mod track;

pub use checksums::ViewChecksums;
pub use mirror::{Mirror, Receipt, Refusal};
pub use track::Track;
