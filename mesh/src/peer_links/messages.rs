//! Messages and events with listeners on other nodes.
//!
//! Each node numbers its reliable messages. A player who crosses brings the last number heard of every node, and is told
//! again what the new node has already passed on, and spared what the old one had.
//!
//! A sender that crosses has its messages on two links. So its first from the new node names its last from the old,
//! and a third node holds that message, and the new node's later ones, until it has passed the named one on. The
//! sender stays on its new node until every node has its messages from the old, so that it cannot overtake them itself.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tickmesh_shard_workers::mesh::{Instruction, RemoteMessage};
use tickmesh_sim::engine::{IdMap, OutgoingMessage, Payload};
use tickmesh_sim::{Audience, EntityId, Game, State};

use super::MeshState;
use super::item::{Heard, Item};
use super::proxies::Proxies;
use crate::NodeId;

/// How long messages are kept for players on their way, and what they had heard. A crossing fails before then.
const MEMORY: Duration = Duration::from_secs(12);
/// How long each entity's last reliable message is remembered. It has to outlast a partition.
const SENDER_MEMORY: Duration = Duration::from_secs(600);
/// The most messages of one node that wait for another's. Beyond it, the oldest is passed on without waiting.
const MAX_HELD: usize = 65_536;

/// A reliable message from another node that has not been passed on.
struct Held<G: Game> {
    serial: u64,
    /// Its sender's previous message, if that came from a different node.
    follows: Option<Heard>,
    message: OutgoingMessage<G>,
}

pub struct RemoteMessages<G: Game> {
    me: NodeId,
    /// The number of this node's last reliable message.
    pub last_serial: u64,
    /// This tick's own messages.
    pub fresh: Vec<OutgoingMessage<G>>,
    /// This tick's messages from other nodes.
    incoming: Vec<(Heard, OutgoingMessage<G>)>,
    /// By node, in order. No queue is empty.
    held: BTreeMap<u64, VecDeque<Held<G>>>,
    /// Each entity's last reliable message, and when it was passed on.
    last_sent: IdMap<(Duration, Heard)>,
    next_purge: Duration,
    /// What has been passed on by now, and what had been before this tick.
    heard: Vec<Heard>,
    heard_before: Vec<Heard>,
    history: VecDeque<(Duration, Heard, OutgoingMessage<G>)>,
    /// Players who have lately come, and had heard more of some node than this one had.
    ahead: VecDeque<(Duration, EntityId, Vec<Heard>)>,
}

fn serial_of(heard: &[Heard], node: u64) -> Option<u64> {
    heard.iter().find(|it| it.node == node).map(|it| it.serial)
}

fn is_reliable<G: Game>(message: &OutgoingMessage<G>) -> bool {
    matches!(message.content, Payload::Reliable(_))
}

impl<G: Game> RemoteMessages<G> {
    pub fn new(me: NodeId) -> Self {
        let (fresh, incoming, heard_before, history, ahead) = Default::default();
        Self {
            me,
            last_serial: 0,
            fresh,
            incoming,
            held: BTreeMap::new(),
            last_sent: IdMap::default(),
            next_purge: Duration::ZERO,
            heard: vec![Heard { node: me.0, serial: 0 }],
            heard_before,
            history,
            ahead,
        }
    }

    pub fn note(&mut self, node: NodeId, serial: u64) {
        if self.held.contains_key(&node.0) {
            return;
        }
        match self.heard.iter_mut().find(|it| it.node == node.0) {
            Some(heard) => heard.serial = heard.serial.max(serial),
            None => self.heard.push(Heard { node: node.0, serial }),
        }
    }

    /// A dead node's messages are not repeated: a player's last node may have forgotten it too.
    pub fn forget(&mut self, node: NodeId) {
        self.heard.retain(|it| it.node != node.0);
        self.history.retain(|(_, origin, _)| origin.node != node.0);
    }

    pub fn begin_tick(&mut self, now: Duration) {
        self.heard_before.clone_from(&self.heard);
        while self.history.pop_front_if(|(at, ..)| *at + MEMORY <= now).is_some() {}
        while self.ahead.pop_front_if(|(at, ..)| *at + MEMORY <= now).is_some() {}
        if now >= self.next_purge {
            self.next_purge = now + SENDER_MEMORY;
            self.last_sent.retain(|_, (at, _)| now < *at + SENDER_MEMORY);
        }
    }

    pub fn receive(
        &mut self,
        node: NodeId,
        serial: u64,
        follows: Option<Heard>,
        message: OutgoingMessage<G>,
    ) {
        if is_reliable(&message) && (follows.is_some() || self.held.contains_key(&node.0)) {
            self.held.entry(node.0).or_default().push_back(Held { serial, follows, message });
        } else {
            self.note(node, serial);
            self.incoming.push((Heard { node: node.0, serial }, message));
        }
    }

    /// The last message of `node` that has been passed on.
    pub fn passed_on(&self, node: NodeId) -> u64 {
        serial_of(&self.heard, node.0).unwrap_or(0)
    }

    /// The last reliable message that `node` has sent for the entity `source`.
    pub fn last_from(&self, node: NodeId, source: EntityId) -> Option<u64> {
        let held = self.held.get(&node.0).into_iter().flatten().map(|it| (it.serial, &it.message));
        let incoming = self.incoming.iter().filter(|(origin, _)| origin.node == node.0);
        let waiting = held.chain(incoming.map(|(origin, message)| (origin.serial, message)));
        let own = waiting.filter(|(_, message)| message.source == source && is_reliable(message));
        let passed = self.last_sent.get(&source).filter(|(_, origin)| origin.node == node.0);
        own.map(|(serial, _)| serial).chain(passed.map(|(_, origin)| origin.serial)).max()
    }

    /// Whether a message has been passed on, or was lost with its node.
    fn is_past(&self, message: Heard) -> bool {
        let first_held = self.held.get(&message.node).and_then(VecDeque::front);
        first_held.is_none_or(|held| held.serial > message.serial)
            && serial_of(&self.heard, message.node).is_none_or(|serial| serial >= message.serial)
    }

    /// Takes a held message that need wait no longer.
    fn release(&mut self) -> Option<(Heard, OutgoingMessage<G>)> {
        let is_ready = |queue: &VecDeque<Held<G>>| {
            queue.len() > MAX_HELD || queue[0].follows.is_none_or(|earlier| self.is_past(earlier))
        };
        let (&node, _) = self.held.iter().find(|(_, queue)| is_ready(queue))?;
        let queue = self.held.get_mut(&node)?;
        let Held { serial, message, .. } = queue.pop_front()?;
        if queue.is_empty() {
            self.held.remove(&node);
        }
        if let Some(heard) = self.heard.iter_mut().find(|it| it.node == node) {
            heard.serial = heard.serial.max(serial);
        }
        Some((Heard { node, serial }, message))
    }

    /// What the player of an avatar that departs in this tick has heard.
    pub fn heard_by(&self, avatar: EntityId) -> Vec<Heard> {
        let brought = self.ahead.iter().filter(|(_, id, _)| *id == avatar).flat_map(|(_, _, heard)| heard);
        let mut heard: Vec<_> = self.heard_before.iter().chain(brought).copied().collect();
        heard.sort_unstable_by_key(|it| (it.node, !it.serial));
        heard.dedup_by_key(|it| it.node);
        heard
    }

    /// Tells the player of an avatar that arrives in this tick what they have missed.
    pub fn catch_up(
        &mut self,
        now: Duration,
        avatar: EntityId,
        heard: Vec<Heard>,
        instructions: &mut Vec<Instruction<G>>,
    ) {
        for (_, origin, message) in &self.history {
            let is_for_another = matches!(message.audience, Audience::Player(id) if id != avatar);
            if !is_for_another && origin.serial > serial_of(&heard, origin.node).unwrap_or(0) {
                instructions.push(Instruction::RemoteMessage(RemoteMessage {
                    message: message.clone(),
                    only: Some(avatar),
                    except: Vec::new(),
                }));
            }
        }
        if heard.iter().any(|it| it.serial > serial_of(&self.heard_before, it.node).unwrap_or(0)) {
            self.ahead.push_back((now, avatar, heard));
        }
    }

    /// Once this tick's arrivals are in, has the workers tell what other nodes have said.
    pub fn pass_on(&mut self, now: Duration, instructions: &mut Vec<Instruction<G>>) {
        while let Some(released) = self.release() {
            self.incoming.push(released);
        }
        for (origin, message) in self.incoming.drain(..) {
            let mut except = Vec::new();
            if is_reliable(&message) {
                let has_heard = |heard: &[Heard]| serial_of(heard, origin.node) >= Some(origin.serial);
                except.extend(
                    self.ahead.iter().filter(|(_, _, heard)| has_heard(heard)).map(|&(_, avatar, _)| avatar),
                );
                self.last_sent.insert(message.source, (now, origin));
                // A held message can outlast its node.
                if serial_of(&self.heard, origin.node).is_some() {
                    self.history.push_back((now, origin, message.clone()));
                }
            }
            instructions.push(Instruction::RemoteMessage(RemoteMessage { message, only: None, except }));
        }
    }

    pub fn send_fresh(&mut self, mesh: &mut MeshState<G>, proxies: &Proxies) {
        let Some(peer_list) = &proxies.peer_list else { return };
        self.fresh.sort_unstable_by_key(|message| (message.source, message.order));
        for message in self.fresh.drain(..) {
            let must_arrive = is_reliable(&message);
            let indices = match message.audience.radius() {
                // Every node learns of a reliable message, since its sender may go on to any.
                Some(radius) if !must_arrive => {
                    peer_list.watchers(message.sender.as_ref().and_then(State::position), radius)
                }
                _ => u64::MAX,
            };
            let mut follows = None;
            if must_arrive {
                self.last_serial += 1;
                let origin = Heard { node: self.me.0, serial: self.last_serial };
                let previous = self.last_sent.insert(message.source, (mesh.now, origin));
                follows = previous.map(|(_, message)| message).filter(|message| message.node != origin.node);
                self.history.push_back((mesh.now, origin, message.clone()));
            }
            let item = Item::Message(self.last_serial, follows, message);
            for (index, peer) in mesh.peers.indexed_mut() {
                if indices >> index & 1 == 1 && !peer.heartbeat.is_vacant && (must_arrive || peer.is_open) {
                    peer.send(&item);
                }
            }
        }
        self.note(mesh.me, self.last_serial);
    }
}
