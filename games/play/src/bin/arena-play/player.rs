//! One frame of a player: inputs to the client, and its picture and notices to the scene.

use std::collections::VecDeque;
use std::time::Duration;

use macroquad::math::Vec2;
use serde_json::{Value, json};
use tickmesh::client::Notice;
use tickmesh_arena::{Arena, Avatar, Entity, Event, Fire, Input, Message, Workload};
use tickmesh_play::error::Error;
use tickmesh_play::live::Live;
use tickmesh_sim::{EntityId, Ray, State, Vec3};

use crate::borders::Borders;
use crate::controls::Controls;
use crate::scene::{Flash, Scene, flat};
use crate::{ArenaOptions, rival};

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
    pub live: Live<Arena>,
    /// Only a listen server has borders to show, and rivals.
    pub borders: Option<Borders>,
    rivals: u32,
    pub controls: Controls,
    /// Whether rifle shots ask for the server's hitboxes.
    pub traces: bool,
    shots: VecDeque<Shot>,
    counts: ShotCounts,
    start: Option<Vec3>,
}

impl Player {
    pub fn start(options: &ArenaOptions) -> Result<Self, Error> {
        let (listen, mut borders, mut rivals) = (&options.shared.listen, None, 0);
        let live = Live::<Arena>::start(&options.shared, &options.workload, |simulation, rules| {
            borders = Some(Borders::even(&rules.geometry, listen.workers.into()));
            if rules.game.workload() == Workload::Arena {
                rivals = rival::connect(simulation, listen.bots, listen.seed);
            }
            rivals
        })?;
        let (controls, shots, counts) = Default::default();
        Ok(Self { live, borders, rivals, controls, traces: false, shots, counts, start: None })
    }

    /// Returns the messages that came.
    pub fn play(&mut self, elapsed: Duration, scene: &mut Scene) -> Vec<Message> {
        self.live.advance(elapsed);
        if let Some(simulation) = self.live.listen_server() {
            (0..self.rivals as usize).for_each(|number| rival::listen(&mut simulation.player(number).client));
        }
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
                Notice::Event(tick, event) => self.live.defer(tick, event),
            }
        }
        while let Some(event) = self.live.poll_deferred() {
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

    pub fn summary(&self) -> Value {
        let place = self.live.client.mirror().and_then(|mirror| mirror.avatar()?.1.position());
        self.live.summary(json!({
            "moved": place.zip(self.start).map(|(place, start)| flat(place - start).to_array()),
            "shots_fired": self.counts.fired,
            "shots_confirmed": self.counts.confirmed,
            "hits": self.counts.hits,
            "rewound_hitboxes": self.counts.rewound,
        }))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn rivals_fight_and_each_entity_starts_on_the_worker_that_the_borders_show() {
        let mut town =
            Player::start(&ArenaOptions::parse_from(["", "--workload=town", "--bots=200"])).unwrap();
        let (simulation, borders) = (town.live.listen_server().unwrap(), town.borders.unwrap());
        simulation.run_ticks(2);
        let props = simulation.entities().filter(|(_, record)| matches!(record.state, Entity::Prop(_)));
        // What spawns within the hysteresis of its spawner's range stays with that worker, the first.
        let placed: Vec<_> = props.filter(|(worker, _)| *worker > 0).collect();
        assert!(placed.len() > 700);
        assert!(placed.iter().all(|(worker, it)| borders.owner(it.state.position().unwrap()) == *worker));

        let mut arena = Player::start(&ArenaOptions::parse_from(["", "--workers=1"])).unwrap();
        while arena.live.now < Duration::from_secs(20) {
            arena.play(Duration::from_millis(50), &mut Scene::default());
        }
        let scores =
            arena.live.listen_server().unwrap().entities().find_map(|(_, record)| match &record.state {
                Entity::Scoreboard(board) => Some(board.scores),
                _ => None,
            });
        assert!(scores.unwrap().iter().all(|&kills| kills >= 3), "{scores:?}");
    }
}
