//! From a flow to a receive queue.

use std::net::SocketAddr;

use crate::Toeplitz;

/// The table's size where no device dictates one. It shares flows among 16 queues or fewer within 4%.
const DEFAULT_TABLE_SIZE: usize = 512;

/// All of a NIC's receive-side scaling: the default key, and a redirection table that a flow's hash indexes.
#[derive(Clone)]
pub struct Steering {
    toeplitz: Toeplitz,
    table: Box<[u16]>,
}

impl Steering {
    /// With a table of `size` entries that names `queues` queues in turn.
    ///
    /// # Panics
    /// If either is zero.
    pub fn round_robin(size: usize, queues: u16) -> Self {
        assert!(size > 0 && queues > 0, "a redirection table needs an entry and a queue");
        Self { toeplitz: Toeplitz::default(), table: (0..queues).cycle().take(size).collect() }
    }

    /// Spreads flows evenly over `queues` queues.
    ///
    /// # Panics
    /// If `queues` is not 1 to 65,535.
    pub fn even(queues: usize) -> Self {
        let size = DEFAULT_TABLE_SIZE.max(queues.next_power_of_two());
        Self::round_robin(size, u16::try_from(queues).expect("at most 65,535 queues"))
    }

    /// The queue on which a datagram from `source` to `destination` arrives. The hash's low bits index the table,
    /// whose size on hardware is a power of two.
    #[inline]
    pub fn queue(&self, source: SocketAddr, destination: SocketAddr) -> usize {
        self.table[self.toeplitz.hash_flow(source, destination) as usize % self.table.len()].into()
    }

    /// The redirection table, to program a device with.
    pub fn table(&self) -> &[u16] {
        &self.table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_low_bits_of_the_hash_index_the_table() {
        let steering = Steering::round_robin(8, 3);
        assert_eq!(steering.table(), [0, 1, 2, 0, 1, 2, 0, 1]);
        let server = SocketAddr::from(([198, 18, 0, 1], 40_000));
        for port in 10_000..10_100 {
            let client = SocketAddr::from(([198, 18, 0, 2], port));
            let low_bits = Toeplitz::default().hash_flow(client, server) as usize & 7;
            assert_eq!(steering.queue(client, server), low_bits % 3);
        }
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
