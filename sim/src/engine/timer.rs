//! The time that a game's callbacks take, for the profiler.

use std::cell::Cell;
use std::time::Duration;

use crate::State;

/// A function of the game that the profiler times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named for its function")]
pub enum Callback {
    Effect,
    Undelivered,
    Command,
    Session,
    Message,
    Movement,
    Step,
    Leave,
    Join,
    Access,
}

impl Callback {
    /// Each with its function's name.
    pub const ALL: [(Self, &'static str); 10] = [
        (Self::Effect, "effect"),
        (Self::Undelivered, "undelivered"),
        (Self::Command, "command"),
        (Self::Session, "session"),
        (Self::Message, "message"),
        (Self::Movement, "movement"),
        (Self::Step, "step"),
        (Self::Leave, "leave"),
        (Self::Join, "join"),
        (Self::Access, "access"),
    ];
}

/// Adds up the callbacks' time by kind. The world never reads it, so it has no effect on a step's result.
#[derive(Debug)]
pub struct CallbackTimer {
    now: fn() -> Duration,
    /// By kind, and then for the calls that have no entity.
    spent: Vec<[Cell<Duration>; Callback::ALL.len()]>,
}

impl CallbackTimer {
    /// For the kinds of `E`, by the clock `now`.
    pub fn new<E: State>(now: fn() -> Duration) -> Self {
        Self { now, spent: vec![Default::default(); E::KINDS + 1] }
    }

    /// The time of one `callback`. A `kind` of `E::KINDS` stands for no entity.
    pub fn spent(&self, kind: usize, callback: Callback) -> Duration {
        self.spent[kind][callback as usize].get()
    }

    #[cold]
    pub(crate) fn start(&self) -> Duration {
        (self.now)()
    }

    #[cold]
    pub(crate) fn stop(&self, started: Duration, kind: usize, callback: Callback) {
        self.spent[kind][callback as usize].update(|spent| spent + (self.now)().saturating_sub(started));
    }
}

/// Evaluates `$call`, and charges its time to `$kind` and `$callback` if `$past` has a timer.
macro_rules! timed {
    ($past:expr, $kind:expr, $callback:ident, $call:expr) => {{
        let started = $past.timer.as_deref().map(|timer| (timer, timer.start()));
        let result = $call;
        if let Some((timer, started)) = started {
            timer.stop(started, $kind, $crate::engine::Callback::$callback);
        }
        result
    }};
}
pub(super) use timed;
