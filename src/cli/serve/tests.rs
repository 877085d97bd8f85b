//! A server whose game panics.

use clap::Parser;
use tickmesh_replay::{Ending, Entry, Reader};
use tickmesh_sim::{Context, Fixed, Game, Geometry, Join, Joined, Setup, State, Vec3};

use super::ServeArgs;

const FATAL_TICK: u64 = 20;

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Bomb {
    #[field(position)]
    position: Vec3,
}

/// Its one entity is as many metres along the diagonal as the world has players.
struct Fuse(i32);

impl Game for Fuse {
    const NAME: &'static str = "fuse";
    type Entity = Bomb;
    type Input = ();
    type Effect = ();
    type Message = ();
    type Event = ();
    type Outbox = ();
    type Bot = ();

    fn new(setup: &Setup) -> Result<Self, String> {
        Ok(Self(setup.players as i32))
    }

    fn geometry(&self) -> Geometry {
        Geometry { side: Fixed::int(512), view_radius: Fixed::int(10), reach: Fixed::int(10) }
    }

    fn populate(&self, context: &mut Context<Self>) {
        context.spawn(Bomb { position: Vec3::int(self.0, self.0, 0) });
    }

    fn join(&self, _: &Join, _: &mut Context<Self>) -> Joined<Bomb> {
        Joined::Refused("nobody plays this")
    }

    fn movement(&self, _: &mut Bomb, (): &()) {}

    fn step(&self, _: &mut Bomb, context: &mut Context<Self>) {
        assert!(context.tick().0 < FATAL_TICK, "the game has a fault");
    }
}

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    serve: ServeArgs,
}

#[test]
fn a_panic_on_any_worker_ends_the_server_with_the_fatal_tick_recorded_and_the_state_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let (key, recording) = (folder.path().join("key"), folder.path().join("recording"));
    crate::server::keys::make_key(&key).unwrap();
    for (workers, place, owner) in [(1, 10, 0), (4, 10, 0), (4, 500, 3)] {
        let state = folder.path().join(format!("state-{workers}-{place}"));
        let line = format!(
            "serve --listen 127.0.0.1:0 --duration 60 --workers {workers} --players {place} --key-file {} --record {} --state-dir {}",
            key.display(),
            recording.display(),
            state.display()
        );
        let failure = Flags::parse_from(line.split(' ')).serve.run::<Fuse>(None).unwrap_err();
        assert!(failure.to_string().starts_with(&format!("worker {owner} panicked")), "{failure}");
        let mut reader = Reader::open(&recording).unwrap();
        let ticks = reader.by_ref().filter(|entry| matches!(entry, Ok(Entry::Tick(_)))).count() as u64;
        assert_eq!((ticks, reader.ending()), (FATAL_TICK, Some(Ending::Whole)));
        assert_eq!(crate::read_state::<Fuse>(&state).unwrap().unwrap().tick().0, FATAL_TICK - 1);
    }
}
