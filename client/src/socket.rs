//! A client on a plain UDP socket. It never blocks, and does its work on the caller's thread.

mod background;
mod sockets;

use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tickmesh_sim::Game;
use tickmesh_wire::MAX_RECEIVED_BYTES;

pub use self::background::BackgroundClient;
use self::sockets::Sockets;
use crate::binding::{AnyClient, Endpoint};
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
pub struct SocketClient<G: Game, C: Endpoint<G> = Client<G>> {
    client: C,
    game: PhantomData<fn() -> G>,
    sockets: Sockets,
    errors: SocketErrors,
    now: Duration,
}

impl<G: Game> SocketClient<G> {
    /// Opens a socket for the token's servers. The first [`update`](Self::update) starts the handshake.
    ///
    /// # Errors
    /// If the system gives no random numbers, or no socket for any of the servers.
    pub fn connect(token: ConnectToken, now: Duration, config: Config) -> io::Result<Self> {
        Self::open(token, now, |token, seed| Client::new(token, seed, now, config))
    }
}

impl<G: Game> SocketClient<G, AnyClient<G>> {
    /// Like [`SocketClient::connect`], for a binding. Without a `config`, it joins a room.
    #[doc(hidden)]
    pub fn connect_any(token: ConnectToken, now: Duration, config: Option<Config>) -> io::Result<Self> {
        Self::open(token, now, |token, seed| AnyClient::new(token, seed, now, config))
    }
}

impl<G: Game, C: Endpoint<G>> SocketClient<G, C> {
    fn open(
        token: ConnectToken,
        now: Duration,
        new: impl FnOnce(ConnectToken, [u8; 32]) -> C,
    ) -> io::Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)
            .map_err(|error| io::Error::other(format!("the system gives no random numbers: {error}")))?;
        let sockets = Sockets::open(token.servers())?;
        Ok(Self {
            client: new(token, seed),
            game: PhantomData,
            sockets,
            errors: SocketErrors::default(),
            now,
        })
    }

    /// One frame's work: takes what has arrived, calls `input` once for each tick that is due, and sends.
    pub fn update(&mut self, now: Duration, mut input: impl FnMut() -> G::Input) {
        self.now = now;
        self.receive();
        self.client.give_inputs(now, &mut input);
        self.transmit();
    }

    /// What the system has refused so far.
    pub fn socket_errors(&self) -> &SocketErrors {
        &self.errors
    }

    fn receive(&mut self) {
        // With a byte to spare, an oversized datagram is still too long when it is cut off.
        let mut buffer = [0; MAX_RECEIVED_BYTES + 1];
        for socket in self.sockets.iter() {
            for _ in 0..DATAGRAMS_PER_UPDATE {
                match socket.recv_from(&mut buffer) {
                    Ok((length, from)) => {
                        self.client.receive(self.now, self.sockets.server_at(from), &mut buffer[..length])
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
        while let Some((to, length)) = self.client.transmit(self.now, &mut buffer) {
            if let Err(error) = self.sockets.send(self.now, &buffer[..length], to) {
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
    pub fn keep_alive(self, now: Duration) -> BackgroundClient<G, C> {
        BackgroundClient::start(self, now)
    }
}

impl<G: Game, C: Endpoint<G>> Deref for SocketClient<G, C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.client
    }
}

impl<G: Game, C: Endpoint<G>> DerefMut for SocketClient<G, C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.client
    }
}

impl<G: Game, C: Endpoint<G>> Drop for SocketClient<G, C> {
    fn drop(&mut self) {
        self.client.leave();
        self.transmit();
    }
}
