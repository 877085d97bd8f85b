//! The real program, with a real database, in real time.

mod backend;
mod crashes;
#[path = "../../../../tests/process/etcd.rs"]
#[allow(dead_code, reason = "tickmesh's own tests use the rest")]
mod etcd;
mod rig;
#[path = "../../../../tests/process/support.rs"]
#[allow(dead_code, reason = "tickmesh's own tests use the rest")]
mod support;
