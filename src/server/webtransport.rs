//! `serve --webtransport`: its flags, its sockets and its thread.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::value_parser;

#[cfg(not(feature = "webtransport"))]
pub(crate) use self::absent::WebTransport;
#[cfg(feature = "webtransport")]
pub(crate) use self::present::WebTransport;
use crate::Failure;
use crate::cli::address::Addresses;

#[cfg(feature = "webtransport")]
mod present;

/// The value of `--webtransport`.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "webtransport"), expect(dead_code, reason = "only WebTransport has an address"))]
pub(crate) enum Switch {
    Off,
    /// On the port after the game's.
    On,
    At(Addresses),
}

impl Switch {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text {
            "false" => Ok(Self::Off),
            _ if !cfg!(feature = "webtransport") => {
                Err("this program was built without it: turn on tickmesh's `webtransport` feature".to_owned())
            }
            "true" => Ok(Self::On),
            _ => Addresses::parse(text).map(Self::At),
        }
    }

    pub fn is_on(&self) -> bool {
        !matches!(self, Self::Off)
    }
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "WebTransport")]
pub(crate) struct WebTransportOptions {
    /// Accept browsers too, over WebTransport: on the port after --listen's, where clients look, or at HOST:PORT
    #[arg(long, value_name = "HOST:PORT", num_args = 0..=1, default_value = "false", hide_default_value = true, default_missing_value = "true", value_parser = Switch::parse)]
    webtransport: Switch,
    /// The certificate chain, in PEM. SIGHUP reads it anew [default: a development certificate]
    #[arg(long, value_name = "FILE")]
    webtransport_cert_file: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    webtransport_key_file: Option<PathBuf>,
    /// How many WebTransport sessions may be open
    #[arg(long, value_name = "N", default_value_t = 1_000, value_parser = value_parser!(u32).range(1..=100_000))]
    webtransport_max_sessions: u32,
    /// How many of them may come from one IPv4 address or one IPv6 /64 [default: 32, and any number from loopback]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    webtransport_max_sessions_per_address: Option<u32>,
}

impl WebTransportOptions {
    /// Refuses flags that do not go together. A config file's keys are parsed one by one, so clap cannot.
    pub fn check(&self, is_echo: bool) -> Result<(), Failure> {
        let is_on = self.webtransport.is_on();
        if self.webtransport_cert_file.is_some() != self.webtransport_key_file.is_some() {
            return Err(Failure::usage("--webtransport-cert-file and --webtransport-key-file go together"));
        } else if is_on && is_echo {
            return Err(Failure::usage("--echo has no WebTransport: leave out --webtransport"));
        } else if !is_on && self.webtransport_cert_file.is_some() {
            log!("warning: without --webtransport, --webtransport-cert-file does nothing");
        }
        Ok(())
    }
}

/// The same calls in a program without the feature, where the flag is refused.
#[cfg(not(feature = "webtransport"))]
mod absent {
    use super::{Failure, SocketAddr, WebTransportOptions};

    pub(crate) struct WebTransport;

    impl WebTransport {
        pub fn new(_: &WebTransportOptions) -> Self {
            Self
        }

        pub fn bind<T>(
            &mut self,
            _: &[SocketAddr],
            mut open_game: impl FnMut() -> Result<(T, Vec<SocketAddr>), Failure>,
        ) -> Result<(T, Vec<SocketAddr>), Failure> {
            open_game()
        }

        pub fn start<P>(&mut self, ports: Vec<P>) -> Result<Vec<P>, Failure> {
            Ok(ports)
        }

        pub fn reload(&self) {}

        pub fn drops(&self) -> Vec<(String, u64)> {
            Vec::new()
        }
    }
}
