//! Avatars without a player: those that wait for one, and those that are leaving.
//!
//! Every worker holds both tables whole, and an avatar's owner tells the others of each change. So a handoff cannot
//! carry an avatar past the player who is looking for it, and an account is blocked wherever it tries to join.

use tickmesh_sim::engine::Owner;
use tickmesh_sim::{EntityId, Game, Tick};

use super::leavers::Leavers;
use super::unclaimed::Unclaimed;
use crate::exchange::{Exchange, Message};

#[derive(Clone, Copy, Debug)]
pub enum AvatarChange {
    /// The avatar waits for its player, and leaves in that tick.
    Unclaimed(Owner, Tick),
    /// The avatar waits no longer.
    Claimed(EntityId),
    /// The avatar settles from that tick on, and then leaves.
    Leaving(Owner, Tick),
    /// The avatar has left in that tick.
    Left(Owner, Tick),
}

#[derive(Default)]
pub struct Avatars {
    pub unclaimed: Unclaimed,
    pub leavers: Leavers,
}

impl Avatars {
    pub fn apply(&mut self, change: AvatarChange) {
        match change {
            AvatarChange::Unclaimed(owner, deadline) => self.unclaimed.insert(owner, deadline),
            AvatarChange::Claimed(avatar) => self.unclaimed.remove(avatar),
            AvatarChange::Leaving(owner, tick) => self.leavers.begin(owner, tick),
            AvatarChange::Left(owner, tick) => self.leavers.end(owner, tick),
        }
    }

    /// Applies a change to one of this worker's avatars. The others know of it after the next exchange.
    pub fn announce<G: Game>(&mut self, change: AvatarChange, exchange: &mut Exchange<G>) {
        self.apply(change);
        exchange.send_to_others(|| Message::Avatar(change));
    }

    /// Ends an avatar's wait for its player, if it waits.
    pub fn stop_waiting<G: Game>(&mut self, avatar: EntityId, exchange: &mut Exchange<G>) {
        if self.unclaimed.client_of(avatar).is_some() {
            self.announce(AvatarChange::Claimed(avatar), exchange);
        }
    }
}
