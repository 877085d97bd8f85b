//! Derive macros for tickmesh games.
