//! `keygen`, `token` and key files.

mod examples;
mod inspect;

use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::player::Player;
use crate::support::Home;

#[track_caller]
fn assert_is_private_key(home: &Home, name: &str) {
    let text = home.read(name);
    let digits = text.trim_end();
    assert!(digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
    assert_eq!(home.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn keygen_makes_a_new_private_key_of_64_hex_digits() {
    let home = Home::new();
    for name in ["a.key", "b.key"] {
        assert_eq!(home.run(&format!("keygen --key-file {name}")).output(), "");
        assert_is_private_key(&home, name);
    }
    assert_ne!(home.read("a.key"), home.read("b.key"));
}

#[test]
fn keygen_never_overwrites() {
    let home = Home::new();
    home.write("a.key", "precious");
    home.run("keygen --key-file a.key").refuses(1, &["a.key exists"]);
    assert_eq!(home.read("a.key"), "precious");
}

#[test]
fn a_server_makes_the_default_key_on_first_use() {
    let home = Home::new();
    let (server, _) = home.serve("");
    assert!(server.stop().stderr.contains("made a new key in tickmesh.key"));
    assert_is_private_key(&home, "tickmesh.key");
}

#[test]
fn a_token_has_the_standard_layout() {
    let home = Home::new();
    home.run("keygen").output();
    let text = home.run("token --server 127.0.0.1:4660 --protocol-id 0x1122 --expires-in 30").output();
    let token = BASE64_STANDARD.decode(text.trim_end()).unwrap();
    let number = |at: usize| u64::from_le_bytes(token[at..at + 8].try_into().unwrap());
    assert_eq!((token.len(), &token[..13]), (2_048, &b"NETCODE 1.03\0"[..]));
    assert_eq!((number(13), number(29) - number(21)), (0x1122, 30));
    // After the nonce, the sealed part and the timeout: one address, of type IPv4.
    assert_eq!(token[1_089..1_100], [1, 0, 0, 0, 1, 127, 0, 0, 1, 0x34, 0x12]);
}

#[test]
fn a_token_connects_even_if_the_key_was_copied_through_windows() {
    let home = Home::new();
    home.run("keygen --key-file a.key").output();
    let text = format!("\u{feff}{}\r\n", home.read("a.key").trim_end().to_uppercase());
    home.write("b.key", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let (server, address) = home.serve("--key-file a.key --protocol-id 77");
    let player = Player::join(&home, address, "--key-file b.key --protocol-id 77 --client-id 9");
    assert!(player.client.avatar_id().is_some());
    assert_eq!(server.stop().json(0)["players"], 1);
}

#[test]
fn a_missing_or_broken_key_is_named_with_the_remedy() {
    let home = Home::new();
    home.write("short.key", "abc\n");
    for command in ["serve --listen 127.0.0.1:0", "token", "loadgen"] {
        home.run(&format!("{command} --key-file no.key")).refuses(2, &["no key file no.key", "keygen"]);
        home.run(&format!("{command} --key-file short.key")).refuses(2, &["short.key", "64", "keygen"]);
    }
    assert!(!home.path("no.key").exists());
}

#[test]
fn a_key_in_the_wrong_place_is_not_printed() {
    let home = Home::new();
    home.run("keygen").output();
    let key = home.read("tickmesh.key");
    home.write("a.toml", format!("key_file = '{}'", key.trim_end()));
    for (config, words) in [("tickmesh.key", "line 1"), ("a.toml", "its file's name")] {
        let ran = home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 --config {config}"));
        ran.refuses(2, &[words]);
        assert!(!ran.stderr.contains(&key[8..24]), "{}", ran.stderr);
    }
}

#[test]
fn a_key_is_rotated_with_nobody_disconnected_and_no_key_in_the_log() {
    let home = Home::new();
    let [old, new] = ["old.key", "new.key"].map(|name| {
        home.run(&format!("keygen --key-file {name}")).output();
        home.read(name)
    });
    home.write("live.key", &old);
    let (mut server, address) = home.serve("--key-file live.key --progress-every 0.1");
    let mut veteran = Player::join(&home, address, "--key-file old.key --client-id 1");
    let mut reload = |keys: String, words: &str| {
        home.write("live.key", keys);
        server.signal(libc::SIGHUP);
        server.await_line(words);
    };

    reload(format!("{old}\r\n{new}"), "both keys");
    Player::join(&home, address, "--key-file old.key --client-id 2");
    Player::join(&home, address, "--key-file new.key --client-id 3");
    reload(format!("{new}{}", &old[1..]), "the keys stay as they were: live.key, line 2");
    reload([&old, &new, &new].map(String::as_str).concat(), "has 3 keys");
    Player::join(&home, address, "--key-file old.key --client-id 4");
    reload(new.clone(), "the one key");
    Player::join(&home, address, "--key-file new.key --client-id 5");
    let _locked_out = home.start(&format!("loadgen --server {address} --players 1 --key-file old.key"));
    server.await_line("dropped connection.token_unreadable");
    veteran.play_snapshots(5);

    let ran = server.stop();
    assert_eq!(ran.json(0)["counters"]["joins"], 5);
    assert!([old, new].iter().all(|key| !(ran.stderr.clone() + &ran.stdout).contains(&key[8..24])));
}
