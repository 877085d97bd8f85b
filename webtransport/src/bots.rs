//! The bots' QUIC thread. Like a browser, a bot has a session and a socket of its own for each server that it writes to.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error as StdError;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tickmesh_pmd::Flow;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use wtransport::tls::Sha256Digest;
use wtransport::tls::client::{ServerHashVerification, build_default_tls_config};
use wtransport::tls::rustls::{ClientConfig as TlsConfig, RootCertStore};
use wtransport::{ClientConfig, Connection, Endpoint};

use crate::drops::Reason;
use crate::port::{Datagram, Rings, Shared};
use crate::quic::{self, LINGER};
use crate::{Bridged, Error, Log, QuicThread, default_address, hash_server};

/// The datagrams that wait for one session, as during its handshake.
const QUEUE: usize = 64;
const HANDSHAKES_AT_ONCE: usize = 16;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HASH_TIME: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RESPONSE_BYTES: u64 = 4_096;

/// Starts a QUIC thread that carries all that so many `bots` send through the port. `port` only lends its buffers.
///
/// Each server is reached at its [`default_address`], but for one whose `HOST:PORT` is `named`. The process gets no
/// more transparent huge pages.
///
/// # Errors
/// If the thread cannot start.
pub fn connect<P>(
    port: P,
    bots: usize,
    named: Option<(SocketAddr, String)>,
    log: Log,
) -> Result<(QuicThread, Bridged<P>), Error> {
    // QUIC gives each socket a buffer of 3 MB, and touches little of it. In huge pages the kernel would clear it all.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let shared = Arc::new(Shared::default());
    let (ours, theirs) = Rings::pair(bots, &shared);
    let thread = QuicThread::start(QuicThread::runtime()?, Arc::clone(&shared), async move |stop| {
        let (rings, handshakes) = (RefCell::new(theirs), Semaphore::new(HANDSHAKES_AT_ONCE));
        let (queues, trust) = Default::default();
        Rc::new(Bots { rings, queues, trust, handshakes, named, shared, log }).run(stop).await;
    })?;
    Ok((thread, Bridged::new(port, ours, 0, 1)))
}

type Queue = Sender<Vec<u8>>;

struct Bots {
    rings: RefCell<Rings>,
    /// For each bot and server, the way to the session's task.
    queues: RefCell<HashMap<(u32, SocketAddr), Queue>>,
    /// For each server, which certificate to accept.
    trust: RefCell<HashMap<SocketAddr, Rc<OnceCell<TlsConfig>>>>,
    handshakes: Semaphore,
    named: Option<(SocketAddr, String)>,
    shared: Arc<Shared>,
    log: Log,
}

impl Bots {
    async fn run(self: Rc<Self>, stop: Receiver<()>) {
        while !stop.is_closed() {
            quic::next_poll(&self.shared, true).await;
            while let Ok(Datagram { flow, bytes }) = self.rings.borrow_mut().incoming.pop() {
                let mut queues = self.queues.borrow_mut();
                let queue = queues.entry((flow.endpoint, flow.remote)).or_insert_with(|| {
                    let (queue, queued) = mpsc::channel(QUEUE);
                    spawn_local(Rc::clone(&self).session(flow, queued));
                    queue
                });
                if queue.try_send(bytes.to_vec()).is_err() {
                    self.shared.drops.count(Reason::SendQueueFull);
                }
            }
        }
        sleep(LINGER).await;
        // Each session's task then ends, which closes its connection.
        self.queues.borrow_mut().clear();
        sleep(LINGER).await;
    }

    async fn session(self: Rc<Self>, flow: Flow, mut queued: Receiver<Vec<u8>>) {
        let turn = self.handshakes.acquire().await;
        let opened = timeout(HANDSHAKE_TIME, self.open(flow.remote)).await;
        drop(turn);
        match opened.unwrap_or_else(|_| Err("no answer: does the server run with --webtransport?".into())) {
            Ok(connection) => self.carry(flow, &connection, &mut queued).await,
            Err(error) => {
                if self.shared.drops.count(Reason::HandshakeFailed) {
                    (self.log)(&format!("warning: no WebTransport session with {}: {error}", flow.remote));
                }
                // The server may have a new certificate.
                self.trust.borrow_mut().remove(&flow.remote);
                sleep(RETRY_AFTER).await;
            }
        }
        self.shared.drops.add(Reason::SessionClosed, queued.len() as u64);
        self.queues.borrow_mut().remove(&(flow.endpoint, flow.remote));
    }

    async fn open(&self, server: SocketAddr) -> Result<Connection, Box<dyn StdError>> {
        let host = match &self.named {
            Some((named, host)) if *named == server => host.clone(),
            _ => default_address(server)?.to_string(),
        };
        let trust = Rc::clone(self.trust.borrow_mut().entry(server).or_default());
        let tls = trust.get_or_init(|| tls_config(&host)).await.clone();
        let own: IpAddr = match lookup_host(&host).await?.next().ok_or("the name has no address")?.ip() {
            ip if ip.is_loopback() => ip,
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let config = ClientConfig::builder()
            .with_bind_address(SocketAddr::new(own, 0))
            .with_custom_tls_and_transport(tls, quic::transport());
        Ok(Endpoint::client(config.build())?.connect(format!("https://{host}/")).await?)
    }

    async fn carry(&self, flow: Flow, connection: &Connection, queued: &mut Receiver<Vec<u8>>) {
        loop {
            tokio::select! {
                datagram = connection.receive_datagram() => {
                    let Ok(datagram) = datagram else { return };
                    self.rings.borrow_mut().send(flow, &datagram);
                }
                bytes = queued.recv() => {
                    let Some(bytes) = bytes else { return };
                    if let Err(reason) = quic::send(connection, &bytes) {
                        self.shared.drops.count(reason);
                    }
                }
            }
        }
    }
}

/// Accepts the development certificate that `host` names, or else what this machine's authorities have signed.
async fn tls_config(host: &str) -> TlsConfig {
    match timeout(HASH_TIME, fetch_hash(host)).await.ok().flatten() {
        Some(hash) => {
            let verifier = Arc::new(ServerHashVerification::new([hash]));
            build_default_tls_config(Arc::new(RootCertStore::empty()), Some(verifier))
        }
        None => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            build_default_tls_config(Arc::new(roots), None)
        }
    }
}

async fn fetch_hash(host: &str) -> Option<Sha256Digest> {
    let (mut stream, mut response) = (TcpStream::connect(host).await.ok()?, String::new());
    stream.write_all(format!("GET {} HTTP/1.0\r\n\r\n", hash_server::PATH).as_bytes()).await.ok()?;
    stream.take(MAX_RESPONSE_BYTES).read_to_string(&mut response).await.ok()?;
    let (_, digits) = response.split_once("\r\n\r\n")?;
    let bytes = (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok());
    Some(Sha256Digest::new(bytes.collect::<Option<Vec<_>>>()?.try_into().ok()?))
}
