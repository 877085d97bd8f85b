//! Players gather wood and stone, and swap them one for one.

use std::io::Write;

use tickmesh_sim::*;

/// Wood is 0 and stone is 1. The engine refuses any other number from a client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
pub struct Good(#[field(range = 0..=1)] pub u8);

/// Anything in the world.
#[derive(Clone, Debug, PartialEq, State)]
pub enum Entity {
    /// A player.
    Trader(Trader),
    /// A tree or a rock.
    Node(Node),
}

/// A player's avatar.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Trader {
    /// Where it stands.
    #[field(position)]
    pub position: Vec3,
    /// What it accepts offers of, paying with the other good.
    pub buying: Option<Good>,
    /// How much it has of each good.
    #[field(owner, cold)]
    pub bag: [u64; 2],
    #[field(unsent)]
    client_id: u64,
}

/// A source of one good, which holds one item at a time.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Node {
    /// Where it stands.
    #[field(position)]
    pub position: Vec3,
    /// What it grows.
    pub good: Good,
    /// Whether there is an item to take.
    pub ripe: bool,
    #[field(unsent)]
    regrows_at: Tick,
}

/// A player's intent for one tick.
#[derive(Clone, Debug, Default, PartialEq, Data)]
pub struct Input {
    /// Where to walk, if anywhere.
    pub walk: Option<Angle>,
    /// Whether to gather from a node within 2 m.
    pub gather: bool,
    /// Sets [`Trader::buying`].
    pub buying: Option<Good>,
}

/// A player's message: it offers that trader so many of a good, for as many of the other.
#[derive(Clone, Debug, PartialEq, Data)]
pub struct Offer(pub EntityId, pub Good, pub u8);

/// What one entity does to another.
#[derive(Clone, Debug, PartialEq, Data)]
pub enum Effect {
    /// Asks a node for its item.
    Claim,
    /// Carries goods that the target must pay for or send back.
    Offer(Good, u8),
    /// Carries goods to keep: a grant, a payment or a refused offer.
    Give(Good, u8),
}

impl Trader {
    /// Takes goods out of the bag, if they are there.
    fn take(&mut self, good: Good, count: u8) -> bool {
        let held = &mut self.bag[good.0 as usize];
        held.checked_sub(count.into()).map(|left| *held = left).is_some()
    }

    fn receive(&mut self, good: Good, count: u8) {
        self.bag[good.0 as usize] = self.bag[good.0 as usize].saturating_add(count.into());
    }
}

/// A leaving player's account and bag. As a token's user data, "3 4" brings back 3 wood and 4 stone.
#[derive(Clone, Debug, PartialEq, Data)]
pub struct Saved(pub u64, pub [u64; 2]);

/// The game.
#[derive(Debug)]
pub struct Market(Setup);

fn random_place(side: Fixed, random: &mut Random) -> Vec3 {
    Vec3::new(random.between(Fixed::ZERO, side), random.between(Fixed::ZERO, side), Fixed::ZERO)
}

impl Game for Market {
    const NAME: &'static str = "market";
    const BOTS_SEE: bool = true;

    type Entity = Entity;
    type Input = Input;
    type Effect = Effect;
    type Message = Offer;
    type Event = ();
    type Outbox = Saved;
    type Bot = ();

    fn new(setup: &Setup) -> Result<Self, String> {
        Ok(Self(setup.clone()))
    }

    fn geometry(&self) -> Geometry {
        let side = Fixed::int(10 + 12 * self.0.players.isqrt() as i32);
        Geometry { side, view_radius: Fixed::int(40), reach: Fixed::int(20) }
    }

    fn populate(&self, context: &mut Context<Self>) {
        for good in (0..self.0.players).flat_map(|_| [Good(0), Good(1)]) {
            let position = random_place(self.geometry().side, context.random());
            context.spawn(Node { position, good, ..Node::default() });
        }
    }

    fn join(&self, join: &Join, context: &mut Context<Self>) -> Joined<Entity> {
        if join.text() == "reconnect" {
            return Joined::Refused("your trader has left: log in again");
        }
        let (wood, stone) = join.text().split_once(' ').unwrap_or_default();
        let bag = [wood, stone].map(|amount| amount.trim().parse().unwrap_or(0));
        let position = random_place(self.geometry().side, context.random());
        Joined::Player(Trader { position, buying: None, bag, client_id: join.client_id }.into())
    }

    fn leave(&self, me: &mut Entity, context: &mut Context<Self>) {
        let Entity::Trader(me) = me else { return };
        context.persist(Saved(me.client_id, me.bag));
    }

    fn persist(&self, _: Tick, _: EntityId, Saved(client_id, [wood, stone]): &Saved) -> std::io::Result<()> {
        let Some(path) = std::env::var_os("MARKET_SAVES") else { return Ok(()) };
        let mut file = std::fs::File::options().append(true).create(true).open(path)?;
        // One write, so that a crash leaves no half line. `Ok` promises that the save is on the disk.
        file.write_all(format!("{client_id}: {wood} {stone}\n").as_bytes())?;
        file.sync_data()
    }

    fn movement(&self, me: &mut Entity, input: &Input) {
        let Entity::Trader(me) = me else { return };
        let heading = input.walk.map_or(Vec3::ZERO, Angle::direction);
        me.position = self.geometry().clamp(me.position + heading * self.0.per_tick(Fixed::int(4)));
        me.buying = input.buying;
    }

    fn step(&self, me: &mut Entity, context: &mut Context<Self>) {
        if let Entity::Node(me) = me {
            me.ripe |= context.tick() >= me.regrows_at;
            context.sleep_until(if me.ripe { Tick::NEVER } else { me.regrows_at });
        } else if context.input().is_some_and(|input| input.gather)
            && let Some((node, _)) = context.nearby(Fixed::int(2)).of::<Node>().find(|(_, it)| it.ripe)
        {
            context.effect(node, Effect::Claim);
        }
    }

    fn message(&self, me: &mut Entity, &Offer(to, good, count): &Offer, context: &mut Context<Self>) {
        let (Entity::Trader(me), Some(Entity::Trader(_))) = (me, context.get(to)) else { return };
        if count > 0 && me.take(good, count) {
            context.effect(to, Effect::Offer(good, count));
        }
    }

    fn effect(&self, me: &mut Entity, source: EntityId, effect: &Effect, context: &mut Context<Self>) {
        match (me, effect) {
            (Entity::Node(me), Effect::Claim) if me.ripe => {
                (me.ripe, me.regrows_at) = (false, context.tick() + u64::from(self.0.ticks(5_000)));
                context.effect(source, Effect::Give(me.good, 1));
            }
            (Entity::Trader(me), &Effect::Offer(good, count)) => {
                let price = Good(1 - good.0);
                if me.buying == Some(good) && me.take(price, count) {
                    me.receive(good, count);
                    context.effect(source, Effect::Give(price, count));
                } else {
                    context.effect(source, Effect::Give(good, count));
                }
            }
            (Entity::Trader(me), &Effect::Give(good, count)) => me.receive(good, count),
            _ => {}
        }
    }

    fn undelivered(&self, me: &mut Entity, _: EntityId, effect: &Effect, _: &mut Context<Self>) {
        let (Effect::Offer(good, count) | Effect::Give(good, count)) = *effect else { return };
        match me {
            Entity::Trader(me) => me.receive(good, count),
            Entity::Node(me) => me.ripe = true,
        }
    }

    fn bot(&self, _: &mut (), sight: &mut Sight<Self>) -> Input {
        let Entity::Trader(me) = sight.me else { return Input::default() };
        let spare = Good((me.bag[1] > me.bag[0]).into());
        let nearest = |wanted: &dyn Fn(&Entity) -> bool| {
            let found = sight.others.iter().filter(|(_, other)| wanted(other));
            let offsets = found.filter_map(|(id, other)| Some((*id, other.position()? - me.position)));
            offsets.min_by_key(|&(id, offset)| (offset.length_squared_raw(), id))
        };
        if sight.random.one_in(self.0.tick_hz.into()) {
            let buyer = nearest(&|other| matches!(other, Entity::Trader(it) if it.buying == Some(spare)));
            sight.messages.extend(buyer.map(|(id, _)| Offer(id, spare, 1)));
        }
        let node = nearest(&|other| matches!(other, Entity::Node(node) if node.ripe));
        let walk = node.map(|(_, offset)| Angle::toward(offset.x, offset.y));
        Input { walk, gather: true, buying: Some(Good(1 - spare.0)) }
    }
}
