//! A worker's part in saving the world.

use tickmesh_sim::Game;
use tickmesh_sim::engine::Shard;

use crate::app::Env;
use crate::{Parts, Phase};

/// Hitbox history is most of a checkpoint, so for a periodic one the frames are written in the ticks before it.
#[derive(Default)]
pub struct Checkpoints {
    /// The next checkpoint so far, and how many of the newest frames it still lacks.
    draft: Option<(Parts, usize)>,
}

impl Checkpoints {
    /// Adds this worker's parts to the report if the tick has a checkpoint, and returns whether it has.
    pub fn save_if_due<G: Game>(&mut self, shard: &Shard<G>, env: &mut Env<G>) -> bool {
        let (settings, agreed, began) = (env.settings, env.exchange.agreed, env.now());
        env.control.report().checkpoint_estimate =
            settings.journal.map_or(0, |_| shard.estimate_saved_bytes());
        let ticks_run = shard.tick().since(settings.genesis.tick);
        let ticks_left = settings.journal.map_or(u64::MAX, |period| (period - ticks_run % period) % period);
        let is_last_tick = env.is_closing && !agreed.has_leavers;
        let is_extra = agreed.checkpoint || (is_last_tick && settings.rejoin_grace.is_some());
        let frames = settings.genesis.max_rewind_ticks() as usize + 1;
        if ticks_left >= frames as u64 && !is_extra {
            return false;
        }
        let ticks_left = ticks_left as usize;
        let (mut parts, mut frames_left) =
            self.draft.take().unwrap_or_else(|| (env.control.take_spare(), frames));
        if ticks_left > 0 && !is_extra {
            if ticks_left.is_multiple_of(frames.div_ceil(Parts::MOST_AHEAD)) {
                parts.add(|out| shard.save_ahead(ticks_left..frames_left, out));
                frames_left = ticks_left;
            }
            self.draft = Some((parts, frames_left));
            env.lap(Phase::Exchange);
            return false;
        }
        if ticks_left > 0 {
            // What was written ahead is for another tick.
            parts.reset(0);
            frames_left = frames;
        }
        parts.add(|out| shard.save_recent(frames_left, out));
        env.lap(Phase::Exchange);
        let (took, report) = (env.now().saturating_sub(began), env.control.report());
        (report.checkpoint, report.checkpoint_took) = (Some(parts), took);
        true
    }
}
