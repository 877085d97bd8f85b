//! State that an earlier build of a game saved, with other fields and kinds.

use tickmesh::read_state;
use tickmesh_arena::{Arena, Entity, Team};
use tickmesh_replay::{Journal, Snapshot, StateDirectory};
use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::{Action, Command, Genesis, Owner, Rewind};
use tickmesh_sim::schema::BitBuffer;
use tickmesh_sim::{Context, EntityId, Fixed, Game, Geometry, Join, Joined, Setup, Tick, Vec3};

use crate::player::Player;
use crate::support::Home;

const VETERAN: Owner = Owner { client_id: 7, avatar: EntityId(70) };
const PLACE: Vec3 = Vec3::int(20, 30, 0);

/// The game `$game`, with the types of the module that it is in.
macro_rules! arena_build {
    ($game:ident, $entity:ty, $($rules:tt)*) => {
        pub struct $game;

        impl Game for $game {
            const NAME: &'static str = "arena";
            const WORKLOADS: &'static [&'static str] = &["field"];
            type Entity = $entity;
            type Input = Input;
            type Effect = Effect;
            type Message = Message;
            type Event = ();
            type Outbox = ();
            type Bot = ();

            fn new(_: &Setup) -> Result<Self, String> {
                Ok(Self)
            }

            fn geometry(&self) -> Geometry {
                Geometry { side: Fixed::int(100), view_radius: Fixed::int(50), reach: Fixed::int(50) }
            }

            $($rules)*
        }
    };
}

/// One kind, with fields that the real game lacks, holds differently, or has in another order.
mod first {
    use tickmesh_sim::{Data, List, State, Text};

    use super::*;

    #[derive(Clone, Debug, Default, PartialEq, State)]
    pub struct Avatar {
        pub mana: u8,
        pub health: u16,
        #[field(position)]
        pub position: Vec3,
        #[field(cold)]
        pub name: Text<20>,
        #[field(cold)]
        pub bag: List<Option<Item>, 4>,
        pub kills: bool,
    }

    #[derive(Clone, Debug, PartialEq, Data)]
    pub enum Item {
        Map,
        Coins(u8),
    }

    #[derive(Clone, Debug, Default, PartialEq, Data)]
    pub struct Input {
        pub steps: u8,
    }

    #[derive(Clone, Debug, PartialEq, Data)]
    pub enum Effect {
        Curse,
        Bless { strength: u8 },
    }

    #[derive(Clone, Debug, PartialEq, Data)]
    pub enum Message {
        Wave,
    }

    arena_build! { First, Avatar,
        fn join(&self, _: &Join, context: &mut Context<Self>) -> Joined<Avatar> {
            context.effect(context.id(), Effect::Curse);
            context.effect(context.id(), Effect::Bless { strength: 3 });
            let (name, bag) = (Text::from("elevenbytesé").unwrap(), [Item::Map, Item::Coins(9)].map(Some));
            let bag = bag.into_iter().collect();
            Joined::Player(Avatar { mana: 5, health: 300, position: PLACE, name, bag, kills: true })
        }

        fn movement(&self, _: &mut Avatar, _: &Input) {}
    }
}

/// A second kind, and new fields whose defaults are not zero.
mod second {
    use tickmesh_sim::{Data, List, State};

    use super::*;

    #[derive(Clone, Debug, PartialEq, State)]
    pub enum Kinds {
        Relic(Relic),
        Avatar(Avatar),
    }

    #[derive(Clone, Debug, Default, PartialEq, State)]
    pub struct Relic {
        pub age: u8,
    }

    #[derive(Clone, Debug, PartialEq, State)]
    pub struct Avatar {
        #[field(position)]
        pub position: Vec3,
        pub armour: u8,
        pub mana: u32,
        #[field(cold)]
        pub bag: List<Option<Item>, 9>,
    }

    impl Default for Avatar {
        fn default() -> Self {
            Self { position: Vec3::ZERO, armour: 40, mana: 0, bag: List::new() }
        }
    }

    #[derive(Clone, Debug, PartialEq, Data)]
    pub enum Item {
        Key,
        Coins(u16, bool),
    }

    #[derive(Clone, Debug, PartialEq, Data)]
    pub struct Input {
        pub stride: u8,
        pub steps: u8,
    }

    impl Default for Input {
        fn default() -> Self {
            Self { stride: 2, steps: 0 }
        }
    }

    #[derive(Clone, Debug, PartialEq, Data)]
    pub enum Effect {
        Bless { twice: bool, strength: u32 },
    }

    pub type Message = ();

    arena_build! { Second, Kinds,
        fn populate(&self, context: &mut Context<Self>) {
            context.spawn(Relic { age: 1 });
        }

        fn join(&self, _: &Join, _: &mut Context<Self>) -> Joined<Kinds> {
            Joined::Player(Avatar { position: PLACE, ..Avatar::default() }.into())
        }

        fn movement(&self, me: &mut Kinds, input: &Input) {
            if let Kinds::Avatar(me) = me {
                me.position += Vec3::int((input.steps * input.stride).into(), 0, 0);
            }
        }

        fn effect(&self, me: &mut Kinds, _: EntityId, effect: &Effect, _: &mut Context<Self>) {
            if let (Kinds::Avatar(me), Effect::Bless { twice: false, strength }) = (me, effect) {
                me.mana += strength;
            }
        }
    }
}

/// Saves a checkpoint of the tick in which the veteran joins, and then a tick of log for each of `actions`.
fn save<G: Game>(actions: Vec<Action<G>>) -> Home {
    let (home, setup) = (Home::new(), Setup { workload: "field".into(), players: 100, tick_hz: 60 });
    let genesis = Genesis { setup, seed: 1, tick: Tick(0), max_rewind_ms: 250 };
    let directory = StateDirectory::lock(&home.path("state")).unwrap();
    let mut journal = Journal::start::<G>(directory, &genesis, "earlier", None).unwrap();
    let mut world = Cluster::<G>::new(&genesis.rules().unwrap(), &genesis, 2);
    let join = Action::Join(Box::new(Join { client_id: VETERAN.client_id, user_data: [0; 256] }));
    for action in [join].into_iter().chain(actions) {
        let (command, mut packed) = (Command { entity: VETERAN.avatar, action }, BitBuffer::default());
        command.pack(&mut packed);
        world.step([command]).unwrap();
        journal.save_tick(world.hash(), [packed.bytes()].into_iter(), &[]);
        if world.tick() == Tick(1) {
            let parts = world.save();
            let parts = parts.iter().map(Vec::as_slice);
            journal.save_checkpoint(Snapshot::new(Tick(1), world.hash(), parts, vec![VETERAN]));
        }
    }
    journal.finish().unwrap();
    home
}

fn saved_by_the_first_build() -> Home {
    let walk = Action::Input(first::Input { steps: 4 }, Rewind::NONE);
    save::<first::First>(vec![Action::Message(first::Message::Wave), walk])
}

#[test]
fn the_server_opens_an_earlier_builds_state_and_keeps_a_copy() {
    let home = saved_by_the_first_build();
    let (server, address) =
        home.serve("--workload field --players 100 --workers 2 --state-dir state --resume");
    assert_eq!(Player::join(&home, address, "--client-id 7").client.avatar_id(), Some(VETERAN.avatar));
    let log = server.stop().stderr;
    for loss in
        ["Entity.mana is gone", "Entity.health has a narrower", "Entity.kills has another", "Message.Wave"]
    {
        assert!(log.contains(&format!("warning: {loss}")), "{loss} in {log}");
    }
    let upgraded = read_state::<Arena>(&home.path("state")).unwrap().unwrap();
    let Some(Entity::Avatar(avatar)) = upgraded.entities().map(|record| &record.state).next() else {
        panic!()
    };
    assert_eq!((avatar.position, avatar.health, avatar.name.as_str()), (PLACE, 100, "elevenbytes"));
    assert_eq!((avatar.team, avatar.kills, upgraded.warnings.len()), (Team::Red, 0, 0));

    let copy = read_state::<first::First>(&home.path("state/before-00000003")).unwrap().unwrap();
    assert_eq!((copy.tick(), copy.entities().next().unwrap().state.mana), (Tick(3), 5));
}

#[test]
fn new_fields_have_their_defaults_in_entities_effects_and_inputs() {
    let saved = read_state::<second::Second>(&saved_by_the_first_build().path("state")).unwrap().unwrap();
    let bag = [None, Some(second::Item::Coins(9, false))].into_iter().collect();
    let avatar = second::Avatar { position: PLACE + Vec3::int(8, 0, 0), armour: 40, mana: 5 + 3, bag };
    assert_eq!(saved.entities().map(|record| record.state.clone()).collect::<Vec<_>>(), [avatar.into()]);
    assert_eq!((saved.tick(), saved.owners), (Tick(3), vec![VETERAN]));
}

#[test]
fn entities_of_a_kind_that_is_gone_are_dropped_with_a_warning() {
    let home = save::<second::Second>(Vec::new());
    let (arena, first) =
        (read_state::<Arena>(&home.path("state")), read_state::<first::First>(&home.path("state")));
    let (arena, first) = (arena.unwrap().unwrap(), first.unwrap().unwrap());
    assert_eq!(arena.entities().map(|record| record.id).collect::<Vec<_>>(), [VETERAN.avatar]);
    assert_eq!(first.entities().map(|record| record.state.position).collect::<Vec<_>>(), [PLACE]);
    for warnings in [arena.warnings, first.warnings] {
        assert!(warnings.contains(&"Entity.Relic is gone, and is dropped".to_owned()), "{warnings:?}");
    }
}

#[test]
fn changed_rules_run_the_log_anew_with_a_warning() {
    use first::{Avatar, Effect, Input, Message};
    arena_build! { Mended, Avatar,
        fn join(&self, _: &Join, _: &mut Context<Self>) -> Joined<Avatar> {
            Joined::Refused("closed")
        }

        fn movement(&self, me: &mut Avatar, input: &Input) {
            me.mana += input.steps;
        }
    }
    let saved = read_state::<Mended>(&saved_by_the_first_build().path("state")).unwrap().unwrap();
    assert_eq!(saved.entities().next().unwrap().state.mana, 9);
    assert!(saved.warnings[0].contains("from tick 3 on"), "{:?}", saved.warnings);
}
