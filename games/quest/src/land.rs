//! The levels: a grid of villages in layer zero, and a dungeon in every other layer.

use std::path::PathBuf;
use std::sync::Arc;

use tickmesh_level::{Level, Mesh, NavMesh};
use tickmesh_sim::{Capsule, Collider, Content, Fixed, Hit, List, Random, Ray, Setup, Vec3};

use crate::movement::BODY;

/// The side of a village, in metres.
pub const VILLAGE: i32 = 128;
/// Where each village has its doors.
pub const DOORS: [Vec3; 2] = [door(25, 20), door(95, 30)];
/// The western stop of its platform.
pub const PLATFORM: Vec3 = Vec3::int(116, 64, 0);
/// Where its cart starts, on a road that runs east and west.
pub const CART: Vec3 = Vec3::int(100, 100, 0);
/// Its tree.
pub const TREE: Vec3 = Vec3::int(80, 84, 0);

const fn door(x: i32, y: i32) -> Vec3 {
    Vec3::new(Fixed::int(x), Fixed::ratio(4 * y + 1, 4), Fixed::ZERO)
}

/// One level file, in a village's own coordinates.
pub struct Area {
    /// Its triangles.
    pub mesh: Mesh,
    paths: NavMesh,
}

impl Area {
    /// Loads the file that the setting `key` names, or else the `built_in` one.
    fn load(setup: &Setup, key: &str, built_in: &[u8]) -> Result<Self, String> {
        let mesh = match setup.get::<PathBuf>(key)? {
            Some(path) => Mesh::load(path).map_err(|error| error.to_string())?,
            None => Mesh::from_obj(built_in).map_err(|error| error.to_string())?,
        };
        let mesh = mesh.translated(-Vec3 { z: Fixed::ZERO, ..mesh.bounds().min });
        let far = mesh.bounds().max;
        if far.x.max(far.y) > Fixed::int(VILLAGE) {
            return Err(format!("the {key} is {} m by {} m, and may be {VILLAGE} m across", far.x, far.y));
        }
        let paths = NavMesh::bake(&mesh, &BODY).map_err(|error| format!("the {key}: {error}"))?;
        Ok(Self { mesh, paths })
    }
}

/// The dungeon at one village's place. Parties use different places, so that their dungeons are on different workers.
struct PlacedLevel(Arc<Level>, Vec3);

impl Collider for PlacedLevel {
    fn cast(&self, ray: &Ray, capsule: Capsule) -> Option<Hit> {
        let hit = self.0.cast(&Ray { origin: ray.origin - self.1, ..*ray }, capsule)?;
        Some(Hit::on_level(hit.distance, hit.point + self.1, hit.normal))
    }

    fn contact(&self, centre: Vec3, capsule: Capsule) -> Option<Hit> {
        let hit = self.0.contact(centre - self.1, capsule)?;
        Some(Hit::on_level(hit.distance, hit.point + self.1, hit.normal))
    }
}

/// All geometry that never changes.
pub struct Land {
    /// Villages along each side of the world.
    pub across: i32,
    village: Area,
    dungeon: Area,
    villages: Level,
    dungeons: Vec<PlacedLevel>,
}

impl Land {
    pub(crate) fn load(setup: &Setup) -> Result<Self, String> {
        let village = Area::load(setup, "village", include_bytes!("../levels/village.obj"))?;
        let dungeon = Area::load(setup, "dungeon", include_bytes!("../levels/dungeon.obj"))?;
        // About four players to a village.
        let across = ((setup.players / 4).isqrt() as i32 + 1).clamp(2, 32);
        let (mut villages, level) = (Mesh::default(), Arc::new(Level::new(&dungeon.mesh)));
        let corners =
            || (0..across * across).map(|it| Vec3::int(it % across, it / across, 0) * Fixed::int(VILLAGE));
        corners().for_each(|corner| villages.extend(&village.mesh.translated(corner)));
        let dungeons = corners().map(|corner| PlacedLevel(Arc::clone(&level), corner)).collect();
        Ok(Self { across, village, dungeon, villages: Level::new(&villages), dungeons })
    }

    pub(crate) fn content(&self) -> Vec<Content> {
        vec![
            Content::new("village", self.village.mesh.hash()),
            Content::new("dungeon", self.dungeon.mesh.hash()),
        ]
    }

    pub(crate) fn level(&self, layer: u32) -> &dyn Collider {
        if layer == 0 { &self.villages } else { &self.dungeons[layer as usize % self.dungeons.len()] }
    }

    /// The south-western corner of each village.
    pub fn corners(&self) -> impl Iterator<Item = Vec3> {
        self.dungeons.iter().map(|dungeon| dungeon.1)
    }

    /// The area that holds `position` in `layer`, and its corner.
    pub fn area(&self, layer: u32, position: Vec3) -> (&Area, Vec3) {
        if layer != 0 {
            return (&self.dungeon, self.dungeons[layer as usize % self.dungeons.len()].1);
        }
        let [x, y] =
            [position.x, position.y].map(|axis| (axis.floor() / VILLAGE).clamp(0, self.across - 1) * VILLAGE);
        (&self.village, Vec3::int(x, y, 0))
    }

    /// A walkable point of `layer`.
    pub(crate) fn random_point(&self, layer: u32, random: &mut Random) -> Vec3 {
        let (area, corner) =
            self.area(layer, self.dungeons[random.below(self.dungeons.len() as u32) as usize].1);
        corner + area.paths.random_point(random)
    }

    /// The first corners of the way from `from` to `to`, within one area.
    pub(crate) fn path(&self, layer: u32, from: Vec3, to: Vec3) -> Option<List<Vec3, 3>> {
        let (area, corner) = self.area(layer, from);
        let mut path = area.paths.path(from - corner, to - corner)?;
        path.iter_mut().for_each(|point| *point += corner);
        Some(path)
    }
}
