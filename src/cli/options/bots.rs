//! The flags that say how bots play, and what network lies between them and the server.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::value_parser;
use tickmesh_loadgen::{Behaviour, Tracks};
use tickmesh_pmd::Impairment;
use tickmesh_pmd::sim::Conditions;
use tickmesh_sim::Game;
use tickmesh_wire::Rates;

use super::{Mode, parse_fraction};
use crate::Failure;

const MAX_INPUTS_BYTES: u64 = 1 << 30;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Bots")]
pub(crate) struct BotOptions {
    /// Recorded play for the bots to replay, as `replay inputs` prints it [default: the game's own bots steer]
    #[arg(long, value_name = "FILE")]
    inputs: Option<PathBuf>,
    /// The share of the bots that decode, verify, predict and report their views [default: 0.01, and at least 8 bots; in the rooms of simulate, 1]
    #[arg(long, value_name = "FRACTION", value_parser = parse_fraction)]
    full_clients: Option<f64>,
    /// Bytes a second that each asks for; 0 is as many as the server allows
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    rate: u32,
    /// Snapshots a second that each asks for
    #[arg(long, value_name = "HZ", default_value_t = 30, value_parser = value_parser!(u16).range(1..=240))]
    updaterate: u16,
    /// Input packets a second that each asks to send
    #[arg(long, value_name = "HZ", default_value_t = 30, value_parser = value_parser!(u16).range(1..=240))]
    cmdrate: u16,
    /// Bots that go and come back each second: half say goodbye, and half crash
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(0..=10_000))]
    pub churn: u32,
}

impl BotOptions {
    pub fn behaviour<G: Game>(&self, mode: Mode) -> Result<Behaviour<G>, Failure> {
        if self.churn > 0 && mode != Mode::World {
            return Err(Failure::usage("--churn is for a shared world: leave out --mode"));
        }
        let tracks = self.inputs.as_deref().map(read_tracks::<G>).transpose()?;
        Ok(Behaviour { tracks, full_clients: self.full_clients, churn_per_s: self.churn })
    }

    pub fn rates(&self) -> Rates {
        Rates { bytes_per_s: self.rate, update_hz: self.updaterate, command_hz: self.cmdrate }
    }
}

fn read_tracks<G: Game>(path: &Path) -> Result<Tracks<G::Input>, Failure> {
    let refusal = |cause: &dyn std::fmt::Display| usage!("--inputs {}: {cause}", path.display());
    let too_large = || refusal(&"the limit is 1 GiB: keep fewer of its lines");
    let mut file = File::open(path).map_err(|error| refusal(&error))?.take(MAX_INPUTS_BYTES + 1);
    if file.get_ref().metadata().is_ok_and(|metadata| metadata.len() > MAX_INPUTS_BYTES) {
        return Err(too_large());
    }
    let tracks = Tracks::read(BufReader::new(&mut file));
    // A pipe shows its size only as it is read.
    if file.limit() == 0 { Err(too_large()) } else { tracks.map_err(|error| refusal(&error)) }
}

/// Each applies to each direction of each bot's link.
#[derive(clap::Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Network, in each direction")]
pub(crate) struct LinkOptions {
    /// The chance that a datagram is lost
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = parse_fraction)]
    loss: f64,
    /// The one-way delay
    #[arg(long, value_name = "MS", default_value_t = 0, value_parser = value_parser!(u64).range(0..=10_000))]
    latency_ms: u64,
    /// The most that is added to the delay at random
    #[arg(long, value_name = "MS", default_value_t = 0, value_parser = value_parser!(u64).range(0..=10_000))]
    jitter_ms: u64,
}

impl LinkOptions {
    /// For a simulated network.
    pub fn conditions(self) -> Conditions {
        let [latency, jitter] = [self.latency_ms, self.jitter_ms].map(Duration::from_millis);
        Conditions { loss: self.loss, latency, jitter, ..Conditions::default() }
    }

    /// For a real port, unless the link is to stay as it is.
    pub fn impairment(self) -> Option<Impairment> {
        let Conditions { loss, latency, jitter, .. } = self.conditions();
        let impairment = Impairment { round_trip: 2 * latency..=2 * latency, jitter, loss };
        (self.conditions() != Conditions::default()).then_some(impairment)
    }
}
