//! Building a game's C library, from a crate that is generated under the workspace's target folder.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::{run, write};

pub const WASM: &str = "wasm32-unknown-unknown";

pub struct Library {
    name: String,
    /// The generated crate.
    folder: PathBuf,
}

fn cargo() -> Command {
    Command::new("cargo")
}

/// A line for `[dependencies]`, with the package whose library is called `name`.
fn dependency(metadata: &Value, name: &str) -> Result<String, String> {
    let is_it = |target: &Value| target["name"] == name && target["kind"] != serde_json::json!(["bin"]);
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package =
        packages.find(|it| it["targets"].as_array().is_some_and(|targets| targets.iter().any(is_it)));
    let package = package
        .ok_or_else(|| format!("this workspace has no library {name}: run this in the game's workspace"))?;
    if !package["source"].is_null() {
        return Err(format!(
            "{} is not a path dependency: clone it, and depend on its folder",
            package["name"]
        ));
    }
    let folder = Path::new(package["manifest_path"].as_str().unwrap_or_default()).parent();
    // A JSON string is a TOML string too.
    Ok(format!("{} = {{ path = {} }}", package["name"], serde_json::json!(folder)))
}

impl Library {
    /// A library's name, without what a platform puts around it.
    pub fn name(prefix: &str) -> String {
        format!("{prefix}_client")
    }

    /// Generates the crate that exports the type `game` under `prefix`.
    pub fn new(game: &str, prefix: &str) -> Result<Self, String> {
        let metadata =
            run(cargo().args(["metadata", "--format-version=1"]), "Run this in the game's workspace")?;
        let metadata: Value =
            serde_json::from_slice(&metadata).map_err(|error| format!("cargo metadata: {error}"))?;
        let path = |key: &str| PathBuf::from(metadata[key].as_str().unwrap_or_default());
        let (name, folder) = (Self::name(prefix), path("target_directory").join("bindings").join(prefix));
        let [of_game, of_tickmesh] = [game.split("::").next().unwrap_or_default(), "tickmesh_c_abi"];
        let [of_game, of_tickmesh] = [dependency(&metadata, of_game)?, dependency(&metadata, of_tickmesh)?];
        let manifest = format!(
            "[package]\nname = \"{name}\"\nedition = \"2024\"\n\n[lib]\ncrate-type = [\"cdylib\"]\n\n\
             [dependencies]\n{of_game}\n{of_tickmesh}\n\n[profile.release]\nlto = \"thin\"\nstrip = true\n\n[workspace]\n"
        );
        write(&folder.join("Cargo.toml"), manifest)?;
        write(&folder.join("src/lib.rs"), format!("tickmesh_c_abi::export!(\"{prefix}\", ::{game});\n"))?;
        // Client and server must be built from the same versions.
        let lock = path("workspace_root").join("Cargo.lock");
        write(
            &folder.join("Cargo.lock"),
            std::fs::read(&lock).map_err(|error| format!("{}: {error}", lock.display()))?,
        )?;
        Ok(Self { name, folder })
    }

    /// Builds it for `target`, or for this machine. Returns the file's name and its bytes.
    pub fn build(&self, target: Option<&str>) -> Result<(String, Vec<u8>), String> {
        let mut build = cargo();
        build.args(["build", "--release", "--message-format=json-render-diagnostics", "--manifest-path"]);
        // The games of one workspace share what they have in common.
        build
            .arg(self.folder.join("Cargo.toml"))
            .arg("--target-dir")
            .arg(self.folder.with_file_name(".target"));
        build.args(target.map(|target| format!("--target={target}")));
        let mut remedy = "If the game's module is private, give its public path with --game-type".to_owned();
        remedy.extend(target.map(|target| format!(". The build needs `rustup target add {target}`")));
        if target == Some(WASM) {
            build.args([
                "--config",
                &format!("target.{WASM}.rustflags=['--cfg', 'getrandom_backend=\"custom\"']"),
            ]);
            remedy += ", and clang";
        }
        let messages = run(&mut build, &remedy)?;
        let messages =
            serde_json::Deserializer::from_slice(&messages).into_iter::<Value>().map_while(Result::ok);
        let built = messages
            .filter(|message| {
                message["target"]["name"] == *self.name && message["reason"] == "compiler-artifact"
            })
            .last();
        let path = built
            .as_ref()
            .and_then(|it| it["filenames"][0].as_str())
            .map(Path::new)
            .ok_or("cargo has built no library")?;
        let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok((path.file_name().unwrap_or_default().display().to_string(), bytes))
    }
}
