//! The manual's pages on the game API quote code that these tests run.

use std::path::Path;

const PAGES: [&str; 8] =
    ["backend", "scene", "control", "access", "keys", "subscriptions", "content", "testing"];

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

#[test]
fn every_block_of_rust_is_from_quest_or_its_tests() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["games/quest/src", "games/quest-server/src", "tests/quest"]
        .into_iter()
        .flat_map(|folder| root.join(folder).read_dir().unwrap());
    let code: String =
        files.map(|file| without_spaces(&std::fs::read_to_string(file.unwrap().path()).unwrap())).collect();
    for page in PAGES {
        let text = std::fs::read_to_string(root.join(format!("docs/{page}.md"))).unwrap();
        let blocks: Vec<_> =
            text.split("```rust").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        assert!(!blocks.is_empty(), "{page} has no code");
        for block in blocks {
            assert!(code.contains(&without_spaces(block)), "{page} has code that nothing runs:{block}");
        }
    }
}
