//! The `bindings` command: a game's client as a package for C# or TypeScript.
//!
//! Both call the game's C library, so the protocol and the prediction are the Rust client's. A package is that library,
//! a small runtime that is the same for every game, and types that are generated from the game's.

mod csharp;
mod library;
mod model;
mod typescript;

use std::path::{Path, PathBuf};
use std::process::Command;

use heck::ToSnakeCase;
use tickmesh_sim::Game;

use self::library::Library;
use self::model::Model;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Language {
    /// A Unity package, which any program on .NET Standard 2.1 can use too
    Csharp,
    /// An npm package for browsers, with the client as WebAssembly
    Typescript,
}

/// The flags of `bindings`.
#[derive(Debug, clap::Args)]
pub struct BindingsArgs {
    /// The language
    language: Language,
    /// The package's folder. It must be empty, missing, or from an earlier run
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// For C#, a platform to build the library for, as cargo names it. May be repeated [default: this machine's]
    #[arg(long, value_name = "TRIPLE")]
    target: Vec<String>,
    /// The game's public path, as in my_game::MyGame, if it is defined in a private module
    #[arg(long, value_name = "PATH")]
    game_type: Option<String>,
    /// Leave the library out, as for a type check. That needs no other toolchain
    #[arg(long, conflicts_with = "target")]
    no_library: bool,
}

/// Marks a folder whose files a later run may replace.
const MARK: &str = ".tickmesh-bindings";

impl BindingsArgs {
    /// Writes the package for `G`, and builds its library with cargo, in the workspace of the current folder.
    ///
    /// # Errors
    /// A sentence that names the cause.
    pub fn run<G: Game>(self) -> Result<(), String> {
        let (out, prefix) = (&self.out, prefix(G::NAME));
        if out.read_dir().is_ok_and(|mut files| files.next().is_some()) && !out.join(MARK).exists() {
            return Err(format!("{} holds other files: give --out a folder of its own", out.display()));
        }
        let game = self.game_type.as_deref().unwrap_or(std::any::type_name::<G>());
        let library = (!self.no_library).then(|| Library::new(game, &prefix)).transpose()?;
        write(&out.join(MARK), "`bindings` has generated this folder, and replaces its files.\n")?;
        match self.language {
            Language::Csharp => {
                csharp::write_package(&Model::new::<G>(&prefix, 8)?, library.as_ref(), &self.target, out)
            }
            Language::Typescript if !self.target.is_empty() => Err("--target is for C#".to_owned()),
            Language::Typescript => {
                typescript::write_package(&Model::new::<G>(&prefix, 4)?, library.as_ref(), out)
            }
        }
    }
}

/// The game's name, as one that every language allows.
fn prefix(name: &str) -> String {
    let prefix = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), " ").to_snake_case();
    if prefix.starts_with(|letter: char| letter.is_ascii_lowercase()) {
        prefix
    } else {
        format!("game{prefix}")
    }
}

/// Writes a file under another name first, so that a program which has the old one loaded is not harmed.
fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), String> {
    let draft = path.with_added_extension("draft");
    let written = std::fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| std::fs::write(&draft, contents))
        .and_then(|()| std::fs::rename(&draft, path));
    written.map_err(|error| format!("cannot write {}: {error}", path.display()))
}

/// Runs a tool whose messages go to standard error, and returns its output. `remedy` follows a failure.
fn run(command: &mut Command, remedy: &str) -> Result<Vec<u8>, String> {
    let tool = command.get_program().display().to_string();
    let output = command.stderr(std::process::Stdio::inherit()).output();
    let output = output.map_err(|error| format!("cannot run {tool}: {error}"))?;
    output
        .status
        .success()
        .then_some(output.stdout)
        .ok_or_else(|| format!("{tool} has failed, as shown above. {remedy}"))
}
