//! Bots that join by the real handshake and play by inputs alone, over any port.

mod blast;
mod bot;
mod echo;
mod rooms;
mod swarm;
mod tally;

pub use blast::{Blast, BlastConfig, BlastReport, SizeMix};
pub use echo::Echo;
pub use rooms::RoomPlan;
pub use swarm::{Swarm, SwarmConfig};
pub use tally::Tally;
