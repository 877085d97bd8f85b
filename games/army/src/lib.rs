//! Two armies march where their commanders point, and fight whoever they meet. Made for lockstep: the orders are
//! all that is sent, however many soldiers there are.

use tickmesh_sim::*;

const SWORD: Fixed = Fixed::ONE;
const FULL_HEALTH: u8 = 3;

/// Anything in the world.
#[derive(Clone, Debug, PartialEq, State)]
pub enum Entity {
    /// A player.
    Commander(Commander),
    /// A unit.
    Soldier(Soldier),
}

/// A player's avatar. It has no position, so every soldier can read it.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Commander {
    /// Even seats lead the west, and odd seats the east.
    pub is_east: bool,
    /// Its last order.
    pub rally: Option<Place>,
    /// When it gave that order. An army follows the newest of its commanders' orders.
    pub ordered: Tick,
}

/// A unit.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Soldier {
    /// Where it stands.
    #[field(position)]
    pub position: Vec3,
    /// Its army.
    pub is_east: bool,
    /// The wounds that it can take. Then a recruit takes its place, in the camp.
    pub health: u8,
    /// Its place in the formation.
    #[field(unsent)]
    post: Place,
}

/// A point of a square, in 256ths of its side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
pub struct Place(pub u8, pub u8);

/// The game.
#[derive(Debug)]
pub struct Army {
    soldiers: u32,
    /// The side of a formation, which is half the world's.
    formation: Fixed,
    stride: Fixed,
    ticks_per_blow: u64,
    tick_hz: u32,
}

impl Army {
    /// Where the soldier with `post` stands when its army is at `rally`.
    fn station(&self, rally: Place, post: Place) -> Vec3 {
        let along = |rally: u8, post: u8| self.formation / 256 * (i32::from(rally) + i32::from(post));
        Vec3::new(along(rally.0, post.0), along(rally.1, post.1), Fixed::ZERO)
    }

    fn recruit(&self, is_east: bool, post: Place) -> Soldier {
        let camp = Place(if is_east { 255 } else { 0 }, 128);
        Soldier { position: self.station(camp, post), is_east, health: FULL_HEALTH, post }
    }

    fn march(&self, me: &mut Soldier, context: &mut Context<Self>) {
        let commanders = context.globals::<Commander>().filter(|(_, it)| it.is_east == me.is_east);
        if let Some(rally) = commanders.max_by_key(|(_, it)| it.ordered).and_then(|(_, it)| it.rally) {
            let way = self.station(rally, me.post) - me.position;
            me.position.x += way.x.clamp(-self.stride, self.stride);
            me.position.y += way.y.clamp(-self.stride, self.stride);
        }
        // Ids spread the blows over the ticks.
        if context.tick().0.wrapping_add(context.id().0).is_multiple_of(self.ticks_per_blow)
            && let Some((foe, _)) =
                context.nearby(SWORD).of::<Soldier>().find(|(_, it)| it.is_east != me.is_east)
        {
            context.effect(foe, ());
        }
    }
}

fn random_place(random: &mut Random) -> Place {
    Place(random.bits() as u8, random.bits() as u8)
}

impl Game for Army {
    const NAME: &'static str = "army";
    const WORKLOADS: &'static [&'static str] = &["company", "squad", "regiment", "horde"];

    type Entity = Entity;
    /// An order to rally there, or none.
    type Input = Option<Place>;
    /// A wound.
    type Effect = ();
    type Message = ();
    /// Where a soldier fell.
    type Event = Vec3;
    type Outbox = ();
    type Bot = ();

    fn new(setup: &Setup) -> Result<Self, String> {
        let soldiers: u32 = match setup.workload.as_str() {
            "squad" => 10,
            "regiment" => 1_000,
            "horde" => 5_000,
            _ => 200,
        };
        Ok(Self {
            soldiers,
            formation: Fixed::int(2 + soldiers.isqrt() as i32),
            stride: setup.per_tick(Fixed::int(4)),
            ticks_per_blow: setup.ticks(250).into(),
            tick_hz: setup.tick_hz.into(),
        })
    }

    fn geometry(&self) -> Geometry {
        Geometry { side: self.formation * 2, view_radius: Fixed::int(8), reach: SWORD }
    }

    fn populate(&self, context: &mut Context<Self>) {
        for number in 0..self.soldiers {
            let post = random_place(context.random());
            context.spawn(self.recruit(number % 2 == 1, post));
        }
    }

    fn join(&self, join: &Join, _: &mut Context<Self>) -> Joined<Entity> {
        let is_east = join.seat().unwrap_or(0) % 2 == 1;
        Joined::Player(Commander { is_east, ..Commander::default() }.into())
    }

    fn movement(&self, _: &mut Entity, _: &Option<Place>) {}

    fn step(&self, me: &mut Entity, context: &mut Context<Self>) {
        match (me, context.input()) {
            (Entity::Soldier(me), _) => self.march(me, context),
            (Entity::Commander(me), Some(&rally @ Some(_))) => {
                (me.rally, me.ordered) = (rally, context.tick())
            }
            (Entity::Commander(_), _) => {}
        }
    }

    fn effect(&self, me: &mut Entity, _: EntityId, _: &(), context: &mut Context<Self>) {
        let Entity::Soldier(me) = me else { return };
        me.health = me.health.saturating_sub(1);
        if me.health == 0 {
            context.event(Audience::Nearby, me.position);
            context.spawn(self.recruit(me.is_east, me.post));
            context.despawn();
        }
    }

    fn bot(&self, _: &mut (), sight: &mut Sight<Self>) -> Option<Place> {
        sight.random.one_in(self.tick_hz).then(|| random_place(sight.random))
    }
}
