//! Which changes to a game lock its clients out.

use tickmesh_sim::engine::hello_hash;
use tickmesh_sim::{Context, Game, Geometry, Join, Joined, Setup, State, Vec3};

/// The hellos of a build, for the shared world and for a room.
macro_rules! hellos {
    ($version:literal, $effect:ty, $($fields:tt)*) => {{
        #[derive(Clone, Debug, Default, PartialEq, State)]
        struct Walker {
            #[field(position)]
            position: Vec3,
            $($fields)*
        }

        struct Walk;

        impl Game for Walk {
            const NAME: &'static str = "walk";
            const VERSION: u32 = $version;
            type Entity = Walker;
            type Input = ();
            type Effect = $effect;
            type Message = ();
            type Event = ();
            type Outbox = ();
            type Bot = ();

            fn new(_: &Setup) -> Result<Self, String> {
                Ok(Self)
            }

            fn geometry(&self) -> Geometry {
                unreachable!("the game is not run")
            }

            fn join(&self, _: &Join, _: &mut Context<Self>) -> Joined<Walker> {
                unreachable!("the game is not run")
            }
        }

        [false, true].map(hello_hash::<Walk>)
    }};
}

#[test]
fn only_a_change_that_clients_see_locks_them_out() {
    let first = hellos!(1, u8,);
    let admits = |other: [u64; 2]| [0, 1].map(|mode| other[mode] == first[mode]);
    assert_eq!(admits(hellos!(1, u8,)), [true, true]);
    assert_eq!(admits(hellos!(1, u16,)), [true, false]);
    assert_eq!(admits(hellos!(1, u8, #[field(unsent)] secret: u8)), [true, false]);
    assert_eq!(admits(hellos!(1, u8, health: u8)), [false, false]);
    assert_eq!(admits(hellos!(1, u8, #[field(tier = 1)] gold: u8)), [false, false]);
    assert_eq!(admits(hellos!(2, u8,)), [false, false]);
}
