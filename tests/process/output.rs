//! Standard output and standard error that are unread, full or closed.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use crate::player::Player;
use crate::support::{Home, count, until};

/// Makes the FIFO `pipe`, which has a reader for as long as the result is open.
fn make_pipe(home: &Home) -> File {
    assert!(Command::new("mkfifo").arg(home.path("pipe")).status().unwrap().success());
    OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(home.path("pipe")).unwrap()
}

fn fill(pipe: &mut File) {
    assert!((0..1 << 21).any(|_| pipe.write(b"\n").is_err()));
}

/// Reads up to the line that starts with `start`, and returns that line.
fn await_line(pipe: &mut File, start: &str) -> String {
    let mut log = Vec::new();
    until(start, || {
        let _ = pipe.read_to_end(&mut log);
        let log = String::from_utf8_lossy(&log);
        log.split_inclusive('\n')
            .find(|line| line.starts_with(start) && line.ends_with('\n'))
            .map(str::to_owned)
    })
}

fn await_address(pipe: &mut File) -> SocketAddr {
    await_line(pipe, "serving ").split(' ').find_map(|word| word.parse().ok()).unwrap()
}

#[test]
fn play_goes_on_while_nobody_reads_the_log_and_the_lost_lines_are_counted() {
    let home = Home::new();
    let mut pipe = make_pipe(&home);
    let admin = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let line = format!(
        "serve --listen 127.0.0.1:0 --admin {admin} --tick-hz 240 --players 2 --progress-every 0.01 --duration 120 --json"
    );
    let server = home.start_in_shell(r#"exec "$@" 2>pipe"#, &line);
    let address = await_address(&mut pipe);
    fill(&mut pipe);
    // Each of these requests logs a line.
    let admin = crate::admin::Admin::at(&home, admin);
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| (0..70).for_each(|_| _ = admin.call("POST", "rates", "")));
        }
    });
    Player::join(&home, address, "").play_snapshots(5);
    let metrics = admin.get("/metrics");
    let dropped = metrics.text().lines().find(|line| line.contains("unwritten_lines")).unwrap();
    assert!(!dropped.ends_with(" 0"), "{dropped}");

    await_line(&mut pipe, "warning: standard error did not take");
    fill(&mut pipe);
    assert!(count(&server.stop().json(0)["drops"]["log.unwritten_lines"]) > 0);
}

#[test]
fn a_summary_that_nobody_reads_does_not_hang_a_stop() {
    let home = Home::new();
    let mut pipe = make_pipe(&home);
    fill(&mut pipe);
    let mut server = home.start_in_shell(r#"exec "$@" >pipe"#, "serve --listen 127.0.0.1:0 --duration 120");
    server.await_line("serving ");
    server.stop().refuses(1, &["standard output", "nothing has read it"]);
}

#[test]
fn a_later_signal_ends_a_command_that_is_stuck() {
    let home = Home::new();
    let mut pipe = make_pipe(&home);
    fill(&mut pipe);
    let line = "bench --io socket --players 1 --warm-up 0.1 --duration 60";
    let mut bench = home.start_in_shell(r#"exec "$@" >pipe"#, line);
    bench.await_line("1 players");
    let status = format!("/proc/{}/status", bench.id());
    until("the end", || {
        bench.signal(libc::SIGTERM);
        std::fs::read_to_string(&status).unwrap().contains("zombie").then_some(())
    });
    assert_eq!(bench.finish().code, Some(1));
}

#[test]
fn a_command_whose_output_fails_exits_with_1_and_says_why() {
    let home = Home::new();
    home.run("simulate --players 2 --ticks 60 --record a.tmrec").output();
    home.run("keygen").output();
    for line in ["replay dump a.tmrec --json", "replay info a.tmrec", "token", "completions bash", "--help"] {
        let ran = home.start_in_shell(r#"exec "$@" >/dev/full"#, line).finish();
        ran.refuses(1, &["standard output", "No space left"]);
    }
}

#[test]
fn a_reader_that_has_closed_the_pipe_ends_a_command_quietly() {
    let home = Home::new();
    let script = r#"mkfifo closed && exec 3<>closed 4>closed 3<&- && exec "$@" >&4"#;
    let ran = home.start_in_shell(script, "completions bash").finish();
    assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""));
}
