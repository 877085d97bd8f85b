//! What a game declares about each kind of entity.

use crate::{Fixed, Game, Geometry, Shape, State};

/// What all entities of one kind have in common. See [`Game::class`].
///
/// ```
/// use tickmesh_sim::{Class, Fixed, Shape, Vec3};
///
/// let tower = Shape::cuboid(Vec3::int(-2, -2, 0), Vec3::int(2, 2, 20));
/// let class = Class::STATIC.shape(tower).solid().view_radius(Fixed::int(300));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Class {
    is_static: bool,
    is_solid: bool,
    is_predicted: bool,
    view_radius: Option<Fixed>,
    wake_radius: Option<Fixed>,
    tolerance: Option<Fixed>,
    shapes: Vec<Shape>,
}

impl Class {
    /// A kind that a player's queries meet where that player saw it.
    pub const MOVING: Self = Self::new(false);
    /// A kind that is never rewound: every query meets it as it is now. It gives way to what moves in a full view.
    pub const STATIC: Self = Self::new(true);
    /// The most shapes of one class.
    pub const MAX_SHAPES: usize = 16;

    const fn new(is_static: bool) -> Self {
        let (view_radius, wake_radius, tolerance) = (None, None, None);
        Self {
            is_static,
            is_solid: false,
            is_predicted: false,
            view_radius,
            wake_radius,
            tolerance,
            shapes: Vec::new(),
        }
    }

    /// Adds a shape, which turns with [`Game::facing`]. A hit on the first has [`Hit::part`](crate::Hit::part) zero.
    pub fn shape(mut self, shape: Shape) -> Self {
        self.shapes.push(shape);
        self
    }

    /// Its shapes stop movement and sight: they are among [`Scene::solids`](crate::Scene::solids).
    pub fn solid(self) -> Self {
        Self { is_solid: true, ..self }
    }

    /// It gets [`Game::movement_in_scene`] in every step, with the default input. So a client that has
    /// [spawned](crate::MovementContext::spawn) one can move it before the server's copy arrives.
    pub fn predicted(self) -> Self {
        Self { is_predicted: true, ..self }
    }

    /// Players see it from this far, in place of the world's view radius. With zero, no client gets it.
    pub fn view_radius(self, radius: Fixed) -> Self {
        Self { view_radius: Some(radius), ..self }
    }

    /// How far from its true place clients may draw it, as a `share` of its distance, or of 25 m if that is more. An
    /// error in an `Angle` counts as the arc on a lever of 1 m. The default is 0.004, which is 10 cm at 25 m, and for
    /// a solid kind zero. With zero, every snapshot has it exactly, at any distance.
    pub fn tolerance(self, share: Fixed) -> Self {
        Self { tolerance: Some(share), ..self }
    }

    /// If it sleeps, it wakes within 16 ticks of a player being this near. The radius is at most the world's reach.
    pub fn wake_radius(self, radius: Fixed) -> Self {
        Self { wake_radius: Some(radius), ..self }
    }
}

/// What the kinds in one of a store's indexes have in common, so that a query can skip the whole index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexClass {
    /// Whether they are never rewound.
    pub is_static: bool,
    /// Whether they stop movement.
    pub is_solid: bool,
    /// Their own view radius, if they have one.
    pub view_radius: Option<Fixed>,
    /// How near a player wakes them.
    pub wake_radius: Option<Fixed>,
}

/// The class of every kind.
#[derive(Debug)]
pub struct Classes {
    by_kind: Vec<Class>,
    /// One for each index. A game that declares no class has one.
    pub indexes: Vec<IndexClass>,
    /// By kind, its place among `indexes`.
    pub(crate) index_of: Vec<u16>,
    /// How far any shape reaches from its entity's position, seen from above.
    pub extent: Fixed,
}

impl Classes {
    pub(crate) fn new<G: Game>(game: &G, geometry: &Geometry) -> Result<Self, String> {
        let (mut layouts, mut by_kind, mut indexes, mut index_of) = (vec![], vec![], vec![], vec![]);
        G::Entity::layouts(&mut layouts);
        for (kind, layout) in (0..).map_while(G::Entity::blank).zip(layouts) {
            let (class, name) = (game.class(&kind), layout.name);
            let Class { is_static, is_solid, view_radius, wake_radius, .. } = class;
            if class.shapes.len() > Class::MAX_SHAPES {
                return Err(format!("the class of {name} has over {} shapes", Class::MAX_SHAPES));
            } else if view_radius.is_some_and(|it| !(Fixed::ZERO..=Geometry::MAX_SIDE).contains(&it)) {
                return Err(format!("the view radius of {name} is not from 0 to {} m", Geometry::MAX_SIDE));
            } else if class.tolerance.is_some_and(|it| !(Fixed::ZERO..=Fixed::ratio(1, 10)).contains(&it)) {
                return Err(format!("the tolerance of {name} is not from 0 to 0.1"));
            } else if wake_radius.is_some_and(|radius| radius > geometry.reach) {
                return Err(format!(
                    "the wake radius of {name} is over the world's reach, {} m",
                    geometry.reach
                ));
            }
            let index = IndexClass { is_static, is_solid, view_radius, wake_radius };
            let place = indexes.iter().position(|it| *it == index).unwrap_or(indexes.len());
            indexes.extend((place == indexes.len()).then_some(index));
            index_of.push(place as u16);
            by_kind.push(class);
        }
        let extent =
            by_kind.iter().flat_map(|class| &class.shapes).map(Shape::extent).max().unwrap_or_default();
        Ok(Self { by_kind, indexes, index_of, extent })
    }

    /// What `kind` has in common with the others of its index.
    #[inline]
    pub fn of(&self, kind: usize) -> &IndexClass {
        &self.indexes[usize::from(self.index_of[kind])]
    }

    /// The shapes of `kind`. A stored history may name a kind that this build lacks, which has none.
    #[inline]
    pub fn shapes(&self, kind: usize) -> &[Shape] {
        self.by_kind.get(kind).map_or(&[], |class| &class.shapes)
    }

    /// Whether `kind` exists, and stops movement.
    #[inline]
    pub fn is_solid(&self, kind: usize) -> bool {
        self.by_kind.get(kind).is_some_and(|class| class.is_solid)
    }

    /// Whether `kind` moves without an input.
    #[inline]
    pub fn is_predicted(&self, kind: usize) -> bool {
        self.by_kind[kind].is_predicted
    }

    /// The share of its distance by which an entity of `kind` may be drawn off.
    pub fn tolerance(&self, kind: usize) -> Fixed {
        let class = &self.by_kind[kind];
        class.tolerance.unwrap_or(if class.is_solid { Fixed::ZERO } else { Fixed::ratio(4, 1_000) })
    }

    /// The view radius that the class of `kind` declares, or else zero.
    #[inline]
    pub fn view_radius(&self, kind: usize) -> Fixed {
        self.of(kind).view_radius.unwrap_or_default()
    }

    /// The longest view radius that a class declares.
    pub fn farthest_view(&self) -> Fixed {
        self.indexes.iter().filter_map(|index| index.view_radius).max().unwrap_or_default()
    }
}
