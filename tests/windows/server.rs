//! A server without DPDK for the zoo, and for `army`, whose hash must be the same on every system.

#[global_allocator]
static ALLOCATOR: tickmesh::Allocator = tickmesh::Allocator;

fn main() -> std::process::ExitCode {
    tickmesh_zoo::IS_SERVER.store(true, std::sync::atomic::Ordering::Relaxed);
    tickmesh::Games::new().with::<tickmesh_zoo::Zoo>().with::<tickmesh_army::Army>().run(std::env::args_os())
}
