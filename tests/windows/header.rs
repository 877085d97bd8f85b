//! Prints the header of the zoo's C library.

fn main() -> Result<(), String> {
    tickmesh_c_abi::header::<tickmesh_zoo::Zoo>("zoo").map(|header| print!("{header}"))
}
