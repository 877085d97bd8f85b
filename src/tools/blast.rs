//! `loadgen --blast`: raw datagrams at a set rate, and what an echo returns of them.

use std::num::{NonZeroU16, NonZeroU64};
use std::time::Duration;

use tickmesh_loadgen::{Blast, BlastConfig, BlastReport, SizeMix};
use tickmesh_pmd::frame::Mac;
use tickmesh_pmd::{Port, socket};
use tickmesh_shard_workers::{Clock, SystemClock};

use crate::Failure;
use crate::cli::options::parse_seconds;
use crate::cli::summary::{Summary, rounded, share};
use crate::server::device::{Carrier, Route, Sockets};
use crate::server::keys;
use crate::server::runtime::Interrupt;

const LONGEST_WAIT: Duration = Duration::from_millis(1);
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)];

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Packet generator")]
pub(crate) struct BlastArgs {
    /// Send raw datagrams in place of bots, and time those that `serve --echo` returns. It needs no key. With
    /// --io dpdk and no device, the echo runs in this process, over net_ring
    #[arg(long, conflicts_with_all = ["players", "workload"])]
    pub blast: bool,
    /// Datagrams a second [default: as many as it can]
    #[arg(long, value_name = "N", requires = "blast")]
    pps: Option<NonZeroU64>,
    /// UDP payload sizes, from 16 to 1472 bytes, with their weights, as in 64:7,300:4,1200:1
    #[arg(long, value_name = "MIX", default_value = "64", requires = "blast")]
    sizes: SizeMix,
    /// How many flows take turns, each with a source port of its own
    #[arg(long, value_name = "N", default_value = "64", requires = "blast")]
    flows: NonZeroU16,
    /// How long to listen after the last datagram. Later echoes count as lost
    #[arg(long, value_name = "SECONDS", default_value = "0.5", value_parser = parse_seconds, requires = "blast")]
    linger: Duration,
    /// On DPDK, the Ethernet address to send to, for a far end that answers no ARP or solicitation
    #[arg(long, value_name = "MAC", value_parser = parse_mac, requires = "blast")]
    next_hop: Option<Mac>,
    /// Over net_ring, the echo's workers, each with a queue
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=16), requires = "blast")]
    echo_workers: u16,
}

impl BlastArgs {
    pub(super) fn run(&self, route: &Route, duration: Duration, json: bool) -> Result<(), Failure> {
        let config = BlastConfig {
            target: route.server,
            pps: self.pps,
            sizes: self.sizes.clone(),
            flows: self.flows,
            duration,
            linger: self.linger,
            tag: u64::from_le_bytes(keys::entropy()?),
        };
        let (flows, mut summary) = (usize::from(self.flows.get()), Summary::default());
        #[cfg(feature = "dpdk")]
        if let Some(eal) = route.device.without_device() {
            use crate::server::device::Io;
            use crate::server::runtime::CorePlacement;
            let workers = usize::from(self.echo_workers);
            let (placement, link) =
                (CorePlacement::new(workers, &[], None)?, eal.open_ring_link(workers, flows, 0)?);
            let target = tickmesh_pmd::dpdk::RingLinkConfig::new(workers, flows).server.address;
            let echoes = super::echo::Echoes::start(link.server_ports, &placement, Io::Dpdk)?;
            let mut drops = send(BlastConfig { target, ..config }, link.bots_port, &link.bots, &mut summary)?;
            let tally = echoes.stop()?;
            tally.add_queues(&mut summary);
            drops.extend(tally.all().drops().map(|(name, count)| (format!("echo.{name}"), count)));
            summary.add_checks(drops);
            summary.print(json);
            return Ok(());
        }
        let drops = match route.device.io()? {
            #[cfg(feature = "dpdk")]
            crate::server::device::Io::Dpdk => {
                let (device, port) = crate::server::device::dpdk::open_towards(route, flows, self.next_hop)?;
                send(config, port, &device, &mut summary)?
            }
            _ => {
                let port = socket::connect(route.server, flows).map_err(Failure::new)?;
                send(config, port, &Sockets::new(), &mut summary)?
            }
        };
        summary.add_checks(drops);
        summary.print(json);
        Ok(())
    }
}

/// Runs the generator to its end, and adds its figures to `summary`. Returns what this end dropped.
fn send<P: Port>(
    config: BlastConfig,
    port: P,
    carrier: &dyn Carrier,
    summary: &mut Summary,
) -> Result<Vec<(String, u64)>, Failure> {
    log!("{} flows to {} over {}", config.flows, config.target, carrier.describe());
    summary.set("flows", config.flows.get());
    let (mut blast, interrupt, clock) = (Blast::new(config, port), Interrupt::catch()?, SystemClock::start());
    let (mut now, mut next_progress) = (clock.now(), PROGRESS_EVERY);
    while !blast.is_finished(now) {
        if interrupt.has_come() {
            blast.stop(now);
        }
        if !blast.poll(now) {
            let wait = blast.until_next(now).map_or(LONGEST_WAIT, |wait| wait.min(LONGEST_WAIT));
            blast.port().wait(wait);
        }
        if now >= next_progress {
            next_progress = now + PROGRESS_EVERY;
            let BlastReport { sent, echoed, .. } = blast.report();
            log!("{:6.0} s  {sent} sent, {echoed} echoed", now.as_secs_f64());
        }
        now = clock.now();
    }
    add_report(summary, blast.report());
    summary.set("pmd", carrier.pmd());
    let drops = blast.port().counters().drops().map(|(name, count)| (name.to_owned(), count));
    Ok(drops.chain(carrier.drops()).collect())
}

fn add_report(summary: &mut Summary, report: &BlastReport) {
    let &BlastReport { offered, sent, sent_bytes, echoed, duplicates, strays, .. } = report;
    let (seconds, refused, lost) = (report.elapsed.as_secs_f64(), report.refused(), report.lost());
    let [mpps, echoed_mpps, mbps] =
        [sent, echoed, 8 * sent_bytes].map(|count| share(count as f64, seconds) / 1e6);
    summary.line(
        "sent",
        format!("{sent} in {seconds:.2} s: {mpps:.3} Mpps, {mbps:.1} Mbit/s of payload; {refused} refused"),
    );
    summary.set("seconds", rounded(seconds, 3));
    summary.set("mpps", rounded(mpps, 6));
    summary.set("echoed_mpps", rounded(echoed_mpps, 6));
    let counts = [("offered", offered), ("sent", sent), ("sent_bytes", sent_bytes), ("refused", refused)];
    for (key, count) in
        counts.into_iter().chain([("echoed", echoed), ("duplicates", duplicates), ("strays", strays)])
    {
        summary.set(key, count);
    }

    // Silence may be a sink as well as a total loss, so it gives no figure.
    let (answered, loss) = (echoed > 0, share(lost as f64, sent as f64));
    let round_trips =
        PERCENTILES.map(|(name, at)| (name, report.round_trips.value_at_quantile(at) as f64 / 1e3));
    summary.set("lost", answered.then_some(lost));
    summary.set("loss", answered.then_some(loss));
    for (name, micros) in round_trips {
        summary.set(&format!("rtt_{name}_us"), answered.then_some(micros));
    }
    if answered {
        let rest = format!("{lost} lost ({:.3}%), {duplicates} duplicates, {strays} strays", 100.0 * loss);
        summary.line("echoed", format!("{echoed}: {echoed_mpps:.3} Mpps; {rest}"));
        summary.line(
            "round trip",
            round_trips.map(|(name, micros)| format!("{name} {micros:.1} µs")).join(", "),
        );
    } else {
        summary
            .line("echoed", format!("none, and {strays} strays: loss and round trips need `serve --echo`"));
    }
}

fn parse_mac(text: &str) -> Result<Mac, &'static str> {
    let bytes: Option<Vec<_>> = text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok()).collect();
    let mac =
        bytes.and_then(|bytes| Mac::try_from(bytes).ok()).filter(|mac| *mac != [0; 6] && mac[0] & 1 == 0);
    mac.ok_or("expected one station's Ethernet address, such as 02:00:00:00:00:01")
}
