//! Why a mesh could not be loaded, or a navmesh baked.

use std::io;
use std::path::PathBuf;

use thiserror::Error;

/// A file that did not give a mesh.
#[derive(Debug, Error)]
#[error("cannot load the level {}: {cause}", path.display())]
#[non_exhaustive]
pub struct LoadError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: MeshError,
}

/// What is wrong with the data of a mesh.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum MeshError {
    /// The file could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The data uses a format or feature that this crate does not read.
    #[error("unsupported: {0}")]
    Unsupported(String),
    /// The data breaks the rules of its format.
    #[error("damaged: {0}")]
    Damaged(String),
    /// The data holds no triangles.
    #[error("no triangles")]
    Empty,
    /// A coordinate, in metres, is not a number or is past [`Mesh::MAX_COORDINATE`](crate::Mesh::MAX_COORDINATE).
    #[error("the coordinate {0:?} is not within {max} m of the origin; export in metres", max = crate::Mesh::MAX_COORDINATE)]
    Coordinate(f64),
    /// The data is past a limit.
    #[error("more than {limit} {what}; export simpler collision geometry")]
    TooLarge {
        /// What was counted.
        what: &'static str,
        /// The most that is allowed.
        limit: usize,
    },
}

impl MeshError {
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    pub(crate) fn check_limit(count: usize, limit: usize, what: &'static str) -> Result<(), Self> {
        if count > limit { Err(Self::TooLarge { what, limit }) } else { Ok(()) }
    }
}

/// Why a navmesh could not be baked.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum BakeError {
    /// The mesh is too wide or too tall.
    #[error("the mesh spans {size} m along {axis}, and a navmesh at most {limit} m; bake it in parts")]
    TooLarge {
        /// `x`, `y` or `z`.
        axis: char,
        /// The mesh's size along that axis, in metres.
        size: u32,
        /// The most that is allowed for this controller, in metres.
        limit: u32,
    },
    /// The outlines of the walkable areas have this many vertices, which is more than 65,535.
    #[error("the navmesh needs {0} vertices, and at most 65535 fit; bake the mesh in parts")]
    TooManyVertices(usize),
    /// The controller can stand nowhere.
    #[error("no surface is level, wide and clear enough for the controller to walk on")]
    NothingWalkable,
    /// Recast failed, for the reason given.
    #[error("Recast failed: {0}")]
    Recast(String),
}
