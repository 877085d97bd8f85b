//! The levels: a grid of villages in layer zero, and a dungeon in every other layer.

use std::path::PathBuf;
use std::sync::Arc;

use tickmesh_level::{Level, Mesh, NavMesh};
use tickmesh_sim::{Aabb, Capsule, Collider, Content, Fixed, Hit, List, Random, Ray, Setup, Vec3};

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

/// A hero under this has fallen out of the level.
pub(crate) const LOWEST: Fixed = Fixed::int(-100);
const HIGHEST: Fixed = Fixed::int(1_000);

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
        let low = mesh.bounds().min.z;
        if low <= LOWEST || far.z > HIGHEST {
            return Err(format!(
                "the {key} is from {low} m to {} m high, and must be between {LOWEST} and {HIGHEST} m",
                far.z
            ));
        }
        let paths = NavMesh::bake(&mesh, &BODY).map_err(|error| format!("the {key}: {error}"))?;
        Ok(Self { mesh, paths })
    }
}

/// Copies of one level, side by side. They share its index, which so stays in the cache.
struct Tiles {
    level: Arc<Level>,
    /// The south-western corner of the first, and how many there are along each side.
    corner: Vec3,
    across: i32,
}

impl Tiles {
    /// The nearest hit of `query` on the copies that `bounds` touch. It is given each one's corner.
    fn nearest(&self, Aabb { min, max }: Aabb, query: impl Fn(Vec3) -> Option<Hit>) -> Option<Hit> {
        let line = |offset: Fixed| (offset.floor() / VILLAGE).clamp(0, self.across - 1);
        let (min, max) = (min - self.corner, max - self.corner);
        let tiles =
            (line(min.y)..=line(max.y)).flat_map(|y| (line(min.x)..=line(max.x)).map(move |x| (x, y)));
        let hits = tiles.filter_map(|(x, y)| {
            let corner = self.corner + Vec3::int(x * VILLAGE, y * VILLAGE, 0);
            query(corner).map(|hit| Hit::on_level(hit.distance, hit.point + corner, hit.normal))
        });
        hits.min_by_key(|hit| hit.distance)
    }
}

impl Collider for Tiles {
    fn cast(&self, ray: &Ray, capsule: Capsule) -> Option<Hit> {
        let cast = |corner| self.level.cast(&Ray { origin: ray.origin - corner, ..*ray }, capsule);
        self.nearest(ray.bounds().grown(capsule.radius), cast)
    }

    fn contact(&self, centre: Vec3, capsule: Capsule) -> Option<Hit> {
        let bounds = Aabb { min: centre, max: centre }.grown(capsule.radius);
        self.nearest(bounds, |corner| self.level.contact(centre - corner, capsule))
    }
}

/// All geometry that never changes.
pub struct Land {
    /// Villages along each side of the world.
    pub across: i32,
    village: Area,
    dungeon: Area,
    villages: Tiles,
    /// One at each village's place. Parties use different places, so that their dungeons are on different workers.
    dungeons: Vec<Tiles>,
}

impl Land {
    pub(crate) fn load(setup: &Setup) -> Result<Self, String> {
        let village = Area::load(setup, "village", include_bytes!("../levels/village.obj"))?;
        let dungeon = Area::load(setup, "dungeon", include_bytes!("../levels/dungeon.obj"))?;
        // About four players to a village.
        let across = ((setup.players / 4).isqrt() as i32 + 1).clamp(2, 32);
        let [villages, level] = [&village, &dungeon].map(|area| Arc::new(Level::new(&area.mesh)));
        let corners =
            (0..across * across).map(|it| Vec3::int(it % across, it / across, 0) * Fixed::int(VILLAGE));
        let dungeons = corners.map(|corner| Tiles { level: Arc::clone(&level), corner, across: 1 }).collect();
        Ok(Self {
            across,
            village,
            dungeon,
            villages: Tiles { level: villages, corner: Vec3::ZERO, across },
            dungeons,
        })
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
        self.dungeons.iter().map(|dungeon| dungeon.corner)
    }

    /// The area that holds `position` in `layer`, and its corner.
    pub fn area(&self, layer: u32, position: Vec3) -> (&Area, Vec3) {
        if layer != 0 {
            return (&self.dungeon, self.dungeons[layer as usize % self.dungeons.len()].corner);
        }
        let [x, y] =
            [position.x, position.y].map(|axis| (axis.floor() / VILLAGE).clamp(0, self.across - 1) * VILLAGE);
        (&self.village, Vec3::int(x, y, 0))
    }

    /// A walkable point of `layer`.
    pub(crate) fn random_point(&self, layer: u32, random: &mut Random) -> Vec3 {
        let (area, corner) =
            self.area(layer, self.dungeons[random.below(self.dungeons.len() as u32) as usize].corner);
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
