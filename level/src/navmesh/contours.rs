//! Outlines of the walkable regions that rerecast can triangulate.
//!
//! Unlike the original Recast, rerecast does not join a region's holes to its outline, and one contour that it
//! cannot triangulate fails the whole mesh. Such regions are cut in two until none is left.

use std::collections::BTreeMap;

use rerecast::{BuildContoursFlags, CompactHeightfield, Contour, ContourSet, RegionId};

use super::bake::MAX_CORNERS;
use crate::BakeError;

// In cells.
const MAX_EDGE_LENGTH: u16 = 64;
const MAX_EDGE_ERROR: f32 = 1.1;
const MAX_ROUNDS: usize = 16;

pub(super) fn build(field: &mut CompactHeightfield) -> Result<ContourSet, BakeError> {
    for _ in 0..MAX_ROUNDS {
        let mut set = field.build_contours(MAX_EDGE_ERROR, MAX_EDGE_LENGTH, BuildContoursFlags::default());
        let contours = std::mem::take(&mut set.contours);
        let vertices = contours.iter().map(|contour| contour.vertices.len()).sum();
        if vertices > usize::from(u16::MAX) {
            return Err(BakeError::TooManyVertices(vertices));
        }
        let is_faulty = |contour: &&Contour| {
            let alone = ContourSet { contours: vec![Contour::clone(contour)], ..set.clone() };
            is_hole(contour) || alone.into_polygon_mesh(MAX_CORNERS as u16).is_err()
        };
        let mut cuts = BTreeMap::new();
        for contour in contours.iter().filter(is_faulty) {
            // Region ids have 15 bits.
            let region = (field.max_region.bits() + 1).min(RegionId::BORDER_REGION.bits() - 1);
            field.max_region = RegionId::from_bits_retain(region);
            cuts.insert(contour.region.bits(), (middle_row(contour), field.max_region));
        }
        if cuts.is_empty() {
            return Ok(ContourSet { contours, ..set });
        }
        for (index, cell) in field.cells.iter().enumerate() {
            for span in &mut field.spans[cell.index_range()] {
                let row = index / usize::from(field.width);
                if let Some(&(_, region)) = cuts.get(&span.region.bits()).filter(|&&(cut, _)| row >= cut) {
                    span.region = region;
                }
            }
        }
    }
    Err(BakeError::Recast("an outline cannot be triangulated; simplify the mesh".into()))
}

/// A hole winds the opposite way to an outline.
fn is_hole(contour: &Contour) -> bool {
    let corners = contour.raw_vertices.iter().map(|(corner, _)| (i64::from(corner.x), i64::from(corner.z)));
    corners.clone().zip(corners.cycle().skip(1)).map(|(a, b)| b.0 * a.1 - a.0 * b.1).sum::<i64>() < 0
}

fn middle_row(contour: &Contour) -> usize {
    let rows = contour.raw_vertices.iter().map(|(corner, _)| usize::from(corner.z));
    usize::midpoint(rows.clone().min().unwrap_or(0), rows.max().unwrap_or(0))
}
