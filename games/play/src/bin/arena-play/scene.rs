//! What there is to draw, whether it comes from a server or a recording.

use std::collections::VecDeque;

use macroquad::math::{Vec2, vec2};
use tickmesh_arena::{Arena, Avatar, Entity, Event, Scoreboard, Team};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{EntityId, State, Vec3};

/// The most flashes at once, and lines in the list of kills. The oldest makes room.
const FLASHES: usize = 1_024;
const KILLS: usize = 5;

/// A point seen from above.
pub fn flat(point: Vec3) -> Vec2 {
    vec2(point.x.to_f64() as f32, point.y.to_f64() as f32)
}

/// What to call a player. Load-test bots have no name.
pub fn name_of(id: EntityId, name: &str) -> String {
    if name.is_empty() { format!("bot {:03x}", id.0 & 0xfff) } else { name.to_owned() }
}

/// Something that is shown for a moment.
#[derive(Clone, Copy)]
pub enum Flash {
    /// A bullet's path.
    Tracer { from: Vec2, to: Vec2, team: Team },
    /// A rocket's explosion.
    Blast(Vec2),
    /// An avatar has been hit.
    Wound { place: Vec2, team: Team, fatal: bool },
    /// A hitbox where the server had it, and where this client drew it when it shot.
    Rewound { server: Vec2, seen: Option<Vec2> },
    /// The player's shot has hit.
    Marker,
    /// The player has been hit.
    Pain,
}

impl Flash {
    pub fn seconds(&self) -> f64 {
        match self {
            Self::Tracer { .. } | Self::Marker => 0.3,
            Self::Blast(_) | Self::Wound { .. } | Self::Pain => 0.55,
            Self::Rewound { .. } => 2.5,
        }
    }
}

pub struct Kill {
    pub at: f64,
    /// The killer, then the victim.
    pub players: [(String, Team); 2],
}

#[derive(Default)]
pub struct Scene {
    pub rules: Option<Rules<Arena>>,
    /// The game's time in seconds, which the time scale applies to.
    pub now: f64,
    /// Whom the camera follows.
    pub me: Option<EntityId>,
    pub entities: Vec<(EntityId, Entity)>,
    pub flashes: VecDeque<(f64, Flash)>,
    pub kills: VecDeque<Kill>,
}

impl Scene {
    pub fn avatars(&self) -> impl Iterator<Item = (EntityId, &Avatar)> {
        self.entities
            .iter()
            .filter_map(|(id, it)| if let Entity::Avatar(it) = it { Some((*id, it)) } else { None })
    }

    pub fn avatar(&self, id: EntityId) -> Option<&Avatar> {
        self.avatars().find(|(other, _)| *other == id).map(|(_, avatar)| avatar)
    }

    pub fn my_avatar(&self) -> Option<&Avatar> {
        self.avatar(self.me?)
    }

    pub fn my_place(&self) -> Option<Vec3> {
        self.entities.iter().find(|(id, _)| Some(*id) == self.me)?.1.position()
    }

    pub fn scoreboard(&self) -> Option<&Scoreboard> {
        self.entities.iter().find_map(|(_, it)| if let Entity::Scoreboard(it) = it { Some(it) } else { None })
    }

    pub fn flash(&mut self, flash: Flash) {
        while self.flashes.len() >= FLASHES
            || self.flashes.front().is_some_and(|(at, it)| at + it.seconds() < self.now)
        {
            self.flashes.pop_front();
        }
        self.flashes.push_back((self.now, flash));
    }

    pub fn show(&mut self, event: &Event) {
        match *event {
            Event::Shot { shooter, end } => {
                let Some(&Avatar { position, team, .. }) = self.avatar(shooter) else { return };
                self.flash(Flash::Tracer { from: flat(position), to: flat(end), team });
            }
            Event::Blast { position } => self.flash(Flash::Blast(flat(position))),
            Event::Hit { attacker, victim, fatal } => self.show_hit(attacker, victim, fatal),
            Event::Rewound { position, .. } => {
                self.flash(Flash::Rewound { server: flat(position), seen: None })
            }
        }
    }

    fn show_hit(&mut self, attacker: EntityId, victim: EntityId, fatal: bool) {
        let Some(&Avatar { position, team, .. }) = self.avatar(victim) else { return };
        self.flash(Flash::Wound { place: flat(position), team, fatal });
        for (id, flash) in [(attacker, Flash::Marker), (victim, Flash::Pain)] {
            if self.me == Some(id) {
                self.flash(flash);
            }
        }
        let player = |id| self.avatar(id).map(|it| (name_of(id, &it.name), it.team));
        if let (Some(killer), Some(dead), true) = (player(attacker), player(victim), fatal) {
            self.kills.push_front(Kill { at: self.now, players: [killer, dead] });
            self.kills.truncate(KILLS);
        }
    }
}
