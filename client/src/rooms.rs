//! Lockstep and rollback matches.
