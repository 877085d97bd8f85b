//! `token inspect`.

use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tickmesh_wire::{ConnectToken, PrivateKey, TokenParams};

use crate::support::{Home, count};

/// Offsets in a token that lists one IPv4 server.
const CREATED: usize = 21;
const TIMEOUT: usize = 1_085;
const SERVER_COUNT: usize = 1_089;
const PORT: usize = 1_098;
const KEY_TO_SERVER: usize = 1_100;
const KEY_TO_CLIENT: usize = 1_132;

fn home_with_key() -> Home {
    let home = Home::new();
    home.run("keygen").output();
    home
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// A token for 127.0.0.1:40000. The times are Unix seconds.
fn issue(home: &Home, issued: u64, expires: u64, text: &[u8]) -> Vec<u8> {
    let mut user_data = [0; 256];
    user_data[..text.len()].copy_from_slice(text);
    let params = TokenParams {
        protocol_id: 1,
        client_id: 7,
        servers: &[SocketAddr::from(([127, 0, 0, 1], 40_000))],
        created: issued,
        expires,
        timeout_seconds: 10,
        user_data,
    };
    let key = PrivateKey::from_hex(&home.read("tickmesh.key")).unwrap();
    ConnectToken::issue_at(&key, &params, Duration::from_secs(issued), [1; 32]).unwrap().to_bytes().to_vec()
}

fn altered(token: &[u8], offset: usize, bits: u8) -> Vec<u8> {
    let mut token = token.to_vec();
    token[offset] ^= bits;
    token
}

#[track_caller]
pub fn inspect(home: &Home, token: &[u8], flags: &str, code: i32) -> Value {
    home.run(&format!("token inspect {} --json {flags}", BASE64_STANDARD.encode(token))).json(code)
}

fn reasons(report: &Value) -> Vec<&str> {
    report["refusals"].as_array().unwrap().iter().map(|it| it["reason"].as_str().unwrap()).collect()
}

#[test]
fn it_shows_what_a_token_holds_and_nothing_else() {
    let home = home_with_key();
    home.run("keygen --key-file new.key").output();
    home.write("both.key", home.read("tickmesh.key") + &home.read("new.key"));
    let flags = "--server 127.0.0.1:4000 --server [::1]:4001 --protocol-id 9 --key-file";
    let issue = format!("token --client-id 0xffffffffffffffff --user-data Zoë --room 5 {flags} new.key");
    let token = BASE64_STANDARD.decode(home.run(&issue).output().trim_end()).unwrap();
    let report = inspect(&home, &token, &format!("{flags} both.key"), 0);
    let issued_ms = count(&report["issued_ms"]);
    let expected = json!({
        "accepted": true, "refusals": [], "warnings": [], "protocol_id": "9",
        "created": issued_ms / 1000, "expires": issued_ms / 1000 + 300, "issued_ms": issued_ms,
        "servers": ["127.0.0.1:4000", "[::1]:4001"], "key": 2, "client_id": "18446744073709551615",
        "timeout_s": 10, "user_data": "Zoë", "room": "5",
        "user_data_hex": format!("{:0<480}544d520105000000000000000202", "5a6fc3ab"),
    });
    assert_eq!(report, expected);
}

#[test]
fn it_names_each_cause_of_a_refusal() {
    let (home, now) = (home_with_key(), now());
    home.run("keygen --key-file other.key").output();
    let good = issue(&home, now, now + 600, b"");
    let restart = format!("--server-start {}", now + 1);
    let cases = [
        (good.clone(), "--key-file other.key", "token_unreadable", "no key in other.key"),
        (altered(&good, 500, 1), "", "token_unreadable", "altered"),
        (good.clone(), "--protocol-id 2", "protocol_id", "protocol id 1, and --protocol-id is 2"),
        (issue(&home, now - 90, now - 60, b""), "", "token_expired", "s ago"),
        (issue(&home, now + 60, now + 60, b""), "", "token_expired", "gives up at once"),
        (good.clone(), &restart, "token_before_start", "before the server's start"),
        (issue(&home, now / 1000, now + 600, b""), "", "token_before_start", "milliseconds"),
        (good.clone(), "--server 127.0.0.1:5", "token_for_other_server", "lists 127.0.0.1:40000"),
        (altered(&good, PORT, 1), "", "token_for_other_server", "private part lacks"),
        (altered(&good, PORT, 1), "--server 127.0.0.1:40000", "token_for_other_server", ":40001"),
        (altered(&good, KEY_TO_SERVER, 1), "", "forged", "different session keys"),
        (altered(&good, KEY_TO_CLIENT, 1), "", "forged", "different session keys"),
        (good[..2_047].to_vec(), "", "size", "2047 bytes"),
        (altered(&good, 11, 1), "", "version", "1.03"),
        (altered(&good, SERVER_COUNT, 1), "", "servers", "1 to 32"),
        (altered(&good, CREATED + 7, 1), "", "lifetime", "before it was created"),
    ];
    for (token, flags, reason, words) in cases {
        let report = inspect(&home, &token, flags, 1);
        assert_eq!((reasons(&report), &report["accepted"]), (vec![reason], &json!(false)), "{report}");
        assert!(report["refusals"][0]["message"].as_str().unwrap().contains(words), "{words:?} in {report}");
    }
    assert_eq!(reasons(&home.run("token inspect token.txt --json").json(1)), ["base64"]);
}

#[test]
fn it_names_all_faults_at_once_and_still_shows_the_contents() {
    let (home, now) = (home_with_key(), now());
    let report =
        inspect(&home, &issue(&home, now - 90, now - 60, b"Ada"), "--protocol-id 2 --server [::1]:5", 1);
    assert_eq!(reasons(&report), ["protocol_id", "token_expired", "token_for_other_server"]);
    assert_eq!([&report["client_id"], &report["user_data"]], ["7", "Ada"]);
}

#[test]
fn it_warns_of_faults_that_a_server_lets_pass() {
    let (home, now) = (home_with_key(), now());
    let cases = [
        (issue(&home, now + 3_600, now + 3_900, b""), "in the future"),
        (issue(&home, now, now * 1_000, b""), "`expires` is in seconds"),
        (altered(&issue(&home, now, now + 600, b""), TIMEOUT, 1), "another timeout, 11 s"),
    ];
    for (token, words) in cases {
        let warnings = &inspect(&home, &token, "", 0)["warnings"];
        assert!(warnings[0].as_str().unwrap().contains(words) && warnings[1].is_null(), "{warnings}");
    }
}

#[test]
fn it_escapes_user_data() {
    let (home, now) = (home_with_key(), now());
    let token = issue(&home, now, now + 600, b"a\x1b[2J\n\xe2\x80\xae\xff\0hidden");
    let text = home.run(&format!("token inspect {}", BASE64_STANDARD.encode(token))).output();
    assert!(text.contains(" a\\u{1b}[2J\\n\\u{202e}\u{fffd}\n") && text.contains("would take it"), "{text}");
}

#[test]
fn it_reads_a_token_as_people_paste_and_save_it() {
    let (home, now) = (home_with_key(), now());
    let bytes = issue(&home, now, now + 600, b"");
    let text = BASE64_STANDARD.encode(&bytes);
    let forms = [
        format!("{text}\n").into_bytes(),
        format!(" \"{text}\"\r\n").into_bytes(),
        Vec::from_iter(text.as_bytes().chunks(76)).join(&b'\n'),
        format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        bytes,
    ];
    for form in forms {
        home.write("token", form);
        let report = home.start_in_shell("\"$@\" <token", "token inspect - --json").finish().json(0);
        assert_eq!(report["client_id"], "7");
    }
    assert_eq!(reasons(&home.run("token inspect - --json").json(1)), ["size"]);
}

#[test]
fn a_missing_token_or_key_is_wrong_usage() {
    let home = Home::new();
    home.run("token inspect").refuses(2, &["<TOKEN>"]);
    home.run("token inspect AAAA --json").refuses(2, &["no key file tickmesh.key"]);
    home.run("token --client-id 2 inspect AAAA").refuses(2, &["inspect"]);
}
