//! The arena's client as a C library. `arena-header` prints its header, and `example.c` uses it.

tickmesh_c_abi::export!("arena", tickmesh_arena::Arena);
