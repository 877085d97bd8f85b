//! A small node on a simulated network, the same every time.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use tickmesh_pmd::sim::{Network, SimPort};
use tickmesh_pmd::{Flow, Packet, Port};
use tickmesh_shard_workers::{Access, Activity, Clock, Node, Report, Settings};
use tickmesh_sim::engine::{Genesis, Rules};
use tickmesh_sim::{Game, Setup, Tick};
use tickmesh_wire::{ConnectToken, PrivateKey, TokenParams};

pub const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 40_000);
pub const KEY: PrivateKey = PrivateKey::from_bytes([1; 32]);
pub const PROTOCOL_ID: u64 = 1;
pub const UNIX_SECONDS: u64 = 1_800_000_000;
pub const STEP: Duration = Duration::from_millis(8);
const WORKERS: usize = 2;

pub fn genesis<G: Game>() -> Genesis {
    let setup = Setup::new(G::WORKLOADS[0], 4, 60);
    Genesis { setup, seed: 1, key: None, tick: Tick(0), max_rewind_ms: 100 }
}

pub fn rules<G: Game>() -> Rules<G> {
    genesis::<G>().rules().expect("the game has its first workload")
}

pub fn access() -> Access {
    Access { key: KEY, protocol_id: PROTOCOL_ID, addresses: vec![SERVER], entropy: [5; 64] }
}

pub fn token_params(client_id: u64, user_data: [u8; 256]) -> TokenParams<'static> {
    let (created, expires) = (UNIX_SECONDS, UNIX_SECONDS + 30);
    TokenParams {
        protocol_id: PROTOCOL_ID,
        client_id,
        servers: &[SERVER],
        created,
        expires,
        timeout_seconds: 5,
        user_data,
    }
}

pub fn token(client_id: u64, user_data: [u8; 256]) -> ConnectToken {
    ConnectToken::issue(&KEY, &token_params(client_id, user_data), [client_id as u8; 32])
        .expect("it lists a server")
}

struct At(Duration);

impl Clock for At {
    fn now(&self) -> Duration {
        self.0
    }

    fn unix_seconds(&self) -> u64 {
        UNIX_SECONDS
    }
}

pub struct Host<G: Game> {
    pub network: Network,
    pub node: Node<G, SimPort>,
    pub now: Duration,
}

impl<G: Game> Host<G> {
    pub fn new(rules: &Rules<G>, settings: &Settings) -> Self {
        let network = Network::new(1);
        let node = Node::new(rules, settings, &access(), network.server(SERVER, WORKERS));
        Self { network, node: node.expect("the settings are sound"), now: Duration::ZERO }
    }

    /// Moves time on by one [`STEP`], and shows `read` the reports of each tick that ends.
    pub fn step(&mut self, mut read: impl FnMut(&[Box<Report<G>>])) {
        self.now += STEP;
        let clock = At(self.now);
        while self
            .node
            .workers
            .iter_mut()
            .map(|it| it.poll(&clock))
            .filter(|&it| it == Activity::Busy)
            .count()
            > 0
        {}
        while let Some(reports) = self.node.monitor.poll() {
            let tick = reports[0].tick;
            read(reports);
            self.node.monitor.progress().publish(tick, tick, false);
        }
    }
}

pub fn send(port: &mut SimPort, now: Duration, datagram: &[u8]) {
    let mut packet = port.allocate().expect("a simulated port has no pool to empty");
    packet.payload_mut()[..datagram.len()].copy_from_slice(datagram);
    port.send(now, packet, datagram.len(), &Flow::to(SERVER, 0));
}

pub fn receive(port: &mut SimPort, now: Duration) -> Vec<Vec<u8>> {
    let mut burst = Vec::new();
    while port.receive(now, &mut burst) {}
    burst.iter().map(|received| received.packet.payload().to_vec()).collect()
}
