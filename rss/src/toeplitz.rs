//! The Toeplitz hash, as NICs compute it for receive-side scaling.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// The 40-byte key that most NICs and drivers ship with.
pub const DEFAULT_KEY: [u8; 40] = [
    0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0,
    0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42,
    0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
];

/// Two IPv6 addresses and two ports.
const LONGEST_INPUT: usize = 36;

/// A Toeplitz hash under one key, at one table look-up per input byte.
///
/// The hash is linear, so anyone can craft collisions: use it to predict a NIC, never to index a table.
#[derive(Clone)]
pub struct Toeplitz {
    /// What each value of each input byte adds to the hash.
    contributions: Box<[[u32; 256]]>,
}

impl Toeplitz {
    /// Prepares the tables for a key of any length. A key too short for the input is padded with zeros.
    pub fn new(key: &[u8]) -> Self {
        let contributions = (0..LONGEST_INPUT).map(|position| {
            let window = (position..position + 5)
                .fold(0u64, |window, index| window << 8 | u64::from(key.get(index).copied().unwrap_or(0)));
            let mut table = [0; 256];
            for value in 1..256usize {
                let lowest_bit = value.trailing_zeros();
                table[value] = table[value & (value - 1)] ^ (window >> (lowest_bit + 1)) as u32;
            }
            table
        });
        Self { contributions: contributions.collect() }
    }

    /// The hash of the addresses alone, which a NIC uses for fragments and unknown protocols.
    #[inline]
    pub fn hash_addresses(&self, source: IpAddr, destination: IpAddr) -> u32 {
        self.addresses(source, destination).0
    }

    /// The hash of a UDP or TCP flow. If only one address is IPv4, it is hashed in its IPv6-mapped form.
    #[inline]
    pub fn hash_flow(&self, source: SocketAddr, destination: SocketAddr) -> u32 {
        let (hash, length) = self.addresses(source.ip(), destination.ip());
        hash ^ self.bytes_at(length, source.port().to_be_bytes())
            ^ self.bytes_at(length + 2, destination.port().to_be_bytes())
    }

    /// The addresses' hash, and how many input bytes they take.
    #[inline]
    fn addresses(&self, source: IpAddr, destination: IpAddr) -> (u32, usize) {
        if let (IpAddr::V4(source), IpAddr::V4(destination)) = (source, destination) {
            return (self.bytes_at(0, source.octets()) ^ self.bytes_at(4, destination.octets()), 8);
        }
        (self.bytes_at(0, widen(source).octets()) ^ self.bytes_at(16, widen(destination).octets()), 32)
    }

    #[inline]
    fn bytes_at<const N: usize>(&self, position: usize, bytes: [u8; N]) -> u32 {
        let tables = &self.contributions[position..position + N];
        tables.iter().zip(bytes).fold(0, |hash, (table, byte)| hash ^ table[usize::from(byte)])
    }
}

impl Default for Toeplitz {
    fn default() -> Self {
        Self::new(&DEFAULT_KEY)
    }
}

fn widen(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The definition: each set input bit adds the 32 key bits that start at its position.
    fn bit_by_bit(key: &[u8], input: &[u8]) -> u32 {
        let bit =
            |bytes: &[u8], n: usize| bytes.get(n / 8).map_or(0, |byte| u32::from(byte >> (7 - n % 8) & 1));
        (0..input.len() * 8)
            .filter(|&n| bit(input, n) == 1)
            .map(|n| (n..n + 32).fold(0, |window, k| window << 1 | bit(key, k)))
            .fold(0, |hash, window| hash ^ window)
    }

    proptest! {
        #[test]
        fn tables_match_the_definition_for_any_key_length(
            key in prop::collection::vec(any::<u8>(), 0..64),
            four: [[u8; 4]; 2],
            six: [[u8; 16]; 2],
            ports: [u16; 2],
        ) {
            let toeplitz = Toeplitz::new(&key);
            let port_bytes = ports.map(u16::to_be_bytes).concat();
            let families = [(four.map(IpAddr::from), four.concat()), (six.map(IpAddr::from), six.concat())];
            for ([source, destination], bytes) in families {
                prop_assert_eq!(toeplitz.hash_addresses(source, destination), bit_by_bit(&key, &bytes));
                prop_assert_eq!(
                    toeplitz.hash_flow((source, ports[0]).into(), (destination, ports[1]).into()),
                    bit_by_bit(&key, &[bytes, port_bytes.clone()].concat())
                );
            }
        }
    }
}
