//! The quest game in a window: on a listen server or on a real one.

mod app;
mod commands;
mod controls;
mod hud;
mod paint;
mod scene;
mod world;

use std::process::ExitCode;

use clap::Parser;
use tickmesh_play::live::Live;
use tickmesh_play::options::Options;
use tickmesh_play::window;
use tickmesh_quest::Quest;
use tickmesh_sim::Game;

/// The quest game in a window. With no flags, it starts a server with bots inside itself. F1 lists the keys.
#[derive(Debug, Parser)]
#[command(name = "quest-play", version)]
struct QuestOptions {
    #[command(flatten)]
    shared: Options,
}

fn main() -> ExitCode {
    let options = QuestOptions::parse().shared;
    let live = Live::start(&options, Quest::WORKLOADS[0], |_, _| 0);
    window::exit_code(live.and_then(|live| window::open(Quest::NAME, app::App::new(live).run(options.json))))
}
