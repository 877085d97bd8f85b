//! Bots that join by the real handshake and play by inputs alone, over any port.

mod bot;
mod swarm;
mod tally;

pub use swarm::{Swarm, SwarmConfig};
pub use tally::Tally;
