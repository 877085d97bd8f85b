//! The `State` trait: what the engine needs of an entity.

use std::fmt::Debug;

use tickmesh_bits::{BitReader, BitSink, Malformed};

use super::{Data, Lane};
use crate::{Parent, Vec3};

/// A set of fields that travels exactly, not as a difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The cold fields that everyone in view gets.
    Cold,
    /// What a player gets of their own avatar, other than cold fields.
    Own,
    /// All cold fields, those for the owner alone included.
    OwnCold,
}

/// How one kind of entity is replicated.
#[derive(Clone, Debug)]
pub struct KindLayout {
    /// The struct's name.
    pub name: &'static str,
    /// False for a global entity.
    pub has_position: bool,
    /// Whether [`Part::Cold`] holds anything.
    pub has_cold: bool,
    /// Its hot fields.
    pub lanes: Vec<Lane>,
    /// Every field's name, and how the field is sent.
    pub fields: Vec<(&'static str, FieldClass)>,
}

/// How a field is sent. Each is named for its `#[field(...)]` option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named for its option")]
pub enum FieldClass {
    Position,
    /// A hot field that a client may draw within a tolerance.
    Angle,
    /// Any other hot field.
    Discrete,
    Cold,
    Owner,
    OwnerCold,
    Tier,
    Unsent,
}

/// The state of an entity. Derive it for a struct, which is one kind, and for an enum of such structs.
///
/// | `#[field(...)]` | meaning |
/// |---|---|
/// | `position` | where the entity is. A kind without one is global |
/// | `range = 0..=100` | in whole units. A value outside is clamped and counted |
/// | `precision_bits = 6` | others see the value to 1/64. For an `Angle`, 10 is 1,024 directions |
/// | `owner` | sent only to the player whose avatar this is |
/// | `unsent` | stays on the server; clients see its default |
/// | `cold` | large or rarely changed: sent whole, when it changes, until acknowledged |
/// | `tier = 1` | sent reliably, a list by slot, to the owner and to whom [`Game::access`](crate::Game::access) grants it |
/// | `layer` | a `u32`. Entities in different layers do not see, hear, find or hit each other |
/// | `parent` | a [`Parent`]: what the entity rides on |
///
/// ```
/// use tickmesh_sim::{Angle, List, State, Vec3};
///
/// #[derive(Clone, Debug, Default, PartialEq, State)]
/// struct Walker {
///     #[field(position)]
///     position: Vec3,
///     #[field(precision_bits = 10)]
///     yaw: Angle,
///     #[field(owner, cold)]
///     bag: List<u16, 20>,
/// }
/// assert_eq!(Walker::default().position(), Some(Vec3::ZERO));
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` is not a kind of entity", note = "derive `State` for it")]
pub trait State: Data {
    /// How many kinds there are.
    const KINDS: usize;

    /// Whether any kind has a `parent` field.
    const HAS_PARENT: bool;
    /// Whether any kind has a field with a tier.
    const HAS_TIERS: bool;

    /// Which kind this is, counted from zero.
    fn kind(&self) -> usize;

    /// The default state of a kind, if there is such a kind.
    fn blank(kind: usize) -> Option<Self>;

    /// Appends each kind's layout.
    fn layouts(out: &mut Vec<KindLayout>);

    /// Where the entity is, unless it is global.
    fn position(&self) -> Option<Vec3>;

    /// Where the entity is, to move it.
    fn position_mut(&mut self) -> Option<&mut Vec3>;

    /// Its layer, which is zero for a kind without such a field.
    fn layer(&self) -> u32;

    /// What it rides on.
    fn parent(&self) -> Parent;

    /// Sets its `parent` field, if it has one.
    fn set_parent(&mut self, parent: Parent);

    /// A bit for each tier that its kind has.
    fn tiers(&self) -> u8;

    /// Whether both are of one kind and equal in the fields of `tiers`.
    fn same_tiers(&self, other: &Self, tiers: u8) -> bool;

    /// Writes how the fields of `tiers` differ from those of `old`, which is of the same kind.
    fn pack_tiers(&self, old: &Self, tiers: u8, out: &mut impl BitSink);

    /// Applies what [`State::pack_tiers`] wrote.
    fn unpack_tiers(&mut self, tiers: u8, input: &mut BitReader) -> Result<(), Malformed>;

    /// Takes every field with a tier from `other`, if that is of the same kind.
    fn copy_tiers(&mut self, other: &Self);

    /// Like [`Data::describe`], without the `unsent` fields.
    fn describe_sent(out: &mut String);

    /// Quantises the hot fields into the start of `lanes`.
    fn write_lanes(&self, lanes: &mut [u32]);

    /// Sets the hot fields from the start of `lanes`.
    fn read_lanes(&mut self, lanes: &[u32]) -> Result<(), Malformed>;

    /// Writes the fields of `part`.
    fn pack_part(&self, part: Part, out: &mut impl BitSink);

    /// Sets the fields of `part`.
    fn unpack_part(&mut self, part: Part, input: &mut BitReader) -> Result<(), Malformed>;

    /// Whether both are of one kind and equal in the fields of `part`.
    fn same_part(&self, other: &Self, part: Part) -> bool;

    /// Calls `visit` with the place of each field in which `other` differs, if that is of the same kind.
    fn visit_changes(&self, other: &Self, visit: &mut dyn FnMut(usize));

    /// Calls `visit` with each field's name and value.
    fn visit_fields(&self, visit: &mut dyn FnMut(&'static str, &dyn Debug));
}

/// A state that may be of the kind `K`.
pub trait Holds<K> {
    /// The state as a `K`, if it is one.
    fn get(&self) -> Option<&K>;
}

impl<K: State> Holds<K> for K {
    fn get(&self) -> Option<&K> {
        Some(self)
    }
}
