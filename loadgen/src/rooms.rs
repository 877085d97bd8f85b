//! Bots in rooms: which room each is in, how they play, and how their hashes are checked against each other.

use std::time::Duration;

use tickmesh_client::Status;
use tickmesh_client::rooms::{Entry, RoomClient, RoomNotice, Ticket, World};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{EntityId, Game, State, Tick};

use crate::behaviour::{Controller, Inputs, Sample};
use crate::{SwarmConfig, Tally};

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

impl RoomPlan {
    fn bots_per_room(self) -> usize {
        usize::from(self.players) + usize::from(self.spectators)
    }
}

pub(crate) struct RoomBot<G: Game> {
    pub client: RoomClient<G>,
    controller: Controller<G>,
}

pub(crate) struct RoomBots<G: Game> {
    /// A spectator's place is empty until its room has started.
    pub bots: Vec<Option<RoomBot<G>>>,
    pub rules: Option<Rules<G>>,
    pub plan: RoomPlan,
    /// By room, the first hash given for each recent tick. Empty for a room whose bots run no world.
    hashes: Vec<Vec<(Tick, u64)>>,
    /// What a bot without a world takes for its avatar.
    blank: Option<G::Entity>,
    counted: Tally,
}

impl<G: Game> RoomBots<G> {
    pub fn new(plan: RoomPlan, count: usize, full_rooms: Option<f64>) -> Self {
        let rooms = count.div_ceil(plan.bots_per_room());
        let full_rooms = Sample::new(full_rooms, rooms);
        let kept = |room: usize| if full_rooms.has(room) { KEPT_HASHES } else { 0 };
        Self {
            bots: (0..count).map(|_| None).collect(),
            rules: None,
            plan,
            hashes: (0..rooms).map(|room| vec![(Tick(0), 0); kept(room)]).collect(),
            blank: G::Entity::blank(0),
            counted: Tally::default(),
        }
    }

    /// The room of bot `number`, counted from zero.
    fn room_of(&self, number: usize) -> usize {
        let group = self.plan.bots_per_room();
        let is_left_over = number > 0 && number + 1 == self.bots.len() && number.is_multiple_of(group);
        (number - usize::from(is_left_over)) / group
    }

    /// Starts bot `number`, unless it has started, or is a spectator of a room that has not.
    pub fn start(&mut self, now: Duration, number: usize, config: &SwarmConfig, inputs: &Inputs<G>) {
        if self.bots[number].is_some() {
            return;
        }
        let room = self.room_of(number);
        let first = room * self.plan.bots_per_room();
        let seats = (self.bots.len() - first).clamp(2, self.plan.players.into());
        let entry = if number - first < seats { Entry::Open } else { Entry::Watch };
        let has_started = self.bots[first].as_ref().is_some_and(|bot| bot.client.status() == Status::Playing);
        if entry == Entry::Watch && !has_started {
            return;
        }
        let ticket = Ticket::player(self.plan.first_room.wrapping_add(room as u64), seats as u8);
        let mut user_data = [0; 256];
        Ticket { entry, ..ticket }.write(&mut user_data);
        let (token, seed) = config.credentials(now, number, 0, user_data);
        let mut client = RoomClient::new(token, seed, now);
        if self.hashes[room].is_empty() {
            client = client.without_world();
        }
        if let Some(rules) = &self.rules {
            client.share_rules(rules);
        }
        self.bots[number] = Some(RoomBot { client, controller: inputs.controller(number) });
    }

    /// Gives the inputs that are due, and checks the ticks that are confirmed.
    #[inline]
    pub fn play(&mut self, now: Duration, number: usize, inputs: &mut Inputs<G>) {
        let Some(RoomBot { client, controller }) = &mut self.bots[number] else { return };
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
            inputs.others.clear();
            inputs.others.extend(others.filter(|(other, _)| *other != id).map(|(id, it)| (id, it.clone())));
            inputs.choose(controller, rules, id, me)
        });
        inputs.messages.clear();
        let population = client.confirmed().map_or(0, World::population);
        while let Some(notice) = self.bots[number].as_mut().and_then(|bot| bot.client.poll_notice()) {
            match notice {
                RoomNotice::Confirmed(tick, hash) => {
                    self.counted.views += 1;
                    self.counted.visible += population as u64;
                    self.check(self.room_of(number), tick, hash, population);
                }
                RoomNotice::Desync(..) => self.counted.state_mismatches += 1,
                RoomNotice::Event(..) | RoomNotice::Message(..) => self.counted.notices += 1,
                RoomNotice::Joined(..) | RoomNotice::Left(..) => {}
            }
        }
    }

    /// Compares the hash of a world of `population` entities with the first that was given for its room and tick.
    pub fn check(&mut self, room: usize, tick: Tick, hash: u64, population: usize) {
        let place = tick.0 as usize % KEPT_HASHES;
        let Some(first) = self.hashes.get_mut(room).and_then(|hashes| hashes.get_mut(place)) else { return };
        if first.0 < tick {
            *first = (tick, hash);
        } else if first.0 == tick {
            self.counted.verified_states += population as u64;
            self.counted.state_mismatches += u64::from(first.1 != hash);
        }
    }

    pub fn tally(&self, now: Duration) -> Tally {
        let mut tally = Tally { at: now, ..self.counted.clone() };
        self.bots.iter().flatten().for_each(|bot| tally.add_room_client(&bot.client));
        tally.pings.sort_unstable();
        tally
    }
}
