//! A whole node and its clients on one thread, in virtual time, from one seed.

mod audit;
mod player;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

pub use audit::Audit;
pub use player::Player;
use tickmesh_client::{Client, Config};
use tickmesh_loadgen::{Swarm, SwarmConfig, Tally};
use tickmesh_pmd::cpu;
use tickmesh_pmd::sim::{Network, SimPort};
use tickmesh_shard_workers::{Access, Activity, Clock, Node, Settings, Stopper, Totals, Worker};
use tickmesh_sim::engine::{Envelope, Record, Rules};
use tickmesh_sim::{EntityId, Game, Random};
use tickmesh_wire::{ConnectToken, LinkStats, PrivateKey, Rates, TokenParams, USER_DATA_BYTES};

use self::audit::Auditor;
use crate::ledger::Ledger;

const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 40_000);
const BOTS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 2)), 1_024);
const PLAYERS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 3);
const PROTOCOL_ID: u64 = 1;
const UNIX_EPOCH: u64 = 1_800_000_000;
/// The most that time moves at once, unless it is set.
const STEP: Duration = Duration::from_millis(1);

struct VirtualClock {
    base: Duration,
    work: Box<dyn Fn() -> Duration>,
}

impl Clock for VirtualClock {
    fn now(&self) -> Duration {
        self.base + (self.work)()
    }

    fn unix_seconds(&self) -> u64 {
        UNIX_EPOCH + self.now().as_secs()
    }
}

/// The real workers, bots and clients over a simulated network. The same calls give the same run.
///
/// Every client that decodes is checked against the server as it goes: see [`Simulation::audit`].
pub struct Simulation<G: Game> {
    network: Network,
    clock: VirtualClock,
    workers: Vec<Worker<G, SimPort>>,
    worker_cpu: Vec<Duration>,
    next_due: Duration,
    step: Duration,
    stopper: Stopper,
    pub(crate) ledger: Ledger<G>,
    pub(crate) swarm: Option<Swarm<G, SimPort>>,
    players: Vec<Player<G>>,
    auditor: Auditor<G>,
    rules: Rules<G>,
    key: PrivateKey,
    random: Random,
}

/// Nothing in a simulation is secret, so its keys may come from its seed.
fn bytes<const N: usize>(random: &mut Random) -> [u8; N] {
    std::array::from_fn(|_| random.bits() as u8)
}

impl<G: Game> Simulation<G> {
    /// A node of `workers` on a perfect network, with no clients yet.
    ///
    /// # Errors
    /// A sentence that names the setting at fault.
    pub fn new(rules: &Rules<G>, settings: &Settings, workers: usize) -> Result<Self, String> {
        let mut random = Random::new(!settings.genesis.seed);
        let (network, key) = (Network::new(random.bits()), PrivateKey::from_bytes(bytes(&mut random)));
        let access = Access {
            key: key.clone(),
            protocol_id: PROTOCOL_ID,
            addresses: vec![SERVER],
            entropy: bytes(&mut random),
        };
        let ports = if workers == 0 { Vec::new() } else { network.server(SERVER, workers) };
        let node = Node::new(rules, settings, &access, ports)?;
        Ok(Self {
            network,
            clock: VirtualClock { base: Duration::ZERO, work: Box::new(Duration::default) },
            workers: node.workers,
            worker_cpu: vec![Duration::ZERO; workers],
            next_due: Duration::ZERO,
            step: STEP,
            stopper: node.stopper,
            ledger: Ledger::new(node.monitor, &rules.game, workers),
            swarm: None,
            players: Vec::new(),
            auditor: Auditor::new(rules, &settings.views),
            rules: rules.clone(),
            key,
            random,
        })
    }

    /// The network, to impair it.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Makes work take time, which it otherwise does not. `total` gives all the time spent so far.
    pub fn charge_work(&mut self, total: impl Fn() -> Duration + 'static) {
        self.clock.work = Box::new(total);
    }

    /// Lets time move by up to `step` at once, instead of 1 ms. A long run is then cheaper, and a datagram may be
    /// read that much late. Ticks keep their times.
    pub fn set_step(&mut self, step: Duration) {
        self.step = step.max(STEP);
    }

    /// Starts `bots` of the game's own.
    ///
    /// # Panics
    /// If bots have been started before, or there are none or more than 64,000.
    pub fn start_bots(&mut self, bots: usize, rates: Rates) {
        let config = SwarmConfig {
            bots,
            server: SERVER,
            key: self.key.clone(),
            protocol_id: PROTOCOL_ID,
            first_client_id: 1 << 32,
            unix_epoch: UNIX_EPOCH,
            rates,
            seed: self.random.bits(),
            entropy: bytes(&mut self.random),
        };
        self.swarm = Some(Swarm::new(config, self.network.clients(BOTS, bots)));
    }

    /// A new client with a fresh token for this server, which times out after ten seconds of silence.
    ///
    /// # Panics
    /// If `user_data` is over 256 bytes.
    pub fn client<H: Game>(&mut self, client_id: u64, user_data: &[u8], config: Config) -> Client<H> {
        let (created, mut padded) = (self.clock.unix_seconds(), [0; USER_DATA_BYTES]);
        padded[..user_data.len()].copy_from_slice(user_data);
        let params = TokenParams {
            protocol_id: PROTOCOL_ID,
            client_id,
            servers: &[SERVER],
            created,
            expires: created + 30,
            timeout_seconds: 10,
            user_data: padded,
        };
        let token = ConnectToken::issue(&self.key, &params, bytes(&mut self.random))
            .expect("one server, and a lifetime");
        Client::new(token, bytes(&mut self.random), self.now(), config)
    }

    /// Starts a client that the caller steers, at an address of its own. Returns its number for
    /// [`Simulation::player`].
    pub fn connect(&mut self, client_id: u64, user_data: &[u8], config: Config) -> usize {
        let mut client = self.client(client_id, user_data, config);
        client.share_rules(&self.rules);
        let port = self.network.clients((PLAYERS, 1_024 + self.players.len() as u16).into(), 1);
        self.players.push(Player::new(client, port));
        self.players.len() - 1
    }

    /// A client that [`Simulation::connect`] started.
    pub fn player(&mut self, number: usize) -> &mut Player<G> {
        &mut self.players[number]
    }

    /// Runs for `duration` of virtual time.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now() + duration;
        while self.now() < end {
            self.advance(true);
        }
    }

    /// Runs until `ticks` more have ended.
    ///
    /// # Panics
    /// If the server has been stopped.
    pub fn run_ticks(&mut self, ticks: u64) {
        let end = self.ticks() + ticks;
        while self.ticks() < end {
            assert!(self.next_due < Duration::MAX, "the server has stopped");
            self.advance(true);
        }
    }

    /// Lets `duration` pass with the server frozen.
    pub fn stall_server(&mut self, duration: Duration) {
        let end = self.now() + duration;
        while self.now() < end {
            self.advance(false);
        }
    }

    /// Asks the server to send its players away and stop, as a signal does.
    pub fn stop_server(&mut self) {
        self.stopper.stop();
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// The ticks that have ended.
    pub fn ticks(&self) -> u64 {
        self.ledger.ticks
    }

    /// The last tick's world hash.
    pub fn hash(&self) -> u64 {
        self.ledger.hash
    }

    /// What the workers have counted, added up.
    pub fn totals(&self) -> Totals {
        self.ledger.sum()
    }

    /// The longest that a changed, visible entity has gone unsent to any client.
    pub fn max_update_age(&self) -> Duration {
        self.ledger.window.max_update_age
    }

    /// What each worker has counted.
    pub fn worker_totals(&self) -> &[Totals] {
        &self.ledger.totals
    }

    /// What the bots have counted.
    pub fn tally(&self) -> Tally {
        self.swarm.as_ref().map(|swarm| swarm.tally(self.now())).unwrap_or_default()
    }

    /// The bots' clients.
    pub fn bots(&self) -> impl Iterator<Item = &Client<G>> {
        self.swarm.iter().flat_map(Swarm::clients)
    }

    /// The clients that [`Simulation::connect`] started, then the bots'.
    pub fn clients(&self) -> impl Iterator<Item = &Client<G>> {
        self.players.iter().map(|player| &player.client).chain(self.bots())
    }

    /// What the server measures of the link to the player of `avatar`.
    pub fn link(&self, avatar: EntityId) -> Option<LinkStats> {
        self.workers.iter().find_map(|worker| worker.link(avatar))
    }

    /// What comparing clients with the server has found.
    pub fn audit(&self) -> &Audit {
        &self.auditor.audit
    }

    /// Every entity on the server, with the worker that owns it.
    pub fn entities(&self) -> impl Iterator<Item = (usize, &Record<G::Entity>)> {
        let workers = self.workers.iter().enumerate();
        workers.flat_map(|(number, worker)| {
            worker.shard().store().owned().map(move |(_, record)| (number, record))
        })
    }

    /// Every effect in flight between two ticks.
    pub fn pending_effects(&self) -> impl Iterator<Item = &Envelope<G::Effect>> {
        self.workers.iter().flat_map(|worker| worker.shard().pending_effects())
    }

    /// An entity's state on the server.
    pub fn entity(&self, id: EntityId) -> Option<&G::Entity> {
        let mut stores = self.workers.iter().map(|worker| worker.shard().store());
        stores.find_map(|store| Some(&store.record(store.find_owned(id)?).state))
    }

    pub(crate) fn worker_cpu(&self) -> &[Duration] {
        &self.worker_cpu
    }

    fn advance(&mut self, server_runs: bool) {
        let limit = self.now() + self.step;
        if server_runs {
            self.run_workers(limit);
        }
        let now = self.now();
        if let Some(swarm) = &mut self.swarm {
            while swarm.poll(now, |client, tick| self.auditor.check_client(client, tick)) {}
        }
        self.players
            .iter_mut()
            .for_each(|player| player.run(now, |client, tick| self.auditor.check_client(client, tick)));
        let next = if server_runs { self.next_due.min(limit) } else { limit };
        self.clock.base += next.saturating_sub(now);
    }

    /// Polls the workers in turn until all are idle, or their work has used the time up to `limit`.
    fn run_workers(&mut self, limit: Duration) {
        let ticks_before = self.ledger.ticks;
        let mut is_settled = false;
        while !is_settled && self.clock.now() < limit {
            (is_settled, self.next_due) = (true, Duration::MAX);
            let mut cpu_before = cpu::thread_time();
            for (worker, spent) in self.workers.iter_mut().zip(&mut self.worker_cpu) {
                let mut activity = worker.poll(&self.clock);
                let worked = activity == Activity::Busy;
                while activity == Activity::Busy && self.clock.now() < limit {
                    activity = worker.poll(&self.clock);
                }
                match activity {
                    Activity::IdleUntil(due) => self.next_due = self.next_due.min(due),
                    Activity::Finished => {}
                    Activity::Busy | Activity::Waiting => self.next_due = Duration::ZERO,
                }
                is_settled &= !worked;
                if worked {
                    let cpu_now = cpu::thread_time();
                    *spent += cpu_now - std::mem::replace(&mut cpu_before, cpu_now);
                }
            }
            self.ledger.poll();
        }
        if is_settled && self.ledger.ticks > ticks_before && self.next_due > self.clock.now() {
            let bots = self
                .swarm
                .iter()
                .flat_map(|swarm| swarm.clients().enumerate().filter(|(number, _)| swarm.is_full(*number)));
            let clients =
                bots.map(|(_, client)| client).chain(self.players.iter().map(|player| &player.client));
            self.auditor.check_server(&self.workers, clients.filter_map(Client::avatar_id));
        }
    }
}
