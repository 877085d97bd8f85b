//! SIGHUP.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use crate::admin::Admin;
use crate::support::{Home, until};

#[test]
fn a_reload_during_the_start_waits_for_the_start() {
    let home = Home::new();
    assert!(Command::new("mkfifo").arg(home.path("a.toml")).status().unwrap().success());
    let mut server = home.start("serve --listen 127.0.0.1:0 --duration 60 --json --config a.toml");
    // This succeeds once the server is reading its config, and holds the server there.
    let mut config = until("a reader", || {
        OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(home.path("a.toml")).ok()
    });
    server.signal(libc::SIGHUP);
    config.write_all(b"workers = 2\n").unwrap();
    drop(config);
    server.await_line("now taking tokens");
    assert_eq!(server.stop().json(0)["workers"], 2);
}

#[test]
fn a_reload_replaces_the_admin_token_and_names_the_settings_that_need_a_restart() {
    let home = Home::new();
    home.write("a.toml", "admin = 0\nmax_rate = 48000\nplayers = 10\n");
    let (mut server, _) = home.serve("--config a.toml --players 20");
    let old = Admin::of(&home, &mut server);

    home.write("tickmesh-admin.key", "another-admin-token\n");
    // A flag overrides `players`, and `workers` is given its default.
    home.write("a.toml", "admin = 0\nmax_rate = 24000\nplayers = 30\nworkers = 1\n");
    server.signal(libc::SIGHUP);
    assert!(server.await_line("need a restart").ends_with("restart: max_rate\n"));
    let new = Admin::of(&home, &mut server);
    assert_eq!([&old, &new].map(|admin| admin.call("GET", "status", "").status), [401, 200]);

    home.write("tickmesh-admin.key", "");
    home.write("a.toml", "admin = 0\nmax_rat = 1\n");
    server.signal(libc::SIGHUP);
    server.await_line("the admin token stays as it was");
    server.await_line("the settings stay as they were: a.toml, line 2");
    assert_eq!(new.call("GET", "status", "").status, 200);
}
