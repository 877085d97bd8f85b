//! Bringing the tick's messages and events to their audiences. Each is encoded once.

use tickmesh_aoi::Downstream;
use tickmesh_bits::BitBuffer;
use tickmesh_sim::engine::{self, Content, OutgoingMessage, Shard, Slot};
use tickmesh_sim::{Audience, EntityId, Fixed, Game, State};
use tickmesh_wire::Delivery::{Reliable, Unreliable};
use tickmesh_wire::{FarewellReason, MAX_MESSAGE_BYTES, MAX_UNRELIABLE_BYTES, SendError};

use super::players::{PlayerTable, Players};
use super::shard::Region;
use crate::app::Env;
use crate::mesh::RemoteMessage;

// A game is told whether its message fits, and it does not depend on the connection layer.
const _: () = assert!(
    engine::MAX_MESSAGE_BYTES == MAX_MESSAGE_BYTES && engine::MAX_UNRELIABLE_BYTES == MAX_UNRELIABLE_BYTES
);

pub struct Delivery {
    encoded: BitBuffer,
    /// The avatars that the index leaves out: spectators, and any without a position.
    unplaced: Vec<Slot>,
}

impl Delivery {
    pub fn new(capacity: usize) -> Self {
        Self { encoded: BitBuffer::with_capacity(2_048), unplaced: Vec::with_capacity(capacity) }
    }

    /// After the exchange each player is on exactly one worker, so each listener gets each message once.
    pub fn deliver_all<G: Game>(
        &mut self,
        region: &mut Region<G>,
        players: &mut Players<G>,
        env: &mut Env<G>,
    ) {
        let Region { shard, messages, mesh, .. } = region;
        if messages.is_empty() && mesh.messages.is_empty() {
            return;
        }
        self.unplaced.clear();
        let slots = players.table.rows().iter().map(|row| row.slot);
        self.unplaced.extend(slots.filter(|&slot| !shard.store().is_placed(slot)));
        for RemoteMessage { message, only, except } in mesh.messages.drain(..) {
            let is_meant = |avatar| only.is_none_or(|only| only == avatar) && !except.contains(&avatar);
            self.deliver(&message, &is_meant, shard, players, env);
        }
        messages.sort_unstable_by_key(|message| (message.source, message.order));
        messages.drain(..).for_each(|message| self.deliver(&message, &|_| true, shard, players, env));
    }

    fn deliver<G: Game>(
        &mut self,
        outgoing: &OutgoingMessage<G>,
        is_meant: &dyn Fn(EntityId) -> bool,
        shard: &Shard<G>,
        Players { table, deferred, to_kick, .. }: &mut Players<G>,
        Env { endpoint, counters, settings, .. }: &mut Env<G>,
    ) {
        self.encoded.clear();
        match &outgoing.content {
            Content::Reliable(message) | Content::Unreliable(message) => {
                Downstream::<G>::write_message(message, &mut self.encoded)
            }
            Content::Event(event) => Downstream::<G>::write_event(shard.tick(), event, &mut self.encoded),
        }
        let (bytes, radius) = (self.encoded.bytes(), settings.views.radius);
        let delivery = if let Content::Reliable(_) = outgoing.content { Reliable } else { Unreliable };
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
        if delivery == Unreliable && bytes.len() <= MAX_UNRELIABLE_BYTES {
            if !deferred.has_room(bytes.len(), table.rows().len()) {
                deferred.turn_over(send);
            }
            let stored = deferred.store(bytes, table.slots());
            self.visit_audience(outgoing, radius, shard, table, |slot| deferred.address(stored, slot));
        } else {
            self.visit_audience(outgoing, radius, shard, table, |slot| {
                if is_meant(shard.store().record(slot).id) {
                    send(slot, bytes);
                }
            });
        }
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
        let (game, store) = (&shard.rules().game, shard.store());
        let (everyone, has_player) =
            (table.rows().iter().map(|row| row.slot), |slot| table.at(slot).is_some());
        match (message.audience, &message.sender) {
            (Audience::Player(id), _) => {
                store.find(id).into_iter().filter(|&slot| has_player(slot)).for_each(visit)
            }
            (Audience::Group(group), _) => {
                everyone.filter(|&slot| game.group(&store.record(slot).state) == group).for_each(visit)
            }
            (Audience::All, _) => everyone.for_each(visit),
            (Audience::Nearby, Some(sender)) => {
                let mut offer = |slot: Slot| {
                    let listener = store.record(slot);
                    if has_player(slot)
                        && (listener.id == message.source || game.can_see(&listener.state, sender))
                    {
                        visit(slot);
                    }
                };
                let Some(centre) = sender.position() else { return everyone.for_each(offer) };
                store.index().visit(centre, radius, |slot, _| offer(slot));
                let is_near = |slot: &Slot| {
                    store.record(*slot).state.position().is_some_and(|at| at.is_within(radius, centre))
                };
                self.unplaced.iter().copied().filter(is_near).for_each(offer);
            }
            (Audience::Nearby | Audience::Owner, _) => {}
        }
    }
}
