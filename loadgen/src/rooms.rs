//! Bots in rooms: who sits where, how they play, and how their hashes are checked against each other.

use std::time::Duration;

use tickmesh_client::rooms::{Entry, RoomClient, RoomNotice, Ticket, World};
use tickmesh_client::{ConnectToken, Status};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{EntityId, Game, Random, Sight, State, Tick};

use crate::behaviour::{Controller, Sample};
use crate::{Tally, Tracks};

/// The ticks of a room for which a hash is kept, to compare those that come later.
const KEPT_HASHES: usize = 1_024;

/// How a swarm's bots are divided among rooms.
#[derive(Clone, Copy, Debug)]
pub struct RoomPlan {
    /// Players in each room, from 2 to 16. The last room may have fewer.
    pub players: u8,
    /// Spectators of each room, who come once it has started. A single bot that is left over is one more.
    pub spectators: u16,
    /// The first room's number. The others count up from it.
    pub first_room: u64,
}

pub(crate) struct RoomBot<G: Game> {
    pub client: RoomClient<G>,
    controller: Controller<G>,
    random: Random,
}

pub(crate) struct RoomBots<G: Game> {
    /// A spectator's place is empty until its room has started.
    pub bots: Vec<Option<RoomBot<G>>>,
    pub rules: Option<Rules<G>>,
    plan: RoomPlan,
    count: usize,
    /// By room, the first hash given for each recent tick. Empty for a room whose bots run no world.
    hashes: Vec<Vec<(Tick, u64)>>,
    /// What a bot without a world takes for its avatar.
    blank: Option<G::Entity>,
    others: Vec<(EntityId, G::Entity)>,
    messages: Vec<G::Message>,
    counted: Tally,
}

impl<G: Game> RoomBots<G> {
    pub fn new(plan: RoomPlan, count: usize, full_rooms: Option<f64>) -> Self {
        let rooms = count.div_ceil(usize::from(plan.players) + usize::from(plan.spectators));
        let full_rooms = Sample::new(full_rooms, rooms);
        let kept = |room: usize| if full_rooms.has(room) { KEPT_HASHES } else { 0 };
        Self {
            bots: (0..count).map(|_| None).collect(),
            rules: None,
            plan,
            count,
            hashes: (0..rooms).map(|room| vec![(Tick(0), 0); kept(room)]).collect(),
            blank: G::Entity::blank(0),
            others: Vec::new(),
            messages: Vec::new(),
            counted: Tally::default(),
        }
    }

    /// The room of bot `number`, counted from zero, with that room's first bot and the bot's ticket.
    fn seating(&self, number: usize) -> (usize, usize, Ticket) {
        let group = usize::from(self.plan.players) + usize::from(self.plan.spectators);
        let is_left_over = number > 0 && number + 1 == self.count && number.is_multiple_of(group);
        let room = (number - usize::from(is_left_over)) / group;
        let seats = (self.count - room * group).clamp(2, self.plan.players.into());
        let entry = if number - room * group < seats { Entry::Open } else { Entry::Watch };
        let ticket = Ticket::player(self.plan.first_room.wrapping_add(room as u64), seats as u8);
        (room, room * group, Ticket { entry, ..ticket })
    }

    /// The user data for bot `number`, if it has yet to start and now may.
    pub fn wants_token(&self, number: usize) -> Option<[u8; 256]> {
        self.bots[number].is_none().then_some(())?;
        let ((_, first, ticket), mut user_data) = (self.seating(number), [0; 256]);
        ticket.write(&mut user_data);
        let has_started = self.bots[first].as_ref().is_some_and(|bot| bot.client.status() == Status::Playing);
        (ticket.entry == Entry::Open || has_started).then_some(user_data)
    }

    pub fn start(
        &mut self,
        number: usize,
        client: (ConnectToken, [u8; 32]),
        now: Duration,
        tracks: Option<&Tracks<G::Input>>,
        mut random: Random,
    ) {
        let mut client = RoomClient::new(client.0, client.1, now);
        if self.hashes[self.seating(number).0].is_empty() {
            client = client.without_world();
        }
        self.rules.iter().for_each(|rules| client.share_rules(rules));
        self.bots[number] =
            Some(RoomBot { client, controller: Controller::new(tracks, &mut random), random });
    }

    /// Gives the inputs that are due, and checks the ticks that are confirmed.
    #[inline]
    pub fn play(&mut self, now: Duration, number: usize, tracks: Option<&Tracks<G::Input>>) {
        let Some(RoomBot { client, controller, random }) = &mut self.bots[number] else { return };
        if self.rules.is_none() {
            self.rules = client.rules().cloned();
        }
        let (Some(rules), Some(seat)) = (&self.rules, client.welcome().map(|welcome| welcome.seat)) else {
            return;
        };
        client.advance(now, |world| {
            let avatar = match world {
                Some(world) => seat.and_then(|seat| world.avatar(seat)),
                None => self.blank.as_ref().map(|blank| (EntityId::default(), blank)),
            };
            let Some((id, me)) = avatar else { return G::Input::default() };
            let others = world.into_iter().filter(|_| G::BOTS_SEE).flat_map(World::entities);
            self.others.clear();
            self.others.extend(others.filter(|(other, _)| *other != id).map(|(id, it)| (id, it.clone())));
            let mut sight = Sight { id, me, others: &self.others, random, messages: &mut self.messages };
            controller.input(rules, tracks, &mut sight)
        });
        self.messages.clear();
        let population = client.confirmed().map_or(0, World::population);
        while let Some(notice) = self.bots[number].as_mut().and_then(|bot| bot.client.poll_notice()) {
            match notice {
                RoomNotice::Confirmed(tick, hash) => {
                    self.counted.views += 1;
                    self.counted.visible += population as u64;
                    self.check(self.seating(number).0, (tick, hash), population);
                }
                RoomNotice::Desync(..) => self.counted.state_mismatches += 1,
                RoomNotice::Event(..) | RoomNotice::Message(..) => self.counted.notices += 1,
                RoomNotice::Joined(..) | RoomNotice::Left(..) => {}
            }
        }
    }

    /// Compares the hash of a world of `population` entities with the first that was given for its room and tick.
    pub fn check(&mut self, room: usize, (tick, hash): (Tick, u64), population: usize) {
        let place = tick.0 as usize % KEPT_HASHES;
        let Some(first) = self.hashes.get_mut(room).and_then(|hashes| hashes.get_mut(place)) else { return };
        if first.0 < tick {
            *first = (tick, hash);
        } else if first.0 == tick {
            self.counted.verified_states += population as u64;
            self.counted.state_mismatches += u64::from(first.1 != hash);
        }
    }

    pub fn first_room(&self) -> u64 {
        self.plan.first_room
    }

    pub fn tally(&self, now: Duration) -> Tally {
        let mut tally = Tally { at: now, ..self.counted.clone() };
        self.bots.iter().flatten().for_each(|bot| tally.add_room_client(&bot.client));
        tally.pings.sort_unstable();
        tally
    }
}
