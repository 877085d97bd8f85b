//! `bench --search`: the most players at which three of five runs hold.

use std::time::Duration;

use serde_json::Value;
use tickmesh_loadgen::Behaviour;
use tickmesh_sim::Game;

use super::bench::{BenchArgs, Outcome};
use crate::Failure;
use crate::cli::options::MAX_BOTS;
use crate::server::runtime::Interrupt;

const RUN: Duration = Duration::from_secs(20);
/// The search ends when the capacity is known to within this share.
const RESOLUTION: f64 = 0.05;

/// Doubles or halves the players until one count holds and another does not, then bisects. Returns a run at the
/// capacity, with `limited_by` taken from the least count that failed. If none holds, the capacity is zero.
pub(super) fn search<G: Game>(
    arguments: &BenchArgs,
    behaviour: &Behaviour<G>,
    interrupt: &Interrupt,
) -> Result<Outcome, Failure> {
    let [mut best, mut failed]: [Option<(u32, Outcome)>; 2] = [None, None];
    let most = arguments.max_players.unwrap_or(MAX_BOTS);
    let mut players = most.min(arguments.world.bots()? as u32);
    loop {
        let outcome = vote(arguments, behaviour, players, most, interrupt)?;
        let bound = if outcome.holds { &mut best } else { &mut failed };
        *bound = Some((players, outcome));
        let (low, high) = (best.as_ref().map_or(0, |it| it.0), failed.as_ref().map(|it| it.0));
        players = high.map_or((2 * low).min(most), |high| low.midpoint(high));
        if players == low || high.is_some_and(|high| f64::from(high - low) <= RESOLUTION * f64::from(low)) {
            break;
        }
    }
    let limit = match &failed {
        Some((_, failed)) => failed.summary.json["limited_by"].clone(),
        None if most == MAX_BOTS => "bots".into(),
        None => Value::Null,
    };
    let (capacity, mut outcome) = best.or(failed.map(|(_, outcome)| (0, outcome))).expect("there was a run");
    let cause = limit.as_str().map_or("--max-players".to_owned(), |part| format!("the {part}"));
    outcome.summary.line("capacity", format!("{capacity} players, limited by {cause}"));
    outcome.summary.set("capacity", capacity);
    outcome.summary.set("limited_by", limit);
    Ok(outcome)
}

/// Runs until three runs agree, and returns the last of them.
fn vote<G: Game>(
    arguments: &BenchArgs,
    behaviour: &Behaviour<G>,
    players: u32,
    most: u32,
    interrupt: &Interrupt,
) -> Result<Outcome, Failure> {
    let mut arguments = arguments.clone();
    (arguments.world.players, arguments.duration) = (players, arguments.duration.or(Some(RUN)));
    let mut votes = [0; 2];
    loop {
        let outcome = arguments.measure(most as usize, behaviour, interrupt)?;
        if interrupt.has_come() {
            return Err(Failure::new("the search was interrupted"));
        }
        if outcome.summary.number("state_mismatches") > 0.0 {
            return Err(failure!("with {players} players, bots did not decode the server's state"));
        }
        log!(
            "  {}, busy {} s a second",
            if outcome.holds { "holds" } else { "does not hold" },
            outcome.summary.json["busy_s_per_s"]
        );
        votes[usize::from(outcome.holds)] += 1;
        if votes.contains(&3) {
            return Ok(outcome);
        }
    }
}
