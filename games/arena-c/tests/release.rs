//! The header still has every declaration of release 0.1.0, so that C programs written for it compile and link.

use std::process::Command;

const RELEASED: &str = include_str!("../../../tests/release/fixtures/arena.h");

/// The macros, and the top-level declarations without comments, layout or function bodies.
fn declarations(header: &str) -> Vec<String> {
    let code: String =
        header.split("/*").map(|part| part.split_once("*/").map_or(part, |(_, code)| code)).collect();
    let (mut found, mut open) = (Vec::new(), String::new());
    for line in code.lines().filter(|line| !line.starts_with("extern \"C\"")) {
        if line.starts_with('#') {
            found.push(line.to_owned());
            continue;
        }
        open = format!("{open} {line}");
        if !line.starts_with(' ') && line.starts_with('}') || line.ends_with(';') && !open.contains('{') {
            let text = std::mem::take(&mut open).split_whitespace().collect::<Vec<_>>().join(" ");
            let is_function = text.starts_with("static inline");
            found.push(if is_function { text.split(" {").next().unwrap().to_owned() } else { text });
        }
    }
    found
}

/// The released declarations that `header` lacks. A struct or an enum may have grown at its end.
fn lost(header: &str) -> Vec<String> {
    let today = declarations(header);
    let is_kept = |released: &String| match released.rsplit_once(" }") {
        Some((members, name)) => today.iter().any(|it| {
            it.ends_with(name) && it.strip_prefix(members).is_some_and(|rest| rest.starts_with([' ', ',']))
        }),
        None => today.contains(released),
    };
    declarations(RELEASED).into_iter().filter(|released| !is_kept(released)).collect()
}

#[test]
fn every_released_declaration_is_still_there() {
    let output = Command::new(env!("CARGO_BIN_EXE_arena-header")).output().unwrap();
    assert!(output.status.success());
    assert_eq!(lost(&String::from_utf8(output.stdout).unwrap()), [""; 0]);
}

#[test]
fn a_changed_declaration_is_found_and_an_appended_field_is_not() {
    for (from, to) in [
        ("arena_result arena_destroy(", "arena_result arena_free("),
        ("arena_get_stats(", "arena_stats_of("),
        ("int8_t walk;", "int16_t walk;"),
        ("ARENA_STATUS_PANICKED = 11", "ARENA_STATUS_PANICKED = 110"),
        ("0xacdcd997cf242b5e", "0"),
    ] {
        assert_eq!(lost(&RELEASED.replace(from, to)).len(), 1, "{from}");
    }
    assert_eq!(lost(&RELEASED.replace("} arena_stats;", "    uint64_t added;\n} arena_stats;")), [""; 0]);
}
