//! The login service, the shop, a GM's commands, and the program's own flags, version and metric.

use serde_json::json;
use tickmesh_client::{Ended, Notice, Status};
use tickmesh_quest::Message;

use crate::rig::{SWORD, start};
use crate::support::{Home, count, until};

#[test]
fn a_character_has_its_purchase_after_leaving_and_a_restart_in_a_new_world() {
    let home = Home::new();
    let (server, urls) = start(&home, "--set logout_s=0 --record first.tmrec");
    let [_, secret] = urls.open_account("Åda");
    let order = json!({"order": "1", "sort": SWORD, "count": 2});
    let (status, early) = urls.web("buy", &secret, order.clone());
    assert!(status == 503 && early["error"].as_str().unwrap().contains("not in the world"), "{early}");

    let mut player = urls.log_in(&secret);
    for _ in 0..2 {
        assert_eq!(urls.web("buy", &secret, order.clone()), (200, json!({"holds": 2})));
    }
    player.play_until("the purchase", |player| player.count(SWORD) == 2);
    player.play_until("the database's answer", |player| {
        matches!(player.client.poll_notice(), Some(Notice::Message(Message::Notice(line))) if line.contains("saved"))
    });
    assert!(urls.metrics().contains("# TYPE quest_logins_total counter\nquest_logins_total 1\n"));
    player.leave();
    until("the hero's last save", || urls.metrics().contains("tickmesh_outbox_stored_total 2").then_some(()));
    server.stop().json(0);

    std::fs::remove_dir_all(home.path("world")).unwrap();
    let (server, urls) = start(&home, "--record second.tmrec");
    assert_eq!(urls.log_in(&secret).count(SWORD), 2);
    let coins = |count: u32| urls.web("buy", &secret, json!({"order": "2", "sort": SWORD, "count": count})).0;
    assert_eq!([9_999, 9_998, 5].map(coins), [402, 200, 409], "the first order has cost two coins");
    let summary = server.stop().json(0);
    std::fs::remove_file(home.path("quest.sqlite")).unwrap();
    assert_eq!(
        home.run("replay verify second.tmrec --workers 3 --json").json(0)["world_hash"],
        summary["world_hash"]
    );
    home.run("replay verify first.tmrec").output();
}

#[test]
fn a_gm_gets_an_answer_or_a_status_and_the_cause() {
    let home = Home::new();
    let (_server, urls) = start(&home, "");
    let [id, secret] = urls.open_account("Ada");
    let mut player = urls.log_in(&secret);
    let grant = |count: i64| json!({"Grant": {"sort": SWORD, "count": count}});
    let answer = urls.api("post", json!({"client": id, "key": "gift", "command": grant(3)}));
    assert_eq!(answer, (200, json!({"answer": {"Holds": {"count": 3}}})));
    assert_eq!(
        urls.api("post", json!({"command": {"Tell": {"text": "<b>hi</b>"}}})),
        (200, json!({"answer": null}))
    );
    player.play_until("the GM's line", |player| {
        matches!(player.client.poll_notice(), Some(Notice::Message(Message::Notice(line))) if line == *"<b>hi</b>")
    });
    for (body, status, cause) in [
        (json!({"client": 1, "key": "gift", "command": grant(4)}), 409, "a different command"),
        (json!({"client": 2, "command": "Recall"}), 404, "not in the world"),
        (json!({"entity": "abc", "command": "Recall"}), 404, "not in the world"),
        (json!({"client": 1, "command": "Use"}), 422, "a hero takes"),
        (json!({"client": 1, "command": grant(-1)}), 400, "in \"count\", expected a whole number"),
        (json!({"client": 1, "command": "Fly"}), 400, "expected one of"),
        (json!({"client": 1, "entity": "1", "command": "Recall"}), 400, "not both"),
        (json!({"client": null, "command": "Recall"}), 400, "client id \"null\""),
        (json!({"entity": null, "command": "Recall"}), 400, "null, expected a string"),
        (json!({"client": 1, "key": null, "command": "Recall"}), 400, "null, expected a string"),
        (json!({"client": 1}), 400, "missing field `command`"),
        (json!({"command": {"Tell": {"text": "x".repeat(121)}}}), 400, "at most 120 bytes"),
        (json!({"command": {"Tell": {"text": "x".repeat(5_000)}}}), 413, "at most 4096 bytes"),
    ] {
        let answer = urls.api("post", &body);
        assert!(answer.0 == status && answer.1["error"].as_str().unwrap().contains(cause), "{answer:?}");
    }
    assert_eq!(urls.web("login", "guess", json!({})).0, 401);
    assert_eq!(urls.web("accounts", "", json!({"name": "ada"})).0, 409);

    let (status, profile) = urls.api("profile", json!({"seconds": 0.5}));
    let bytes: u64 = profile["bytes"].as_array().unwrap().iter().map(|row| count(&row["bytes"])).sum();
    let counted = count(&profile["device_bytes"]);
    assert!(status == 200 && counted > 0 && bytes.abs_diff(counted) * 50 <= counted, "{profile}");
}

#[test]
fn an_order_whose_receipt_may_have_expired_is_not_posted_again() {
    let home = Home::new();
    let (_server, urls) = start(&home, "");
    let [_, secret] = urls.open_account("Ada");
    let buy = |order: &str| urls.web("buy", &secret, json!({"order": order, "sort": SWORD, "count": 1}));
    assert_eq!([buy("away").0, buy("crashed").0], [503; 2], "the hero is not in the world");
    // As if the server had crashed, two days ago, before it could note the outcome of one of them.
    let age =
        "UPDATE orders SET posted_at = unixepoch() - 172800 WHERE id = 'crashed' OR posted_at IS NOT NULL";
    assert_eq!(rusqlite::Connection::open(home.path("quest.sqlite")).unwrap().execute(age, []), Ok(1));
    let _player = urls.log_in(&secret);
    assert_eq!((buy("crashed").0, buy("away")), (409, (200, json!({"holds": 1}))));
}

#[test]
fn a_load_that_takes_too_long_or_fails_is_refused_and_guests_play_on() {
    let home = Home::new();
    let (mut server, urls) = start(&home, "--database-delay-ms 60000 --load-timeout 1");
    let [_, secret] = urls.open_account("Ada");
    let Status::Ended(Ended::Farewell { text, .. }) = urls.log_in(&secret).client.status() else { panic!() };
    assert!(text.contains("took too long"), "{text}");
    let address = server.await_line("serving ").split(' ').find_map(|word| word.parse().ok()).unwrap();
    home.play(address, 10, "--duration 1");
    assert_eq!(server.stop().json(0)["counters"]["loads_failed"], 1);
}

#[test]
fn the_programs_own_flags_have_config_keys_and_its_version_comes_first() {
    let home = Home::new();
    home.write(
        "quest.toml",
        "database = \"no/such.sqlite\"\nstate_dir = \"world\"\nlisten = \"127.0.0.1:0\"\n",
    );
    assert!(home.run("config check quest.toml").output().contains("web = \"127.0.0.1:40090\""));
    home.run("serve --config quest.toml").refuses(1, &["cannot use the database no/such.sqlite"]);
    home.run("serve --listen 127.0.0.1:0").refuses(1, &["give --state-dir"]);
    assert!(home.run("--version").output().contains(concat!(
        "quest-server ",
        env!("CARGO_PKG_VERSION"),
        " on tickmesh "
    )));
}
