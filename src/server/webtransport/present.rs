//! A server's WebTransport, in a program that has the feature.

use std::io::ErrorKind;

use tickmesh_webtransport::{
    Bridged, CertificateFiles, Error, Limits, Listener, QuicThread, ServerConfig, default_address,
};

use super::{Failure, SocketAddr, Switch, WebTransportOptions};
use crate::cli::output;

const SESSIONS_PER_ADDRESS: u32 = 32;
/// How many of the kernel's free ports to try, for one whose neighbour is free too.
const PORT_ATTEMPTS: u32 = 32;

pub(crate) struct WebTransport {
    options: WebTransportOptions,
    listeners: Vec<Listener>,
    thread: Option<QuicThread>,
}

impl WebTransport {
    pub fn new(options: &WebTransportOptions) -> Self {
        Self { options: options.clone(), listeners: Vec::new(), thread: None }
    }

    /// Opens the game's ports, which are `wanted` and say where they are, and then WebTransport's sockets.
    pub fn bind<T>(
        &mut self,
        wanted: &[SocketAddr],
        mut open_game: impl FnMut() -> Result<(T, Vec<SocketAddr>), Failure>,
    ) -> Result<(T, Vec<SocketAddr>), Failure> {
        let takes_any_port = match &self.options.webtransport {
            Switch::At(address) => address.first().port() == 0,
            _ => wanted.iter().any(|address| address.port() == 0),
        };
        let mut attempts = if takes_any_port { PORT_ATTEMPTS } else { 1 };
        loop {
            let (ports, bound) = open_game()?;
            attempts -= 1;
            match self.listen(&bound) {
                Ok(listeners) => {
                    self.listeners = listeners;
                    return Ok((ports, bound));
                }
                Err(error) if attempts == 0 => return Err(with_remedy(&error)),
                Err(_) => {}
            }
        }
    }

    fn listen(&self, game: &[SocketAddr]) -> Result<Vec<Listener>, Error> {
        let addresses = match &self.options.webtransport {
            Switch::Off => Vec::new(),
            Switch::On => game.iter().copied().map(default_address).collect::<Result<_, _>>()?,
            Switch::At(address) => vec![address.first()],
        };
        let serves_hash = self.options.webtransport_cert_file.is_none();
        addresses.iter().map(|&address| Listener::bind(address, addresses.len() == 1, serves_hash)).collect()
    }

    /// Starts the QUIC thread if there are sockets for it. The thread inherits the caller's cores.
    pub fn start<P>(&mut self, ports: Vec<P>) -> Result<Vec<Bridged<P>>, Failure> {
        let (options, listeners) = (&self.options, std::mem::take(&mut self.listeners));
        if listeners.is_empty() {
            return Ok(ports.into_iter().map(Bridged::plain).collect());
        }
        let files = options.webtransport_cert_file.clone().zip(options.webtransport_key_file.clone());
        let certificate = files.map(|(chain, key)| CertificateFiles { chain, key });
        let per_address = options.webtransport_max_sessions_per_address;
        let limits = Limits {
            sessions: options.webtransport_max_sessions as usize,
            per_address: per_address.unwrap_or(SESSIONS_PER_ADDRESS) as usize,
            per_loopback_address: per_address.unwrap_or(u32::MAX) as usize,
        };
        let urls: Vec<_> = listeners.iter().map(|it| format!("https://{}/", it.address)).collect();
        let source = certificate.as_ref().map_or("a development certificate".to_owned(), |files| {
            format!("the certificate in {}", files.chain.display())
        });
        let config = ServerConfig { listeners, certificate, limits, log: output::log };
        let (thread, ports) = tickmesh_webtransport::serve(config, ports).map_err(|it| with_remedy(&it))?;
        log!("WebTransport at {} with {source}", urls.join(" and "));
        self.thread = Some(thread);
        Ok(ports)
    }

    /// Reads the certificate's files anew.
    pub fn reload(&self) {
        if let Some(thread) = &self.thread {
            thread.reload();
        }
    }

    pub fn drops(&self) -> Vec<(String, u64)> {
        self.thread.as_ref().map(QuicThread::drops).unwrap_or_default()
    }
}

fn with_remedy(error: &Error) -> Failure {
    match error {
        Error::Bind { cause, .. } if cause.kind() == ErrorKind::AddrNotAvailable => {
            failure!(
                "{error}. It needs an address that the kernel has: name one, as in --webtransport HOST:PORT"
            )
        }
        Error::Bind { .. } => {
            failure!("{error}. Choose another port with --listen or --webtransport HOST:PORT")
        }
        Error::LastPort(_) | Error::File { .. } => usage!("{error}"),
        Error::Start(_) => failure!("{error}"),
    }
}
