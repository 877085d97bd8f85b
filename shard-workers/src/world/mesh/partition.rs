//! Which node owns a place, and which need to know of it.

use std::net::SocketAddr;
use std::ops::Range;

use tickmesh_aoi::ViewSettings;
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Fixed, Game, Geometry, Vec3};

use crate::Settings;
use crate::mesh::NodeId;
use crate::world::{Partition, Region};

/// How far past the border an avatar may get while its client connects to the next node.
const OVERRUN: Fixed = Fixed::int(8);

/// A contiguous range of Morton codes for each of up to 64 nodes.
#[derive(Clone, Debug)]
pub struct Ranges {
    partition: Partition,
    nodes: Vec<NodeId>,
}

impl Ranges {
    /// How far a node with these `settings` must see beyond its range: most kinds, and those seen from farthest.
    pub fn sight<G: Game>(rules: &Rules<G>, settings: &Settings) -> [Fixed; 2] {
        let far = rules.classes.farthest_view() + ViewSettings::HYSTERESIS;
        [Region::sight(rules, settings.views.exit_radius()), far].map(|sight| sight + OVERRUN)
    }

    /// Where ranges of equal area start.
    pub fn even_starts(geometry: &Geometry, count: usize) -> Vec<u32> {
        Partition::even(geometry, count, Fixed::ZERO).starts().to_vec()
    }

    /// From each node's first code, in order. The first is taken to be zero.
    ///
    /// # Panics
    /// Unless there are from 1 to 64.
    pub fn new(geometry: &Geometry, [sight, far]: [Fixed; 2], starts: &[(NodeId, u32)]) -> Self {
        assert!((1..=64).contains(&starts.len()), "a mesh has from 1 to 64 ranges");
        let mut partition = Partition::even(geometry, starts.len(), sight).with_sight(far);
        (1..starts.len()).for_each(|place| partition.set_start(place, starts[place].1));
        partition.survey();
        Self { partition, nodes: starts.iter().map(|&(node, _)| node).collect() }
    }

    /// The nodes, in the order of their ranges.
    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    /// The place among [`Ranges::nodes`] of the one whose range holds `position`.
    pub fn owner(&self, position: Option<Vec3>) -> usize {
        self.partition.owner(position)
    }

    /// A bit for each of [`Ranges::nodes`] that must know of something at `position` that carries for `radius`.
    #[inline]
    pub fn watchers(&self, position: Option<Vec3>, radius: Fixed) -> u64 {
        self.partition.watchers_within(position, radius + OVERRUN)
    }
}

/// The mesh, as one node sees it.
#[derive(Debug)]
pub struct MeshPartition {
    /// The present ranges, and for a while after a change the last. Each has this node's place, if it has one.
    ranges: Vec<(Ranges, Option<usize>)>,
    /// Where clients reach each node that takes them. A node with only one version of IP has that address twice.
    public_addresses: Vec<(NodeId, [SocketAddr; 2])>,
    me: NodeId,
}

impl MeshPartition {
    /// For the node `me`. The watchers of the ranges `before` are kept informed while their players move on.
    pub fn new(
        me: NodeId,
        now: Ranges,
        before: Option<Ranges>,
        public_addresses: Vec<(NodeId, [SocketAddr; 2])>,
    ) -> Self {
        let placed = |ranges: Ranges| {
            let place = ranges.nodes.iter().position(|&node| node == me);
            (ranges, place)
        };
        Self { ranges: [now].into_iter().chain(before).map(placed).collect(), public_addresses, me }
    }

    /// The present ranges.
    pub fn now(&self) -> &Ranges {
        &self.ranges[0].0
    }

    /// The present ranges, then any whose watchers still count.
    pub fn all(&self) -> impl Iterator<Item = &Ranges> {
        self.ranges.iter().map(|(ranges, _)| ranges)
    }

    /// The codes of this node's range, or all if it has none.
    pub(crate) fn span(&self) -> Range<u32> {
        let (ranges, mine) = &self.ranges[0];
        let starts = ranges.partition.starts();
        mine.map_or(Partition::WHOLE, |place| {
            starts[place]..starts.get(place + 1).copied().unwrap_or(u32::MAX)
        })
    }

    /// Whether another node must know of something at `position` that carries for `radius`.
    #[inline]
    pub(crate) fn is_watched(&self, position: Option<Vec3>, radius: Fixed) -> bool {
        self.ranges
            .iter()
            .any(|(ranges, mine)| ranges.watchers(position, radius) != mine.map_or(0, |place| 1 << place))
    }

    /// The node that should have an entity of ours at `position`, if that is another one and its bit is in `open`.
    /// The error is for one whose bit is not.
    #[inline]
    pub(crate) fn destination(&self, position: Option<Vec3>, open: u64) -> Result<Option<NodeId>, ()> {
        let (ranges, mine) = &self.ranges[0];
        match ranges.partition.next_owner(mine.unwrap_or(usize::MAX), position) {
            owner if Some(owner) == *mine => Ok(None),
            owner if open >> owner & 1 == 1 => Ok(Some(ranges.nodes[owner])),
            _ => Err(()),
        }
    }

    pub(crate) fn is_open(&self, node: NodeId, open: u64) -> bool {
        self.now().nodes.iter().position(|&other| other == node).is_some_and(|place| open >> place & 1 == 1)
    }

    /// Where the client at `client` reaches `node`: in its own version of IP, if the node has that.
    pub(crate) fn public_address(&self, node: NodeId, client: SocketAddr) -> Option<SocketAddr> {
        let &(_, [first, second]) = self.public_addresses.iter().find(|(other, _)| *other == node)?;
        Some(if first.is_ipv4() == client.ip().to_canonical().is_ipv4() { first } else { second })
    }

    /// Where a client should ask if this node dies: the others, in an order that spreads clients, then its successor.
    pub(crate) fn fallback_servers(&self, client_id: u64, client: SocketAddr) -> Vec<SocketAddr> {
        let others = self.public_addresses.iter().filter(|(node, _)| *node != self.me);
        let mut public_addresses: Vec<_> =
            others.filter_map(|&(node, _)| self.public_address(node, client)).collect();
        let turn = client_id.checked_rem(public_addresses.len() as u64).unwrap_or(0);
        public_addresses.rotate_left(turn as usize);
        public_addresses.truncate(31);
        public_addresses.extend(self.public_address(self.me, client));
        public_addresses
    }

    /// It differs, most likely, if the public addresses do.
    pub(crate) fn addresses_version(&self) -> u64 {
        self.public_addresses.iter().fold(1, |sum, (node, _)| sum.wrapping_add(node.0))
    }
}
