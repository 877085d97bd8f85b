//! Messages and events with listeners on other nodes.
//!
//! Each node numbers its reliable speech. A player who crosses brings the last number heard of every node, and is told
//! again what the new node has already passed on, and spared what the old one had.

use std::collections::VecDeque;
use std::time::Duration;

use tickmesh_shard_workers::abroad::{Hearsay, Order};
use tickmesh_sim::engine::{Content, Speech};
use tickmesh_sim::{Audience, EntityId, Game, State, Tick};

use super::Embassy;
use super::item::{Heard, Item};
use crate::NodeId;

/// How long speech is kept for players on their way, and what they had heard. A crossing fails before then.
const MEMORY: Duration = Duration::from_secs(12);

pub struct Talk<G: Game> {
    me: NodeId,
    /// The number of this node's last reliable speech.
    pub spoken: u64,
    /// This tick's own speech.
    pub fresh: Vec<Speech<G>>,
    /// This tick's speech from other nodes.
    overheard: Vec<(Heard, Speech<G>)>,
    /// What has been passed on by now, and what had been before this tick.
    heard: Vec<Heard>,
    heard_before: Vec<Heard>,
    history: VecDeque<(Duration, Heard, Speech<G>)>,
    /// Players who have lately come, and had heard more of some node than this one had.
    ahead: VecDeque<(Duration, EntityId, Vec<Heard>)>,
}

fn serial_of(heard: &[Heard], node: u64) -> Option<u64> {
    heard.iter().find(|it| it.node == node).map(|it| it.serial)
}

fn is_reliable<G: Game>(speech: &Speech<G>) -> bool {
    matches!(speech.content, Content::Reliable(_))
}

impl<G: Game> Talk<G> {
    pub fn new(me: NodeId) -> Self {
        let (fresh, overheard, heard_before, history, ahead) = Default::default();
        Self {
            me,
            spoken: 0,
            fresh,
            overheard,
            heard: vec![Heard { node: me.0, serial: 0 }],
            heard_before,
            history,
            ahead,
        }
    }

    pub fn note(&mut self, node: NodeId, serial: u64) {
        match self.heard.iter_mut().find(|it| it.node == node.0) {
            Some(heard) => heard.serial = heard.serial.max(serial),
            None => self.heard.push(Heard { node: node.0, serial }),
        }
    }

    /// A dead node's speech is not said again: a player's last node may have forgotten it too.
    pub fn forget(&mut self, node: NodeId) {
        self.heard.retain(|it| it.node != node.0);
        self.history.retain(|(_, origin, _)| origin.node != node.0);
    }

    pub fn begin_tick(&mut self, now: Duration) {
        self.heard_before.clone_from(&self.heard);
        while self.history.pop_front_if(|(at, ..)| *at + MEMORY <= now).is_some() {}
        while self.ahead.pop_front_if(|(at, ..)| *at + MEMORY <= now).is_some() {}
    }

    pub fn overhear(&mut self, node: NodeId, serial: u64, speech: Speech<G>) {
        self.note(node, serial);
        self.overheard.push((Heard { node: node.0, serial }, speech));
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
        orders: &mut Vec<Order<G>>,
    ) {
        for (_, origin, speech) in &self.history {
            let is_for_another = matches!(speech.audience, Audience::Player(id) if id != avatar);
            if !is_for_another && origin.serial > serial_of(&heard, origin.node).unwrap_or(0) {
                orders.push(Order::Hearsay(Hearsay {
                    speech: speech.clone(),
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
    pub fn pass_on(&mut self, now: Duration, orders: &mut Vec<Order<G>>) {
        for (origin, speech) in self.overheard.drain(..) {
            let mut except = Vec::new();
            if is_reliable(&speech) {
                let has_heard = |heard: &[Heard]| serial_of(heard, origin.node) >= Some(origin.serial);
                except.extend(
                    self.ahead.iter().filter(|(_, _, heard)| has_heard(heard)).map(|&(_, avatar, _)| avatar),
                );
                self.history.push_back((now, origin, speech.clone()));
            }
            orders.push(Order::Hearsay(Hearsay { speech, only: None, except }));
        }
    }
}

impl<G: Game> Embassy<G> {
    pub(super) fn spread_speech(&mut self, tick: Tick) {
        let (Some(survey), talk) = (&self.survey, &mut self.talk) else { return };
        talk.fresh.sort_unstable_by_key(|speech| (speech.source, speech.order));
        for speech in talk.fresh.drain(..) {
            let must_arrive = is_reliable(&speech);
            let seats = match speech.audience {
                // A listener may be crossing, and then gets a reliable message from the next node.
                Audience::Nearby if !must_arrive => {
                    self.ghosts.watchers(&survey.frontier, speech.speaker.as_ref().and_then(State::position))
                }
                _ => u64::MAX,
            };
            if must_arrive {
                talk.spoken += 1;
                let origin = Heard { node: talk.me.0, serial: talk.spoken };
                self.backlog.messages.add(speech.source, tick);
                talk.history.push_back((self.now, origin, speech.clone()));
            }
            let item = Item::Speech(talk.spoken, speech);
            for (seat, peer) in self.peers.seated_mut() {
                if seats >> seat & 1 == 1 && !peer.beat.is_vacant && (must_arrive || peer.is_open) {
                    peer.send(&item);
                }
            }
        }
        talk.note(self.me, talk.spoken);
    }
}
