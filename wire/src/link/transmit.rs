//! A datagram's way out. Everything is written straight into the caller's buffer and sealed there.
//!
//! ```text
//! data payload   header (see `acks`), message frames (see `messages::frame`), the application's body
//! keep-alive     client index u32, max clients u32
//! ```

use std::time::Duration;

use super::acks::{HAS_MESSAGES, MAX_HEADER_BYTES};
use super::greeting::{self, MAX_WELCOME_BYTES, WELCOME};
use super::{Link, Role};
use crate::cursor::Writer;
use crate::netcode::REPEAT_INTERVAL;
use crate::netcode::packet::{Cipher, Kind, MAX_DATAGRAM_BYTES, MAX_PAYLOAD_BYTES, REBIND_PADDING_BYTES};
use crate::{FarewellReason, Hello, Sequence};

/// The most that a data packet spends on anything but messages and the body. The usual cost is 23
/// bytes: the prefix, a two-byte sequence, a four-byte header and the tag.
pub const MAX_DATA_OVERHEAD_BYTES: usize = MAX_DATAGRAM_BYTES - MAX_PAYLOAD_BYTES + MAX_HEADER_BYTES;

enum Control {
    KeepAlive,
    Hello(Hello),
    RebindRequest,
    RebindAnswer(u64),
}

impl Link {
    /// Writes a data packet and returns its length, which is at most `out.len()` and at most 1,200.
    ///
    /// It holds acknowledgements, then up to `message_budget` bytes of messages with their framing,
    /// then the body. `body` is given the packet's sequence and all the room that is left, and
    /// returns how much it wrote, which may be nothing.
    ///
    /// # Panics
    /// If `out` is shorter than [`MAX_DATA_OVERHEAD_BYTES`], or `body` reports more than its room.
    pub fn write_data(
        &mut self,
        now: Duration,
        out: &mut [u8],
        message_budget: usize,
        body: impl FnOnce(Sequence, &mut [u8]) -> usize,
    ) -> usize {
        assert!(
            out.len() >= MAX_DATA_OVERHEAD_BYTES,
            "{} bytes may not hold a data packet's header",
            out.len()
        );
        let sequence = self.sent.next_sequence();
        let cipher = Cipher { key: &self.send_key, protocol_id: self.protocol_id };
        let len = cipher.seal_with(Kind::Payload, sequence, &[], out, |payload| {
            let header_len = self.acknowledged.write_header(now, sequence, payload);
            let room = payload.len().min(MAX_PAYLOAD_BYTES);
            let (header, rest) = payload[..room].split_at_mut(header_len);
            let budget = message_budget.min(rest.len());
            let messages_len = self.messages.write(now, &self.sent, &mut rest[..budget]);
            if messages_len > 0 {
                header[0] |= HAS_MESSAGES;
            }
            let room = &mut rest[messages_len..];
            let body_len = body(Sequence(sequence), room);
            assert!(body_len <= room.len(), "a body of {body_len} bytes overran its room");
            header_len + messages_len + body_len
        });
        self.record_sent(now, Kind::Payload, len, true)
    }

    /// Whether a data packet written now would carry messages, or an overdue acknowledgement of some.
    ///
    /// Writing full-sized packets with an unlimited message budget makes it false after at most a
    /// window of 128 KiB and the unreliable queue. Pacing them is up to the caller.
    pub fn has_messages_due(&self, now: Duration) -> bool {
        self.messages.is_due(now, &self.sent)
    }

    /// Whether [`Link::write_control`] has something to write.
    pub fn wants_control(&self, now: Duration) -> bool {
        self.due_control(now).is_some()
    }

    /// Writes one due packet of the link's own: a keep-alive or, on a client, a repeated hello or a
    /// step of a rebind. Call it at least ten times a second until it returns `None`, and on a
    /// server also before each payload to a client that has not been heard from.
    pub fn write_control(&mut self, now: Duration, out: &mut [u8]) -> Option<usize> {
        let control = self.due_control(now)?;
        if let Role::Client(client) = &mut self.role {
            match control {
                Control::RebindRequest => client.seeker.next_request = now + REPEAT_INTERVAL,
                Control::RebindAnswer(_) => client.seeker.cookie_to_return = None,
                Control::KeepAlive | Control::Hello(_) => {}
            }
        }
        let index = self.client_index.0.to_le_bytes();
        Some(match control {
            Control::KeepAlive => {
                let body = [index, self.max_clients.to_le_bytes()];
                self.write_packet(now, Kind::KeepAlive, &[], body.as_flattened(), out)
            }
            Control::Hello(hello) => self.write_hello(now, out, &hello),
            Control::RebindRequest => {
                self.write_packet(now, Kind::RebindRequest, &index, &[0; REBIND_PADDING_BYTES], out)
            }
            Control::RebindAnswer(cookie) => {
                self.write_packet(now, Kind::RebindAnswer, &index, &cookie.to_le_bytes(), out)
            }
        })
    }

    /// Writes a client's hello. [`Link::write_control`] then repeats it at 10 Hz until a welcome or
    /// a farewell arrives.
    pub fn write_hello(&mut self, now: Duration, out: &mut [u8], hello: &Hello) -> usize {
        if let Role::Client(client) = &mut self.role {
            client.hello = Some((*hello, now + REPEAT_INTERVAL));
        }
        self.write_greeting(now, out, |payload| hello.write(payload))
    }

    /// Writes a server's answer to a hello that it accepts.
    ///
    /// # Panics
    /// If `welcome` is longer than [`MAX_WELCOME_BYTES`].
    pub fn write_welcome(&mut self, now: Duration, out: &mut [u8], welcome: &[u8]) -> usize {
        assert!(welcome.len() <= MAX_WELCOME_BYTES, "a welcome of {} bytes is too long", welcome.len());
        self.write_greeting(now, out, |payload| Writer::new(payload).u8(WELCOME).put(welcome).len())
    }

    /// Writes a refusal or a kick, with `text` cut to 512 bytes or to what fits. It is not resent:
    /// write several, and disconnects after them.
    pub fn write_farewell(
        &mut self,
        now: Duration,
        out: &mut [u8],
        reason: FarewellReason,
        text: &str,
    ) -> usize {
        self.write_greeting(now, out, |payload| greeting::write_farewell(reason, text, payload))
    }

    /// Writes a disconnect. It is not resent: write several.
    pub fn write_disconnect(&mut self, now: Duration, out: &mut [u8]) -> usize {
        self.write_packet(now, Kind::Disconnect, &[], &[], out)
    }

    fn due_control(&self, now: Duration) -> Option<Control> {
        if let Role::Client(client) = &self.role {
            if let Some(cookie) = client.seeker.cookie_to_return {
                return Some(Control::RebindAnswer(cookie));
            }
            if let Some((hello, _)) = client.hello.filter(|&(_, repeat_at)| now >= repeat_at) {
                return Some(Control::Hello(hello));
            }
            if client.seeker.wants_request(now, self.last_heard) {
                return Some(Control::RebindRequest);
            }
        }
        (now >= self.next_keep_alive).then_some(Control::KeepAlive)
    }

    fn write_greeting(
        &mut self,
        now: Duration,
        out: &mut [u8],
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> usize {
        let cipher = Cipher { key: &self.send_key, protocol_id: self.protocol_id };
        let len = cipher.seal_with(Kind::Payload, self.sent.next_sequence(), &[], out, fill);
        self.record_sent(now, Kind::Payload, len, false)
    }

    pub(crate) fn write_packet(
        &mut self,
        now: Duration,
        kind: Kind,
        clear: &[u8],
        body: &[u8],
        out: &mut [u8],
    ) -> usize {
        let cipher = Cipher { key: &self.send_key, protocol_id: self.protocol_id };
        let len = cipher.seal(kind, self.sent.next_sequence(), clear, body, out);
        self.record_sent(now, kind, len, false)
    }

    /// Every sealed packet ends here, which is what advances the nonce.
    fn record_sent(&mut self, now: Duration, kind: Kind, len: usize, is_data: bool) -> usize {
        self.sent.push(now, len, is_data);
        self.messages.observe(now);
        match (kind, &self.role) {
            (Kind::Payload, Role::Server { client_heard: false, .. }) => {
                self.next_keep_alive = Duration::ZERO
            }
            (Kind::Payload | Kind::KeepAlive, _) => self.next_keep_alive = now + REPEAT_INTERVAL,
            // Stock peers ignore rebind packets, so those do not stand in for keep-alives.
            _ => {}
        }
        len
    }
}
