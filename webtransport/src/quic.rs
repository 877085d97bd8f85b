//! The QUIC thread, and the settings that a server and its bots have in common.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::LocalSet;
use wtransport::Connection;
use wtransport::error::SendDatagramError;
use wtransport::quinn::TransportConfig;

use crate::drops::Reason;
use crate::port::{POLL_PERIOD, Shared};

/// A game datagram of 1,200 bytes with QUIC's longest headers. QUIC would start with less, and probe for more.
const UDP_PAYLOAD_BYTES: u16 = 1_252;
/// What QUIC may hold of one session's datagrams in each direction, and of its streams.
const QUEUE_BYTES: u32 = 32 << 10;
/// What a datagram takes in the send queue besides its bytes, with some to spare.
const QUEUE_OVERHEAD_BYTES: usize = 64;
/// The time between looks at the rings while there is no session.
const IDLE_PERIOD: Duration = Duration::from_millis(10);
/// How long the last datagrams, and then the closing of the sessions, have to leave.
pub(crate) const LINGER: Duration = Duration::from_millis(50);

/// The running thread. Dropping this sends what is queued, closes every session, and waits for the thread.
pub struct QuicThread {
    shared: Arc<Shared>,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl QuicThread {
    pub(crate) fn runtime() -> io::Result<Runtime> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()
    }

    /// Runs `work`, whose channel asks for reloads, and closes when it is time to stop.
    pub(crate) fn start(
        runtime: Runtime,
        shared: Arc<Shared>,
        work: impl AsyncFnOnce(mpsc::Receiver<()>) + Send + 'static,
    ) -> io::Result<Self> {
        let (reload, reloads) = mpsc::channel(1);
        let thread = std::thread::Builder::new().name("webtransport".to_owned()).spawn(move || {
            LocalSet::new().block_on(&runtime, work(reloads));
            runtime.shutdown_background();
        })?;
        Ok(Self { shared, running: Some((reload, thread)) })
    }

    /// Has a server read its certificate's files anew.
    pub fn reload(&self) {
        if let Some((reload, _)) = &self.running {
            // If the channel is full, a reload is on its way already.
            _ = reload.try_send(());
        }
    }

    /// Every reason for a drop and its count, always in the same order.
    pub fn drops(&self) -> Vec<(String, u64)> {
        self.shared.drops.list()
    }
}

impl Drop for QuicThread {
    fn drop(&mut self) {
        if let Some((reload, thread)) = self.running.take() {
            drop(reload);
            _ = thread.join();
        }
    }
}

/// Waits until it is time to look at the rings again.
pub(crate) async fn next_poll(shared: &Shared, has_sessions: bool) {
    if shared.has_sessions.load(Relaxed) != has_sessions {
        shared.has_sessions.store(has_sessions, Relaxed);
    }
    // Tokio rounds a deadline up to the next millisecond, so a whole period would often take two.
    tokio::time::sleep(if has_sessions { POLL_PERIOD / 10 } else { IDLE_PERIOD }).await;
}

pub(crate) fn transport() -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport
        .initial_mtu(UDP_PAYLOAD_BYTES)
        .min_mtu(UDP_PAYLOAD_BYTES)
        .mtu_discovery_config(None)
        .datagram_receive_buffer_size(Some(QUEUE_BYTES as usize))
        .datagram_send_buffer_size(QUEUE_BYTES as usize)
        // HTTP/3 needs a few streams, and the game none.
        .max_concurrent_bidi_streams(2_u8.into())
        .max_concurrent_uni_streams(8_u8.into())
        .receive_window(QUEUE_BYTES.into());
    transport
}

/// Queues one datagram. QUIC would make room by dropping an older one, uncounted.
pub(crate) fn send(connection: &Connection, bytes: &[u8]) -> Result<(), Reason> {
    if connection.quic_connection().datagram_send_buffer_space() < bytes.len() + QUEUE_OVERHEAD_BYTES {
        return Err(Reason::SendQueueFull);
    }
    connection.send_datagram(bytes).map_err(|error| match error {
        SendDatagramError::NotConnected => Reason::SessionClosed,
        SendDatagramError::TooLarge | SendDatagramError::UnsupportedByPeer => Reason::Oversized,
    })
}
