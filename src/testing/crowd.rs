//! A simulation's clients: its bots, and the players that a test steers.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tickmesh_client::{Client, Config};
use tickmesh_loadgen::{Behaviour, Swarm, SwarmConfig, Tally};
use tickmesh_pmd::sim::{Network, SimPort};
use tickmesh_shard_workers::Access;
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{EntityId, Game, Random, Tick};
use tickmesh_wire::{ConnectToken, PrivateKey, Rates, TokenParams, USER_DATA_BYTES};

use super::database::Database;
use super::drawn_error::DrawnError;
use super::{Player, UNIX_EPOCH};
use crate::Storage;

const BOTS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 2)), 1_024);
const PLAYERS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 3);
const PROTOCOL_ID: u64 = 1;

pub(crate) struct Crowd<G: Game> {
    pub network: Network,
    pub swarm: Option<Swarm<G, SimPort>>,
    pub players: Vec<Player<G>>,
    pub rules: Rules<G>,
    /// How bots that are started from now on play.
    pub behaviour: Behaviour<G>,
    /// From when it is measured.
    pub drawn_error: Option<DrawnError<G>>,
    pub database: Rc<RefCell<Database<G>>>,
    pub key: PrivateKey,
    random: Random,
}

/// Nothing in a simulation is secret, so its keys may come from its seed.
fn bytes<const N: usize>(random: &mut Random) -> [u8; N] {
    std::array::from_fn(|_| random.bits() as u8)
}

impl<G: Game> Crowd<G> {
    pub fn new(rules: &Rules<G>, seed: u64) -> Self {
        let mut random = Random::new(!seed);
        let (network, key) = (Network::new(random.bits()), PrivateKey::from_bytes(bytes(&mut random)));
        Self {
            network,
            swarm: None,
            players: Vec::new(),
            rules: rules.clone(),
            behaviour: Behaviour::default(),
            drawn_error: None,
            database: Database::new(&rules.game, Random::new(seed).fork(1)),
            key,
            random,
        }
    }

    /// Replaces the game's own `persist`, if there is a `storage`.
    pub fn set_storage(&mut self, storage: Option<Arc<dyn Storage<G>>>) {
        storage.into_iter().for_each(|storage| self.database.borrow_mut().storage = storage);
    }

    /// An id for an entity that a test places.
    pub fn new_id(&mut self) -> EntityId {
        EntityId(self.random.bits())
    }

    /// What lets this crowd in at a new server.
    pub fn access(&mut self, server: SocketAddr) -> Access {
        let entropy = bytes(&mut self.random);
        Access { key: self.key.clone(), protocol_id: PROTOCOL_ID, addresses: vec![server], entropy }
    }

    /// A new token for `server`, which times out after ten seconds of silence.
    pub fn token(
        &mut self,
        servers: &[SocketAddr],
        now: Duration,
        client_id: u64,
        user_data: &[u8],
    ) -> ConnectToken {
        let (created, mut padded) = (UNIX_EPOCH + now.as_secs(), [0; USER_DATA_BYTES]);
        padded[..user_data.len()].copy_from_slice(user_data);
        let params = TokenParams {
            protocol_id: PROTOCOL_ID,
            client_id,
            servers,
            created,
            expires: created + 30,
            timeout_seconds: 10,
            user_data: padded,
        };
        ConnectToken::issue(&self.key, &params, bytes(&mut self.random)).expect("a server, and a lifetime")
    }

    pub fn client_with<H: Game>(&mut self, token: ConnectToken, now: Duration, config: Config) -> Client<H> {
        Client::new(token, bytes(&mut self.random), now, config)
    }

    pub fn start_bots(&mut self, server: SocketAddr, bots: usize, rates: Rates) {
        let config = SwarmConfig {
            bots,
            server,
            key: self.key.clone(),
            protocol_id: PROTOCOL_ID,
            first_client_id: 1 << 32,
            unix_epoch: UNIX_EPOCH,
            rates,
            seed: self.random.bits(),
            entropy: bytes(&mut self.random),
        };
        self.swarm = Some(Swarm::new(config, self.behaviour.clone(), self.network.clients(BOTS, bots)));
    }

    pub fn client<H: Game>(
        &mut self,
        (server, now): (SocketAddr, Duration),
        client_id: u64,
        user_data: &[u8],
        config: Config,
    ) -> Client<H> {
        let token = self.token(&[server], now, client_id, user_data);
        self.client_with(token, now, config)
    }

    /// Gives `client` an address of its own, and returns its number.
    pub fn add_player(&mut self, client: Client<G>) -> usize {
        let port = self.network.clients((PLAYERS, 1_024 + self.players.len() as u16).into(), 1);
        self.players.push(Player::new(client, port));
        self.players.len() - 1
    }

    /// `inspect` sees each client that decodes, when it has just completed a snapshot.
    pub fn run(&mut self, now: Duration, mut inspect: impl FnMut(&Client<G>, Tick)) {
        if let Some(swarm) = &mut self.swarm {
            while swarm.poll(now, &mut inspect) {}
        }
        self.players.iter_mut().for_each(|player| player.run(now, &mut inspect));
        if let Some(drawn_error) = &mut self.drawn_error {
            let bots = self.swarm.iter().flat_map(Swarm::full_clients).map(|client| (client, now));
            let players = self.players.iter().map(|player| (&player.client, player.clock(now)));
            drawn_error.measure(bots.chain(players.filter(|(client, _)| client.config().decode)));
        }
    }

    pub fn measure_drawn_error(&mut self) {
        self.drawn_error = Some(DrawnError::new(&self.rules));
    }

    /// The worst band's 99th percentile, and that of the nearest entities.
    pub fn drawn_errors(&self) -> [Option<f64>; 2] {
        self.drawn_error.as_ref().map_or([None; 2], |it| [it.p99(), it.nearest_p99()])
    }

    pub fn tally(&self, now: Duration) -> Tally {
        self.swarm.as_ref().map(|swarm| swarm.tally(now)).unwrap_or_default()
    }

    pub fn bots(&self) -> impl Iterator<Item = &Client<G>> {
        self.swarm.iter().flat_map(Swarm::clients)
    }

    pub fn clients(&self) -> impl Iterator<Item = &Client<G>> {
        self.players.iter().map(|player| &player.client).chain(self.bots())
    }
}
