use std::collections::BTreeSet;

use tickmesh_sim::EntityId;

use crate::probe::{Entity, Note, Poke};
use crate::trace::{Frame, ticks, traces};

/// Source, target and poke.
type Sent = (EntityId, EntityId, Poke);

/// The letters that `read` finds among a tick's notes, none of them twice.
fn effects(frame: &Frame, read: impl Fn(EntityId, &Note) -> Option<Sent>) -> BTreeSet<Sent> {
    let mut effects = BTreeSet::new();
    for effect in frame.all_notes().filter_map(|(id, note)| read(id, note)) {
        assert!(effects.insert(effect), "{effect:?} came twice");
    }
    effects
}

fn emitted(frame: &Frame) -> BTreeSet<Sent> {
    effects(
        frame,
        |id, note| if let Note::Emitted { target, poke } = *note { Some((id, target, poke)) } else { None },
    )
}

fn applied(frame: &Frame) -> BTreeSet<Sent> {
    effects(
        frame,
        |id, note| if let Note::Applied { source, poke } = *note { Some((source, id, poke)) } else { None },
    )
}

fn returned(frame: &Frame) -> BTreeSet<Sent> {
    effects(
        frame,
        |id, note| if let Note::Returned { target, poke } = *note { Some((id, target, poke)) } else { None },
    )
}

/// Whether the entity was there for all of its mail in `now`.
fn took_all_mail(id: EntityId, before: &Frame, now: &Frame) -> bool {
    let first = now.notes_of(id).iter().find(|note| matches!(note, Note::Stepped { .. } | Note::Despawned));
    before.entities.contains_key(&id) && first != Some(&Note::Despawned)
}

#[test]
fn an_effect_is_applied_exactly_once_in_the_next_tick_wherever_its_target_has_gone() {
    let (mut across, mut after_handoff) = (0, 0);
    for window in traces().iter().flat_map(|trace| trace.frames.windows(3)) {
        let [earlier, before, now] = window else { unreachable!() };
        let (emitted, applied) = (emitted(before), applied(now));
        assert!(applied.is_subset(&emitted));
        for effect @ (source, target, _) in
            emitted.iter().filter(|effect| took_all_mail(effect.1, before, now))
        {
            assert!(applied.contains(effect), "{effect:?} was lost");
            across += u32::from(earlier.owners.get(source) != before.owners.get(target));
            after_handoff +=
                u32::from(earlier.owners.get(target).is_some_and(|&was| was != before.owners[target]));
        }
    }
    assert!(across > 10_000 && after_handoff > 1_000, "{across} {after_handoff}");
}

#[test]
fn an_effect_whose_target_is_missing_or_despawns_first_comes_back_two_ticks_later() {
    let (mut missing, mut despawning) = (0, 0);
    for window in traces().iter().flat_map(|trace| trace.frames.windows(3)) {
        let [sent, due, back] = window else { unreachable!() };
        let (failed, returned) = (&emitted(sent) - &applied(due), returned(back));
        assert!(returned.is_subset(&failed));
        for effect @ (_, target, _) in failed.iter().filter(|effect| took_all_mail(effect.0, due, back)) {
            assert!(returned.contains(effect), "{effect:?} never came back");
            *(if sent.entities.contains_key(target) { &mut despawning } else { &mut missing }) += 1;
        }
    }
    assert!(missing > 10_000 && despawning > 200, "{missing} {despawning}");
}

#[test]
fn one_source_s_effects_stay_together_and_in_order_and_neither_low_nor_high_ids_always_come_first() {
    let (mut lower_first, mut races) = (0, 0);
    for notes in ticks().flat_map(|(_, now)| now.notes.values()) {
        let mail: Vec<_> = notes
            .iter()
            .filter_map(|note| {
                if let Note::Applied { source, poke } = note { Some((source, poke.number)) } else { None }
            })
            .collect();
        let runs: Vec<_> = mail.chunk_by(|a, b| a.0 == b.0).collect();
        assert!(runs.iter().all(|run| (0..).zip(*run).all(|(number, poke)| poke.1 == number)), "{mail:?}");
        races += runs.len().saturating_sub(1);
        lower_first += runs.windows(2).filter(|pair| pair[0][0].0 < pair[1][0].0).count();
    }
    assert!(races > 5_000 && (47..53).contains(&(100 * lower_first / races)), "{lower_first} of {races}");
}

#[test]
fn a_global_entity_counts_every_effect_from_every_worker() {
    for trace in traces() {
        let [running @ .., last] = &trace.frames[..] else { unreachable!() };
        let effects: Vec<_> = running.iter().flat_map(emitted).collect();
        let mut total = 0;
        for (id, (_, entity)) in &last.entities {
            if let Entity::Tally(tally) = entity {
                assert_eq!(tally.pokes as usize, effects.iter().filter(|effect| effect.1 == *id).count());
                total += tally.pokes;
            }
        }
        assert!(total > 500);
    }
}
