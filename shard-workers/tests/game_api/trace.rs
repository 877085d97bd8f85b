//! Runs the probe on several clusters in step, and keeps what they agree on.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::{Action, Command, Genesis, Rewind, Role};
use tickmesh_sim::{EntityId, Fixed, Join, Random, Setup, Tick};

use crate::probe::{Entity, Input, Note, PLAYERS, Probe};

const SEEDS: u64 = 16;
const TICKS: usize = 240;
const WORKERS: [usize; 4] = [1, 2, 7, 16];
/// 250 ms at 60 Hz.
pub const MAX_REWIND_TICKS: usize = 15;

/// One tick: what went in, what was noted, and the world afterwards.
#[derive(Default)]
pub struct Frame {
    pub commands: Vec<Command<Probe>>,
    /// Each entity's, in the order written.
    pub notes: BTreeMap<EntityId, Vec<Note>>,
    pub entities: BTreeMap<EntityId, (Role, Entity)>,
    /// Who owns each entity on 16 workers.
    pub owners: BTreeMap<EntityId, usize>,
    pub clamped: u64,
}

/// One seed's run. `frames[t]` is tick t.
pub struct Trace {
    pub frames: Vec<Frame>,
    handoffs: [u64; WORKERS.len()],
    rebalances: [u64; WORKERS.len()],
    restores: u32,
}

impl Frame {
    pub fn all_notes(&self) -> impl Iterator<Item = (EntityId, &Note)> {
        self.notes.iter().flat_map(|(&id, notes)| notes.iter().map(move |note| (id, note)))
    }

    pub fn notes_of(&self, id: EntityId) -> &[Note] {
        self.notes.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn actions_of(&self, id: EntityId) -> impl Iterator<Item = &Action<Probe>> {
        self.commands.iter().filter(move |command| command.entity == id).map(|command| &command.action)
    }
}

/// Every run, made once for all tests.
pub fn traces() -> &'static [Trace] {
    static TRACES: LazyLock<Vec<Trace>> = LazyLock::new(|| (0..SEEDS).map(run).collect());
    &TRACES
}

/// Each tick of each run, after the one before it.
pub fn ticks() -> impl Iterator<Item = (&'static Frame, &'static Frame)> {
    traces().iter().flat_map(|trace| trace.frames.iter().zip(&trace.frames[1..]))
}

fn run(seed: u64) -> Trace {
    let setup = Setup::new("default", PLAYERS, 60);
    let genesis = Genesis { setup, seed, key: None, tick: Tick(0), max_rewind_ms: 250 };
    let rules = genesis.rules::<Probe>().unwrap();
    let mut steady = WORKERS.map(|workers| Cluster::new(&rules, &genesis, workers));
    let mut restored = Cluster::new(&rules, &genesis, 3);
    let (mut random, mut frames, mut restores) = (Random::new(!seed), vec![Frame::default()], 0);
    for tick in 1..=TICKS {
        let commands = commands(tick, &frames[tick - 1], &mut random);
        let mut outcomes = steady.iter_mut().chain([&mut restored]).map(|cluster| {
            let before = clamped(cluster);
            cluster.step(commands.clone()).unwrap();
            (cluster.shards().count(), (cluster.hash(), notes(cluster), clamped(cluster) - before))
        });
        let (_, expected) = outcomes.next().unwrap();
        for (workers, outcome) in outcomes {
            assert!(outcome == expected, "seed {seed} differs at tick {tick} on {workers} workers");
        }
        let (hash, notes, clamped) = expected;
        let records = steady[0].entities().into_iter();
        let entities = records.map(|record| (record.id, (record.role, record.state.clone()))).collect();
        frames.push(Frame { commands, notes, entities, owners: owners(&steady[3]), clamped });

        // Now and then in consecutive ticks, so that a restored world is saved before it has stepped twice.
        if random.one_in(if tick % 80 < 8 { 2 } else { 40 }) {
            let (parts, workers) = (restored.save(), 1 + random.below(16) as usize);
            let parts: Vec<_> = parts.iter().map(Vec::as_slice).collect();
            restored = Cluster::restore(&rules, &genesis, workers, restored.tick(), &parts).unwrap();
            assert_eq!(restored.hash(), hash, "seed {seed} restored at tick {tick} on {workers} workers");
            restores += 1;
        }
    }
    let handoffs = steady.each_ref().map(|cluster| cluster.counters().handoffs);
    Trace { frames, handoffs, rebalances: steady.map(|cluster| cluster.counters().rebalances), restores }
}

fn commands(tick: usize, world: &Frame, random: &mut Random) -> Vec<Command<Probe>> {
    let mut commands = Vec::new();
    for client_id in 1..=u64::from(PLAYERS) {
        let entity = EntityId(client_id);
        let mut push = |action| commands.push(Command { entity, action });
        if tick as u64 == client_id {
            push(Action::Join(Box::new(Join { client_id, user_data: [0; 256] })));
        }
        if !world.entities.contains_key(&entity) {
            continue;
        }
        // The log's order among kinds of command must not matter, so the last to be played come first.
        if random.one_in(600) {
            push(Action::Leave);
        }
        if !random.one_in(5) {
            let stride = random.angle().direction() * random.between(Fixed::ZERO, Fixed::int(3));
            let rewind = random.below(MAX_REWIND_TICKS as u32 * u32::from(Rewind::PER_TICK) + 1);
            push(Action::Input(Input { stride }, Rewind(rewind as u16)));
        }
        if random.one_in(20) {
            (0..3).for_each(|_| push(Action::Message(random.bits() as u8)));
        }
    }
    commands
}

fn notes(cluster: &Cluster<Probe>) -> BTreeMap<EntityId, Vec<Note>> {
    let mut notes = BTreeMap::<_, Vec<_>>::new();
    cluster.outbox().iter().for_each(|(id, note)| notes.entry(*id).or_default().push(note.clone()));
    notes
}

fn owners(cluster: &Cluster<Probe>) -> BTreeMap<EntityId, usize> {
    let mut owners = BTreeMap::new();
    for (worker, shard) in cluster.shards().enumerate() {
        for (_, record) in shard.store().owned() {
            assert_eq!(owners.insert(record.id, worker), None, "{} has two owners", record.id);
        }
    }
    owners
}

fn clamped(cluster: &Cluster<Probe>) -> u64 {
    cluster.shards().map(|shard| shard.counters().values_clamped).sum()
}

#[test]
fn worlds_agree_at_every_tick_through_handoffs_rebalancing_and_checkpoints() {
    for Trace { handoffs, rebalances, restores, .. } in traces() {
        assert!(handoffs[1..].iter().all(|&count| count > 200), "{handoffs:?}");
        assert!(rebalances[1..].iter().all(|&count| count >= 1), "{rebalances:?}");
        assert!(*restores >= 5);
    }
}

#[test]
fn a_cut_or_doubled_checkpoint_is_refused() {
    let setup = Setup::new("default", PLAYERS, 60);
    let genesis = Genesis { setup, seed: 1, key: None, tick: Tick(0), max_rewind_ms: 0 };
    let rules = genesis.rules::<Probe>().unwrap();
    let mut cluster = Cluster::new(&rules, &genesis, 1);
    (0..5).for_each(|_| cluster.step([]).unwrap());
    let part = cluster.save().remove(0);
    let restores = |parts: &[&[u8]]| Cluster::restore(&rules, &genesis, 2, Tick(5), parts).is_ok();
    assert!(restores(&[&part]) && !restores(&[&part, &part]));
    assert!((0..part.len()).step_by(97).all(|length| !restores(&[&part[..length]])));
}
