use std::collections::{BTreeMap, BTreeSet};

use tickmesh_sim::engine::{Action, Role};
use tickmesh_sim::{Geometry, State, Tick};

use crate::probe::{Entity, GEOMETRY, Note};
use crate::trace::{ticks, traces};

#[test]
fn calls_come_in_the_documented_order_and_none_follows_a_despawn() {
    let stage = |note: &Note| match note {
        Note::Returned { .. } => Some(0),
        Note::Applied { .. } => Some(1),
        Note::Heard(_) => Some(2),
        Note::Stepped { .. } => Some(3),
        Note::Left => Some(4),
        _ => None,
    };
    for notes in ticks().flat_map(|(_, now)| now.notes.values()) {
        assert!(notes.iter().filter_map(stage).is_sorted(), "{notes:?}");
        assert!(!notes[..notes.len() - 1].contains(&Note::Despawned), "{notes:?}");
    }
}

#[test]
fn messages_are_heard_in_order_and_movement_comes_before_the_step() {
    for (before, now) in ticks() {
        for (&id, (_, entity)) in before.entities.iter().filter(|(_, (role, _))| *role != Role::Thing) {
            let (mut expected, mut at) = (Vec::new(), entity.position());
            for action in now.actions_of(id) {
                match action {
                    Action::Message(message) => expected.push(Note::Heard(*message)),
                    Action::Input(input, _) => at = at.map(|from| GEOMETRY.clamp(from + input.stride)),
                    _ => {}
                }
            }
            expected.extend(now.notes.contains_key(&id).then_some(Note::Stepped { at }));
            let noted =
                now.notes_of(id).iter().filter(|note| matches!(note, Note::Heard(_) | Note::Stepped { .. }));
            assert!(noted.eq(&expected), "{expected:?}");
        }
    }
}

#[test]
fn entities_come_and_go_only_by_spawn_join_despawn_and_leave_and_no_id_is_used_twice() {
    let mut leavers = 0;
    for trace in traces() {
        let (mut alive, mut used) = (BTreeMap::new(), BTreeSet::new());
        for frame in &trace.frames {
            for (id, note) in frame.all_notes() {
                match note {
                    Note::Spawned(child) => {
                        assert!(used.insert(*child) && frame.notes_of(*child).is_empty());
                        alive.insert(*child, Role::Thing);
                    }
                    Note::Despawned => assert!(alive.remove(&id).is_some()),
                    _ => {}
                }
            }
            for command in &frame.commands {
                match &command.action {
                    Action::Join(join) if join.client_id % 8 != 0 => {
                        let role = if join.client_id % 8 <= 2 { Role::Spectator } else { Role::Player };
                        alive.insert(command.entity, role);
                    }
                    Action::Leave => {
                        assert_eq!(frame.notes_of(command.entity).last(), Some(&Note::Left));
                        leavers += u32::from(alive.remove(&command.entity).is_some());
                    }
                    _ => {}
                }
            }
            assert!(frame.entities.iter().map(|(id, (role, _))| (id, role)).eq(&alive));
            assert!(frame.owners.keys().eq(alive.keys()));
        }
        assert!(used.len() > 300);
    }
    assert!(leavers > 50);
}

#[test]
fn a_sleeper_steps_exactly_when_its_time_is_up_or_something_arrives() {
    let (mut skipped, mut roused, mut rested) = (0, 0, 0);
    for trace in traces() {
        let mut alarms = BTreeMap::new();
        for (tick, (before, now)) in (1..).map(Tick).zip(trace.frames.iter().zip(&trace.frames[1..])) {
            for &id in before.entities.keys() {
                let (notes, alarm) = (now.notes_of(id), alarms.get(&id).copied().unwrap_or_default());
                let has_mail = matches!(notes.first(), Some(Note::Applied { .. } | Note::Returned { .. }));
                let is_called = has_mail || now.actions_of(id).next().is_some();
                assert_eq!(!notes.is_empty(), alarm <= tick || is_called, "{id} at {tick}");
                skipped += u32::from(notes.is_empty());
                roused += u32::from(alarm > tick && is_called);
                rested += u32::from(alarm == tick && !is_called);
                for note in notes {
                    match note {
                        Note::Stepped { .. } => _ = alarms.remove(&id),
                        Note::Slept { until } => _ = alarms.insert(id, *until),
                        _ => {}
                    }
                }
            }
        }
    }
    assert!(skipped > 10_000 && roused > 1_000 && rested > 1_000, "{skipped} {roused} {rested}");
}

#[test]
fn a_value_out_of_range_is_clamped_and_counted() {
    let mut total = 0;
    for (_, now) in ticks() {
        let culprits: Vec<_> = now.all_notes().filter(|(_, note)| **note == Note::Overstepped).collect();
        assert_eq!(now.clamped, 2 * culprits.len() as u64);
        for (_, entity) in culprits.iter().filter_map(|(id, _)| now.entities.get(id)) {
            assert!(
                matches!(entity, Entity::Body(body) if body.level == 10 && body.position.z == -Geometry::MAX_HEIGHT)
            );
        }
        total += now.clamped;
    }
    assert!(total > 1_000);
}
