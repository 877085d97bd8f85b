//! State that an earlier build of a game saved, with other fields and kinds.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tickmesh::{SavedWorld, read_state};
use tickmesh_arena::{Arena, Entity, Team};
use tickmesh_replay::{Journal, Snapshot, StateDirectory};
use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::{Action, Command, Genesis, Owner, Rewind, schema_text};
use tickmesh_sim::schema::BitBuffer;
use tickmesh_sim::{Context, EntityId, Fixed, Game, Geometry, Join, Joined, Setup, Tick, Vec3};

use crate::player::Player;
use crate::support::Home;

pub const WORLD: &str = "--workload field --players 100 --state-dir state --resume";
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
    #[stored(removed = "health", removed = "name", removed = "kills")]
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
    #[stored(removed = "Map")]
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
    #[stored(removed = "Curse")]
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
    let (home, setup) = (Home::new(), Setup::new("field", 100, 60));
    let genesis = Genesis { setup, seed: 1, key: None, tick: Tick(0), max_rewind_ms: 250 };
    let directory = StateDirectory::lock(&home.path("state")).unwrap();
    let mut journal = Journal::start::<G>(directory, &genesis, "earlier", Default::default(), None).unwrap();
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

pub fn saved_by_the_first_build() -> Home {
    save::<first::First>(Vec::new())
}

/// A build without effects, inputs or messages, whose one kind is `Avatar` and whose veteran is `$avatar`.
macro_rules! build {
    ($game:ident, $avatar:expr, $($types:item)*) => {
        mod $game {
            #[allow(unused_imports)]
            use tickmesh_sim::{Data, List, State, Text};

            use super::*;

            $($types)*

            type Input = ();
            type Effect = ();
            type Message = ();

            arena_build! { Build, Avatar,
                fn join(&self, _: &Join, _: &mut Context<Self>) -> Joined<Avatar> {
                    Joined::Player($avatar)
                }

                fn movement(&self, _: &mut Avatar, (): &()) {}
            }
        }
    };
}

build! { subset, Avatar { position: PLACE, health: 77 },
    /// The real game holds all of it, though in narrower types.
    #[derive(Clone, Debug, Default, PartialEq, State)]
    pub struct Avatar {
        pub health: u32,
        #[field(position)]
        pub position: Vec3,
    }
}

build! { old,
    Avatar { wood: 200, stone: 300, locked: true, tool: Tool::Axe, bag: [1, 2, 3].into(), gear: Gear { weight: Fixed::ratio(1, 4) } },
    #[derive(Clone, Debug, Default, PartialEq, State)]
    pub struct Avatar {
        pub wood: u16,
        pub stone: u16,
        pub locked: bool,
        pub tool: Tool,
        #[field(cold)]
        pub bag: List<u8, 3>,
        pub gear: Gear,
    }

    #[derive(Clone, Debug, Default, PartialEq, Data)]
    pub enum Tool {
        #[default]
        Hand,
        Axe,
    }

    #[derive(Clone, Debug, Default, PartialEq, Data)]
    pub struct Gear {
        pub weight: Fixed,
    }
}

/// Two builds with the same types, of which only the second declares how they differ from those of `old`.
macro_rules! changed_build {
    ($game:ident, $is_declared:tt) => {
        build! { $game, Avatar::default(),
            #[derive(Clone, Debug, Default, PartialEq, State)]
            #[cfg_attr($is_declared, stored(removed = "gear"))]
            pub struct Avatar {
                #[cfg_attr($is_declared, stored(was = "wood"))]
                pub timber: u16,
                #[cfg_attr($is_declared, stored(convert = |stone: u16| (stone / 10) as u8))]
                pub stone: u8,
                #[cfg_attr($is_declared, stored(convert = |locked: bool| if locked { 9 } else { 0 }))]
                pub locked: u8,
                pub tool: Tool,
                #[field(cold)]
                #[cfg_attr($is_declared, stored(convert = |bag: Vec<u8>| [bag[0], bag[1] + bag[2]].into()))]
                pub bag: List<u8, 2>,
                pub gear: bool,
            }

            #[derive(Clone, Debug, Default, PartialEq, Data)]
            pub enum Tool {
                #[cfg_attr($is_declared, stored(was = "Axe"))]
                Hatchet,
                #[default]
                Hand,
            }
        }
    };
}

changed_build!(undeclared, false);
changed_build!(declared, true);

build! { reused, Avatar::default(),
    /// The name `wood` now means what `stone` did, and `stone` is new.
    #[derive(Clone, Debug, Default, PartialEq, State)]
    #[stored(removed = "locked", removed = "tool", removed = "bag", removed = "gear")]
    pub struct Avatar {
        pub stone: u16,
        #[stored(was = "stone")]
        pub wood: u16,
        #[stored(was = "wood")]
        pub timber: u16,
    }
}

build! { coarse, Avatar::default(),
    #[derive(Clone, Debug, Default, PartialEq, State)]
    #[stored(removed = "stone", removed = "locked", removed = "tool", removed = "bag")]
    pub struct Avatar {
        #[field(range = 0..=100)]
        #[stored(convert = |wood: u16| wood + 1)]
        pub wood: u16,
        pub gear: Gear,
    }

    #[derive(Clone, Debug, Default, PartialEq, Data)]
    pub struct Gear {
        #[field(precision_bits = 1)]
        pub weight: Fixed,
    }
}

fn read<G: Game>(home: &Home) -> Result<SavedWorld<G>, String> {
    read_state(&home.path("state")).map(Option::unwrap).map_err(|error| error.to_string())
}

fn states<G: Game>(home: &Home) -> Vec<G::Entity> {
    read::<G>(home).unwrap().entities().map(|record| record.state.clone()).collect()
}

#[track_caller]
fn assert_refused<G: Game>(home: &Home, words: &[&str]) {
    let refusal = read::<G>(home).err().unwrap();
    assert!(words.iter().all(|word| refusal.contains(word)), "{words:?} in {refusal}");
}

/// Every file in a directory and below.
pub fn contents(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => [(path.to_owned(), fs::read(path).unwrap())].into(),
    }
}

#[test]
fn the_server_opens_an_earlier_builds_state_that_it_can_hold_and_keeps_a_copy() {
    let home = save::<subset::Build>(Vec::new());
    let (server, address) = home.serve(&format!("{WORLD} --workers 2"));
    assert_eq!(Player::join(&home, address, "--client-id 7").client.avatar_id(), Some(VETERAN.avatar));
    server.stop().json(0);
    let [Entity::Avatar(avatar)] = &states::<Arena>(&home)[..] else { panic!() };
    assert_eq!((avatar.position, avatar.health, avatar.team), (PLACE, 77, Team::Red));
    assert_eq!(read::<Arena>(&home).unwrap().warnings, [""; 0]);

    let copy = read_state::<subset::Build>(&home.path("state/before-00000003")).unwrap().unwrap();
    assert_eq!((copy.tick(), copy.entities().next().unwrap().state.health), (Tick(1), 77));
}

#[test]
fn the_server_refuses_a_conversion_that_would_lose_a_value_and_changes_nothing() {
    let home = saved_by_the_first_build();
    let before = contents(&home.path(""));
    let losses = [
        "Entity.mana is gone",
        "Entity.health has a value that no longer fits",
        "Entity.name has a value that no longer fits",
        "Entity.kills has another type",
        "Effect.Curse is gone",
        "#[stored(was = ..)]",
    ];
    home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 {WORLD}")).refuses(2, &losses);
    assert_eq!(contents(&home.path("")), before);
}

#[test]
fn renames_removals_and_conversions_take_a_declaration_which_leaves_the_schema_alone() {
    let home = save::<old::Build>(Vec::new());
    let losses = [
        ".wood is gone",
        ".stone has a value",
        ".locked has another",
        ".Axe is gone",
        ".bag has a value",
        ".gear has",
    ];
    assert_refused::<undeclared::Build>(&home, &losses);
    let (tool, bag) = (declared::Tool::Hatchet, [1, 5].into());
    let converted = declared::Avatar { timber: 200, stone: 30, locked: 9, tool, bag, gear: false };
    assert_eq!(states::<declared::Build>(&home), [converted]);
    assert_eq!(schema_text::<declared::Build>(), schema_text::<undeclared::Build>());
}

#[test]
fn a_renamed_value_does_not_also_go_to_a_field_that_reuses_its_name() {
    let home = save::<old::Build>(Vec::new());
    assert_eq!(states::<reused::Build>(&home), [reused::Avatar { stone: 0, wood: 300, timber: 200 }]);
}

#[test]
fn a_coarser_precision_and_a_conversion_out_of_range_are_losses_too() {
    assert_refused::<coarse::Build>(
        &save::<old::Build>(Vec::new()),
        &[".wood has a value", ".gear.weight has a value"],
    );
}

#[test]
fn new_fields_have_their_defaults_in_entities_and_effects() {
    let home = saved_by_the_first_build();
    let bag = [None, Some(second::Item::Coins(9, false))].into_iter().collect();
    let avatar = second::Avatar { position: PLACE, armour: 40, mana: 5, bag };
    assert_eq!(states::<second::Second>(&home), [avatar.into()]);
    let saved = read::<second::Second>(&home).unwrap();
    let effects: Vec<_> = saved.pending_effects().map(|envelope| &envelope.effect).collect();
    assert_eq!(effects, [&second::Effect::Bless { twice: false, strength: 3 }]);
    assert_eq!((saved.tick(), &saved.owners[..]), (Tick(1), &[VETERAN][..]));
}

build! { no_relics, Avatar::default(),
    #[derive(Clone, Debug, Default, PartialEq, State)]
    #[stored(removed = "Relic", removed = "armour", removed = "mana", removed = "bag")]
    pub struct Avatar {
        #[field(position)]
        pub position: Vec3,
    }
}

#[test]
fn entities_of_a_kind_that_is_gone_are_dropped_only_if_the_game_says_so() {
    let home = save::<second::Second>(Vec::new());
    assert_refused::<Arena>(&home, &["Entity.Relic is gone"]);
    assert_refused::<first::First>(&home, &["Entity.Relic is gone"]);
    assert_eq!(states::<no_relics::Build>(&home), [no_relics::Avatar { position: PLACE }]);
}

#[test]
fn a_log_is_run_only_by_rules_that_reproduce_it() {
    use first::{Avatar, Effect, Input, Message};
    arena_build! { Mended, Avatar,
        fn join(&self, _: &Join, _: &mut Context<Self>) -> Joined<Avatar> {
            Joined::Refused("closed")
        }

        fn movement(&self, me: &mut Avatar, input: &Input) {
            me.mana += input.steps;
        }
    }
    let log = |steps| vec![Action::Message(Message::Wave), Action::Input(Input { steps }, Rewind::NONE)];
    let remedies = ["after tick 2", "rules have changed", "Start the build that wrote", "--discard-after 2"];
    assert_refused::<Mended>(&save::<first::First>(log(4)), &remedies);
    assert_eq!(read::<Mended>(&save::<first::First>(log(0))).unwrap().tick(), Tick(3));
}

pub fn crashed_with_other_types() -> Home {
    save::<subset::Build>(vec![Action::Backlogged(false), Action::Leave])
}

#[test]
fn the_server_refuses_a_log_of_other_types_until_it_is_told_which_ticks_to_discard() {
    let home = crashed_with_other_types();
    let before = contents(&home.path(""));
    for flags in ["", "--discard-after 2"] {
        home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 {WORLD} {flags}"))
            .refuses(2, &["types have changed", "--discard-after 1,"]);
    }
    assert_eq!(contents(&home.path("")), before);
    assert_eq!(home.serve(&format!("{WORLD} --discard-after 1")).0.stop().json(0)["resumed_tick"], 1);
    assert_eq!(read::<Arena>(&home).unwrap().owners, [VETERAN]);
    let copy = read_state::<subset::Build>(&home.path("state/before-00000003")).unwrap().unwrap();
    assert_eq!(copy.tick(), Tick(3));
}

#[test]
fn pending_effects_and_the_answers_in_receipts_take_the_new_type() {
    use tickmesh_sim::Data;
    use tickmesh_sim::engine::*;

    fn table<F: Data>(effects: impl IntoIterator<Item = F>, answers: [Option<F>; 2]) -> PendingTable {
        let (mut table, ty, id) = (PendingTable::default(), Packed::type_hash::<F>(), EntityId(1));
        let effects = (0..).zip(effects).map(|(place, effect)| {
            let envelope = Envelope { source: id, order: 0, target: id, effect };
            Pending::Effect(PendingEffect::new(EntityId(place), 0, &envelope, ty))
        });
        let receipts = (0..).zip(answers).map(|(place, answer)| {
            let post = PostId { id: EntityId(place), is_keyed: true, attempt: 0 };
            Pending::Receipt(Receipt::new(post, Outcome::Applied(answer.map(|it| Packed::new(&it, ty)))))
        });
        effects.chain(receipts).for_each(|row| table.apply(PendingChange::Put(row)));
        table
    }

    let old = [first::Effect::Bless { strength: 3 }, first::Effect::Curse];
    let new = second::Effect::Bless { twice: false, strength: 3 };
    let mut saved = table(old.clone(), old.map(Some));
    assert!(saved.check::<second::Second>().is_err());
    let upgrade = Upgrade::<second::Second>::new(&Schema::of::<first::First>()).unwrap();
    upgrade.pending(&mut saved).unwrap();
    assert_eq!((saved, upgrade.losses()), (table([new.clone()], [Some(new), None]), vec![]));
}
