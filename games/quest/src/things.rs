//! Platforms, carts, chests and parties.

use tickmesh_sim::{Context, EntityId, Fixed};

use crate::{Cart, Chest, Effect, Item, Items, Monster, Party, Platform, Quest, Seat};

/// Adds `item` to the slot of its sort, or to a free one. Returns whether there was room.
pub(crate) fn stow<const N: usize>(items: &mut Items<N>, item: Item) -> bool {
    let of_sort = items.iter().position(|it| it.sort == item.sort);
    match of_sort.or_else(|| items.iter().skip(1).position(|it| it.count == 0).map(|slot| slot + 1)) {
        Some(slot) => items[slot] = Item { count: items[slot].count.saturating_add(item.count), ..item },
        None => return items.try_push(item).is_ok(),
    }
    true
}

/// Empties a slot, and returns what it held.
pub(crate) fn take<const N: usize>(items: &mut Items<N>, slot: u8) -> Option<Item> {
    let item = items.get_mut(usize::from(slot)).filter(|item| item.count > 0)?;
    Some(Item { count: std::mem::take(&mut item.count), ..*item })
}

impl Platform {
    /// It moves by whole 64ths of a metre, which is what clients are sent. So a client has it exactly where the server does.
    const STRIDE: Fixed = Fixed::ratio(4, 64);
    /// The ticks of one trip, and of one stop.
    const TRIP: u64 = 384;
    const STOP: u64 = 120;

    pub(crate) fn step(&mut self, context: &Context<Quest>) {
        let leg = Self::TRIP + Self::STOP;
        let (is_going_back, ticks) = (context.tick().0 / leg % 2 == 1, context.tick().0 % leg);
        let ticks = ticks.saturating_sub(Self::STOP);
        self.position.x =
            self.home.x + Self::STRIDE * (if is_going_back { Self::TRIP - ticks } else { ticks }) as i32;
    }
}

impl Cart {
    pub(crate) fn effect(&mut self, source: EntityId, effect: &Effect, context: &mut Context<Quest>) {
        match (effect, self.riders.iter().position(Option::is_none)) {
            (Effect::Use, Some(free)) if !self.riders.contains(&Some(source)) => {
                self.riders[free] = Some(source);
                context.effect(source, Effect::Seated([Seat::Driver, Seat::Passenger][free]));
            }
            (Effect::Alight, _) => self.free_seat(source),
            _ => {}
        }
    }

    pub(crate) fn free_seat(&mut self, rider: EntityId) {
        self.riders = self.riders.map(|it| it.filter(|&it| it != rider));
        self.speed = if self.riders[0].is_some() { self.speed } else { Fixed::ZERO };
    }
}

impl Chest {
    pub(crate) fn effect(&mut self, source: EntityId, effect: &Effect, context: &mut Context<Quest>) {
        let answer = match *effect {
            Effect::Deposit { clan, item } => {
                (clan != self.clan || !stow(&mut self.items, item)).then_some(item)
            }
            Effect::Give(item) => (!stow(&mut self.items, item)).then_some(item),
            Effect::Withdraw { clan, slot } if clan == self.clan => take(&mut self.items, slot),
            _ => None,
        };
        answer.into_iter().for_each(|item| context.effect(source, Effect::Give(item)));
    }
}

impl Party {
    pub(crate) fn effect(&mut self, source: EntityId, effect: &Effect, context: &mut Context<Quest>) {
        match *effect {
            Effect::Enlist { party, hero }
                if !self.members.contains(&hero) && self.members.try_push(hero).is_err() =>
            {
                context.effect(hero, Effect::Members { party, members: self.members.clone() });
            }
            Effect::Dismiss => self.members.retain(|member| *member != source),
            _ => {}
        }
    }

    /// It steps only when it is new, or has had an effect.
    pub(crate) fn step(&mut self, quest: &Quest, context: &mut Context<Quest>) {
        if self.members.is_empty() {
            self.monsters.iter().for_each(|&monster| context.effect(monster, Effect::Dismiss));
            return context.despawn();
        }
        while !self.monsters.is_full() {
            let monster = Monster::new(self.number, quest, context);
            self.monsters.push(context.spawn(monster));
        }
        for &member in &self.members {
            context.effect(member, Effect::Members { party: self.number, members: self.members.clone() });
        }
        context.sleep();
    }
}
