//! A program's window, its frames and its exit.

use std::cell::Cell;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use macroquad::input::{clear_input_queue, prevent_quit};
use macroquad::window::{Conf, next_frame};

use crate::error::Error;

/// Keeps a window without vertical sync from spinning.
const SHORTEST_FRAME: Duration = Duration::from_millis(4);

/// Runs `frames` in a window, and returns its result.
pub fn open(game: &str, frames: impl Future<Output = Result<(), Error>> + 'static) -> Result<(), Error> {
    if std::env::var_os("DISPLAY").is_none_or(|display| display.is_empty()) {
        return Err(Error::NoDisplay);
    }
    let window = Conf {
        window_title: format!("tickmesh {game}"),
        window_width: 1_280,
        window_height: 720,
        sample_count: 4,
        ..Conf::default()
    };
    let result = Rc::new(Cell::new(Ok(())));
    let frames_result = Rc::clone(&result);
    macroquad::Window::from_config(window, async move {
        prevent_quit();
        frames_result.set(frames.await);
    });
    result.replace(Ok(()))
}

/// Shows the frame. The input queue is cleared no earlier, since that forgets the frame's taps and clicks too.
pub async fn end_frame() {
    clear_input_queue();
    next_frame().await;
}

/// Prints the error, if there is one.
pub fn exit_code(result: Result<(), Error>) -> ExitCode {
    let Err(why) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {}", why.to_string().replace(char::is_control, " "));
    ExitCode::FAILURE
}

pub struct FrameClock {
    pub fps: f32,
    last: Instant,
}

impl FrameClock {
    pub fn start() -> Self {
        Self { fps: 60.0, last: Instant::now() }
    }

    /// Waits until a frame may begin, and returns the time since the last one did.
    pub fn wait(&mut self) -> Duration {
        std::thread::sleep(SHORTEST_FRAME.saturating_sub(self.last.elapsed()));
        let elapsed = std::mem::replace(&mut self.last, Instant::now()).elapsed();
        self.fps = 1.0 / (0.95 / self.fps + 0.05 * elapsed.as_secs_f32());
        elapsed
    }
}
