//! An authoritative game-world server on DPDK.
