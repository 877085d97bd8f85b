//! A small team shooter, and the benchmark workloads.
