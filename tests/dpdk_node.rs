//! A whole node on real DPDK devices, on one thread in virtual time: what it allocates, and what it gives back.
#![cfg(all(feature = "dpdk", feature = "games"))]

mod nics;

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use tickmesh_arena::Arena;
use tickmesh_loadgen::{Swarm, SwarmConfig};
use tickmesh_pmd::dpdk::{
    Device, DeviceConfig, DeviceSpec, DpdkPort, Eal, EalConfig, FlowRules, Hugepages, Pool, RingLink,
    RingLinkConfig, Rss,
};
use tickmesh_pmd::{DropReason, Flow, MAX_PAYLOAD, Port};
use tickmesh_shard_workers::{
    Access, Activity, AdminRequest, Clock, MapSnapshot, Node, Settings, Tap, Totals,
};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Setup, Tick};
use tickmesh_wire::{PrivateKey, Rates};

use crate::nics::{GVE, I40E, IAVF, PROFILES, Profile};

const BOTS: usize = 150;
const MBUFS: usize = 4_095;
const TICK_HZ: u16 = 60;
const SECOND: u64 = TICK_HZ as u64;
const UNIX_EPOCH: u64 = 1_800_000_000;
/// Enough for a tick's work. On `net_null` the workers are never idle.
const ROUNDS_PER_MS: usize = 50;

struct VirtualClock(Duration);

impl Clock for VirtualClock {
    fn now(&self) -> Duration {
        self.0
    }

    fn unix_seconds(&self) -> u64 {
        UNIX_EPOCH + self.0.as_secs()
    }
}

fn eal() -> Eal {
    Eal::start(&EalConfig::default()).unwrap()
}

fn key() -> PrivateKey {
    PrivateKey::from_bytes([1; 32])
}

struct Rig {
    node: Node<Arena, DpdkPort>,
    swarm: Option<Swarm<Arena, DpdkPort>>,
    devices: Vec<Device>,
    flow_rules: Option<FlowRules>,
    clock: VirtualClock,
    ticks: u64,
    totals: Totals,
    checkpoints: u64,
    is_finished: bool,
    /// The workers' allocations since the last tick ended.
    pending: u64,
    /// Each tick without a checkpoint in which the workers allocated, and how often they did.
    allocations: Vec<(u64, u64)>,
}

impl Rig {
    fn new(
        workload: &str,
        journal: Option<u64>,
        address: SocketAddr,
        ports: Vec<DpdkPort>,
        devices: Vec<Device>,
    ) -> Self {
        let setup = Setup::new(workload, BOTS as u32, TICK_HZ);
        let genesis = Genesis { setup, seed: 1, key: None, tick: Tick(0), max_rewind_ms: 250 };
        let rules = genesis.rules::<Arena>().unwrap();
        let settings = Settings { journal, ..Settings::new(&genesis, &rules) };
        let access = Access { key: key(), protocol_id: 1, addresses: vec![address], entropy: [2; 64] };
        Self {
            node: Node::new(&rules, &settings, &access, ports).unwrap(),
            swarm: None,
            flow_rules: devices[0].flow_rules(),
            devices,
            clock: VirtualClock(Duration::ZERO),
            ticks: 0,
            totals: Totals::default(),
            checkpoints: 0,
            is_finished: false,
            pending: 0,
            allocations: Vec::new(),
        }
    }

    fn on_rings(workload: &str, workers: usize, journal: Option<u64>) -> Self {
        let mut config = RingLinkConfig::new(workers, BOTS);
        (config.server.pool_mbufs, config.bots.pool_mbufs) = (MBUFS, MBUFS);
        Self::on_link(workload, journal, config.server.address, RingLink::open(eal(), &config).unwrap())
    }

    fn on_link(workload: &str, journal: Option<u64>, server: SocketAddr, link: RingLink) -> Self {
        let config = SwarmConfig {
            bots: BOTS,
            server,
            key: key(),
            protocol_id: 1,
            first_client_id: 1,
            unix_epoch: UNIX_EPOCH,
            rates: Rates { bytes_per_s: 0, update_hz: 30, command_hz: 30 },
            seed: 3,
            entropy: [4; 32],
        };
        let rig = Self::new(workload, journal, server, link.server_ports, vec![link.server, link.bots]);
        Self { swarm: Some(Swarm::new(config, Default::default(), link.bots_port)), ..rig }
    }

    /// Lets a millisecond pass.
    fn advance(&mut self) {
        let work = allocation_counter::measure(|| {
            for _ in 0..ROUNDS_PER_MS {
                let (mut is_busy, mut is_finished) = (false, true);
                for worker in &mut self.node.workers {
                    let activity = worker.poll(&self.clock);
                    is_busy |= activity == Activity::Busy;
                    is_finished &= activity == Activity::Finished;
                }
                self.is_finished = is_finished;
                if !is_busy {
                    break;
                }
            }
        });
        self.pending += work.count_total;
        while let Some(reports) = self.node.monitor.poll() {
            self.ticks += 1;
            self.totals = reports.iter().map(|report| &report.totals).sum();
            match (std::mem::take(&mut self.pending), &reports[0].checkpoint) {
                (_, Some(_)) => self.checkpoints += 1,
                (0, None) => {}
                (count, None) => self.allocations.push((self.ticks, count)),
            }
        }
        while self.flow_rules.as_mut().is_some_and(FlowRules::poll) {}
        if let Some(swarm) = &mut self.swarm {
            while swarm.poll(self.clock.0, |_, _| {}) {}
        }
        self.clock.0 += Duration::from_millis(1);
    }

    #[track_caller]
    fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        let limit = self.clock.0 + Duration::from_secs(120);
        while !is_done(self) {
            assert!(self.clock.0 < limit, "gave up waiting for {what}");
            self.advance();
        }
    }

    fn run_ticks(&mut self, ticks: u64) {
        let end = self.ticks + ticks;
        self.run_until("ticks", |rig| rig.ticks >= end);
    }

    #[track_caller]
    fn assert_all_play(&self) {
        let tally = self.swarm.as_ref().unwrap().tally(self.clock.0);
        assert_eq!((tally.playing, tally.state_mismatches), (BOTS as u64, 0));
        assert!(tally.verified_states > 0);
    }

    /// Stops the node as a signal does, closes everything, and checks the pools.
    #[track_caller]
    fn assert_stops_with_every_mbuf_free(mut self) {
        self.node.stopper.stop();
        self.run_until("the node to stop", |rig| rig.is_finished);
        assert_eq!(self.flow_rules.as_ref().map_or(0, FlowRules::count), 0, "a rule has outlived its client");
        let pools: Vec<Pool> = self.devices.iter().map(|device| device.pool().clone()).collect();
        drop(self);
        for pool in pools {
            assert_eq!(pool.free(), pool.capacity(), "mbufs were leaked or freed twice");
        }
    }
}

fn steady_ticks_allocate_nothing(workload: &str, workers: usize) {
    for journal in [None, Some(2 * SECOND)] {
        let mut rig = Rig::on_rings(workload, workers, journal);
        rig.run_ticks(5 * SECOND);
        rig.assert_all_play();
        assert!(!rig.allocations.is_empty(), "joins allocate, so the counter must have seen them");
        rig.allocations.clear();

        let (before, checkpoints) = (rig.totals.counters, rig.checkpoints);
        rig.run_ticks(10 * SECOND);
        if workers > 1 {
            rig.run_until("a rebalance", |rig| rig.totals.counters.rebalances > before.rebalances);
            rig.run_ticks(2 * SECOND);
        }
        let during = rig.totals.counters.since(&before);
        assert_eq!((during.session_handoffs > 0, during.forwarded > 0), (workers > 1, workers > 1));
        assert_eq!(
            (during.effects > 0, rig.checkpoints > checkpoints),
            (workload == "battle", journal.is_some())
        );
        rig.assert_all_play();
        assert_eq!(rig.allocations, [], "(tick, allocations), with the journal at {journal:?}");
    }
}

#[test]
fn one_worker_allocates_nothing_in_a_field() {
    steady_ticks_allocate_nothing("field", 1);
}

#[test]
fn one_worker_allocates_nothing_in_a_battle() {
    steady_ticks_allocate_nothing("battle", 1);
}

#[test]
fn three_workers_allocate_nothing_in_a_field_through_handoffs_and_a_rebalance() {
    steady_ticks_allocate_nothing("field", 3);
}

#[test]
fn three_workers_allocate_nothing_in_a_battle_through_handoffs_and_a_rebalance() {
    steady_ticks_allocate_nothing("battle", 3);
}

#[test]
fn admin_requests_allocate_nothing_and_find_each_player_once_in_every_tick_through_handoffs() {
    let mut rig = Rig::on_rings("battle", 3, None);
    let mut admin_handle = rig.node.monitor.take_admin_handle().unwrap();
    rig.run_ticks(5 * SECOND);
    rig.allocations.clear();
    let (before, wanted) = (rig.totals.counters, Arc::new(1_000.into()));
    let mut send = |make: &dyn Fn() -> AdminRequest| admin_handle.send((0..3).map(|_| make()).collect());
    send(&|| AdminRequest::Tap(Some(Box::new(Tap::new(None, &wanted, 20_000))))).unwrap();
    let snapshot = || AdminRequest::MapSnapshot(Box::new(MapSnapshot::new(1, 100)));
    assert_eq!(std::iter::from_fn(|| send(&snapshot)).count(), 15, "sixteen admin requests may be under way");
    rig.run_ticks(5);
    for _ in 0..3 * SECOND {
        let list = |_| AdminRequest::List { indices: 0..1_024, clients: Vec::with_capacity(1_024), end: 0 };
        let receipt = admin_handle.send((0..3).map(list).collect()).unwrap();
        rig.run_ticks(1);
        let answers = admin_handle.take(receipt).unwrap().into_iter();
        let clients = answers
            .flat_map(|it| if let AdminRequest::List { clients, .. } = it { clients } else { panic!() });
        let mut ids: Vec<_> = clients.map(|client| client.client_id).collect();
        ids.sort_unstable();
        assert_eq!(ids, (1..=BOTS as u64).collect::<Vec<_>>());
    }
    assert!(rig.totals.counters.since(&before).session_handoffs > 0);
    assert_eq!(wanted.load(std::sync::atomic::Ordering::Relaxed), 0, "a tap ran out of memory");
    assert_eq!(rig.allocations, []);
}

#[test]
fn every_mbuf_is_back_after_a_node_has_played_on_net_ring() {
    for workers in [1, 3] {
        let mut rig = Rig::on_rings("battle", workers, None);
        rig.run_ticks(3 * SECOND);
        rig.assert_all_play();
        // More than a pool holds, so each mbuf has been used again.
        assert!(rig.totals.port.tx_packets.min(rig.totals.port.rx_packets) > MBUFS as u64);
        rig.assert_stops_with_every_mbuf_free();
    }
}

#[test]
fn every_mbuf_is_back_after_a_node_has_run_on_net_null() {
    let config = DeviceConfig { pool_mbufs: 2 * MBUFS + 1, ..RingLinkConfig::new(2, 1).server };
    let (device, ports) = Device::open(eal(), &DeviceSpec::Vdev("net_null0".into()), &config).unwrap();
    let mut rig = Rig::new("field", None, config.address, ports, vec![device]);
    rig.run_ticks(10);
    assert!(rig.totals.drops().map(|(_, count)| count).sum::<u64>() > 10 * config.pool_mbufs as u64);
    rig.assert_stops_with_every_mbuf_free();
}

/// Runs `test` with each of `profiles`, each in a process of its own. That process runs the calling test again.
fn on_profiles(profiles: &[Profile], test: impl Fn(&Profile)) {
    if let Ok(driver) = std::env::var("PROFILE_DRIVER") {
        return test(profiles.iter().find(|profile| profile.driver == driver).unwrap());
    }
    for profile in profiles {
        let mut child = Command::new("/proc/self/exe");
        child.args(["--exact", std::thread::current().name().unwrap()]).envs(profile.environment());
        let output = child.output().unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(
            output.status.success() && stdout.contains("1 passed"),
            "{}: {stdout}{stderr}",
            profile.driver
        );
    }
}

/// A ring link whose server's end has the profile's queues over one pair of rings.
fn profiled_link(config: &mut RingLinkConfig) -> RingLink {
    (config.server.pool_mbufs, config.bots.pool_mbufs, config.bots.max_queues) = (4 * MBUFS, MBUFS, 1);
    let eal = Eal::start(&EalConfig { memory_mb: 640, hugepages: Hugepages::Never, ..EalConfig::default() });
    RingLink::open(eal.unwrap(), config).unwrap()
}

/// Sends a datagram of `length` bytes from one port, and has all `others` poll. Returns which of them got it.
fn pass(from: &mut DpdkPort, (flow, length): (Flow, usize), others: &mut [DpdkPort]) -> Option<usize> {
    let packet = from.allocate().expect("the pool is empty");
    from.send(Duration::ZERO, packet, length, &flow);
    from.flush(Duration::ZERO);
    (0..others.len()).chain(0..others.len()).find(|&number| {
        let mut burst = Vec::new();
        others[number].receive(Duration::ZERO, &mut burst);
        !burst.is_empty()
    })
}

fn play_on(profile: &Profile, workers: usize, is_ipv6: bool) {
    let mut config = RingLinkConfig::new(workers, BOTS);
    if is_ipv6 {
        config.server.address = "[2001:2::1]:40000".parse().unwrap();
        config.bots.address = "[2001:2::2]:1024".parse().unwrap();
    }
    let (mut link, queues) = (profiled_link(&mut config), profile.usable_queues(workers));
    let rss = if queues > 1 && profile.table_size > 0 { Rss::Programmed } else { Rss::Off };
    let info = link.server.info();
    assert_eq!(
        (info.queues, info.rss, info.tx_checksum_offload),
        (queues, rss, profile.fills_checksums(is_ipv6))
    );

    // Each transmit ring goes round twice, so that the driver keeps all the mbufs that it ever will.
    let (to_bots, bots) = ((Flow::to(config.bots.address, 0), 1), std::slice::from_mut(&mut link.bots_port));
    for port in &mut link.server_ports[..queues] {
        assert!((0..2 * profile.descriptors.min(1_024)).all(|_| pass(port, to_bots, bots).is_some()));
    }
    for bot in (0..BOTS as u16).filter(|_| rss == Rss::Programmed && queues == workers) {
        let source = SocketAddr::new(config.bots.address.ip(), config.bots.address.port() + bot);
        let home = link.server_ports[0].home_worker(&Flow::to(source, 0));
        let to_server = (Flow::to(config.server.address, bot.into()), 1);
        assert_eq!(pass(&mut link.bots_port, to_server, &mut link.server_ports), Some(home));
    }

    let mut rig = Rig::on_link("field", None, config.server.address, link);
    rig.run_ticks(SECOND);
    rig.assert_all_play();
    let before = rig.totals;
    rig.run_ticks(SECOND / 2);
    let forwarded = rig.totals.counters.since(&before.counters).forwarded as f64
        / (rig.totals.port.rx_packets - before.port.rx_packets) as f64;
    match profile.rules[usize::from(is_ipv6)] {
        _ if workers == 1 => assert_eq!(forwarded, 0.0),
        0 => assert!(forwarded > 0.6, "{forwarded}"),
        rules if rules >= BOTS && queues == workers => assert!(forwarded < 0.02, "{forwarded}"),
        _ => assert!(rig.flow_rules.as_ref().unwrap().count() > 0),
    }
    let drops: Vec<_> =
        rig.totals.drops().filter(|(name, count)| name.starts_with("port.") && *count > 0).collect();
    assert_eq!(drops, []);
    rig.assert_stops_with_every_mbuf_free();
}

#[test]
fn a_flow_rule_goes_even_if_its_removal_finds_the_queue_full() {
    on_profiles(&[I40E], |_| {
        let mut config = RingLinkConfig::new(2, BOTS);
        let mut link = profiled_link(&mut config);
        let mut rules = link.server.flow_rules().unwrap();
        let flows = Vec::from_iter((1..=20_000).map(|port| Flow::to(([198, 18, 0, 2], port).into(), 0)));
        flows[..100].iter().for_each(|flow| link.server_ports[0].steer(flow, true));
        while rules.poll() {}
        assert!(rules.count() > 0);
        flows.iter().rev().for_each(|flow| link.server_ports[0].steer(flow, false));
        while rules.poll() {}
        assert_eq!((rules.count(), rules.unmet()), (0, 20_000 - 16_384));
    });
}

macro_rules! profile_tests {
    ($($name:ident: $workers:literal, $is_ipv6:literal;)*) => {$(
        #[test]
        fn $name() {
            on_profiles(&PROFILES, |profile| play_on(profile, $workers, $is_ipv6));
        }
    )*};
}

profile_tests! {
    every_driver_profile_plays_on_1_worker_over_ipv4: 1, false;
    every_driver_profile_plays_on_1_worker_over_ipv6: 1, true;
    every_driver_profile_plays_on_4_workers_over_ipv4: 4, false;
    every_driver_profile_plays_on_4_workers_over_ipv6: 4, true;
    every_driver_profile_plays_on_64_workers_over_ipv4: 64, false;
    every_driver_profile_plays_on_64_workers_over_ipv6: 64, true;
}

#[test]
fn a_virtual_function_is_asked_for_our_vlan() {
    on_profiles(&[IAVF], |_| {
        let mut config = RingLinkConfig::new(1, 1);
        (config.server.vlan, config.bots.vlan) = (Some(100), Some(100));
        let mut link = profiled_link(&mut config);
        assert_eq!(
            pass(&mut link.bots_port, (Flow::to(config.server.address, 0), 1), &mut link.server_ports),
            Some(0)
        );
    });
}

#[test]
fn a_frame_that_the_driver_refuses_is_counted_and_holds_up_no_other() {
    on_profiles(&[GVE], |_| {
        let mut config = RingLinkConfig::new(1, 1);
        let RingLink { server_ports: mut ports, bots_port, .. } = profiled_link(&mut config);
        let (flow, mut bots) = (Flow::to(config.bots.address, 0), [bots_port]);
        assert_eq!(
            [MAX_PAYLOAD, 1].map(|length| pass(&mut ports[0], (flow, length), &mut bots)),
            [None, Some(0)]
        );
        assert_eq!(
            (ports[0].counters().tx_packets, ports[0].counters().dropped(DropReason::TxRefused)),
            (1, 1)
        );
    });
}
