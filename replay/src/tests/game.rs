//! The game of the golden recording. It must never change.

use std::path::Path;

use tickmesh_sim::engine::{Action, Command, Genesis, Mail, Rewind, Shard};
use tickmesh_sim::schema::BitBuffer;
use tickmesh_sim::{
    Context, EntityId, Fixed, Game, Geometry, Hitbox, Join, Joined, Setup, State, Text, Tick, Vec3,
};

use crate::{Recorder, Summary};

pub const TICKS: u64 = 24;
pub const CHECKPOINT_EVERY: u64 = 8;

/// Walkers who poke whoever is near, and keep what their player last said.
pub struct Walk;

#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Walker {
    #[field(position)]
    position: Vec3,
    pokes: u32,
    #[field(cold)]
    said: Text<16>,
}

impl Game for Walk {
    const NAME: &'static str = "walk";
    type Entity = Walker;
    type Input = bool;
    type Effect = u8;
    type Message = Text<16>;
    type Event = ();
    type Outbox = ();
    type Bot = ();

    fn new(_: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn geometry(&self) -> Geometry {
        Geometry { side: Fixed::int(100), view_radius: Fixed::int(50), reach: Fixed::int(50) }
    }

    fn join(&self, _: &Join, context: &mut Context<Self>) -> Joined<Walker> {
        let position = Vec3::int(context.random().below(20) as i32, 10, 0);
        Joined::Player(Walker { position, ..Walker::default() })
    }

    fn movement(&self, me: &mut Walker, &forward: &bool) {
        me.position += Vec3::int(forward.into(), 0, 0);
    }

    fn step(&self, _: &mut Walker, context: &mut Context<Self>) {
        if let Some((nearest, _)) = context.nearby(Fixed::int(50)).next() {
            context.effect(nearest, 3);
        }
        context.effect(EntityId(99), 1);
    }

    fn effect(&self, me: &mut Walker, _: EntityId, &pokes: &u8, _: &mut Context<Self>) {
        me.pokes += u32::from(pokes);
    }

    fn message(&self, me: &mut Walker, said: &Text<16>, _: &mut Context<Self>) {
        me.said = *said;
    }

    fn hitbox(&self, _: &Walker) -> Option<Hitbox> {
        Some(Hitbox { half_width: Fixed::ONE, height: Fixed::int(2) })
    }
}

pub fn genesis() -> Genesis {
    let setup = Setup::new("default", 3, 20);
    Genesis { setup, seed: 7, key: None, tick: Tick(100), max_rewind_ms: 100 }
}

pub fn empty_world() -> Shard<Walk> {
    Shard::new(&genesis().rules().unwrap(), &genesis(), true, 8)
}

pub fn step(world: &mut Shard<Walk>, commands: impl IntoIterator<Item = Command<Walk>>) {
    commands.into_iter().for_each(|command| assert!(world.command(command).is_ok()));
    world.step();
    let (output, _) = world.output();
    let mail: Vec<_> = output.effects.drain(..).map(Mail::Direct).chain(output.notices.drain(..)).collect();
    mail.into_iter().for_each(|mail| world.post(mail));
    world.settle();
}

/// The commands of the `number`th tick. Every kind of command is among them.
pub fn commands(number: u64) -> Vec<Command<Walk>> {
    let command = |id: u64| {
        let action = match (number, id) {
            (1, _) => Action::Join(Box::new(Join { client_id: id, user_data: [id as u8; 256] })),
            (5, 1) => Action::Message(Text::from("hello").unwrap()),
            (6, 2) => Action::Backlogged(true),
            (12, 3) => Action::Leave,
            (13.., 3) => return None,
            _ => Action::Input(number.is_multiple_of(id), Rewind(number as u16 * 10)),
        };
        Some(Command { entity: EntityId(id), action })
    };
    (1..=3).filter_map(command).collect()
}

pub fn packed(command: &Command<Walk>) -> Vec<u8> {
    let mut buffer = BitBuffer::default();
    command.pack(&mut buffer);
    buffer.bytes().to_vec()
}

pub fn record(path: &Path) -> Summary {
    let (mut world, mut recorder) =
        (empty_world(), Recorder::create::<Walk>(path, &genesis(), "0.1.0").unwrap());
    for number in 1..=TICKS {
        let bytes: Vec<_> = commands(number).iter().map(packed).collect();
        step(&mut world, commands(number));
        recorder.record_tick(world.tick(), world.hash(), bytes.iter().map(Vec::as_slice));
        if number.is_multiple_of(CHECKPOINT_EVERY) {
            let mut part = BitBuffer::default();
            world.save(&mut part);
            recorder.record_checkpoint(world.tick(), [part.bytes()].into_iter());
        }
    }
    recorder.finish().unwrap()
}
