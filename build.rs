//! Stamps the commit and the DPDK version for `--version`.

use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output =
        Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn main() {
    let commit = git(&["rev-parse", "--short=12", "HEAD"]).unwrap_or_else(|| "unknown commit".to_owned());
    let dpdk =
        std::env::var("DEP_DPDK_VERSION").map_or("no DPDK".to_owned(), |version| format!("DPDK {version}"));
    println!("cargo::rustc-env=TICKMESH_BUILD={commit}, {dpdk}");
    println!("cargo::rerun-if-changed=build.rs");
    // Only a release build follows the commit, so that committing does not rebuild every test.
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release")
        && let Some(log) = git(&["rev-parse", "--git-path", "logs/HEAD"])
    {
        println!("cargo::rerun-if-changed={log}");
    }
}
