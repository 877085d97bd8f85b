//! Saving both sides of each desync, within limits, for `replay diff`.

use std::io::Write;
use std::path::{Path, PathBuf};

use tickmesh_aoi::StateDump;
use tickmesh_replay::private;
use tickmesh_shard_workers::Desync;
use tickmesh_sim::{Game, Tick};

use crate::tools::replay::view::ViewFile;

/// The least time between two saves, and between two lines in the log.
const INTERVAL_S: u64 = 10;
/// Nothing is added to a folder that holds this much.
const MAX_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 200;

pub(crate) struct DesyncFolder {
    path: PathBuf,
    interval_ticks: u64,
    next_save: Tick,
    /// Desyncs that were not saved, for the limits or for an error.
    pub unsaved: u64,
}

impl DesyncFolder {
    pub fn new(path: &Path, tick_hz: u16) -> Self {
        Self {
            path: path.to_owned(),
            interval_ticks: INTERVAL_S * u64::from(tick_hz),
            next_save: Tick(0),
            unsaved: 0,
        }
    }

    pub fn save<G: Game>(&mut self, now: Tick, desync: &Desync<G::Entity>) {
        if now < self.next_save {
            self.unsaved += 1;
            return;
        }
        self.next_save = now + self.interval_ticks;
        let Desync { client_id, tick, entities, .. } = desync;
        let outcome = self.write::<G>(desync).unwrap_or_else(|error| {
            self.unsaved += 1;
            format!("It is not saved in {}: {error}", self.path.display())
        });
        log!(
            "warning: at tick {tick}, client {client_id} was wrong about {entities} of its entities. {outcome}"
        );
    }

    fn write<G: Game>(&self, desync: &Desync<G::Entity>) -> std::io::Result<String> {
        private::create_directory(&self.path)?;
        let sizes = std::fs::read_dir(&self.path)?.take(MAX_FILES).map(|entry| Ok(entry?.metadata()?.len()));
        let sizes = sizes.collect::<std::io::Result<Vec<_>>>()?;
        if sizes.len() + 2 > MAX_FILES || sizes.iter().sum::<u64>() >= MAX_BYTES {
            return Err(std::io::Error::other(format!(
                "it is full, at {MAX_FILES} files or {} MiB",
                MAX_BYTES >> 20
            )));
        }
        // Ticks start over with each run of the server, and an earlier run's files are kept.
        let stem = |copy| format!("client-{}-tick-{}{}", desync.client_id, desync.tick, "+".repeat(copy));
        let path = |stem: &str, side| self.path.join(format!("{stem}.{side}.json"));
        let stem = (0..MAX_FILES).map(stem).find(|stem| !path(stem, "server").exists()).unwrap_or_default();
        let write = |side, dump: &StateDump<G::Entity>| {
            let text = serde_json::to_string_pretty(&ViewFile::new::<G>(desync.tick, dump))?;
            let path = path(&stem, side);
            private::create_file(&path)?.write_all((text + "\n").as_bytes()).map(|()| path)
        };
        let (server, client) = (write("server", &desync.expected)?, write("client", &desync.reported)?);
        Ok(format!("See: replay diff {} {}", server.display(), client.display()))
    }
}
