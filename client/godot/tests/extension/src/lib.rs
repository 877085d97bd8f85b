//! The zoo's client as an extension for Godot 4.

tickmesh_godot::export!(tickmesh_zoo::Zoo);
