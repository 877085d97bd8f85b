//! `bundled GAME LANGUAGE DIR` does what `tickmesh --game GAME bindings LANGUAGE --out DIR` does.

use clap::Parser;
use tickmesh_bindings::BindingsArgs;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    bindings: BindingsArgs,
}

fn main() -> Result<(), String> {
    let Ok([program, game, language, out]) = <[String; 4]>::try_from(Vec::from_iter(std::env::args())) else {
        return Err("usage: bundled army|quest|zoo csharp|typescript DIR".to_owned());
    };
    let Command { bindings } = Command::parse_from([program, language, format!("--out={out}")]);
    match game.as_str() {
        "army" => bindings.run::<tickmesh_army::Army>(),
        "quest" => bindings.run::<tickmesh_quest::Quest>(),
        "zoo" => bindings.run::<tickmesh_zoo::Zoo>(),
        _ => Err(format!("there is no game {game:?}")),
    }
}
