//! Addresses, links and the packets in flight between them.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use fnv::FnvHashMap;
use tickmesh_rss::Steering;

use super::{SimPacket, SimPort};
use crate::delay_queue::DelayQueue;
use crate::link::{Conditions, Link, Lost, happens, up_to};
use crate::pool::GrowingPool;
use crate::{Flow, Packet, PortCounters, Received};

/// One direction of a client's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client.
    Up,
    /// To the client.
    Down,
}

/// What the network did with the datagrams that it was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NetworkCounters {
    /// Given to it.
    pub sent: u64,
    /// Delivered a second time.
    pub duplicated: u64,
    /// Lost to [`Conditions::loss`].
    pub lost: u64,
    /// Lost to [`Conditions::burst_loss`].
    pub lost_in_burst: u64,
    /// Dropped by the queue of [`Conditions::bandwidth`].
    pub queue_full: u64,
    /// Larger than [`Conditions::mtu`].
    pub over_mtu: u64,
    /// Sent to an address that nobody has, or that is cut off from the sender.
    pub unroutable: u64,
}

impl NetworkCounters {
    /// Every cause's name and count.
    pub fn drops(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        [
            ("lost", self.lost),
            ("lost_in_burst", self.lost_in_burst),
            ("queue_full", self.queue_full),
            ("over_mtu", self.over_mtu),
            ("unroutable", self.unroutable),
        ]
        .into_iter()
    }
}

/// A handle to a simulated network. Its clones and ports all share that network.
///
/// A datagram crosses one link: its client's, or between two servers the sender's uplink.
#[derive(Clone)]
pub struct Network {
    pub(super) state: Rc<RefCell<State>>,
    pub(super) pool: GrowingPool,
}

impl Network {
    /// An empty network with perfect links.
    pub fn new(seed: u64) -> Self {
        let state = State {
            rng: Rng::with_seed(seed),
            conditions: Conditions::default(),
            is_for_first_queue: None,
            endpoints: Vec::new(),
            routes: FnvHashMap::default(),
            severed: Vec::new(),
            inboxes: Vec::new(),
            counters: NetworkCounters::default(),
        };
        Self { state: Rc::new(RefCell::new(state)), pool: GrowingPool::default() }
    }

    /// A server with one port for each queue. Toeplitz steers flows among them, as a NIC would.
    ///
    /// # Panics
    /// If the address is taken, or `queues` is zero.
    pub fn server(&self, address: SocketAddr, queues: usize) -> Vec<SimPort> {
        let mut state = self.state.borrow_mut();
        let index = state.attach(address, 0, Some(Box::new(Steering::even(queues))));
        (0..queues).map(|_| self.open_port(&mut state, index..index + 1)).collect()
    }

    /// One port for many clients. Endpoint `i` has `first`'s IP address, and its UDP port plus `i`. Once the UDP ports
    /// run out, they start again at an address that is 65,536 higher.
    ///
    /// # Panics
    /// If `endpoints` is zero, or an address is taken.
    pub fn clients(&self, first: SocketAddr, endpoints: usize) -> SimPort {
        assert!(endpoints > 0, "a port has at least one client");
        let (mut state, ports) = (self.state.borrow_mut(), 65_536 - u32::from(first.port()));
        let first_index = state.endpoints.len();
        for number in 0..endpoints as u32 {
            let higher = (number / ports) << 16;
            let ip: IpAddr = match first.ip() {
                IpAddr::V4(ip) => Ipv4Addr::from_bits(ip.to_bits() + higher).into(),
                IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() + u128::from(higher)).into(),
            };
            state.attach(SocketAddr::new(ip, first.port() + (number % ports) as u16), number, None);
        }
        self.open_port(&mut state, first_index..first_index + endpoints)
    }

    /// Sets the conditions of every link that has none of its own. Datagrams in flight keep their fate.
    pub fn set_conditions(&self, conditions: Conditions) {
        self.state.borrow_mut().conditions = conditions;
    }

    /// Makes a run the same for any number of a server's queues. The datagrams that `is_for_first_queue` takes, whose
    /// order matters, all go to that queue. A datagram's fate then depends only on its link, and on when it is sent.
    pub fn ignore_queue_count(&self, is_for_first_queue: fn(&[u8]) -> bool) {
        self.state.borrow_mut().is_for_first_queue = Some(is_for_first_queue);
    }

    /// Gives one direction of a client's link conditions of its own, or with `None` takes them away.
    ///
    /// # Panics
    /// If nobody has that address.
    pub fn set_link(&self, client: SocketAddr, direction: Direction, conditions: Option<Conditions>) {
        let mut state = self.state.borrow_mut();
        let index = state.index_of(client);
        state.endpoints[index].paths[direction as usize].conditions = conditions.map(Box::new);
    }

    /// Moves a client to another outside address without telling it, as a NAT does. It keeps its link's
    /// conditions, and what is sent to the old address from now on is unroutable.
    ///
    /// # Panics
    /// If nobody has `old`, or somebody has `new`.
    pub fn rebind(&self, old: SocketAddr, new: SocketAddr) {
        let mut state = self.state.borrow_mut();
        let index = state.index_of(old);
        state.routes.remove(&old);
        state.add_route(new, index);
        state.endpoints[index].address = new;
    }

    /// Frees the address of a server that has died. What is sent to it is unroutable until another has it.
    pub fn unplug(&self, address: SocketAddr) {
        self.state.borrow_mut().routes.remove(&address);
    }

    /// Makes datagrams between two addresses unroutable, or undoes one such call.
    pub fn sever(&self, one: SocketAddr, other: SocketAddr, is_severed: bool) {
        let (severed, pair) = (&mut self.state.borrow_mut().severed, [one.min(other), one.max(other)]);
        if is_severed {
            severed.push(pair);
        } else if let Some(place) = severed.iter().position(|it| *it == pair) {
            severed.swap_remove(place);
        }
    }

    /// Totals since the network was made.
    pub fn counters(&self) -> NetworkCounters {
        self.state.borrow().counters
    }

    fn open_port(&self, state: &mut State, endpoints: Range<usize>) -> SimPort {
        let inbox = state.inboxes.len();
        state.inboxes.push(DelayQueue::with_capacity(4 * endpoints.len()));
        SimPort { network: self.clone(), endpoints, inbox, counters: PortCounters::default() }
    }
}

#[derive(Default)]
struct Path {
    link: Link,
    conditions: Option<Box<Conditions>>,
    /// Its own random numbers, and the moment for which they were seeded.
    draws: Option<(Duration, Rng)>,
}

struct Endpoint {
    address: SocketAddr,
    /// Its number within its port.
    number: u32,
    first_inbox: usize,
    /// Only a server has it.
    steering: Option<Box<Steering>>,
    /// By [`Direction`].
    paths: [Path; 2],
}

pub(super) struct State {
    rng: Rng,
    conditions: Conditions,
    is_for_first_queue: Option<fn(&[u8]) -> bool>,
    endpoints: Vec<Endpoint>,
    routes: FnvHashMap<SocketAddr, usize>,
    severed: Vec<[SocketAddr; 2]>,
    pub inboxes: Vec<DelayQueue<Received<SimPacket>>>,
    counters: NetworkCounters,
}

impl State {
    pub fn address(&self, endpoint: usize) -> SocketAddr {
        self.endpoints[endpoint].address
    }

    /// Which of `receiver`'s queues gets the datagrams from `source`.
    pub fn queue(&self, source: SocketAddr, receiver: usize) -> usize {
        let receiver = &self.endpoints[receiver];
        receiver.steering.as_ref().map_or(0, |steering| steering.queue(source, receiver.address))
    }

    pub fn transmit(&mut self, now: Duration, sender: usize, destination: SocketAddr, mut packet: SimPacket) {
        self.counters.sent += 1;
        let source = self.address(sender);
        let is_severed = self.severed.contains(&[source.min(destination), source.max(destination)]);
        let Some(&receiver) = self.routes.get(&destination).filter(|_| !is_severed) else {
            self.counters.unroutable += 1;
            return;
        };
        let flow = Flow::to(source, self.endpoints[receiver].number);
        let is_for_first = self.is_for_first_queue.is_some_and(|test| test(packet.payload_mut()));
        let inbox = self.endpoints[receiver].first_inbox
            + if is_for_first { 0 } else { self.queue(flow.remote, receiver) };
        let is_server = |index: usize| self.endpoints[index].steering.is_some();
        let path = if is_server(sender) && !is_server(receiver) {
            &mut self.endpoints[receiver].paths[Direction::Down as usize]
        } else {
            &mut self.endpoints[sender].paths[Direction::Up as usize]
        };
        let conditions = path.conditions.as_deref().unwrap_or(&self.conditions);
        path.draws.take_if(|(seeded, _)| *seeded != now);
        let seed = || {
            Rng::with_seed(
                self.rng.get_seed() ^ ((sender << 20 | receiver) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15),
            )
            .u64(..)
                ^ now.as_nanos() as u64
        };
        let rng = match self.is_for_first_queue {
            Some(_) => &mut path.draws.get_or_insert_with(|| (now, Rng::with_seed(seed()))).1,
            None => &mut self.rng,
        };
        match path.link.carry(conditions, rng, now, packet.length) {
            Ok(arrival) => {
                if happens(rng, conditions.duplication) {
                    self.counters.duplicated += 1;
                    let arrival = arrival + up_to(rng, conditions.jitter);
                    self.inboxes[inbox].push(arrival, Received { flow, packet: packet.duplicate() });
                }
                self.inboxes[inbox].push(arrival, Received { flow, packet });
            }
            Err(Lost::AtRandom) => self.counters.lost += 1,
            Err(Lost::InBurst) => self.counters.lost_in_burst += 1,
            Err(Lost::QueueFull) => self.counters.queue_full += 1,
            Err(Lost::OverMtu) => self.counters.over_mtu += 1,
        }
    }

    /// Adds an endpoint of the port that is opened next, and returns its index.
    fn attach(&mut self, address: SocketAddr, number: u32, steering: Option<Box<Steering>>) -> usize {
        let (index, first_inbox) = (self.endpoints.len(), self.inboxes.len());
        self.add_route(address, index);
        self.endpoints.push(Endpoint { address, number, first_inbox, steering, paths: Default::default() });
        index
    }

    fn add_route(&mut self, address: SocketAddr, endpoint: usize) {
        assert!(self.routes.insert(address, endpoint).is_none(), "{address} is taken");
    }

    fn index_of(&self, address: SocketAddr) -> usize {
        *self.routes.get(&address).unwrap_or_else(|| panic!("nobody has {address}"))
    }
}
