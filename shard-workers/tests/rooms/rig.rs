//! A node, its clients, and a straight run of every room's turns to check them against.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use tickmesh_client::rooms::{RoomClient, RoomNotice};
use tickmesh_client::{ConnectToken, Status};
use tickmesh_pmd::sim::{Conditions, Direction, Network, SimPort};
use tickmesh_pmd::{Flow, Packet, Port, Received};
use tickmesh_rooms::{Arrival, SyncSettings, Ticket, Turn, World};
use tickmesh_shard_workers::{
    Access, Activity, Clock, Counters, Node, RoomDesync, RoomEvent, RoomSettings, Settings, StateDump, Totals,
};
use tickmesh_sim::engine::{Genesis, Rules};
use tickmesh_sim::{EntityId, Game, Random, Setup, Sight, Tick};
use tickmesh_wire::{PrivateKey, TokenParams};

pub const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 40_000);
const KEY: [u8; 32] = [1; 32];
const UNIX_EPOCH: u64 = 1_800_000_000;

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn latency(one_way_ms: u64) -> Conditions {
    Conditions { latency: ms(one_way_ms), ..Conditions::default() }
}

/// A round trip of 120 ms and up to 40 more, with a tenth of the datagrams lost each way.
pub fn rough() -> Conditions {
    Conditions { jitter: ms(20), loss: 0.1, ..latency(60) }
}

/// Every tick's hash is compared.
pub fn strict(sync: SyncSettings) -> RoomSettings {
    RoomSettings::new(SyncSettings { hash_every: 1, ..sync })
}

pub struct VirtualClock(pub Duration);

impl Clock for VirtualClock {
    fn now(&self) -> Duration {
        self.0
    }

    fn unix_seconds(&self) -> u64 {
        UNIX_EPOCH + self.0.as_secs()
    }
}

pub struct Peer<G: Game> {
    pub client: RoomClient<G>,
    pub notices: Vec<RoomNotice<G>>,
    /// Every input that it was asked for.
    pub given: Vec<G::Input>,
    /// Given in place of the game's bot's.
    pub hold: Option<G::Input>,
    pub frozen_until: Duration,
    /// How much faster than the server's its clock runs.
    pub drift: f64,
    pub port: SimPort,
    room: u64,
    memory: G::Bot,
    random: Random,
}

impl<G: Game> Peer<G> {
    fn run(&mut self, now: Duration) {
        let (own_time, mut burst) = (now.mul_f64(1.0 + self.drift), Vec::new());
        while self.port.receive(now, &mut burst) {}
        for Received { flow, mut packet } in burst {
            self.client.handle_datagram(own_time, flow.remote, packet.payload_mut());
        }
        let seat = self.client.welcome().and_then(|welcome| welcome.seat);
        self.client.advance(own_time, |world| {
            let world = world.unwrap();
            let bot = world.avatar(seat.unwrap()).map(|(id, me)| {
                let others = world.entities().filter(|it| G::BOTS_SEE && it.0 != id);
                let others: Vec<_> = others.map(|(id, it)| (id, it.clone())).collect();
                let mut sight =
                    Sight { id, me, others: &others, random: &mut self.random, messages: &mut Vec::new() };
                world.rules().game.bot(&mut self.memory, &mut sight)
            });
            self.given.push(self.hold.clone().or(bot).unwrap_or_default());
            self.given.last().unwrap().clone()
        });
        self.notices.extend(std::iter::from_fn(|| self.client.poll_notice()));
        while let Some(mut packet) = self.port.allocate() {
            let Some((to, length)) = self.client.poll_transmit(own_time, packet.payload_mut()) else { break };
            self.port.send(now, packet, length, &Flow::to(to, 0));
        }
    }

    pub fn hashes(&self) -> impl Iterator<Item = (Tick, u64)> {
        self.notices.iter().filter_map(|it| {
            if let RoomNotice::Confirmed(tick, hash) = it { Some((*tick, *hash)) } else { None }
        })
    }

    pub fn confirmed(&self) -> u64 {
        self.client.confirmed().map_or(0, |world| world.tick().0)
    }

    pub fn shown(&self) -> u64 {
        self.client.world().map_or(0, |world| world.tick().0)
    }

    pub fn departures(&self) -> Vec<(Tick, u8)> {
        self.notices
            .iter()
            .filter_map(|it| if let RoomNotice::Left(tick, seat) = it { Some((*tick, *seat)) } else { None })
            .collect()
    }

    #[track_caller]
    pub fn assert_ended(&self, words: &str) {
        let status = self.client.status();
        assert!(matches!(&status, Status::Ended(why) if why.to_string().contains(words)), "{status:?}");
    }
}

/// A room's turns, run once and in order.
pub struct Straight<G: Game> {
    /// From tick 1.
    pub hashes: Vec<u64>,
    /// By seat, the inputs of the turns that it was present in.
    pub inputs: [Vec<G::Input>; 16],
    pub world: World<G>,
    arrivals: VecDeque<Arrival>,
}

pub struct Rig<G: Game> {
    pub network: Network,
    pub clock: VirtualClock,
    pub peers: Vec<Peer<G>>,
    pub rooms: BTreeMap<u64, Straight<G>>,
    pub desyncs: Vec<RoomDesync>,
    pub evidence: Vec<[StateDump; 2]>,
    pub outbox: Vec<(EntityId, G::Outbox)>,
    pub totals: Vec<Totals>,
    /// By the workers, so far.
    pub allocations: u64,
    pub rules: Rules<G>,
    node: Node<G, SimPort>,
    random: Random,
    ports: u16,
}

impl<G: Game> Rig<G> {
    pub fn new(workload: &str, rooms: RoomSettings, conditions: Conditions, seed: u64) -> Self {
        let setup = Setup::new(workload, 16, 60);
        let genesis = Genesis { setup, seed, key: None, tick: Tick(0), max_rewind_ms: 0 };
        let (rules, network) = (genesis.rules::<G>().unwrap(), Network::new(seed));
        let rooms = Some(RoomSettings { journal: 64, ..rooms });
        let settings = Settings { rooms, max_clients: 128, ..Settings::new(&genesis, &rules) };
        let access = Access {
            key: PrivateKey::from_bytes(KEY),
            protocol_id: 1,
            addresses: vec![SERVER],
            entropy: [2; 64],
        };
        network.set_conditions(conditions);
        Self {
            node: Node::new(&rules, &settings, &access, network.server(SERVER, 3)).unwrap(),
            network,
            clock: VirtualClock(Duration::ZERO),
            peers: Vec::new(),
            rooms: BTreeMap::new(),
            desyncs: Vec::new(),
            evidence: Vec::new(),
            outbox: Vec::new(),
            totals: Vec::new(),
            allocations: 0,
            rules,
            random: Random::new(seed),
            ports: 1_024,
        }
    }

    /// A token, and a port at a new address.
    pub fn admission(&mut self, client_id: u64, ticket: Option<Ticket>) -> (ConnectToken, SimPort) {
        let (created, mut user_data) = (self.clock.unix_seconds(), [0; 256]);
        ticket.into_iter().for_each(|ticket| ticket.write(&mut user_data));
        let params = TokenParams {
            protocol_id: 1,
            client_id,
            servers: &[SERVER],
            created,
            expires: created + 30,
            timeout_seconds: 10,
            user_data,
        };
        let token = ConnectToken::issue(&PrivateKey::from_bytes(KEY), &params, self.seed()).unwrap();
        self.ports += 1;
        (token, self.network.clients(([198, 18, 0, 2], self.ports).into(), 1))
    }

    pub fn seed(&mut self) -> [u8; 32] {
        std::array::from_fn(|_| self.random.bits() as u8)
    }

    /// Starts a client, and returns its place among the peers.
    pub fn connect(&mut self, client_id: u64, ticket: impl Into<Option<Ticket>>) -> usize {
        let ticket = ticket.into();
        let (token, port) = self.admission(client_id, ticket);
        let client = RoomClient::new(token, self.seed(), self.clock.0);
        self.peers.push(Peer {
            client,
            notices: Vec::new(),
            given: Vec::new(),
            hold: None,
            frozen_until: Duration::ZERO,
            drift: 0.0,
            port,
            room: ticket.map_or(0, |ticket| ticket.room),
            memory: G::Bot::default(),
            random: Random::new(self.random.bits()),
        });
        self.peers.len() - 1
    }

    /// Starts all the players of `room`. The first room's client ids count from 100.
    pub fn fill(&mut self, room: u64, seats: u8) {
        for seat in 0..seats {
            self.connect(100 * room + u64::from(seat), Ticket::player(room, seats));
        }
    }

    pub fn set_link(&self, peer: usize, conditions: Option<Conditions>) {
        for direction in [Direction::Up, Direction::Down] {
            self.network.set_link(self.peers[peer].port.address(0), direction, conditions);
        }
    }

    /// Asks the server to stop, as a signal does.
    pub fn stop(&self) {
        self.node.stopper.stop();
    }

    pub fn run_ms(&mut self, milliseconds: u64) {
        for _ in 0..milliseconds {
            let mut poll = || {
                self.node
                    .workers
                    .iter_mut()
                    .map(|it| it.poll(&self.clock))
                    .filter(|it| *it == Activity::Busy)
                    .count()
            };
            self.allocations += allocation_counter::measure(|| while poll() > 0 {}).count_total;
            self.take_reports();
            let now = self.clock.0;
            self.peers.iter_mut().filter(|peer| now >= peer.frozen_until).for_each(|peer| peer.run(now));
            self.clock.0 += ms(1);
        }
    }

    fn take_reports(&mut self) {
        while let Some(reports) = self.node.monitor.poll() {
            self.totals = reports.iter().map(|report| report.totals).collect();
            reports.iter_mut().for_each(|report| self.outbox.append(&mut report.outbox));
            for event in reports.iter_mut().flat_map(|report| report.rooms.drain(..)) {
                match event {
                    RoomEvent::Opened(room, genesis) => {
                        let world = World::new(&self.rules, &genesis);
                        let straight = Straight {
                            hashes: Vec::new(),
                            inputs: Default::default(),
                            world,
                            arrivals: VecDeque::new(),
                        };
                        self.rooms.insert(room, straight);
                    }
                    RoomEvent::Arrival(room, arrival) => {
                        self.rooms.get_mut(&room).unwrap().arrivals.push_back(*arrival)
                    }
                    RoomEvent::Turn(room, roll, inputs) => {
                        let room = self.rooms.get_mut(&room).unwrap();
                        room.world.step(&Turn { roll, inputs: &inputs }, &mut room.arrivals, None);
                        room.hashes.push(room.world.hash());
                        roll.present.iter().for_each(|seat| room.inputs[seat].push(inputs[seat].clone()));
                    }
                    RoomEvent::Closed(_) => {}
                    RoomEvent::Desync(_, desync) => self.desyncs.push(*desync),
                    RoomEvent::Evidence(_, dumps) => self.evidence.push(*dumps),
                }
            }
        }
    }

    pub fn counters(&self) -> Counters {
        self.totals.iter().sum::<Totals>().counters
    }

    pub fn turns(&self, room: u64) -> u64 {
        self.rooms[&room].hashes.len() as u64
    }

    /// Checks that `peer` is playing, is within half a second of its room, and has confirmed at least `ticks`, each
    /// with the straight run's hash.
    #[track_caller]
    pub fn assert_in_step(&self, peer: usize, ticks: usize) {
        let (peer, room) = (&self.peers[peer], self.peers[peer].room);
        assert_eq!((peer.client.status(), peer.client.stats().malformed), (Status::Playing, 0));
        let mut checked = 0;
        // A turn is relayed at once, and reported at the end of the server's tick.
        for (tick, hash) in peer.hashes().filter(|(tick, _)| tick.0 <= self.turns(room)) {
            assert_eq!(hash, self.rooms[&room].hashes[tick.0 as usize - 1], "at tick {tick}");
            checked += 1;
        }
        assert!(checked >= ticks, "only {checked} ticks were confirmed");
        assert!(peer.confirmed() + 30 >= self.turns(room), "{} of {}", peer.confirmed(), self.turns(room));
    }
}
