//! Fighters on a narrow stage walk, jump, block and punch. A knockout scores a round. Made for rollback.

use tickmesh_sim::*;

const STAGE: Fixed = Fixed::int(12);
const ARM: Fixed = Fixed::ratio(3, 2);
const FULL_HEALTH: u8 = 100;

/// A player's avatar.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Fighter {
    /// Where it is: x along the stage, and z above it.
    #[field(position)]
    pub position: Vec3,
    /// Metres a second upwards.
    pub rise: Fixed,
    /// What it can still take.
    pub health: u8,
    /// Whether its guard is up.
    pub blocking: bool,
    /// When its last punch lands, or landed.
    pub punch_lands: Tick,
    /// Rounds won.
    pub rounds: u16,
}

/// The buttons that are down in one tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
pub struct Buttons {
    /// Left, neither or right.
    #[field(range = -1..=1)]
    pub walk: i8,
    /// Jumps, from the ground.
    pub jump: bool,
    /// Starts a punch, once the last is over.
    pub punch: bool,
    /// Takes less harm, and neither walks nor punches.
    pub block: bool,
}

/// What one fighter does to another.
#[derive(Clone, Debug, PartialEq, Data)]
pub enum Effect {
    /// A punch that has connected.
    Blow,
    /// The round is yours.
    Yield,
}

/// What a client plays a sound for.
#[derive(Clone, Copy, Debug, PartialEq, Data)]
pub enum Event {
    /// This fighter starts a punch.
    Swing(EntityId),
    /// This fighter is hit.
    Hit(EntityId),
    /// This fighter is knocked out.
    Knockout(EntityId),
}

/// The game.
#[derive(Debug)]
pub struct Duel(Setup);

impl Game for Duel {
    const NAME: &'static str = "duel";
    const BOTS_SEE: bool = true;

    type Entity = Fighter;
    type Input = Buttons;
    type Effect = Effect;
    type Message = ();
    type Event = Event;
    type Outbox = ();
    type Bot = Buttons;

    fn new(setup: &Setup) -> Result<Self, String> {
        Ok(Self(setup.clone()))
    }

    fn geometry(&self) -> Geometry {
        Geometry { side: STAGE, view_radius: STAGE * 4, reach: ARM }
    }

    fn join(&self, join: &Join, _: &mut Context<Self>) -> Joined<Fighter> {
        let position = Vec3::int(if join.seat().unwrap_or(0).is_multiple_of(2) { 4 } else { 8 }, 0, 0);
        Joined::Player(Fighter { position, health: FULL_HEALTH, ..Fighter::default() })
    }

    fn movement(&self, me: &mut Fighter, input: &Buttons) {
        let is_grounded = me.position.z == Fixed::ZERO;
        me.blocking = input.block && is_grounded;
        me.rise = match (is_grounded, input.jump) {
            (true, true) => Fixed::int(7),
            (true, false) => Fixed::ZERO,
            (false, _) => me.rise - self.0.per_tick(Fixed::int(20)),
        };
        let speed = Fixed::int(if me.blocking { 0 } else { 4 * i32::from(input.walk) });
        me.position.x = (me.position.x + self.0.per_tick(speed)).clamp(Fixed::ZERO, STAGE);
        me.position.z = (me.position.z + self.0.per_tick(me.rise)).max(Fixed::ZERO);
    }

    fn step(&self, me: &mut Fighter, context: &mut Context<Self>) {
        let (now, ticks) = (context.tick(), |milliseconds| u64::from(self.0.ticks(milliseconds)));
        if now == me.punch_lands {
            if let Some((rival, _)) = context.nearby(ARM).next() {
                context.effect(rival, Effect::Blow);
            }
        } else if context.input().is_some_and(|input| input.punch)
            && !me.blocking
            && now > me.punch_lands + ticks(200)
        {
            me.punch_lands = now + ticks(80);
            context.event(Audience::All, Event::Swing(context.id()));
        }
    }

    fn effect(&self, me: &mut Fighter, source: EntityId, effect: &Effect, context: &mut Context<Self>) {
        if *effect == Effect::Yield {
            me.rounds = me.rounds.saturating_add(1);
            return;
        }
        me.health = me.health.saturating_sub(if me.blocking { 2 } else { 15 });
        context.event(Audience::All, Event::Hit(context.id()));
        if me.health == 0 {
            me.health = FULL_HEALTH;
            context.effect(source, Effect::Yield);
            context.event(Audience::All, Event::Knockout(context.id()));
        }
    }

    /// Holds its buttons for a tenth of a second or so, and mostly closes in.
    fn bot(&self, held: &mut Buttons, sight: &mut Sight<Self>) -> Buttons {
        let random = &mut *sight.random;
        if random.one_in(self.0.ticks(100)) {
            let rival = sight.others.first().filter(|_| !random.one_in(4));
            let toward = rival.map(|(_, rival)| rival.position.x.cmp(&sight.me.position.x) as i8);
            let walk = toward.unwrap_or_else(|| random.below(3) as i8 - 1);
            *held =
                Buttons { walk, jump: random.one_in(10), punch: random.one_in(2), block: random.one_in(5) };
        }
        *held
    }
}
