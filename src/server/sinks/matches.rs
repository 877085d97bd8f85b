//! The control plane's part in rooms: recordings, and the files of a desync.
//!
//! A worker reports a journalled room's turns, and they are run again here, straight through. That gives a recording
//! its commands, hashes and checkpoints, and costs the worker nothing but a copy of the inputs.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tickmesh_bits::BitBuffer;
use tickmesh_replay::Recorder;
use tickmesh_rooms::{Arrival, Turn, World};
use tickmesh_shard_workers::{RoomDesync, RoomEvent, StateDump};
use tickmesh_sim::engine::{Genesis, Rules};
use tickmesh_sim::{Game, Tick};

use crate::{Failure, cli};

/// Clients can cause desyncs at will, so only this many in one run are logged and saved.
const MAX_DESYNCS: u64 = 100;

/// Tells when running the recorded rooms takes so much of the control thread that the workers would soon wait for it.
#[derive(Default)]
struct Load {
    /// The time spent on turns, beyond four times the time between them.
    excess: Duration,
}

impl Load {
    /// Takes a turn that took `busy`, after a pause of `idle`. Returns whether to record fewer rooms.
    fn is_too_high(&mut self, idle: Duration, busy: Duration) -> bool {
        // One long stall is no overload.
        self.excess = self.excess.saturating_sub(4 * idle) + busy.min(Duration::from_millis(100));
        let is_too_high = self.excess > Duration::from_millis(500);
        self.excess = if is_too_high { Duration::ZERO } else { self.excess };
        is_too_high
    }
}

/// Which recordings a node writes, and where the rooms' desyncs go.
#[derive(Default)]
pub(crate) struct RecordOptions {
    /// The world's recording, or the first room's. Those of other rooms are named after it.
    pub record: Option<PathBuf>,
    /// The most rooms that are recorded at once.
    pub record_rooms: usize,
    pub checkpoint_ticks: u64,
    pub desync_dir: PathBuf,
    /// Whether time is virtual. A recorder may then be waited for, and [`Matches::hashes`] is kept.
    pub is_simulated: bool,
}

struct Followed<G: Game> {
    world: World<G>,
    arrivals: VecDeque<Arrival>,
    recorder: Option<Recorder>,
}

pub(crate) struct Matches<G: Game> {
    /// Each room, tick, hash and population since a simulation last took them.
    pub hashes: Vec<(u64, Tick, u64, usize)>,
    /// The sum of the last hashes of all rooms that were run here, if any were.
    pub hash: Option<u64>,
    /// Rooms recorded so far.
    pub recorded: u64,
    rules: Rules<G>,
    options: RecordOptions,
    followed: BTreeMap<u64, Followed<G>>,
    recording: usize,
    load: Load,
    last_turn_ended: Instant,
    commands: BitBuffer,
    desyncs: u64,
    saved_desyncs: u64,
    failure: Option<Failure>,
}

impl<G: Game> Matches<G> {
    /// Tries the recording's path at once, so that a wrong one fails before anyone plays.
    pub fn new(rules: &Rules<G>, genesis: &Genesis, options: RecordOptions) -> Result<Self, Failure> {
        if let Some(path) = &options.record {
            // Left unfinished, it would be set aside as a crash.
            create::<G>(path, genesis)?.finish().map_err(|error| unwritable(path, error))?;
        }
        Ok(Self {
            hashes: Vec::new(),
            hash: None,
            recorded: 0,
            rules: rules.clone(),
            options,
            followed: BTreeMap::new(),
            recording: 0,
            load: Load::default(),
            last_turn_ended: Instant::now(),
            commands: BitBuffer::default(),
            desyncs: 0,
            saved_desyncs: 0,
            failure: None,
        })
    }

    pub fn take(&mut self, event: RoomEvent<G>) {
        match event {
            RoomEvent::Opened(room, genesis) => self.open(room, &genesis),
            RoomEvent::Arrival(room, arrival) => {
                if let Some(followed) = self.followed.get_mut(&room) {
                    followed.arrivals.push_back(*arrival);
                }
            }
            RoomEvent::Turn(room, roll, inputs) => {
                let began = Instant::now();
                self.step(room, &Turn { roll, inputs: &inputs });
                let idle = began - std::mem::replace(&mut self.last_turn_ended, Instant::now());
                if self.load.is_too_high(idle, self.last_turn_ended - began) && !self.options.is_simulated {
                    self.record_fewer();
                }
            }
            RoomEvent::Closed(room) => self.close(room),
            RoomEvent::Desync(room, desync) => self.log_desync(room, &desync),
            RoomEvent::Evidence(room, dumps) => self.save_desync(room, &dumps),
        }
    }

    fn open(&mut self, room: u64, genesis: &Genesis) {
        let first = self.options.record.as_ref().filter(|_| self.recording < self.options.record_rooms);
        let path = first.map(|first| {
            // A room's number may be used again, so a count tells its matches apart.
            let name = format!("{}-room-{room}.tmrec", self.recorded + 1);
            if self.recorded == 0 { first.clone() } else { first.with_extension(name) }
        });
        let recorder = path.and_then(|path| create::<G>(&path, genesis).map_err(|it| self.fail(it)).ok());
        self.recorded += u64::from(recorder.is_some());
        self.recording += usize::from(recorder.is_some());
        if recorder.is_some() || self.options.is_simulated {
            let recorder = if self.options.is_simulated { recorder.map(Recorder::patient) } else { recorder };
            let world = World::new(&self.rules, genesis);
            self.followed.insert(room, Followed { world, arrivals: VecDeque::new(), recorder });
        }
    }

    fn step(&mut self, room: u64, turn: &Turn<G::Input>) {
        let Some(Followed { world, arrivals, recorder }) = self.followed.get_mut(&room) else { return };
        let before = world.hash();
        self.commands.clear();
        world.step(turn, arrivals, recorder.as_ref().map(|_| &mut self.commands));
        let (tick, hash) = (world.tick(), world.hash());
        self.hash = Some(self.hash.unwrap_or(0).wrapping_sub(before).wrapping_add(hash));
        self.hashes.extend(self.options.is_simulated.then(|| (room, tick, hash, world.population())));
        let Some(recorder) = recorder else { return };
        if let Some(notice) = recorder.poll_notice() {
            log!("warning: {notice}");
        }
        recorder.record_tick(tick, hash, [self.commands.bytes()].into_iter());
        if tick.0.is_multiple_of(self.options.checkpoint_ticks) {
            recorder.record_checkpoint(tick, World::<G>::checkpoint_in(&world.save()).into_iter());
        }
    }

    /// Ends half of the recordings, since no game may wait for one.
    fn record_fewer(&mut self) {
        self.options.record_rooms = self.recording / 2;
        let rooms: Vec<_> = self.followed.keys().skip(self.options.record_rooms).copied().collect();
        for room in rooms {
            self.close(room);
            let problem =
                format!("room {room} is recorded only up to now, for want of CPU: lower --record-rooms");
            log!("error: {problem}");
            self.failure.get_or_insert(Failure::new(problem));
        }
    }

    fn close(&mut self, room: u64) {
        let Some(recorder) = self.followed.remove(&room).and_then(|followed| followed.recorder) else {
            return;
        };
        self.recording -= 1;
        if let Err(error) = recorder.finish() {
            self.fail(failure!("room {room}: {error}"));
        }
    }

    fn log_desync(&mut self, room: u64, RoomDesync { tick, client_ids, is_decided }: &RoomDesync) {
        self.desyncs += 1;
        let clients = client_ids.iter().map(|id| format!("client {id}")).collect::<Vec<_>>().join(" and ");
        let outcome = if *is_decided {
            "went wrong"
        } else {
            "disagree, with no referee or majority to say who is right, so the match ends"
        };
        if self.desyncs <= MAX_DESYNCS {
            let last = if self.desyncs == MAX_DESYNCS { "; later ones are only counted" } else { "" };
            log!("desync in room {room} at tick {tick}: {clients} {outcome}{last}");
        }
    }

    /// Each world becomes a recording that starts from it, and has no ticks.
    fn save_desync(&mut self, room: u64, dumps: &[StateDump; 2]) {
        self.saved_desyncs += 1;
        if self.saved_desyncs > MAX_DESYNCS {
            return;
        }
        let folder = &self.options.desync_dir;
        let save = |StateDump { client_id, genesis, state }: &StateDump| {
            let owner = client_id.map_or("referee".to_owned(), |id| format!("client-{id}"));
            let path = folder.join(format!("room-{room}-tick-{}-{owner}.tmrec", genesis.tick));
            std::fs::create_dir_all(folder)
                .map_err(|error| failure!("cannot make {}: {error}", folder.display()))?;
            let mut recorder = create::<G>(&path, genesis)?;
            let part = World::<G>::checkpoint_in(state).unwrap_or(&[]);
            recorder.record_checkpoint(genesis.tick, [part].into_iter());
            recorder.finish().map(|_| path.display().to_string()).map_err(Failure::new)
        };
        match dumps.iter().map(save).collect::<Result<Vec<_>, _>>() {
            Ok(paths) => {
                log!("compare the worlds of room {room}: replay diff {}", paths.join(" "))
            }
            Err(failure) => {
                log!("error: the desync of room {room} was not saved: {failure}")
            }
        }
    }

    fn fail(&mut self, failure: Failure) {
        if self.failure.is_none() {
            log!("error: a recording has failed, and the games go on: {failure}");
            self.failure = Some(failure);
        }
    }

    /// Ends the recordings, of the `opened` rooms of the run.
    pub fn finish(&mut self, opened: u64) -> Result<(), Failure> {
        while let Some(&room) = self.followed.keys().next() {
            self.close(room);
        }
        if self.options.record.is_some() {
            let advice = if self.recorded < opened { "; --record-rooms sets how many at once" } else { "" };
            log!("recorded {} of {opened} rooms{advice}", self.recorded);
        }
        self.failure.take().map_or(Ok(()), Err)
    }
}

fn create<G: Game>(path: &Path, genesis: &Genesis) -> Result<Recorder, Failure> {
    let recorder = Recorder::create::<G>(path, genesis, cli::version()).map_err(|it| unwritable(path, it))?;
    if let Some(earlier) = recorder.set_aside() {
        log!("the earlier recording is kept as {}", earlier.display());
    }
    Ok(recorder)
}

fn unwritable(path: &Path, error: impl std::fmt::Display) -> Failure {
    failure!("cannot record to {}: {error}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recordings_give_way_within_a_second_of_filling_the_control_thread_and_not_for_one_stall() {
        let ms = Duration::from_millis;
        let mut load = Load::default();
        assert!(!load.is_too_high(ms(0), ms(5_000)));
        assert!((0..10_000).all(|_| !load.is_too_high(ms(3), ms(7))));
        assert!((0..100).any(|_| load.is_too_high(ms(0), ms(10))));
    }
}
