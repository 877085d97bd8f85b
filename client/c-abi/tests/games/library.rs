//! Two games in one library.

mod zoo;

tickmesh_c_abi::export!("market", tickmesh_market::Market);
tickmesh_c_abi::export!("zoo", zoo::Zoo);
