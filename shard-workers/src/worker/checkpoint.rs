//! A worker's part in saving the world, and in starting from a saved one.

use tickmesh_pmd::Port;
use tickmesh_sim::Game;
use tickmesh_sim::engine::{Owner, Pending, PendingTable};
use tickmesh_wire::bits::Malformed;

use super::Worker;
use crate::{Clock, Parts, Phase, Report};

/// The next periodic checkpoint. Hitbox history is most of one, so each frame is written in the tick that made it.
pub struct Draft {
    parts: Parts,
    /// The newest frames, which it still lacks.
    frames_left: usize,
}

impl<G: Game, P: Port> Worker<G, P> {
    /// Starts from the world that any number of workers saved at the genesis tick. Every worker of the node must
    /// be given the same, before its first poll. The avatars wait for their `owners` for the
    /// [`rejoin_grace`](crate::Settings::rejoin_grace), and each must be in the world. The tokens in the `pending`
    /// table stay spent, and its accounts wait for their saves.
    ///
    /// # Errors
    /// If the parts are not a checkpoint of this game and genesis.
    pub fn restore(
        &mut self,
        parts: &[&[u8]],
        owners: &[Owner],
        pending: &PendingTable,
    ) -> Result<(), Malformed> {
        let genesis = &self.settings.genesis;
        self.region.restore(genesis.tick, parts)?;
        self.replicator.update(&self.region.shard);
        let grace = self.settings.rejoin_grace.unwrap_or_default() * genesis.setup.tick_hz.into();
        owners.iter().for_each(|&owner| self.unclaimed.insert(owner, genesis.tick + grace.as_secs()));
        for row in pending.rows() {
            match (row, &mut self.lobby) {
                (&Pending::Account(client_id), _) => self.leavers.block(client_id, genesis.tick),
                (Pending::Token(token), Some(lobby)) => _ = lobby.spent_before.insert(token.fingerprint),
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds this worker's parts to the report if the tick has a checkpoint, or writes ahead for one that is near.
    pub(super) fn save_if_due(&mut self, clock: &impl Clock, report: &mut Report<G>) {
        let (shard, settings) = (&self.region.shard, &self.settings);
        report.checkpoint_estimate = settings.journal.map_or(0, |_| shard.estimate_saved_bytes());
        let ticks_run = shard.tick().since(settings.genesis.tick);
        let ticks_left = settings.journal.map_or(u64::MAX, |period| (period - ticks_run % period) % period);
        let is_extra = self.verdict.checkpoint || (self.is_last_tick() && settings.rejoin_grace.is_some());
        let frames = settings.genesis.max_rewind_ticks() as usize + 1;
        if ticks_left >= frames as u64 && !is_extra {
            return;
        }
        let (began, ticks_left) = (self.watch.now, ticks_left as usize);
        let mut draft = self
            .draft
            .take()
            .unwrap_or_else(|| Draft { parts: self.reporter.take_spare(), frames_left: frames });
        if ticks_left > 0 && !is_extra {
            if ticks_left % frames.div_ceil(Parts::MOST_AHEAD) == 0 {
                draft.parts.add(|out| shard.save_ahead(ticks_left..draft.frames_left, out));
                draft.frames_left = ticks_left;
            }
            self.draft = Some(draft);
            return self.watch.lap(clock, Phase::Exchange);
        }
        if ticks_left > 0 {
            // What was written ahead is for another tick.
            draft.parts.reset(0);
            draft.frames_left = frames;
        }
        draft.parts.add(|out| shard.save_recent(draft.frames_left, out));
        report.checkpoint = Some(draft.parts);
        self.list_owners(&mut report.owners);
        self.watch.lap(clock, Phase::Exchange);
        report.checkpoint_took = self.watch.now.saturating_sub(began);
    }

    /// Adds whose this worker's avatars are. Between ticks, each is on one worker's list.
    pub fn list_owners(&self, owners: &mut Vec<Owner>) {
        let seated = self.roster.slots().filter_map(|slot| self.roster.get(self.roster.at(slot)?));
        let sessions = seated.chain(self.leaving.iter().map(|session| &**session));
        owners.reserve(self.roster.seated());
        owners.extend(sessions.map(|it| Owner { client_id: it.client_id, avatar: it.intent.avatar }));
        let is_here = |owner: &Owner| self.region.shard.store().find_owned(owner.avatar).is_some();
        owners.extend(self.unclaimed.owners().chain(self.leavers.owners()).filter(is_here));
        if let Some(embassy) = self.border.as_ref().and_then(|border| border.embassy.as_ref()) {
            embassy.list_departed(owners);
        }
    }
}
