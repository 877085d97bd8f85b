//! Bursts of datagrams over DPDK, kernel sockets or a simulated network.
