//! The window's loop: keys, a frame of the game, and the picture.

use std::ops::RangeInclusive;
use std::time::Duration;

use macroquad::prelude::*;
use serde_json::json;
use tickmesh::client::Delivery;
use tickmesh_arena::Message;
use tickmesh_play::chat::{Chat, Draft};
use tickmesh_play::error::Error;
use tickmesh_play::input::{Keyboard, Press, toggle};
use tickmesh_play::pen::{self, Pen};
use tickmesh_play::window::{FrameClock, end_frame};
use tickmesh_sim::engine::Payload;

use crate::ArenaOptions;
use crate::draw::{self, Camera, team_colour};
use crate::playback::Playback;
use crate::player::Player;
use crate::scene::{Scene, flat, name_of};

pub const TIME_SCALES: RangeInclusive<f64> = 0.0625..=8.0;
const TEAM: &str = "team";
const SEEK_S: f64 = 5.0;
/// The most of a recording that one frame plays, however slow it is.
const LONGEST_WIND_S: f64 = 0.5;

pub enum Source {
    Live(Box<Player>),
    Recording(Box<Playback>),
}

pub struct App {
    pub source: Source,
    pub scene: Scene,
    pub chat: Chat,
    pub camera: Camera,
    pub time_scale: f64,
    pub paused: bool,
    pub shows_help: bool,
    pub shows_borders: bool,
    /// Why the game cannot go on.
    pub failure: Option<Error>,
    has_begun: bool,
    quits: bool,
}

impl App {
    pub fn new(options: &ArenaOptions) -> Result<Self, Error> {
        let source = match &options.replay {
            Some(path) => Source::Recording(Playback::open(path)?.into()),
            None => Source::Live(Player::start(options)?.into()),
        };
        Ok(Self {
            source,
            scene: Scene::default(),
            chat: Chat::default(),
            camera: Camera::default(),
            time_scale: options.time_scale,
            paused: false,
            shows_help: false,
            shows_borders: false,
            failure: None,
            has_begun: false,
            quits: false,
        })
    }

    /// Plays until the player leaves.
    pub async fn run(mut self, prints_summary: bool) -> Result<(), Error> {
        let (pen, mut keyboard, mut clock) = (Pen::load(), Keyboard::subscribe(), FrameClock::start());
        show_mouse(matches!(self.source, Source::Recording(_)));
        while !self.quits && !is_quit_requested() {
            let elapsed = clock.wait();
            keyboard.take().into_iter().for_each(|press| self.press(press));
            self.advance(if self.paused { Duration::ZERO } else { elapsed.mul_f64(self.time_scale) });
            self.camera.follow(self.scene.my_place().map(flat), mouse_wheel().1);
            draw::frame(&pen, &self, clock.fps);
            end_frame().await;
        }
        let summary = match &mut self.source {
            Source::Live(player) => {
                let summary = player.summary();
                player.live.leave();
                summary
            }
            Source::Recording(playback) => {
                json!({ "tick": playback.tick().0, "last_tick": playback.last.0, "visible": self.scene.entities.len() })
            }
        };
        if prints_summary {
            println!("{summary}");
        }
        self.failure.map_or(Ok(()), Err)
    }

    fn advance(&mut self, elapsed: Duration) {
        match &mut self.source {
            Source::Live(player) => {
                let me = self.scene.my_place().map(flat).unwrap_or_default();
                player
                    .controls
                    .read(self.camera.to_world(mouse_position().into()) - me, self.chat.took_keys());
                let messages = player.play(elapsed, &mut self.scene);
                self.failure = player.live.failure();
                messages.iter().for_each(|message| self.hear(message));
            }
            Source::Recording(_) => self.wind(elapsed.as_secs_f64().min(LONGEST_WIND_S), true),
        }
        if self.scene.my_place().is_some() && !std::mem::replace(&mut self.has_begun, true) {
            self.chat.remark("In the game. F1 lists the keys");
        }
    }

    /// Moves through a recording. What is skipped over is not shown.
    fn wind(&mut self, seconds: f64, is_shown: bool) {
        let Source::Recording(playback) = &mut self.source else { return };
        if self.failure.is_some() {
            return;
        }
        self.failure = playback.advance(seconds).err();
        (self.scene.entities, self.scene.rules) = (playback.entities(), Some(playback.rules.clone()));
        self.scene.now += seconds.abs();
        for content in std::mem::take(&mut playback.messages).into_iter().filter(|_| is_shown) {
            match content {
                Payload::Event(event) => self.scene.show(&event),
                Payload::Reliable(message) | Payload::Unreliable(message) => self.hear(&message),
            }
        }
        if self.scene.my_avatar().is_none() {
            self.follow_next();
        }
    }

    fn follow_next(&mut self) {
        let ids = self.scene.avatars().map(|(id, _)| id);
        self.scene.me = ids.min_by_key(|&id| (Some(id) <= self.scene.me, id));
    }

    fn hear(&mut self, message: &Message) {
        if let Message::Heard { from, name, team_only, text } = message {
            let speaker = format!("{}{}: ", name_of(*from, name), if *team_only { " (team)" } else { "" });
            let colour = self.scene.avatar(*from).map_or(pen::DIM, |avatar| team_colour(avatar.team));
            self.chat.add(speaker, colour, text);
        }
    }

    fn press(&mut self, press: Press) {
        let remark = match (press, &mut self.source) {
            (_, Source::Live(player)) if self.chat.is_typing() => {
                let Some(Draft { audience, text }) = self.chat.edit(press) else { return };
                let message = Message::Say { team_only: audience == TEAM, text };
                player
                    .live
                    .client
                    .send(Delivery::Reliable, message)
                    .err()
                    .map(|error| format!("Not sent: {error}"))
            }
            (Press::Key(KeyCode::Escape), _) => {
                self.quits = true;
                None
            }
            (Press::Key(KeyCode::F1), _) => {
                self.shows_help ^= true;
                None
            }
            (Press::Char('-' | '+' | '='), Source::Live(player)) if player.borders.is_none() => {
                Some("A real server keeps its own time".into())
            }
            (Press::Char(sign @ ('-' | '+' | '=')), _) => {
                let scale = self.time_scale * if sign == '-' { 0.5 } else { 2.0 };
                self.time_scale = scale.clamp(*TIME_SCALES.start(), *TIME_SCALES.end());
                Some(format!("Time scale {}", self.time_scale))
            }
            (_, Source::Live(_)) => self.press_in_play(press),
            (Press::Key(key), Source::Recording(_)) => self.press_in_playback(key),
            (Press::Char(_), Source::Recording(_)) => None,
        };
        if let Some(text) = remark {
            self.chat.remark(&text);
        }
    }

    /// Returns what to tell the player.
    fn press_in_play(&mut self, press: Press) -> Option<String> {
        let Source::Live(player) = &mut self.source else { return None };
        match press {
            Press::Key(KeyCode::Enter | KeyCode::KpEnter) => self.chat.start_typing("all"),
            Press::Char('t' | 'T') => self.chat.start_typing(TEAM),
            Press::Key(KeyCode::F5) => return Some(toggle("Rewound hitboxes", &mut player.traces)),
            Press::Key(KeyCode::F6) if player.borders.is_none() => {
                return Some("Only the listen server shows its borders".into());
            }
            Press::Key(KeyCode::F6) => return Some(toggle("Shard borders", &mut self.shows_borders)),
            Press::Key(key) => return player.live.press(key),
            Press::Char(_) => {}
        }
        None
    }

    fn press_in_playback(&mut self, key: KeyCode) -> Option<String> {
        match key {
            KeyCode::Space => {
                self.paused ^= true;
                return Some(if self.paused { "Paused" } else { "Playing" }.into());
            }
            KeyCode::Left => self.wind(-SEEK_S, false),
            KeyCode::Right => self.wind(SEEK_S, false),
            KeyCode::N => self.follow_next(),
            _ => {}
        }
        None
    }
}
