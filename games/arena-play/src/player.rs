//! One frame of a player: inputs to the client, and its picture and notices to the scene.

use std::collections::VecDeque;
use std::time::Duration;

use macroquad::math::Vec2;
use serde_json::{Value, json};
use tickmesh::client::{Interpolation, Notice, ViewTime};
use tickmesh_arena::{Arena, Avatar, Entity, Event, Fire, Input, Message};
use tickmesh_sim::{EntityId, Ray, State, Tick, Vec3};

use crate::controls::Controls;
use crate::live::Live;
use crate::scene::{Flash, Scene, flat};

/// Traced shots whose answers may be on their way.
const SHOTS_KEPT: usize = 16;
/// About how long an input and its answer wait for their packets and their tick.
const WAITING: Duration = Duration::from_millis(60);

/// When a traced shot was fired, and where everyone was drawn then.
struct Shot {
    at: Duration,
    seen: Vec<(EntityId, Vec2)>,
}

#[derive(Default)]
struct ShotCounts {
    fired: u64,
    confirmed: u64,
    hits: u64,
    rewound: u64,
}

pub struct Player {
    pub live: Live,
    pub controls: Controls,
    /// Whether rifle shots ask for the server's hitboxes.
    pub traces: bool,
    /// Events that the view has not yet come to.
    pending: VecDeque<(Tick, Event)>,
    shots: VecDeque<Shot>,
    counts: ShotCounts,
    start: Option<Vec3>,
}

impl Player {
    pub fn new(live: Live) -> Self {
        let (controls, pending, shots, counts) = Default::default();
        Self { live, controls, traces: false, pending, shots, counts, start: None }
    }

    /// Returns the messages that came.
    pub fn play(&mut self, elapsed: Duration, scene: &mut Scene) -> Vec<Message> {
        self.live.advance(elapsed);
        let (client, now) = (&self.live.client, self.live.now);
        (scene.now, scene.me, scene.rules) = (now.as_secs_f64(), client.avatar_id(), client.rules().cloned());
        // Shots are aimed at the last frame, which the scene still holds.
        while let Some(rules) = scene.rules.clone().filter(|_| self.live.client.input_due(now)) {
            let input = self.controls.input(&rules.setup, self.traces);
            self.live.client.push_input(now, input);
            self.show_own_shot(&input, &rules.game, scene);
        }
        self.live.transmit();

        scene.entities.clear();
        scene.entities.extend(self.live.client.entities(now));
        let mut me = self.live.client.avatar(now);
        self.start = self.start.or(me.as_ref().and_then(State::position));
        if let Some(Entity::Avatar(me)) = me.as_mut().filter(|_| self.live.client.config().predict) {
            me.yaw = self.controls.aim;
        }
        scene.entities.extend(scene.me.zip(me));
        self.take_notices(scene)
    }

    /// Draws the bullet at once. Only the server can say that it hit.
    fn show_own_shot(&mut self, input: &Input, arena: &Arena, scene: &mut Scene) {
        let Some(Entity::Avatar(me)) = self.live.client.predicted() else { return };
        if !me.is_alive() || !matches!(input.fire, Fire::Rifle | Fire::Tracer) {
            return;
        }
        let origin = me.position + Vec3::int(0, 0, 1);
        let ray = Ray { origin, direction: input.heading.direction(), length: Avatar::RIFLE_RANGE };
        let enemies = scene.avatars().filter(|(_, other)| other.is_alive() && other.team != me.team);
        let bodies = enemies.filter_map(|(_, other)| Avatar::HITBOX.at(other.position).hit(&ray));
        let length = bodies.chain(arena.level().raycast(&ray)).min().unwrap_or(ray.length);
        scene.flash(Flash::Tracer { from: flat(origin), to: flat(ray.at(length)), team: me.team });
        self.counts.fired += 1;
        if input.fire == Fire::Tracer {
            let seen = scene.avatars().map(|(id, other)| (id, flat(other.position))).collect();
            self.shots.push_front(Shot { at: self.live.now, seen });
            self.shots.truncate(SHOTS_KEPT);
        }
    }

    fn take_notices(&mut self, scene: &mut Scene) -> Vec<Message> {
        let mut messages = Vec::new();
        while let Some(notice) = self.live.client.poll_notice() {
            match notice {
                Notice::Message(message) => messages.push(message),
                Notice::Event(_, Event::Shot { shooter, .. }) if Some(shooter) == scene.me => {
                    self.counts.confirmed += 1
                }
                Notice::Event(_, Event::Rewound { target, position }) => {
                    self.counts.rewound += 1;
                    scene.flash(Flash::Rewound { server: flat(position), seen: self.seen_when_shot(target) });
                }
                Notice::Event(_, event @ Event::Hit { attacker, .. }) if Some(attacker) == scene.me => {
                    self.counts.hits += 1;
                    scene.show(&event);
                }
                Notice::Event(tick, event) => self.pending.push_back((tick, event)),
            }
        }
        let shown = self.live.client.view_time(self.live.now).unwrap_or_default();
        while let Some((_, event)) = self.pending.pop_front_if(|(tick, _)| ViewTime::at(*tick) <= shown) {
            scene.show(&event);
        }
        messages
    }

    /// Where `target` was drawn at the shot that the server has just answered.
    fn seen_when_shot(&self, target: EntityId) -> Option<Vec2> {
        let fired = self.live.now.saturating_sub(self.live.client.stats().ping + WAITING);
        let shot = self.shots.iter().min_by_key(|shot| shot.at.abs_diff(fired))?;
        shot.seen.iter().find(|(id, _)| *id == target).map(|(_, place)| *place)
    }

    pub fn interpolation(&self) -> &'static str {
        match self.live.client.config().interpolation_mode {
            Interpolation::Off => "off",
            Interpolation::Fixed => "fixed",
            Interpolation::Adaptive => "adaptive",
        }
    }

    pub fn summary(&self) -> Value {
        let (client, now) = (&self.live.client, self.live.now);
        let (stats, rates) =
            (client.stats(), client.traffic().map(|it| it.throughput(now)).unwrap_or_default());
        let place = client.mirror().and_then(|mirror| mirror.avatar()?.1.position());
        json!({
            "seconds": now.as_secs_f64(),
            "moved": place.zip(self.start).map(|(place, start)| flat(place - start).to_array()),
            "visible": client.entities(now).count(),
            "shots_fired": self.counts.fired,
            "shots_confirmed": self.counts.confirmed,
            "hits": self.counts.hits,
            "rewound_hitboxes": self.counts.rewound,
            "prediction": client.config().predict,
            "interpolation": self.interpolation(),
            "interpolation_ms": client.interpolation(now).as_millis() as u64,
            "mispredictions": stats.mispredictions,
            "ping_ms": stats.ping.as_millis() as u64,
            "loss_in": stats.loss_in,
            "updaterate": rates.update_hz,
            "cmdrate": rates.command_hz,
            "tick_hz": rates.tick_hz,
            "handoffs": self.live.listen_server().map(|listen| listen.session_handoffs()),
        })
    }
}
