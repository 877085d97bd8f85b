//! The arena game in a window: on a listen server, on a real one, or from a recording.

mod app;
mod borders;
mod chat;
mod controls;
mod draw;
mod error;
mod live;
mod options;
mod playback;
mod player;
mod scene;

use std::cell::Cell;
use std::process::ExitCode;
use std::rc::Rc;

use clap::Parser;
use macroquad::window::Conf;

use crate::app::App;
use crate::error::Error;
use crate::options::Options;

fn main() -> ExitCode {
    match play(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            eprintln!("error: {}", why.to_string().replace(char::is_control, " "));
            ExitCode::FAILURE
        }
    }
}

fn play(options: &Options) -> Result<(), Error> {
    let (mut app, prints_json) = (App::new(options)?, options.json);
    if std::env::var_os("DISPLAY").is_none_or(|display| display.is_empty()) {
        return Err(Error::NoDisplay);
    }
    let window = Conf {
        window_title: "tickmesh arena".into(),
        window_width: 1_280,
        window_height: 720,
        sample_count: 4,
        ..Conf::default()
    };
    let failure = Rc::new(Cell::new(None));
    let app_failure = Rc::clone(&failure);
    macroquad::Window::from_config(window, async move {
        let summary = app.run().await;
        if prints_json {
            println!("{summary}");
        }
        app_failure.set(app.failure);
    });
    failure.take().map_or(Ok(()), Err)
}
