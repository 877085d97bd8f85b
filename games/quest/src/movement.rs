//! What the server and a predicting client both run.

use tickmesh_level::Controller;
use tickmesh_sim::{Angle, Capsule, Collider, Fixed, Group, MovementContext, Parent, Ray, Vec3};

use crate::protocol::centimetres;
use crate::{Action, Cart, Fireball, Hero, Input, Quest};

/// How heroes and monsters walk.
pub const BODY: Controller = Controller::new(centimetres(40), centimetres(180)).step_height(centimetres(40));
const CART_BODY: Controller = Controller::new(Fixed::ONE, Fixed::int(2)).step_height(centimetres(30));
/// From a hero's feet to the middle of its head.
pub const EYE: Vec3 = Vec3::new(Fixed::ZERO, Fixed::ZERO, centimetres(160));
/// The group of what carries a hero who stands on it.
pub(crate) const CARRIES: Group = Group(1);
pub(crate) const FIREBALL: Capsule = Capsule::sphere(centimetres(25));

/// In metres a second.
pub const WALK_SPEED: Fixed = Fixed::int(6);
const JUMP_SPEED: Fixed = Fixed::int(6);
const FALL_SPEED: Fixed = Fixed::int(30);
const CART_SPEED: Fixed = Fixed::int(15);
const FIREBALL_SPEED: Fixed = Fixed::int(20);
/// In metres a second, each second.
const GRAVITY: Fixed = Fixed::int(20);
const CART_ACCELERATION: Fixed = Fixed::int(10);

impl Hero {
    pub(crate) fn movement(&mut self, input: &Input, quest: &Quest, context: &mut MovementContext<Quest>) {
        self.yaw = input.heading;
        if self.seat.is_none() {
            self.walk(input, quest, context);
        }
        if input.action == Some(Action::Fireball) && context.tick() >= self.next_fireball {
            self.next_fireball = context.tick() + quest.ticks(1_000);
            context.spawn(Fireball {
                position: self.position + EYE,
                layer: self.layer,
                stride: input.aim() * quest.per_tick(FIREBALL_SPEED),
                caster: context.id(),
                bursts: context.tick() + quest.ticks(2_500),
            });
        }
    }

    fn walk(&mut self, input: &Input, quest: &Quest, context: &MovementContext<Quest>) {
        let (ahead, left) = (input.heading.direction(), (input.heading + Angle::degrees(90)).direction());
        let wish = ahead * Fixed::int(input.walk.into()) + left * Fixed::int(input.strafe.into());
        let motion = Vec3 { z: self.rise, ..wish.normalised() * quest.per_tick(WALK_SPEED) };
        let moved = BODY.step(&context.scene().solids(), self.position, motion);
        self.position = moved.position;
        if let Some(ground) = moved.ground {
            self.parent = if ground.group == CARRIES { Parent::on(ground.id) } else { Parent::NONE };
        }
        let gravity = quest.per_tick(quest.per_tick(GRAVITY));
        self.rise = match moved.ground {
            Some(_) if input.jump => quest.per_tick(JUMP_SPEED),
            Some(_) => -gravity,
            None => (self.rise - gravity).max(-quest.per_tick(FALL_SPEED)),
        };
    }
}

impl Cart {
    pub(crate) fn movement(&mut self, input: &Input, quest: &Quest, context: &MovementContext<Quest>) {
        let (wanted, most) =
            (CART_SPEED * i32::from(input.walk), quest.per_tick(quest.per_tick(CART_ACCELERATION)));
        self.speed += (quest.per_tick(wanted) - self.speed).clamp(-most, most);
        // It turns by 6 degrees for each metre.
        self.yaw += Angle::from_raw((self.speed * 1_092 * i32::from(input.strafe)).floor() as u16);
        let motion = Vec3 { z: -quest.per_tick(JUMP_SPEED), ..self.yaw.direction() * self.speed };
        self.position = CART_BODY.step(&context.scene().solids(), self.position, motion).position;
    }
}

impl Fireball {
    pub(crate) fn movement(&mut self, context: &MovementContext<Quest>) {
        let ray = Ray::between(self.position, self.position + self.stride);
        match context.scene().solids().cast(&ray, FIREBALL) {
            Some(hit) => (self.position, self.stride) = (ray.at(hit.distance), Vec3::ZERO),
            None => self.position += self.stride,
        }
    }
}
