//! Each misuse of a derive is a compile error on the line of the field.
//!
//! This reads the compiler's JSON, not a snapshot of its prose, so a new compiler does not break it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

/// Marks a line of a case that must get an error. What follows it is a part of the message.
const MARK: &str = "//~ ";

/// A crate with each case as a binary, which shares this workspace's lock file and build.
fn write_crate(cases: &Path) -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("derive-misuse");
    let mut manifest = format!(
        "[package]\nname = \"misuse\"\nedition = \"2024\"\n[workspace]\n\
         [dependencies]\ntickmesh-sim.path = {:?}\n",
        workspace.join("sim")
    );
    for case in fs::read_dir(cases).unwrap().map(|entry| entry.unwrap().path()) {
        manifest += &format!("[[bin]]\nname = {:?}\npath = {case:?}\n", case.file_stem().unwrap());
    }
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::copy(workspace.join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    folder
}

/// The line of `file` that `span` is on or was expanded from.
fn line_in(file: &Path, span: &Value) -> Option<usize> {
    if Path::new(span["file_name"].as_str()?) == file {
        return Some(span["line_start"].as_u64()? as usize);
    }
    line_in(file, &span["expansion"]["span"])
}

/// The line and text of each error in `file`.
fn errors(folder: &Path, file: &Path) -> BTreeSet<(usize, String)> {
    let output = Command::new(env!("CARGO"))
        .args(["check", "--offline", "--message-format=json", "--target-dir=target", "--bin"])
        .arg(file.file_stem().unwrap())
        .current_dir(folder)
        .output()
        .unwrap();
    let reports =
        output.stdout.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    let error = |report: Value| {
        let message = Some(&report["message"]).filter(|message| message["level"] == "error")?;
        let primary = message["spans"].as_array()?.iter().find(|span| span["is_primary"] == true)?;
        Some((line_in(file, primary).unwrap_or(0), message["message"].as_str()?.to_owned()))
    };
    let errors: BTreeSet<_> = reports.filter_map(error).collect();
    assert!(!errors.is_empty(), "{file:?} had no errors: {}", String::from_utf8_lossy(&output.stderr));
    errors
}

#[test]
fn each_misuse_is_an_error_at_its_field_and_nowhere_else() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let (folder, mut problems) = (write_crate(&cases), Vec::new());
    for file in fs::read_dir(&cases).unwrap().map(|entry| entry.unwrap().path()) {
        let (source, errors) = (fs::read_to_string(&file).unwrap(), errors(&folder, &file));
        let marks =
            (1..).zip(source.lines()).filter_map(|(line, text)| Some((line, text.split_once(MARK)?.1)));
        let marks: Vec<_> = marks.collect();
        for (line, words) in &marks {
            if !errors.iter().any(|(at, message)| at == line && message.contains(words)) {
                problems.push(format!("{}:{line}: no error says {words:?}", file.display()));
            }
        }
        for (line, message) in errors.iter().filter(|(at, _)| marks.iter().all(|(line, _)| line != at)) {
            problems.push(format!("{}:{line}: unexpected: {message}", file.display()));
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}
