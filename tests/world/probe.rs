//! A game that does what its players order, so that tests can stage any situation.

use std::cell::Cell;
use std::time::Duration;

use tickmesh_sim::{
    Angle, Audience, Class, Context, Data, EntityId, Fixed, Game, Geometry, Group, Hitbox, Join, Joined,
    List, Ray, Setup, Sight, State, Tick, Vec3,
};

pub const SIDE: i32 = 510;
pub const RADIUS: i32 = 60;
/// In the `chaos` workload everything stops at this tick.
pub const CALM: Tick = Tick(500);

thread_local! {
    /// What one look at an entity and one step cost, and the total so far.
    pub static COSTS: Cell<(Duration, Duration)> = const { Cell::new((Duration::ZERO, Duration::ZERO)) };
    pub static WORK: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[derive(Clone, Debug, PartialEq, State)]
#[expect(clippy::large_enum_variant, reason = "a state larger than a budget is under test")]
pub enum Entity {
    Body(Body),
    Token(Token),
    Tome(Tome),
}

#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Body {
    #[field(position)]
    pub position: Vec3,
    #[field(precision_bits = 10)]
    pub yaw: Angle,
    #[field(owner)]
    pub secret: u32,
    #[field(unsent)]
    pub team: Group,
    #[field(unsent)]
    pub shots: u32,
    #[field(unsent)]
    pub hits: u32,
    #[field(unsent)]
    pub wounds: u32,
    #[field(unsent)]
    pub undelivered: u32,
    #[field(unsent)]
    pub backlogged: bool,
}

#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Token {
    #[field(position)]
    pub position: Vec3,
    #[field(range = 0..=1000)]
    pub value: u16,
    pub link: Option<EntityId>,
    #[field(unsent)]
    pub stride: Vec3,
    /// Whether it turns back in every tick, so that no dead reckoning lasts.
    #[field(unsent)]
    pub wobbles: bool,
    #[field(unsent)]
    pub hidden: bool,
    #[field(unsent)]
    pub dormant: bool,
    #[field(unsent)]
    pub interval_ms: u32,
    #[field(unsent)]
    pub heavy: bool,
}

#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Tome {
    #[field(position)]
    pub position: Vec3,
    #[field(cold)]
    pub pages: List<u8, 400>,
}

#[derive(Clone, Debug, Default, PartialEq, Data)]
pub struct Input {
    #[field(precision_bits = 14)]
    pub heading: Angle,
    /// In metres a second.
    pub speed: u8,
    pub shoot: bool,
}

#[derive(Clone, Debug, PartialEq, Data)]
#[expect(clippy::large_enum_variant, reason = "it carries any entity")]
pub enum Effect {
    Become(Entity),
    RemoveProxy,
    Wound,
}

#[derive(Clone, Copy, Debug, PartialEq, Data)]
pub enum To {
    Owner,
    Player(EntityId),
    Team(Group),
    Nearby,
    All,
}

#[derive(Clone, Debug, PartialEq, Data)]
pub enum Message {
    Teleport(Vec3),
    Spawn(Entity),
    Change(EntityId, Effect),
    /// Comes back, reliably, to that audience as a `Number`.
    Say(To, u32),
    /// Comes back as an event.
    Flash(To, u32),
    Number(u32),
    /// Comes back as it is.
    Blob(Vec<u8>),
    /// Has the game send so many blobs of that size.
    Pour(u16, u32),
}

pub struct Probe {
    setup: Setup,
}

impl To {
    fn audience(self) -> Audience {
        match self {
            Self::Owner => Audience::Owner,
            Self::Player(id) => Audience::Player(id),
            Self::Team(group) => Audience::Group(group),
            Self::Nearby => Audience::Nearby,
            Self::All => Audience::All,
        }
    }
}

impl Probe {
    fn is_chaos(&self) -> bool {
        self.setup.workload == "chaos"
    }

    fn anywhere(context: &mut Context<Self>) -> Vec3 {
        let mut axis = |low, high| context.random().between(Fixed::int(low), Fixed::int(high));
        Vec3::new(axis(170, 340), axis(170, 340), axis(-3, 3))
    }

    /// Now and then, changes the entity in one of the ways that replication must get right.
    fn stir(me: &mut Entity, context: &mut Context<Self>) {
        let (place, value) = (Self::anywhere(context), context.random().below(4) as u16);
        let stride = context.random().angle().direction() * Fixed::ratio(value.into(), 8);
        match (context.random().below(200), &mut *me) {
            (0, _) => *me.position_mut().unwrap() = place,
            (1..=6, Entity::Body(body)) => {
                body.secret += 1;
                context.spawn(Token { position: place, ..Token::default() });
            }
            (_, Entity::Body(_)) => {}
            (1, _) => context.despawn(),
            (2, Entity::Token(token)) => *me = Tome { position: token.position, pages: List::new() }.into(),
            (2, Entity::Tome(tome)) => *me = Token { position: tome.position, ..Token::default() }.into(),
            (3..=8, Entity::Tome(tome)) => {
                tome.pages = std::iter::repeat_n(value as u8, 100 * usize::from(value)).collect()
            }
            (3..=8, Entity::Token(token)) => token.stride = stride,
            (9..=20, Entity::Token(token)) => token.value = value * 300,
            (21..=22, Entity::Token(token)) => token.hidden = value == 0,
            (23, Entity::Token(token)) => token.link = (value > 0).then_some(context.id()),
            _ => {}
        }
    }
}

impl Game for Probe {
    const NAME: &'static str = "probe";
    const WORKLOADS: &'static [&'static str] = &["still", "chaos", "exact", "wide"];

    type Entity = Entity;
    type Input = Input;
    type Effect = Effect;
    type Message = Message;
    type Event = u32;
    type Outbox = ();
    type Bot = Angle;

    fn new(setup: &Setup) -> Result<Self, String> {
        Ok(Self { setup: setup.clone() })
    }

    fn geometry(&self) -> Geometry {
        let [view_radius, reach] = if self.setup.workload == "wide" { [100, 105] } else { [RADIUS, 50] };
        Geometry { side: Fixed::int(SIDE), view_radius: Fixed::int(view_radius), reach: Fixed::int(reach) }
    }

    /// The user data is "x y", "watch x y", "refuse" or nothing.
    fn join(&self, join: &Join, context: &mut Context<Self>) -> Joined<Entity> {
        let numbers: Vec<i32> = join.text().split(' ').filter_map(|word| word.parse().ok()).collect();
        let position = if let [x, y] = numbers[..] { Vec3::int(x, y, 0) } else { Self::anywhere(context) };
        let body =
            Body { position, secret: 0xc0de, team: Group(join.client_id as u32 % 2), ..Body::default() };
        match join.text() {
            "refuse" => Joined::Refused("not on the list"),
            text if text.starts_with("watch") => Joined::Spectator(body.into()),
            _ => Joined::Player(body.into()),
        }
    }

    fn movement(&self, me: &mut Entity, input: &Input) {
        if let (Entity::Body(body), true) = (me, input.speed > 0 || input.shoot) {
            body.yaw = input.heading;
            body.position += input.heading.direction() * self.setup.per_tick(Fixed::int(input.speed.into()));
        }
    }

    fn step(&self, me: &mut Entity, context: &mut Context<Self>) {
        WORK.set(WORK.get() + COSTS.get().1);
        if self.is_chaos() && context.tick() >= CALM {
            return;
        } else if self.is_chaos() {
            Self::stir(me, context);
        }
        match me {
            Entity::Body(body) => {
                body.backlogged = context.is_backlogged();
                if context.input().is_some_and(|input| input.shoot) {
                    let ray = Ray {
                        origin: body.position + Vec3::int(0, 0, 1),
                        direction: body.yaw.direction(),
                        length: self.geometry().reach - Fixed::int(5),
                    };
                    body.shots += 1;
                    if let Some(hit) = context.raycast(&ray, |_| true) {
                        body.hits += 1;
                        context.effect(hit.id, Effect::Wound);
                    }
                }
            }
            Entity::Token(token) if token.stride != Vec3::ZERO => {
                token.position = self.geometry().clamp(token.position + token.stride);
                token.stride = if token.wobbles { -token.stride } else { token.stride };
            }
            _ if self.is_chaos() => {}
            _ => context.sleep(),
        }
    }

    fn effect(&self, me: &mut Entity, _: EntityId, effect: &Effect, context: &mut Context<Self>) {
        match (effect, me) {
            (Effect::Become(other), me) => *me = other.clone(),
            (Effect::RemoveProxy, _) => context.despawn(),
            (Effect::Wound, Entity::Body(body)) => body.wounds += 1,
            (Effect::Wound, _) => {}
        }
    }

    fn undelivered(&self, me: &mut Entity, _: EntityId, _: &Effect, _: &mut Context<Self>) {
        if let Entity::Body(body) = me {
            body.undelivered += 1;
        }
    }

    fn message(&self, me: &mut Entity, message: &Message, context: &mut Context<Self>) {
        match message.clone() {
            Message::Teleport(place) => *me.position_mut().unwrap() = place,
            Message::Spawn(entity) => drop(context.spawn(entity)),
            Message::Change(target, effect) => context.effect(target, effect),
            Message::Say(to, number) => _ = context.send(to.audience(), Message::Number(number)),
            Message::Flash(to, number) => context.event(to.audience(), number),
            Message::Pour(count, size) => (0..count)
                .for_each(|_| _ = context.send(Audience::Owner, Message::Blob(vec![7; size as usize]))),
            echo @ (Message::Blob(_) | Message::Number(_)) => _ = context.send(Audience::Owner, echo),
        }
    }

    fn hitbox(&self, entity: &Entity) -> Option<Hitbox> {
        matches!(entity, Entity::Body(_))
            .then_some(Hitbox { half_width: Fixed::ratio(2, 5), height: Fixed::int(2) })
    }

    fn group(&self, entity: &Entity) -> Group {
        if let Entity::Body(body) = entity { body.team } else { Group(9) }
    }

    fn can_see(&self, _: &Entity, entity: &Entity) -> bool {
        WORK.set(WORK.get() + COSTS.get().0);
        !matches!(entity, Entity::Token(Token { hidden: true, .. }))
    }

    fn priority(&self, entity: &Entity) -> Fixed {
        Fixed::int(if matches!(entity, Entity::Token(Token { heavy: true, .. })) { 16 } else { 1 })
    }

    fn update_interval_ms(&self, entity: &Entity) -> u32 {
        if let Entity::Token(token) = entity { token.interval_ms } else { 0 }
    }

    fn class(&self, _: &Entity) -> Class {
        if self.setup.workload == "exact" { Class::MOVING.tolerance(Fixed::ZERO) } else { Class::MOVING }
    }

    fn is_dormant(&self, entity: &Entity) -> bool {
        matches!(entity, Entity::Token(Token { dormant: true, .. }))
    }

    fn facing(&self, viewer: &Entity) -> Option<Angle> {
        if let Entity::Body(body) = viewer { Some(body.yaw) } else { None }
    }

    fn bot(&self, heading: &mut Angle, sight: &mut Sight<Self>) -> Input {
        if sight.random.one_in(30) {
            *heading = sight.random.angle();
        }
        Input { heading: *heading, speed: 5, shoot: false }
    }
}
