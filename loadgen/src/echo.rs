//! The bare loop: every datagram goes back to its sender, in the buffer that it came in.

use std::time::Duration;

use tickmesh_pmd::{BURST, Packet, Port, Received};

/// A port that reflects whatever it is sent.
pub struct Echo<P: Port> {
    port: P,
    burst: Vec<Received<P::Packet>>,
    first_and_last: Option<(Duration, Duration)>,
}

impl<P: Port> Echo<P> {
    /// Reflects on `port`.
    pub fn new(port: P) -> Self {
        Self { port, burst: Vec::with_capacity(BURST), first_and_last: None }
    }

    /// Reflects one burst, and returns whether there was any work.
    pub fn poll(&mut self, now: Duration) -> bool {
        let worked = self.port.receive(now, &mut self.burst);
        if !self.burst.is_empty() {
            self.first_and_last.get_or_insert((now, now)).1 = now;
        }
        for Received { flow, packet } in self.burst.drain(..) {
            let length = packet.payload().len();
            self.port.send(now, packet, length, &flow);
        }
        self.port.flush(now);
        worked
    }

    /// When the first datagram came, and the latest.
    pub fn first_and_last(&self) -> Option<(Duration, Duration)> {
        self.first_and_last
    }

    /// The port, to wait on or to read the counters of.
    pub fn port(&mut self) -> &mut P {
        &mut self.port
    }
}
