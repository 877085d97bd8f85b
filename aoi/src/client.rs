//! The client's side: from datagrams back to entities.

mod drawing;
mod mirror;
mod track;

pub use mirror::{Mirror, Receipt, Refusal};
pub use track::Track;
