//! Players gather wood and stone, and swap them one for one.

use std::io::Write;

use tickmesh_sim::{
    Angle, Context, Data, EntityId, Fixed, Game, Geometry, Join, Joined, Setup, Sight, State, Tick, Vec3,
};

/// How near a trader must be to a node to gather from it.
pub const GATHER_RANGE: Fixed = Fixed::int(2);
/// How near two traders must be to trade.
pub const TRADE_RANGE: Fixed = Fixed::int(20);

/// What is gathered and traded. `good as usize` indexes a bag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
pub enum Good {
    /// The first of a bag's two amounts.
    #[default]
    Wood,
    /// The second.
    Stone,
}

/// Anything in the world.
#[derive(Clone, Debug, PartialEq, State)]
pub enum Entity {
    /// A player.
    Trader(Trader),
    /// A tree or a rock.
    Node(Node),
    /// The world's one record of trade.
    Ledger(Ledger),
}

/// A player's avatar.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Trader {
    /// Where it stands.
    #[field(position)]
    pub position: Vec3,
    /// What it accepts offers of, paying with the other good.
    pub buying: Option<Good>,
    /// Its inventory.
    #[field(owner, cold)]
    pub purse: Purse,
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
    purse: Purse,
    #[field(unsent)]
    regrows_at: Tick,
}

/// It has no position, so it is global: every entity and every player can read it.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Ledger {
    /// Offers accepted so far.
    pub trades: u32,
}

/// A player's intent for one tick.
#[derive(Clone, Debug, Default, PartialEq, Data)]
pub struct Input {
    /// Where to walk, if anywhere.
    pub walk: Option<Angle>,
    /// Whether to gather from a node in range.
    pub gather: bool,
}

/// What a player tells the game.
#[derive(Clone, Debug, PartialEq, Data)]
pub enum Order {
    /// Sets [`Trader::buying`].
    Buy(Option<Good>),
    /// Offers that trader so many of a good, for as many of the other.
    Offer(EntityId, Good, u8),
}

/// What one entity does to another.
#[derive(Clone, Debug, PartialEq, Data)]
pub enum Effect {
    /// Asks a node for its item.
    Claim,
    /// Carries goods that the target must pay for or send back.
    Offer(Good, u8),
    /// Carries goods to keep: a grant, a payment or a refused offer.
    Give(Good, u8),
    /// Tells the ledger of a trade.
    Traded,
}

/// What an entity holds. Each array is by [`Good`].
#[derive(Clone, Debug, Default, PartialEq, Data)]
pub struct Purse {
    /// What it can spend.
    pub bag: [u32; 2],
    /// What its effects are carrying, until they arrive in the next tick.
    pub escrow: [u32; 2],
    /// What entered the world here: grown, or brought from an earlier visit.
    pub minted: [u32; 2],
    posting: [u32; 2],
}

impl Purse {
    /// Takes goods out of the bag for an effect to carry, if they are there.
    fn post(&mut self, good: Good, count: u8) -> bool {
        let Some(left) = self.bag[good as usize].checked_sub(count.into()) else { return false };
        self.bag[good as usize] = left;
        self.posting[good as usize] += u32::from(count);
        true
    }

    fn receive(&mut self, good: Good, count: u8) {
        self.bag[good as usize] += u32::from(count);
    }

    /// What was posted in the last tick has now arrived, so only this tick's is in escrow.
    fn end_tick(&mut self) {
        self.escrow = std::mem::take(&mut self.posting);
    }
}

impl Entity {
    /// Its goods. Summed over the world, `bag` and `escrow` equal `minted` at every tick until a player leaves.
    pub fn purse(&self) -> Option<&Purse> {
        match self {
            Self::Trader(Trader { purse, .. }) | Self::Node(Node { purse, .. }) => Some(purse),
            Self::Ledger(_) => None,
        }
    }
}

/// What a leaving player takes along.
#[derive(Clone, Debug, PartialEq, Data)]
pub struct Saved {
    /// The player's account.
    pub client_id: u64,
    /// The bag. As a token's user data, "3 4" brings back 3 wood and 4 stone.
    pub bag: [u32; 2],
}

/// The game.
#[derive(Debug)]
pub struct Market {
    setup: Setup,
    geometry: Geometry,
}

impl Market {
    fn random_place(&self, context: &mut Context<Self>) -> Vec3 {
        let mut coordinate = || context.random().between(Fixed::ZERO, self.geometry.side);
        Vec3::new(coordinate(), coordinate(), Fixed::ZERO)
    }
}

impl Game for Market {
    const NAME: &'static str = "market";
    const BOTS_SEE: bool = true;

    type Entity = Entity;
    type Input = Input;
    type Effect = Effect;
    type Message = Order;
    type Event = ();
    type Outbox = Saved;
    type Bot = ();

    fn new(setup: &Setup) -> Result<Self, String> {
        let side = Fixed::int(10 + 12 * setup.players.isqrt() as i32);
        let geometry = Geometry { side, view_radius: Fixed::int(40), reach: TRADE_RANGE };
        Ok(Self { setup: setup.clone(), geometry })
    }

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn populate(&self, context: &mut Context<Self>) {
        context.spawn(Ledger::default());
        for good in (0..self.setup.players).flat_map(|_| [Good::Wood, Good::Stone]) {
            let position = self.random_place(context);
            context.spawn(Node { position, good, ..Node::default() });
        }
    }

    fn join(&self, join: &Join, context: &mut Context<Self>) -> Joined<Entity> {
        let amounts = join.text().split_once(' ').map(|(wood, stone)| (wood.parse(), stone.parse()));
        let bag = if let Some((Ok(wood), Ok(stone))) = amounts { [wood, stone] } else { [0_u16; 2] };
        let purse = Purse { bag: bag.map(u32::from), minted: bag.map(u32::from), ..Purse::default() };
        let position = self.random_place(context);
        Joined::Player(Trader { position, buying: None, purse, client_id: join.client_id }.into())
    }

    fn leave(&self, me: &mut Entity, context: &mut Context<Self>) {
        if let Entity::Trader(me) = me {
            context.persist(Saved { client_id: me.client_id, bag: me.purse.bag });
        }
    }

    fn persist(&self, _: Tick, _: EntityId, saved: &Saved) -> std::io::Result<()> {
        let Some(path) = std::env::var_os("MARKET_SAVES") else { return Ok(()) };
        let mut file = std::fs::File::options().append(true).create(true).open(path)?;
        writeln!(file, "{}: {} {}", saved.client_id, saved.bag[0], saved.bag[1])
    }

    fn movement(&self, me: &mut Entity, input: &Input) {
        if let (Entity::Trader(me), Some(heading)) = (me, input.walk) {
            let stride = heading.direction() * self.setup.per_tick(Fixed::int(4));
            me.position = self.geometry.clamp(me.position + stride);
        }
    }

    fn step(&self, me: &mut Entity, context: &mut Context<Self>) {
        match me {
            Entity::Trader(me) => {
                me.purse.end_tick();
                if context.input().is_some_and(|input| input.gather)
                    && let Some((node, _)) = context.nearby(GATHER_RANGE).of::<Node>().find(|(_, it)| it.ripe)
                {
                    context.effect(node, Effect::Claim);
                }
            }
            Entity::Node(me) => {
                me.purse.end_tick();
                if me.purse.bag == [0; 2] && context.tick() >= me.regrows_at {
                    me.purse.receive(me.good, 1);
                    me.purse.minted[me.good as usize] += 1;
                }
                me.ripe = me.purse.bag != [0; 2];
                if me.purse.escrow == [0; 2] {
                    context.sleep_until(if me.ripe { Tick::NEVER } else { me.regrows_at });
                }
            }
            Entity::Ledger(_) => context.sleep(),
        }
    }

    fn message(&self, me: &mut Entity, order: &Order, context: &mut Context<Self>) {
        let Entity::Trader(me) = me else { return };
        match *order {
            Order::Buy(good) => me.buying = good,
            Order::Offer(to, good, count) => {
                let is_near = matches!(context.get(to), Some(Entity::Trader(_)));
                if is_near && count > 0 && me.purse.post(good, count) {
                    context.effect(to, Effect::Offer(good, count));
                }
            }
        }
    }

    fn effect(&self, me: &mut Entity, source: EntityId, effect: &Effect, context: &mut Context<Self>) {
        match (me, effect) {
            (Entity::Node(me), Effect::Claim) if me.purse.bag != [0; 2] => {
                me.purse.post(me.good, 1);
                me.regrows_at = context.tick() + u64::from(self.setup.ticks(5_000));
                context.effect(source, Effect::Give(me.good, 1));
            }
            (Entity::Trader(me), &Effect::Offer(good, count)) => {
                me.purse.receive(good, count);
                let price = if good == Good::Wood { Good::Stone } else { Good::Wood };
                if me.buying == Some(good) && me.purse.post(price, count) {
                    context.effect(source, Effect::Give(price, count));
                    context.globals::<Ledger>().for_each(|(id, _)| context.effect(id, Effect::Traded));
                } else if me.purse.post(good, count) {
                    context.effect(source, Effect::Give(good, count));
                }
            }
            (Entity::Trader(me), &Effect::Give(good, count)) => me.purse.receive(good, count),
            (Entity::Ledger(me), Effect::Traded) => me.trades = me.trades.saturating_add(1),
            _ => {}
        }
    }

    fn undelivered(&self, me: &mut Entity, _: EntityId, effect: &Effect, _: &mut Context<Self>) {
        if let Entity::Trader(Trader { purse, .. }) | Entity::Node(Node { purse, .. }) = me
            && let Effect::Offer(good, count) | Effect::Give(good, count) = *effect
        {
            purse.receive(good, count);
        }
    }

    fn bot(&self, _: &mut (), sight: &mut Sight<Self>) -> Input {
        let Entity::Trader(me) = sight.me else { return Input::default() };
        let [wood, stone] = me.purse.bag;
        let (spare, short) = if wood > stone { (Good::Wood, Good::Stone) } else { (Good::Stone, Good::Wood) };
        let nearest = |wanted: &dyn Fn(&Entity) -> bool| {
            let found = sight.others.iter().filter(|(_, other)| wanted(other));
            let offsets = found.filter_map(|(id, other)| Some((*id, other.position()? - me.position)));
            offsets.min_by_key(|&(id, offset)| (offset.length_squared_raw(), id))
        };
        let node = nearest(&|other| matches!(other, Entity::Node(node) if node.ripe));
        if sight.random.one_in(self.setup.tick_hz.into()) {
            let buyer = nearest(&|other| matches!(other, Entity::Trader(it) if it.buying == Some(spare)));
            sight.messages.push(Order::Buy(Some(short)));
            sight.messages.extend(buyer.map(|(id, _)| Order::Offer(id, spare, 1)));
        }
        Input { walk: node.map(|(_, offset)| Angle::toward(offset.x, offset.y)), gather: true }
    }
}
