//! Triangles in world coordinates, and the files that they come from.

mod gltf;
mod heightmap;
mod obj;

use std::hash::Hasher;
use std::path::Path;
use std::{fmt, fs, io};

use glam::DVec3;
use tickmesh_sim::{Aabb, Fixed, Vec3};

use crate::float::fixed;
use crate::{LoadError, MeshError};

/// Triangles in world coordinates: metres, with z up.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Mesh {
    triangles: Vec<[Vec3; 3]>,
}

impl Mesh {
    /// The most bytes in a file, and in all the buffers of a glTF file.
    pub const MAX_BYTES: usize = 256 << 20;
    /// The most triangles from one file, with every instance counted.
    pub const MAX_TRIANGLES: usize = 1 << 23;
    /// How far from the origin a file's vertex may be along each axis, in metres.
    pub const MAX_COORDINATE: i32 = 32_000;

    /// Reads a `.glb`, `.gltf` or `.obj` file. The file's (x, y, z), with y up, becomes (x, -z, y).
    ///
    /// # Errors
    /// If the file is unreadable, unsupported, damaged, empty or past a limit.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        let path = path.as_ref();
        load_with(path, |extension, bytes| match extension {
            "glb" | "gltf" => gltf::parse(bytes, path.parent()),
            "obj" => obj::parse(bytes),
            "png" | "r16" => Err(MeshError::Unsupported("a heightmap needs `Mesh::load_heightmap`".into())),
            _ => Err(MeshError::Unsupported(format!(
                "the extension \"{extension}\"; export .glb, .gltf or .obj"
            ))),
        })
    }

    /// Reads a grey `.png`, or a square `.r16` of little-endian samples, as [`Mesh::from_heights`] lays them out.
    ///
    /// # Errors
    /// As for [`Mesh::load`].
    pub fn load_heightmap(path: impl AsRef<Path>, cell: Fixed, height: Fixed) -> Result<Self, LoadError> {
        load_with(path.as_ref(), |extension, bytes| {
            let (columns, samples) = match extension {
                "png" => heightmap::parse_png(bytes)?,
                "r16" => heightmap::parse_r16(bytes)?,
                _ => {
                    return Err(MeshError::Unsupported(format!(
                        "the extension \"{extension}\"; export .png or .r16"
                    )));
                }
            };
            Self::from_heights(&samples, columns, cell, height)
        })
    }

    /// Reads the bytes of a GLB file, or of a glTF file whose buffers are data URIs.
    ///
    /// # Errors
    /// If the data is unsupported, damaged, empty or past a limit.
    pub fn from_gltf(bytes: &[u8]) -> Result<Self, MeshError> {
        gltf::parse(check_bytes(bytes)?, None)
    }

    /// Reads the bytes of an OBJ file.
    ///
    /// # Errors
    /// As for [`Mesh::from_gltf`].
    pub fn from_obj(bytes: &[u8]) -> Result<Self, MeshError> {
        obj::parse(check_bytes(bytes)?)
    }

    /// Terrain from rows of `columns` samples, `cell` apart, where 65,535 stands for `height`.
    /// The first row is the northern one, as in an image, and the south-west corner is at the origin.
    ///
    /// # Errors
    /// If the samples are not two or more whole rows and columns, or are past a limit.
    pub fn from_heights(
        samples: &[u16],
        columns: usize,
        cell: Fixed,
        height: Fixed,
    ) -> Result<Self, MeshError> {
        heightmap::triangulate(samples, columns, cell, height)
    }

    /// A mesh of these triangles. Both sides of each are solid.
    pub fn from_triangles(triangles: impl IntoIterator<Item = [Vec3; 3]>) -> Self {
        Self { triangles: triangles.into_iter().collect() }
    }

    /// The six faces of a box.
    pub fn cuboid(min: Vec3, max: Vec3) -> Self {
        // Each bit of a corner's number picks the end of one axis.
        const FACES: [[usize; 4]; 6] =
            [[0, 2, 3, 1], [4, 5, 7, 6], [0, 1, 5, 4], [2, 6, 7, 3], [0, 4, 6, 2], [1, 3, 7, 5]];
        let corner =
            |bits: usize| Vec3::from([0, 1, 2].map(|axis| [min, max][bits >> axis & 1].axes()[axis]));
        let faces = FACES.map(|face| face.map(corner));
        Self::from_triangles(faces.into_iter().flat_map(|[a, b, c, d]| [[a, b, c], [a, c, d]]))
    }

    /// A copy, moved by `offset`.
    #[must_use]
    pub fn translated(&self, offset: Vec3) -> Self {
        Self::from_triangles(self.triangles.iter().map(|triangle| triangle.map(|corner| corner + offset)))
    }

    /// Adds the triangles of `other`.
    pub fn extend(&mut self, other: &Self) {
        self.triangles.extend_from_slice(&other.triangles);
    }

    /// The triangles. Those of a file or a cuboid run anticlockwise as seen from their front.
    pub fn triangles(&self) -> &[[Vec3; 3]] {
        &self.triangles
    }

    /// The smallest box that holds the mesh, or a point at the origin if the mesh is empty.
    pub fn bounds(&self) -> Aabb {
        let corners = self.triangles.as_flattened();
        let extreme = |pick: fn(Fixed, Fixed) -> Fixed| {
            [0, 1, 2]
                .map(|axis| corners.iter().map(|corner| corner.axes()[axis]).reduce(pick).unwrap_or_default())
        };
        Aabb { min: extreme(Ord::min).into(), max: extreme(Ord::max).into() }
    }

    /// A hash of the triangles and their order, the same on every platform. It detects mistakes, not forgery.
    pub fn hash(&self) -> u64 {
        let mut hasher = fnv::FnvHasher::default();
        for axis in self.triangles.as_flattened().iter().flat_map(|corner| corner.axes()) {
            hasher.write(&axis.raw().to_le_bytes());
        }
        hasher.finish()
    }

    /// Adds a triangle from a file, where y is up.
    fn push_y_up(&mut self, corners: [DVec3; 3]) -> Result<(), MeshError> {
        check_triangles(self.triangles.len() + 1)?;
        let [a, b, c] = corners.map(|corner| vertex(DVec3::new(corner.x, -corner.z, corner.y)));
        self.triangles.push([a?, b?, c?]);
        Ok(())
    }

    fn unless_empty(self) -> Result<Self, MeshError> {
        if self.triangles.is_empty() { Err(MeshError::Empty) } else { Ok(self) }
    }
}

impl fmt::Debug for Mesh {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Mesh").field("triangles", &self.triangles.len()).finish()
    }
}

fn vertex(point: DVec3) -> Result<Vec3, MeshError> {
    let max = f64::from(Mesh::MAX_COORDINATE);
    match point.to_array().into_iter().find(|axis| !(-max..=max).contains(axis)) {
        Some(axis) => Err(MeshError::Coordinate(axis)),
        None => Ok(fixed(point)),
    }
}

fn check_triangles(count: usize) -> Result<(), MeshError> {
    MeshError::check_limit(count, Mesh::MAX_TRIANGLES, "triangles")
}

fn check_bytes(bytes: &[u8]) -> Result<&[u8], MeshError> {
    MeshError::check_limit(bytes.len(), Mesh::MAX_BYTES, "bytes")?;
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(MeshError::Unsupported("a Git LFS pointer; run `git lfs pull`".into()));
    }
    if bytes.is_empty() { Err(MeshError::Empty) } else { Ok(bytes) }
}

fn read(path: &Path) -> Result<Vec<u8>, MeshError> {
    let metadata = fs::metadata(path)?;
    // Reading a pipe or a device might never end.
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file").into());
    }
    MeshError::check_limit(metadata.len().try_into().unwrap_or(usize::MAX), Mesh::MAX_BYTES, "bytes")?;
    let bytes = fs::read(path)?;
    check_bytes(&bytes)?;
    Ok(bytes)
}

/// Gives `parse` the file's extension, in lower case, and its bytes.
fn load_with(
    path: &Path,
    parse: impl FnOnce(&str, &[u8]) -> Result<Mesh, MeshError>,
) -> Result<Mesh, LoadError> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    read(path)
        .and_then(|bytes| parse(&extension, &bytes))
        .map_err(|cause| LoadError { path: path.into(), cause })
}
