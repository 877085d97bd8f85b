//! Writing a link's datagrams straight into the port's buffers.

use std::time::Duration;

use tickmesh_pmd::{Flow, Packet, Port};
use tickmesh_wire::{FarewellReason, Link};

/// A goodbye is not acknowledged, so it is said this many times.
const GOODBYES: usize = 2;

/// Sends what `write` puts in a buffer, and returns its length. The port counts an empty pool.
#[inline]
pub fn datagram<P: Port>(
    port: &mut P,
    now: Duration,
    flow: &Flow,
    write: impl FnOnce(&mut [u8]) -> Option<usize>,
) -> Option<usize> {
    let mut packet = port.allocate()?;
    let length = write(packet.payload_mut())?;
    port.send(now, packet, length, flow);
    Some(length)
}

/// Sends a datagram that was written elsewhere.
pub fn copy<P: Port>(port: &mut P, now: Duration, flow: &Flow, bytes: &[u8]) {
    datagram(port, now, flow, |out| {
        out[..bytes.len()].copy_from_slice(bytes);
        Some(bytes.len())
    });
}

/// Sends a keep-alive if one is due.
#[inline]
pub fn control<P: Port>(port: &mut P, now: Duration, link: &mut Link, flow: &Flow) -> usize {
    if !link.wants_control(now) {
        return 0;
    }
    datagram(port, now, flow, |out| link.write_control(now, out)).unwrap_or(0)
}

/// Tells a client why its session is ending, then ends it in the way that any netcode client understands.
pub fn farewell<P: Port>(
    port: &mut P,
    now: Duration,
    link: &mut Link,
    flow: &Flow,
    reason: FarewellReason,
    text: &str,
) {
    control(port, now, link, flow);
    for _ in 0..GOODBYES {
        datagram(port, now, flow, |out| Some(link.write_farewell(now, out, reason, text)));
    }
    for _ in 0..GOODBYES {
        datagram(port, now, flow, |out| Some(link.write_disconnect(now, out)));
    }
}
