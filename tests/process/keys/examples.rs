//! The backends in backends. scripts/check-tokens.sh builds each one, and runs this test on it.

use std::process::{Command, Output};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tickmesh::client::ConnectToken;
use tickmesh_arena::Entity;

use super::inspect::inspect;
use crate::player::Player;
use crate::support::Home;

/// No double holds it, and no signed integer.
const CLIENT_ID: u64 = 0xfedc_ba98_7654_3211;

fn run_example(home: &Home, client_id: &str, name: &str, servers: &[&str]) -> Output {
    let program = std::env::var("TICKMESH_TOKEN_EXAMPLE").expect("scripts/check-tokens.sh sets it");
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{program} \"$@\""), "sh"]).arg(home.path("tickmesh.key"));
    command.args([client_id, name]).args(servers).output().unwrap()
}

#[track_caller]
fn issue(home: &Home, name: &str, servers: &[&str]) -> Vec<u8> {
    let output = run_example(home, &CLIENT_ID.to_string(), name, servers);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    BASE64_STANDARD.decode(output.stdout.trim_ascii()).unwrap()
}

#[test]
#[ignore = "needs the example that scripts/check-tokens.sh builds"]
fn its_tokens_join_a_server_over_ipv4_and_ipv6() {
    for (listen, name) in [("127.0.0.1:0", "Zoë"), ("[::1]:0", "李雷🎲")] {
        let home = Home::new();
        let (server, address) = home.serve_with(&format!("--listen {listen}"));
        let token = issue(&home, name, &[&address.to_string()]);
        let mut player = Player::start(ConnectToken::from_bytes(&token).unwrap());
        player.play_snapshots(5);
        let Some(Entity::Avatar(avatar)) = player.client.predicted() else { panic!("no avatar") };
        assert_eq!(avatar.name.to_string(), name);
        let counters = &server.stop().json(0)["counters"];
        assert_eq!([&counters["joins"], &counters["tokens_without_issue_time"]], [1, 0]);
    }
}

#[test]
#[ignore = "needs the example that scripts/check-tokens.sh builds"]
fn it_fills_a_token_to_the_limits_and_refuses_more() {
    let home = Home::new();
    home.write("tickmesh.key", format!("\u{feff}{}\r\n{}\r\n", "A1".repeat(32), "b2".repeat(32)));
    let forms = ["192.0.2.7:65535", "[2001:db8::7]:1", "[2001:db8:1:2:3:4:5:fe06]:2", "[::ffff:192.0.2.7]:3"];
    let (name, servers) = ("é".repeat(128), forms.repeat(8));
    let report = inspect(&home, &issue(&home, &name, &servers), "", 0);
    let found = json!([report["user_data"], report["servers"], report["key"], report["warnings"]]);
    assert_eq!(found, json!([name, servers, 1, []]));
    assert_eq!(report["client_id"], CLIENT_ID.to_string());

    let refuses = |client_id, name: &str, servers: &[&str], words| {
        let Output { status, stdout, stderr } = run_example(&home, client_id, name, servers);
        let stderr = String::from_utf8_lossy(&stderr);
        assert!(!status.success() && stdout.is_empty() && stderr.contains(words), "{words:?} in {stderr}");
    };
    refuses("1", &format!("{name}x"), &servers, "257 bytes");
    refuses("1", "Ada", &[&servers[..], &forms[..1]].concat(), "1 to 32 servers");
    refuses("18446744073709551616", "Ada", &servers, "64");
}
