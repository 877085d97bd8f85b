//! `replay inputs`: a recording's inputs, as tracks that bots can replay.

use std::collections::BTreeMap;
use std::path::Path;

use tickmesh_loadgen::Track;
use tickmesh_sim::engine::{Action, Command};
use tickmesh_sim::{EntityId, Game};

use super::recording::Recording;
use crate::Failure;
use crate::cli::output;

/// A longer session becomes several tracks, which bounds the memory that each player takes here.
const LONGEST_TRACK_S: usize = 600;

pub(super) fn inputs<G: Game>(path: &Path) -> Result<(), Failure> {
    let mut recording = Recording::open_as::<G>(path)?;
    let (first_tick, tick_hz) = (recording.header().genesis.tick, recording.header().genesis.setup.tick_hz);
    let (mut playing, mut printed) = (BTreeMap::<EntityId, Vec<G::Input>>::new(), 0);
    let mut print = |inputs| {
        printed += 1;
        Track { tick_hz, inputs }.to_json().map(|line| output::print(&line)).map_err(Failure::new)
    };
    while let Some(entry) = recording.next_tick_after(first_tick)? {
        let mut ended = Vec::new();
        recording.with_commands::<G, _>(&entry, |commands| {
            for Command { entity, action } in commands {
                let has_ended = match action {
                    Action::Input(input, _) => {
                        let inputs = playing.entry(entity).or_default();
                        inputs.push(input);
                        inputs.len() == LONGEST_TRACK_S * usize::from(tick_hz)
                    }
                    Action::Leave | Action::Depart => true,
                    _ => false,
                };
                if has_ended {
                    ended.extend(playing.remove(&entity));
                }
            }
        })?;
        ended.into_iter().try_for_each(&mut print)?;
    }
    playing.into_values().try_for_each(&mut print)?;
    let outline = recording.finish()?;
    if printed == 0 {
        return Err(failure!("{} holds no input of any player", path.display()));
    }
    log!("{printed} tracks from {} ticks{}", outline.ticks(), outline.cut_off_note(path));
    Ok(())
}
