//! A server for the zoo, as a game's own program is built on Windows: without DPDK.

#[global_allocator]
static ALLOCATOR: tickmesh::Allocator = tickmesh::Allocator;

fn main() -> std::process::ExitCode {
    tickmesh_zoo::IS_SERVER.store(true, std::sync::atomic::Ordering::Relaxed);
    tickmesh::run::<tickmesh_zoo::Zoo>()
}
