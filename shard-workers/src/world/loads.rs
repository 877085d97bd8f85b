//! A player's wait for the game's storage to load their character.

use std::time::Duration;

use crossbeam_channel::{Receiver, TryRecvError, bounded};
use tickmesh_sim::{Game, Join};

use crate::LoadRequest;
use crate::app::Env;

/// What a client is told if the storage has failed. The cause is for the log alone.
const LOAD_FAILED: &str = "the character cannot be loaded: try again later";
const LOAD_TIMED_OUT: &str = "the character took too long to load: try again later";

type Loaded<E> = Result<Option<E>, String>;

pub struct Load<E> {
    deadline: Duration,
    /// Once the storage has been asked.
    answer: Option<Receiver<Loaded<E>>>,
}

impl<E> Load<E> {
    pub fn new(deadline: Duration) -> Box<Self> {
        Box::new(Self { deadline, answer: None })
    }

    /// The character or a refusal, once there is one. The storage is asked only once the account `is_saved`, since it
    /// would otherwise load an old character.
    pub fn poll<G: Game<Entity = E>>(
        &mut self,
        join: &Join,
        is_saved: bool,
        env: &mut Env<G>,
    ) -> Option<Loaded<E>> {
        if !is_saved {
            self.answer = None;
        } else if self.answer.is_none() {
            let (reply, answer) = bounded(1);
            env.control.report().loads.push(LoadRequest { join: join.clone(), reply });
            self.answer = Some(answer);
        }
        match self.answer.as_ref().map(Receiver::try_recv) {
            Some(Ok(loaded)) => Some(loaded),
            Some(Err(TryRecvError::Disconnected)) => Some(Err(LOAD_FAILED.to_owned())),
            _ => (env.now() >= self.deadline).then(|| Err(LOAD_TIMED_OUT.to_owned())),
        }
    }
}
