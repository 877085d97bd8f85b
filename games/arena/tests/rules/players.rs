//! Names, spectators, chat and events. A cluster drops outgoing messages, so these read it from one shard.

use tickmesh_arena::{Arena, ChatText, Entity, Event, Fire, Input, Message, Name, Team};
use tickmesh_sim::engine::{Action, Command, Mail, Payload, Role, Shard};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Angle, Audience, EntityId, State};

use crate::world::{BLUE, RED, World, genesis, input, join};

fn shard_with_two_players() -> Shard<Arena> {
    let genesis = genesis("battle", 2, 1);
    let mut shard = Shard::new(&genesis.rules().unwrap(), &genesis, true, 16);
    step_messages(&mut shard, [join(RED, "Ann"), join(BLUE, "Bob")]);
    shard
}

/// Runs a tick, and returns what was said in it.
fn step_messages(
    shard: &mut Shard<Arena>,
    actions: impl IntoIterator<Item = (EntityId, Action<Arena>)>,
) -> Vec<(Audience, Payload<Arena>)> {
    actions.into_iter().for_each(|(entity, action)| shard.command(Command { entity, action }).unwrap());
    shard.step();
    let (output, _) = shard.output();
    let said = output.messages.drain(..).map(|message| (message.audience, message.content)).collect();
    std::mem::take(&mut output.effects).into_iter().for_each(|effect| shard.post(Mail::Direct(effect)));
    shard.settle();
    said
}

#[test]
fn chat_reaches_all_or_the_team_unchanged_and_a_flood_or_a_forgery_is_dropped() {
    let (text, name) = (ChatText::from("<b>héllo</b> %s\n").unwrap(), Name::from("Bob").unwrap());
    for (team_only, audience) in [(false, Audience::All), (true, Audience::Group(Team::Blue.group()))] {
        let heard = Message::Heard { from: BLUE, name, team_only, text };
        let say = || (BLUE, Action::Message(Message::Say { team_only, text }));
        let said = step_messages(
            &mut shard_with_two_players(),
            [say(), say(), (RED, Action::Message(heard.clone()))],
        );
        assert!(
            matches!(&said[..], [(to, Payload::Reliable(line))] if *to == audience && *line == heard),
            "{said:?}"
        );
    }
}

#[test]
fn a_shot_and_then_its_hit_are_shown_to_those_nearby() {
    let mut shard = shard_with_two_players();
    let place = |id| shard.store().record(shard.store().find(id).unwrap()).state.position().unwrap();
    let offset = place(BLUE) - place(RED);
    let shot = Input { heading: Angle::toward(offset.x, offset.y), fire: Fire::Rifle, ..Input::default() };
    let said = step_messages(&mut shard, [input(RED, shot)]);
    assert!(matches!(said[..], [(Audience::Nearby, Payload::Event(Event::Shot { shooter: RED, .. }))]));
    let said = step_messages(&mut shard, []);
    let hit = Event::Hit { attacker: RED, victim: BLUE, fatal: false };
    assert!(matches!(&said[..], [(Audience::Nearby, Payload::Event(event))] if *event == hit));
}

#[test]
fn a_long_name_is_cut_between_characters() {
    let mut world = World::new("field", 2, 1, 1);
    world.step([join(RED, "Annabel Lée Poe"), join(BLUE, "aéééééé")]);
    assert_eq!([RED, BLUE].map(|id| world.avatar(id).name.to_string()), ["Annabel Lée", "aééééé"]);
}

#[test]
fn a_spectator_moves_but_cannot_shoot_and_has_no_score() {
    let mut world = World::new("field", 20, 2, 1);
    world.step([join(RED, "spectator 1")]);
    let before = world.cluster.entities()[0].clone();
    world.step([input(RED, Input { walk: 1, fire: Fire::Rocket, ..Input::default() })]);
    let [after] = world.cluster.entities()[..] else { panic!("it launched a rocket") };
    assert_eq!(after.role, Role::Spectator);
    assert!(after.state.position().unwrap().x > before.state.position().unwrap().x);
    world.step([(RED, Action::Leave)]);
    assert!(world.cluster.outbox().is_empty());
}

#[test]
fn an_avatar_replicates_only_yaw_health_and_team_besides_its_position() {
    let mut layouts = Vec::new();
    Entity::layouts(&mut layouts);
    assert_eq!(layouts[0].lanes.iter().map(|lane| lane.bits).collect::<Vec<_>>(), [10, 7, 1]);
    let mut own = tickmesh_sim::schema::BitBuffer::default();
    Entity::blank(0).unwrap().pack_part(Part::Own, &mut own);
    assert_eq!(own.bytes().len(), 18, "this goes in every snapshot");
}
