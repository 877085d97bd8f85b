//! What the package's service relies on: readiness, the example config, and completions.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;
use std::time::Duration;

use crate::support::Home;

const EXAMPLE: &str = include_str!("../../deploy/tickmesh.toml");

/// Serves for a second, and returns all that it told the supervisor at `name`.
fn notices(home: &Home, supervisor: &UnixDatagram, name: &str, flags: &str) -> Vec<String> {
    let mut server = Command::new(env!("CARGO_BIN_EXE_tickmesh"));
    server.args(format!("serve --listen 127.0.0.1:0 --duration 1 {flags}").split_whitespace());
    server.current_dir(home.path("")).env("NOTIFY_SOCKET", name).env("WATCHDOG_USEC", "1000000");
    server.env_remove("WATCHDOG_PID").output().unwrap();
    supervisor.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    let mut buffer = [0; 200];
    let next =
        || supervisor.recv(&mut buffer).ok().map(|length| String::from_utf8_lossy(&buffer[..length]).into());
    std::iter::from_fn(next).collect()
}

#[test]
fn a_supervisor_hears_ready_alive_and_stopping_but_nothing_from_a_server_that_cannot_start() {
    let home = Home::new();
    let name = home.path("notify").display().to_string();
    let by_path = UnixDatagram::bind(&name).unwrap();
    let by_name = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    assert_eq!(notices(&home, &by_path, &name, "--record no/a.tmrec"), [""; 0]);
    for (supervisor, name) in [(by_name, format!("@{name}")), (by_path, name)] {
        let mut heard = notices(&home, &supervisor, &name, "");
        heard.dedup();
        assert!(heard[0].starts_with("READY=1\nSTATUS=serving on 127.0.0.1:"), "{heard:?}");
        assert_eq!(heard[1..], ["WATCHDOG=1", "STOPPING=1"]);
    }
}

#[test]
fn the_example_config_is_valid_as_it_is_and_with_each_commented_setting_turned_on() {
    let home = Home::new();
    let settings =
        EXAMPLE.lines().filter_map(|line| line.strip_prefix('#')).filter(|line| !line.starts_with(' '));
    let settings: Vec<_> = settings.collect();
    assert!(settings.len() > 10);
    let core = tickmesh_pmd::cpu::available_cores()[0];
    for setting in settings.into_iter().chain([""]) {
        let companions = match setting.split(' ').next() {
            Some("vlan") => "pci = '0000:3b:00.0'",
            Some("node_name" | "mesh_key_file") => "etcd = ['http://127.0.0.1:2379']",
            _ => "",
        };
        let setting = setting.replace("cores = [0]", &format!("cores = [{core}]"));
        // A device cannot have the example's loopback address.
        let example = EXAMPLE.replace(
            "127.0.0.1:40000",
            if setting.is_empty() { "127.0.0.1:40000" } else { "198.18.0.1:40000" },
        );
        home.write("a.toml", format!("{example}\n{setting}\n{companions}"));
        assert!(home.run("config check a.toml").output().contains(&setting), "{setting}");
    }
}

#[test]
fn the_packaged_config_keeps_the_world_where_the_service_may_write() {
    let settings: toml::Table = EXAMPLE.parse().unwrap();
    assert!(settings["state_dir"].as_str().unwrap().starts_with("/var/lib/tickmesh/"));
    let mut unit = include_str!("../../deploy/tickmesh.service").lines();
    assert!(unit.any(|line| line.starts_with("After=") && line.contains("remote-fs.target")));
    assert!(unit.any(|line| line == "StateDirectory=tickmesh"));
}

#[test]
fn a_space_pasted_from_a_page_is_named_and_stays_text_inside_a_string() {
    let home = Home::new();
    home.write("a.toml", "record = 'a\u{a0}b'\nworkers\u{a0}= 3\n");
    home.run("config check a.toml").refuses(2, &["line 2", "no-break", "U+00A0"]);
    home.write("a.toml", "record = 'a\u{a0}b'\n");
    assert!(home.run("config check a.toml").output().contains("record = \"a\u{a0}b\""));
}

#[test]
fn a_misspelt_game_or_workload_is_refused_with_its_line_and_the_nearest() {
    let home = Home::new();
    for (line, nearest) in [("workload = 'FIELD'", "`field`"), ("game = 'markt'", "`market`")] {
        home.write("a.toml", format!("workers = 1\n{line}"));
        home.run("config check a.toml").refuses(2, &["line 2", nearest]);
    }
}

#[test]
fn bash_completes_commands_flags_and_their_values() {
    let home = Home::new();
    home.write("completions", home.run("completions bash").output());
    for (words, expected) in
        [("doc", "doctor"), ("serve --xd", "--xdp"), ("serve --hugepages req", "required")]
    {
        let script = format!(
            "source completions; COMP_WORDS=(tickmesh {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _tickmesh tickmesh ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo -n ${{COMPREPLY[@]}}"
        );
        let output = Command::new("bash").args(["-c", &script]).current_dir(home.path("")).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    }
    assert!(home.run("completions zsh").output().starts_with("#compdef tickmesh"));
    home.run("completions dos").refuses(2, &["bash", "fish"]);
}
