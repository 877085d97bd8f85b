//! A client's two worlds. The confirmed one runs on turns alone, so no guess can reach a hash. The predicted one
//! runs ahead of it, and becomes a copy of it whenever a guess proves wrong.

use std::collections::VecDeque;

use tickmesh_rooms::{Arrival, Roll, Seats, Turn, Welcome, World};
use tickmesh_sim::engine::{OutgoingMessage, Payload};
use tickmesh_sim::{Audience, EntityId, Game, State, Subscription, Tick};

use super::notices::Notices;
use super::{Certainty, RoomNotice, RoomStats};

/// An event that the game has been told of as predicted.
struct PredictedEvent<E> {
    tick: Tick,
    source: EntityId,
    event: E,
    /// Whether the latest run of its tick gave it too.
    is_valid: bool,
}

pub(super) struct Worlds<G: Game> {
    pub confirmed: World<G>,
    /// Made when first needed, so never in lockstep.
    predicted: Option<World<G>>,
    /// The tick up to which `predicted` follows from guesses that have not proved wrong.
    ahead: Tick,
    /// The tick that `predicted` had reached at the last rollback.
    redo_to: Tick,
    /// Everyone is guessed to go on as in the last confirmed turn.
    guessed: Vec<G::Input>,
    present: Seats,
    /// Predicted events that are not yet confirmed or cancelled.
    events: VecDeque<PredictedEvent<G::Event>>,
    seat: Option<u8>,
    client_id: u64,
}

impl<G: Game> Worlds<G> {
    pub fn new(confirmed: World<G>, welcome: &Welcome) -> Self {
        Self {
            confirmed,
            predicted: None,
            ahead: Tick(0),
            redo_to: Tick(0),
            guessed: vec![G::Input::default(); welcome.seats.into()],
            present: Seats::NONE,
            events: VecDeque::new(),
            seat: welcome.seat,
            client_id: welcome.client_id,
        }
    }

    pub fn shown(&self) -> &World<G> {
        self.predicted.as_ref().filter(|_| self.ahead > self.confirmed.tick()).unwrap_or(&self.confirmed)
    }

    /// Runs the next turn.
    pub fn confirm(
        &mut self,
        turn: &Turn<G::Input>,
        arrivals: &mut VecDeque<Arrival>,
        notices: &mut Notices<G>,
        stats: &mut RoomStats,
    ) {
        let (tick, roll) = (self.confirmed.tick() + 1, turn.roll);
        let was_right =
            |seat: usize| Some(seat as u8) == self.seat || turn.inputs[seat] == self.guessed[seat];
        let was_predicted = Roll { saves: Seats::NONE, ..roll } == Roll::plain(self.present)
            && roll.present.iter().all(was_right);
        if tick <= self.ahead && !was_predicted {
            (self.redo_to, self.ahead) = (self.ahead, Tick(0));
            stats.rollbacks += 1;
        }
        self.guessed.clone_from_slice(turn.inputs);
        self.present = roll.present;
        self.confirmed.step(turn, arrivals, None);

        roll.leaves.iter().for_each(|seat| notices.push(RoomNotice::Left(tick, seat as u8)));
        roll.joins.iter().for_each(|seat| notices.push(RoomNotice::Joined(tick, seat as u8)));
        for (source, content) in messages_for(&self.confirmed, self.seat, self.client_id) {
            notices.push(match content {
                Payload::Event(event) => {
                    let told = self.events.iter().position(|it| it.is(tick, source, event));
                    let was_predicted = told.and_then(|place| self.events.remove(place)).is_some();
                    RoomNotice::Event(tick, event.clone(), Certainty::Confirmed { was_predicted })
                }
                Payload::Reliable(message) | Payload::Unreliable(message) => {
                    RoomNotice::Message(tick, message.clone())
                }
            });
        }
        self.cancel(|it| it.tick <= tick, notices);
        notices.push(RoomNotice::Confirmed(tick, self.confirmed.hash()));
    }

    /// Runs the predicted world up to `target`, with this player's `own` inputs.
    pub fn predict(
        &mut self,
        target: Tick,
        own: impl Fn(Tick) -> G::Input,
        welcome: &Welcome,
        notices: &mut Notices<G>,
        stats: &mut RoomStats,
    ) {
        if target <= self.ahead.max(self.confirmed.tick()) {
            return;
        }
        let predicted =
            self.predicted.get_or_insert_with(|| World::new(self.confirmed.rules(), &welcome.genesis));
        if self.ahead <= self.confirmed.tick() {
            predicted.copy_from(&self.confirmed);
            self.events.iter_mut().for_each(|it| it.is_valid = false);
        }
        while predicted.tick() < target {
            let tick = predicted.tick() + 1;
            if let Some(seat) = self.seat {
                self.guessed[usize::from(seat)] = own(tick);
            }
            let guess = Turn { roll: Roll::plain(self.present), inputs: &self.guessed };
            predicted.step(&guess, &mut VecDeque::new(), None);
            stats.resimulated_ticks += u64::from(tick <= self.redo_to);
            for (source, content) in messages_for(predicted, self.seat, self.client_id) {
                let Payload::Event(event) = content else { continue };
                if let Some(told) =
                    self.events.iter_mut().find(|it| !it.is_valid && it.is(tick, source, event))
                {
                    told.is_valid = true;
                } else {
                    self.events.push_back(PredictedEvent {
                        tick,
                        source,
                        event: event.clone(),
                        is_valid: true,
                    });
                    notices.push(RoomNotice::Event(tick, event.clone(), Certainty::Predicted));
                }
            }
        }
        self.ahead = target;
        self.cancel(|it| !it.is_valid && it.tick <= target, notices);
    }

    fn cancel(&mut self, is_void: impl Fn(&PredictedEvent<G::Event>) -> bool, notices: &mut Notices<G>) {
        self.events.retain(|it| {
            if is_void(it) {
                notices.push(RoomNotice::Event(it.tick, it.event.clone(), Certainty::Cancelled));
            }
            !is_void(it)
        });
    }
}

impl<E: PartialEq> PredictedEvent<E> {
    fn is(&self, tick: Tick, source: EntityId, event: &E) -> bool {
        (self.tick, self.source) == (tick, source) && self.event == *event
    }
}

/// The messages and events of the last step for the player in `seat`. In a room, everyone in a layer is nearby.
fn messages_for<G: Game>(
    world: &World<G>,
    seat: Option<u8>,
    client_id: u64,
) -> impl Iterator<Item = (EntityId, &Payload<G>)> {
    let (game, avatar) = (&world.rules().game, seat.and_then(|seat| world.avatar(seat)));
    let is_for_us = move |message: &&OutgoingMessage<G>| match (message.audience, avatar, &message.sender) {
        (Audience::All, ..) => true,
        (Audience::Client(id), ..) => id == client_id,
        (_, None, sender) => sender.is_some(),
        (Audience::Player(id), Some((own, _)), _) => own == id,
        (Audience::Group(group), Some((_, own)), _) => game.group(own) == group,
        (Audience::Channel(channel), Some((_, own)), _) => {
            game.subscriptions(own).into_iter().any(|it| it == Subscription::Channel(channel))
        }
        (audience, Some((_, own)), sender) => sender.as_ref().is_none_or(|sender| {
            let Some((from, to)) = sender.position().zip(own.position()) else { return true };
            let is_heard =
                if let Audience::Within(radius) = audience { from.is_within(radius, to) } else { true };
            is_heard && sender.layer() == own.layer()
        }),
    };
    world.messages().iter().filter(is_for_us).map(|it| (it.source, &it.content))
}
