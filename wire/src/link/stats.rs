//! What a link has measured.

use std::time::Duration;

/// A link's measurements and totals. Bytes are whole UDP payloads, encryption included.
///
/// Only data packets are acknowledged or lost. One whose body the peer chose not to acknowledge
/// counts as lost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LinkStats {
    /// The smoothed round trip, less the time that the peer held each acknowledgement.
    pub ping: Duration,
    /// The least sample of the last five to ten seconds. `ping` exceeds it by the time spent in queues.
    pub min_ping: Duration,
    /// The newest sample.
    pub latest_ping: Duration,
    /// The smoothed deviation of samples from `ping`.
    pub jitter: Duration,
    /// How many samples there have been. Until the first, the four times above are zero.
    pub ping_samples: u64,
    /// The share of our recent data packets that were lost, from 0 to 1, over about 32 of them.
    pub loss: f32,
    /// Bytes of data packets that are neither acknowledged nor lost yet.
    pub bytes_in_flight: u64,
    /// Packets of every type that we wrote.
    pub packets_sent: u64,
    /// Their bytes.
    pub bytes_sent: u64,
    /// Data packets that the peer acknowledged.
    pub packets_acked: u64,
    /// Their bytes.
    pub bytes_acked: u64,
    /// Data packets judged lost. It falls again if one is acknowledged after all.
    pub packets_lost: u64,
    /// Their bytes.
    pub bytes_lost: u64,
    /// Authentic packets of every type that arrived, duplicates apart.
    pub packets_received: u64,
    /// Their bytes.
    pub bytes_received: u64,
    /// Acknowledgements that were forgotten before [`Link::poll_acked`](crate::Link::poll_acked) took them.
    pub acks_unpolled: u64,
}

/// What a link's message queues have had to repeat or drop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MessageStats {
    /// Reliable bytes that were sent again.
    pub bytes_resent: u64,
    /// Unreliable messages of ours that found the queue full or waited too long.
    pub unreliable_unsent: u64,
    /// Unreliable messages of the peer's that found the queue full or were over the size limit.
    pub unreliable_discarded: u64,
    /// Reliable messages of the peer's that were skipped for being over the size limit.
    pub reliable_oversized: u64,
}
