//! `serve --webtransport`, with bots that play as browsers do.

use std::fs;
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::support::{Home, assert_verified, count, until};

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

fn get(url: &str, token: &str) -> ureq::http::Response<ureq::Body> {
    ureq::get(url).header("Authorization", format!("Bearer {}", token.trim())).call().unwrap()
}

#[test]
fn webtransport_and_native_bots_share_a_world_within_the_limit_for_an_address() {
    let home = Home::new();
    let (mut server, address) = home
        .serve("--webtransport --webtransport-max-sessions-per-address 8 --workers 2 --players 4 --admin 0");
    let admin = server.await_line("live page at").split(' ').next_back().unwrap().trim().to_owned();
    let mut hash = get(&format!("http://127.0.0.1:{}/certificate-hash", address.port() + 1), "");
    assert_eq!(hash.headers()["Access-Control-Allow-Origin"], "*");
    let hash = hash.body_mut().read_to_string().unwrap();
    assert!(hash.len() == 64 && hash.bytes().all(|it| it.is_ascii_hexdigit()), "{hash}");

    let browsers =
        home.start(&format!("loadgen --server {address} --webtransport --players 8 --duration 100 --json"));
    let ask = |path| {
        let mut response = get(&format!("{admin}{path}"), &home.read("tickmesh-admin.key"));
        response.body_mut().read_to_string().unwrap()
    };
    let clients = until("the sessions", || {
        serde_json::from_str::<Value>(&ask("api/v1/clients")).ok().filter(|it| it["total"] == 8)
    });
    for client in clients["clients"].as_array().unwrap() {
        let source: SocketAddr = client["address"].as_str().unwrap().parse().unwrap();
        assert!(source.ip().is_loopback() && source.port() != address.port() + 1, "{client}");
    }
    let mut refused = home.start(&format!("loadgen --server {address} --webtransport --players 1"));
    assert!(refused.await_line("no WebTransport session").contains("refused"));
    drop(refused);
    server.await_line("--webtransport-max-sessions-per-address has refused 127.0.0.1");
    let native = home.play(address, 1, "--duration 0.5");
    assert!(native["mean_visible"].as_f64().unwrap() > 4.0, "{native}");
    assert!(ask("metrics").contains(r#"layer="webtransport",reason="address_full""#));
    assert_verified(&browsers.stop().json(0), 8);
    let ran = server.stop();
    assert!(!ran.stderr.contains("panicked"), "{ran:?}");
    let summary = ran.json(0);
    assert_eq!(summary["counters"]["joins"], 9);
    assert!(count(&summary["drops"]["webtransport.address_full"]) > 0, "{summary}");
}

#[test]
fn a_certificate_from_files_is_checked_served_and_read_anew() {
    let mut home = Home::new();
    let [first, second] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let flags = "--webtransport --webtransport-cert-file cert.pem --webtransport-key-file key.pem";
    let start = || home.run(&format!("serve --listen 127.0.0.1:0 {flags}"));
    start().refuses(2, &["cert.pem", "No such file"]);
    home.write("cert.pem", pem("CERTIFICATE", first.cert.der()));
    home.write("key.pem", pem("PRIVATE KEY", second.signing_key.serialized_der()));
    start().refuses(2, &["key.pem", "not the key of the first certificate in cert.pem"]);

    home.write("key.pem", pem("PRIVATE KEY", first.signing_key.serialized_der()));
    let (mut server, address) = home.serve(flags);
    fs::remove_file(home.path("key.pem")).unwrap();
    server.signal(libc::SIGHUP);
    server.await_line("the certificate stays as it was");
    home.write("cert.pem", pem("CERTIFICATE", second.cert.der()));
    home.write("key.pem", pem("PRIVATE KEY", second.signing_key.serialized_der()));
    server.signal(libc::SIGHUP);
    server.await_line("certificate is now the one in cert.pem");
    home.environment.push(("SSL_CERT_FILE", home.path("cert.pem")));
    home.play(address, 2, "--webtransport --duration 0.3");
}

#[test]
fn a_bot_takes_less_than_a_megabyte() {
    let home = Home::new();
    let (mut server, address) = home.serve("--webtransport");
    let bots = home.start(&format!("loadgen --server {address} --webtransport --players 100 --duration 100"));
    server.await_line(" 100 players");
    let status = fs::read_to_string(format!("/proc/{}/status", bots.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    assert!(peak.trim().parse::<u32>().unwrap() < 100_000, "{peak} kB");
}
