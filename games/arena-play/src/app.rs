//! The window's loop: keys, a frame of the game, and the picture.

use std::time::{Duration, Instant};

use macroquad::prelude::*;
use serde_json::{Value, json};
use tickmesh::client::{Delivery, Ended, Interpolation, Status};
use tickmesh_arena::Message;
use tickmesh_sim::engine::Payload;

use crate::chat::{Chat, Draft, Line};
use crate::controls::{Keyboard, Press};
use crate::draw::{self, Camera, Pen};
use crate::error::Error;
use crate::live::Live;
use crate::options::{Options, TIME_SCALES};
use crate::playback::Playback;
use crate::player::Player;
use crate::scene::{Scene, flat, name_of};

const SEEK_S: f64 = 5.0;
/// The most of a recording that one frame plays, however slow it is.
const LONGEST_WIND_S: f64 = 0.5;
/// Keeps a window without vertical sync from spinning.
const SHORTEST_FRAME: Duration = Duration::from_millis(4);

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
    pub shows_netgraph: bool,
    pub shows_borders: bool,
    pub fps: f32,
    /// Why the game cannot go on.
    pub failure: Option<Error>,
    has_begun: bool,
    quits: bool,
}

/// Flips a setting, and returns what to tell the player.
fn toggle(name: &str, is_on: &mut bool) -> String {
    *is_on = !*is_on;
    format!("{name} {}", if *is_on { "on" } else { "off" })
}

impl App {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let source = match &options.replay {
            Some(path) => Source::Recording(Playback::open(path)?.into()),
            None => Source::Live(Player::new(Live::start(options)?).into()),
        };
        Ok(Self {
            source,
            scene: Scene::default(),
            chat: Chat::default(),
            camera: Camera::default(),
            time_scale: options.time_scale,
            paused: false,
            shows_help: false,
            shows_netgraph: true,
            shows_borders: false,
            fps: 60.0,
            failure: None,
            has_begun: false,
            quits: false,
        })
    }

    /// Plays until the player leaves, and returns what happened.
    pub async fn run(&mut self) -> Value {
        let (pen, mut keyboard, mut last) = (Pen::new(), Keyboard::new(), Instant::now());
        prevent_quit();
        show_mouse(matches!(self.source, Source::Recording(_)));
        while !self.quits && !is_quit_requested() {
            std::thread::sleep(SHORTEST_FRAME.saturating_sub(last.elapsed()));
            let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed();
            self.fps = 1.0 / (0.95 / self.fps + 0.05 * elapsed.as_secs_f32());
            keyboard.take().into_iter().for_each(|press| self.press(press));
            self.advance(if self.paused { Duration::ZERO } else { elapsed.mul_f64(self.time_scale) });
            self.camera.follow(self.scene.my_place().map(flat), mouse_wheel().1);
            draw::frame(&pen, self);
            next_frame().await;
        }
        match &mut self.source {
            Source::Live(player) => {
                let summary = player.summary();
                player.live.leave();
                summary
            }
            Source::Recording(playback) => {
                json!({ "tick": playback.tick().0, "last_tick": playback.last.0, "visible": self.scene.entities.len() })
            }
        }
    }

    fn advance(&mut self, elapsed: Duration) {
        match &mut self.source {
            Source::Live(player) => {
                let me = self.scene.my_place().map(flat).unwrap_or_default();
                player
                    .controls
                    .read(self.camera.to_world(mouse_position().into()) - me, self.chat.draft.is_some());
                let (messages, status) = (player.play(elapsed, &mut self.scene), player.live.client.status());
                messages.iter().for_each(|message| self.hear(message));
                if let Status::Ended(why) = status {
                    self.failure = (why != Ended::Left).then_some(Error::Ended(why));
                }
            }
            Source::Recording(_) => self.wind(elapsed.as_secs_f64().min(LONGEST_WIND_S), true),
        }
        if self.scene.my_place().is_some() && !std::mem::replace(&mut self.has_begun, true) {
            self.say("In the game. F1 lists the keys".into());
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
            let team = self.scene.avatar(*from).map(|avatar| avatar.team);
            self.chat.add(Line { at: get_time(), speaker, team, text: text.to_string() });
        }
    }

    fn say(&mut self, text: String) {
        self.chat.add(Line { at: get_time(), speaker: String::new(), team: None, text });
    }

    fn press(&mut self, press: Press) {
        let remark = match (press, &mut self.source) {
            (_, Source::Live(player)) if self.chat.draft.is_some() => {
                let sent =
                    self.chat.edit(press).map(|message| player.live.client.send(Delivery::Reliable, message));
                sent.and_then(Result::err).map(|error| format!("Not sent: {error}"))
            }
            (Press::Key(KeyCode::Escape), _) => {
                self.quits = true;
                None
            }
            (Press::Key(KeyCode::F1), _) => {
                self.shows_help ^= true;
                None
            }
            (Press::Char('-' | '+' | '='), Source::Live(player)) if player.live.listen_server().is_none() => {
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
            self.say(text);
        }
    }

    /// Returns what to tell the player.
    fn press_in_play(&mut self, press: Press) -> Option<String> {
        let Source::Live(player) = &mut self.source else { return None };
        let (now, mut config) = (player.live.now, *player.live.client.config());
        match press {
            Press::Key(KeyCode::Enter | KeyCode::KpEnter) => self.chat.draft = Some(Draft::default()),
            Press::Char('t' | 'T') => self.chat.draft = Some(Draft { team_only: true, ..Draft::default() }),
            Press::Key(KeyCode::F2) => return Some(toggle("Netgraph", &mut self.shows_netgraph)),
            Press::Key(KeyCode::F3) => {
                let remark = toggle("Prediction", &mut config.predict);
                player.live.client.set_prediction(now, config.predict);
                return Some(remark);
            }
            Press::Key(KeyCode::F4) => {
                let mode = match config.interpolation_mode {
                    Interpolation::Fixed => Interpolation::Adaptive,
                    Interpolation::Adaptive => Interpolation::Off,
                    Interpolation::Off => Interpolation::Fixed,
                };
                player.live.client.set_interpolation(now, mode, config.interpolation);
                return Some(format!("Interpolation {}", player.interpolation()));
            }
            Press::Key(KeyCode::F5) => return Some(toggle("Rewound hitboxes", &mut player.traces)),
            Press::Key(KeyCode::F6) if player.live.listen_server().is_none() => {
                return Some("Only the listen server shows its borders".into());
            }
            Press::Key(KeyCode::F6) => return Some(toggle("Shard borders", &mut self.shows_borders)),
            _ => {}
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
