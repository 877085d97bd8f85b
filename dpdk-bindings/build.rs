//! Compiles the shim against the system's DPDK, links DPDK shared, and binds the shim's header.

use std::path::PathBuf;
use std::process::Command;
use std::{env, panic};

const OLDEST_DPDK: &str = "22.11";
const SHIM_SOURCES: [&str; 4] = ["shim/device.c", "shim/eal.c", "shim/flow.c", "shim/packets.c"];
/// `libdpdk.pc` lists every library but no driver. The ring driver has a function that the shim calls.
const LIBRARIES: [&str; 7] =
    ["rte_net_ring", "rte_ethdev", "rte_timer", "rte_mbuf", "rte_mempool", "rte_ring", "rte_eal"];

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-env-changed=PKG_CONFIG");
    println!("cargo::rerun-if-env-changed=PKG_CONFIG_PATH");
    if let Err(problem) = build() {
        println!("cargo::error={problem}");
    }
}

fn build() -> Result<(), String> {
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        return Err("tickmesh uses DPDK only on Linux: turn off its default `dpdk` feature".to_owned());
    }
    let version = pkg_config("--modversion")?;
    pkg_config(&format!("--atleast-version={OLDEST_DPDK}"))
        .map_err(|_| format!("DPDK {version} is too old: install {OLDEST_DPDK} or later"))?;
    println!("cargo::metadata=version={version}");
    // An upgrade of DPDK changes the inline functions that the shim is made of.
    println!("cargo::rerun-if-changed={}/libdpdk.pc", pkg_config("--variable=pcfiledir")?);
    compile_shim()?;
    link_dpdk()?;
    bind_shim()
}

/// Runs the program, since the `pkg-config` crate drops `-include` and `-march`, which DPDK's headers need.
fn pkg_config(query: &str) -> Result<String, String> {
    let program = env::var("PKG_CONFIG").unwrap_or_else(|_| "pkg-config".into());
    let output = Command::new(&program)
        .args([query, "libdpdk"])
        .output()
        .map_err(|error| missing(&format!("cannot run {program} ({error})"), "pkg-config"))?;
    if !output.status.success() {
        let remedy = missing("DPDK is not installed (pkg-config finds no libdpdk)", "libdpdk-dev");
        return Err(format!("{remedy}. For a DPDK built from source, set PKG_CONFIG_PATH"));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn missing(problem: &str, package: &str) -> String {
    format!("{problem}: run scripts/setup.sh, or `sudo apt-get install {package}`")
}

fn compile_shim() -> Result<(), String> {
    let mut build = cc::Build::new();
    for flag in pkg_config("--cflags")?.split_whitespace() {
        match flag.strip_prefix("-I") {
            // As system headers, so that only our own code raises warnings.
            Some(directory) => build.flag("-isystem").flag(directory),
            None => build.flag(flag),
        };
    }
    // The shim is DPDK's whole inline data path, so it is optimised in every profile.
    build.files(SHIM_SOURCES).std("gnu11").define("_GNU_SOURCE", None).opt_level(3);
    build
        .try_compile("tickmesh_shim")
        .map_err(|error| missing(&format!("cannot compile the DPDK shim ({error})"), "build-essential"))
}

fn link_dpdk() -> Result<(), String> {
    let flags = pkg_config("--libs")?;
    let flags = || flags.split_whitespace();
    for directory in flags().filter_map(|flag| flag.strip_prefix("-L")) {
        println!("cargo::rustc-link-search=native={directory}");
    }
    // Logging has had a library of its own since 23.11.
    let log = flags().any(|flag| flag == "-lrte_log").then_some("rte_log");
    for library in LIBRARIES.into_iter().chain(log) {
        println!("cargo::rustc-link-lib=dylib={library}");
    }
    Ok(())
}

fn bind_shim() -> Result<(), String> {
    let generate = || {
        bindgen::builder()
            .header("shim/shim.h")
            .allowlist_item("(tm|TM)_.*")
            .derive_default(true)
            .use_core()
            .generate()
    };
    // bindgen panics when it finds no libclang.
    let bindings = panic::catch_unwind(generate)
        .map_err(|_| missing("bindgen cannot load libclang", "libclang-dev"))?
        .map_err(|error| missing(&format!("cannot bind the shim ({error})"), "libclang-dev"))?;
    let path = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?).join("shim.rs");
    bindings.write_to_file(&path).map_err(|error| format!("cannot write {}: {error}", path.display()))
}
