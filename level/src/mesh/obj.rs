//! Wavefront OBJ.

use glam::DVec3;

use super::Mesh;
use crate::MeshError;

/// Ear clipping takes more than linear time.
const MAX_FACE_CORNERS: usize = 1024;

pub(super) fn parse(bytes: &[u8]) -> Result<Mesh, MeshError> {
    let text = geometry_lines(bytes);
    let options = tobj::LoadOptions { ignore_points: true, ignore_lines: true, ..Default::default() };
    let mut unread = text.as_bytes();
    let loaded = tobj::load_obj_buf(&mut unread, &options, |_| Ok(Default::default()));
    let (models, _) = loaded.map_err(|error| match text[..text.len() - unread.len()].lines().count() {
        // tobj checks indices after the last line.
        _ if unread.is_empty() => MeshError::damaged(error),
        line => MeshError::damaged(format!("line {line}: {error}")),
    })?;

    let mut mesh = Mesh::default();
    for tobj::Model { mesh: model, .. } in models {
        let (positions, _) = model.positions.as_chunks::<3>();
        let mut corners = model.indices.iter().map(|&index| DVec3::from(positions[index as usize]));
        // tobj lists no arities if every face is a triangle.
        let mut arities = model.face_arities.iter();
        while corners.len() > 0 {
            let arity = arities.next().map_or(3, |&arity| arity as usize);
            MeshError::check_limit(arity, MAX_FACE_CORNERS, "corners in a face")?;
            push_face(&mut mesh, &corners.by_ref().take(arity).collect::<Vec<_>>())?;
        }
    }
    mesh.unless_empty()
}

/// The text with all but vertices and faces blanked, so that no name or material can fail a load.
fn geometry_lines(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\\\n", " ");
    let lines = text.lines().map(|line| match line.split_whitespace().next() {
        Some("v" | "vt" | "vn" | "f") => line.split_once('#').map_or(line, |(data, _)| data),
        _ => "",
    });
    // The extra line tells an error in the last line from one that is found after it.
    lines.chain([""]).flat_map(|line| [line, "\n"]).collect()
}

fn push_face(mesh: &mut Mesh, face: &[DVec3]) -> Result<(), MeshError> {
    face.iter().try_for_each(|&corner| super::vertex(corner).map(drop))?;
    let fan = (2..face.len()).map(|last| [face[0], face[last - 1], face[last]]);
    let area = |[a, b, c]: [DVec3; 3]| (b - a).cross(c - a);
    let normal: DVec3 = fan.clone().map(area).sum();
    if fan.clone().all(|triangle| area(triangle).dot(normal) >= 0.0) {
        return fan.into_iter().try_for_each(|triangle| mesh.push_y_up(triangle));
    }
    // A fan would cover the notch of this concave face.
    let axis = normal.abs().max_position();
    let outline = face.iter().map(|corner| [corner[(axis + 1) % 3], corner[(axis + 2) % 3]]);
    let mut indices = Vec::<u32>::new();
    earcut::Earcut::new().earcut(outline, &[], &mut indices);
    indices.as_chunks::<3>().0.iter().try_for_each(|triangle| {
        let [a, b, c] = triangle.map(|index| face[index as usize]);
        mesh.push_y_up(if area([a, b, c]).dot(normal) < 0.0 { [a, c, b] } else { [a, b, c] })
    })
}
