//! What is being typed, and what has been said.

use std::collections::VecDeque;

use macroquad::input::KeyCode;
use tickmesh_arena::{ChatText, Message, Team};

use crate::controls::Press;

const KEPT: usize = 8;

pub struct Line {
    pub at: f64,
    pub speaker: String,
    pub team: Option<Team>,
    pub text: String,
}

/// The message that the player is typing.
#[derive(Default)]
pub struct Draft {
    pub team_only: bool,
    pub text: ChatText,
}

#[derive(Default)]
pub struct Chat {
    pub lines: VecDeque<Line>,
    pub draft: Option<Draft>,
}

impl Chat {
    /// Takes a press while there is a draft. Returns the message that it finishes.
    pub fn edit(&mut self, press: Press) -> Option<Message> {
        let Draft { team_only, text } = self.draft.as_mut()?;
        match press {
            Press::Char(character) => _ = text.try_push(character),
            Press::Key(KeyCode::Backspace) => _ = text.pop(),
            Press::Key(KeyCode::Escape) => self.draft = None,
            Press::Key(KeyCode::Enter | KeyCode::KpEnter) => {
                let message =
                    (!text.trim().is_empty()).then_some(Message::Say { team_only: *team_only, text: *text });
                self.draft = None;
                return message;
            }
            Press::Key(_) => {}
        }
        None
    }

    /// Adds a line, and logs it. One without a speaker is from this program.
    pub fn add(&mut self, line: Line) {
        eprintln!("{}", format!("{}{}", line.speaker, line.text).replace(char::is_control, "\u{fffd}"));
        if self.lines.len() == KEPT {
            self.lines.pop_front();
        }
        self.lines.push_back(line);
    }
}
