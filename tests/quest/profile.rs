//! The profiler's rows add up to what was sent, and name the field that costs.

use serde_json::Value;
use tickmesh::Simulation;
use tickmesh::client::Rates;
use tickmesh_quest::{Door, Entity, Hero, Quest};

use crate::rig::{LOSS, World, world};

fn playing() -> Simulation<Quest> {
    let mut world = world(LOSS).workload("default", 40).set("npcs", 100).audit(false).build().unwrap();
    world.start_bots(40, Rates::default());
    world.run(4.0);
    world
}

fn sum(rows: &Value, key: &str) -> f64 {
    rows.as_array().unwrap().iter().map(|row| row[key].as_f64().unwrap()).sum()
}

#[test]
fn the_bytes_add_up_to_the_devices_and_the_world_is_the_same_with_the_profiler_on() {
    let (mut profiled, mut plain) = (playing(), playing());
    let profile = profiled.profile(300, |_| {}).json();
    plain.run_ticks(300);
    assert_eq!(
        (profiled.hash(), profiled.totals().port.tx_bytes),
        (plain.hash(), plain.totals().port.tx_bytes)
    );

    let ratio = sum(&profile["bytes"], "bytes") / profile["device_bytes"].as_f64().unwrap();
    assert!((0.999..1.001).contains(&ratio), "{ratio}");
    let has = |table: &str, key: &str, [kind, name]: [&str; 2]| {
        profile[table].as_array().unwrap().iter().any(|row| row["kind"] == kind && row[key] == name)
    };
    for row in [
        ["Hero", "position"],
        ["Hero", "bag"],
        ["Monster", "(spawn)"],
        ["(event)", "Shot"],
        ["(message)", "Heard"],
    ] {
        assert!(has("bytes", "field", row), "{row:?} in {profile}");
    }
    for row in [["Hero", "movement"], ["Monster", "step"], ["Hero", "access"], ["(engine)", "seal"]] {
        assert!(has("time", "callback", row), "{row:?} in {profile}");
    }
}

#[test]
fn a_field_that_changes_in_every_tick_comes_first() {
    for [kind, field] in [["Hero", "clan"], ["Hero", "health"], ["Door", "is_open"]] {
        let mut world = playing();
        if kind == "Door" {
            let doors = Vec::from_iter(world.all::<Door>().into_iter().map(|(_, door)| door.clone()));
            world.place_all((0..10).flat_map(|_| doors.clone()));
        }
        let ids = World::entities(&world).into_iter().map(|(_, id, _)| id);
        let ids = Vec::from_iter(ids.filter(|&id| match kind {
            "Hero" => world.get::<Hero>(id).is_some(),
            _ => world.get::<Door>(id).is_some(),
        }));
        let profile = world.profile(120, |world| {
            for &id in &ids {
                world.edit(id, |entity| match (entity, field) {
                    (Entity::Hero(hero), "clan") => hero.clan += 1,
                    (Entity::Hero(hero), _) => hero.health = hero.health % 50 + 1,
                    (Entity::Door(door), _) => door.is_open ^= true,
                    _ => unreachable!(),
                });
            }
        });
        let rows = profile.json()["bytes"].take();
        assert_eq!([&rows[0]["kind"], &rows[0]["field"]], [kind, field], "{rows}");
    }
}
