//! `serve --echo`: the bare receive-parse-send loop, with no game behind it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;
use tickmesh_loadgen::Echo;
use tickmesh_pmd::{Port, PortCounters, socket};
use tickmesh_shard_workers::{Clock, SystemClock};

use crate::Failure;
use crate::cli::serve::RunOptions;
use crate::cli::summary::{Summary, rounded, share};
use crate::server::device::{Carrier, DeviceOptions, Io, Sockets, Watch};
use crate::server::listen::Listen;
use crate::server::notify::Supervisor;
use crate::server::runtime::{CorePlacement, Interrupt};

/// How long it may take anyone to notice that it is time to stop.
const STOP_CHECK: Duration = Duration::from_millis(20);

/// Reflects at `listen` until `duration` is over or a signal comes.
pub(crate) fn run(
    device: &DeviceOptions,
    listen: &Listen,
    workers: usize,
    placement: &CorePlacement,
    &RunOptions { duration, json, .. }: &RunOptions,
) -> Result<(), Failure> {
    let interrupt = Interrupt::catch()?;
    let serve = |bound: &[SocketAddr], carrier: &dyn Carrier| {
        let (over, clock) = (carrier.describe(), SystemClock::start());
        log!("echoing on {} over {over}; {placement}", Listen::spell(bound));
        let (mut watch, mut supervisor) = (Watch::new(carrier), Supervisor::ready(bound[0]));
        while !interrupt.has_come()
            && carrier.check().is_ok()
            && duration.is_none_or(|duration| clock.now() < duration)
        {
            watch.poll(clock.now());
            supervisor.poll(clock.now(), clock.now().as_secs());
            thread::sleep(STOP_CHECK);
        }
    };
    let mut summary = Summary::default();
    let (carrier, tally): (Box<dyn Carrier>, _) = match device.io()? {
        #[cfg(feature = "dpdk")]
        Io::Dpdk => {
            let (device, ports) = crate::server::device::dpdk::open(device, listen, workers, 1)?;
            let (ports, audit) = crate::server::device::audit_rss(&device, ports);
            let echoes = Echoes::start(ports, placement, Io::Dpdk)?;
            serve(&listen.addresses, &device);
            audit.add_to(&mut summary);
            (Box::new(device), echoes.stop()?)
        }
        _ => {
            let ports = socket::listen_on_all(&listen.addresses, workers).map_err(Failure::new)?;
            let (bound, sockets) = (ports[0].local_addrs(), Sockets::new());
            let echoes = Echoes::start(ports, placement, Io::Socket)?;
            serve(&bound, &sockets);
            (Box::new(sockets), echoes.stop()?)
        }
    };

    let (all, seconds) = (tally.all(), tally.active.as_secs_f64());
    let mpps = share(all.tx_packets as f64, seconds) / 1e6;
    summary.line(
        "packets",
        format!(
            "{} in, {} out: {mpps:.3} Mpps over the {seconds:.2} s of traffic",
            all.rx_packets, all.tx_packets
        ),
    );
    summary.set("mpps", rounded(mpps, 6));
    summary.set("seconds", rounded(seconds, 3));
    summary.set("rx_packets", all.rx_packets);
    summary.set("tx_packets", all.tx_packets);
    tally.add_queues(&mut summary);
    summary.set("pmd", carrier.pmd());
    summary.set("link_up", carrier.link_up());
    summary.add_checks(all.drops().map(|(name, count)| (name.to_owned(), count)).chain(carrier.drops()));
    summary.print(json);
    carrier.check()
}

/// What the workers reflected.
pub(super) struct EchoTally {
    queues: Vec<PortCounters>,
    /// From the first datagram to the last.
    active: Duration,
}

impl EchoTally {
    pub fn all(&self) -> PortCounters {
        self.queues.iter().copied().sum()
    }

    pub fn add_queues(&self, summary: &mut Summary) {
        for (number, queue) in self.queues.iter().enumerate() {
            let label = if number == 0 { "echo queues" } else { "" };
            summary.line(label, format!("{number}: {} in, {} out", queue.rx_packets, queue.tx_packets));
        }
        let counts =
            |queue: &PortCounters| json!({"rx_packets": queue.rx_packets, "tx_packets": queue.tx_packets});
        summary.set("queues", self.queues.iter().map(counts).collect::<Vec<_>>());
    }
}

/// An echo on each port, each on its worker's core. Dropping this stops them.
pub(super) struct Echoes<P: Port> {
    threads: Vec<JoinHandle<Echo<P>>>,
    stop: Arc<AtomicBool>,
}

impl<P: Port<Packet: Send> + Send + 'static> Echoes<P> {
    pub fn start(ports: Vec<P>, placement: &CorePlacement, io: Io) -> Result<Self, Failure> {
        let mut echoes = Self { threads: Vec::new(), stop: Arc::default() };
        let (clock, yields) = (SystemClock::start(), io == Io::Dpdk && !placement.is_roomy());
        for (number, port) in ports.into_iter().enumerate() {
            let stop = Arc::clone(&echoes.stop);
            let thread = placement.spawn_worker(number, move || {
                let mut echo = Echo::new(port);
                while !stop.load(Relaxed) {
                    match echo.poll(clock.now()) {
                        true => {}
                        false if yields => thread::yield_now(),
                        false => echo.port().wait(STOP_CHECK),
                    }
                }
                echo
            });
            echoes.threads.push(thread?);
        }
        placement.step_aside();
        Ok(echoes)
    }

    pub fn stop(mut self) -> Result<EchoTally, Failure> {
        self.stop.store(true, Relaxed);
        let echoes: Result<Vec<_>, _> = self.threads.drain(..).map(JoinHandle::join).collect();
        let mut echoes = echoes.map_err(|_| Failure::new("a worker panicked, as shown above"))?;
        let span = echoes.iter().filter_map(Echo::first_and_last).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        Ok(EchoTally {
            queues: echoes.iter_mut().map(|echo| echo.port().counters()).collect(),
            active: span.map_or(Duration::ZERO, |(first, last)| last - first),
        })
    }
}

impl<P: Port> Drop for Echoes<P> {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}
