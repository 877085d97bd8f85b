//! Messages from another node of a mesh. A record is a message, and its lead byte has the steps of time before it,
//! and its link.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::task::Poll;
use std::time::Duration;

use tickmesh_mesh::{CheckpointStore, MembershipAgent, MemoryRegistry, NodeConfig, NodeId, SavedNode};
use tickmesh_pmd::sim::SimPort;
use tickmesh_shard_workers::mesh::Membership;
use tickmesh_shard_workers::{Settings, Worker};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{EntityId, Game};
use tickmesh_wire::{ConnectToken, Connector, Delivery, Link, MAX_DATAGRAM_BYTES, TokenParams};

use crate::host::{self, Host, KEY, PROTOCOL_ID, SERVER, UNIX_SECONDS};
use crate::tape;

const NEIGHBOUR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 2)), 40_000);
const LONGEST_RUN: Duration = Duration::from_secs(3);
const LAST_STEPS: usize = 12;
/// What the datagrams of the peer link begin with, and those of the proxy link between the first workers.
const HEADERS: [[u8; 2]; 2] = [[0, 255], [0, 0]];

struct NoFailedNodes;

impl<G: Game> CheckpointStore<G> for NoFailedNodes {
    fn fetch(&mut self, _: NodeId) -> Poll<Result<SavedNode<G>, String>> {
        Poll::Pending
    }

    fn discard(&mut self, _: NodeId) {}
}

/// A real node, and a neighbour that has only a membership agent and two links.
struct Pair<G: Game> {
    host: Host<G>,
    registry: MemoryRegistry,
    agents: Vec<MembershipAgent<G>>,
    port: SimPort,
}

fn join<G: Game>(
    registry: &mut MemoryRegistry,
    (address, now): (SocketAddr, Duration),
    rules: &Rules<G>,
) -> Option<(MembershipAgent<G>, Membership<G>, Settings)> {
    let config = NodeConfig {
        name: address.to_string(),
        address,
        public_address: address,
        second_public_address: None,
        lease: Duration::from_secs(20),
    };
    let (mut settings, times) =
        (Settings::new(&host::genesis::<G>(), rules), (now, Duration::from_secs(UNIX_SECONDS) + now));
    let (agent, membership) =
        MembershipAgent::join(registry, times, &config, (rules, &host::access()), &mut settings).ok()?;
    Some((agent, membership, settings))
}

impl<G: Game> Pair<G> {
    fn new() -> (Self, [Link; 2]) {
        let (rules, mut registry) = (host::rules::<G>(), MemoryRegistry::default());
        let (agent, membership, settings) =
            join(&mut registry, (SERVER, Duration::ZERO), &rules).expect("it founds the mesh");
        let mut host = Host::new(&rules, &settings);
        Worker::join_mesh(&mut host.node.workers, &host::access(), membership);
        let port = host.network.server(NEIGHBOUR, 1).remove(0);
        let mut pair = Self { host, registry, agents: vec![agent], port };
        let neighbour = pair.until(|pair| join(&mut pair.registry, (NEIGHBOUR, pair.host.now), &rules)).0;

        let (ours, theirs) = (neighbour.id().0, pair.agents[0].id().0);
        assert!(ours < theirs, "the node with the lower id dials");
        pair.agents.push(neighbour);
        let links =
            HEADERS.map(|header| pair.dial(EntityId(PROTOCOL_ID).child(ours).child(theirs), ours, header));
        (pair, links)
    }

    fn dial(&mut self, nodes: EntityId, ours: u64, header: [u8; 2]) -> Link {
        let protocol_id = nodes.child(u16::from_le_bytes(header).into()).0;
        let params = TokenParams { protocol_id, timeout_seconds: 0, ..host::token_params(ours, [0; 256]) };
        let token = ConnectToken::issue(&KEY, &params, [2; 32]).expect("it lists a server");
        let (mut connector, mut out) =
            (Connector::new(token, [3; 32], self.host.now), [0; MAX_DATAGRAM_BYTES]);
        self.until(|Self { host, port, .. }| {
            if let Some((_, length)) = connector.poll_transmit(host.now, &mut out) {
                host::send(port, host.now, &[&header, &out[..length]].concat());
            }
            let mut replies = host::receive(port, host.now);
            replies
                .iter_mut()
                .find_map(|reply| connector.handle_datagram(host.now, SERVER, &mut reply[2..]).ok()?)
        })
    }

    fn until<T>(&mut self, mut ready: impl FnMut(&mut Self) -> Option<T>) -> T {
        let attempt = |_| {
            self.step();
            ready(self)
        };
        (0..200).find_map(attempt).expect("the mesh forms")
    }

    fn step(&mut self) {
        self.host.step(|reports| self.agents.iter().for_each(|it| it.gauges().set_durable(reports[0].tick)));
        for agent in &mut self.agents {
            _ = agent.poll(self.host.now, &mut self.registry, &mut NoFailedNodes);
        }
    }

    /// Runs a step with the links up, and returns the node's messages, each with its link.
    fn exchange(&mut self, links: &mut [Link; 2]) -> Vec<(u8, Vec<u8>)> {
        let (now, mut out) = (self.host.now, [0; MAX_DATAGRAM_BYTES]);
        for (link, header) in links.iter_mut().zip(HEADERS) {
            while link.has_messages_due(now) {
                let length = link.write_data(now, &mut out, usize::MAX, |_, _| 0);
                host::send(&mut self.port, now, &[&header, &out[..length]].concat());
            }
        }
        self.step();
        let (mut datagrams, mut messages) = (host::receive(&mut self.port, self.host.now), Vec::new());
        for (number, (link, header)) in (0..).zip(links.iter_mut().zip(HEADERS)) {
            for datagram in datagrams.iter_mut().filter(|it| it.starts_with(&header)) {
                _ = link.handle_datagram(self.host.now, SERVER, &mut datagram[2..]);
            }
            messages.extend(std::iter::from_fn(|| link.poll_message().map(|(_, it)| (number, it.to_vec()))));
        }
        messages
    }
}

/// Both directions have one format, so the node's own messages, sent back, are well formed.
pub fn seeds<G: Game>() -> Vec<Vec<u8>> {
    let ((mut pair, mut links), mut tape, mut waited) = (Pair::<G>::new(), Vec::new(), 0_u8);
    let mut echo_for = |steps| {
        for _ in 0..steps {
            waited += 1;
            for (link, message) in pair.exchange(&mut links) {
                tape::push(&mut tape, std::mem::take(&mut waited).min(15) | link << 4, &message);
                links[usize::from(link)]
                    .send_message(Delivery::Reliable, &message)
                    .expect("the queue has room");
            }
        }
        tape.clone()
    };
    vec![echo_for(50), echo_for(50)]
}

pub fn run<G: Game>(input: &[u8]) -> bool {
    let (mut pair, mut links) = Pair::<G>::new();
    for (lead, message) in tape::records(input) {
        if pair.host.now < LONGEST_RUN {
            (0..lead % 16).for_each(|_| _ = pair.exchange(&mut links));
        }
        _ = links[usize::from(lead >> 4 & 1)].send_message(Delivery::Reliable, message);
    }
    (0..LAST_STEPS).for_each(|_| _ = pair.exchange(&mut links));
    let status = pair.agents[0].gauges().status();
    status.malformed == 0 && status.proxies > 0
}
