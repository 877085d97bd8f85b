//! Real DPDK, on its virtual devices.

mod devices;
mod ring_link;
mod start;
mod tap;

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::{env, fs, io, thread};

use tickmesh_pmd::dpdk::{
    Device, DeviceConfig, DeviceSpec, DpdkPort, Eal, EalConfig, Error, Pool, RingLink, RingLinkConfig,
};

const CHILD: &str = "TICKMESH_TEST_CHILD";

fn eal() -> Eal {
    Eal::start(&EalConfig::default()).unwrap()
}

/// A link with small pools, since under `cargo test` all tests share one EAL.
pub fn ring_link(workers: usize, bots: usize, adjust: impl FnOnce(&mut RingLinkConfig)) -> RingLink {
    let mut config = RingLinkConfig::new(workers, bots);
    (config.server.pool_mbufs, config.bots.pool_mbufs) = (4095, 4095);
    adjust(&mut config);
    RingLink::open(eal(), &config).unwrap()
}

fn server_config(workers: usize) -> DeviceConfig {
    DeviceConfig { pool_mbufs: 8191, ..RingLinkConfig::new(workers, 1).server }
}

fn open(vdev: &str, config: &DeviceConfig) -> Result<(Device, Vec<DpdkPort>), Error> {
    Device::open(eal(), &DeviceSpec::Vdev(vdev.into()), config)
}

#[track_caller]
fn assert_all_free(pool: &Pool) {
    assert_eq!(pool.free(), pool.capacity(), "mbufs were leaked or freed twice");
}

fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Whether a test that needs root can run. If not, it says so past the harness's capture.
fn have_root() -> bool {
    if !is_root() {
        assert!(env::var("CI").as_deref() != Ok("true"), "this test needs root, and CI skips nothing");
        let notice = format!("SKIPPED {}: it needs root\n", thread::current().name().unwrap());
        io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    is_root()
}

fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// Makes `command`, which ends in this binary, run only the calling test, with [`is_child`] true.
fn rerun(mut command: Command) -> Command {
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(CHILD, "1");
    command
}

fn this_binary() -> Command {
    Command::new("/proc/self/exe")
}

/// Runs a child test, and returns its standard output and error.
#[track_caller]
fn assert_passes(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}{stderr}");
    (stdout, stderr)
}
