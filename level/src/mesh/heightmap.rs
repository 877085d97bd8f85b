//! Heightmaps: grey PNG and raw 16-bit samples.

use std::io::Cursor;

use glam::DVec3;
use tickmesh_sim::Fixed;

use super::{Mesh, check_triangles, vertex};
use crate::MeshError;

/// The number of columns, and the samples.
pub(super) fn parse_png(bytes: &[u8]) -> Result<(usize, Vec<u16>), MeshError> {
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(MeshError::damaged)?;
    let (columns, rows) = reader.info().size();
    check_grid(columns as usize, rows as usize)?;
    let (colour, depth) = reader.output_color_type();
    if !matches!(colour, png::ColorType::Grayscale | png::ColorType::GrayscaleAlpha) {
        return Err(MeshError::Unsupported("a colour PNG; save the heightmap as greyscale".into()));
    }
    let mut pixels = vec![0; reader.output_buffer_size().unwrap_or_default()];
    reader.next_frame(&mut pixels).map_err(MeshError::damaged)?;
    // Repeating the byte of an 8-bit sample scales 255 to 65,535.
    let size = depth as usize / 8;
    let sample = |pixel: &[u8]| u16::from_be_bytes([pixel[0], pixel[size - 1]]);
    Ok((columns as usize, pixels.chunks_exact(size * colour.samples()).map(sample).collect()))
}

/// The number of columns, and the samples.
pub(super) fn parse_r16(bytes: &[u8]) -> Result<(usize, Vec<u16>), MeshError> {
    let side = (bytes.len() / 2).isqrt();
    if 2 * side * side != bytes.len() {
        return Err(MeshError::damaged(format!("{} bytes are not a square of 16-bit samples", bytes.len())));
    }
    Ok((side, bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect()))
}

pub(super) fn triangulate(
    samples: &[u16],
    columns: usize,
    cell: Fixed,
    height: Fixed,
) -> Result<Mesh, MeshError> {
    if !samples.len().is_multiple_of(columns) {
        return Err(MeshError::damaged(format!("{} samples do not fill rows of {columns}", samples.len())));
    }
    if cell <= Fixed::ZERO {
        return Err(MeshError::Unsupported(format!("a cell size of {cell}; it must be positive")));
    }
    let rows = samples.len() / columns.max(1);
    check_grid(columns, rows)?;
    let point = |x: usize, y: usize| {
        let fraction = f64::from(samples[(rows - 1 - y) * columns + x]) / f64::from(u16::MAX);
        vertex(DVec3::new(x as f64 * cell.to_f64(), y as f64 * cell.to_f64(), fraction * height.to_f64()))
    };
    let mut mesh = Mesh::default();
    for y in 1..rows {
        for x in 1..columns {
            let [a, b, c, d] = [point(x - 1, y - 1)?, point(x, y - 1)?, point(x, y)?, point(x - 1, y)?];
            mesh.triangles.extend([[a, b, c], [a, c, d]]);
        }
    }
    Ok(mesh)
}

fn check_grid(columns: usize, rows: usize) -> Result<(), MeshError> {
    if columns < 2 || rows < 2 {
        return Err(MeshError::Empty);
    }
    check_triangles((columns - 1).saturating_mul(rows - 1).saturating_mul(2))
}
