//! A command that a test has posted.

use crossbeam_channel::{Receiver, TryRecvError, bounded};
use tickmesh_shard_workers::{Inbox, PostError, PostResult, Recipient};
use tickmesh_sim::Game;

/// A command on its way through a simulation.
#[must_use]
pub struct Posted<G: Game>(Result<Receiver<PostResult<G::Effect>>, PostError>);

impl<G: Game> Posted<G> {
    pub(super) fn new(
        inbox: Option<&Inbox<G>>,
        address: (Recipient, Option<&str>, u64),
        command: G::Effect,
    ) -> Self {
        let (sender, result) = bounded(1);
        let inbox = inbox.ok_or(PostError::Unavailable("the node is not running"));
        let queued =
            inbox.and_then(|it| it.post(address, command, Box::new(move |result| _ = sender.send(result))));
        Self(queued.map(|()| result))
    }

    /// Takes what [`Handle::post`](crate::Handle::post) would return, once the server has answered or stopped.
    pub fn poll(&self) -> Option<Result<Option<G::Effect>, PostError>> {
        match self.0.as_ref().map(Receiver::try_recv) {
            Ok(Ok(result)) => Some(result),
            Ok(Err(TryRecvError::Empty)) => None,
            Ok(Err(TryRecvError::Disconnected)) => Some(Err(PostError::OutcomeUnknown)),
            Err(refusal) => Some(Err(refusal.clone())),
        }
    }
}
