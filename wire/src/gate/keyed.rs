//! Hash maps for keys that clients choose, keyed from the gate's seed rather than by the system.

use std::collections::HashMap;
use std::hash::BuildHasher;

use siphasher::sip::SipHasher13;

use crate::netcode::crypto::Random;

pub(super) type KeyedMap<K, V> = HashMap<K, V, Keyed>;

pub(super) struct Keyed(SipHasher13);

impl BuildHasher for Keyed {
    type Hasher = SipHasher13;

    fn build_hasher(&self) -> SipHasher13 {
        self.0
    }
}

/// Reserves the whole capacity, so that a rush of joins does not stall a tick by growing the table.
pub(super) fn keyed_map<K, V>(capacity: usize, random: &mut Random) -> KeyedMap<K, V> {
    HashMap::with_capacity_and_hasher(capacity, Keyed(SipHasher13::new_with_key(&random.bytes())))
}
