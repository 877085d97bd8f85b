//! Config files, and `config check`.

use crate::support::Home;

const SETTINGS: &str = r#"
listen = "127.0.0.1:0"
workers = 2
tick_hz = 144
workload = "field"
takeover = false
protocol_id = 0x10
seed = "0xffffffffffffffff"
progress_every = 0.5
public_address = ["198.18.0.1:1", "198.18.0.1:2"]
record = "12"

[[ring]]
within_percent = 110
nearest = 4096
interval_ms = 0
precision_bits = 6
"#;

fn check(home: &Home, contents: impl AsRef<[u8]>) -> String {
    home.write("a.toml", contents);
    home.run("config check a.toml").output()
}

#[test]
fn the_settings_in_force_read_back_to_themselves() {
    let home = Home::new();
    for contents in ["", SETTINGS, "game = \"market\""] {
        let in_force = check(&home, contents);
        assert_eq!(check(&home, &in_force), in_force);
    }
    assert!(!home.path("tickmesh.key").exists() && !home.path("12").exists());
}

#[test]
fn the_settings_in_force_are_the_files_and_the_defaults() {
    let in_force: toml::Table = check(&Home::new(), SETTINGS).parse().unwrap();
    for (key, value) in SETTINGS.parse::<toml::Table>().unwrap() {
        assert_eq!(in_force[&key], value, "{key}");
    }
    assert_eq!((in_force["io"].as_str(), in_force["max_view"].as_integer()), (Some("socket"), Some(1_024)));
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let (home, windows) = (Home::new(), format!("\u{feff}{}", SETTINGS.replace('\n', "\r\n")));
    let expected = check(&home, SETTINGS);
    assert_eq!(check(&home, &windows), expected);
    assert_eq!(check(&home, windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), expected);
}

#[test]
fn a_wrong_key_or_value_is_refused_with_its_line() {
    let home = Home::new();
    let faults: [(_, &[_]); 5] = [
        ("wokers = 2", &["line 3", "\"wokers\"", "`workers`"]),
        ("tick-hz = 30", &["line 3", "`tick_hz`"]),
        ("tick_hz = 500", &["line 3", "`tick_hz`", "20..=240"]),
        ("workers = [1, 2]", &["line 3", "not a list"]),
        ("listen = 127.0.0.1:1", &["line 3"]),
    ];
    for (line, words) in faults {
        home.write("a.toml", format!("players = 10\n\n{line}\n"));
        home.run("config check a.toml").refuses(2, words);
        home.run("serve --config a.toml").refuses(2, words);
    }
    home.run("config check b.toml").refuses(2, &["b.toml", "No such file"]);
}

#[test]
fn a_value_of_the_wrong_type_is_refused_with_its_file_and_line() {
    let home = Home::new();
    for (lines, cause) in [
        ("record = false", "leave it out"),
        ("state_dir = true", "in quotes"),
        ("[record]\nxp_rate = 2", "not a table"),
    ] {
        home.write("a.toml", format!("listen = '127.0.0.1:0'\nduration = 0.1\n{lines}\n"));
        home.run("serve --config a.toml").refuses(2, &["a.toml, line 3", cause]);
    }
    assert!(!home.path("false").exists() && !home.path("true").exists());
}

#[test]
fn a_tilde_in_a_path_is_refused_in_a_config_and_in_a_flag() {
    let home = Home::new();
    home.write("a.toml", "listen = '127.0.0.1:0'\nduration = 0.1\nstate_dir = '~/world'\n");
    home.run("serve --config a.toml").refuses(2, &["a.toml, line 3", "`~`"]);
    home.run("keygen --key-file=~/a.key").refuses(2, &["--key-file", "`~`"]);
    home.run("replay info ~/a.tmrec").refuses(2, &["`~`"]);
    assert!(!home.path("~").exists());
}

#[test]
fn a_host_name_works_in_a_config_and_in_flags() {
    let home = Home::new();
    home.write("a.toml", "listen = 'localhost:0'\npublic_address = ['localhost:1']\nadmin = 'localhost:0'\n");
    let (_server, address) = home.serve_with("--config a.toml");
    let line = format!("loadgen --server localhost:{} --players 2 --duration 0.2 --json", address.port());
    assert_eq!(home.run(&line).json(0)["players"], 2);
    home.write(
        "b.toml",
        "etcd = ['http://localhost:1']\nstate_dir = 's'\nnode_address = 'localhost:2'\ngateway = 'localhost'",
    );
    assert!(home.run("config check b.toml").output().contains("node_address = \"localhost:2\""));
}

#[test]
fn a_flag_overrides_its_key_and_the_other_keys_stand() {
    let home = Home::new();
    home.write(
        "a.toml",
        "listen = \"127.0.0.1:0\"\nworkers = 2\ntick_hz = 30\nduration = 0.2\njson = true\n",
    );
    let summary = home.run("serve --config a.toml --workers 3").json(0);
    assert_eq!((summary["workers"].as_u64(), summary["tick_hz"].as_u64()), (Some(3), Some(30)));
}
