//! Bringing the tick's messages and events to their audiences. Each is encoded once.

use tickmesh_aoi::Downstream;
use tickmesh_pmd::Port;
use tickmesh_sim::engine::{Content, Slot, Speech};
use tickmesh_sim::{Audience, EntityId, Game, State};
use tickmesh_wire::{Delivery, FarewellReason, MAX_UNRELIABLE_BYTES, SendError};

use super::Worker;
use crate::abroad::Hearsay;

impl<G: Game, P: Port> Worker<G, P> {
    /// After the exchange each session is on exactly one worker, so each listener hears each thing once.
    pub(super) fn deliver_speech(&mut self) {
        let mut speech = std::mem::take(&mut self.region.speech);
        let mut hearsay = std::mem::take(&mut self.region.hearsay);
        if !(speech.is_empty() && hearsay.is_empty()) {
            let store = self.region.shard.store();
            self.unplaced.clear();
            self.unplaced.extend(self.roster.slots().filter(|&slot| !store.is_placed(slot)));
        }
        speech.sort_unstable_by_key(|speech| (speech.source, speech.order));
        for Hearsay { speech, only, except } in hearsay.drain(..) {
            self.deliver(&speech, only, &except);
        }
        speech.drain(..).for_each(|speech| self.deliver(&speech, None, &[]));
        (self.region.speech, self.region.hearsay) = (speech, hearsay);
        while let Some(index) = self.overflowed.pop() {
            self.totals.counters.kicks += u64::from(self.roster.get(index).is_some());
            self.end_session(index, Some((FarewellReason::TooSlow, "")));
        }
    }

    fn deliver(&mut self, speech: &Speech<G>, only: Option<EntityId>, except: &[EntityId]) {
        let (shard, out) = (&self.region.shard, &mut self.scratch);
        out.clear();
        match &speech.content {
            Content::Reliable(message) | Content::Unreliable(message) => {
                Downstream::<G>::write_message(message, out)
            }
            Content::Event(event) => Downstream::<G>::write_event(shard.tick(), event, out),
        }
        let delivery =
            if let Content::Reliable(_) = speech.content { Delivery::Reliable } else { Delivery::Unreliable };
        let (game, store, counters) = (&shard.rules().game, shard.store(), &mut self.totals.counters);
        let is_deferred = delivery == Delivery::Unreliable && out.bytes().len() <= MAX_UNRELIABLE_BYTES;
        let note = is_deferred.then(|| self.roster.store_note(out.bytes()));
        let mut tell = |slot: Slot| {
            if let Some(note) = note {
                return self.roster.address(note, slot);
            }
            let is_meant = |avatar| only.is_none_or(|only| only == avatar) && !except.contains(&avatar);
            let session = self.roster.at(slot).and_then(|index| self.roster.get_mut(index));
            let Some(session) = session.filter(|session| is_meant(session.intent.avatar)) else {
                return;
            };
            match session.link.send_message(delivery, out.bytes()) {
                Ok(()) => counters.messages_sent += 1,
                Err(SendError::TooLarge) => counters.message_too_large += 1,
                // A gap in a reliable stream must not pass unnoticed.
                Err(SendError::Full) => self.overflowed.push(session.index()),
            }
        };
        let slots = (0..store.slots() as u32).map(Slot).filter(|&slot| store.owns(slot));
        match (speech.audience, &speech.speaker) {
            (Audience::Player(id), _) => store.find_owned(id).into_iter().for_each(tell),
            (Audience::Group(group), _) => {
                slots.filter(|&slot| game.group(&store.record(slot).state) == group).for_each(tell)
            }
            (Audience::All, _) => slots.for_each(tell),
            (Audience::Nearby, Some(speaker)) => {
                let mut offer = |slot: Slot| {
                    let listener = store.record(slot);
                    if store.owns(slot)
                        && (listener.id == speech.source || game.can_see(&listener.state, speaker))
                    {
                        tell(slot);
                    }
                };
                let Some(centre) = speaker.position() else { return slots.for_each(offer) };
                let radius = self.settings.views.radius;
                shard.grid().visit(centre, radius, |point, _| offer(point.slot));
                let in_range = |slot: &Slot| {
                    store.record(*slot).state.position().is_some_and(|at| at.is_within(radius, centre))
                };
                self.unplaced.iter().copied().filter(in_range).for_each(offer);
            }
            (Audience::Nearby | Audience::Owner, _) => {}
        }
    }
}
