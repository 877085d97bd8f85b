//! The listen server: the real workers on a simulated network, paced by the window's clock.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tickmesh::client::{Client, Config};
use tickmesh::network::SimPort;
use tickmesh::{Settings, Simulation};
use tickmesh_arena::{Arena, Workload};
use tickmesh_pmd::{Flow, Packet, Port};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Setup, Tick};

use super::lag::Datagram;
use super::rival::{self, Rival};
use crate::borders::Borders;
use crate::error::Error;
use crate::options::Options;

const PLAYER: (Ipv4Addr, u16) = (Ipv4Addr::new(198, 18, 0, 9), 1_024);
/// Rivals decode and predict all that they see. Any more bots are the cheap ones of load tests.
const MOST_RIVALS: u32 = 47;
/// The server's default.
const MAX_REWIND_MS: u16 = 500;

pub struct Listen {
    simulation: Simulation<Arena>,
    port: SimPort,
    rivals: usize,
    pub borders: Borders,
}

impl Listen {
    pub fn start(options: &Options) -> Result<(Self, Client<Arena>), Error> {
        let listen = &options.listen;
        let setup = Setup::new(&listen.workload, listen.bots + 1, 60);
        let genesis =
            Genesis { setup, seed: listen.seed, key: None, tick: Tick(0), max_rewind_ms: MAX_REWIND_MS };
        let rules = genesis.rules::<Arena>().map_err(Error::Setup)?;
        // The borders that are drawn are those of the start.
        let settings = Settings { rebalance: false, ..Settings::new(&genesis, &rules) };
        let mut simulation =
            Simulation::new(&rules, &settings, listen.workers.into()).map_err(Error::Setup)?;

        let rivals = if rules.game.workload() == Workload::Arena { listen.bots.min(MOST_RIVALS) } else { 0 };
        for number in 0..rivals as usize {
            let client_id = number as u64 + 2;
            let player = simulation.connect(client_id, rival::name(number).as_bytes(), Config::default());
            let (player, mut rival) = (simulation.player(player), Rival::new(listen.seed ^ client_id << 32));
            player.frame = Duration::from_millis(16);
            player.steer(move |client, now| rival.play(client, now));
        }
        if listen.bots > rivals {
            simulation.start_bots((listen.bots - rivals) as usize, Config::default().rates);
        }
        let client = simulation.client(1, options.name.as_bytes(), options.rates.config());
        let port = simulation.network().clients(SocketAddr::from(PLAYER), 1);
        let borders = Borders::even(&rules.geometry, listen.workers.into());
        Ok((Self { simulation, port, rivals: rivals as usize, borders }, client))
    }

    /// Runs for a millisecond, and returns the time.
    pub fn step(&mut self) -> Duration {
        self.simulation.run_for(Duration::from_millis(1));
        for number in 0..self.rivals {
            rival::listen(&mut self.simulation.player(number).client);
        }
        self.simulation.now()
    }

    pub fn send(&mut self, datagram: &Datagram) {
        if let Some(mut packet) = self.port.allocate() {
            packet.payload_mut()[..datagram.bytes.len()].copy_from_slice(&datagram.bytes);
            self.port.send(self.simulation.now(), packet, datagram.bytes.len(), &Flow::to(datagram.peer, 0));
        }
    }

    pub fn receive(&mut self) -> impl Iterator<Item = Datagram> + use<> {
        let mut burst = Vec::new();
        while self.port.receive(self.simulation.now(), &mut burst) {}
        burst.into_iter().map(|it| Datagram { peer: it.flow.remote, bytes: it.packet.payload().to_vec() })
    }

    /// How often a session has moved to another worker.
    pub fn session_handoffs(&self) -> u64 {
        self.simulation.totals().counters.session_handoffs
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use tickmesh_arena::Entity;
    use tickmesh_sim::State;

    use super::*;

    #[test]
    fn rivals_fight_and_each_entity_starts_on_the_worker_that_the_borders_show() {
        let (mut town, _) =
            Listen::start(&Options::parse_from(["", "--workload=town", "--bots=200"])).unwrap();
        town.simulation.run_ticks(2);
        let props = town.simulation.entities().filter(|(_, record)| matches!(record.state, Entity::Prop(_)));
        // What spawns within the hysteresis of its spawner's range stays with that worker, the first.
        let placed: Vec<_> = props.filter(|(worker, _)| *worker > 0).collect();
        assert!(placed.len() > 700);
        assert!(
            placed.iter().all(|(worker, it)| town.borders.owner(it.state.position().unwrap()) == *worker)
        );

        let (mut arena, _) = Listen::start(&Options::parse_from(["", "--workers=1"])).unwrap();
        while arena.step() < Duration::from_secs(20) {}
        let scores = arena.simulation.entities().find_map(|(_, record)| match &record.state {
            Entity::Scoreboard(board) => Some(board.scores),
            _ => None,
        });
        assert!(scores.unwrap().iter().all(|&kills| kills >= 3), "{scores:?}");
    }
}
