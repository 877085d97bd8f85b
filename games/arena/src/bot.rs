//! The load-test player. It knows only where its own avatar was a round trip ago.

use tickmesh_sim::{Angle, Fixed, Random, Sight, State, Vec3};

use crate::person::Person;
use crate::{Arena, ChatText, Fire, Input, Message, Workload};

/// How long before an edge a bot turns back, in seconds: more than a slow round trip with its buffers.
const FORESIGHT: Fixed = Fixed::ratio(3, 10);
const SWERVE: Angle = Angle::degrees(10);
const CORNER_AFTER_MS: u32 = 5_000;
const LINES: [&str; 4] = ["Good game", "Cover me", "Behind the wall!", "Need health"];

/// What a bot remembers.
#[derive(Clone, Debug, Default)]
pub struct Bot {
    ticks: u32,
    heading: Angle,
    plan: Plan,
    person: Option<Person>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Plan {
    #[default]
    Roam,
    RunTo(Vec3),
    RoamCorner,
}

impl Bot {
    pub(crate) fn play(&mut self, arena: &Arena, sight: &mut Sight<Arena>) -> Input {
        if matches!(arena.workload, Workload::People | Workload::Teleport) {
            return self
                .person
                .get_or_insert_with(|| Person::new(sight.random))
                .play(&arena.setup, sight.random);
        }
        let hz = u32::from(arena.setup.tick_hz);
        self.steer(arena, sight.me.position().unwrap_or_default(), sight.random);
        let mut input = Input { heading: self.heading, walk: 1, ..Input::default() };
        if arena.workload.has_combat() && sight.random.one_in(hz) {
            input.fire = if sight.random.one_in(4) { Fire::Rocket } else { Fire::Rifle };
        }
        if arena.workload == Workload::Arena {
            input.jump = sight.random.one_in(3 * hz);
            // Everyone hears a line, so the whole world says about one a second, however many play.
            if sight.random.one_in(hz * arena.setup.players.max(20)) {
                let line = LINES[sight.random.below(LINES.len() as u32) as usize];
                let text = ChatText::from(line).unwrap_or_default();
                sight.messages.push(Message::Say { team_only: sight.random.one_in(2), text });
            }
        }
        input
    }

    fn steer(&mut self, arena: &Arena, position: Vec3, random: &mut Random) {
        if self.ticks == 0 || random.one_in(arena.setup.tick_hz.into()) {
            self.heading = random.angle();
        }
        self.ticks = self.ticks.saturating_add(1);
        if arena.workload == Workload::Swerve {
            self.heading += Angle::from_raw(random.below(2 * u32::from(SWERVE.raw()) + 1) as u16) - SWERVE;
        }
        let (side, margin) = (arena.level.side(), arena.workload.speed() * FORESIGHT);
        if arena.workload == Workload::Corner && self.ticks == arena.setup.ticks(CORNER_AFTER_MS) {
            let mut coordinate = || random.between(Fixed::ZERO, side / 3);
            self.plan = Plan::RunTo(Vec3::new(coordinate(), coordinate(), Fixed::ZERO));
        }
        match (self.plan, arena.level.circle()) {
            (Plan::RunTo(goal), _) if position.is_within(margin, goal) => self.plan = Plan::RoamCorner,
            (Plan::RunTo(goal), _) => self.heading = Angle::toward(goal.x - position.x, goal.y - position.y),
            (Plan::RoamCorner, _) => self.bounce_in_square(position, side / 3, margin),
            (Plan::Roam, None) => self.bounce_in_square(position, side, margin),
            (Plan::Roam, Some((centre, radius))) => self.bounce_in_circle(position - centre, radius - margin),
        }
    }

    /// Turns back as light does from a mirror, which keeps the density uniform.
    fn bounce_in_square(&mut self, position: Vec3, side: Fixed, margin: Fixed) {
        let margin = margin.min(side / 3);
        let is_leaving =
            |at: Fixed, going: Fixed| if going < Fixed::ZERO { at < margin } else { at > side - margin };
        let direction = self.heading.direction();
        if is_leaving(position.x, direction.x) {
            self.heading = Angle::degrees(180) - self.heading;
        }
        if is_leaving(position.y, direction.y) {
            self.heading = -self.heading;
        }
    }

    fn bounce_in_circle(&mut self, offset: Vec3, radius: Fixed) {
        if !Vec3::ZERO.is_within(radius, offset) && offset.dot(self.heading.direction()) > Fixed::ZERO {
            let outward = Angle::toward(offset.x, offset.y);
            self.heading = outward + outward + Angle::degrees(180) - self.heading;
        }
    }
}
