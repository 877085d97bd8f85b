//! From a client's address to its index, and from its index to the worker that owns its session.
//!
//! ```text
//! bucket, one cache line:  | entry × 7 | entries that passed this bucket because it was full |
//! entry, one word:         | high bits of the address's keyed hash | client + 1 |      0 is free
//! ```
//!
//! An entry is published and withdrawn by one atomic store and never moves, so a reader cannot see half
//! of one or miss one that stays, and nothing waits to be reclaimed. A search goes on to the next bucket
//! only while some live entry has passed this one; removal takes that count back, so there are no tombstones.

use std::hash::Hasher;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use siphasher::sip::SipHasher13;

const BUCKET_ENTRIES: usize = 7;
const FREE: u64 = 0;
const NO_OWNER: u32 = u32::MAX;
/// Leaves at least 39 bits of fingerprint, which include all the bits that choose the bucket.
const MOST_CLIENTS: usize = 1 << 24;

#[derive(Default)]
#[repr(align(64))]
struct Bucket {
    entries: [AtomicU64; BUCKET_ENTRIES],
    passed: AtomicU64,
}

/// Where a search found its fingerprint.
struct Found<'a> {
    slot: &'a AtomicU64,
    client: u32,
    buckets_passed: usize,
}

/// Every entry is taken, which needs more than two addresses for each client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the address table is full")]
pub struct TableFull;

/// The table that every worker consults for every packet, without a lock.
///
/// Only one thread at a time may call [`insert`](Self::insert) and [`remove`](Self::remove); any thread
/// may call the rest. Nothing allocates after [`new`](Self::new).
pub struct AddressTable {
    buckets: Box<[Bucket]>,
    owners: Box<[AtomicU32]>,
    hasher: SipHasher13,
    client_mask: u64,
}

impl AddressTable {
    /// A table for clients `0..max_clients`, with room for two addresses each.
    /// Keep `key` secret: clients choose their addresses, and with it could fill one bucket.
    ///
    /// # Panics
    /// If `max_clients` is over 2²⁴.
    pub fn new(max_clients: usize, key: [u8; 16]) -> Self {
        assert!(max_clients <= MOST_CLIENTS, "at most {MOST_CLIENTS} clients");
        let buckets = (2 * max_clients).div_ceil(BUCKET_ENTRIES).next_power_of_two();
        Self {
            buckets: (0..buckets).map(|_| Bucket::default()).collect(),
            owners: (0..max_clients).map(|_| AtomicU32::new(NO_OWNER)).collect(),
            hasher: SipHasher13::new_with_key(&key),
            client_mask: (max_clients as u64 + 1).next_power_of_two() - 1,
        }
    }

    /// The client at `address`. Only a fingerprint is compared, so the caller checks the full address.
    #[inline]
    pub fn lookup(&self, address: SocketAddr) -> Option<u32> {
        self.find(self.fingerprint(address)).map(|found| found.client)
    }

    /// Looks up a burst of at most 64 addresses, calling `found` for each in turn. Their cache misses overlap.
    #[inline]
    pub fn lookup_burst(
        &self,
        addresses: impl Iterator<Item = SocketAddr>,
        mut found: impl FnMut(Option<u32>),
    ) {
        let (mut fingerprints, mut count) = ([0; 64], 0);
        for (fingerprint, address) in fingerprints.iter_mut().zip(addresses) {
            *fingerprint = self.fingerprint(address);
            count += 1;
        }
        for bucket in fingerprints[..count].iter().filter_map(|&fingerprint| self.probe(fingerprint).next()) {
            std::hint::black_box(bucket.passed.load(Relaxed));
        }
        for &fingerprint in &fingerprints[..count] {
            found(self.find(fingerprint).map(|found| found.client));
        }
    }

    /// Makes `address` name `client`, in place of any client that it named.
    ///
    /// # Errors
    /// [`TableFull`], with nothing changed.
    ///
    /// # Panics
    /// If `client` is not below `max_clients`.
    pub fn insert(&self, address: SocketAddr, client: u32) -> Result<(), TableFull> {
        assert!((client as usize) < self.owners.len(), "client {client} is out of range");
        let fingerprint = self.fingerprint(address);
        let slot = match self.find(fingerprint) {
            Some(found) => found.slot,
            None => self.claim_slot(fingerprint)?,
        };
        slot.store(fingerprint | (u64::from(client) + 1), Release);
        Ok(())
    }

    /// Forgets `address`, unless it has since been given to another client.
    pub fn remove(&self, address: SocketAddr, client: u32) {
        let fingerprint = self.fingerprint(address);
        let Some(found) = self.find(fingerprint) else { return };
        if found.client == client {
            found.slot.store(FREE, Release);
            for bucket in self.probe(fingerprint).take(found.buckets_passed) {
                bucket.passed.fetch_sub(1, Relaxed);
            }
        }
    }

    /// The worker that owns `client`'s session. A stale answer costs the packet one more hop.
    #[inline]
    pub fn owner(&self, client: u32) -> Option<usize> {
        let worker = self.owners.get(client as usize)?.load(Acquire);
        (worker != NO_OWNER).then_some(worker as usize)
    }

    /// Names the worker that owns `client`'s session. Whoever reads it also sees the caller's earlier writes.
    ///
    /// # Panics
    /// If `client` is not below `max_clients`.
    #[inline]
    pub fn set_owner(&self, client: u32, worker: Option<usize>) {
        self.owners[client as usize].store(worker.map_or(NO_OWNER, |worker| worker as u32), Release);
    }

    #[inline]
    fn fingerprint(&self, address: SocketAddr) -> u64 {
        let mut hasher = self.hasher;
        match address.ip() {
            IpAddr::V4(ip) => {
                let word = u64::from(ip.to_bits()) << 16 | u64::from(address.port());
                // Six bytes share SipHash's final block with the length, which saves a round.
                hasher.write(&word.to_le_bytes()[..6]);
            }
            IpAddr::V6(ip) => {
                hasher.write(&ip.octets());
                hasher.write(&address.port().to_le_bytes());
            }
        }
        hasher.finish() & !self.client_mask
    }

    /// Every bucket once, starting at the fingerprint's own.
    #[inline]
    fn probe(&self, fingerprint: u64) -> impl Iterator<Item = &Bucket> {
        let count = self.buckets.len();
        let home = (((fingerprint >> 32) * count as u64) >> 32) as usize;
        (home..home + count).map(move |index| &self.buckets[index & (count - 1)])
    }

    #[inline]
    fn find(&self, fingerprint: u64) -> Option<Found<'_>> {
        for (buckets_passed, bucket) in self.probe(fingerprint).enumerate() {
            for slot in &bucket.entries {
                let entry = slot.load(Acquire);
                if entry & !self.client_mask == fingerprint && entry != FREE {
                    return Some(Found {
                        slot,
                        client: (entry & self.client_mask) as u32 - 1,
                        buckets_passed,
                    });
                }
            }
            if bucket.passed.load(Relaxed) == 0 {
                break;
            }
        }
        None
    }

    /// The nearest free slot, with the full buckets before it marked as passed.
    fn claim_slot(&self, fingerprint: u64) -> Result<&AtomicU64, TableFull> {
        let (buckets_passed, slot) = self
            .probe(fingerprint)
            .enumerate()
            .find_map(|(n, bucket)| Some((n, bucket.entries.iter().find(|slot| slot.load(Relaxed) == FREE)?)))
            .ok_or(TableFull)?;
        for bucket in self.probe(fingerprint).take(buckets_passed) {
            bucket.passed.fetch_add(1, Relaxed);
        }
        Ok(slot)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::atomic::AtomicBool;
    use std::thread;

    use proptest::prelude::*;

    use super::*;

    fn address(n: u32) -> SocketAddr {
        match n % 3 {
            0 => ([0x2001, 0xdb8, 0, 0, 0, 0, 0, (n >> 16) as u16], n as u16).into(),
            _ => ([198, 18, 0, (n >> 16) as u8], n as u16).into(),
        }
    }

    proptest! {
        /// 64 addresses compete for 28 entries, so searches wrap around and the table fills.
        #[test]
        fn behaves_as_a_map(key: [u8; 16], steps in prop::collection::vec((0..3, 0..64u32, 0..2u32), 0..400)) {
            let table = AddressTable::new(14, key);
            let mut model = HashMap::new();
            for (action, n, client) in steps {
                if action == 0 {
                    table.remove(address(n), client);
                    model.retain(|&other, &mut owner| (other, owner) != (n, client));
                } else if model.len() < 28 || model.contains_key(&n) {
                    prop_assert_eq!(table.insert(address(n), client), Ok(()));
                    model.insert(n, client);
                } else {
                    prop_assert_eq!(table.insert(address(n), client), Err(TableFull));
                }
                for n in 0..64 {
                    prop_assert_eq!(table.lookup(address(n)), model.get(&n).copied());
                }
            }
        }
    }

    #[test]
    fn churn_leaves_searches_short_and_nothing_behind() {
        let clients = 3_584;
        let table = AddressTable::new(clients as usize, [1; 16]);
        for n in 0..100 * clients {
            if n >= clients {
                table.remove(address(n - clients), n % clients);
            }
            table.insert(address(n), n % clients).unwrap();
        }
        let live = 99 * clients..100 * clients;
        let passed = |n| table.find(table.fingerprint(address(n))).unwrap().buckets_passed;
        assert!(live.clone().map(passed).sum::<usize>() < clients as usize / 5);
        live.for_each(|n| table.remove(address(n), n % clients));
        assert!(table.buckets.iter().all(|bucket| bucket.passed.load(Relaxed) == 0));
    }

    #[test]
    fn readers_never_miss_a_resident_or_see_a_wrong_client_while_the_writer_churns() {
        let table = AddressTable::new(56, [2; 16]);
        // Residents go in last, so that many sit beyond buckets that the churn then empties and refills.
        for n in (0..100).rev() {
            table.insert(address(n), n % 56).unwrap();
        }
        let done = AtomicBool::new(false);
        let read = || {
            loop {
                for n in 0..200 {
                    match table.lookup(address(n)) {
                        Some(client) => assert_eq!(client, n % 56),
                        None => assert!(n >= 20, "resident {n} went missing"),
                    }
                }
                if done.load(Relaxed) {
                    break;
                }
            }
        };
        thread::scope(|scope| {
            scope.spawn(read);
            scope.spawn(read);
            let writer = scope.spawn(|| {
                for step in 0..300_000 {
                    let (leaving, joining) = (20 + step % 180, 20 + (step + 80) % 180);
                    table.remove(address(leaving), leaving % 56);
                    table.insert(address(joining), joining % 56).unwrap();
                }
            });
            let outcome = writer.join();
            done.store(true, Relaxed);
            outcome.unwrap();
        });
    }

    #[test]
    fn an_owner_is_set_and_cleared() {
        let table = AddressTable::new(2, [0; 16]);
        table.set_owner(1, Some(0));
        assert_eq!([0, 1, 2].map(|client| table.owner(client)), [None, Some(0), None]);
        table.set_owner(1, None);
        assert_eq!(table.owner(1), None);
    }
}
