//! A recording, run again on one shard at the pace of the window, and checked against its hashes as it goes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tickmesh_arena::{Arena, Entity};
use tickmesh_play::error::{Cause, Error};
use tickmesh_replay::{Entry, Reader, TickEntry};
use tickmesh_sim::engine::{Action, IdMap, Mail, Payload, Residence, Rules, Shard};
use tickmesh_sim::{Data, EntityId, Fixed, Geometry, State, Tick};

const CAPACITY: usize = 256;

pub struct Playback {
    path: PathBuf,
    reader: Reader,
    shard: Shard<Arena>,
    /// The entities of the tick before, to blend from.
    earlier: IdMap<Entity>,
    checkpoints: Vec<Tick>,
    pub rules: Rules<Arena>,
    pub first: Tick,
    pub last: Tick,
    /// The moment shown, in ticks after `first`.
    pub position: f64,
    /// The game's messages and events since the caller last took them.
    pub messages: Vec<Payload<Arena>>,
}

impl Playback {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::index(path).map_err(|cause| Error::Recording { path: path.into(), cause })
    }

    /// Reads the whole file once, for its length and its checkpoints.
    fn index(path: &Path) -> Result<Self, Cause> {
        let mut reader = Reader::open(path)?;
        reader.header().check::<Arena>()?;
        let genesis = reader.header().genesis.clone();
        let rules = genesis.rules()?;
        let (mut checkpoints, mut last) = (Vec::new(), genesis.tick);
        for entry in &mut reader {
            match entry? {
                Entry::Tick(entry) => last = entry.tick,
                Entry::Checkpoint(checkpoint) => checkpoints.push(checkpoint.tick),
            }
        }
        let mut playback = Self {
            path: path.to_owned(),
            reader,
            shard: Shard::new(&rules, &genesis, true, CAPACITY),
            earlier: IdMap::default(),
            checkpoints,
            rules,
            first: genesis.tick,
            last,
            position: 0.0,
            messages: Vec::new(),
        };
        playback.restart(genesis.tick).map(|()| playback)
    }

    pub fn tick(&self) -> Tick {
        self.shard.tick()
    }

    /// Moves by `seconds`, which may be negative, as far as the recording goes.
    pub fn advance(&mut self, seconds: f64) -> Result<(), Error> {
        let length = self.last.since(self.first) as f64;
        self.position = (self.position + seconds * f64::from(self.rules.setup.tick_hz)).clamp(0.0, length);
        let goal = self.first + self.position.ceil() as u64;
        self.seek(goal).map_err(|cause| Error::Recording { path: self.path.clone(), cause })
    }

    fn seek(&mut self, goal: Tick) -> Result<(), Cause> {
        if goal < self.tick() {
            self.restart(goal)?;
        }
        while self.tick() < goal {
            if self.tick() + 1 == goal {
                self.earlier = self.shard.store().owned().map(|(_, it)| (it.id, it.state.clone())).collect();
            }
            if let Entry::Tick(entry) = self.next_entry()? {
                self.step(&entry).map_err(|why| format!("tick {} {why}", entry.tick))?;
            }
        }
        Ok(())
    }

    /// Every entity at the moment shown, in order of id.
    pub fn entities(&self) -> Vec<(EntityId, Entity)> {
        let back =
            Fixed::from_raw(((self.position.ceil() - self.position) * f64::from(Fixed::ONE.raw())) as i32);
        let between = |id, state: &Entity| {
            let earlier = self.earlier.get(&id)?;
            let walked = earlier.position()?.is_within(Geometry::TELEPORT, state.position()?);
            walked.then(|| state.blend(earlier, back))
        };
        let records = self.shard.store().owned().map(|(_, record)| record);
        let mut entities: Vec<_> = records
            .map(|it| (it.id, between(it.id, &it.state).unwrap_or_else(|| it.state.clone())))
            .collect();
        entities.sort_by_key(|(id, _)| *id);
        entities
    }

    fn next_entry(&mut self) -> Result<Entry, Cause> {
        Ok(self.reader.next().ok_or("it changed while it was being read")??)
    }

    /// Goes back to the last checkpoint that is not after `goal`, or to the start.
    fn restart(&mut self, goal: Tick) -> Result<(), Cause> {
        self.reader = Reader::open(&self.path)?;
        self.shard = Shard::new(&self.rules, &self.reader.header().genesis, true, CAPACITY);
        self.earlier.clear();
        let Some(start) = self.checkpoints.iter().copied().rfind(|&tick| tick <= goal) else { return Ok(()) };
        loop {
            if let Entry::Checkpoint(saved) = self.next_entry()?
                && saved.tick == start
            {
                let restored = self.shard.restore(start, saved.parts().iter().copied(), |_| Residence::Owned);
                return restored.map_err(|_| format!("the checkpoint of tick {start} is damaged").into());
            }
        }
    }

    /// A `Cluster` would run the tick too, but keeps the shots and the chat to itself.
    fn step(&mut self, entry: &TickEntry) -> Result<(), &'static str> {
        const MISFIT: &str = "holds a command that does not fit the world";
        let mut joins = BTreeSet::new();
        for command in entry.commands::<Arena>() {
            let command = command.map_err(|_| "holds a command that cannot be read")?;
            let is_known = self.shard.store().find(command.entity).is_some();
            if matches!(command.action, Action::Join(_)) && (is_known || !joins.insert(command.entity)) {
                return Err(MISFIT);
            }
            self.shard.command(command).map_err(|_| MISFIT)?;
        }
        self.shard.step();
        let (output, store) = self.shard.output();
        let mut mail = Vec::new();
        for envelope in output.effects.drain(..) {
            match store.find_owned(envelope.target) {
                Some(_) => mail.push(Mail::Direct(envelope)),
                None => output.notices.push(Mail::Broadcast(envelope)),
            }
        }
        mail.append(&mut output.notices);
        self.messages.extend(output.messages.drain(..).map(|message| message.content));
        output.outbox.clear();
        output.refusals.clear();
        output.departed.clear();
        output.strays.clear();
        mail.into_iter().for_each(|mail| self.shard.post(mail));
        self.shard.settle();
        if self.shard.hash() == entry.hash {
            Ok(())
        } else {
            Err("diverges: `tickmesh replay verify` says where")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_from_seven_workers_plays_to_its_end_and_back() {
        let path = std::env::temp_dir().join(format!("arena-play-{}.tmrec", std::process::id()));
        let words = "tickmesh simulate --players 40 --workers 7 --ticks 600 --checkpoint-every 2 --record";
        let status = tickmesh::run_with::<Arena>(words.split(' ').chain(path.to_str()));
        assert_eq!(status, std::process::ExitCode::SUCCESS);

        let mut playback = Playback::open(&path).unwrap();
        assert!(playback.checkpoints.len() >= 3);
        playback.advance(5.0).unwrap();
        let halfway = playback.entities();
        playback.advance(100.0).unwrap();
        assert!(
            playback.tick() == Tick(600) && playback.messages.len() > 100 && playback.entities() != halfway
        );
        playback.advance(-5.0).unwrap();
        assert_eq!(playback.entities(), halfway);
        playback.advance(-100.0).and_then(|()| playback.advance(5.0)).unwrap();
        assert_eq!(playback.entities(), halfway);

        std::fs::write(&path, b"not a recording").unwrap();
        assert!(playback.advance(-1.0).unwrap_err().to_string().starts_with(path.to_str().unwrap()));
        std::fs::remove_file(path).unwrap();
    }
}
