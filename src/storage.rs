//! The trait by which a server reaches the studio's database.

use std::io;
use std::sync::Arc;

use tickmesh_sim::{Game, Join, OutboxId};

/// A game's database. It is apart from [`Game`], so that clients and replays neither link nor need it.
///
/// The server calls it away from the workers, so it may block. Give it to
/// [`Startup::set_storage`](crate::Startup::set_storage), or to a
/// [`SimulationBuilder`](crate::SimulationBuilder::storage).
pub trait Storage<G: Game>: Send + Sync + 'static {
    /// Whether this join needs [`load`](Storage::load). One that does not, such as a guest's, never waits for the
    /// database. A worker asks, so this must be quick.
    fn needs_load(_join: &Join) -> bool
    where
        Self: Sized,
    {
        true
    }

    /// Fetches a player's character, for `join` to read from [`Context::loaded`](tickmesh_sim::Context::loaded). The
    /// server asks only once the account's last saves are stored, and makes up to 256 calls at once.
    ///
    /// # Errors
    /// The player is refused. The client gets the text of a [`FinalError`](tickmesh_sim::FinalError). Any other error is
    /// for the log alone, and the client is told to try again.
    fn load(&self, join: &Join) -> io::Result<Option<G::Entity>>;

    /// Stores an outbox item, in place of [`Game::persist`] and by the same rules. The item's source gets the effect
    /// that this returns, exactly once.
    ///
    /// # Errors
    /// As for [`Game::persist`].
    fn persist(&self, id: OutboxId, item: &G::Outbox) -> io::Result<Option<G::Effect>>;
}

/// The storage of a server that is given none.
pub(crate) struct GameStorage<G>(Arc<G>);

impl<G: Game> GameStorage<G> {
    pub fn of(game: &Arc<G>) -> Arc<dyn Storage<G>> {
        Arc::new(Self(Arc::clone(game)))
    }
}

impl<G: Game> Storage<G> for GameStorage<G> {
    fn load(&self, _: &Join) -> io::Result<Option<G::Entity>> {
        Ok(None)
    }

    fn persist(&self, id: OutboxId, item: &G::Outbox) -> io::Result<Option<G::Effect>> {
        self.0.persist_with_id(id, item).map(|()| None)
    }
}
