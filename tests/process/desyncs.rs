//! From a client that goes wrong to the field's name.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tickmesh_arena::Entity;

use crate::player::Player;
use crate::support::Home;

#[test]
fn both_sides_of_a_desync_are_saved_and_their_diff_names_the_entity_and_the_field() {
    let home = Home::new();
    let (mut server, address) = home.serve("--workload town --players 4");
    let mut player = Player::join(&home, address, "--client-id 7");
    let prop = player.client.mirror().unwrap().entities().next().unwrap().id();
    let turn = |entity: &mut Entity| match entity {
        Entity::Prop(prop) => prop.yaw += tickmesh_sim::Angle::degrees(90),
        other => panic!("{other:?} is no prop"),
    };
    for count in 1..=2 {
        player.client.corrupt(prop, turn);
        player.play_until("a resync", |client| client.stats().resyncs == count);
        let snapshots = player.client.stats().snapshots;
        player.play_until("the view", |client| client.stats().snapshots > snapshots + 15);
    }
    let warning = server.await_line("client 7 was wrong about 1 ");
    let command = warning.split_once("See: ").unwrap().1.trim_end();
    let summary = server.stop().json(0);
    let saved = std::fs::read_dir(home.path("desyncs")).unwrap().count() as u64 / 2;
    assert_eq!(summary["counters"]["desyncs"], 2);
    assert_eq!(summary["drops"]["desync.unsaved"].as_u64().unwrap_or(0), 2 - saved);

    home.run(command).refuses(1, &[&prop.to_string(), "(Prop) differs in the field `yaw`"]);
    let found = home.run(&format!("{command} --json")).json(1);
    assert_eq!(
        (&found["difference"]["field"], found["differences"].as_array().unwrap().len()),
        (&json!("yaw"), 1)
    );

    let file = command.split(' ').nth(2).unwrap();
    assert_eq!(home.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(home.run(&format!("replay diff {file} {file} --json")).json(0)["same"], true);
    home.write("later.json", home.read(file).replace("\"version\": 1", "\"version\": 2"));
    home.run(&format!("replay diff {file} later.json")).refuses(1, &["later.json", "version 2"]);
    home.write("cut.json", &home.read(file)[..90]);
    home.run(&format!("replay diff cut.json {file}")).refuses(1, &["cut.json", "no saved view"]);
}
