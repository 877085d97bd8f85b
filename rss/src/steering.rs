//! From a flow to a receive queue.

use std::net::SocketAddr;

use crate::Toeplitz;

/// The table that a NIC indexes with a flow's hash to choose its queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RedirectionTable {
    entries: Box<[u16]>,
}

impl RedirectionTable {
    /// The size used where no device dictates one. It shares flows among 16 queues or fewer within 4%.
    pub const DEFAULT_SIZE: usize = 512;

    /// A table of `size` entries that names `queues` queues in turn.
    ///
    /// # Panics
    /// If either is zero.
    pub fn round_robin(size: usize, queues: u16) -> Self {
        assert!(size > 0 && queues > 0, "a redirection table needs an entry and a queue");
        Self { entries: (0..queues).cycle().take(size).collect() }
    }

    /// The queue for `hash`: its low bits index the table, whose size on hardware is a power of two.
    #[inline]
    pub fn queue(&self, hash: u32) -> usize {
        usize::from(self.entries[hash as usize % self.entries.len()])
    }

    /// The entries, to program a device with.
    pub fn entries(&self) -> &[u16] {
        &self.entries
    }
}

/// A key and a redirection table: all of a NIC's receive-side scaling.
#[derive(Clone, Debug)]
pub struct Steering {
    toeplitz: Toeplitz,
    table: RedirectionTable,
}

impl Steering {
    /// Predicts a device that was given `key` and `table`.
    pub fn new(key: &[u8], table: RedirectionTable) -> Self {
        Self { toeplitz: Toeplitz::new(key), table }
    }

    /// Spreads flows evenly over `queues` queues under the default key.
    ///
    /// # Panics
    /// If `queues` is not 1 to 65,535.
    pub fn even(queues: usize) -> Self {
        let queues = u16::try_from(queues).expect("at most 65,535 queues");
        let size = RedirectionTable::DEFAULT_SIZE.max(usize::from(queues).next_power_of_two());
        Self { toeplitz: Toeplitz::default(), table: RedirectionTable::round_robin(size, queues) }
    }

    /// The queue on which a datagram from `source` to `destination` arrives.
    #[inline]
    pub fn queue(&self, source: SocketAddr, destination: SocketAddr) -> usize {
        self.table.queue(self.toeplitz.hash_flow(source, destination))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_low_bits_of_the_hash_index_the_table() {
        let table = RedirectionTable::round_robin(8, 3);
        assert_eq!(table.entries(), [0, 1, 2, 0, 1, 2, 0, 1]);
        assert_eq!(table.queue(0xffff_ff05), 2);
    }

    #[test]
    fn consecutive_source_ports_spread_evenly() {
        let server = SocketAddr::from(([198, 18, 0, 1], 40_000));
        for queues in [1, 2, 7, 16] {
            let steering = Steering::even(queues);
            let mut flows = vec![0usize; queues];
            for port in 10_000..20_000 {
                flows[steering.queue(([198, 18, 0, 2], port).into(), server)] += 1;
            }
            let fair = 10_000 / queues;
            assert!(flows.iter().all(|count| count.abs_diff(fair) < fair / 10), "{flows:?}");
        }
    }
}
