//! The admin server: health, metrics, a JSON API and the live page.
//!
//! It runs on threads of its own. What the workers count reaches it through the report sinks and a board; what it asks
//! of them goes as admin requests. Its locks are shared with the control thread, never with a worker.

mod board;
mod capture;
mod clients;
mod fetch;
mod guard;
mod http;
mod map;
mod metrics;
mod node;
mod post;
mod profile;
mod rates;
mod routes;
mod server;
mod status;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tickmesh_shard_workers::{Clock, Settings, SystemClock};
use tickmesh_sim::Game;
use tickmesh_sim::engine::Rules;

use self::board::Reading;
pub(crate) use self::fetch::get;
pub(crate) use self::guard::{DEFAULT_TOKEN_FILE, Guard, read_token};
use self::node::Node;
use self::server::Server;
use crate::Failure;
use crate::builder::Metric;
use crate::cli::address::Addresses;
use crate::cli::options::Mode;
use crate::cli::output;
use crate::server::device::Carrier;
use crate::server::footprint::Footprint;
use crate::server::recovery::JournalWriter;
use crate::server::sinks::ReportSinks;

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:40080";
/// How often the board is brought up to date.
const READING_PERIOD: Duration = Duration::from_millis(100);

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Admin")]
pub(crate) struct AdminOptions {
    /// Serve health, metrics, the API and the live page here. A port alone is on loopback; no value is 127.0.0.1:40080
    #[arg(long, value_name = "HOST:PORT", num_args = 0..=1, default_missing_value = DEFAULT_ADDRESS, value_parser = parse_address)]
    pub admin: Option<Addresses>,
    /// The bearer token for the API and the live page. A missing file is made, and SIGHUP reads it anew [default: tickmesh-admin.key]
    #[arg(long, value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,
    /// A name that the admin server is reached by, besides localhost and its own address. May be repeated
    #[arg(long, value_name = "NAME", value_parser = guard::parse_host)]
    admin_host: Vec<String>,
}

pub(crate) fn parse_address(text: &str) -> Result<Addresses, String> {
    match text.parse::<u16>() {
        Ok(port) => Ok(SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()),
        Err(_) => Addresses::parse(text),
    }
}

/// An admin server that has its address and its token, and does not answer yet.
pub(crate) struct Bound {
    listener: TcpListener,
    guard: Guard,
}

impl AdminOptions {
    /// Does all that can fail for a wrong setting, so call it before any file is made.
    pub fn bind(&self) -> Result<Option<Bound>, Failure> {
        let Some(admin) = &self.admin else { return Ok(None) };
        let address = admin.first();
        let listener = TcpListener::bind(address).map_err(|error| {
            failure!("the admin server cannot listen on {address}: {error}; choose another --admin")
        })?;
        if !address.ip().is_loopback() {
            log!(
                "warning: whoever reaches {address} can read the metrics, and the token travels unencrypted"
            );
        }
        let hosts = self.admin_host.iter().chain(&admin.name).cloned().collect();
        let guard = Guard::new(self.admin_token_file.as_deref(), hosts)?;
        Ok(Some(Bound { listener, guard }))
    }
}

/// The node that an admin server is for.
pub(crate) struct Subject<'a, G> {
    pub rules: &'a Rules<G>,
    pub settings: &'a Settings,
    pub mode: Mode,
    /// Where the game is served.
    pub address: SocketAddr,
    /// The workers' clock.
    pub clock: SystemClock,
    /// The program's own.
    pub metrics: Arc<[Metric]>,
}

impl Bound {
    pub fn start<G: Game>(self, subject: &Subject<G>, sinks: &mut ReportSinks<G>) -> Result<Admin, Failure> {
        sinks.for_admin.latencies = Some(Vec::new());
        let node = Arc::new(Node::new(subject, sinks));
        let guard = Arc::new(self.guard);
        let server = Server::start(self.listener, Arc::clone(&node), Arc::clone(&guard))
            .map_err(|error| failure!("cannot start the admin server: {error}"))?;
        // Browsers refuse a link to the unspecified address.
        let mut link = server.address;
        if link.ip().is_unspecified() {
            link.set_ip(if link.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        if !output::logging::show_on_terminal(&format!("live page at http://{link}/{}", guard.fragment())) {
            log!("live page at http://{}/", server.address);
        }
        Ok(Admin { node, guard, _server: server, next_reading: Duration::ZERO })
    }
}

/// The control thread's hold on a running admin server, which stops when this is dropped.
pub(crate) struct Admin {
    node: Arc<Node>,
    pub guard: Arc<Guard>,
    _server: Server,
    next_reading: Duration,
}

impl Admin {
    /// Call it after each poll of the report sinks. Returns whether a drain has ended, so that the node should stop.
    pub fn poll<G: Game>(
        &mut self,
        sinks: &mut ReportSinks<G>,
        carrier: &dyn Carrier,
        more_drops: impl FnOnce() -> Vec<(String, u64)>,
    ) -> bool {
        let now = self.node.clock.now();
        if now < self.next_reading {
            return false;
        }
        self.next_reading = now + READING_PERIOD;
        let (link_up, mut other_drops) = (carrier.link_up(), [carrier.drops(), more_drops()].concat());
        other_drops.extend(
            sinks.journal_writer.iter().map(|it| ("state.unsaved_ticks".to_owned(), it.unsaved_ticks)),
        );
        self.set_section("device", json!({"pmd": carrier.pmd(), "link_up": link_up}));
        other_drops.push(output::logging::drops());
        let reading = Reading { at: now, ticks: sinks.ticks, workers: sinks.totals.clone(), other_drops };
        let footprint = Footprint::of(&[carrier]);
        let mut board = self.node.board();
        board.footprint = footprint;
        board.post(reading, sinks.for_admin.latencies.iter_mut().flat_map(|list| list.drain(..)));
        (board.tick, board.hash) = (sinks.tick, sinks.hash);
        (board.link_up, board.is_stopping) = (link_up, sinks.for_admin.is_closing);
        let (storage, writer) = (&mut board.storage, sinks.journal_writer.as_ref());
        storage.checkpoint = sinks.for_admin.checkpoint;
        if let Some((on_disk, failed)) = writer.map(JournalWriter::checkpoints) {
            (storage.checkpoint, storage.failed_checkpoints) = (Some(on_disk), failed);
        }
        storage.state_failure = writer.and_then(JournalWriter::problem).map(str::to_owned);
        storage.recording_failure.clone_from(&sinks.for_admin.recording_failure);
        if std::mem::take(&mut storage.wants_checkpoint) {
            sinks.monitor.request_checkpoint();
        }
        let failures =
            json!({"state_failure": storage.state_failure, "recording_failure": storage.recording_failure});
        board.sections.insert("storage".to_owned(), failures);
        board.sections.insert("outbox".to_owned(), sinks.outbox.section());
        board.poll_drain(now, sinks.players)
    }

    /// Adds a key to the status document, or replaces it.
    pub fn set_section(&self, name: &str, value: Value) {
        self.node.board().sections.insert(name.to_owned(), value);
    }
}
