//! Putting a node's workers together.

use std::sync::Arc;

use tickmesh_pmd::{BURST, Port};
use tickmesh_rss::AddressTable;
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Data, Game};
use tickmesh_wire::PrivateKey;

use crate::rings::Rings;
use crate::room::Desk;
use crate::worker::{Fittings, Lobby};
use crate::world::{Partition, Region};
use crate::{Access, MAX_WORKERS, Monitor, Settings, Worker};

/// Slots in each ring of simulation traffic. What does not fit waits with its sender.
const EXCHANGE_SLOTS: usize = 512;

/// Room in the address table for the other nodes of a mesh, under the first index that no client has.
const EMBASSY_ENTRIES: usize = 64;

/// Asks a node to send its players away and stop.
#[derive(Clone, Debug)]
pub struct Stopper(crossbeam_channel::Sender<()>);

impl Stopper {
    /// All workers then finish at the same tick. Asking again does nothing.
    pub fn stop(&self) {
        // A full channel has been told already, and a closed one has stopped.
        let _ = self.0.try_send(());
    }
}

/// Changes the keys whose tokens a node takes.
#[derive(Clone, Debug)]
pub struct Keyring(crossbeam_channel::Sender<Vec<PrivateKey>>);

impl Keyring {
    /// From the next tick, only these are taken. Nobody is disconnected.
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
        let count = ports.len();
        if !(1..=MAX_WORKERS).contains(&count) {
            return Err(format!("a node has from 1 to {MAX_WORKERS} workers, not {count}"));
        }
        settings.check()?;
        let (stop, stop_requests) = crossbeam_channel::bounded(1);
        let (keys, new_keys) = crossbeam_channel::unbounded();
        let key = |start: usize| std::array::from_fn(|byte| access.entropy[start + byte]);
        let (gate_seed, table_key, id_key) =
            (std::array::from_fn(|byte| access.entropy[byte]), key(32), key(48));
        let lobby = Lobby::new(settings, access, gate_seed, stop_requests, new_keys);
        let indices = lobby.index_limit();
        let addresses = Arc::new(AddressTable::new(indices + EMBASSY_ENTRIES, table_key));
        let (mut lobby, turnstile) = (Some(Box::new(lobby)), crate::worker::Turnstile::default());

        // Room for twice an even share of the players, and for ghosts. Memory that is not used is never touched.
        let players = settings.max_clients as usize;
        let capacity = 2 * players / count + 2_048;
        let command_bytes =
            if settings.journal.is_some() { capacity * (12 + G::Input::MAX_BITS / 8) } else { 0 };
        let room_events = settings.rooms.as_ref().map_or(0, Desk::<G>::event_capacity);
        let partition =
            Partition::even(&rules.geometry, count, Region::sight(rules, settings.views.exit_radius()));
        let exchanges = Rings::mesh(count, EXCHANGE_SLOTS, capacity);
        let forwards = Rings::mesh(count, (4 * players / (count * count)).max(16 * BURST), 4 * BURST);

        let (mut monitor, settings) = (Monitor::new(), Arc::new(settings.clone()));
        let fitted = ports.into_iter().zip(exchanges).zip(forwards).enumerate();
        let workers = fitted.map(|(me, ((port, exchange), forward))| {
            Worker::new(Fittings {
                me,
                port,
                region: Region::new(rules, &settings.genesis, &partition, me, settings.rebalance, capacity),
                settings: Arc::clone(&settings),
                addresses: Arc::clone(&addresses),
                turnstile: turnstile.clone(),
                id_key,
                exchange,
                forward,
                lobby: lobby.take(),
                reporter: monitor.add_worker(command_bytes, room_events),
                capacity,
                indices,
            })
        });
        Ok(Self { workers: workers.collect(), monitor, stopper: Stopper(stop), keyring: Keyring(keys) })
    }
}
