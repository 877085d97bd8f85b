//! What the admin server refuses, and that it serves on afterwards.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use super::{Admin, Reply, serve};
use crate::support::{Home, until};

#[test]
fn nothing_changes_without_the_token_or_for_a_foreign_host_or_origin() {
    let home = Home::new();
    let (_server, _, admin) = serve(&home, "--admin-host game.example");
    assert_eq!(home.path("tickmesh-admin.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (token, rates) = (&admin.token, admin.read("rates"));
    let ask = |line: &str, headers: &str| admin.send(format!("{line} HTTP/1.1\r\n{headers}\r\n\r\n"));
    for route in ["clients/1/kick", "rates", "drain", "checkpoint", "capture"] {
        let post = |headers: &str| ask(&format!("POST /api/v1/{route}"), headers);
        post("Host: localhost").refuses(401, "needs the admin token");
        for wrong in [&token[1..], &token[..63], &format!("{token}0"), &"0".repeat(64)] {
            post(&format!("Host: localhost\r\nAuthorization: Bearer {wrong}")).refuses(401, "is wrong");
        }
        let right = format!("Authorization: Bearer {token}");
        post(&format!("Host: other.example\r\n{right}")).refuses(403, "--admin-host");
        post(&format!("Host: localhost\r\nOrigin: http://other.example\r\n{right}"))
            .refuses(403, "other.example");
    }
    for host in ["localhost.other.example", "127.0.0.1.other.example:80", "192.0.2.1", ""] {
        ask("GET /metrics", &format!("Host: {host}")).refuses(403, "--admin-host");
    }
    for origin in ["null", "http://localhost:2", "http://localhost:1.other.example"] {
        ask("GET /api/v1/clients", &format!("Host: localhost:1\r\nOrigin: {origin}")).refuses(403, "may not");
    }
    for host in ["LOCALHOST:9", "[::1]:9", "[::1]", "game.example"] {
        assert_eq!(
            ask("GET /metrics", &format!("Host: {host}\r\nOrigin: https://{host}")).status,
            200,
            "{host}"
        );
    }
    admin.get("/api/v1/clients").refuses(401, "needs the admin token");
    admin.call("GET", "drain", "").refuses(405, "takes POST");
    assert_eq!((admin.read("rates"), admin.get("/readyz").status), (rates, 200));
}

#[test]
fn a_response_is_dated_and_a_proxys_target_and_an_expectation_are_understood() {
    let home = Home::new();
    let (_server, _, admin) = serve(&home, "");
    let reply = admin.get("http://localhost/readyz");
    assert!(reply.status == 200 && reply.head.to_lowercase().contains("\r\ndate: "), "{}", reply.head);
    let (mut stream, mut line) = (TcpStream::connect(admin.address).unwrap(), [0; 12]);
    let head =
        "POST /api/v1/drain HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    stream.write_all(head.as_bytes()).and_then(|()| stream.read_exact(&mut line)).unwrap();
    assert_eq!(&line, b"HTTP/1.1 100");
}

#[test]
fn a_bad_request_gets_its_cause() {
    let home = Home::new();
    let (_server, _, admin) = serve(&home, "");
    let get = |headers: &str| admin.send(format!("GET / HTTP/1.1\r\n{headers}\r\n\r\n"));
    let refusals = [
        (get("Accept: */*"), 400, "no Host"),
        (get("Host: localhost\r\nHost: other.example"), 400, "more than one Host"),
        (get(&format!("Cookie: {}", "a".repeat(20_000))), 431, "16384 bytes"),
        (get(&["A: b"; 65].join("\r\n")), 431, "64 headers"),
        (get("Transfer-Encoding: chunked"), 411, "Content-Length"),
        (admin.post("drain", &" ".repeat(5_000)), 413, "4096 bytes"),
        (admin.get("/../tickmesh-admin.key"), 404, "nothing at"),
        (admin.call("GET", "clients?sort=name", ""), 400, "sort=id|ping|loss|choke"),
        (admin.call("GET", "clients?limit=10001", ""), 400, "up to 10000"),
        (admin.call("GET", "rooms", ""), 409, "not rooms"),
        (admin.post("drain", "[1]"), 400, "not a JSON object"),
        (admin.post("drain", r#"{"deadline": 1}"#), 400, "`deadline_s`"),
        (admin.post("drain", r#"{"deadline_s": -1}"#), 400, "from 0"),
        (admin.post("drain", r#"{"deadline_s": 1e300}"#), 400, "from 0"),
        (admin.post("clients/bob/kick", ""), 400, "\"bob\""),
        (admin.post("clients/1/kick", &format!(r#"{{"reason": "{}"}}"#, "é".repeat(201))), 400, "400 bytes"),
        (admin.post("capture", r#"{"packets": 100001}"#), 400, "100000"),
        (admin.post("capture", r#"{"seconds": 0}"#), 400, "above 0"),
        (admin.post("capture", r#"{"peer": "me"}"#), 400, "IP:PORT"),
        (admin.post("checkpoint", ""), 409, "--record"),
    ];
    refusals.iter().for_each(|(reply, status, words)| reply.refuses(*status, words));
    for not_http in [admin.send(b"\x16\x03\x01\x02\x00"), get("Content-Length: -1")] {
        assert_eq!(not_http.status, 400);
    }
    let head = admin.send("HEAD /readyz HTTP/1.0\r\nHost: localhost\r\n\r\n");
    assert_eq!((head.status, head.text()), (200, ""));
}

#[test]
fn on_loopback_too_all_but_probes_and_metrics_needs_the_token_which_stays_out_of_the_log() {
    let home = Home::new();
    let (server, _, admin) = serve(&home, "");
    for route in ["status", "map", "clients", "rooms", "rates"] {
        admin.get(&format!("/api/v1/{route}")).refuses(401, "needs the admin token");
    }
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(|path| admin.get(path).status), [200; 3]);
    let top = format!("top --json --admin localhost:{}", admin.address.port());
    assert_eq!(home.run(&top).json(0)["status"]["state"], "ready");
    let elsewhere = Home::new().run(&top).json(1);
    assert!(elsewhere["error"].as_str().unwrap().contains("--admin-token-file"), "{elsewhere}");
    assert!(!server.stop().stderr.contains(&admin.token));
}

#[test]
fn probes_answer_a_load_balancer_that_sends_no_host_or_its_own() {
    let home = Home::new();
    let (_server, _, admin) = serve(&home, "");
    for request in [
        "GET /readyz HTTP/1.0",
        "OPTIONS /readyz HTTP/1.0",
        "GET /healthz HTTP/1.1\r\nHost: balancer.example",
        "GET /metrics HTTP/1.0",
    ] {
        assert_eq!(admin.send(format!("{request}\r\n\r\n")).status, 200, "{request}");
    }
}

/// The value of the sample that is called `name`, or 0 before its first count.
fn sample(admin: &Admin, name: &str) -> usize {
    let (metrics, start) = (admin.get("/metrics"), format!("tickmesh_{name} "));
    assert_eq!(metrics.status, 200);
    metrics.text().lines().find_map(|line| line.strip_prefix(&start)).map_or(0, |it| it.parse().unwrap())
}

#[test]
fn probes_answer_beside_more_idle_connections_than_the_server_keeps() {
    let home = Home::new();
    let (_server, _, admin) = serve(&home, "");
    let not_ready = sample(&admin, "admin_responses_total{code=\"503\"}");
    // Idle connections expire, so a slow machine may need more than one try to fill the table.
    until("a full table", || {
        let mut idle = Vec::new();
        for _ in 0..6 {
            idle.extend((0..50).map(|_| TcpStream::connect(admin.address).unwrap()));
            assert_eq!(admin.get("/healthz").status, 200);
        }
        (sample(&admin, "admin_evicted_connections_total") > 0).then_some(())
    });
    assert_eq!(sample(&admin, "admin_responses_total{code=\"503\"}"), not_ready);
}

#[test]
fn a_slow_request_is_refused_and_counted_and_a_silent_connection_is_closed() {
    let home = Home::new();
    let (_server, _, admin) = serve(&home, "");
    let starts =
        ["", "GET /healthz HTTP/1.1\r\n", "POST /api/v1/drain HTTP/1.1\r\nContent-Length: 2\r\n\r\n{"];
    let [silent, slow_head, slow_body] = starts.map(|start| {
        let mut stream = TcpStream::connect(admin.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream.write_all(start.as_bytes()).unwrap();
        stream
    });
    Reply::read(slow_head).refuses(408, "too long");
    Reply::read(slow_body).refuses(408, "too long");
    assert_eq!(silent.peek(&mut [0]).unwrap(), 0);
    assert_eq!(sample(&admin, "admin_responses_total{code=\"408\"}"), 2);
}

#[test]
fn a_named_token_file_is_made_on_first_use() {
    let home = Home::new();
    let (mut server, _) = home.serve("--admin 0 --admin-token-file x.key");
    server.await_line("made a new admin token in x.key");
    assert_eq!(home.path("x.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    std::fs::copy(home.path("x.key"), home.path("tickmesh-admin.key")).unwrap();
    Admin::of(&home, &mut server).read("status");
}

#[test]
fn the_settings_have_config_twins_and_a_wrong_one_is_named() {
    let home = Home::new();
    home.write(
        "a.toml",
        "admin = 0\nadmin_token_file = \"tickmesh-admin.key\"\nadmin_host = [\"game.example\"]",
    );
    let start = |flags: &str| home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 {flags}"));
    home.write("tickmesh-admin.key", "short\n");
    start("--config a.toml").refuses(2, &["tickmesh-admin.key", "16 characters"]);
    start("--admin localhost").refuses(2, &["--admin", "HOST:PORT"]);
    start("--admin 0 --admin-host a:80").refuses(2, &["--admin-host", "without a scheme or a port"]);

    home.write("tickmesh-admin.key", "\u{feff}a-token-saved-on-windows\r\n");
    let (mut server, _) = home.serve("--config a.toml");
    assert!(server.await_line("live page").contains("http://127.0.0.1:"));
    let admin = Admin { token: "a-token-saved-on-windows".into(), ..Admin::of(&home, &mut server) };
    admin.post("rates", "").json(200);
    start(&format!("--admin {} --record a.tmrec", admin.address)).refuses(1, &["admin server", "in use"]);
    assert!(!home.path("a.tmrec").exists());
}
