//! tickmesh-c-abi
