//! The connection state machine of every client: handshake, hello, data, and the ways in which it ends.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_wire::{ConnectToken, Connector, FarewellReason, Hello, Incoming, Link};

use crate::{Ended, Status};

/// A disconnect is not acknowledged, so it is sent this many times.
pub const DISCONNECTS: u8 = 3;
/// A server's disconnect may overtake the farewell that gives its reason, so the client waits this long for that.
const FAREWELL_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Connection {
    /// The handshake, while it lasts.
    connector: Option<Box<Connector>>,
    /// The result of the handshake.
    pub link: Option<Link>,
    said_hello: bool,
    /// When the server's disconnect came.
    disconnected_at: Option<Duration>,
    pub ended: Option<Ended>,
    disconnects_left: u8,
}

impl Connection {
    pub fn new(token: ConnectToken, seed: [u8; 32], now: Duration) -> Self {
        Self { connector: Some(Box::new(Connector::new(token, seed, now))), ..Self::default() }
    }

    /// Gives a datagram to the handshake, or decrypts it and returns its contents. Counts a bad one in `rejected`.
    #[inline]
    pub fn handle_datagram<'a>(
        &mut self,
        now: Duration,
        from: SocketAddr,
        datagram: &'a mut [u8],
        rejected: &mut u64,
    ) -> Option<Incoming<'a>> {
        if self.ended.is_some() {
            return None;
        }
        if let Some(link) = &mut self.link {
            return link.handle_datagram(now, from, datagram).inspect_err(|_| *rejected += 1).ok();
        }
        match self.connector.as_mut()?.handle_datagram(now, from, datagram) {
            Ok(Some(link)) => (self.link, self.connector) = (Some(link), None),
            Ok(None) => {}
            Err(_) => *rejected += 1,
        }
        None
    }

    /// Acts on a farewell or a disconnect from the server, and ignores any other packet.
    pub fn handle_close(&mut self, now: Duration, incoming: Incoming) {
        match incoming {
            Incoming::Farewell { reason, text } => {
                self.ended = Some(Ended::Farewell { reason, text: text.to_owned() });
            }
            Incoming::Disconnect => _ = self.disconnected_at.get_or_insert(now),
            _ => {}
        }
    }

    /// Ends a connection on which the client has sent nothing for the token's timeout. The server has sent a
    /// farewell for that, but a socket that nobody read had no room for it.
    #[inline]
    pub fn end_if_silent(&mut self, now: Duration) {
        if self.link.as_ref().is_some_and(|link| link.fell_silent(now)) {
            self.leave(Ended::Farewell { reason: FarewellReason::ClientSilent, text: String::new() });
        }
    }

    /// Writes the next datagram that is due. `write_data` is asked for one only while the connection is open.
    /// A client that `is_migrating` expects another node to take over, so a timeout does not end its connection.
    #[inline]
    pub fn poll_transmit(
        &mut self,
        now: Duration,
        out: &mut [u8],
        is_migrating: bool,
        hello: impl FnOnce() -> Hello,
        write_data: impl FnOnce(&mut Link, &mut [u8]) -> Option<usize>,
    ) -> Option<(SocketAddr, usize)> {
        self.end_if_silent(now);
        let Some(link) = &mut self.link else { return self.poll_handshake(now, out) };
        let length = if self.ended.is_some() {
            self.disconnects_left = self.disconnects_left.checked_sub(1)?;
            link.write_disconnect(now, out)
        } else if let Some(at) = self.disconnected_at {
            self.ended = (now >= at + FAREWELL_WAIT).then_some(Ended::Disconnected);
            return None;
        } else if link.timed_out(now) {
            self.ended = (!is_migrating).then_some(Ended::TimedOut);
            return None;
        } else if !self.said_hello {
            self.said_hello = true;
            link.write_hello(now, out, &hello())
        } else {
            write_data(link, out).or_else(|| link.write_control(now, out))?
        };
        Some((link.remote(), length))
    }

    fn poll_handshake(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        if self.ended.is_some() {
            return self.connector.take()?.abandon(out);
        }
        let connector = self.connector.as_mut()?;
        let datagram = connector.poll_transmit(now, out);
        if let Some(error) = connector.error() {
            (self.ended, self.connector) = (Some(Ended::Handshake(error)), None);
        }
        datagram
    }

    /// Ends the connection from the client's side, unless it has ended already.
    pub fn leave(&mut self, why: Ended) {
        if self.ended.is_none() {
            (self.ended, self.disconnects_left) = (Some(why), DISCONNECTS);
        }
    }

    #[inline]
    pub fn status(&self, is_playing: bool) -> Status {
        match &self.ended {
            Some(ended) => Status::Ended(ended.clone()),
            None if is_playing => Status::Playing,
            None => Status::Connecting,
        }
    }
}
