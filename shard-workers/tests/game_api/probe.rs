//! A game that uses the whole API at random, and reports what happens.

use tickmesh_sim::{
    Angle, Context, Data, EntityId, Fixed, Game, Geometry, Group, Hitbox, Join, Joined, Ray, Setup, State,
    Tick, Vec3,
};

/// Players have the ids from 1 to this.
pub const PLAYERS: u32 = 40;
/// Small against the world, so that a worker really lacks most of it.
pub const REACH: Fixed = Fixed::int(24);
pub const HITBOX: Hitbox = Hitbox { half_width: Fixed::int(2), height: Fixed::int(2) };
pub const GEOMETRY: Geometry = Geometry { side: Fixed::int(250), view_radius: Fixed::int(20), reach: REACH };

pub struct Probe;

#[derive(Clone, Debug, PartialEq, State)]
pub enum Entity {
    Body(Body),
    Tally(Tally),
}

#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Body {
    #[field(position)]
    pub position: Vec3,
    #[field(range = 0..=10)]
    pub level: u8,
    pub group: Group,
    /// Whoever it last dealt with, who may be far away or gone.
    #[field(unsent)]
    pub friend: EntityId,
    #[field(unsent)]
    pub is_mortal: bool,
}

#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Tally {
    pub pokes: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Data)]
pub struct Input {
    pub stride: Vec3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Data)]
pub struct Poke {
    /// Its place among the source's pokes of that tick.
    pub number: u8,
    pub is_lethal: bool,
}

#[derive(Clone, Debug, PartialEq, Data)]
pub enum Note {
    Returned {
        target: EntityId,
        poke: Poke,
    },
    Applied {
        source: EntityId,
        poke: Poke,
    },
    Heard(u8),
    Stepped {
        at: Option<Vec3>,
    },
    Left,
    Emitted {
        target: EntityId,
        poke: Poke,
    },
    Spawned(EntityId),
    Despawned,
    Slept {
        until: Tick,
    },
    Nearby {
        radius: Fixed,
        found: Vec<Reading>,
    },
    Got {
        id: EntityId,
        found: Option<Entity>,
    },
    Globals(Vec<Reading>),
    Cast {
        origin: Vec3,
        heading: Angle,
        spared: Group,
        hit: Option<EntityId>,
        distance: Fixed,
    },
    /// It set its level and its position out of range.
    Overstepped,
}

#[derive(Clone, Debug, PartialEq, Data)]
pub struct Reading {
    pub id: EntityId,
    pub state: Entity,
}

pub fn ray(origin: Vec3, heading: Angle) -> Ray {
    Ray { origin, direction: heading.direction(), length: REACH * 2 }
}

/// Mostly in one quarter of the world, a different one every 70 ticks, so that ranges keep being redrawn.
fn destination(context: &mut Context<Probe>) -> Vec3 {
    let (quarter, half) = ((context.tick().0 / 70) as i32, GEOMETRY.side / 2);
    let random = context.random();
    let (corner, side) = match random.one_in(4) {
        true => (Vec3::ZERO, GEOMETRY.side),
        false => (Vec3::int(quarter % 2, quarter / 2 % 2, 0) * half, half),
    };
    corner + Vec3::new(random.between(Fixed::ZERO, side), random.between(Fixed::ZERO, side), Fixed::ZERO)
}

fn spawn_body(position: Vec3, context: &mut Context<Probe>) -> EntityId {
    let (group, friend) = (Group(context.random().below(3)), context.id());
    let id = context.spawn(Body { position, level: 0, group, friend, is_mortal: true });
    context.persist(Note::Spawned(id));
    id
}

fn despawn(context: &mut Context<Probe>) {
    context.persist(Note::Despawned);
    context.despawn();
}

fn sleep(until: Tick, context: &mut Context<Probe>) {
    context.persist(Note::Slept { until });
    context.sleep_until(until);
}

impl Body {
    fn anyone(&self, context: &mut Context<Probe>) -> EntityId {
        match context.random().below(8) {
            0 => EntityId(context.random().bits()),
            1 => context.id(),
            2 => EntityId((1 + context.random().below(PLAYERS)).into()),
            3 => context.globals::<Tally>().last().map_or(self.friend, |(id, _)| id),
            4 | 5 => self.friend,
            _ => context.nearby(REACH).next().map_or(self.friend, |(id, _)| id),
        }
    }

    fn wander(&mut self, context: &mut Context<Probe>) {
        match context.random().below(40) {
            0 | 1 => self.position = destination(context),
            2 => {
                (self.level, self.position.z) = (200, Fixed::int(-3_000));
                context.persist(Note::Overstepped);
            }
            3..20 => {
                let stride =
                    context.random().angle().direction() * Fixed::int(context.random().below(10) as i32);
                self.position = GEOMETRY.clamp(Vec3 { z: Fixed::ZERO, ..self.position + stride });
                self.level = context.random().below(10) as u8;
            }
            _ => {}
        }
    }

    fn look(&self, context: &mut Context<Probe>) {
        let choices = if context.input().is_some() { 6 } else { 24 };
        let note = match context.random().below(choices) {
            0 => {
                let radius = context.random().between(Fixed::ZERO, REACH * 2);
                let found = context.nearby(radius).map(|(id, state)| Reading { id, state: state.clone() });
                Note::Nearby { radius, found: found.collect() }
            }
            1 => {
                let id = self.anyone(context);
                Note::Got { id, found: context.get(id).cloned() }
            }
            2 => {
                let globals = context.globals::<Tally>();
                Note::Globals(globals.map(|(id, it)| Reading { id, state: it.clone().into() }).collect())
            }
            3..6 => {
                let (origin, heading) = (self.position + Vec3::int(0, 0, 1), context.random().angle());
                let hit = context.raycast(&ray(origin, heading), |hit| hit.group != self.group);
                let distance = hit.map_or(Fixed::ZERO, |hit| hit.distance);
                Note::Cast { origin, heading, spared: self.group, hit: hit.map(|hit| hit.id), distance }
            }
            _ => return,
        };
        context.persist(note);
    }

    fn act(&mut self, context: &mut Context<Probe>) {
        if context.random().one_in(6) {
            let target = self.anyone(context);
            for number in 0..=context.random().below(3) as u8 {
                let poke = Poke { number, is_lethal: context.random().one_in(20) };
                context.effect(target, poke);
                context.persist(Note::Emitted { target, poke });
            }
        }
        if !self.is_mortal && context.random().one_in(20) {
            self.friend = spawn_body(destination(context), context);
        }
        match context.random().below(200) {
            0 => sleep(Tick::NEVER, context),
            1..10 => sleep(context.tick() + context.random().below(20).into(), context),
            10 if self.is_mortal => despawn(context),
            _ => {}
        }
    }
}

impl Game for Probe {
    const NAME: &'static str = "probe";

    type Entity = Entity;
    type Input = Input;
    type Effect = Poke;
    type Message = u8;
    type Event = ();
    type Outbox = Note;
    type Bot = ();

    fn new(_: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn geometry(&self) -> Geometry {
        GEOMETRY
    }

    fn populate(&self, context: &mut Context<Self>) {
        for _ in 0..2 {
            let id = context.spawn(Tally::default());
            context.persist(Note::Spawned(id));
        }
        (0..150).for_each(|_| _ = spawn_body(destination(context), context));
    }

    fn join(&self, join: &Join, context: &mut Context<Self>) -> Joined<Entity> {
        let body = Body { position: destination(context), ..Body::default() }.into();
        match join.client_id % 8 {
            0 => Joined::Refused("full"),
            1 | 2 => Joined::Spectator(body),
            _ => Joined::Player(body),
        }
    }

    fn leave(&self, _: &mut Entity, context: &mut Context<Self>) {
        context.persist(Note::Left);
    }

    fn movement(&self, me: &mut Entity, input: &Input) {
        if let Entity::Body(body) = me {
            body.position = GEOMETRY.clamp(body.position + input.stride);
        }
    }

    fn step(&self, me: &mut Entity, context: &mut Context<Self>) {
        context.persist(Note::Stepped { at: me.position() });
        let Entity::Body(body) = me else { return sleep(Tick::NEVER, context) };
        body.wander(context);
        body.look(context);
        body.act(context);
    }

    fn effect(&self, me: &mut Entity, source: EntityId, &poke: &Poke, context: &mut Context<Self>) {
        context.persist(Note::Applied { source, poke });
        match me {
            Entity::Body(body) if body.is_mortal && poke.is_lethal => despawn(context),
            Entity::Body(body) => body.friend = source,
            Entity::Tally(tally) => tally.pokes += 1,
        }
    }

    fn undelivered(&self, me: &mut Entity, target: EntityId, &poke: &Poke, context: &mut Context<Self>) {
        context.persist(Note::Returned { target, poke });
        if poke.is_lethal && matches!(me, Entity::Body(body) if body.is_mortal) {
            despawn(context);
        }
    }

    fn message(&self, _: &mut Entity, &message: &u8, context: &mut Context<Self>) {
        context.persist(Note::Heard(message));
    }

    fn hitbox(&self, entity: &Entity) -> Option<Hitbox> {
        matches!(entity, Entity::Body(body) if body.level != 3).then_some(HITBOX)
    }

    fn group(&self, entity: &Entity) -> Group {
        if let Entity::Body(body) = entity { body.group } else { Group::default() }
    }
}
