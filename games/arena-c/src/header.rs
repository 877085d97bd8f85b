//! Prints the header of the arena's C library.

fn main() -> Result<(), String> {
    tickmesh_c_abi::header::<tickmesh_arena::Arena>("arena").map(|header| print!("{header}"))
}
