//! The arena's client as an extension for Godot 4.

tickmesh_godot::export!(
    tickmesh_arena::Arena,
    level = |arena| { arena.level().walls().iter().map(|wall| [wall.min, wall.max]).collect::<Vec<_>>() }
);
