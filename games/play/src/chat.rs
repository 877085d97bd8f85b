//! What is being typed, and what has been said.

use std::collections::VecDeque;

use macroquad::prelude::*;
use tickmesh_sim::Text;

use crate::input::Press;
use crate::pen::{self, Face, MARGIN, Pen, fill, panel, screen};
use crate::widgets::backing;

const KEPT: usize = 8;
const SHOWN_S: f64 = 12.0;

struct Line {
    at: f64,
    speaker: String,
    colour: Color,
    text: String,
}

/// The message that the player is typing.
pub struct Draft {
    /// Who will hear it.
    pub audience: &'static str,
    pub text: Text<120>,
}

#[derive(Default)]
pub struct Chat {
    lines: VecDeque<Line>,
    draft: Option<Draft>,
    has_edited: bool,
}

impl Chat {
    pub fn start_typing(&mut self, audience: &'static str) {
        self.draft = Some(Draft { audience, text: Text::default() });
    }

    pub fn is_typing(&self) -> bool {
        self.draft.is_some()
    }

    /// Whether the chat line has had the keys since the last call. A line can begin and end within one slow frame.
    pub fn took_keys(&mut self) -> bool {
        std::mem::take(&mut self.has_edited) || self.is_typing()
    }

    /// Takes a press while the player is typing. Returns the draft that it finishes.
    pub fn edit(&mut self, press: Press) -> Option<Draft> {
        let text = &mut self.draft.as_mut()?.text;
        self.has_edited = true;
        match press {
            Press::Char(character) => _ = text.try_push(character),
            Press::Key(KeyCode::Backspace) => _ = text.pop(),
            Press::Key(KeyCode::Escape) => self.draft = None,
            Press::Key(KeyCode::Enter | KeyCode::KpEnter) => {
                return self.draft.take().filter(|draft| !draft.text.trim().is_empty());
            }
            Press::Key(_) => {}
        }
        None
    }

    /// Adds a line from this program.
    pub fn remark(&mut self, text: &str) {
        self.add(String::new(), pen::DIM, text);
    }

    /// Adds a line, and logs it. `colour` is the speaker's.
    pub fn add(&mut self, speaker: String, colour: Color, text: &str) {
        eprintln!("{}", format!("{speaker}{text}").replace(char::is_control, "\u{fffd}"));
        if self.lines.len() == KEPT {
            self.lines.pop_front();
        }
        self.lines.push_back(Line { at: get_time(), speaker, colour, text: text.to_owned() });
    }

    pub fn draw(&self, pen: &Pen) {
        let (face, bottom) = (Face::Plain(15), vec2(MARGIN, screen().y - 112.0));
        for (row, line) in self.lines.iter().rev().enumerate() {
            let left = if self.is_typing() { 1.0 } else { line.at + SHOWN_S - get_time() };
            let (alpha, at) = (left.clamp(0.0, 1.0) as f32, bottom - vec2(0.0, 20.0 * row as f32));
            let colour = if line.speaker.is_empty() { pen::DIM } else { pen::INK };
            backing(at, pen.width(&line.speaker, face) + pen.width(&line.text, face), alpha);
            let at = pen.write(&line.speaker, at, face, line.colour.with_alpha(alpha));
            pen.write(&line.text, at, face, colour.with_alpha(alpha));
        }
        if let Some(Draft { audience, text }) = &self.draft {
            panel(bottom + vec2(-2.0, 10.0), vec2((pen.width(text, face) + 80.0).max(360.0), 28.0));
            let at = pen.write(&format!("{audience}  "), bottom + vec2(8.0, 29.0), face, pen::WARM);
            let at = pen.write(text, at, face, pen::INK);
            fill(at + vec2(2.0, -13.0), vec2(1.5, 16.0), pen::INK);
        }
    }
}
