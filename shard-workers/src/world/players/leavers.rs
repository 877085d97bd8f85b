//! Avatars from the end of their session until their account may join again.
//!
//! An avatar first *settles*: it stays in the world, without input, until its effects and the answers to them have
//! landed. Only then does its `leave` run, so the save holds what was in escrow. Its account then stays blocked until
//! the game has stored that save.

use std::collections::{BTreeMap, VecDeque};

use tickmesh_sim::engine::{Envelope, Owner, Shard};
use tickmesh_sim::{EntityId, Game, Tick};

/// Within a node, an effect's answer has landed, or the effect has come back, two ticks later. Twice that covers a
/// chain through a third entity.
pub const SETTLING_TICKS: u64 = 4;
/// How often an avatar's new effects put its leave off. One that emits in every tick must still leave.
const MOST_DELAYS: u8 = 8;

struct Settling {
    client_id: u64,
    /// It may leave once the effects of this tick have settled, if it has not been active since.
    awaits: Tick,
    /// The last tick in which it emitted an effect, or may have.
    active: Tick,
    delays: u8,
}

#[derive(Default)]
pub struct Leavers {
    settling: BTreeMap<EntityId, Settling>,
    /// By client id, the tick in which its avatar left, or `NEVER` while that settles.
    blocked: BTreeMap<u64, Tick>,
    /// The same, in order of tick.
    unstored: VecDeque<(Tick, u64)>,
}

impl Leavers {
    /// The avatar's session has ended, or its player has not come back. `tick` may hold its last messages.
    pub fn begin(&mut self, Owner { client_id, avatar }: Owner, tick: Tick) {
        self.settling.insert(avatar, Settling { client_id, awaits: tick, active: tick, delays: 0 });
        self.blocked.insert(client_id, Tick::NEVER);
    }

    /// The avatar has left in `tick`, whether or not it had begun to.
    pub fn end(&mut self, Owner { client_id, avatar }: Owner, tick: Tick) {
        self.settling.remove(&avatar);
        self.block(client_id, tick);
    }

    /// Keeps the account from joining until the outbox of `tick` is stored.
    pub fn block(&mut self, client_id: u64, tick: Tick) {
        self.blocked.insert(client_id, tick);
        self.unstored.push_back((tick, client_id));
    }

    /// Lets the accounts join whose saves are in the ticks up to `stored`.
    pub fn unblock(&mut self, stored: Tick) {
        while let Some((tick, client_id)) = self.unstored.pop_front_if(|(tick, _)| *tick <= stored) {
            if self.blocked.get(&client_id) == Some(&tick) {
                self.blocked.remove(&client_id);
            }
        }
    }

    pub fn blocks(&self, client_id: u64) -> bool {
        self.blocked.contains_key(&client_id)
    }

    /// Whether the account's last avatar is still in the world.
    pub fn is_settling(&self, client_id: u64) -> bool {
        self.blocked.get(&client_id) == Some(&Tick::NEVER)
    }

    /// The client of `avatar`, if that is settling.
    pub fn client_of(&self, avatar: EntityId) -> Option<u64> {
        self.settling.get(&avatar).map(|it| it.client_id)
    }

    pub fn owners(&self) -> impl Iterator<Item = Owner> {
        self.settling.iter().map(|(&avatar, it)| Owner { client_id: it.client_id, avatar })
    }

    /// Takes the effects that this worker's step of `tick` has emitted.
    pub fn note_effects<F>(&mut self, effects: &[Envelope<F>], tick: Tick) {
        if self.settling.is_empty() {
            return;
        }
        for envelope in effects {
            if let Some(settling) = self.settling.get_mut(&envelope.source) {
                settling.active = tick;
            }
        }
    }

    /// The avatars of `shard` that leave in its next step, if the effects up to the tick `settled` have settled.
    pub fn due<G: Game>(&mut self, shard: &Shard<G>, settled: Tick) -> Vec<EntityId> {
        let tick = shard.tick() + 1;
        let is_due = |(&avatar, it): (&EntityId, &mut Settling)| {
            let Some(slot) = shard.store().find_owned(avatar) else {
                // If it is handed to this worker, nothing here knows what it last emitted.
                (it.awaits, it.active) = (tick, tick);
                return None;
            };
            if it.awaits > settled {
                return None;
            }
            // An avatar that answered an effect in its last step could not take the answer back.
            if it.delays < MOST_DELAYS && (it.active > it.awaits || shard.has_effects_for(slot)) {
                (it.awaits, it.delays) = (it.active, it.delays + 1);
                return None;
            }
            Some(avatar)
        };
        self.settling.iter_mut().filter_map(is_due).collect()
    }
}
