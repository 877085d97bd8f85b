//! tickmesh-arena-play
