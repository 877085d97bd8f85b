//! Arrows, swings and fireballs.

use tickmesh_sim::{Audience, Capsule, Context, EntityId, Fixed, Ray, Vec3};

use crate::movement::FIREBALL;
use crate::protocol::centimetres;
use crate::{Effect, Event, Fireball, HEAD, Input, Quest};

const ARROW_RANGE: Fixed = Fixed::int(60);
/// A swing hits all within this of the point that is as far in front of the eye.
const SWING_RADIUS: Fixed = centimetres(150);
const BURST_RADIUS: Fixed = Fixed::int(3);
const BURST_HEARD: Fixed = Fixed::int(300);
const KNOCK_BACK: Fixed = Fixed::int(3);

pub(crate) fn shoot(eye: Vec3, input: &Input, context: &mut Context<Quest>) {
    let ray = Ray { origin: eye, direction: input.aim(), length: ARROW_RANGE };
    let hit = context.scene().cast(&ray, Capsule::POINT, |_| true);
    context.event(Audience::Nearby, Event::Shot(eye, hit.map_or(ray.at(ray.length), |hit| hit.point)));
    if let Some(hit) = hit.filter(|hit| hit.entity().is_some()) {
        let is_headshot = hit.part == HEAD;
        context.effect(hit.id, Effect::hurt(context.id(), if is_headshot { 50 } else { 20 }));
        context.event(Audience::Owner, Event::Hit(hit.id, is_headshot));
    }
}

pub(crate) fn swing(eye: Vec3, input: &Input, context: &mut Context<Quest>) {
    let centre = eye + input.aim() * SWING_RADIUS;
    for target in
        context.scene().overlap(centre, Capsule::sphere(SWING_RADIUS)).filter_map(|hit| hit.entity())
    {
        context.effect(target, Effect::hurt(context.id(), 25));
        context.event(Audience::Owner, Event::Hit(target, false));
    }
}

impl Fireball {
    pub(crate) fn step(&self, context: &mut Context<Quest>) {
        let (scene, is_other) = (context.scene(), |id: EntityId| id != self.caster);
        let has_met = scene.overlap(self.position, FIREBALL).any(|hit| hit.entity().is_some_and(is_other));
        if !has_met && self.stride != Vec3::ZERO && context.tick() < self.bursts {
            return;
        }
        for hit in scene.overlap(self.position, Capsule::sphere(BURST_RADIUS)) {
            let push = Vec3 { z: Fixed::ZERO, ..-hit.normal }.normalised() * KNOCK_BACK;
            if hit.entity().is_some_and(is_other) {
                context.effect(hit.id, Effect::Hurt { by: self.caster, damage: 30, push });
            }
        }
        context.event(Audience::Within(BURST_HEARD), Event::Burst(self.position));
        context.despawn();
    }
}
