//! The window's loop: keys, a frame of the game, and the picture.

use macroquad::prelude::*;
use serde_json::json;
use tickmesh::client::{Delivery, Notice};
use tickmesh_play::chat::Chat;
use tickmesh_play::error::Error;
use tickmesh_play::input::{Keyboard, Press};
use tickmesh_play::live::Live;
use tickmesh_play::pen::{self, Pen};
use tickmesh_play::window::{FrameClock, end_frame};
use tickmesh_play::{netgraph, widgets};
use tickmesh_quest::{Action, Entity, Event, Message, Quest};

use crate::controls::Controls;
use crate::scene::Scene;
use crate::{commands, hud, world};

/// How long an event, a wound or a swing is shown.
const FLASH_S: f32 = 0.5;

pub struct App {
    live: Live<Quest>,
    scene: Option<Scene>,
    controls: Controls,
    chat: Chat,
    /// Each event, and how much of it is left, from 1 to 0.
    flashes: Vec<(Event, f32)>,
    pain: f32,
    /// No event tells of a swing, so only the player's own is shown.
    swing: f32,
    shots: u64,
    bursts: u64,
    shows_help: bool,
    shows_bag: bool,
    quits: bool,
}

impl App {
    pub fn new(live: Live<Quest>) -> Self {
        let (scene, controls, chat, flashes, pain, swing, shots, bursts, shows_help, shows_bag, quits) =
            Default::default();
        Self {
            live,
            scene,
            controls,
            chat,
            flashes,
            pain,
            swing,
            shots,
            bursts,
            shows_help,
            shows_bag,
            quits,
        }
    }

    /// Plays until the player leaves.
    pub async fn run(mut self, prints_summary: bool) -> Result<(), Error> {
        let (pen, mut keyboard, mut clock) = (Pen::load(), Keyboard::subscribe(), FrameClock::start());
        while !self.quits && !is_quit_requested() {
            let elapsed = clock.wait();
            keyboard.take().into_iter().for_each(|press| self.press(press));
            self.controls.read(!self.shows_bag && self.live.failure().is_none(), self.chat.took_keys());
            if self.swing <= 0.0 && self.controls.input.action == Some(Action::Swing) {
                self.swing = 1.0;
            }
            self.live.advance(elapsed);
            while self.live.client.input_due(self.live.now) {
                self.live.client.push_input(self.live.now, self.controls.take_input());
            }
            self.live.transmit();
            self.fade(elapsed.as_secs_f32() / FLASH_S);
            self.take_notices();
            self.update_scene();
            self.draw(&pen, clock.fps);
            end_frame().await;
        }
        if prints_summary {
            let entities = self.scene.iter().flat_map(|scene| &scene.entities);
            let monsters = entities.filter(|(_, it)| matches!(it, Entity::Monster(_))).count();
            let wood = self.scene.as_ref().and_then(|scene| Some(scene.me.bag.first()?.count));
            let game =
                json!({ "monsters": monsters, "wood": wood, "shots": self.shots, "bursts": self.bursts });
            println!("{}", self.live.summary(game));
        }
        let failure = self.live.failure();
        self.live.leave();
        failure.map_or(Ok(()), Err)
    }

    fn fade(&mut self, share: f32) {
        self.pain -= share;
        self.swing -= share;
        self.flashes.iter_mut().for_each(|(_, left)| *left -= share);
        self.flashes.retain(|(_, left)| *left > 0.0);
    }

    fn take_notices(&mut self) {
        while let Some(notice) = self.live.client.poll_notice() {
            match notice {
                Notice::Message(Message::Notice(text)) => self.chat.add("* ".to_owned(), pen::GOOD, &text),
                Notice::Message(Message::Heard(name, text)) => {
                    self.chat.add(format!("{}: ", hud::name(&name)), pen::GOOD, &text)
                }
                Notice::Message(_) => {}
                Notice::Event(_, event @ Event::Hit(..)) => self.flashes.push((event, 1.0)),
                Notice::Event(tick, event) => self.live.defer(tick, event),
            }
        }
        while let Some(event) = self.live.poll_deferred() {
            self.shots += u64::from(matches!(event, Event::Shot(..)));
            self.bursts += u64::from(matches!(event, Event::Burst(_)));
            self.flashes.push((event, 1.0));
        }
    }

    fn update_scene(&mut self) {
        let Some(mut scene) = Scene::capture(&self.live) else { return };
        scene.me.yaw = self.controls.input.heading;
        if let Some(before) = &self.scene {
            let changed = scene.facts().into_iter().zip(before.facts()).filter(|(new, old)| new != old);
            changed.filter_map(|(new, _)| new).for_each(|fact| self.chat.remark(&fact));
            if scene.me.health < before.me.health {
                self.pain = 1.0;
            }
        } else {
            self.chat.remark("In the game. F1 lists the keys");
        }
        self.scene = Some(scene);
    }

    fn draw(&mut self, pen: &Pen, fps: f32) {
        let mut clicked = None;
        if let Some(scene) = &self.scene {
            let camera = world::camera(scene, &self.controls);
            world::draw(&camera, scene, &self.flashes);
            hud::labels(pen, &camera, scene);
            hud::crosshair(pen, &camera, scene, &self.controls.input, &self.flashes);
            hud::party(pen, scene);
            hud::swing(self.swing);
            widgets::pain(self.pain);
            clicked = hud::items(pen, scene, self.shows_bag);
        }
        if let Some(message) = clicked {
            self.send(message);
        }
        self.chat.draw(pen);
        netgraph::draw(pen, &self.live, fps);
        if let Some(why) = self.live.failure() {
            widgets::banner(pen, &why.to_string(), pen::BAD);
        } else if self.shows_help {
            widgets::help(pen, hud::KEYS);
        } else if self.scene.is_none() {
            widgets::banner(pen, "Connecting", pen::INK);
        }
    }

    fn press(&mut self, press: Press) {
        if self.chat.is_typing() {
            match self.chat.edit(press).map(|draft| commands::parse(draft.text)) {
                Some(Some(message)) => self.send(message),
                Some(None) => self.chat.remark(commands::USAGE),
                None => {}
            }
            return;
        }
        let Press::Key(key) = press else { return };
        match (key, self.scene.as_ref().map(Scene::tile)) {
            (KeyCode::Escape, _) => self.quits = true,
            (KeyCode::F1, _) => self.shows_help ^= true,
            (KeyCode::Tab, _) => self.shows_bag ^= true,
            (KeyCode::Enter | KeyCode::KpEnter, _) => self.chat.start_typing("clan"),
            (KeyCode::T, _) => self.send(Message::Travel),
            (KeyCode::B, Some(tile)) => self.send(Message::BuildWall(tile)),
            (KeyCode::C, Some(tile)) => self.send(Message::BuildChest(tile)),
            _ => {
                if let Some(remark) = self.live.press(key) {
                    self.chat.remark(&remark);
                }
            }
        }
    }

    fn send(&mut self, message: Message) {
        let Some(Scene { me, .. }) = &self.scene else {
            return self.chat.remark("Not sent: not yet in the game");
        };
        // The game ignores what it cannot do, so the client says why.
        match &message {
            Message::SayToClan(_) if me.clan == 0 => {
                return self.chat.remark("Join a clan first: /clan NUMBER");
            }
            Message::Travel if me.party == 0 => return self.chat.remark("Join a party first: /party NUMBER"),
            Message::JoinParty(_) | Message::BuildWall(_) | Message::BuildChest(_) if me.layer != 0 => {
                return self.chat.remark("Leave the dungeon first: T");
            }
            Message::Whisper(client_id, text) => {
                self.chat.add(format!("to {client_id}: "), pen::VIOLET, text)
            }
            _ => {}
        }
        if let Err(error) = self.live.client.send(Delivery::Reliable, message) {
            self.chat.remark(&format!("Not sent: {error}"));
        }
    }
}
