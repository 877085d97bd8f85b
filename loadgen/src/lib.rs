//! Bots that join and play as real clients do.
