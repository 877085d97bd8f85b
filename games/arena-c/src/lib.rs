//! tickmesh-arena-c
