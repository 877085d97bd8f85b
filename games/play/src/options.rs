//! The command line.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum, value_parser};
use tickmesh::client::{Config, Interpolation, Rates};
use tickmesh_sim::Setting;

/// The flags that every game has. Those of the group `elsewhere` rule a listen server out.
#[derive(Args, Debug)]
#[command(group = ArgGroup::new("remote").args(["server", "token"]))]
#[command(group = ArgGroup::new("elsewhere").args(["server", "token"]))]
pub struct Options {
    /// Your name
    #[arg(long, value_name = "TEXT", default_value = "player", conflicts_with = "token", value_parser = name)]
    pub name: String,
    /// On leaving, print what happened as one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub listen: ListenOptions,
    #[command(flatten)]
    pub remote: RemoteOptions,
    #[command(flatten)]
    pub lag: LagOptions,
    #[command(flatten)]
    pub rates: RateOptions,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Listen server")]
pub struct ListenOptions {
    /// Other players
    #[arg(long, value_name = "N", default_value_t = 23)]
    #[arg(conflicts_with = "elsewhere", value_parser = value_parser!(u32).range(..=500))]
    pub bots: u32,
    /// One of the game's settings. Give the flag once for each
    #[arg(long, value_name = "KEY=VALUE", conflicts_with = "elsewhere", value_parser = setting)]
    pub set: Vec<Setting>,
    /// Workers that share it
    #[arg(long, value_name = "N", default_value_t = 7)]
    #[arg(conflicts_with = "elsewhere", value_parser = value_parser!(u8).range(1..=16))]
    pub workers: u8,
    /// Decides where everyone starts, and what the bots do
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(conflicts_with = "elsewhere")]
    pub seed: u64,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "A real server")]
pub struct RemoteOptions {
    /// Connect with the base64 token in this file, as `tickmesh token` prints it. "-" is standard input
    #[arg(long, value_name = "FILE")]
    pub token: Option<PathBuf>,
    /// Connect to this server, with a token made from its key file
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    pub server: Option<SocketAddr>,
    /// The server's key
    #[arg(long, value_name = "FILE", default_value = "tickmesh.key")]
    #[arg(requires = "server")]
    pub key_file: PathBuf,
    /// The server's protocol id. Decimal, or hex after 0x
    #[arg(long, value_name = "N", default_value_t = 1, requires = "server")]
    #[arg(value_parser = id)]
    pub protocol_id: u64,
    /// Your account [default: random]
    #[arg(long, value_name = "N", requires = "server", value_parser = id)]
    pub client_id: Option<u64>,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Fake lag")]
pub struct LagOptions {
    /// Delay added each way
    #[arg(long, value_name = "MS", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u64).range(..=2_000))]
    pub latency_ms: u64,
    /// The most that is added to it at random
    #[arg(long, value_name = "MS", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u64).range(..=2_000))]
    pub jitter_ms: u64,
    /// The share of datagrams lost each way
    #[arg(long, value_name = "FRACTION", default_value_t = 0.0)]
    #[arg(value_parser = |text: &str| within(text, 0.0..=1.0))]
    pub loss: f64,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Rates")]
pub struct RateOptions {
    /// Bytes a second to ask for. 0 is as many as the server allows
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    rate: u32,
    /// Snapshots a second to ask for
    #[arg(long, value_name = "HZ", default_value_t = 30)]
    updaterate: u16,
    /// Input packets a second to ask for
    #[arg(long, value_name = "HZ", default_value_t = 30)]
    cmdrate: u16,
    /// How others are drawn
    #[arg(long, value_name = "MODE", default_value = "fixed")]
    interpolation: Mode,
    /// The fixed delay, and where an adaptive one starts
    #[arg(long, value_name = "MS", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u64).range(..=750))]
    interpolation_ms: u64,
    /// Move only when the server says so
    #[arg(long)]
    no_prediction: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Mode {
    Off,
    Fixed,
    Adaptive,
}

impl RateOptions {
    pub fn config(&self) -> Config {
        Config {
            rates: Rates { bytes_per_s: self.rate, update_hz: self.updaterate, command_hz: self.cmdrate },
            interpolation: Duration::from_millis(self.interpolation_ms),
            interpolation_mode: match self.interpolation {
                Mode::Off => Interpolation::Off,
                Mode::Fixed => Interpolation::Fixed,
                Mode::Adaptive => Interpolation::Adaptive,
            },
            predict: !self.no_prediction,
            ..Config::default()
        }
    }
}

pub fn within(text: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("it must be a number from {} to {}", range.start(), range.end()))
}

fn setting(text: &str) -> Result<Setting, &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok(Setting { key: key.to_owned(), value: value.to_owned() })
}

fn name(text: &str) -> Result<String, String> {
    let most = tickmesh_wire::USER_DATA_BYTES;
    if text.len() <= most { Ok(text.to_owned()) } else { Err(format!("a token holds {most} bytes")) }
}

/// Of a name's addresses, the one that `serve --listen` takes.
fn address(text: &str) -> std::io::Result<SocketAddr> {
    text.to_socket_addrs()?.min().ok_or_else(|| std::io::Error::other("the name has no address"))
}

fn id(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
}
