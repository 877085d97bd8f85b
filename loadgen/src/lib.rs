//! Bots that join by the real handshake and play by inputs alone, over any port.

mod behaviour;
mod blast;
mod bot;
mod churn;
mod config;
mod echo;
mod flood;
mod json;
mod rooms;
mod rush;
mod swarm;
mod tally;
mod tracks;

pub use behaviour::Behaviour;
pub use blast::{Blast, BlastConfig, BlastReport, SizeMix};
pub use config::SwarmConfig;
pub use echo::Echo;
pub use flood::{FloodMix, FloodTally};
pub use json::{from_json, to_json};
pub use rooms::RoomPlan;
pub use swarm::Swarm;
pub use tally::Tally;
pub use tracks::{Track, TrackError, Tracks};
