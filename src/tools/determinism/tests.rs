use serde_json::json;
use tickmesh_sim::engine::Action;

use super::flawed::{FLAWED_TICK, Flawed};
use super::*;

fn check(flaw: &str) -> Result<Outcome, Failure> {
    let workload = Some(flaw.to_owned());
    DeterminismArgs {
        game: Default::default(),
        workload,
        players: 40,
        ticks: 100,
        seed: 1,
        workers: vec![1, 2, 7],
        json: false,
    }
    .check::<Flawed>()
}

/// Checks that `flaw` is caught in the way and the field given, and returns the result.
fn caught(flaw: &str, variation: &str, what: &str, field: Option<&str>) -> Outcome {
    let outcome = check(flaw).unwrap();
    let (json, difference) = (&outcome.json, &outcome.json["difference"]);
    assert!(!outcome.passed);
    assert_eq!(
        json!([json["variation"], difference["what"], difference["field"]]),
        json!([variation, what, field])
    );
    if let Some(field) = field {
        let entity = difference["entity"].as_str().unwrap();
        let sentence = format!("entity {entity} (Runner) differs in the field `{field}`");
        assert!(outcome.text.contains(&sentence), "{}", outcome.text);
        assert_ne!(difference["values"][0], difference["values"][1]);
    }
    outcome
}

#[test]
fn a_sound_game_passes_through_handoffs_and_restores() {
    let Outcome { passed, json, text } = check("sound").unwrap();
    assert!(passed, "{text}");
    assert!(json["handoffs"].as_u64() > Some(0) && json["restores"] == 10 && json["ticks"] == 100, "{json}");
}

#[test]
fn a_static_counter_shows_in_a_repeat() {
    assert_eq!(caught("static", "repeat", "field", Some("score")).json["difference"]["tick"], FLAWED_TICK.0);
}

#[test]
fn hash_map_order_shows_in_a_repeat() {
    assert!(caught("hash-order", "repeat", "field", Some("score")).text.contains("HashMap"));
}

#[test]
fn a_counter_in_the_game_shows_on_another_worker_count() {
    assert_eq!(
        caught("counter", "workers", "field", Some("score")).json["difference"]["tick"],
        FLAWED_TICK.0
    );
}

#[test]
fn state_left_out_of_a_hand_written_data_shows_in_a_restore() {
    assert!(caught("hidden", "restore", "field", Some("purse")).text.contains("hand-written `Data`"));
}

#[test]
fn an_effect_that_differs_is_followed_to_the_field_that_it_changes() {
    let json = caught("effect", "repeat", "pending_effects", None).json;
    assert_eq!(json!([json["sequel"]["tick"], json["sequel"]["field"]]), json!([FLAWED_TICK.0 + 1, "purse"]));
}

#[test]
fn a_sleep_that_differs_shows_in_the_vitals() {
    assert!(caught("sleep", "repeat", "vitals", None).text.contains("wake"));
}

#[test]
fn a_panic_is_reported_with_its_tick() {
    assert_eq!(check("panic").err().unwrap().to_string(), "the game panicked in tick 30: out of cheese");
}

#[test]
fn the_bots_give_every_kind_of_command_and_varied_rewinds() {
    let setup = tickmesh_sim::Setup::new("sound", 40, TICK_HZ);
    let genesis = Genesis { setup, seed: 1, key: None, tick: Tick(0), max_rewind_ms: MAX_REWIND_MS };
    let rules = genesis.rules::<Flawed>().unwrap();
    let (mut world, mut bots) = (Cluster::new(&rules, &genesis, 3), Bots::new(rules.clone(), &genesis, 100));
    let (mut rewinds, mut counts) = (std::collections::BTreeSet::new(), [0; 4]);
    for _ in 0..100 {
        let commands = bots.play(&world);
        for command in &commands {
            match command.action {
                Action::Input(_, rewind) => drop(rewinds.insert(rewind.0)),
                Action::Join(_) => counts[0] += 1,
                Action::Leave => counts[1] += 1,
                Action::Message(_) => counts[2] += 1,
                Action::Backlogged(_) => counts[3] += 1,
                _ => panic!("a lone node has no such command"),
            }
        }
        world.step(commands).unwrap();
    }
    assert!(counts[0] > 40 && !counts.contains(&0), "{counts:?}");
    assert!(rewinds.len() > 1_000 && rewinds.last() <= Some(&(15 * 256)));
}
