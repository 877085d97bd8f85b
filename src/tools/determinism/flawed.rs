//! A small game, with a choice of the mistakes that make a game nondeterministic.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tickmesh_sim::schema::{BitReader, BitSink, Malformed};
use tickmesh_sim::{
    Context, Data, EntityId, Fixed, Game, Geometry, Join, Joined, Setup, Sight, State, Text, Tick, Vec3,
};

/// Every mistake but `hidden` first acts in this tick.
pub const FLAWED_TICK: Tick = Tick(30);

static GLOBAL_COUNTER: AtomicU32 = AtomicU32::new(0);

/// Its workload names its mistake.
pub struct Flawed {
    flaw: String,
    counter: AtomicU32,
    prizes: HashSet<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Runner {
    #[field(position)]
    position: Vec3,
    score: u32,
    #[field(unsent)]
    purse: Purse,
    #[field(cold)]
    said: Text<16>,
}

/// Its `Data` leaves out `debt`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Purse {
    coins: u32,
    debt: u32,
}

impl Data for Purse {
    const MAX_BITS: usize = 32;

    fn pack(&self, out: &mut impl BitSink) {
        self.coins.pack(out);
    }

    fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        Ok(Self { coins: u32::unpack(input)?, debt: 0 })
    }

    fn describe(out: &mut String) {
        out.push_str("Purse");
    }
}

impl Game for Flawed {
    const NAME: &'static str = "flawed";
    const WORKLOADS: &'static [&'static str] =
        &["sound", "static", "counter", "hash-order", "hidden", "effect", "sleep", "panic"];
    const BOTS_SEE: bool = true;
    type Entity = Runner;
    type Input = bool;
    type Effect = u32;
    type Message = Text<16>;
    type Event = ();
    type Outbox = ();
    type Bot = ();

    fn new(setup: &Setup) -> Result<Self, String> {
        Ok(Self { flaw: setup.workload.clone(), counter: AtomicU32::new(0), prizes: (0..1_000).collect() })
    }

    fn geometry(&self) -> Geometry {
        Geometry { side: Fixed::int(400), view_radius: Fixed::int(60), reach: Fixed::int(20) }
    }

    fn join(&self, _: &Join, context: &mut Context<Self>) -> Joined<Runner> {
        let [x, y] = [(); 2].map(|()| context.random().below(300) as i32);
        Joined::Player(Runner { position: Vec3::int(x, y, 0), ..Runner::default() })
    }

    fn movement(&self, me: &mut Runner, &east: &bool) {
        me.position += Vec3::int(east.into(), (!east).into(), 0);
    }

    fn step(&self, me: &mut Runner, context: &mut Context<Self>) {
        let global = || GLOBAL_COUNTER.fetch_add(1, Relaxed);
        match (self.flaw.as_str(), context.tick() == FLAWED_TICK) {
            ("hidden", _) => me.purse.debt += 1,
            ("static", true) => me.score = global(),
            ("counter", true) => me.score = self.counter.fetch_add(1, Relaxed),
            ("hash-order", true) => {
                me.score = self.prizes.iter().fold(0, |all, prize| all.rotate_left(5) ^ prize)
            }
            ("effect", true) => context.effect(context.id(), global()),
            ("sleep", true) => context.sleep_until(Tick(global().into())),
            ("panic", true) => panic!("out of cheese"),
            _ => {}
        }
    }

    fn effect(&self, me: &mut Runner, _: EntityId, &coins: &u32, _: &mut Context<Self>) {
        me.purse.coins = coins;
    }

    fn message(&self, me: &mut Runner, said: &Text<16>, _: &mut Context<Self>) {
        me.said = *said;
    }

    fn bot(&self, (): &mut (), sight: &mut Sight<Self>) -> bool {
        if !sight.others.is_empty() && sight.random.one_in(20) {
            sight.messages.push(Text::from("hi\x1b[2J\u{9b}\n").unwrap());
        }
        sight.random.one_in(2)
    }
}
