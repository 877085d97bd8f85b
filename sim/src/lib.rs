//! The deterministic simulation: all that a tickmesh game depends on.
