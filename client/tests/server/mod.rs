//! A real server of one worker, on a socket of loopback.

use std::net::{IpAddr, SocketAddr};
use std::thread::JoinHandle;

use tickmesh_pmd::socket;
use tickmesh_shard_workers::{
    Access, Clock, Counters, IdleStrategy, Monitor, Node, Settings, Stopper, SystemClock, run_worker,
};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Game, Setup, Tick};
use tickmesh_wire::{ConnectToken, PrivateKey, TokenParams};

const KEY: PrivateKey = PrivateKey::from_bytes([1; 32]);

pub struct Server<G: Game> {
    pub address: SocketAddr,
    pub counters: Counters,
    monitor: Monitor<G>,
    stopper: Stopper,
    worker: JoinHandle<()>,
}

impl<G: Game> Server<G> {
    pub fn start(ip: IpAddr) -> Self {
        let setup = Setup::new(G::WORKLOADS[0], 2, 60);
        let genesis = Genesis { setup, seed: 1, key: None, tick: Tick(0), max_rewind_ms: 0 };
        let (rules, ports) = (genesis.rules::<G>().unwrap(), socket::listen((ip, 0).into(), 1).unwrap());
        let address = ports[0].local_addr();
        let mut settings =
            Settings { max_clients: 16, shed_overload: false, ..Settings::new(&genesis, &rules) };
        settings.rates.congested_update_hz = None;
        let access = Access { key: KEY, protocol_id: 1, addresses: vec![address], entropy: [2; 64] };
        let Node { mut workers, monitor, stopper, .. } =
            Node::new(&rules, &settings, &access, ports).unwrap();
        let worker = std::thread::spawn(move || {
            run_worker(&mut workers[0], &SystemClock::start(), IdleStrategy::Sleep)
        });
        Self { address, counters: Counters::default(), monitor, stopper, worker }
    }

    /// Takes the worker's reports. Without that it stops after four seconds.
    pub fn poll(&mut self) {
        while let Some(reports) = self.monitor.poll() {
            let tick = reports[0].tick;
            self.counters = reports[0].totals.counters;
            self.monitor.progress().publish(tick, tick, false);
        }
    }
}

impl<G: Game> Drop for Server<G> {
    fn drop(&mut self) {
        self.stopper.stop();
        while !self.worker.is_finished() {
            self.poll();
            std::thread::yield_now();
        }
    }
}

/// A token that every `Server` takes, if it is among `servers`.
pub fn token(client_id: u8, servers: &[SocketAddr], timeout_seconds: i32) -> ConnectToken {
    let created = SystemClock::start().unix_seconds();
    let params = TokenParams {
        protocol_id: 1,
        client_id: client_id.into(),
        servers,
        created,
        expires: created + 300,
        timeout_seconds,
        user_data: [0; _],
    };
    ConnectToken::issue(&KEY, &params, [client_id; 32]).unwrap()
}
