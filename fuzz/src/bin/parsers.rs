//! libFuzzer's way in. `TICKMESH_FUZZ` names the target, whose seeds go into the folder `TICKMESH_CORPUS`.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use tickmesh_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("TICKMESH_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        println!("{}", TARGETS.map(|target| target.name).join(" "));
        std::process::exit(2)
    })
});

fn sow() {
    let seeds = (TARGET.seeds)();
    let Some(corpus) = std::env::var_os("TICKMESH_CORPUS").map(PathBuf::from) else { return };
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    TARGET.check(input);
});
