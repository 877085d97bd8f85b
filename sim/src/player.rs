//! What a game says about a player, and is told about one.

use crate::{Data, EntityId};

/// What one player may know of one entity. See [`Game::access`](crate::Game::access).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Access(Option<u8>);

impl Access {
    /// Nothing: the entity is not in the player's view.
    pub const HIDDEN: Self = Self(None);
    /// Every field that has no tier, and is neither `owner` nor `unsent`.
    pub const PUBLIC: Self = Self(Some(0));

    /// This, and the fields marked `#[field(tier = ...)]` with `tier`, which is from 0 to 7.
    pub fn with_tier(self, tier: u8) -> Self {
        Self(self.0.map(|tiers| tiers | 1u8.unbounded_shl(tier.into())))
    }

    /// A bit for each tier, unless the entity is hidden.
    #[doc(hidden)]
    #[inline]
    pub fn tiers(self) -> Option<u8> {
        self.0
    }
}

/// What a player gets from any distance. See [`Game::subscriptions`](crate::Game::subscriptions).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subscription {
    /// What is sent to [`Audience::Channel`](crate::Audience::Channel) with this number.
    Channel(u64),
    /// This entity, in the player's view.
    Watch(EntityId),
}

/// A change in the connection of an avatar's player. See [`Game::session`](crate::Game::session).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
#[non_exhaustive]
pub enum Session {
    /// A new client has the avatar: after a join, a takeover or a return. It has had none of the earlier messages.
    Connected,
    /// No input has come for 250 ms.
    Silent,
    /// Inputs are coming again.
    Resumed,
    /// The avatar has no client. An avatar without one is told again after a restart, and when it changes node.
    Disconnected,
}
