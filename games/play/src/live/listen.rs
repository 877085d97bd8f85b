//! The listen server: the real workers on a simulated network, paced by the window's clock.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tickmesh::client::{Client, Config};
use tickmesh::network::SimPort;
use tickmesh::{Settings, Simulation};
use tickmesh_pmd::{Flow, Packet, Port};
use tickmesh_sim::engine::{Genesis, Rules};
use tickmesh_sim::{Game, Setup, Tick};

use super::lag::Datagram;
use crate::error::Error;
use crate::options::Options;

const PLAYER: (Ipv4Addr, u16) = (Ipv4Addr::new(198, 18, 0, 9), 1_024);
/// The server's default.
const MAX_REWIND_MS: u16 = 500;

pub struct Listen<G: Game> {
    pub simulation: Simulation<G>,
    port: SimPort,
}

impl<G: Game> Listen<G> {
    pub(super) fn start(
        options: &Options,
        workload: &str,
        add_bots: impl FnOnce(&mut Simulation<G>, &Rules<G>) -> u32,
    ) -> Result<(Self, Client<G>), Error> {
        let listen = &options.listen;
        let setup = Setup { settings: listen.set.clone(), ..Setup::new(workload, listen.bots + 1, 60) };
        setup.check_keys::<G>().map_err(Error::Setup)?;
        let genesis =
            Genesis { setup, seed: listen.seed, key: None, tick: Tick(0), max_rewind_ms: MAX_REWIND_MS };
        let rules = genesis.rules::<G>().map_err(Error::Setup)?;
        // The borders that are drawn are those of the start.
        let settings = Settings { rebalance: false, ..Settings::new(&genesis, &rules) };
        let mut simulation =
            Simulation::new(&rules, &settings, listen.workers.into()).map_err(Error::Setup)?;

        let missing = listen.bots - add_bots(&mut simulation, &rules);
        if missing > 0 {
            simulation.start_bots(missing as usize, Config::default().rates);
        }
        let client = simulation.client(1, options.name.as_bytes(), options.rates.config());
        let port = simulation.network().clients(SocketAddr::from(PLAYER), 1);
        Ok((Self { simulation, port }, client))
    }

    /// Runs for a millisecond, and returns the time.
    pub(super) fn step(&mut self) -> Duration {
        self.simulation.run_for(Duration::from_millis(1));
        self.simulation.now()
    }

    pub(super) fn send(&mut self, datagram: &Datagram) {
        if let Some(mut packet) = self.port.allocate() {
            packet.payload_mut()[..datagram.bytes.len()].copy_from_slice(&datagram.bytes);
            self.port.send(self.simulation.now(), packet, datagram.bytes.len(), &Flow::to(datagram.peer, 0));
        }
    }

    pub(super) fn receive(&mut self) -> impl Iterator<Item = Datagram> + use<G> {
        let mut burst = Vec::new();
        while self.port.receive(self.simulation.now(), &mut burst) {}
        burst.into_iter().map(|it| Datagram { peer: it.flow.remote, bytes: it.packet.payload().to_vec() })
    }
}
