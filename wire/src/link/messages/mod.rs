//! Messages, which ride in data packets ahead of the body.

mod frame;
mod inbound;
mod outbound;
mod unreliable;

use std::time::Duration;

use self::frame::{
    Frame, FrameWriter, LONG_UNRELIABLE_HEADER_BYTES, MAX_SEGMENTS_PER_PACKET, PROGRESS_BYTES,
};
use self::inbound::InboundStream;
use self::outbound::OutboundStream;
use self::unreliable::{Inbox, Outbox};
use super::acks::MAX_HEADER_BYTES;
use super::sent::{Fate, SentPackets};
use crate::cursor::Reader;
use crate::netcode::packet::MAX_PAYLOAD_BYTES;
use crate::{MessageStats, Reject};

/// The longest reliable message: 1 MiB.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The longest unreliable message: what a full datagram holds beside the longest header.
pub const MAX_UNRELIABLE_BYTES: usize =
    MAX_PAYLOAD_BYTES - MAX_HEADER_BYTES - PROGRESS_BYTES - LONG_UNRELIABLE_HEADER_BYTES;

/// How far the stream may run ahead of its reader: about 112 full packets, well within one ack window.
const WINDOW_BYTES: u64 = 128 << 10;
/// No new segment is cut while this many are unacknowledged.
const MAX_SEGMENTS: usize = 256;
/// Reserved for each queue, so that occasional small messages never allocate.
const INITIAL_BYTES: usize = 256;
/// A stream's buffer that has grown beyond this is given back once it has drained.
const KEPT_BYTES: usize = 16 << 10;
/// Longer than a 30 Hz interval, so that acknowledgements usually ride on packets sent anyway.
const MAX_ACK_DELAY: Duration = Duration::from_millis(50);
const MAX_UNANSWERED_PACKETS: u8 = 32;

/// What a message is promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Delivery {
    /// It arrives exactly once, in order with the other reliable messages.
    Reliable,
    /// It arrives at most once, in any order, and is dropped if it cannot leave within 250 ms.
    Unreliable,
}

/// Why a message was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// It is over [`MessageLimits::max_message_bytes`] or, if unreliable, [`MAX_UNRELIABLE_BYTES`].
    #[error("the message is over the size limit")]
    TooLarge,
    /// The queue has no room until more has been sent or acknowledged.
    #[error("the message queue is full")]
    Full,
}

/// The limits of one direction of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageLimits {
    /// The longest message, at most [`MAX_MESSAGE_BYTES`], which is the default. A receiver skips
    /// and counts longer ones, and buffers at most this and 128 KiB.
    pub max_message_bytes: usize,
    /// The most reliable backlog that a sender keeps; 2 MiB by default. An empty queue takes any
    /// message that is not too large. A receiver has no use for it.
    pub reliable_queue_bytes: usize,
    /// The most that the unreliable queue holds, with a few bytes for each message; 16 KiB by default.
    pub unreliable_queue_bytes: usize,
}

impl Default for MessageLimits {
    fn default() -> Self {
        Self {
            max_message_bytes: MAX_MESSAGE_BYTES,
            reliable_queue_bytes: 2 << 20,
            unreliable_queue_bytes: 16 << 10,
        }
    }
}

/// The two flags let a link with no messages under way leave the queues out of the cache.
pub(super) struct Messages {
    may_send: bool,
    may_deliver: bool,
    queues: Box<Queues>,
}

struct Queues {
    send_limits: MessageLimits,
    receive_limits: MessageLimits,
    outbound: OutboundStream,
    inbound: InboundStream,
    outbox: Outbox,
    inbox: Inbox,
    progress: Progress,
    /// When the peer's reliable frames must be acknowledged, and how many packets of them have come.
    ack_owed: Option<(Duration, u8)>,
    /// Flips whenever both kinds compete for a packet, so that neither starves the other.
    reliable_first: bool,
}

/// What the peer has been told of its stream.
struct Progress {
    announced_credit: u64,
    /// The packet that last told it and when, until that is acknowledged.
    unconfirmed: Option<(u64, Duration)>,
    /// The peer repeats what we have, as it will when its packets' bodies go unacknowledged.
    peer_is_repeating: bool,
}

impl Progress {
    fn has_news(&self, credit: u64) -> bool {
        self.peer_is_repeating || credit - self.announced_credit >= WINDOW_BYTES / 4
    }

    fn is_due(&self, now: Duration, credit: u64, sent: &SentPackets) -> bool {
        let went_missing =
            |(sequence, at)| sent.fate(sequence) == Fate::Lost || now >= at + sent.ping.resend_after();
        self.has_news(credit) || self.unconfirmed.is_some_and(went_missing)
    }
}

impl Messages {
    pub fn new() -> Self {
        let limits = MessageLimits::default();
        let queues = Queues {
            send_limits: limits,
            receive_limits: limits,
            outbound: OutboundStream::new(),
            inbound: InboundStream::new(limits.max_message_bytes),
            outbox: Outbox::new(),
            inbox: Inbox::new(),
            progress: Progress {
                announced_credit: WINDOW_BYTES,
                unconfirmed: None,
                peer_is_repeating: false,
            },
            ack_owed: None,
            reliable_first: false,
        };
        Self { may_send: false, may_deliver: false, queues: Box::new(queues) }
    }

    pub fn set_limits(&mut self, send: MessageLimits, receive: MessageLimits) {
        self.queues.send_limits = send;
        self.queues.receive_limits = receive;
        self.queues.inbound.max_message_bytes = receive.max_message_bytes.min(MAX_MESSAGE_BYTES);
    }

    pub fn send(&mut self, delivery: Delivery, message: &[u8]) -> Result<(), SendError> {
        let Queues { send_limits: limits, outbound, outbox, .. } = &mut *self.queues;
        let ceiling = if delivery == Delivery::Reliable { MAX_MESSAGE_BYTES } else { MAX_UNRELIABLE_BYTES };
        if message.len() > limits.max_message_bytes.min(ceiling) {
            return Err(SendError::TooLarge);
        }
        self.may_send = true;
        match delivery {
            Delivery::Reliable => outbound.push(message, limits.reliable_queue_bytes),
            Delivery::Unreliable if outbox.push(message, limits.unreliable_queue_bytes) => Ok(()),
            Delivery::Unreliable => Err(SendError::Full),
        }
    }

    pub fn poll(&mut self) -> Option<(Delivery, &[u8])> {
        if !self.may_deliver {
            return None;
        }
        let queues = &mut *self.queues;
        let reliable = queues.inbound.pop();
        self.may_send |= queues.progress.has_news(queues.inbound.credit());
        if let Some(range) = reliable {
            return Some((Delivery::Reliable, queues.inbound.slice(range)));
        }
        let message = queues.inbox.pop();
        self.may_deliver = message.is_some();
        Some((Delivery::Unreliable, message?))
    }

    pub fn reliable_backlog(&self) -> usize {
        if self.may_send { self.queues.outbound.backlog() } else { 0 }
    }

    #[inline]
    pub fn may_deliver(&self) -> bool {
        self.may_deliver
    }

    pub fn stats(&self) -> MessageStats {
        MessageStats {
            bytes_resent: self.queues.outbound.bytes_resent,
            unreliable_unsent: self.queues.outbox.dropped,
            unreliable_discarded: self.queues.inbox.dropped,
            reliable_oversized: self.queues.inbound.oversized,
        }
    }

    /// Tells the unreliable queue the time.
    pub fn observe(&mut self, now: Duration) {
        if self.may_send {
            self.queues.outbox.observe(now);
        }
    }

    pub fn is_due(&self, now: Duration, sent: &SentPackets) -> bool {
        let queues = &*self.queues;
        let is_overdue = |(due, packets)| now >= due || packets >= MAX_UNANSWERED_PACKETS;
        self.may_send
            && (!queues.outbox.is_empty()
                || queues.ack_owed.is_some_and(is_overdue)
                || queues.progress.is_due(now, queues.inbound.credit(), sent)
                || queues.outbound.is_due(now, sent))
    }

    /// Writes frames for the packet about to be sent, and returns their length.
    pub fn write(&mut self, now: Duration, sent: &SentPackets, out: &mut [u8]) -> usize {
        if !self.may_send {
            return 0;
        }
        let Queues { outbound, inbound, outbox, progress, ack_owed, reliable_first, .. } = &mut *self.queues;
        *ack_owed = None;
        outbox.observe(now);
        let mut frames = FrameWriter::new(out);
        let credit = inbound.credit();
        if progress.is_due(now, credit, sent) && frames.progress(inbound.received(), credit) {
            // Only new credit must get through. A peer that misses the rest repeats itself again.
            let must_arrive = credit > progress.announced_credit || progress.unconfirmed.is_some();
            let unconfirmed = must_arrive.then_some((sent.next_sequence(), now));
            *progress = Progress { announced_credit: credit, unconfirmed, peer_is_repeating: false };
        }
        *reliable_first ^= !outbox.is_empty() && outbound.is_due(now, sent);
        if *reliable_first {
            outbound.write(now, sent, &mut frames);
            outbox.write(&mut frames);
        } else {
            outbox.write(&mut frames);
            outbound.write(now, sent, &mut frames);
        }
        self.may_send = outbound.backlog() > 0
            || !outbox.is_empty()
            || progress.unconfirmed.is_some()
            || progress.has_news(credit);
        frames.len()
    }

    /// Takes a packet's frames, all of them or none, and leaves `reader` at the body.
    pub fn receive(&mut self, now: Duration, reader: &mut Reader<'_>) -> Result<(), Reject> {
        self.queues.check(reader.clone())?;
        self.may_deliver = true;
        self.may_send |= self.queues.apply(now, reader)?;
        Ok(())
    }

    /// Catches up with the packets that have just been acknowledged.
    pub fn review(&mut self, sent: &SentPackets) {
        if self.may_send {
            let Queues { outbound, progress, .. } = &mut *self.queues;
            outbound.review(sent);
            progress.unconfirmed.take_if(|(sequence, _)| sent.fate(*sequence) == Fate::Acknowledged);
        }
    }
}

impl Queues {
    fn check(&self, mut reader: Reader<'_>) -> Result<(), Reject> {
        let (received, sent_end) = (self.inbound.received(), self.outbound.sent_end());
        let mut segments = 0;
        frame::for_each(&mut reader, |frame| match frame {
            Frame::Unreliable(_) => Ok(()),
            Frame::Segment { .. } if segments == MAX_SEGMENTS_PER_PACKET => Err(Reject::FlowControl),
            Frame::Segment { offset, bytes } => {
                segments += 1;
                self.inbound.check(offset.near(received)?, bytes.len(), segments - 1)
            }
            Frame::Progress { received, credit } => {
                credit.near(sent_end)?;
                if received.near(sent_end)? > sent_end { Err(Reject::AckOfUnsent) } else { Ok(()) }
            }
        })
    }

    /// Applies frames that passed [`Self::check`], and returns whether the peer awaits their acknowledgement.
    fn apply(&mut self, now: Duration, reader: &mut Reader<'_>) -> Result<bool, Reject> {
        let (received, sent_end) = (self.inbound.received(), self.outbound.sent_end());
        let MessageLimits { max_message_bytes, unreliable_queue_bytes, .. } = self.receive_limits;
        let mut awaits_ack = false;
        frame::for_each(reader, |frame| {
            awaits_ack |= !matches!(frame, Frame::Unreliable(_));
            match frame {
                Frame::Unreliable(message) => {
                    self.inbox.push(message, max_message_bytes, unreliable_queue_bytes)
                }
                Frame::Segment { offset, bytes } => {
                    self.progress.peer_is_repeating |= !self.inbound.insert(offset.near(received)?, bytes);
                }
                Frame::Progress { received, credit } => {
                    self.outbound.apply_progress(received.near(sent_end)?, credit.near(sent_end)?);
                }
            }
            Ok(())
        })?;
        if awaits_ack {
            let (_, packets) = self.ack_owed.get_or_insert((now + MAX_ACK_DELAY, 0));
            *packets = packets.saturating_add(1);
        }
        Ok(awaits_ack)
    }
}
