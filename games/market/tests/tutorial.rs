//! The tutorial and this crate are one program.

#[test]
fn the_tutorial_s_rust_blocks_are_this_crate_s_source() {
    let blocks = include_str!("../../../docs/tutorial.md").split("```rust\n").skip(1);
    let code: Vec<_> = blocks.map(|block| block.split_once("```").unwrap().0).collect();
    let (tutorial, source) = (code.join("\n"), include_str!("../src/lib.rs"));
    for (line, (shown, real)) in (1..).zip(tutorial.lines().zip(source.lines())) {
        assert_eq!(shown, real, "docs/tutorial.md differs from line {line} of src/lib.rs");
    }
    assert_eq!(tutorial.lines().count(), source.lines().count());
}

#[test]
fn the_guide_s_client_loop_is_the_one_that_is_compiled() {
    let (_, section) = include_str!("../../../docs/games.md").split_once("## A client").unwrap();
    let shown = section.split("```").nth(1).unwrap().strip_prefix("rust\n").unwrap();
    let uncommented =
        |line: &'static str| line.strip_prefix("///").map(|text| text.strip_prefix(' ').unwrap_or(text));
    let lines: Vec<_> =
        include_str!("../../../client/src/client.rs").lines().filter_map(uncommented).collect();
    assert!(lines.join("\n").contains(shown));
}
