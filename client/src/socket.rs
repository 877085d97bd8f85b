//! A client on a plain UDP socket, which never blocks, and has no thread unless [`SocketClient::keep_alive`] starts one.

mod background;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tickmesh_sim::Game;
use tickmesh_wire::MAX_RECEIVED_BYTES;

pub use self::background::BackgroundClient;
use crate::{Client, Config, ConnectToken, MAX_DATAGRAM_BYTES};

/// The most that one update takes from a socket, so that a flood cannot hold a frame up. The rest waits.
const DATAGRAMS_PER_UPDATE: usize = 1_024;

/// What the system has refused. Each refusal is one more lost datagram, and the session goes on.
#[derive(Debug, Default)]
pub struct SocketErrors {
    /// Datagrams that could not be sent.
    pub sends: u64,
    /// Reads that failed.
    pub receives: u64,
    /// The latest of either.
    pub last: Option<io::Error>,
}

/// A [`Client`], whose methods it has, together with its socket. Dropping it leaves the server.
///
/// ```no_run
/// use std::time::{Duration, Instant};
///
/// use tickmesh_client::socket::SocketClient;
/// use tickmesh_client::{Config, ConnectToken, Ended, Status};
/// use tickmesh_sim::Game;
///
/// fn play<G: Game>(token: ConnectToken) -> std::io::Result<Ended> {
///     let start = Instant::now();
///     let mut client = SocketClient::<G>::connect(token, start.elapsed(), Config::default())?;
///     loop {
///         let now = start.elapsed();
///         client.update(now, G::Input::default); // Read the controls here.
///         while let Some(_notice) = client.poll_notice() {} // Show it here.
///         for (id, entity) in client.entities(now) {
///             println!("{id}: {entity:?}"); // Draw it here.
///         }
///         if let Status::Ended(why) = client.status() {
///             return Ok(why);
///         }
///         std::thread::sleep(Duration::from_millis(4));
///     }
/// }
/// ```
pub struct SocketClient<G: Game> {
    client: Client<G>,
    /// For IPv4 and IPv6, since a token may list servers of both and not every system has dual-stack sockets.
    sockets: [io::Result<UdpSocket>; 2],
    errors: SocketErrors,
    now: Duration,
}

impl<G: Game> SocketClient<G> {
    /// Opens a socket for the token's servers. The first [`update`](Self::update) starts the handshake.
    ///
    /// # Errors
    /// If the system gives no random numbers, or no socket for any of the servers.
    pub fn connect(token: ConnectToken, now: Duration, config: Config) -> io::Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)
            .map_err(|error| io::Error::other(format!("the system gives no random numbers: {error}")))?;
        let sockets = [0, 1].map(|wanted| open(token.servers().iter().filter(|&&it| family(it) == wanted)));
        let first = token.servers()[0];
        if let (Err(error), Err(_)) = (&sockets[family(first)], &sockets[1 - family(first)]) {
            return Err(io::Error::new(error.kind(), format!("cannot open a socket for {first}: {error}")));
        }
        Ok(Self {
            client: Client::new(token, seed, now, config),
            sockets,
            errors: SocketErrors::default(),
            now,
        })
    }

    /// One frame's work: takes what has arrived, calls `input` once for each tick that is due, and sends.
    pub fn update(&mut self, now: Duration, mut input: impl FnMut() -> G::Input) {
        self.now = now;
        self.receive();
        while self.client.input_due(now) {
            self.client.push_input(now, input());
        }
        self.transmit();
    }

    /// What the system has refused so far.
    pub fn socket_errors(&self) -> &SocketErrors {
        &self.errors
    }

    fn receive(&mut self) {
        // With a byte to spare, an oversized datagram is still too long when it is cut off.
        let mut buffer = [0; MAX_RECEIVED_BYTES + 1];
        for socket in self.sockets.iter().flatten() {
            for _ in 0..DATAGRAMS_PER_UPDATE {
                match socket.recv_from(&mut buffer) {
                    Ok((length, from)) => {
                        _ = self.client.handle_datagram(self.now, from, &mut buffer[..length])
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    // Windows reports an earlier datagram's bounce here, and more may wait behind it.
                    Err(error) => {
                        self.errors.receives += 1;
                        self.errors.last = Some(error);
                    }
                }
            }
        }
    }

    fn transmit(&mut self) {
        let mut buffer = [0; MAX_DATAGRAM_BYTES];
        while let Some((to, length)) = self.client.poll_transmit(self.now, &mut buffer) {
            let sent = match &self.sockets[family(to)] {
                Ok(socket) => socket.send_to(&buffer[..length], to),
                Err(unopened) => Err(io::Error::new(unopened.kind(), unopened.to_string())),
            };
            if let Err(error) = sent {
                self.errors.sends += 1;
                self.errors.last = Some(error);
            }
        }
    }

    /// Hands the client to a thread that keeps it connected, for as long as a level takes to load. The avatar is given
    /// the default input, and notices wait.
    ///
    /// ```no_run
    /// # use tickmesh_client::socket::SocketClient;
    /// # fn load_level() {}
    /// # fn change_level(mut client: SocketClient<tickmesh_market::Market>, start: std::time::Instant) {
    /// let background = client.keep_alive(start.elapsed());
    /// load_level();
    /// client = background.resume();
    /// # }
    /// ```
    ///
    /// # Panics
    /// If the system cannot start a thread.
    pub fn keep_alive(self, now: Duration) -> BackgroundClient<G> {
        BackgroundClient::start(self, now)
    }
}

fn family(address: SocketAddr) -> usize {
    address.is_ipv6().into()
}

/// A socket for `servers` of one family. For local ones it stays on loopback, where no firewall asks about it.
fn open<'a>(servers: impl Iterator<Item = &'a SocketAddr>) -> io::Result<UdpSocket> {
    let farthest = servers.map(SocketAddr::ip).min_by_key(IpAddr::is_loopback);
    let local: IpAddr = match farthest.ok_or(ErrorKind::AddrNotAvailable)? {
        IpAddr::V4(server) if server.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(server) if server.is_loopback() => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((local, 0))?;
    socket.set_nonblocking(true).map(|()| socket)
}

impl<G: Game> Deref for SocketClient<G> {
    type Target = Client<G>;

    fn deref(&self) -> &Client<G> {
        &self.client
    }
}

impl<G: Game> DerefMut for SocketClient<G> {
    fn deref_mut(&mut self) -> &mut Client<G> {
        &mut self.client
    }
}

impl<G: Game> Drop for SocketClient<G> {
    fn drop(&mut self) {
        self.client.disconnect();
        self.transmit();
    }
}
