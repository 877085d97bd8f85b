//! Sending and receiving on any port.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use tickmesh_pmd::{BURST, Flow, Packet, Port, PortCounters};

pub const SERVER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(198, 18, 0, 1), 40_000));
pub const CLIENTS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(198, 18, 0, 2), 1024));
pub const START: Duration = Duration::ZERO;

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Queues `payload`, unless the pool is empty.
pub fn send(port: &mut impl Port, now: Duration, flow: &Flow, payload: &[u8]) {
    if let Some(mut packet) = port.allocate() {
        packet.payload_mut()[..payload.len()].copy_from_slice(payload);
        port.send(now, packet, payload.len(), flow);
    }
}

/// All that the port has at `now`.
pub fn drain(port: &mut impl Port, now: Duration) -> Vec<(Flow, Vec<u8>)> {
    let (mut all, mut burst) = (Vec::new(), Vec::new());
    while port.receive(now, &mut burst) {
        assert!(burst.len() <= BURST);
        all.extend(burst.drain(..).map(|received| (received.flow, received.packet.payload().to_vec())));
    }
    all
}

/// Repeats `step` until it returns true. The bound only keeps a failure from hanging.
pub fn until(what: &str, mut step: impl FnMut() -> bool) {
    for _ in 0..30_000 {
        if step() {
            return;
        }
        std::thread::sleep(ms(1));
    }
    panic!("gave up waiting for {what}");
}

/// The next `count` datagrams from a port that the kernel feeds.
pub fn collect(port: &mut impl Port, count: usize) -> Vec<(Flow, Vec<u8>)> {
    let mut all = Vec::new();
    until("datagrams", || {
        all.extend(drain(port, START));
        all.len() >= count
    });
    all
}

/// Sends all that has arrived back, in the buffers that it came in.
pub fn echo(port: &mut impl Port, now: Duration) {
    let mut burst = Vec::new();
    while port.receive(now, &mut burst) {
        for received in burst.drain(..) {
            let length = received.packet.payload().len();
            port.send(now, received.packet, length, &received.flow);
        }
    }
    port.flush(now);
}

/// The reasons that have a count.
pub fn drops(counters: PortCounters) -> Vec<(&'static str, u64)> {
    counters.drops().filter(|&(_, count)| count > 0).collect()
}
