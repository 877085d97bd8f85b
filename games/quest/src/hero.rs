//! What a hero does on the server alone.

use tickmesh_sim::{Audience, Context, EntityId, Fixed, Join, Parent, Session, State, Text, Vec3};

use crate::land::LOWEST;
use crate::movement::{BODY, EYE};
use crate::protocol::{Key, centimetres};
use crate::{
    Action, Character, Effect, Entity, Hero, Item, Line, Logout, Message, Quest, Seat, Tile, combat, things,
};

/// How far a hero reaches a door, a cart, a chest or a tile.
const ARM: Fixed = Fixed::int(6);
const STARTING_WOOD: u32 = 50;

impl Seat {
    /// Where it is in the cart.
    pub fn offset(self) -> Vec3 {
        Vec3::new(centimetres(if self == Self::Driver { 50 } else { -75 }), Fixed::ZERO, centimetres(50))
    }
}

impl Hero {
    pub(crate) fn new(join: &Join, quest: &Quest, context: &mut Context<Quest>) -> Self {
        let name = join.text();
        let name = Text::from(&name[..name.floor_char_boundary(16)]).unwrap_or_default();
        let mut hero = Self {
            position: quest.land.random_point(0, context.random()),
            health: 100,
            name,
            account: Self::has_account(join).then_some(join.client_id),
            ..Self::default()
        };
        match context.loaded() {
            Some(Entity::Hero(saved)) => {
                (hero.revision, hero.clan, hero.bag) = (saved.revision, saved.clan, saved.bag.clone())
            }
            _ => hero.bag.push(Item { count: STARTING_WOOD, ..Item::WOOD }),
        }
        hero
    }

    /// Whether the player has a character. One whose token has no name is a guest, as a load test's bots are.
    pub fn has_account(join: &Join) -> bool {
        !join.text().is_empty()
    }

    pub(crate) fn command(
        &mut self,
        command: &Effect,
        quest: &Quest,
        context: &mut Context<Quest>,
    ) -> Result<Option<Effect>, &'static str> {
        match *command {
            // A guest may have an account's client id, and would take that account's purchase away with it.
            Effect::Grant { .. } if self.account.is_none() => {
                return Err("a guest has no character to keep items");
            }
            Effect::Grant { sort, count } => {
                if !things::stow(&mut self.bag, Item { sort, count }) {
                    return Err("the bag is full");
                }
                self.save(context);
                let count = self.bag.iter().find(|item| item.sort == sort).map_or(0, |item| item.count);
                return Ok(Some(Effect::Holds { count }));
            }
            Effect::Recall => self.go_to(0, quest, context),
            Effect::Tell { ref text } => _ = context.send(Audience::Owner, Message::Notice(**text)),
            _ => return Err("a hero takes Grant, Recall and Tell"),
        }
        Ok(None)
    }

    fn save(&mut self, context: &mut Context<Quest>) {
        if let Some(account) = self.account {
            self.revision += 1;
            context.persist(Character {
                account,
                revision: self.revision,
                clan: self.clan,
                bag: self.bag.clone(),
            });
        }
    }

    pub(crate) fn step(&mut self, quest: &Quest, context: &mut Context<Quest>) {
        if self.health == 0 || self.position.z < LOWEST {
            self.health = 100;
            self.go_to(0, quest, context);
        }
        let Some(input) = context.input() else {
            match self.logout {
                Logout::At(tick) if context.tick() >= tick => self.logout = Logout::Now,
                Logout::At(tick) => context.sleep_until(tick),
                Logout::Never | Logout::Now => {}
            }
            return;
        };
        match input.action.filter(|_| context.tick() >= self.next_action) {
            Some(Action::Shoot) => combat::shoot(self.position + EYE, input, context),
            Some(Action::Swing) => combat::swing(self.position + EYE, input, context),
            Some(Action::Use) if self.seat.is_some() => self.alight(context),
            Some(Action::Use) => {
                let is_usable = |entity: &Entity| matches!(entity, Entity::Door(_) | Entity::Cart(_));
                let nearest = context.nearby(ARM).find(|(_, entity)| is_usable(entity));
                nearest.into_iter().for_each(|(id, _)| context.effect(id, Effect::Use));
            }
            Some(Action::Fireball) | None => return,
        }
        self.next_action = context.tick() + quest.ticks(400);
    }

    pub(crate) fn session(&mut self, change: Session, quest: &Quest, context: &mut Context<Quest>) {
        self.is_present = matches!(change, Session::Connected | Session::Resumed);
        match (change, self.logout) {
            (Session::Connected, _) => self.logout = Logout::Never,
            (Session::Disconnected, Logout::Never) => {
                self.logout = Logout::At(context.tick() + quest.logout_ticks)
            }
            _ => {}
        }
    }

    pub(crate) fn effect(&mut self, source: EntityId, effect: &Effect, context: &mut Context<Quest>) {
        match *effect {
            Effect::Hurt { damage, push, .. } => {
                self.health = self.health.saturating_sub(damage);
                if self.seat.is_none() && push != Vec3::ZERO {
                    self.position = BODY.step(&context.scene().now().solids(), self.position, push).position;
                }
            }
            // The hero may have travelled or died since it asked.
            Effect::Seated(seat)
                if self.seat.is_none() && self.layer == 0 && self.is_near(source, ARM * 2, context) =>
            {
                (self.seat, self.parent) = (Some(seat), Parent::at(source, seat.offset()));
            }
            Effect::Seated(_) => context.effect(source, Effect::Alight),
            // What does not fit goes back to where it came from.
            Effect::Give(item) if !things::stow(&mut self.bag, item) => {
                context.effect(source, Effect::Give(item))
            }
            Effect::Stored { revision } if revision == self.revision => {
                context.send(
                    Audience::Owner,
                    Message::Notice(Line::from("Your character is saved.").unwrap_or_default()),
                );
            }
            Effect::Members { party, ref members } if party == self.party => {
                let is_admitted = members.contains(&context.id());
                (self.party, self.members) =
                    if is_admitted { (party, members.clone()) } else { Default::default() };
            }
            _ => {}
        }
    }

    pub(crate) fn message(&mut self, message: &Message, quest: &Quest, context: &mut Context<Quest>) {
        let is_near =
            |id| matches!(context.get(id), Some(Entity::Chest(_))) && self.is_near(id, ARM, context);
        match *message {
            Message::JoinClan(clan) => self.clan = clan,
            Message::JoinParty(party) if party != self.party && self.layer == 0 => {
                self.leave_party(context);
                self.party = party;
                if party != 0 {
                    context.effect(
                        context.find(&Key::Party(party)),
                        Effect::Enlist { party, hero: context.id() },
                    );
                }
            }
            Message::Travel if self.layer != 0 => self.go_to(0, quest, context),
            Message::Travel if !self.members.is_empty() => self.go_to(self.party, quest, context),
            Message::BuildWall(tile) => self.build(tile, None, context),
            Message::BuildChest(tile) if self.clan != 0 => self.build(tile, Some(self.clan), context),
            Message::Deposit(chest, slot) if is_near(chest) => {
                if let Some(item) = things::take(&mut self.bag, slot) {
                    context.effect(chest, Effect::Deposit { clan: self.clan, item });
                }
            }
            Message::Withdraw(chest, slot) if is_near(chest) => {
                context.effect(chest, Effect::Withdraw { clan: self.clan, slot })
            }
            Message::SayToClan(line) => self.say(Audience::Channel(self.clan.into()), line, quest, context),
            Message::Whisper(client_id, line) => self.say(Audience::Client(client_id), line, quest, context),
            _ => {}
        }
    }

    pub(crate) fn leave(&mut self, context: &mut Context<Quest>) {
        self.alight(context);
        self.leave_party(context);
        self.save(context);
    }

    fn is_near(&self, id: EntityId, reach: Fixed, context: &Context<Quest>) -> bool {
        context.get(id).and_then(State::position).is_some_and(|it| it.is_within(reach, self.position))
    }

    fn say(&mut self, audience: Audience, line: Line, quest: &Quest, context: &mut Context<Quest>) {
        if context.tick() >= self.next_chat {
            self.next_chat = context.tick() + quest.ticks(500);
            context.send(audience, Message::Heard(self.name, line));
        }
    }

    fn build(&mut self, tile: Tile, chest_of: Option<u32>, context: &mut Context<Quest>) {
        let has_wood = self.bag.first().is_some_and(|item| item.sort == Item::WOOD.sort && item.count > 0);
        if has_wood && self.layer == 0 && tile.centre().is_within(ARM, self.position) {
            self.bag[0].count -= Item::WOOD.count;
            context.effect(context.find(&Key::Tile(tile)), Effect::Build { tile, chest_of });
        }
    }

    fn alight(&mut self, context: &mut Context<Quest>) {
        if let (Some(_), Some(cart)) = (self.seat.take(), self.parent.id()) {
            context.effect(cart, Effect::Alight);
        }
        self.parent = Parent::NONE;
    }

    fn go_to(&mut self, layer: u32, quest: &Quest, context: &mut Context<Quest>) {
        self.alight(context);
        (self.layer, self.position, self.rise) =
            (layer, quest.land.random_point(layer, context.random()), Fixed::ZERO);
    }

    fn leave_party(&mut self, context: &mut Context<Quest>) {
        self.members.clear();
        if self.party != 0 {
            context.effect(context.find(&Key::Party(self.party)), Effect::Dismiss);
        }
    }
}
