//! Where a world's random numbers, the ids of its entities and the order of its effects come from.

use std::fmt;
use std::hash::Hasher;

use siphasher::sip::SipHasher13;
use tickmesh_bits::BitSink;

use crate::math::keyed_hash;
use crate::{Data, EntityId, Random, Tick};

/// The secret of a world's generator, which is SipHash-1-3. Nothing that a client sees gives it away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WorldKey([u64; 2]);

/// What a hash is for, so that one use of the key says nothing about another.
#[derive(Clone, Copy)]
enum Purpose {
    DrawsLow = 0,
    DrawsHigh = 1,
    Spawn = 2,
    EffectOrder = 3,
    Key = 4,
}

impl WorldKey {
    /// The key with these bytes.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let key = u128::from_le_bytes(bytes);
        Self([key as u64, (key >> 64) as u64])
    }

    /// Its bytes, to store.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0[1]) << 64 | u128::from(self.0[0])).to_le_bytes()
    }

    /// The key of a world that must be repeatable from one number. It is only as secret as that number.
    pub fn from_seed(seed: u64) -> Self {
        Self([seed, 0])
    }

    fn hash(self, purpose: Purpose, first: u64, second: u64) -> u64 {
        keyed_hash(self.0, [purpose as u64, first, second])
    }
}

impl fmt::Debug for WorldKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("WorldKey(..)")
    }
}

/// A world's generator. Recordings depend on its exact results, so they never change.
pub(crate) struct Randomness {
    seed: u64,
    key: Option<WorldKey>,
    /// The sequence of the current tick, which each entity forks.
    of_tick: Random,
}

impl Randomness {
    pub fn new(seed: u64, key: Option<WorldKey>) -> Self {
        Self { seed, key, of_tick: Random::new(seed) }
    }

    pub fn begin_tick(&mut self, tick: Tick) {
        self.of_tick = match self.key {
            Some(key) => {
                Random::keyed([Purpose::DrawsLow, Purpose::DrawsHigh].map(|half| key.hash(half, tick.0, 0)))
            }
            None => Random::new(self.seed).fork(tick.0),
        };
    }

    /// What the entity `id` draws in the current tick.
    #[inline]
    pub fn of_entity(&self, id: EntityId) -> Random {
        self.of_tick.fork(id.0)
    }

    /// The id of the `count`th spawn of `parent`.
    pub fn spawn_id(&self, parent: EntityId, count: u64) -> EntityId {
        match self.key {
            Some(key) => EntityId(key.hash(Purpose::Spawn, parent.0, count)),
            None => parent.child(count),
        }
    }

    /// The id of the entity that has `key`. Players may choose keys, so they must not be able to make two collide.
    pub fn key_id<K: Data>(&self, key: &K) -> EntityId {
        struct Sink(SipHasher13);

        impl BitSink for Sink {
            fn put(&mut self, value: u64, bits: u32) {
                self.0.write(&value.to_le_bytes());
                self.0.write_u8(bits as u8);
            }
        }

        let secret = self.key.unwrap_or(WorldKey::from_seed(self.seed));
        let [low, high] = [0, 1].map(|half| secret.hash(Purpose::Key, half, 0));
        let mut sink = Sink(SipHasher13::new_with_keys(low, high));
        key.pack(&mut sink);
        EntityId::keyed(sink.0.finish())
    }

    /// What shuffles the effects that reach one entity after `tick`.
    pub fn effect_order(&self, tick: Tick) -> u64 {
        self.key.map_or(!tick.0, |key| key.hash(Purpose::EffectOrder, tick.0, 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results(key: u128) -> [u64; 4] {
        let mut randomness = Randomness::new(1, Some(WorldKey::from_bytes(key.to_le_bytes())));
        randomness.begin_tick(Tick(5));
        let mut random = randomness.of_entity(EntityId(7));
        [
            random.bits(),
            random.bits(),
            randomness.spawn_id(EntityId(7), 3).0,
            randomness.effect_order(Tick(5)),
        ]
    }

    #[test]
    fn draws_ids_and_the_order_of_effects_each_depend_on_all_128_bits_of_the_key() {
        for bit in 0..128 {
            assert!(results(0).iter().zip(results(1 << bit)).all(|(&old, new)| old != new), "bit {bit}");
        }
    }

    #[test]
    fn the_keyed_generator_gives_what_stored_worlds_were_run_with() {
        assert_eq!(
            results(0x0f0e_0d0c_0b0a_0908_0706_0504_0302_0100),
            [0x481e_d282_6cf7_60d4, 0xfa13_331c_dbc5_97be, 0xd9e1_f2c0_5220_d0a5, 0x6280_9eef_0463_68b7]
        );
    }
}
