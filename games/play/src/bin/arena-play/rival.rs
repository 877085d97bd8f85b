//! A bot that is worth playing against. It is a whole client, and aims at what its interpolation shows it.

use std::time::Duration;

use tickmesh::Simulation;
use tickmesh::client::{Client, Config, Delivery, Notice};
use tickmesh_arena::{Arena, Avatar, ChatText, Entity, Event, Fire, Input, Level, Message};
use tickmesh_sim::{Angle, Fixed, Random, Ray, Vec3};

const NAMES: [&str; 24] = [
    "Anvil", "Bramble", "Cinder", "Dynamo", "Ember", "Flint", "Gasket", "Halo", "Ingot", "Jinx", "Kestrel",
    "Lumen", "Mortar", "Nimbus", "Onyx", "Piston", "Quartz", "Rivet", "Sprocket", "Talon", "Umbra", "Vesper",
    "Wick", "Zephyr",
];
/// Rivals decode and predict all that they see. Any more bots are the cheap ones of load tests.
const MOST_RIVALS: u32 = 47;
const LAST_WORDS: [&str; 5] = ["Nice shot", "I was behind the wall!", "Need backup here", "Lag", "Again?"];
/// About as far as the player's window shows.
const SIGHT: Fixed = Fixed::int(17);
const TOO_NEAR: Fixed = Fixed::int(8);
const TICKS_PER_THOUGHT: u32 = 8;
const TURN_PER_TICK: Angle = Angle::degrees(5);
const SHAKE: Angle = Angle::degrees(4);

/// Connects rivals in place of `bots`, and returns how many.
pub fn connect(simulation: &mut Simulation<Arena>, bots: u32, seed: u64) -> u32 {
    let rivals = bots.min(MOST_RIVALS);
    for number in 0..rivals as usize {
        let client_id = number as u64 + 2;
        let player = simulation.connect(client_id, name(number).as_bytes(), Config::default());
        let (player, mut rival) = (simulation.player(player), Rival::new(seed ^ client_id << 32));
        player.frame = Duration::from_millis(16);
        player.steer(move |client, now| rival.play(client, now));
    }
    rivals
}

fn name(number: usize) -> String {
    let name = NAMES[number % NAMES.len()];
    if number < NAMES.len() { name.to_owned() } else { format!("{name} {}", number / NAMES.len() + 1) }
}

/// Takes a rival's notices, and now and then has it comment on its death.
pub fn listen(client: &mut Client<Arena>) {
    while let Some(notice) = client.poll_notice() {
        if let Notice::Event(tick, Event::Hit { victim, fatal: true, .. }) = notice
            && client.avatar_id() == Some(victim)
            && let Some(words) = LAST_WORDS.get(tick.0 as usize % (4 * LAST_WORDS.len()))
        {
            let text = ChatText::from(words).unwrap_or_default();
            _ = client.send(Delivery::Reliable, Message::Say { team_only: false, text });
        }
    }
}

struct Rival {
    random: Random,
    ticks: u32,
    goal: Angle,
    input: Input,
}

impl Rival {
    fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        Self { ticks: random.below(TICKS_PER_THOUGHT), goal: random.angle(), input: Input::default(), random }
    }

    fn play(&mut self, client: &Client<Arena>, now: Duration) -> Input {
        self.ticks = self.ticks.wrapping_add(1);
        (self.input.fire, self.input.jump) = (Fire::None, false);
        if self.ticks.is_multiple_of(TICKS_PER_THOUGHT)
            && let (Some(Entity::Avatar(me)), Some(rules)) = (client.predicted(), client.rules())
        {
            self.think(me, rules.game.level(), &client.entities(now).map(|(_, it)| it).collect::<Vec<_>>());
        }
        let most = TURN_PER_TICK.raw().cast_signed();
        self.input.heading += Angle::from_raw(self.turn_left().clamp(-most, most).cast_unsigned());
        self.input
    }

    fn turn_left(&self) -> i16 {
        (self.goal - self.input.heading).raw().cast_signed()
    }

    fn think(&mut self, me: &Avatar, level: &Level, others: &[Entity]) {
        let enemy = nearest(me, level, others, |other| match other {
            Entity::Avatar(it) if it.team != me.team && it.is_alive() => Some(it.position),
            _ => None,
        });
        let cure = nearest(me, level, others, |other| match other {
            Entity::Pickup(it) if it.available && me.health <= 65 => Some(it.position),
            _ => None,
        });
        if let Some(way) = enemy {
            let shake = Angle::from_raw(self.random.below(2 * u32::from(SHAKE.raw())) as u16) - SHAKE;
            self.goal = Angle::toward(way.x, way.y) + shake;
            self.input.walk = if way.length() > TOO_NEAR { 1 } else { -1 };
            if self.random.one_in(6) {
                self.input.strafe = self.random.below(3) as i8 - 1;
            }
            if self.turn_left().unsigned_abs() < 3 * SHAKE.raw() && self.random.one_in(3) {
                self.input.fire = if self.random.one_in(5) { Fire::Rocket } else { Fire::Rifle };
            }
            self.input.jump = self.random.one_in(25);
            return;
        }
        (self.input.walk, self.input.strafe) = (1, 0);
        self.goal = cure.map_or(self.goal, |way| Angle::toward(way.x, way.y));
        let is_free = |heading: Angle| {
            let ahead = [1, 2, 3].map(|metres| me.position + heading.direction() * Fixed::int(metres));
            ahead.into_iter().all(|place| level.contains(place) && level.floor(place) <= me.position.z)
        };
        if !is_free(self.goal) || self.random.one_in(30) {
            self.goal = (0..8).map(|_| self.random.angle()).find(|&it| is_free(it)).unwrap_or(self.goal);
        }
    }
}

/// The way to the nearest place that `pick` gives and `me` can see.
fn nearest(
    me: &Avatar,
    level: &Level,
    others: &[Entity],
    pick: impl Fn(&Entity) -> Option<Vec3>,
) -> Option<Vec3> {
    let origin = me.position + Vec3::int(0, 0, 1);
    let is_clear = |way: &Vec3| {
        level.raycast(&Ray { origin, direction: way.normalised(), length: way.length() }).is_none()
    };
    let ways = others.iter().filter_map(pick).map(|place| place - me.position);
    ways.filter(|way| way.length() < SIGHT && is_clear(way)).min_by_key(|way| way.length())
}
