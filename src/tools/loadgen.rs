//! `loadgen`: bots against a server in another process.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_loadgen::{Behaviour, Swarm, SwarmConfig, Tally};
use tickmesh_pmd::{Impaired, Port, socket};
use tickmesh_shard_workers::{Clock, SystemClock};
use tickmesh_sim::Game;

use crate::Failure;
use crate::cli::address;
use crate::cli::options::{BotOptions, LinkOptions, MAX_BOTS, Mode, ModeOptions, parse_id, parse_seconds};
use crate::cli::summary::{Summary, bot_drops, share};
use crate::server::device::{Carrier, DeviceOptions, Route, Sockets};
use crate::server::keys::{self, AccessOptions};
use crate::server::runtime::Interrupt;
use crate::server::webtransport::Switch;

#[cfg(feature = "webtransport")]
mod webtransport;

/// How long the bots have to get in, and then to settle before anything is measured.
const JOIN_LIMIT: Duration = Duration::from_secs(20);
const SETTLE: Duration = Duration::from_secs(1);
/// Long enough for every bot to have a turn and say goodbye.
const GOODBYE: Duration = Duration::from_millis(100);
const IDLE_WAIT: Duration = Duration::from_micros(500);

const STILL_CONNECTING: &str =
    "they were still connecting, or waiting for a first snapshot (the path must carry 1,200 bytes of UDP)";

#[derive(clap::Args, Debug)]
pub(crate) struct LoadgenArgs {
    /// The server
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:40000", value_parser = address::parse_one)]
    server: SocketAddr,
    /// How many bots, each with a source port of its own
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=MAX_BOTS as i64))]
    players: u32,
    /// The workload that the server is expected to run. Bots always play the server's own
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// How long to measure, once all are in
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    duration: Duration,
    /// The first bot's client id [default: random, so that several generators can share a server]
    #[arg(long, value_name = "N", value_parser = parse_id)]
    first_client_id: Option<u64>,
    /// Decides how the bots play [default: random]
    #[arg(long, value_name = "N", value_parser = parse_id)]
    seed: Option<u64>,
    /// On DPDK, the bots' own address and first UDP port
    #[arg(long, value_name = "HOST:PORT", default_value = "198.18.0.2:1024", value_parser = address::parse_one)]
    source: SocketAddr,
    /// On DPDK, the router to send through, if the server is on another network
    #[arg(long, value_name = "HOST", value_parser = address::parse_ip)]
    gateway: Option<std::net::IpAddr>,
    /// Play over WebTransport, as browsers do: on the port after --server's, or at HOST:PORT
    #[arg(long, value_name = "HOST:PORT", num_args = 0..=1, default_value = "false", hide_default_value = true, default_missing_value = "true", value_parser = Switch::parse)]
    webtransport: Switch,
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: AccessOptions,
    #[command(flatten)]
    bots: BotOptions,
    #[command(flatten)]
    link: LinkOptions,
    #[command(flatten)]
    rooms: ModeOptions,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    blast: super::blast::BlastArgs,
}

impl LoadgenArgs {
    pub fn run<G: Game>(self) -> Result<(), Failure> {
        let route =
            Route { device: &self.device, server: self.server, source: self.source, gateway: self.gateway };
        if self.webtransport.is_on() && (self.blast.blast || self.device.names_device()) {
            return Err(Failure::usage(
                "--webtransport is for bots on the kernel's sockets: leave out --blast, --vdev, --pci and --xdp",
            ));
        }
        if self.blast.blast {
            if self.link.impairment().is_some() {
                return Err(Failure::usage(
                    "--latency-ms, --jitter-ms and --loss are for bots: leave out --blast",
                ));
            }
            return self.blast.run(&route, self.duration, self.json);
        }
        if let Some(workload) = self.workload.as_deref().filter(|workload| !G::WORKLOADS.contains(workload)) {
            return Err(usage!(
                "{} has no workload {workload:?}; it has {}",
                G::NAME,
                G::WORKLOADS.join(", ")
            ));
        }
        let behaviour = self.bots.behaviour::<G>(self.rooms.mode)?;
        let random = || keys::entropy().map(u64::from_le_bytes);
        let config = SwarmConfig {
            bots: self.players as usize,
            server: self.server,
            key: self.access.read_key()?,
            protocol_id: self.access.protocol_id,
            first_client_id: self.first_client_id.map_or_else(random, Ok)?,
            unix_epoch: SystemClock::start().unix_seconds(),
            rates: self.bots.rates(),
            seed: self.seed.map_or_else(random, Ok)?,
            entropy: keys::entropy()?,
        };
        match self.device.io()? {
            #[cfg(feature = "webtransport")]
            _ if self.webtransport.is_on() => {
                let (bots, delayed) = (config.bots, self.delayed_datagrams());
                let (carrier, port) = webtransport::connect(&self.webtransport, self.server, bots, delayed)?;
                self.play_over(port, config, behaviour, &carrier)
            }
            #[cfg(feature = "dpdk")]
            crate::server::device::Io::Dpdk => {
                let options = self.device.with_more_mbufs(self.delayed_datagrams());
                let route = Route { device: &options, ..route };
                let (device, port) = crate::server::device::dpdk::open_towards(&route, config.bots, None)?;
                self.play_over(port, config, behaviour, &device)
            }
            _ => {
                let port = socket::connect(self.server, config.bots).map_err(Failure::new)?;
                self.play_over(
                    port.with_more_buffers(self.delayed_datagrams()),
                    config,
                    behaviour,
                    &Sockets::new(),
                )
            }
        }
    }

    fn longest_delay(&self) -> Duration {
        self.link.impairment().map_or(Duration::ZERO, |impairment| impairment.longest_delay())
    }

    /// How many datagrams the added delay holds at once, each in a buffer, if a snapshot takes up to two.
    fn delayed_datagrams(&self) -> usize {
        let rates = self.bots.rates();
        let per_s = f64::from(2 * rates.update_hz + rates.command_hz) * f64::from(self.players);
        (per_s * self.longest_delay().as_secs_f64()) as usize
    }

    fn play_over<G: Game>(
        &self,
        port: impl Port,
        config: SwarmConfig,
        behaviour: Behaviour<G>,
        carrier: &dyn Carrier,
    ) -> Result<(), Failure> {
        match self.link.impairment() {
            Some(impairment) => {
                let port = Impaired::new(port, config.bots, &impairment, config.seed);
                self.play(Swarm::new(config, behaviour, port), carrier)
            }
            None => self.play(Swarm::new(config, behaviour, port), carrier),
        }
    }

    fn play<G: Game, P: Port>(&self, mut swarm: Swarm<G, P>, carrier: &dyn Carrier) -> Result<(), Failure> {
        let (clock, interrupt, wanted) = (SystemClock::start(), Interrupt::catch()?, u64::from(self.players));
        // Rooms are numbered like clients, so that several generators can share a server.
        let first_room = self.first_client_id.map_or_else(|| keys::entropy().map(u64::from_le_bytes), Ok)?;
        swarm.seat_in_rooms(self.rooms.plan(self.players, first_room)?);
        let run = |swarm: &mut Swarm<G, P>, duration: Duration| {
            let end = clock.now() + duration;
            while clock.now() < end {
                if !swarm.poll(clock.now(), |_, _| {}) {
                    swarm.port().wait(IDLE_WAIT);
                }
            }
            swarm.tally(clock.now())
        };
        log!("{wanted} {} bots joining {} over {}", G::NAME, self.server, carrier.describe());
        let mut tally = Tally::default();
        while tally.settled() < wanted && tally.at < JOIN_LIMIT && !interrupt.has_come() {
            tally = run(&mut swarm, Duration::from_millis(100));
        }
        let workload = swarm.rules().map(|rules| rules.setup.workload.clone());
        if let Some((theirs, ours)) =
            workload.as_ref().zip(self.workload.as_ref()).filter(|(theirs, ours)| theirs != ours)
        {
            log!(
                "warning: the server runs {theirs}, so the bots play that; start it with --workload {ours} to change it"
            );
        }
        let mode = swarm.room_sync().map_or(self.rooms.mode, Mode::of);
        if mode != self.rooms.mode {
            log!("warning: the server's rooms use {}, so the bots play that", mode.name());
        }

        let before = if tally.playing > 0 { run(&mut swarm, SETTLE) } else { tally };
        let (mut after, mut logged) = (before.clone(), before.clone());
        let has_bots = |tally: &Tally| before.playing > 0 && tally.ended.values().sum::<u64>() < wanted;
        while has_bots(&after) && after.at < before.at + self.duration && !interrupt.has_come() {
            after = run(&mut swarm, (before.at + self.duration - after.at).min(Duration::from_millis(250)));
            if after.at >= logged.at + Duration::from_secs(1) {
                log_progress(&std::mem::replace(&mut logged, after.clone()), &after, "");
            }
        }
        swarm.disconnect();
        run(&mut swarm, GOODBYE + self.longest_delay());

        let (mut summary, port) = (Summary::default(), swarm.port().counters());
        summary.add_bots(&before, &after, self.players as usize);
        summary.add_room_bots(mode, &before, &after);
        let rate = |count: u64| share(count as f64, (after.at - before.at).as_secs_f64()).round();
        let (rx, tx) =
            (rate(after.packets_in - before.packets_in), rate(after.packets_out - before.packets_out));
        summary.line("packets", format!("{rx} in and {tx} out a second, from {wanted} source ports"));
        summary.set("rx_packets_per_s", rx);
        summary.set("tx_packets_per_s", tx);
        summary.set("workload", workload);
        summary.set("pmd", carrier.pmd());
        summary.add_checks(bot_drops(&after, &port).into_iter().chain(carrier.drops()));
        summary.print(self.json);
        check_tally(&after, wanted)
    }
}

pub(super) fn log_progress(before: &Tally, after: &Tally, more: &str) {
    let rate = |count: u64| share(count as f64, after.at.saturating_sub(before.at).as_secs_f64());
    log!(
        "{:6.0} s  {} bots playing, {:.0} snapshots/s, {:.0} bytes/s each, {} states verified{more}",
        after.at.as_secs_f64(),
        after.playing,
        rate(after.snapshots - before.snapshots),
        share(rate(after.bytes_in - before.bytes_in), after.playing as f64),
        after.verified_states,
    );
}

/// Fails unless every bot is in and has decoded what the server meant.
pub(super) fn check_tally(tally: &Tally, wanted: u64) -> Result<(), Failure> {
    if tally.state_mismatches > 0 {
        return Err(failure!(
            "{} datagrams did not decode to the server's state, or hashes of a room differed",
            tally.state_mismatches
        ));
    }
    if tally.playing + tally.rejoining < wanted {
        let commonest = tally.ended.iter().max_by_key(|(_, count)| **count);
        let reason = commonest.map_or(STILL_CONNECTING, |(reason, _)| reason);
        return Err(failure!(
            "{} of {wanted} bots are not playing: {reason}",
            wanted - tally.playing - tally.rejoining
        ));
    }
    Ok(())
}
