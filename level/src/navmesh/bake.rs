//! Runs Recast. Its y is up, so y and z are swapped on the way in and out.

use std::fmt::Display;

use glam::{DVec3, Vec3 as Vec3F};
use rerecast::{Aabb3d, AreaType, CompactHeightfield, DetailNavmesh, HeightfieldBuilder, PolygonNavmesh};
use tickmesh_sim::Vec3;

use super::{Polygon, Portal, contours};
use crate::float::{fixed, float};
use crate::triangle::Triangle;
use crate::{BakeError, Controller, Mesh};

pub(super) const MAX_CORNERS: usize = 6;
const CELLS_PER_RADIUS: u16 = 2;
const MAX_CELLS_PER_SIDE: f64 = 4096.0;
const CELL_HEIGHT: f32 = 1.0 / 32.0;
/// Recast counts heights in 16 bits.
const MAX_HEIGHT: f64 = 2000.0;
// These are Recast's usual settings, in cells.
const MIN_REGION_AREA: u16 = 64;
const MERGE_REGION_AREA: u16 = 400;
const SAMPLE_DISTANCE: f32 = 6.0;
/// In metres.
const MAX_SAMPLE_ERROR: f32 = 0.1;

/// Relative to the origin that was given to [`bake`].
pub(super) struct Baked {
    pub polygons: Vec<Polygon>,
    pub surface: Mesh,
    pub owners: Vec<u32>,
}

pub(super) fn bake(mesh: &Mesh, origin: Vec3, controller: &Controller) -> Result<Baked, BakeError> {
    let mut field = rasterise(mesh, origin, controller)?;
    field.erode_walkable_area(CELLS_PER_RADIUS);
    field.build_distance_field();
    field.build_regions(0, MIN_REGION_AREA, MERGE_REGION_AREA).map_err(failed)?;
    let coarse = contours::build(&mut field)?.into_polygon_mesh(MAX_CORNERS as u16).map_err(failed)?;
    let spacing = SAMPLE_DISTANCE * field.cell_size;
    let detail = DetailNavmesh::new(&coarse, &field, spacing, MAX_SAMPLE_ERROR).map_err(failed)?;

    let (mut triangles, mut owners) = (Vec::new(), Vec::new());
    for (polygon, part) in (0..).zip(&detail.meshes) {
        let vertices = &detail.vertices[part.base_vertex_index as usize..];
        for corners in &detail.triangles[part.base_triangle_index as usize..][..part.triangle_count as usize]
        {
            // Recast lifts the detail mesh one cell above the polygons.
            triangles.push(
                corners.map(|index| from_recast(vertices[usize::from(index)] - Vec3F::Y * CELL_HEIGHT)),
            );
            owners.push(polygon);
        }
    }
    Ok(Baked { polygons: polygons(&coarse), surface: Mesh::from_triangles(triangles), owners })
}

fn rasterise(mesh: &Mesh, origin: Vec3, controller: &Controller) -> Result<CompactHeightfield, BakeError> {
    let cell = controller.radius.to_f64() / f64::from(CELLS_PER_RADIUS);
    let size = float(mesh.bounds().max) - float(origin);
    let side = (cell * MAX_CELLS_PER_SIDE).min(f64::from(Mesh::MAX_COORDINATE));
    for (axis, size, limit) in [('x', size.x, side), ('y', size.y, side), ('z', size.z, MAX_HEIGHT)] {
        if size > limit {
            return Err(BakeError::TooLarge { axis, size: size.ceil() as u32, limit: limit as u32 });
        }
    }
    let headroom = (controller.height.to_f64() as f32 / CELL_HEIGHT).ceil() as u16;
    let climb = ((controller.step_height.to_f64() as f32 / CELL_HEIGHT) as u16).max(1);
    let aabb = Aabb3d { min: Vec3F::ZERO, max: to_recast(size + DVec3::new(cell, cell, 1.0)) };
    let builder = HeightfieldBuilder { aabb, cell_size: cell as f32, cell_height: CELL_HEIGHT };
    let mut field = builder.build().map_err(failed)?;
    for corners in mesh.triangles() {
        let triangle = Triangle(corners.map(|corner| float(corner) - float(origin)));
        let Some(normal) = triangle.area().try_normalize() else { continue };
        let walkable = normal.z.abs() >= controller.min_normal_z().to_f64();
        let area = if walkable { AreaType::DEFAULT_WALKABLE } else { AreaType::NOT_WALKABLE };
        field
            .rasterize_triangle(triangle.0.map(|corner| to_recast(corner).into()), area, 1)
            .map_err(failed)?;
    }
    field.filter_low_hanging_walkable_obstacles(climb);
    field.filter_ledge_spans(headroom, climb);
    field.filter_walkable_low_height_spans(headroom);
    field.into_compact(headroom, climb).map_err(failed)
}

fn polygons(coarse: &PolygonNavmesh) -> Vec<Polygon> {
    let scale = Vec3F::new(coarse.cell_size, coarse.cell_height, coarse.cell_size);
    let vertex = |index: u16| from_recast(coarse.vertices[usize::from(index)].as_vec3() * scale);
    let polygons =
        coarse.polygons().zip(coarse.polygon_neighbors.chunks(MAX_CORNERS)).map(|(corners, neighbours)| {
            // With y and z swapped, Recast's corners run clockwise as seen from above.
            let corners: Vec<_> = corners.map(vertex).collect();
            let edges = corners.iter().zip(corners.iter().cycle().skip(1)).zip(neighbours);
            let portals = edges
                .filter(|&(_, &neighbour)| neighbour != PolygonNavmesh::NO_CONNECTION)
                .map(|((&left, &right), &neighbour)| Portal { left, right, neighbour: neighbour.into() });
            Polygon { portals: portals.collect(), component: 0 }
        });
    polygons.collect()
}

fn to_recast(point: DVec3) -> Vec3F {
    DVec3::new(point.x, point.z, point.y).as_vec3()
}

fn from_recast(point: Vec3F) -> Vec3 {
    fixed(Vec3F::new(point.x, point.z, point.y).as_dvec3())
}

fn failed(error: impl Display) -> BakeError {
    BakeError::Recast(error.to_string())
}
