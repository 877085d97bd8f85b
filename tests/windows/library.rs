//! The zoo's client as a C library.

tickmesh_c_abi::export!("zoo", tickmesh_zoo::Zoo);
