//! How an avatar ends, and what a sender learns of a message's size.

use tickmesh_sim::engine::{Action, Command, Genesis, Mail, Shard};
use tickmesh_sim::engine::{MAX_MESSAGE_BYTES, MAX_UNRELIABLE_BYTES};
use tickmesh_sim::{
    Audience, Context, Data, EntityId, Fixed, Game, Geometry, Join, Joined, Setup, State, Tick, Vec3,
};

const PLAYER: EntityId = EntityId(1);
const SPECTATOR: EntityId = EntityId(2);

struct Probe;

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Body {
    #[field(position)]
    position: Vec3,
    doomed: bool,
}

#[derive(Clone, Debug, PartialEq, Data)]
enum Message {
    DespawnNow,
    DespawnInStep,
    DespawnByEffect,
    Echo(Vec<bool>),
}

#[derive(Clone, Debug, PartialEq, Data)]
enum Note {
    Left,
    Sent { reliable: bool, unreliable: bool },
}

impl Game for Probe {
    const NAME: &'static str = "probe";

    type Entity = Body;
    type Input = ();
    type Effect = ();
    type Message = Message;
    type Event = ();
    type Outbox = Note;
    type Bot = ();

    fn new(_: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn geometry(&self) -> Geometry {
        Geometry { side: Fixed::int(100), view_radius: Fixed::int(20), reach: Fixed::int(20) }
    }

    fn populate(&self, context: &mut Context<Self>) {
        context.spawn(Body { doomed: true, ..Body::default() });
    }

    fn join(&self, join: &Join, _: &mut Context<Self>) -> Joined<Body> {
        (if join.client_id == PLAYER.0 { Joined::Player } else { Joined::Spectator })(Body::default())
    }

    fn leave(&self, _: &mut Body, context: &mut Context<Self>) {
        context.persist(Note::Left);
    }

    fn movement(&self, _: &mut Body, (): &()) {}

    fn step(&self, me: &mut Body, context: &mut Context<Self>) {
        if me.doomed {
            context.despawn();
        }
    }

    fn effect(&self, _: &mut Body, _: EntityId, (): &(), context: &mut Context<Self>) {
        context.despawn();
    }

    fn message(&self, me: &mut Body, message: &Message, context: &mut Context<Self>) {
        match message {
            Message::DespawnNow => context.despawn(),
            Message::DespawnInStep => me.doomed = true,
            Message::DespawnByEffect => context.effect(context.id(), ()),
            Message::Echo(_) => {
                let reliable = context.send(Audience::Owner, message.clone());
                let unreliable = context.send_unreliable(Audience::Owner, message.clone());
                context.persist(Note::Sent { reliable, unreliable });
            }
        }
    }
}

/// The shard three ticks after `entity` joined and then did `actions`.
fn play(entity: EntityId, actions: Vec<Action<Probe>>) -> Shard<Probe> {
    let setup = Setup::new("default", 2, 60);
    let genesis = Genesis { setup, seed: 1, key: None, tick: Tick(0), max_rewind_ms: 0 };
    let mut shard = Shard::new(&genesis.rules().unwrap(), &genesis, true, 8);
    let join = Action::Join(Box::new(Join { client_id: entity.0, user_data: [0; 256] }));
    for actions in [vec![join], actions, vec![], vec![]] {
        actions.into_iter().for_each(|action| assert!(shard.command(Command { entity, action }).is_ok()));
        shard.step();
        for envelope in std::mem::take(&mut shard.output().0.effects) {
            shard.post(Mail::Direct(envelope));
        }
        shard.settle();
    }
    shard
}

#[test]
fn every_avatar_and_nothing_else_leaves_exactly_once_however_it_ends() {
    use Message::{DespawnByEffect, DespawnInStep, DespawnNow};
    for (entity, goes) in [(PLAYER, false), (PLAYER, true), (SPECTATOR, false), (SPECTATOR, true)] {
        for message in [DespawnNow, DespawnInStep, DespawnByEffect] {
            let actions = [Action::Message(message)].into_iter().chain(goes.then_some(Action::Leave));
            let mut shard = play(entity, actions.collect());
            assert_eq!(shard.output().0.outbox, [(entity, Note::Left)]);
            assert_eq!(shard.store().owned().count(), 0);
        }
    }
}

#[test]
fn a_sender_learns_to_the_bit_whether_a_message_is_too_large_and_it_is_queued_anyway() {
    // Two tags of 2 bits, and the code of the length.
    let (small, large) = (MAX_UNRELIABLE_BYTES * 8 - 4 - 23, MAX_MESSAGE_BYTES * 8 - 4 - 41);
    for (bits, reliable, unreliable) in
        [(small, true, true), (small + 1, true, false), (large, true, false), (large + 1, false, false)]
    {
        let mut shard = play(PLAYER, vec![Action::Message(Message::Echo(vec![false; bits]))]);
        assert_eq!(shard.output().0.outbox, [(PLAYER, Note::Sent { reliable, unreliable })], "{bits}");
        assert_eq!(shard.output().0.messages.len(), 2);
    }
}
