//! The static level: the ground's outline, its walls and where pickups lie.

use tickmesh_sim::{Aabb, Fixed, Geometry, Random, Ray, Vec3};

use crate::{Avatar, Workload};

/// The side of a block, in metres. Each holds one wall, so the blocks are the walls' spatial index.
const BLOCK: i32 = 16;
/// Walls keep this far from their block's edges, so an avatar can touch only the wall of its own block.
const LANE: i32 = 2;
const LEAST_BLOCKS_ACROSS: i32 = 4;
const WALL_HEIGHT: Fixed = Fixed::int(3);
/// Low enough to jump onto, and to shoot over in both directions.
const PLATFORM_HEIGHT: Fixed = Fixed::ratio(1, 2);
const CROWD_RADIUS: Fixed = Fixed::int(50);

/// The ground and what stands on it. It follows from the setup alone, so clients build the same one.
#[derive(Debug)]
pub struct Level {
    side: Fixed,
    is_round: bool,
    blocks_across: i32,
    /// One for each block, row by row.
    walls: Vec<Aabb>,
}

impl Level {
    pub(crate) fn new(workload: Workload, players: u32) -> Result<Self, String> {
        let open = |side, is_round| Self { side, is_round, blocks_across: 0, walls: Vec::new() };
        let side = field_side(players)
            .ok_or_else(|| format!("{players} players need a world wider than {} m", Geometry::MAX_SIDE))?;
        Ok(match workload {
            Workload::Arena => Self::walled(side, &mut Random::new(players.into())),
            Workload::Crowd => open(CROWD_RADIUS * 2, true),
            _ => open(side, false),
        })
    }

    fn walled(side: Fixed, random: &mut Random) -> Self {
        let across = ((side.floor() + BLOCK - 1) / BLOCK).max(LEAST_BLOCKS_ACROSS);
        let corner = |block: i32| Vec3::int(block % across * BLOCK, block / across * BLOCK, 0);
        let walls = (0..across * across).map(|block| random_wall(random).at(corner(block))).collect();
        Self { side: Fixed::int(across * BLOCK), is_round: false, blocks_across: across, walls }
    }

    /// The side of the world.
    pub fn side(&self) -> Fixed {
        self.side
    }

    /// Every wall and platform.
    pub fn walls(&self) -> &[Aabb] {
        &self.walls
    }

    /// The centre and radius of the ground, if it is a circle and not the whole square.
    pub fn circle(&self) -> Option<(Vec3, Fixed)> {
        self.is_round.then_some((Vec3::new(CROWD_RADIUS, CROWD_RADIUS, Fixed::ZERO), CROWD_RADIUS))
    }

    /// Whether `point` is over the ground.
    #[inline]
    pub fn contains(&self, point: Vec3) -> bool {
        match self.circle() {
            Some((centre, radius)) => centre.is_within(radius, Vec3 { z: Fixed::ZERO, ..point }),
            None => [point.x, point.y].iter().all(|axis| (Fixed::ZERO..=self.side).contains(axis)),
        }
    }

    /// The height that an avatar at `position` would stand at.
    #[inline]
    pub fn floor(&self, position: Vec3) -> Fixed {
        if self.walls.is_empty() {
            return Fixed::ZERO;
        }
        let wall = self.wall(self.line(position.x), self.line(position.y));
        let body = Avatar::HITBOX.at(Vec3 { z: Fixed::ZERO, ..position });
        if wall.overlaps(&body) { wall.max.z } else { Fixed::ZERO }
    }

    /// How far `ray` gets before a wall stops it, if one does.
    pub fn raycast(&self, ray: &Ray) -> Option<Fixed> {
        if self.walls.is_empty() {
            return None;
        }
        let Aabb { min, max } = ray.bounds();
        let row = |row| (self.line(min.x)..=self.line(max.x)).map(move |column| self.wall(column, row));
        (self.line(min.y)..=self.line(max.y)).flat_map(row).filter_map(|wall| wall.hit(ray)).min()
    }

    /// Any place on the open ground, each as likely as another.
    pub fn random_place(&self, random: &mut Random) -> Vec3 {
        // Over half of every level is open, so this ends soon.
        loop {
            let mut coordinate = || random.between(Fixed::ZERO, self.side);
            let place = Vec3::new(coordinate(), coordinate(), Fixed::ZERO);
            if self.contains(place) && self.floor(place) == Fixed::ZERO {
                return place;
            }
        }
    }

    /// Where pickups lie: at every other crossing of the lanes between blocks, in both directions.
    pub fn pickup_places(&self) -> impl Iterator<Item = Vec3> {
        let lanes = || (2..self.blocks_across).step_by(2).map(|line| line * BLOCK);
        lanes().flat_map(move |y| lanes().map(move |x| Vec3::int(x, y, 0)))
    }

    fn line(&self, coordinate: Fixed) -> i32 {
        (coordinate.floor() / BLOCK).clamp(0, self.blocks_across - 1)
    }

    fn wall(&self, column: i32, row: i32) -> &Aabb {
        &self.walls[(row * self.blocks_across + column) as usize]
    }
}

/// √(players × π × 100) m, at which a view of radius 100 m holds 100 players.
fn field_side(players: u32) -> Option<Fixed> {
    const HUNDRED_PI_Q32: u128 = 1_349_303_770_452;
    let raw = i32::try_from((u128::from(players.max(1)) * HUNDRED_PI_Q32).isqrt()).ok()?;
    Some(Fixed::from_raw(raw)).filter(|&side| side <= Geometry::MAX_SIDE)
}

/// A wall or a platform, inside the block at the origin.
fn random_wall(random: &mut Random) -> Aabb {
    let length = 4 + random.below(7) as i32;
    let (width, depth, height) = match random.below(3) {
        0 => (length, 1, WALL_HEIGHT),
        1 => (1, length, WALL_HEIGHT),
        _ => (4, 4, PLATFORM_HEIGHT),
    };
    let mut start = |size: i32| LANE + random.below((BLOCK - 2 * LANE - size + 1) as u32) as i32;
    let min = Vec3::int(start(width), start(depth), 0);
    Aabb { min, max: min + Vec3::new(Fixed::int(width), Fixed::int(depth), height) }
}
