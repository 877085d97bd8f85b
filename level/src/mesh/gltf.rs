//! glTF and GLB: the scene's nodes and their primitives.
//!
//! The `gltf` crate's validation and accessor readers panic on some damaged files, so only its parser is used.

mod accessor;

use std::path::Path;

use glam::{DMat4, DQuat, DVec3};
use gltf::json::mesh::{Mode, Primitive, Semantic};
use gltf::json::validation::Checked::Valid;
use gltf::json::{Index, Node, Root};

use self::accessor::Accessors;
use super::{Mesh, check_triangles};
use crate::MeshError;

/// Prefixes of the extensions that a file may require: one that is read, and those that affect only its looks.
const EXTENSIONS: [&str; 5] =
    ["KHR_mesh_quantization", "KHR_materials_", "KHR_texture_", "EXT_texture_", "KHR_lights_"];
const GLB_HEADER_BYTES: u32 = 12;

/// `folder` holds the buffers that are files of their own.
pub(super) fn parse(bytes: &[u8], folder: Option<&Path>) -> Result<Mesh, MeshError> {
    let (root, binary) = split(bytes)?;
    let unknown = |name: &&String| !EXTENSIONS.iter().any(|prefix| name.starts_with(prefix));
    // To ignore this optional extension would drop all instances but one.
    let instancing = root.extensions_used.iter().find(|name| *name == "EXT_mesh_gpu_instancing");
    if let Some(name) = root.extensions_required.iter().find(unknown).or(instancing) {
        return Err(MeshError::Unsupported(format!("the extension {name}; export without it")));
    }
    let mut accessors = Accessors::new(&root, binary.as_deref(), folder);
    let mut mesh = Mesh::default();
    for (primitive, transform) in instances(&root)? {
        push_primitive(&mut mesh, &mut accessors, primitive, transform)?;
    }
    mesh.unless_empty()
}

/// The document, and a GLB file's binary chunk.
fn split(bytes: &[u8]) -> Result<(Root, Option<Vec<u8>>), MeshError> {
    let document = |json| Root::from_str(&encoding_rs::UTF_8.decode(json).0).map_err(MeshError::damaged);
    if !bytes.starts_with(b"glTF") {
        return Ok((document(bytes)?, None));
    }
    let length = bytes.get(8..).and_then(<[u8]>::first_chunk).map(|length| u32::from_le_bytes(*length));
    if length < Some(GLB_HEADER_BYTES) {
        return Err(MeshError::damaged("the GLB header is cut short"));
    }
    let glb = gltf::Glb::from_slice(bytes).map_err(MeshError::damaged)?;
    Ok((document(&glb.json)?, glb.bin.map(Into::into)))
}

fn item<'a, T>(items: &'a [T], index: Index<T>, kind: &str) -> Result<&'a T, MeshError> {
    items.get(index.value()).ok_or_else(|| MeshError::damaged(format!("there is no {kind} {index}")))
}

/// The primitives of the default scene, with their world transforms.
fn instances(root: &Root) -> Result<impl Iterator<Item = (&Primitive, DMat4)>, MeshError> {
    let scene = item(&root.scenes, root.scene.unwrap_or(Index::new(0)), "scene")?;
    let mut pending: Vec<_> = scene.nodes.iter().rev().map(|&node| (node, DMat4::IDENTITY)).collect();
    let mut visited = vec![false; root.nodes.len()];
    let (mut found, mut count) = (Vec::new(), 0);
    while let Some((index, parent)) = pending.pop() {
        let node = item(&root.nodes, index, "node")?;
        if std::mem::replace(&mut visited[index.value()], true) {
            return Err(MeshError::damaged(format!("node {index} is in a cycle or has two parents")));
        }
        let transform = parent * local_transform(node);
        pending.extend(node.children.iter().flatten().rev().map(|&child| (child, transform)));
        if let Some(mesh) = node.mesh {
            let primitives = &item(&root.meshes, mesh, "mesh")?.primitives;
            count += primitives.len();
            MeshError::check_limit(count, Mesh::MAX_TRIANGLES, "primitives")?;
            found.push((primitives, transform));
        }
    }
    Ok(found
        .into_iter()
        .flat_map(|(primitives, transform)| primitives.iter().map(move |one| (one, transform))))
}

fn local_transform(node: &Node) -> DMat4 {
    match node.matrix {
        Some(matrix) => DMat4::from_cols_array(&matrix.map(f64::from)),
        None => DMat4::from_scale_rotation_translation(
            node.scale.unwrap_or([1.0; 3]).map(f64::from).into(),
            DQuat::from_array(node.rotation.unwrap_or_default().0.map(f64::from)).normalize(),
            node.translation.unwrap_or_default().map(f64::from).into(),
        ),
    }
}

fn push_primitive(
    mesh: &mut Mesh,
    accessors: &mut Accessors,
    primitive: &Primitive,
    transform: DMat4,
) -> Result<(), MeshError> {
    let Valid(mode) = primitive.mode else {
        return Err(MeshError::damaged("a primitive has an unknown mode"));
    };
    let (Mode::Triangles | Mode::TriangleStrip | Mode::TriangleFan, Some(&positions)) =
        (mode, primitive.attributes.get(&Valid(Semantic::Positions)))
    else {
        return Ok(());
    };
    let positions = accessors.read(positions, 3)?;
    let (positions, _) = positions.as_chunks::<3>();
    let indices = primitive.indices.map(|indices| accessors.read(indices, 1)).transpose()?;
    let corners = indices.as_ref().map_or(positions.len(), |indices| indices.len());
    let corner = |place: usize| {
        let index = indices.as_ref().map_or(place, |indices| indices[place] as usize);
        let position =
            positions.get(index).ok_or_else(|| MeshError::damaged(format!("there is no vertex {index}")));
        position.map(|&position| transform.transform_point3(DVec3::from(position)))
    };
    let count = if mode == Mode::Triangles { corners / 3 } else { corners.saturating_sub(2) };
    check_triangles(mesh.triangles.len() + count)?;
    let mirrored = transform.determinant() < 0.0;
    for n in 0..count {
        let [a, b, c] = match mode {
            Mode::TriangleStrip => [n, n + 1 + n % 2, n + 2 - n % 2],
            Mode::TriangleFan => [0, n + 1, n + 2],
            _ => [3 * n, 3 * n + 1, 3 * n + 2],
        }
        .map(corner);
        mesh.push_y_up(if mirrored { [a?, c?, b?] } else { [a?, b?, c?] })?;
    }
    Ok(())
}
