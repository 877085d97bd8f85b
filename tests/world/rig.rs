//! Setting worlds up, and reading players' clients.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use tickmesh::client::{Config, Delivery, Notice, Rates, Status};
use tickmesh::network::{Conditions, Direction};
use tickmesh::{Settings, Simulation};
use tickmesh_pmd::sim::{Network, SimPort};
use tickmesh_shard_workers::{Access, Clock, Node};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{EntityId, Game, Random, Setup, Sight, State, Tick, Vec3};
use tickmesh_wire::PrivateKey;

use crate::probe::{Effect, Entity, Message, Probe, Token};

pub type World = Simulation<Probe>;

pub const RATES: Rates = Rates { bytes_per_s: 0, update_hz: 30, command_hz: 30 };

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn genesis(workload: &str, players: u32, seed: u64) -> Genesis {
    let setup = Setup::new(workload, players, 60);
    Genesis { setup, seed, key: None, tick: Tick(0), max_rewind_ms: 250 }
}

pub fn simulation<G: Game>(
    genesis: &Genesis,
    workers: usize,
    adjust: impl FnOnce(&mut Settings),
) -> Simulation<G> {
    let rules = genesis.rules::<G>().unwrap();
    let mut settings = Settings::new(genesis, &rules);
    adjust(&mut settings);
    Simulation::new(&rules, &settings, workers).unwrap()
}

/// A still world whose ranges stay put: on four workers, they meet at x = 256 and y = 256.
pub fn world(workers: usize, adjust: impl FnOnce(&mut Settings)) -> World {
    simulation(&genesis("still", 400, 1), workers, |settings| {
        settings.rebalance = false;
        adjust(settings);
    })
}

/// A clock that stands still.
pub struct At(pub Duration);

impl Clock for At {
    fn now(&self) -> Duration {
        self.0
    }

    fn unix_seconds(&self) -> u64 {
        0
    }
}

pub const BARE_NODE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 40_000);

/// A node at `BARE_NODE`, whose workers the test polls itself.
pub fn bare_node(network: &Network, workers: usize) -> Node<Probe, SimPort> {
    let genesis = genesis("still", 10, 1);
    let (rules, key) = (genesis.rules::<Probe>().unwrap(), PrivateKey::from_bytes([1; 32]));
    let access = Access { key, protocol_id: 1, addresses: vec![BARE_NODE], entropy: [2; 64] };
    Node::new(&rules, &Settings::new(&genesis, &rules), &access, network.server(BARE_NODE, workers)).unwrap()
}

/// A link with this one-way delay and loss.
pub fn link(latency_ms: u64, loss: f64) -> Conditions {
    Conditions { latency: ms(latency_ms), loss, ..Conditions::default() }
}

pub fn token(x: i32, y: i32) -> Token {
    Token { position: Vec3::int(x, y, 0), ..Token::default() }
}

pub trait Rig<G: Game> {
    /// Runs until `condition` holds, which must be within `limit`. Returns how long it took.
    fn until(&mut self, limit: Duration, what: &str, condition: impl FnMut(&mut Self) -> bool) -> Duration;
    fn join_as(&mut self, client_id: u64, user_data: &str, config: Config) -> usize;
    fn id(&mut self, player: usize) -> EntityId;
    /// The entity as the player's client last decoded it.
    fn seen(&mut self, player: usize, id: EntityId) -> Option<G::Entity>;
    fn visible(&mut self, player: usize) -> Vec<EntityId>;
    fn position(&self, id: EntityId) -> Vec3;
    fn send(&mut self, player: usize, message: G::Message);
    fn notices(&mut self, player: usize) -> Vec<Notice<G>>;
    fn impair(&mut self, player: usize, direction: Direction, conditions: Option<Conditions>);
    /// Every client agrees with the server, and the comparison has really been made.
    fn assert_faithful(&self);

    fn enter(&mut self, client_id: u64, user_data: &str) -> usize {
        self.join_as(client_id, user_data, Config { audit: true, ..Config::default() })
    }
}

impl<G: Game> Rig<G> for Simulation<G> {
    #[track_caller]
    fn until(
        &mut self,
        limit: Duration,
        what: &str,
        mut condition: impl FnMut(&mut Self) -> bool,
    ) -> Duration {
        let start = self.now();
        while !condition(self) {
            assert!(self.now() - start < limit, "not within {limit:?}: {what}");
            self.run_ticks(1);
        }
        self.now() - start
    }

    fn join_as(&mut self, client_id: u64, user_data: &str, config: Config) -> usize {
        let player = self.connect(client_id, user_data.as_bytes(), config);
        self.until(ms(8_000), "the player joins", |world| {
            world.player(player).client.status() == Status::Playing
        });
        player
    }

    fn id(&mut self, player: usize) -> EntityId {
        self.player(player).client.avatar_id().unwrap()
    }

    fn seen(&mut self, player: usize, id: EntityId) -> Option<G::Entity> {
        let mirror = self.player(player).client.mirror()?;
        mirror.entities().find(|track| track.id() == id).map(|track| track.state().clone())
    }

    fn visible(&mut self, player: usize) -> Vec<EntityId> {
        let mut ids: Vec<_> =
            self.player(player).client.mirror().unwrap().entities().map(|track| track.id()).collect();
        ids.sort();
        ids
    }

    fn position(&self, id: EntityId) -> Vec3 {
        self.entity(id).unwrap().position().unwrap()
    }

    fn send(&mut self, player: usize, message: G::Message) {
        self.player(player).client.send(Delivery::Reliable, message).unwrap();
    }

    fn notices(&mut self, player: usize) -> Vec<Notice<G>> {
        std::iter::from_fn(|| self.player(player).client.poll_notice()).collect()
    }

    fn impair(&mut self, player: usize, direction: Direction, conditions: Option<Conditions>) {
        let address = self.player(player).address();
        self.network().set_link(address, direction, conditions);
    }

    #[track_caller]
    fn assert_faithful(&self) {
        assert_eq!(self.audit().first_mismatch, None);
        assert!(self.audit().states > 0);
        assert_eq!(self.totals().counters.desyncs, 0);
        for stats in self.clients().map(|client| client.stats()) {
            assert_eq!((stats.state_mismatches, stats.malformed), (0, 0));
        }
    }
}

/// A player out of everyone's sight, on a perfect link, who sets the scene.
pub struct Director {
    player: usize,
    spawned: u64,
}

impl Director {
    pub fn new(world: &mut World) -> Self {
        let player = world.enter(999, "watch 1 500");
        for direction in [Direction::Up, Direction::Down] {
            world.impair(player, direction, Some(Conditions::default()));
        }
        Self { player, spawned: 0 }
    }

    pub fn spawn_all(
        &mut self,
        world: &mut World,
        entities: impl IntoIterator<Item = Entity>,
    ) -> Vec<EntityId> {
        let (me, first) = (world.id(self.player), self.spawned);
        for entity in entities {
            world.send(self.player, Message::Spawn(entity));
            self.spawned += 1;
        }
        world.until(ms(10_000), "the spawns", |world| world.entity(me.child(self.spawned - 1)).is_some());
        (first..self.spawned).map(|count| me.child(count)).collect()
    }

    pub fn spawn(&mut self, world: &mut World, entity: impl Into<Entity>) -> EntityId {
        self.spawn_all(world, [entity.into()])[0]
    }

    /// Returns once the effect has been applied.
    pub fn apply(&self, world: &mut World, target: EntityId, effect: Effect) {
        let received = world.totals().counters.effects;
        world.send(self.player, Message::Change(target, effect));
        world.until(ms(1_000), "the change", |world| world.totals().counters.effects > received);
        world.run_ticks(1);
    }

    pub fn set(&self, world: &mut World, target: EntityId, entity: impl Into<Entity>) {
        self.apply(world, target, Effect::Become(entity.into()));
    }
}

/// The numbers among `notices`, from messages and events alike.
pub fn numbers(notices: Vec<Notice<Probe>>) -> Vec<u32> {
    let number = |notice| match notice {
        Notice::Message(Message::Number(number)) | Notice::Event(_, number) => Some(number),
        Notice::Message(_) => None,
    };
    notices.into_iter().filter_map(number).collect()
}

/// Connects a player who is steered by the game's own bot.
pub fn connect_bot<G: Game>(world: &mut Simulation<G>, client_id: u64, config: Config) -> usize {
    let (player, mut memory, mut random) =
        (world.connect(client_id, b"", config), G::Bot::default(), Random::new(client_id));
    world.player(player).steer(move |client, _| {
        let (id, me) = (client.avatar_id().unwrap(), client.predicted().unwrap());
        let mut sight = Sight { id, me, others: &[], random: &mut random, messages: &mut Vec::new() };
        client.rules().unwrap().game.bot(&mut memory, &mut sight)
    });
    player
}
