//! Levels for tickmesh games.
//!
//! A [`Mesh`] is loaded from a file or built in code. From it come a [`Level`], which answers collision queries,
//! and a [`NavMesh`], which finds paths. A [`Controller`] moves a character through any collider.
//!
//! Queries, moves and searches are deterministic. Their floating-point arithmetic uses only the operations that
//! IEEE 754 defines exactly.

mod controller;
mod error;
mod float;
mod level;
mod mesh;
mod navmesh;
mod triangle;

pub use controller::{Controller, Moved};
pub use error::{BakeError, LoadError, MeshError};
pub use level::Level;
pub use mesh::Mesh;
pub use navmesh::NavMesh;

#[cfg(doctest)]
#[doc = include_str!("../../docs/levels.md")]
struct Manual;
