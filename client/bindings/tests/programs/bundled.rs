//! `bundled GAME ...` does what `tickmesh --game GAME bindings ...` does, without a server's long build.

use clap::Parser;
use tickmesh_bindings::BindingsArgs;

#[derive(Parser)]
struct Command {
    game: String,
    #[command(flatten)]
    bindings: BindingsArgs,
}

fn main() -> Result<(), String> {
    let Command { game, bindings } = Command::parse();
    match game.as_str() {
        "army" => bindings.run::<tickmesh_army::Army>(),
        "quest" => bindings.run::<tickmesh_quest::Quest>(),
        "zoo" => bindings.run::<tickmesh_zoo::Zoo>(),
        _ => Err(format!("there is no game {game:?}")),
    }
}
