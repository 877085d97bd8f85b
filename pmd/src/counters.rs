//! What a port has carried, and what it has dropped and why.

use std::ops::AddAssign;

macro_rules! drop_reasons {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// Why a port dropped a packet.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum DropReason {
            $($(#[$doc])* $variant,)*
        }

        impl DropReason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in summaries and metrics.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

drop_reasons! {
    /// A frame is shorter than its headers say.
    Truncated = "truncated",
    /// A header contradicts itself, or names a source that nobody can have.
    Malformed = "malformed",
    /// An IPv4, UDP or ICMP checksum is wrong.
    BadChecksum = "bad_checksum",
    /// An IP fragment.
    Fragmented = "fragmented",
    /// A frame that spans several mbufs.
    MultiSegment = "multi_segment",
    /// Not UDP, ping or a neighbour's question, in our version of IP.
    UnsupportedProtocol = "unsupported_protocol",
    /// On another VLAN, or on none when we have one.
    WrongVlan = "wrong_vlan",
    /// Another station says that it has our IP address.
    AddressConflict = "address_conflict",
    /// For another Ethernet address.
    WrongMac = "wrong_mac",
    /// For another IP address.
    WrongAddress = "wrong_address",
    /// For a UDP port that is not ours.
    WrongPort = "wrong_port",
    /// A payload over [`MAX_PAYLOAD`](crate::MAX_PAYLOAD), or longer than its buffer.
    Oversized = "oversized",
    /// No buffer was free to send in.
    PoolEmpty = "pool_empty",
    /// The device or the socket's send buffer had no room.
    TxFull = "tx_full",
    /// The device's driver refused to send it.
    TxRefused = "tx_refused",
    /// The ring to the worker that holds a transmit queue had no room.
    RelayFull = "relay_full",
    /// The port has no such endpoint, no next hop, or no way to that kind of address.
    NoRoute = "no_route",
    /// It came while the port was waiting for its next hop's MAC.
    Resolving = "resolving",
    /// The kernel refused to send a datagram.
    SendError = "send_error",
    /// The kernel reported an error in place of a datagram.
    ReceiveError = "receive_error",
    /// The kernel dropped it, usually because the socket's receive buffer was full.
    KernelOverflow = "kernel_overflow",
    /// [`Impaired`](crate::Impaired) lost it on purpose.
    InjectedLoss = "injected_loss",
    /// [`Impaired`](crate::Impaired) already held as many packets as it may.
    DelayQueueFull = "delay_queue_full",
}

/// A port's totals. Packets are UDP datagrams, and bytes are their payloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortCounters {
    /// Datagrams handed to the caller.
    pub rx_packets: u64,
    /// Their bytes.
    pub rx_bytes: u64,
    /// Datagrams that the device or kernel accepted.
    pub tx_packets: u64,
    /// Their bytes.
    pub tx_bytes: u64,
    /// ARP requests, neighbour solicitations and multicast queries answered.
    pub arp_replies: u64,
    /// Pings answered.
    pub ping_replies: u64,
    dropped: [u64; DropReason::ALL.len()],
}

impl PortCounters {
    /// Every reason's name and count, zeros included, always in the same order.
    pub fn drops(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        DropReason::ALL.iter().map(|reason| reason.name()).zip(self.dropped)
    }

    /// The packets dropped for `reason`.
    pub fn dropped(&self, reason: DropReason) -> u64 {
        self.dropped[reason as usize]
    }

    /// The packets dropped for any reason.
    pub fn total_dropped(&self) -> u64 {
        self.dropped.iter().sum()
    }

    #[inline]
    pub(crate) fn count_drops(&mut self, reason: DropReason, packets: usize) {
        self.dropped[reason as usize] += packets as u64;
    }

    #[inline]
    pub(crate) fn count_drop(&mut self, reason: DropReason) {
        self.count_drops(reason, 1);
    }

    #[inline]
    pub(crate) fn count_received(&mut self, bytes: usize) {
        self.rx_packets += 1;
        self.rx_bytes += bytes as u64;
    }

    #[inline]
    pub(crate) fn count_sent(&mut self, bytes: usize) {
        self.tx_packets += 1;
        self.tx_bytes += bytes as u64;
    }
}

impl AddAssign for PortCounters {
    fn add_assign(&mut self, other: Self) {
        let Self { rx_packets, rx_bytes, tx_packets, tx_bytes, arp_replies, ping_replies, dropped } = other;
        self.rx_packets += rx_packets;
        self.rx_bytes += rx_bytes;
        self.tx_packets += tx_packets;
        self.tx_bytes += tx_bytes;
        self.arp_replies += arp_replies;
        self.ping_replies += ping_replies;
        self.dropped.iter_mut().zip(dropped).for_each(|(total, more)| *total += more);
    }
}

impl std::iter::Sum for PortCounters {
    fn sum<I: Iterator<Item = Self>>(ports: I) -> Self {
        let mut total = Self::default();
        ports.for_each(|counters| total += counters);
        total
    }
}
