//! A model of how people move in a first-person shooter, for the `people` workload.
//!
//! Keys are pressed and released at random, and the view turns in short strokes of the mouse. The constants are
//! fitted to recorded play: see `docs/load-testing.md`. They are times, so the model holds at any tick rate.

use tickmesh_sim::{Angle, Fixed, Random, Setup};

use crate::Input;

// Each is the mean time until the next change, in milliseconds.
const WALK_FORWARD_MS: u32 = 550;
const WALK_BACK_MS: u32 = 250;
const WALK_PAUSE_MS: u32 = 330;
const STRAFE_MS: u32 = 320;
const STRAFE_PAUSE_WALKING_MS: u32 = 450;
const STRAFE_PAUSE_STANDING_MS: u32 = 900;
const TURN_PAUSE_MS: u32 = 205;

const SHORTEST_TURN_MS: i32 = 30;
const LONGEST_TURN_MS: i32 = 450;
const SLOWEST_DEGREES_PER_S: i32 = 35;
/// A longer turn may also be faster: by this many degrees a second for each of its milliseconds.
const SPEED_PER_MS: Fixed = Fixed::ratio(3, 2);

/// What a person's hands are doing.
#[derive(Clone, Debug)]
pub(crate) struct Person {
    input: Input,
    turn: Option<Turn>,
}

impl Person {
    pub fn new(random: &mut Random) -> Self {
        Self { input: Input { heading: random.angle(), ..Input::default() }, turn: None }
    }

    /// The next tick's input.
    pub fn play(&mut self, setup: &Setup, random: &mut Random) -> Input {
        let Input { heading, walk, strafe, .. } = &mut self.input;
        let has_passed =
            |mean_ms: u32, random: &mut Random| random.below(mean_ms * u32::from(setup.tick_hz)) < 1_000;

        let walk_ms = match *walk {
            0 => WALK_PAUSE_MS,
            1 => WALK_FORWARD_MS,
            _ => WALK_BACK_MS,
        };
        if has_passed(walk_ms, random) {
            *walk = toggled(*walk, random.one_in(3));
        }
        let strafe_ms = match (*strafe, *walk) {
            (0, 0) => STRAFE_PAUSE_STANDING_MS,
            (0, _) => STRAFE_PAUSE_WALKING_MS,
            _ => STRAFE_MS,
        };
        if has_passed(strafe_ms, random) {
            *strafe = toggled(*strafe, random.one_in(2));
        }

        if self.turn.is_none() && has_passed(TURN_PAUSE_MS, random) {
            self.turn = Some(Turn::new(*heading, setup, random));
        }
        if let Some(turn) = &mut self.turn {
            *heading = turn.advance();
        }
        self.turn.take_if(|turn| turn.elapsed == turn.ticks);
        self.input
    }
}

/// Releases the key that is held on an axis, or else presses one.
fn toggled(axis: i8, is_negative: bool) -> i8 {
    match (axis, is_negative) {
        (0, true) => -1,
        (0, false) => 1,
        _ => 0,
    }
}

/// One stroke of the mouse.
#[derive(Clone, Debug)]
struct Turn {
    from: Angle,
    /// Signed, and it may be more than half a circle.
    degrees: Fixed,
    ticks: i32,
    elapsed: i32,
}

impl Turn {
    /// Most turns are small corrections. A few are long and fast.
    fn new(from: Angle, setup: &Setup, random: &mut Random) -> Self {
        let [length, speed] = [(); 2].map(|()| random.between(Fixed::ZERO, Fixed::ONE));
        let extra_ms = length * length * length * length * (LONGEST_TURN_MS - SHORTEST_TURN_MS);
        let ms = SHORTEST_TURN_MS + extra_ms.floor();
        let degrees_per_s = Fixed::int(SLOWEST_DEGREES_PER_S) + SPEED_PER_MS * speed * speed * ms;
        let ticks = setup.ticks(ms as u32) as i32;
        let degrees = setup.per_tick(degrees_per_s) * ticks;
        Self { from, degrees: if random.one_in(2) { -degrees } else { degrees }, ticks, elapsed: 0 }
    }

    /// The heading after one more tick. A hand speeds up and slows down, so the turn follows a smoothstep.
    fn advance(&mut self) -> Angle {
        self.elapsed += 1;
        let time = Fixed::ratio(self.elapsed, self.ticks);
        let turned = self.degrees * (time * time * (Fixed::int(3) - time * 2));
        self.from + Angle::from_raw((turned / 360).raw() as u16)
    }
}
