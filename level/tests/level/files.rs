use base64::Engine;
use serde_json::{Value, json};
use tickmesh_level::{Level, LoadError, Mesh};
use tickmesh_sim::{Capsule, Collider, Fixed, Ray, Vec3};

/// A unit square on the ground, as a file has it and as a mesh has it.
const SQUARE: &str = "v 0 0 0\nv 1 0 0\nv 1 0 -1\nv 0 0 -1\nf 1 2 3 4\n";
const CORNERS: [Vec3; 4] = [Vec3::ZERO, Vec3::int(1, 0, 0), Vec3::int(1, 1, 0), Vec3::int(0, 1, 0)];

fn corners<const N: usize>(triangles: [[usize; 3]; N]) -> Mesh {
    Mesh::from_triangles(triangles.map(|triangle| triangle.map(|index| CORNERS[index])))
}

fn square() -> Mesh {
    corners([[0, 1, 2], [0, 2, 3]])
}

/// The square's positions, and then its indices.
fn buffer() -> Vec<u8> {
    let positions = [0., 0., 0., 1., 0., 0., 1., 0., -1., 0., 0., -1.].map(f32::to_le_bytes);
    [positions.as_flattened(), [0, 1, 2, 0, 2, 3].map(u16::to_le_bytes).as_flattened()].concat()
}

fn document(edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut document = json!({
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "indices": 1}]}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": 4, "type": "VEC3"},
            {"bufferView": 1, "componentType": 5123, "count": 6, "type": "SCALAR"},
        ],
        "bufferViews": [{"buffer": 0, "byteLength": 48}, {"buffer": 0, "byteOffset": 48, "byteLength": 12}],
        "buffers": [{"byteLength": 60}],
    });
    edit(&mut document);
    document.to_string().into()
}

fn glb(edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut json = document(edit);
    json.resize(json.len().next_multiple_of(4), b' ');
    let word = |value: usize| (value as u32).to_le_bytes();
    let header = [*b"glTF", word(2), word(88 + json.len()), word(json.len()), *b"JSON"];
    [header.as_flattened(), &json, &word(60), b"BIN\0", &buffer()].concat()
}

fn edited(edit: impl FnOnce(&mut Value)) -> Mesh {
    Mesh::from_gltf(&glb(edit)).unwrap()
}

fn png(colour: png::ColorType, depth: png::BitDepth, pixels: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, 2, 2);
    encoder.set_color(colour);
    encoder.set_depth(depth);
    encoder.write_header().unwrap().write_image_data(pixels).unwrap();
    bytes
}

fn load(name: &str, bytes: &[u8]) -> Result<Mesh, LoadError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    std::fs::write(folder.path().join("my level.bin"), buffer()).unwrap();
    if name.starts_with("heights") {
        Mesh::load_heightmap(path, Fixed::int(2), Fixed::int(5))
    } else {
        Mesh::load(path)
    }
}

#[test]
fn every_spelling_of_an_obj_file_gives_one_mesh() {
    let spellings = [
        SQUARE.into(),
        SQUARE.replace('\n', "\r\n"),
        SQUARE.replace('\n', " # note\r"),
        format!("\u{feff}{SQUARE}"),
        format!("mtllib missing file.mtl\no Floor\nusemtl\n{SQUARE}l 1 2\n"),
        SQUARE.replace("1 2 3 4", "-4 -3 \\\n-2 -1"),
        SQUARE.replace("f 1 2 3 4", "vt 0 0\nvn 0 1 0\nf 1/1/1 2/1/1 3/1/1\ng b\nf 1//1 3//1 4//1"),
    ];
    for text in spellings {
        assert_eq!(load("a.OBJ", text.as_bytes()).unwrap(), square(), "{text}");
    }
    assert_eq!(Mesh::from_obj(&[b"o caf\xe9\n", SQUARE.as_bytes()].concat()).unwrap(), square());
}

#[test]
fn the_hash_is_pinned_and_follows_the_geometry() {
    assert_eq!(square().hash(), 3_751_364_645_048_289_301);
    assert_ne!(square().translated(Vec3 { z: Fixed::EPSILON, ..Vec3::ZERO }).hash(), square().hash());
}

#[test]
fn a_concave_face_keeps_its_notch() {
    let text = "v 4 0 -2\nv 2 0 -2\nv 2 0 -4\nv 0 0 -4\nv 0 0 0\nv 4 0 0\nf 1 2 3 4 5 6";
    let level = Level::new(&Mesh::from_obj(text.as_bytes()).unwrap());
    let is_floor = |&(x, y): &(f64, f64)| {
        let ray = Ray { origin: crate::at(x, y, 1.), direction: Vec3::int(0, 0, -1), length: Fixed::int(2) };
        level.cast(&ray, Capsule::POINT).is_some()
    };
    assert!([(1., 1.), (3., 1.), (1., 3.)].iter().all(is_floor) && !is_floor(&(2.5, 2.5)));
}

#[test]
fn gltf_buffers_may_be_embedded_or_beside_the_file() {
    let data =
        format!("data:application/gltf-buffer;base64,{}", base64::prelude::BASE64_STANDARD.encode(buffer()));
    for uri in [data.as_str(), "my%20level.bin"] {
        let text = document(|file| file["buffers"][0]["uri"] = uri.into());
        assert_eq!(load("a.gltf", &["\u{feff}".as_bytes(), &text].concat()).unwrap(), square());
    }
    assert_eq!(edited(|file| file["extensionsRequired"] = json!(["KHR_texture_transform"])), square());
}

#[test]
fn nodes_transform_and_instance_a_mesh_and_a_mirror_keeps_its_front() {
    let mesh = edited(|file| {
        file["nodes"] = json!([
            {"translation": [0, 5, 0], "children": [1, 2, 3]},
            {"mesh": 0, "matrix": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 7, 0, 3, 1]},
            {"mesh": 0, "scale": [-1, 1, 1]},
            {"mesh": 0, "rotation": [0, 0.5_f32.sqrt(), 0, 0.5_f32.sqrt()]},
        ]);
    });
    assert_eq!(mesh.triangles()[..2], *square().translated(Vec3::int(7, -3, 5)).triangles());
    assert_eq!(mesh.triangles()[2], [Vec3::int(0, 0, 5), Vec3::int(-1, 1, 5), Vec3::int(-1, 0, 5)]);
    assert_eq!(mesh.triangles()[4], [Vec3::int(0, 0, 5), Vec3::int(0, 1, 5), Vec3::int(-1, 1, 5)]);
}

#[test]
fn lists_strips_and_fans_need_no_indices() {
    for (mode, expected) in [(4, corners([[0, 1, 2]])), (5, corners([[0, 1, 2], [1, 3, 2]])), (6, square())] {
        let primitive = json!({"attributes": {"POSITION": 0}, "mode": mode});
        assert_eq!(edited(|file| file["meshes"][0]["primitives"][0] = primitive), expected);
    }
}

/// Replaces vertex 1 with vertex 3.
fn make_sparse(file: &mut Value) {
    file["accessors"][0]["sparse"] = json!({
        "count": 1,
        "indices": {"bufferView": 1, "byteOffset": 2, "componentType": 5123},
        "values": {"bufferView": 0, "byteOffset": 36},
    });
}

#[test]
fn a_sparse_accessor_replaces_vertices() {
    assert_eq!(edited(make_sparse), corners([[0, 3, 2], [0, 2, 3]]));
}

#[test]
fn heightmaps_agree_in_every_format_and_have_north_on_top() {
    let files = [
        ("heights.png", png(png::ColorType::Grayscale, png::BitDepth::Eight, &[255, 0, 0, 0])),
        (
            "heights.png",
            png(png::ColorType::Grayscale, png::BitDepth::Sixteen, &[255, 255, 0, 1, 0, 0, 0, 0]),
        ),
        ("heights.r16", vec![255, 255, 1, 0, 0, 0, 0, 0]),
    ];
    for (name, bytes) in files {
        let [a, b, c] = load(name, &bytes).unwrap().triangles()[1];
        assert_eq!([a, c], [Vec3::ZERO, Vec3::int(0, 2, 5)]);
        crate::assert_near(b, Vec3::int(2, 2, 0), 0.0001);
    }
}

#[test]
fn a_bad_file_is_refused_with_its_name_and_the_cause() {
    let obj = |from, to| SQUARE.replace(from, to).into_bytes();
    let bomb = |file: &mut Value| {
        file["meshes"][0]["primitives"] = vec![file["meshes"][0]["primitives"][0].clone(); 3000].into();
        file["nodes"] = vec![json!({"mesh": 0}); 3000].into();
        file["scenes"][0]["nodes"] = (0..3000).collect();
    };
    let cases = [
        ("a.fbx", b"Kaydara".to_vec(), "export .glb"),
        ("a.glb", b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "git lfs pull"),
        ("a.obj", Vec::new(), "no triangles"),
        ("a.obj", obj("f", "#"), "no triangles"),
        ("a.obj", obj("v 1 0 0", "v 1,5 0 0"), "line 2"),
        ("a.obj", obj("v 1 0 0", "v nan 0 0"), "NaN"),
        ("a.obj", obj("v 1 0 0", "v 40000 0 0"), "40000"),
        ("a.obj", obj("3 4", "3 5"), "out of bounds"),
        ("a.obj", obj("3 4", "3 0"), "out of bounds"),
        ("a.obj", obj("3 4", "3 -9"), "out of bounds"),
        ("a.glb", glb(|file| file["extensionsRequired"] = json!(["KHR_draco_mesh_compression"])), "draco"),
        ("a.glb", glb(|file| file["nodes"][0]["children"] = json!([0])), "cycle"),
        ("a.glb", glb(|file| file["accessors"][0]["count"] = 3.into()), "no vertex 3"),
        ("a.glb", glb(|file| file["accessors"][0]["count"] = 5.into()), "cut short"),
        ("a.glb", glb(|file| file["accessors"][0]["count"] = u64::MAX.into()), "more than"),
        ("a.glb", glb(bomb), "more than"),
        ("a.gltf", document(|file| file["buffers"][0]["uri"] = "gone.bin".into()), "gone.bin"),
        ("heights.r16", vec![0; 10], "not a square"),
        ("heights.r16", vec![0; 2 * 2050 * 2050], "more than 8388608 triangles"),
        ("heights.png", png(png::ColorType::Rgb, png::BitDepth::Eight, &[0; 12]), "greyscale"),
    ];
    for (name, bytes, cause) in cases {
        let message = load(name, &bytes).expect_err(cause).to_string();
        assert!(message.contains(name) && message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn truncated_and_bit_flipped_files_never_panic() {
    let grey = png(png::ColorType::Grayscale, png::BitDepth::Eight, &[1, 2, 3, 4]);
    type Reads = fn(&[u8]) -> bool;
    let formats: [(Vec<u8>, Reads); 3] = [
        (glb(make_sparse), |bytes| Mesh::from_gltf(bytes).is_ok()),
        (SQUARE.into(), |bytes| Mesh::from_obj(bytes).is_ok()),
        (grey, |bytes| load("heights.png", bytes).is_ok()),
    ];
    for (bytes, reads) in formats {
        assert!(reads(&bytes));
        let read = (0..bytes.len()).filter(|&length| reads(&bytes[..length])).count();
        assert!(read < bytes.len() / 2);
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            reads(&flipped);
        }
    }
}
