//! NPCs that walk paths while a player is near.

use tickmesh_sim::{Angle, Context, Fixed};

use crate::{Effect, Hero, Item, Monster, Quest};

/// How near a player wakes one.
pub(crate) const WAKE_RADIUS: Fixed = Fixed::int(12);
const CHASE_RADIUS: Fixed = Fixed::int(8);
const BITE_RADIUS: Fixed = Fixed::int(2);
const WANDER_RADIUS: Fixed = Fixed::int(10);
/// In metres a second.
const SPEED: Fixed = Fixed::int(3);

impl Monster {
    pub(crate) fn new(layer: u32, quest: &Quest, context: &mut Context<Quest>) -> Self {
        Self {
            position: quest.land.random_point(layer, context.random()),
            layer,
            health: 100,
            ..Self::default()
        }
    }

    pub(crate) fn step(&mut self, quest: &Quest, context: &mut Context<Quest>) {
        let speed = quest.per_tick(SPEED);
        match self.path.first() {
            Some(corner) if !corner.is_within(speed * 2, self.position) => {
                self.position += self.stride;
                return;
            }
            Some(_) => self.position = self.path.remove(0),
            None => self.choose_path(quest, context),
        }
        // If a player is still near, it soon wakes again.
        let Some(&corner) = self.path.first() else { return context.sleep() };
        self.stride = (corner - self.position).normalised() * speed;
        self.yaw = Angle::toward(self.stride.x, self.stride.y);
    }

    fn choose_path(&mut self, quest: &Quest, context: &mut Context<Quest>) {
        let wander = self.position + context.random().angle().direction() * WANDER_RADIUS;
        let prey = context.nearby(CHASE_RADIUS).of::<Hero>().next();
        let goal = match prey {
            Some((id, hero)) if hero.position.is_within(BITE_RADIUS, self.position) => {
                context.effect(id, Effect::hurt(context.id(), 5));
                wander
            }
            Some((_, hero)) => hero.position,
            None => wander,
        };
        self.path = quest.land.path(self.layer, self.position, goal).unwrap_or_default();
    }

    pub(crate) fn effect(&mut self, effect: &Effect, quest: &Quest, context: &mut Context<Quest>) {
        match *effect {
            Effect::Hurt { damage, .. } if damage < self.health => self.health -= damage,
            Effect::Hurt { by, .. } => {
                let loot = Item { sort: context.random().below(400), count: 1 };
                context.effect(by, Effect::Give(loot));
                *self = Self::new(self.layer, quest, context);
            }
            Effect::Dismiss => context.despawn(),
            _ => {}
        }
    }
}
