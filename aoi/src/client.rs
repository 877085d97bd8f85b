//! The client's side: from datagrams back to entities.

mod drawing;
mod mirror;
mod track;
mod witness;

pub use mirror::{Mirror, Receipt, Refusal};
pub use track::Track;
pub use witness::Witness;
