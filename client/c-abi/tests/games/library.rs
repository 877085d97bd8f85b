//! Two games in one library.

tickmesh_c_abi::export!("market", tickmesh_market::Market);
tickmesh_c_abi::export!("zoo", tickmesh_zoo::Zoo);
