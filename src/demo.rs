//! The `tickmesh` command with only the arena, which `make demo` builds.

#[global_allocator]
static ALLOCATOR: tickmesh::Allocator = tickmesh::Allocator;

fn main() -> std::process::ExitCode {
    tickmesh::run::<tickmesh_arena::Arena>()
}
