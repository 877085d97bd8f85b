//! Recordings and checkpoints.
