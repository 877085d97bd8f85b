//! From a typed line to a message.

use tickmesh_quest::{Line, Message};

pub const USAGE: &str = "The commands are /clan NUMBER, /party NUMBER and /w CLIENT_ID TEXT";

/// A line that starts with a slash is a command, and any other is for the clan.
pub fn parse(line: Line) -> Option<Message> {
    let Some(command) = line.strip_prefix('/') else { return Some(Message::SayToClan(line)) };
    Some(match command.trim_end().split_once(' ')? {
        ("clan", number) => Message::JoinClan(number.parse().ok()?),
        ("party", number) => Message::JoinParty(number.parse().ok()?),
        ("w", rest) => {
            let (client_id, text) = rest.split_once(' ')?;
            Message::Whisper(client_id.parse().ok()?, Line::from(text).ok()?)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_command_is_not_said_to_the_clan() {
        let line = |text| Line::from(text).unwrap();
        assert_eq!(parse(line("see /clan 7")), Some(Message::SayToClan(line("see /clan 7"))));
        assert_eq!(parse(line("/party 0 ")), Some(Message::JoinParty(0)));
        assert_eq!(parse(line("/w 9 /clan 7")), Some(Message::Whisper(9, line("/clan 7"))));
        for text in ["/", "/clan", "/clan -1", "/party 4294967296", "/w 9", "/w Ada a secret", "/x 1"] {
            assert_eq!(parse(line(text)), None, "{text}");
        }
    }
}
