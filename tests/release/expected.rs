//! Comparing with what the release's binary gave. Later builds may add keys and names, and may not lose any.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{fixture, release_binary, until};

pub type Names = BTreeSet<String>;

pub fn value(name: &str) -> Value {
    serde_json::from_str(&fs::read_to_string(fixture(&format!("expected/{name}.json"))).unwrap()).unwrap()
}

/// Each value in `expected` that `found` lacks or has otherwise.
pub fn differences(path: &str, expected: &Value, found: &Value) -> Vec<String> {
    match (expected, found) {
        (Value::Object(expected), Value::Object(found)) => expected
            .iter()
            .flat_map(|(key, expected)| match found.get(key) {
                Some(found) => differences(&format!("{path}.{key}"), expected, found),
                None => vec![format!("{path}.{key} is missing")],
            })
            .collect(),
        (Value::Array(expected), Value::Array(found)) if expected.len() == found.len() => (0..found.len())
            .flat_map(|index| differences(&format!("{path}[{index}]"), &expected[index], &found[index]))
            .collect(),
        _ if expected == found => Vec::new(),
        _ => vec![format!("{path} was {expected}, and is {found}")],
    }
}

#[track_caller]
pub fn assert_value(name: &str, found: &Value) {
    if release_binary().is_some() {
        fs::write(fixture(&format!("expected/{name}.json")), format!("{found:#}\n")).unwrap();
    }
    let differences = differences(name, &value(name), found);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn check_names(name: &str, found: &Names) -> Result<(), String> {
    let path = fixture(&format!("expected/{name}.txt"));
    if release_binary().is_some() {
        fs::write(&path, found.iter().flat_map(|name| [name, "\n"]).collect::<String>()).unwrap();
    }
    let released = fs::read_to_string(path).unwrap();
    assert!(!released.is_empty(), "{name} pins nothing");
    let missing: Vec<_> = released.lines().filter(|name| !found.contains(*name)).collect();
    if missing.is_empty() { Ok(()) } else { Err(format!("{name} has lost {missing:?}")) }
}

#[track_caller]
pub fn assert_names(name: &str, found: &Names) {
    assert_eq!(check_names(name, found), Ok(()));
}

/// For a running server, which shows some names only once it has had a client, a peer or a drop.
#[track_caller]
pub fn await_names(name: &str, found: impl Fn() -> Names) {
    if release_binary().is_some() {
        std::thread::sleep(Duration::from_secs(4));
    }
    until(|| check_names(name, &found()));
}

/// The path of every key, as in `queues[].players`.
pub fn keys(value: &Value) -> Names {
    fn collect(path: &str, value: &Value, names: &mut Names) {
        match value {
            // The keys of these two say what happened in one run.
            Value::Object(_) if path.ends_with("drops") || path.ends_with("ended") => {}
            Value::Object(fields) => {
                for (key, value) in fields {
                    let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                    collect(&path, value, names);
                    names.insert(path);
                }
            }
            Value::Array(items) => items.iter().for_each(|item| collect(&format!("{path}[]"), item, names)),
            _ => {}
        }
    }
    let mut names = Names::new();
    collect("", value, &mut names);
    names
}

#[test]
fn a_renamed_key_or_a_changed_field_is_found_and_an_added_key_is_not() {
    if release_binary().is_some() {
        return;
    }
    let released = value("recording-market");
    let altered = |from: &str, to: &str| -> Value {
        serde_json::from_str(&released.to_string().replacen(from, to, 1)).unwrap()
    };
    let renamed = differences("", &released, &altered(r#""bag":"#, r#""sack":"#));
    assert_eq!(renamed, [".dumps[0].entities[0].fields.bag is missing"]);
    assert_eq!(differences("", &released, &altered(r#""bag":"["#, r#""bag":"[9"#)).len(), 1);
    assert_eq!(differences("", &released, &altered("{", r#"{"added":1,"#)), [""; 0]);

    let lost = check_names("replay-keys", &keys(&json!({ "verify": { "verified": true } }))).unwrap_err();
    assert!(lost.contains("verify.world_hash") && !lost.contains("verify.verified"), "{lost}");
}
