//! A small team shooter, and the worlds that tickmesh is measured in.

mod avatar;
mod bot;
mod combat;
mod entity;
mod level;
mod movement;
mod person;
mod pickup;
mod protocol;
mod scoreboard;
mod tracer;
mod workload;

use tickmesh_sim::{
    Angle, Context, EntityId, Fixed, Game, Geometry, Group, Hitbox, Join, Joined, Setup, Sight, Streaming,
};

pub use bot::Bot;
pub use entity::{Avatar, Entity, Leader, Name, Pickup, Prop, Rocket, Scoreboard, Spectator, Team};
pub use level::Level;
pub use protocol::{ChatText, Effect, Event, FinalScore, Fire, Input, Message};
pub use workload::Workload;

/// The game.
#[derive(Debug)]
pub struct Arena {
    setup: Setup,
    workload: Workload,
    level: Level,
    /// How far an avatar walks in one tick.
    stride: Fixed,
}

impl Arena {
    /// The ground and its walls.
    pub fn level(&self) -> &Level {
        &self.level
    }

    /// Which world this is.
    pub fn workload(&self) -> Workload {
        self.workload
    }

    fn deadline(&self, milliseconds: u32, context: &Context<Self>) -> tickmesh_sim::Tick {
        context.tick() + u64::from(self.setup.ticks(milliseconds))
    }
}

impl Game for Arena {
    const NAME: &'static str = "arena";
    const WORKLOADS: &'static [&'static str] = &Workload::NAMES;

    type Entity = Entity;
    type Input = Input;
    type Effect = Effect;
    type Message = Message;
    type Event = Event;
    type Outbox = FinalScore;
    type Bot = Bot;

    fn new(setup: &Setup) -> Result<Self, String> {
        let workload = Workload::named(&setup.workload)
            .ok_or_else(|| format!("arena has no workload {:?}", setup.workload))?;
        let level = Level::new(workload, setup.players)?;
        Ok(Self { setup: setup.clone(), workload, level, stride: setup.per_tick(workload.speed()) })
    }

    fn geometry(&self) -> Geometry {
        Geometry { side: self.level.side(), view_radius: Fixed::int(100), reach: Fixed::int(100) }
    }

    fn populate(&self, context: &mut Context<Self>) {
        if self.workload.has_combat() {
            context.spawn(Scoreboard::default());
        }
        for position in self.level.pickup_places() {
            context.spawn(Pickup { position, available: true, ..Pickup::default() });
        }
        for _ in 0..self.workload.props_per_player() * self.setup.players {
            let position = self.level.random_place(context.random());
            let yaw = context.random().angle();
            context.spawn(Prop { position, yaw });
        }
    }

    fn join(&self, join: &Join, context: &mut Context<Self>) -> Joined<Entity> {
        let position = self.level.random_place(context.random());
        if join.text().starts_with("spectator") {
            Joined::Spectator(Spectator { position, yaw: Angle::ZERO }.into())
        } else {
            Joined::Player(Avatar::joining(join, position).into())
        }
    }

    fn leave(&self, me: &mut Entity, context: &mut Context<Self>) {
        if let Entity::Avatar(Avatar { client_id, name, kills, deaths, .. }) = *me {
            context.persist(FinalScore { client_id, name, kills, deaths });
        }
    }

    #[inline]
    fn movement(&self, me: &mut Entity, input: &Input) {
        match me {
            Entity::Avatar(avatar) => movement::move_avatar(self, avatar, input),
            Entity::Spectator(spectator) => movement::move_spectator(self, spectator, input),
            _ => {}
        }
    }

    #[inline]
    fn step(&self, me: &mut Entity, context: &mut Context<Self>) {
        match me {
            Entity::Avatar(avatar) => avatar::step_avatar(self, avatar, context),
            Entity::Rocket(rocket) => combat::fly(self, rocket, context),
            Entity::Pickup(pickup) => pickup.step(context),
            Entity::Spectator(_) | Entity::Prop(_) | Entity::Scoreboard(_) => context.sleep(),
        }
    }

    fn effect(&self, me: &mut Entity, source: EntityId, effect: &Effect, context: &mut Context<Self>) {
        match (me, effect) {
            (Entity::Avatar(avatar), &Effect::Damage { attacker, amount }) => {
                avatar::wound(self, avatar, attacker, amount, context);
            }
            (Entity::Avatar(avatar), Effect::Killed) => scoreboard::credit_kill(avatar, context),
            (Entity::Avatar(avatar), Effect::Grant) => pickup::heal(avatar),
            (Entity::Pickup(pickup), Effect::Claim) => pickup::grant(self, pickup, source, context),
            (Entity::Scoreboard(board), Effect::Score(leader)) => board.count(leader),
            _ => {}
        }
    }

    fn undelivered(&self, me: &mut Entity, _: EntityId, effect: &Effect, _: &mut Context<Self>) {
        if let (Entity::Pickup(pickup), Effect::Grant) = (me, effect) {
            pickup.available = true;
        }
    }

    fn message(&self, me: &mut Entity, message: &Message, context: &mut Context<Self>) {
        if let (Entity::Avatar(avatar), &Message::Say { team_only, text }) = (me, message) {
            avatar::chat(self, avatar, team_only, text, context);
        }
    }

    #[inline]
    fn hitbox(&self, entity: &Entity) -> Option<Hitbox> {
        matches!(entity, Entity::Avatar(avatar) if avatar.is_alive()).then_some(Avatar::HITBOX)
    }

    #[inline]
    fn group(&self, entity: &Entity) -> Group {
        match entity {
            Entity::Avatar(Avatar { team, .. }) | Entity::Rocket(Rocket { team, .. }) => team.group(),
            _ => Group::default(),
        }
    }

    #[inline]
    fn priority(&self, entity: &Entity) -> Fixed {
        match entity {
            Entity::Rocket(_) => Fixed::int(2),
            Entity::Avatar(avatar) if avatar.is_alive() => Fixed::ONE,
            _ => Fixed::ratio(1, 4),
        }
    }

    #[inline]
    fn facing(&self, viewer: &Entity) -> Option<Angle> {
        match viewer {
            Entity::Avatar(Avatar { yaw, .. }) | Entity::Spectator(Spectator { yaw, .. }) => Some(*yaw),
            _ => None,
        }
    }

    fn streaming(&self) -> Streaming {
        self.workload.streaming()
    }

    fn bot(&self, memory: &mut Bot, sight: &mut Sight<Self>) -> Input {
        memory.play(self, sight)
    }
}
