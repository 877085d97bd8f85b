//! All that a tickmesh game depends on: fixed-point arithmetic, the [`Game`] trait and its derives.
//!
//! A game is a set of pure functions. Each tick, an entity's next state follows from its input, the effects
//! addressed to it, and the world one tick earlier within the game's reach. It changes only itself. That is
//! why the world can be split over any number of cores and still give the same result.

// The derives name this crate by its path, and it uses them itself.
extern crate self as tickmesh_sim;

mod bot;
mod class;
mod context;
mod downtime;
#[doc(hidden)]
pub mod engine;
mod game;
mod ids;
mod math;
mod outbox;
mod player;
mod scene;
pub mod schema;
mod world;

pub use bot::Sight;
pub use class::Class;
pub use context::{Audience, Context, Nearby};
pub use downtime::Downtime;
pub use game::{Game, Hitbox, Join, Joined};
pub use ids::{EntityId, Group, Tick};
pub use math::{Aabb, Angle, Fixed, Random, Ray, Vec3};
pub use outbox::{FinalError, OutboxId};
pub use player::{Access, Session, Subscription};
pub use scene::{Capsule, Collider, Hit, MovementContext, Parent, Scene, Shape};
pub use schema::{Boxed, Data, Holds, List, State, Text};
pub use tickmesh_derive::{Data, State};
pub use world::{Content, Geometry, Setting, Setup, Streaming};
