//! A server on a host that it shares, and under that host's limits.

use std::fs;

use crate::support::{Home, Process};

/// The cores that the first worker may run on.
fn worker_cores(server: &Process) -> String {
    let tasks = fs::read_dir(format!("/proc/{}/task", server.id())).unwrap();
    let mut statuses = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    allowed_cores(&statuses.find(|status| status.contains("worker-0")).unwrap())
}

fn allowed_cores(status: &str) -> String {
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().to_owned()
}

#[test]
fn workers_on_sockets_are_pinned_only_to_chosen_cores() {
    let (home, core) = (Home::new(), tickmesh_pmd::cpu::available_cores()[0]);
    let all = allowed_cores(&fs::read_to_string("/proc/thread-self/status").unwrap());
    for (flags, words, cores) in [
        (String::new(), "workers not pinned".to_owned(), all),
        (format!("--cores {core}"), format!("workers on cores [{core}]"), core.to_string()),
    ] {
        let (mut server, address) = home.serve(&flags);
        assert!(server.await_line("serving ").contains(&words));
        crate::player::Player::join(&home, address, "");
        assert_eq!(worker_cores(&server), cores);
    }
}

#[test]
fn max_clients_beyond_the_memory_is_refused_with_the_memory_that_it_needs() {
    let home = Home::new();
    let serve = |megabytes: u64, clients: u32| {
        let line = format!("serve --listen 127.0.0.1:0 --duration 0.1 --json --max-clients {clients}");
        home.start_in_shell(&format!(r#"exec prlimit --as={megabytes}000000 "$@""#), &line).finish()
    };
    serve(3_000, 1_000_000).refuses(2, &["--max-clients 1000000", " MB", "address space"]);
    assert!(!home.path("tickmesh.key").exists());
    serve(3_000, 10_000).json(0);

    // What the message names is enough.
    let refusal = serve(3_000, 200_000);
    let needed = refusal.stderr.split(' ').skip_while(|word| *word != "about").nth(1).unwrap();
    serve(needed.parse::<u64>().unwrap() + 100, 200_000).json(0);
}

#[test]
fn a_limit_on_file_size_fails_the_write_and_does_not_kill() {
    let line = "serve --listen 127.0.0.1:0 --workload town --players 500 --record r.tmrec --checkpoint-every 0.05 --duration 2";
    let ran = Home::new().start_in_shell(r#"exec prlimit --fsize=4000 "$@" >/dev/null"#, line).finish();
    assert_eq!(ran.code, Some(1), "{ran:?}");
    assert!(ran.stderr.contains("File too large"), "{ran:?}");
}
