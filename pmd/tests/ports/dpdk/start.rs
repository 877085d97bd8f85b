//! Starting the EAL. It starts once in a process, so most of these run again as a child.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use tickmesh_pmd::dpdk::{Eal, EalConfig, Error, Hugepages, RingLink, RingLinkConfig, version};
use tickmesh_pmd::{Flow, Port};

use super::{assert_passes, eal, is_child, is_root, open, rerun, server_config, this_binary};
use crate::support::{SERVER, START, drain, send};

const NOBODY: u32 = 65_534;

fn assert_carries_a_datagram(eal: Eal) {
    let mut link = RingLink::open(eal, &RingLinkConfig::new(1, 1)).unwrap();
    send(&mut link.bots_port, START, &Flow::to(SERVER, 0), b"x");
    link.bots_port.flush(START);
    assert_eq!(drain(&mut link.server_ports[0], START).len(), 1);
}

#[test]
fn starting_is_silent_and_leaves_the_caller_unpinned() {
    if is_child() {
        let cores = core_affinity::get_core_ids();
        assert_carries_a_datagram(eal());
        assert_eq!(core_affinity::get_core_ids(), cores);
        assert!(version().starts_with("DPDK "));
        let other = EalConfig { verbose: true, ..EalConfig::default() };
        return assert_eq!(Eal::start(&other).unwrap_err(), Error::AlreadyStarted);
    }
    let (stdout, stderr) = assert_passes(&mut rerun(this_binary()));
    assert!(!stdout.contains("EAL") && stderr.is_empty(), "{stdout}{stderr}");
}

#[test]
fn the_verbose_log_goes_to_standard_error() {
    if is_child() {
        return assert_carries_a_datagram(
            Eal::start(&EalConfig { verbose: true, ..EalConfig::default() }).unwrap(),
        );
    }
    let (stdout, stderr) = assert_passes(&mut rerun(this_binary()));
    assert!(!stdout.contains("EAL") && stderr.contains("EAL"), "{stdout}{stderr}");
}

#[test]
fn an_ordinary_user_runs_rings_and_is_told_what_a_tap_needs() {
    if is_child() {
        let eal = eal();
        assert_carries_a_datagram(eal);
        let refusal = open("net_tap0", &server_config(1)).unwrap_err();
        return assert!(matches!(refusal, Error::NoPermission { .. } | Error::NoTun), "{refusal}");
    }
    let mut child = rerun(this_binary());
    if is_root() {
        child.uid(NOBODY).gid(NOBODY).current_dir("/");
    }
    assert_passes(&mut child);
}

#[test]
fn missing_hugepages_name_the_command_and_leave_a_second_try_open() {
    if is_child() {
        let config = |hugepages, memory_mb| EalConfig { hugepages, memory_mb, ..EalConfig::default() };
        let message = Eal::start(&config(Hugepages::Required, 1 << 20)).unwrap_err().to_string();
        assert!(message.contains("sudo sysctl vm.nr_hugepages="), "{message}");
        let eal = Eal::start(&config(Hugepages::Never, 512)).unwrap();
        assert!(!eal.hugepages());
        return assert_carries_a_datagram(eal);
    }
    assert_passes(&mut rerun(this_binary()));
}

#[test]
fn a_restart_after_kill_9_runs() {
    if is_child() {
        assert_carries_a_datagram(eal());
        println!("DPDK is up");
        // Stays until it is killed, or its input ends.
        return assert_eq!(std::io::stdin().read(&mut [0]).unwrap(), 0);
    }
    let mut first = rerun(this_binary()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(first.stdout.take().unwrap()).lines();
    let was_up = lines.any(|line| line.unwrap().contains("DPDK is up"));
    first.kill().unwrap();
    assert!(!first.wait().unwrap().success() && was_up);
    assert_passes(&mut rerun(this_binary()));
}

#[test]
fn a_wrong_eal_argument_is_an_error_and_prints_no_usage() {
    if is_child() {
        let config =
            EalConfig { extra_arguments: vec!["--iova-mode=sideways".into()], ..EalConfig::default() };
        let message = Eal::start(&config).unwrap_err().to_string();
        return assert!(message.to_lowercase().contains("invalid"), "{message}");
    }
    let (stdout, _) = assert_passes(&mut rerun(this_binary()));
    assert!(!stdout.contains("Usage"), "{stdout}");
}
