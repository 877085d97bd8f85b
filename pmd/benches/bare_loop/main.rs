//! The receive-parse-send loop on `net_null`, on one core, beside `dpdk-testpmd` on the same core.
//!
//! `cargo bench -p tickmesh-pmd --features dpdk --bench bare_loop`

mod ours;
mod testpmd;

use std::error::Error;
use std::time::Duration;

use tickmesh_pmd::cpu;
use tickmesh_pmd::dpdk::{self, Eal, EalConfig, Hugepages};

use ours::{Rig, Work};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The payload of a 64-byte frame, which is what testpmd forwards.
const SMALL: usize = 22;

/// What one run carried.
#[derive(Clone, Copy)]
struct Run {
    packets: u64,
    cpu: Duration,
    wall: Duration,
}

impl Run {
    /// By the thread's CPU time, which leaves out what other processes took of the core.
    fn mpps(&self) -> f64 {
        self.packets as f64 / self.cpu.as_secs_f64() / 1e6
    }

    fn wall_mpps(&self) -> f64 {
        self.packets as f64 / self.wall.as_secs_f64() / 1e6
    }

    fn print(self, name: &str) -> Self {
        let (mpps, wall) = (self.mpps(), self.wall_mpps());
        println!(
            "{name:<46}{mpps:7.2} Mpps of CPU time, {:5.1} ns each; {wall:6.2} by the clock",
            1e3 / mpps
        );
        self
    }
}

fn median(mut rig: Rig, work: Work, each: Duration) -> Result<Run> {
    let mut runs = (0..5).map(|_| rig.run(work, each)).collect::<Result<Vec<_>>>()?;
    runs.sort_by(|a, b| a.mpps().total_cmp(&b.mpps()));
    Ok(runs[runs.len() / 2])
}

fn main() -> Result<()> {
    // `cargo test` passes no `--bench`, and only wants to know that every frame is valid.
    let measuring = std::env::args().any(|argument| argument == "--bench");
    let each = Duration::from_millis(if measuring { 400 } else { 10 });
    let core = *cpu::available_cores().last().ok_or("no core")?;
    let eal = Eal::start(&EalConfig { hugepages: Hugepages::Never, ..EalConfig::default() })?;
    cpu::pin_to(core)?;
    println!("{}, two net_null devices, core {core}, ordinary pages", dpdk::version());

    let (v4, v6) =
        (["198.18.0.1".parse()?, "198.18.0.2".parse()?], ["2001:2::1".parse()?, "2001:2::2".parse()?]);
    let ours =
        |ips, payload, work, name| Result::Ok(median(Rig::open(eal, ips, payload)?, work, each)?.print(name));
    let bare = ours(v4, SMALL, Work::InPlace, "tickmesh, 64-byte frames, in place")?;
    let game = ours(v4, 40, Work::Answer(130), "tickmesh, 40 bytes in, a new 130 out")?;
    let large = ours(v4, 1200, Work::InPlace, "tickmesh, 1,200-byte payloads, in place")?;
    let ipv6 = ours(v6, SMALL, Work::InPlace, "tickmesh, IPv6, 84-byte frames, in place")?;
    let theirs =
        testpmd::run(core, 5 * each)?.map(|run| run.print("testpmd, 64-byte frames, io (reads no byte)"));
    if theirs.is_none() {
        println!("dpdk-testpmd is not installed");
    }

    let figure = |mpps: Option<f64>| mpps.map_or("null".to_owned(), |mpps| format!("{mpps:.2}"));
    println!(
        r#"{{"tickmesh_mpps":{:.2},"testpmd_mpps":{},"tickmesh_wall_mpps":{:.2},"testpmd_wall_mpps":{},"game_sized_mpps":{:.2},"large_mpps":{:.2},"ipv6_mpps":{:.2}}}"#,
        bare.mpps(),
        figure(theirs.map(|run| run.mpps())),
        bare.wall_mpps(),
        figure(theirs.map(|run| run.wall_mpps())),
        game.mpps(),
        large.mpps(),
        ipv6.mpps(),
    );
    Ok(())
}
