//! A real server for the zoo, which the checks in scripts/platforms play on.

fn main() -> std::process::ExitCode {
    tickmesh_zoo::IS_SERVER.store(true, std::sync::atomic::Ordering::Relaxed);
    tickmesh::run::<tickmesh_zoo::Zoo>()
}
