//! A panic in a game's code becomes a message that names the tick.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tickmesh_sim::Tick;

use super::text::printable;

/// Runs `work`, which belongs to `tick`. After an error, whatever it was changing must not be used again.
pub(crate) fn guard<T>(tick: Tick, work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        format!("the game panicked in tick {tick}: {}", printable(message))
    })
}
