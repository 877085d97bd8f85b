use tickmesh_sim::engine::{Action, Rewind, Role};
use tickmesh_sim::{EntityId, Fixed, Game, Geometry, Group, Ray, State, Vec3};

use crate::probe::{Entity, Note, Probe, REACH, Reading, ray};
use crate::trace::{Frame, MAX_REWIND_TICKS, ticks, traces};

fn place(frame: &Frame, id: EntityId) -> Option<Vec3> {
    frame.entities.get(&id)?.1.position()
}

/// All that `asker` could find, at any distance.
fn others(frame: &Frame, asker: EntityId) -> impl Iterator<Item = (EntityId, &Entity)> {
    let findable =
        frame.entities.iter().filter(move |(id, (role, _))| **id != asker && *role != Role::Spectator);
    findable.map(|(id, (_, entity))| (*id, entity))
}

fn reading((id, state): (EntityId, &Entity)) -> Reading {
    Reading { id, state: state.clone() }
}

#[test]
fn nearby_gives_the_last_tick_within_reach_by_distance_then_id_and_no_spectator() {
    let (mut clipped, mut ghosts, mut ties) = (0, 0, 0);
    for (before, now) in ticks() {
        for (asker, note) in now.all_notes() {
            let Note::Nearby { radius, found } = note else { continue };
            let anchor = place(before, asker).unwrap();
            let distance =
                |reading: &Reading| (reading.state.position().unwrap() - anchor).length_squared_raw();
            let is_near = |at| anchor.is_within(REACH.min(*radius), at);
            let near = others(before, asker).filter(|(_, entity)| entity.position().is_some_and(is_near));
            let mut expected: Vec<_> = near.map(reading).collect();
            expected.sort_by_key(|reading| (distance(reading), reading.id));
            assert_eq!(*found, expected);
            clipped += u32::from(*radius > REACH);
            ghosts +=
                found.iter().filter(|reading| before.owners[&reading.id] != before.owners[&asker]).count();
            ties += found.windows(2).filter(|pair| distance(&pair[0]) == distance(&pair[1])).count();
        }
    }
    assert!(clipped > 1_000 && ghosts > 10_000 && ties > 0, "{clipped} {ghosts} {ties}");
}

#[test]
fn get_finds_what_is_in_reach_or_global_and_no_spectator() {
    let (mut too_far, mut hidden) = (0, 0);
    for (before, now) in ticks() {
        for (asker, note) in now.all_notes() {
            let Note::Got { id, found } = note else { continue };
            let in_reach = |at| place(before, asker).unwrap().is_within(REACH, at);
            let existing = others(before, asker).find(|(other, _)| other == id).map(|(_, entity)| entity);
            assert_eq!(found.as_ref(), existing.filter(|entity| entity.position().is_none_or(in_reach)));
            too_far += u32::from(existing.is_some() && found.is_none());
            let is_spectator = *id != asker && matches!(before.entities.get(id), Some((Role::Spectator, _)));
            hidden += u32::from(is_spectator && place(before, *id).is_some_and(in_reach));
        }
    }
    assert!(too_far > 1_000 && hidden > 20, "{too_far} {hidden}");
}

#[test]
fn globals_are_read_everywhere_as_of_the_last_tick_in_order_of_id() {
    let mut readings = 0;
    for (before, now) in ticks() {
        for (asker, note) in now.all_notes() {
            let Note::Globals(found) = note else { continue };
            let globals = others(before, asker).filter(|(_, entity)| entity.position().is_none());
            assert_eq!(*found, globals.map(reading).collect::<Vec<_>>());
            readings += found.len();
        }
    }
    assert!(readings > 10_000);
}

/// The first hit in the world `rewind` before the last of `past`, by trying every entity.
fn cast(
    past: &[Frame],
    shooter: EntityId,
    ray: &Ray,
    spared: Group,
    rewind: Rewind,
) -> Option<(Fixed, EntityId)> {
    let anchor = place(past.last()?, shooter)?;
    let tick =
        (past.len() - 1).checked_sub(usize::from(rewind.0 / Rewind::PER_TICK).min(MAX_REWIND_TICKS))?;
    let fraction = Fixed::ratio((rewind.0 % Rewind::PER_TICK).into(), Rewind::PER_TICK.into());
    let hit = |(id, entity): (EntityId, &Entity)| {
        let at =
            entity.position().filter(|&at| anchor.is_within(REACH, at) && Probe.group(entity) != spared)?;
        let from =
            place(&past[tick - 1], id).filter(|from| from.is_within(Geometry::TELEPORT, at)).unwrap_or(at);
        Some((Probe.hitbox(entity)?.at(at + (from - at) * fraction).hit(ray)?, id))
    };
    others(&past[tick], shooter).filter_map(hit).min()
}

#[test]
fn a_ray_meets_the_world_that_its_player_saw_between_ticks_across_borders_and_with_the_dead() {
    let (mut between, mut across, mut dead) = (0, 0, 0);
    for past in traces().iter().flat_map(|trace| (2..=trace.frames.len()).map(|end| &trace.frames[..end])) {
        let [past @ .., now] = past else { unreachable!() };
        for (shooter, note) in now.all_notes() {
            let &Note::Cast { origin, heading, spared, hit, distance } = note else { continue };
            let rewind = now
                .actions_of(shooter)
                .find_map(|action| if let Action::Input(_, rewind) = action { Some(*rewind) } else { None })
                .unwrap_or(Rewind::NONE);
            let expect = |rewind| cast(past, shooter, &ray(origin, heading), spared, rewind);
            assert_eq!(hit.map(|id| (distance, id)), expect(rewind), "{shooter} at tick {}", past.len());

            let (Some(victim), owners) = (hit, &past[past.len() - 1].owners) else { continue };
            let whole_ticks = Rewind(rewind.0 - rewind.0 % Rewind::PER_TICK);
            between += u32::from(expect(whole_ticks).map(|(_, id)| id) != hit);
            across += u32::from(owners.get(&victim).is_some_and(|owner| *owner != owners[&shooter]));
            dead += u32::from(!owners.contains_key(&victim));
        }
    }
    assert!(between > 500 && across > 2_000 && dead > 200, "{between} {across} {dead}");
}
