//! The arena game in a window: on a listen server, on a real one, or from a recording.

mod app;
mod borders;
mod controls;
mod draw;
mod playback;
mod player;
mod rival;
mod scene;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use tickmesh_arena::Workload;
use tickmesh_play::options::{Options, within};
use tickmesh_play::window;

use crate::app::{App, TIME_SCALES};

/// The arena game in a window. With no flags, it starts a server with bots inside itself. F1 lists the keys.
#[derive(Debug, Parser)]
#[command(name = "arena-play", version)]
#[command(mut_arg("name", |it| it.help("Your name, of which the game keeps 12 bytes. \"spectator\" only watches")))]
#[command(mut_arg("client_id", |it| it.help("Your account. Even is red, and odd is blue [default: random]")))]
struct ArenaOptions {
    /// How fast time runs, on the listen server or in a recording
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, conflicts_with = "remote")]
    #[arg(value_parser = |text: &str| within(text, TIME_SCALES))]
    time_scale: f64,
    /// Play this recording back
    #[arg(long, value_name = "FILE", group = "elsewhere")]
    #[arg(conflicts_with_all = ["latency_ms", "jitter_ms", "loss"])]
    replay: Option<PathBuf>,
    /// The world
    #[arg(long, default_value = "arena", conflicts_with = "elsewhere", help_heading = "Listen server")]
    #[arg(value_parser = PossibleValuesParser::new(Workload::NAMES))]
    workload: String,
    #[command(flatten)]
    shared: Options,
}

fn main() -> ExitCode {
    let options = ArenaOptions::parse();
    window::exit_code(App::new(&options).and_then(|app| window::open("arena", app.run(options.shared.json))))
}
