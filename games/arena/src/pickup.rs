//! Health packs. An avatar cannot change one, so it claims it, and the pack grants itself to the first claim.

use tickmesh_sim::{Context, EntityId, Fixed};

use crate::{Arena, Avatar, Effect, Pickup};

impl Pickup {
    /// How near a wounded avatar must come.
    pub const RADIUS: Fixed = Fixed::ratio(3, 2);
    /// The health that it gives.
    pub const HEALTH: u8 = 50;
    /// How long it is gone for.
    pub const ABSENCE_MS: u32 = 10_000;

    pub(crate) fn step(&mut self, context: &mut Context<Arena>) {
        self.available |= context.tick() >= self.back_at;
        if self.available { context.sleep() } else { context.sleep_until(self.back_at) }
    }
}

pub(crate) fn claim_pickup(context: &mut Context<Arena>) {
    let mut pickups = context.nearby(Pickup::RADIUS).of::<Pickup>();
    if let Some((id, _)) = pickups.find(|(_, pickup)| pickup.available) {
        context.effect(id, Effect::Claim);
    }
}

pub(crate) fn heal(me: &mut Avatar) {
    if me.is_alive() {
        me.health = (me.health + Pickup::HEALTH).min(Avatar::FULL_HEALTH);
    }
}

pub(crate) fn grant(arena: &Arena, me: &mut Pickup, claimant: EntityId, context: &mut Context<Arena>) {
    if std::mem::take(&mut me.available) {
        me.back_at = arena.deadline(Pickup::ABSENCE_MS, context);
        context.effect(claimant, Effect::Grant);
    }
}
