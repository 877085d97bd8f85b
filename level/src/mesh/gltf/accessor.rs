//! The numbers in a glTF file's buffers, with every offset checked.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use base64::Engine;
use gltf::json::accessor::{ComponentType, GenericComponentType, IndexComponentType};
use gltf::json::buffer::View;
use gltf::json::validation::Checked::Valid;
use gltf::json::validation::USize64;
use gltf::json::{Accessor, Buffer, Index, Root};

use super::item;
use crate::{Mesh, MeshError};

/// Accessors may overlap or have no buffer, so the file's size does not bound their memory.
const MAX_NUMBERS: usize = 1 << 26;

/// Decodes each buffer and accessor once, however many instances use it.
pub(super) struct Accessors<'a> {
    root: &'a Root,
    binary: Option<&'a [u8]>,
    folder: Option<&'a Path>,
    buffers: HashMap<usize, Vec<u8>>,
    decoded: HashMap<usize, Rc<Vec<f64>>>,
    bytes: usize,
    numbers: usize,
}

impl<'a> Accessors<'a> {
    pub(super) fn new(root: &'a Root, binary: Option<&'a [u8]>, folder: Option<&'a Path>) -> Self {
        Self { root, binary, folder, buffers: HashMap::new(), decoded: HashMap::new(), bytes: 0, numbers: 0 }
    }

    /// The numbers of an accessor whose elements must have `width` each.
    pub(super) fn read(&mut self, index: Index<Accessor>, width: usize) -> Result<Rc<Vec<f64>>, MeshError> {
        let accessor = item(&self.root.accessors, index, "accessor")?;
        let damaged = |what| MeshError::damaged(format!("accessor {index} has {what}"));
        let kind = match (accessor.component_type, accessor.type_) {
            (Valid(GenericComponentType(kind)), Valid(shape)) if shape.multiplicity() == width => kind,
            _ => return Err(damaged("the wrong type")),
        };
        if let Some(numbers) = self.decoded.get(&index.value()) {
            return Ok(numbers.clone());
        }
        let count = size(accessor.count);
        self.numbers = self.numbers.saturating_add(count.saturating_mul(width));
        MeshError::check_limit(self.numbers, MAX_NUMBERS, "numbers in accessors")?;
        let mut numbers = match accessor.buffer_view {
            Some(view) => {
                self.elements(view, accessor.byte_offset.unwrap_or_default(), count, width, kind)?
            }
            None => vec![0.0; count * width],
        };
        if let Some(sparse) = &accessor.sparse {
            let (indices, values, changes) = (&sparse.indices, &sparse.values, size(sparse.count));
            let (Valid(IndexComponentType(index_kind)), true) = (indices.component_type, changes <= count)
            else {
                return Err(damaged("bad sparse indices"));
            };
            let places = self.elements(indices.buffer_view, indices.byte_offset, changes, 1, index_kind)?;
            let values = self.elements(values.buffer_view, values.byte_offset, changes, width, kind)?;
            for (place, value) in places.into_iter().zip(values.chunks(width)) {
                let element = numbers.chunks_mut(width).nth(place as usize);
                element.ok_or_else(|| damaged("bad sparse indices"))?.copy_from_slice(value);
            }
        }
        if accessor.normalized && kind != ComponentType::F32 {
            let signed = matches!(kind, ComponentType::I8 | ComponentType::I16);
            let max = f64::from(u32::MAX >> (32 - 8 * kind.size() + usize::from(signed)));
            numbers.iter_mut().for_each(|number| *number = (*number / max).max(-1.0));
        }
        Ok(self.decoded.entry(index.value()).or_insert(numbers.into()).clone())
    }

    fn elements(
        &mut self,
        index: Index<View>,
        offset: USize64,
        count: usize,
        width: usize,
        kind: ComponentType,
    ) -> Result<Vec<f64>, MeshError> {
        let view = item(&self.root.buffer_views, index, "buffer view")?;
        let short = || MeshError::damaged(format!("buffer view {index} is cut short"));
        let bytes = self.buffer(view.buffer)?.get(size(view.byte_offset.unwrap_or_default())..);
        let bytes = bytes
            .and_then(|bytes| bytes.get(..size(view.byte_length))?.get(size(offset)..))
            .ok_or_else(short)?;
        let length = width * kind.size();
        let mut elements = bytes.chunks(view.byte_stride.map_or(length, |stride| stride.0.max(length)));
        let mut numbers = Vec::new();
        for _ in 0..count {
            let element = elements.next().and_then(|element| element.get(..length)).ok_or_else(short)?;
            numbers.extend(element.chunks(kind.size()).map(|bytes| number(kind, bytes)));
        }
        Ok(numbers)
    }

    fn buffer(&mut self, index: Index<Buffer>) -> Result<&[u8], MeshError> {
        let Some(uri) = &item(&self.root.buffers, index, "buffer")?.uri else {
            return self.binary.ok_or_else(|| MeshError::damaged(format!("buffer {index} has no data")));
        };
        if !self.buffers.contains_key(&index.value()) {
            let bytes = fetch(uri, self.folder)?;
            self.bytes += bytes.len();
            MeshError::check_limit(self.bytes, Mesh::MAX_BYTES, "bytes")?;
            self.buffers.insert(index.value(), bytes);
        }
        Ok(&self.buffers[&index.value()])
    }
}

fn fetch(uri: &str, folder: Option<&Path>) -> Result<Vec<u8>, MeshError> {
    if let Some((_, data)) = uri.strip_prefix("data:").and_then(|uri| uri.split_once(";base64,")) {
        let decoded = base64::engine::general_purpose::STANDARD.decode(data);
        return decoded.map_err(|error| MeshError::damaged(format!("a data URI: {error}")));
    }
    let name = percent_encoding::percent_decode_str(uri).decode_utf8_lossy();
    match folder {
        Some(folder) if !name.contains(':') && !name.starts_with(['/', '\\']) => {
            crate::mesh::read(&folder.join(&*name))
                .map_err(|error| MeshError::damaged(format!("the buffer {name:.200}: {error}")))
        }
        _ => {
            Err(MeshError::Unsupported(format!("the buffer {name:.200} is not beside the file; export .glb")))
        }
    }
}

fn size(value: USize64) -> usize {
    value.0.try_into().unwrap_or(usize::MAX)
}

fn number(kind: ComponentType, bytes: &[u8]) -> f64 {
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
    match kind {
        ComponentType::I8 => (bits as i8).into(),
        ComponentType::I16 => (bits as i16).into(),
        ComponentType::F32 => f32::from_bits(bits).into(),
        ComponentType::U8 | ComponentType::U16 | ComponentType::U32 => bits.into(),
    }
}
