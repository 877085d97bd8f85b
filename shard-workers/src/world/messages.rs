//! Bringing the tick's messages and events to their audiences. Each is encoded once.

use tickmesh_aoi::{Downstream, access};
use tickmesh_bits::BitBuffer;
use tickmesh_sim::engine::{self, OutgoingMessage, Payload, Shard, Slot};
use tickmesh_sim::{Audience, EntityId, Fixed, Game, State, Subscription};
use tickmesh_wire::Delivery::{Reliable, Unreliable};
use tickmesh_wire::{FarewellReason, MAX_MESSAGE_BYTES, MAX_UNRELIABLE_BYTES, SendError};

use super::players::{PlayerTable, Players};
use super::profile::Profile;
use super::shard::Region;
use crate::app::Env;
use crate::mesh::RemoteMessage;

// A game is told whether its message fits, and it does not depend on the connection layer.
const _: () = assert!(
    engine::MAX_MESSAGE_BYTES == MAX_MESSAGE_BYTES && engine::MAX_UNRELIABLE_BYTES == MAX_UNRELIABLE_BYTES
);

/// An audience whose members may be anywhere.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Group(u32),
    Channel(u64),
    Client(u64),
}

impl Topic {
    fn of(audience: Audience) -> Option<Self> {
        match audience {
            Audience::Group(group) => Some(Self::Group(group.0)),
            Audience::Channel(channel) => Some(Self::Channel(channel)),
            Audience::Client(client_id) => Some(Self::Client(client_id)),
            _ => None,
        }
    }
}

pub struct Delivery {
    encoded: BitBuffer,
    /// The avatars that the index leaves out: spectators, and any without a position.
    unplaced: Vec<Slot>,
    /// The topics of this tick's messages, and their listeners. Both are in order.
    topics: Vec<Topic>,
    listeners: Vec<(Topic, Slot)>,
}

impl Delivery {
    pub fn new(capacity: usize) -> Self {
        Self {
            encoded: BitBuffer::with_capacity(2_048),
            unplaced: Vec::with_capacity(capacity),
            topics: Vec::with_capacity(capacity),
            listeners: Vec::with_capacity(capacity),
        }
    }

    /// Finds the listeners of all `audiences` that are topics, in one pass over the players.
    fn find_listeners<G: Game>(
        &mut self,
        audiences: impl Iterator<Item = Audience>,
        shard: &Shard<G>,
        table: &PlayerTable<G>,
    ) {
        self.topics.clear();
        self.topics.extend(audiences.filter_map(Topic::of));
        self.topics.sort_unstable();
        self.listeners.clear();
        let (Some(last), game) = (self.topics.last(), &shard.rules().game) else { return };
        for row in table.rows() {
            let avatar = &shard.store().record(row.slot).state;
            let channel = |it| {
                if let Subscription::Channel(channel) = it { Some(Topic::Channel(channel)) } else { None }
            };
            let client = matches!(last, Topic::Client(_)).then(|| Topic::Client(table[row.index].client_id));
            let own = game.subscriptions(avatar).into_iter().filter_map(channel);
            let own = own.chain(client).chain([Topic::Group(game.group(avatar).0)]);
            self.listeners
                .extend(own.filter(|it| self.topics.binary_search(it).is_ok()).map(|it| (it, row.slot)));
        }
        self.listeners.sort_unstable();
        self.listeners.dedup();
    }

    /// After the exchange each player is on exactly one worker, so each listener gets each message once.
    pub fn deliver_all<G: Game>(
        &mut self,
        region: &mut Region<G>,
        players: &mut Players<G>,
        mut profile: Option<&mut Profile<G>>,
        env: &mut Env<G>,
    ) {
        let Region { shard, messages, mesh, .. } = region;
        if messages.is_empty() && mesh.messages.is_empty() {
            return;
        }
        self.unplaced.clear();
        let slots = players.table.rows().iter().map(|row| row.slot);
        self.unplaced.extend(slots.filter(|&slot| !shard.store().is_placed(slot)));
        let all = messages.iter().chain(mesh.messages.iter().map(|remote| &remote.message));
        self.find_listeners(all.map(|message| message.audience), shard, &players.table);
        let mut deliver = |message: &OutgoingMessage<G>, is_meant: &dyn Fn(EntityId) -> bool| {
            let bytes = self.deliver(message, is_meant, shard, players, env);
            profile.iter_mut().for_each(|profile| profile.charge_message(&message.content, bytes));
        };
        for RemoteMessage { message, only, except } in mesh.messages.drain(..) {
            let is_meant = |avatar| only.is_none_or(|only| only == avatar) && !except.contains(&avatar);
            deliver(&message, &is_meant);
        }
        messages.sort_unstable_by_key(|message| (message.source, message.order));
        messages.drain(..).for_each(|message| deliver(&message, &|_| true));
    }

    /// Returns the bytes for all listeners together.
    fn deliver<G: Game>(
        &mut self,
        outgoing: &OutgoingMessage<G>,
        is_meant: &dyn Fn(EntityId) -> bool,
        shard: &Shard<G>,
        Players { table, deferred, to_kick, .. }: &mut Players<G>,
        Env { endpoint, counters, settings, .. }: &mut Env<G>,
    ) -> usize {
        self.encoded.clear();
        match &outgoing.content {
            Payload::Reliable(message) | Payload::Unreliable(message) => {
                Downstream::<G>::write_message(message, &mut self.encoded)
            }
            Payload::Event(event) => Downstream::<G>::write_event(shard.tick(), event, &mut self.encoded),
        }
        let (bytes, radius) = (self.encoded.bytes(), settings.views.radius);
        let delivery = if let Payload::Reliable(_) = outgoing.content { Reliable } else { Unreliable };
        let mut send = |slot: Slot, bytes: &[u8]| {
            let index = table.at(slot).expect("a player takes their messages along");
            let sent = endpoint.connections[index].link.send_message(delivery, bytes);
            counters.messages_sent += u64::from(sent.is_ok());
            counters.message_too_large += u64::from(sent == Err(SendError::TooLarge));
            // A gap in a reliable stream must not pass unnoticed. The link counts an unreliable message's loss.
            to_kick.extend(
                (delivery == Reliable && sent == Err(SendError::Full))
                    .then_some((index, FarewellReason::TooSlow)),
            );
        };
        let mut listeners = 0;
        if delivery == Unreliable && bytes.len() <= MAX_UNRELIABLE_BYTES {
            if !deferred.has_room(bytes.len(), table.rows().len()) {
                deferred.turn_over(send);
            }
            let stored = deferred.store(bytes, table.slots());
            self.visit_audience(outgoing, radius, shard, table, |slot| {
                deferred.address(stored, slot);
                listeners += 1;
            });
        } else {
            self.visit_audience(outgoing, radius, shard, table, |slot| {
                if is_meant(shard.store().record(slot).id) {
                    send(slot, bytes);
                    listeners += 1;
                }
            });
        }
        listeners * bytes.len()
    }

    /// Calls `visit` with the slot of each avatar whose player is here, and is in the audience of `message`.
    fn visit_audience<G: Game>(
        &self,
        message: &OutgoingMessage<G>,
        radius: Fixed,
        shard: &Shard<G>,
        table: &PlayerTable<G>,
        mut visit: impl FnMut(Slot),
    ) {
        let store = shard.store();
        let (everyone, has_player) =
            (table.rows().iter().map(|row| row.slot), |slot| table.at(slot).is_some());
        match (message.audience, &message.sender) {
            (Audience::Player(id), _) => {
                store.find(id).into_iter().filter(|&slot| has_player(slot)).for_each(visit)
            }
            (Audience::All, _) => everyone.for_each(visit),
            (audience, Some(sender)) => {
                let (is_sound, radius) =
                    if let Audience::Within(radius) = audience { (true, radius) } else { (false, radius) };
                let mut offer = |slot: Slot| {
                    let listener = store.record(slot);
                    let may_see = || access(shard, (listener.id, &listener.state), sender, 0).is_some();
                    if has_player(slot) && (is_sound || listener.id == message.source || may_see()) {
                        visit(slot);
                    }
                };
                let Some(centre) = sender.position() else { return everyone.for_each(offer) };
                store.visit(sender.layer(), centre, radius, |slot, _| offer(slot));
                let is_near = |slot: &Slot| {
                    let state = &store.record(*slot).state;
                    state.layer() == sender.layer()
                        && state.position().is_some_and(|at| at.is_within(radius, centre))
                };
                self.unplaced.iter().copied().filter(is_near).for_each(offer);
            }
            (audience, None) => {
                let topic = Topic::of(audience);
                let first = self.listeners.partition_point(|&(other, _)| Some(other) < topic);
                let listeners =
                    self.listeners[first..].iter().take_while(|&&(other, _)| Some(other) == topic);
                listeners.for_each(|&(_, slot)| visit(slot));
            }
        }
    }
}
