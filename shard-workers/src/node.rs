//! Putting a node's workers together.

use std::sync::Arc;

use tickmesh_aoi::max_dump_bytes;
use tickmesh_pmd::{BURST, Port};
use tickmesh_rss::AddressTable;
use tickmesh_sim::engine::{Rules, hello_hash};
use tickmesh_sim::{Data, Game};
use tickmesh_wire::{ClientIndex, Gate, GateConfig, MAX_MESSAGE_BYTES, PrivateKey};

use crate::app::App;
use crate::endpoint::{Acceptor, AcceptorConfig, Device, Endpoint, Io, RateLimiter};
use crate::exchange::Exchange;
use crate::rings::Rings;
use crate::rooms::Rooms;
use crate::table::ClientTable;
use crate::world::{Partition, Region, World};
use crate::{Access, Inbox, MAX_WORKERS, Monitor, RoomSettings, Settings, Stopper, Worker};

/// A node takes at least this many joins a second, and enough to fill up in so many seconds.
const JOINS_PER_S: u32 = 2_000;
const FILL_S: u32 = 3;
/// Room in the address table for the other nodes of a mesh, under the first index that no client has.
const PEER_ENTRIES: usize = 64;

/// Changes the keys whose tokens a node takes.
#[derive(Clone, Debug)]
pub struct Keyring(crossbeam_channel::Sender<Vec<PrivateKey>>);

impl Keyring {
    /// From the next handshake, only these are taken. Nobody is disconnected.
    pub fn set(&self, keys: Vec<PrivateKey>) {
        // A closed channel has stopped.
        let _ = self.0.send(keys);
    }
}

/// The parts of one server process.
pub struct Node<G: Game, P: Port> {
    /// One for each port. The first also owns handshakes and global entities.
    pub workers: Vec<Worker<G, P>>,
    /// Their reports, which someone must keep taking.
    pub monitor: Monitor<G>,
    /// The way into their world.
    pub inbox: Inbox<G>,
    /// Their off switch.
    pub stopper: Stopper,
    /// Their keys, which begin as the one of [`Access`].
    pub keyring: Keyring,
}

impl<G: Game, P: Port> Node<G, P> {
    /// A node with one worker for each of `ports`. Its first tick is due when the workers are first polled.
    ///
    /// # Errors
    /// A sentence that names the setting at fault.
    pub fn new(
        rules: &Rules<G>,
        settings: &Settings,
        access: &Access,
        ports: Vec<P>,
    ) -> Result<Self, String> {
        Self::on_cores(rules, settings, access, ports, &|_| {})
    }

    /// Like [`Node::new`]. It calls `move_to` with each worker's number before it allocates that worker's memory. The
    /// kernel puts a page on the NUMA node of the core that first writes it.
    ///
    /// # Errors
    /// The same.
    pub fn on_cores(
        rules: &Rules<G>,
        settings: &Settings,
        access: &Access,
        ports: Vec<P>,
        move_to: &dyn Fn(usize),
    ) -> Result<Self, String> {
        let count = ports.len();
        if !(1..=MAX_WORKERS).contains(&count) {
            return Err(format!("a node has from 1 to {MAX_WORKERS} workers, not {count}"));
        }
        settings.check()?;
        move_to(0);
        let key = |start: usize| std::array::from_fn(|byte| access.entropy[start + byte]);
        let (table_key, id_key) = (key(32), key(48));
        let (gate, (keys, new_keys)) = (gate(settings, access), crossbeam_channel::unbounded());
        let indices = gate.index_limit() as usize;
        let mut acceptor = Some(Box::new(Acceptor::new(acceptor_config::<G>(settings), gate, new_keys)));
        let (routes, limiter) =
            (Arc::new(AddressTable::new(indices + PEER_ENTRIES, table_key)), RateLimiter::default());

        // Room for an even share of the players, as many ghosts, and some other entities.
        let players = settings.max_clients as usize;
        let capacity = (players * count.min(2) + 2_048) / count + 128;
        let command_bytes = settings.journal.map_or(0, |_| capacity * (12 + G::Input::MAX_BITS / 8));
        let room_events = settings.rooms.as_ref().map_or(0, RoomSettings::event_capacity);
        let partition =
            Partition::even(&rules.geometry, count, Region::sight(rules, settings.views.exit_radius()));
        let mut exchanges = Rings::mesh(count, capacity / 4);
        let mut forwards = Rings::mesh(count, 16 * BURST);
        let (mut monitor, shared) = (Monitor::new(), Arc::new(settings.clone()));
        let (inbox, reader) = Inbox::new();
        let mut reader = Some(reader);
        let workers = ports.into_iter().enumerate().map(|(worker, port)| {
            move_to(worker);
            let (exchange, forward) = exchanges.next().zip(forwards.next()).expect("each worker has rings");
            let app = if let Some(rooms) = settings.rooms {
                App::Rooms(Box::new(Rooms::new(rooms, rules, &settings.genesis, indices)))
            } else {
                let region =
                    Region::new(rules, &settings.genesis, &partition, worker, settings.rebalance, capacity);
                App::World(Box::new(World::new(region, reader.take(), settings, id_key, indices, capacity)))
            };
            let io = Io {
                worker,
                now: Default::default(),
                routes: Arc::clone(&routes),
                peer_index: ClientIndex(indices as u32),
                route_changes: Vec::with_capacity(BURST),
                counters: Default::default(),
                rejects: Default::default(),
                // A device with one queue brings every player's datagrams to one worker.
                device: Device::new(port, forward, players + 16 * BURST, limiter.clone()),
            };
            let endpoint = Endpoint { connections: ClientTable::new(indices), acceptor: acceptor.take(), io };
            let control = monitor.add_worker(command_bytes, room_events);
            Worker::new(app, endpoint, Exchange::new(worker, exchange), control, Arc::clone(&shared))
        });
        Ok(Self {
            workers: workers.collect(),
            stopper: monitor.stopper(),
            monitor,
            inbox,
            keyring: Keyring(keys),
        })
    }
}

fn gate(settings: &Settings, access: &Access) -> Gate {
    let config = GateConfig {
        key: access.key.clone(),
        protocol_id: access.protocol_id,
        public_addresses: access.addresses.clone(),
        max_clients: settings.max_clients,
        takeover: settings.takeover,
    };
    let mut gate = Gate::new(config, std::array::from_fn(|byte| access.entropy[byte]));
    gate.refuse_issued_before(settings.tokens_since);
    gate
}

fn acceptor_config<G: Game>(settings: &Settings) -> AcceptorConfig {
    let of_game = settings.max_message_bytes.min((G::Message::MAX_BITS / 8).saturating_add(64));
    // In a room, the one message that a client sends is its whole world.
    let max_message_bytes =
        settings.rooms.map_or(of_game.max(max_dump_bytes::<G::Entity>()), |_| MAX_MESSAGE_BYTES);
    let joins_per_s = JOINS_PER_S.max(settings.max_clients / FILL_S);
    AcceptorConfig {
        game: G::NAME,
        hello_hashes: [false, true].map(hello_hash::<G>),
        max_message_bytes,
        joins_per_tick: joins_per_s.div_ceil(settings.genesis.setup.tick_hz.into()),
    }
}
