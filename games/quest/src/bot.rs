//! A load-test player. It walks from landmark to landmark, and does a little of everything.

use tickmesh_sim::{Angle, Fixed, Sight, Vec3};

use crate::land::{CART, DOORS, PLATFORM, VILLAGE};
use crate::{Action, Entity, Input, Line, Message, Quest, Tile};

/// What a bot remembers.
#[derive(Default)]
pub struct Bot {
    goal: Vec3,
    /// The ticks until it gives that goal up.
    patience: u32,
    has_enlisted: bool,
}

impl Bot {
    pub(crate) fn play(&mut self, quest: &Quest, sight: &mut Sight<Quest>) -> Input {
        let (Entity::Hero(me), random) = (sight.me, &mut *sight.random) else { return Input::default() };
        let once_in = |seconds: u32| quest.ticks(1_000 * seconds) as u32;
        if !std::mem::replace(&mut self.has_enlisted, true) {
            sight.messages.push(Message::JoinClan(1 + random.below(quest.setup.players / 25 + 2)));
            sight.messages.push(Message::JoinParty(1 + random.below(quest.setup.players / 3 + 1)));
        }
        let has_arrived = me.position.is_within(Fixed::int(2), Vec3 { z: me.position.z, ..self.goal });
        let (uses, way) = (has_arrived && self.patience > 0, self.goal - me.position);
        self.patience = self.patience.saturating_sub(1);
        if has_arrived || self.patience == 0 {
            let anywhere = [0; 2].map(|_| random.between(Fixed::int(-16), Fixed::int(VILLAGE + 16)));
            let places =
                [DOORS[0], DOORS[1], PLATFORM, CART, Vec3::new(anywhere[0], anywhere[1], Fixed::ZERO)];
            self.goal = quest.land.area(me.layer, me.position).1 + places[random.below(8).min(4) as usize];
            self.patience = once_in(12);
        }
        if random.one_in(once_in(15)) {
            let tile = Tile::at(me.position - me.yaw.direction() * Fixed::int(4));
            sight.messages.push(match random.below(16) {
                0 => Message::BuildChest(tile),
                1 | 2 => Message::Travel,
                3..8 => Message::BuildWall(tile),
                _ if me.layer != 0 => Message::Travel,
                _ => Message::SayToClan(Line::from("Anyone for the dungeon?").unwrap_or_default()),
            });
        }
        let attack = [Action::Shoot, Action::Swing, Action::Fireball][random.below(3) as usize];
        let action = if uses { Some(Action::Use) } else { random.one_in(once_in(2)).then_some(attack) };
        let action = if me.seat.is_some() && random.one_in(once_in(5)) { Some(Action::Use) } else { action };
        let heading = Angle::toward(way.x, way.y);
        let strafe = if me.seat.is_some() { (self.patience / once_in(2) % 3) as i8 - 1 } else { 0 };
        Input { heading, pitch: Angle::ZERO, walk: 1, strafe, jump: random.one_in(once_in(4)), action }
    }
}
