use crate::{EntityId, Game, Random};

/// What a bot knows when it chooses an input: no more than a real client does.
#[derive(Debug)]
pub struct Sight<'a, G: Game> {
    /// Its avatar's id.
    pub id: EntityId,
    /// Its avatar, as of the latest snapshot.
    pub me: &'a G::Entity,
    /// The entities in its view. Empty unless the game sets [`Game::BOTS_SEE`].
    pub others: &'a [(EntityId, G::Entity)],
    /// Its own random numbers.
    pub random: &'a mut Random,
    /// Push here to send the game a reliable message.
    pub messages: &'a mut Vec<G::Message>,
}
