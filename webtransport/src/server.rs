//! The server's QUIC thread: it accepts sessions, and moves their datagrams to and from the workers' rings.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tickmesh_pmd::Flow;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{Receiver, error::TryRecvError};
use tokio::task::{JoinSet, spawn_blocking, spawn_local};
use tokio::time::{sleep, timeout};
use wtransport::endpoint::IncomingSession;
use wtransport::endpoint::endpoint_side::Server;
use wtransport::{Connection, Endpoint, VarInt};

use crate::certificate::Certificates;
use crate::drops::Reason;
use crate::port::{Datagram, Rings, Shared, home_worker};
use crate::quic::{self, LINGER};
use crate::sessions::{Budget, PENDING_TIME, Sessions};
use crate::{Bridged, CertificateFiles, Error, Limits, Listener, Log, QuicThread, hash_server};

/// The endpoint of every WebTransport flow. No device has one of this number.
const ENDPOINT: u32 = u32::MAX;
/// In a tenth of a second. One session cannot then fill the ring that it shares with others.
const DATAGRAMS_PER_WINDOW: u32 = 128;
const EXPIRY_PERIOD: Duration = Duration::from_millis(250);
/// What QUIC keeps of connection attempts that the thread has yet to look at.
const MAX_ATTEMPTS: usize = 1_024;
const ATTEMPT_BYTES: u64 = 16 << 10;
/// HTTP/3's `H3_NO_ERROR`.
const NO_ERROR: VarInt = VarInt::from_u32(0x100);

/// What a server is made from.
#[derive(Debug)]
pub struct ServerConfig {
    /// Its sockets.
    pub listeners: Vec<Listener>,
    /// Without files, the server makes a development certificate.
    pub certificate: Option<CertificateFiles>,
    /// Its limits.
    pub limits: Limits,
    /// Where its warnings go.
    pub log: Log,
}

/// Starts the QUIC thread, and joins each worker's port to it.
///
/// # Errors
/// If the certificate cannot be used, or the thread cannot start.
pub fn serve<P>(config: ServerConfig, ports: Vec<P>) -> Result<(QuicThread, Vec<Bridged<P>>), Error> {
    let (workers, shared) = (ports.len(), Arc::new(Shared::default()));
    let bridge = |port| {
        let (worker, quic) = Rings::pair(config.limits.sessions, &shared);
        (Bridged::new(port, worker, ENDPOINT, workers), quic)
    };
    let (ports, rings) = ports.into_iter().map(bridge).unzip();
    Ok((start(config, rings, shared)?, ports))
}

fn start(config: ServerConfig, rings: Vec<Rings>, shared: Arc<Shared>) -> Result<QuicThread, Error> {
    let ServerConfig { listeners, certificate, limits, log } = config;
    let (certificates, runtime) = (Arc::new(Certificates::new(certificate)?), QuicThread::runtime()?);
    let (mut endpoints, mut hash_listeners, context) = (Vec::new(), Vec::new(), runtime.enter());
    for Listener { quic, hash, .. } in listeners {
        let mut config = wtransport::ServerConfig::builder()
            .with_bind_socket(quic)
            .with_custom_tls_and_transport(Arc::clone(&certificates).tls_config(), quic::transport())
            .build();
        config.quic_config_mut().max_incoming(MAX_ATTEMPTS).incoming_buffer_size(ATTEMPT_BYTES);
        endpoints.push(Endpoint::server(config)?);
        hash_listeners.extend(hash.map(TcpListener::from_std).transpose()?);
    }
    drop(context);
    let thread = QuicThread::start(runtime, Arc::clone(&shared), async move |reloads| {
        for listener in hash_listeners {
            spawn_local(hash_server::run(listener, Arc::clone(&certificates), Arc::clone(&shared)));
        }
        let (sessions, rings) = (RefCell::new(Sessions::new(limits)), RefCell::new(rings));
        Rc::new(Relay { endpoints, sessions, rings, certificates, shared, log }).run(reloads).await;
    });
    Ok(thread?)
}

/// What the thread's tasks share.
struct Relay {
    endpoints: Vec<Endpoint<Server>>,
    sessions: RefCell<Sessions<Connection>>,
    /// One pair for each worker.
    rings: RefCell<Vec<Rings>>,
    certificates: Arc<Certificates>,
    shared: Arc<Shared>,
    log: Log,
}

/// A session's place in the table, which is freed however its task ends.
struct Reservation {
    relay: Rc<Relay>,
    address: SocketAddr,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.relay.sessions.borrow_mut().remove(self.address);
    }
}

impl Relay {
    async fn run(self: Rc<Self>, mut reloads: Receiver<()>) {
        let mut acceptors = JoinSet::new();
        for number in 0..self.endpoints.len() {
            let relay = Rc::clone(&self);
            acceptors.spawn_local(async move {
                loop {
                    relay.admit(relay.endpoints[number].accept().await);
                }
            });
        }
        let mut next_expiry = Instant::now();
        loop {
            let (request, now) = (reloads.try_recv(), Instant::now());
            self.send_queued(now);
            match request {
                Ok(()) => self.reload(),
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => break,
            }
            if now >= next_expiry {
                next_expiry = now + EXPIRY_PERIOD;
                self.expire(now);
            }
            let has_sessions = !self.sessions.borrow().is_empty();
            quic::next_poll(&self.shared, has_sessions).await;
        }
        // To accept on a closed endpoint would panic.
        acceptors.shutdown().await;
        sleep(LINGER).await;
        self.endpoints.iter().for_each(|endpoint| endpoint.close(NO_ERROR, b"the server has stopped"));
        sleep(LINGER).await;
    }

    /// Reads the files on another thread, since a disk may be slow.
    fn reload(&self) {
        let (certificates, log) = (Arc::clone(&self.certificates), self.log);
        spawn_blocking(move || certificates.reload().inspect(|line| log(line)));
    }

    fn admit(self: &Rc<Self>, incoming: IncomingSession) {
        // The client first proves its address, so that a forged one takes nobody's place.
        if !incoming.remote_address_validated() {
            return incoming.retry();
        }
        let address = incoming.remote_address();
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let Err(reason) = self.sessions.borrow_mut().reserve(Instant::now(), address) else {
            spawn_local(Reservation { relay: Rc::clone(self), address }.run(incoming));
            return;
        };
        let limit = match reason {
            Reason::SessionsFull => Some("--webtransport-max-sessions"),
            Reason::AddressFull => Some("--webtransport-max-sessions-per-address"),
            _ => None,
        };
        if let (true, Some(limit)) = (self.shared.drops.count(reason), limit) {
            (self.log)(&format!("warning: {limit} has refused {address}; later refusals are only counted"));
        }
        if reason == Reason::HandshakeBudget { incoming.ignore() } else { incoming.refuse() }
    }

    /// Passes what the workers have sent on to QUIC.
    fn send_queued(&self, now: Instant) {
        let mut sessions = self.sessions.borrow_mut();
        for Rings { incoming, .. } in self.rings.borrow_mut().iter_mut() {
            let waiting = incoming.slots();
            for Datagram { flow, bytes } in std::iter::from_fn(|| incoming.pop().ok()).take(waiting) {
                let connection = sessions.for_sending(now, flow.remote).ok_or(Reason::SessionClosed);
                if let Err(reason) = connection.and_then(|connection| quic::send(connection, &bytes)) {
                    self.shared.drops.count(reason);
                }
            }
        }
    }

    fn expire(&self, now: Instant) {
        for (connection, is_pending) in self.sessions.borrow_mut().expire(now) {
            self.shared.drops.add(Reason::NoToken, is_pending.into());
            let cause = if is_pending { "no valid token came" } else { "the game's connection has ended" };
            connection.close(NO_ERROR, cause.as_bytes());
        }
    }
}

impl Reservation {
    /// One session, from its handshake to its end.
    async fn run(self, incoming: IncomingSession) {
        let (relay, flow) = (&self.relay, Flow::to(self.address, ENDPOINT));
        let handshake = async { incoming.await?.accept().await };
        let Ok(Ok(connection)) = timeout(PENDING_TIME, handshake).await else {
            relay.shared.drops.count(Reason::HandshakeFailed);
            return;
        };
        relay.sessions.borrow_mut().open(Instant::now(), self.address, connection.clone());
        let (worker, mut budget) = (home_worker(&flow, relay.rings.borrow().len()), Budget::default());
        let mut taken = 0;
        while let Ok(datagram) = connection.receive_datagram().await {
            taken += 1;
            if budget.admits(Instant::now(), DATAGRAMS_PER_WINDOW) {
                relay.rings.borrow_mut()[worker].send(flow, &datagram);
            } else {
                relay.shared.drops.count(Reason::ReceiveBudget);
            }
        }
        // QUIC drops the oldest datagram of a full queue, and only its total shows that.
        let arrived = connection.quic_connection().stats().frame_rx.datagram;
        relay.shared.drops.add(Reason::ReceiveBudget, arrived.saturating_sub(taken));
    }
}
