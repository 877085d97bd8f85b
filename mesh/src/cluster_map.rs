//! What the registry holds: one cluster map for the mesh, and a report from each node under its lease. Both are JSON.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use tickmesh_sim::Game;
use tickmesh_sim::engine::{Genesis, WorldKey, schema_hash};
use tickmesh_wire::WIRE_VERSION;

use crate::{Listing, MESH_VERSION, NodeId};

/// The most nodes in one mesh: each is a bit in a word.
pub const MAX_NODES: usize = 64;

/// Ids are written as etcd shows its leases, in hex, which also keeps all their digits in any JSON reader.
mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use crate::NodeId;

    pub fn serialize<S: Serializer>(id: &NodeId, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(id)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<NodeId, D::Error> {
        u64::from_str_radix(&String::deserialize(deserializer)?, 16).map(NodeId).map_err(D::Error::custom)
    }
}

/// A world's key is written as 32 hex digits.
mod hex_key {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
    use tickmesh_sim::engine::WorldKey;

    pub fn serialize<S: Serializer>(key: &Option<WorldKey>, serializer: S) -> Result<S::Ok, S::Error> {
        key.map(|key| format!("{:032x}", u128::from_be_bytes(key.to_bytes()))).serialize(serializer)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Option<WorldKey>, D::Error> {
        let parse = |text: String| u128::from_str_radix(&text, 16).map_err(D::Error::custom);
        let number = Option::<String>::deserialize(deserializer)?.map(parse).transpose()?;
        Ok(number.map(|number| WorldKey::from_bytes(number.to_be_bytes())))
    }
}

/// What all nodes of a mesh must agree on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct World {
    game: String,
    schema: String,
    wire_version: u16,
    /// Tells keys apart, and gives none away.
    key: String,
    protocol_id: u64,
    workload: String,
    players: u32,
    tick_hz: u16,
    max_rewind_ms: u16,
    /// The game's version, settings and content, if it has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    game_table: Vec<String>,
    /// The source of the world's randomness if it has no key. The founder's counts.
    pub seed: u64,
    /// The key of the world's generator. The founder's counts, and a mesh founded in version 1 has none.
    #[serde(default, with = "hex_key")]
    pub random_key: Option<WorldKey>,
    /// The version of the cluster map that this was read from.
    #[serde(skip, default = "current_version")]
    mesh_version: u32,
}

fn current_version() -> u32 {
    MESH_VERSION
}

impl World {
    /// The world that a node would found.
    pub fn new<G: Game>(genesis: &Genesis, access: &tickmesh_shard_workers::Access) -> Self {
        let settings = genesis.setup.settings.iter().map(|it| format!("{}={}", it.key, it.value));
        let version = (G::VERSION > 0).then(|| format!("version {}", G::VERSION));
        Self {
            game_table: settings
                .chain(genesis.setup.content.iter().map(ToString::to_string))
                .chain(version)
                .collect(),
            game: G::NAME.to_owned(),
            schema: format!("{:016x}", schema_hash::<G>()),
            wire_version: WIRE_VERSION,
            key: format!("{:016x}", access.key.fingerprint()),
            protocol_id: access.protocol_id,
            workload: genesis.setup.workload.clone(),
            players: genesis.setup.players,
            tick_hz: genesis.setup.tick_hz,
            max_rewind_ms: genesis.max_rewind_ms,
            seed: genesis.seed,
            random_key: genesis.key,
            mesh_version: MESH_VERSION,
        }
    }

    /// Names what `ours` has otherwise. A build, its keys and its rewind may change while no node is `running`.
    pub(crate) fn differences(&self, ours: &Self, is_running: bool) -> Vec<String> {
        let facts = |world: &Self| {
            [
                ("game", world.game.clone(), true),
                ("schema", world.schema.clone(), is_running),
                ("mesh version", world.mesh_version.to_string(), is_running),
                ("wire version", world.wire_version.to_string(), is_running),
                ("key fingerprint", world.key.clone(), is_running),
                ("--protocol-id", world.protocol_id.to_string(), is_running),
                ("--workload", world.workload.clone(), true),
                ("--players", world.players.to_string(), true),
                ("--tick-hz", world.tick_hz.to_string(), true),
                ("[game] table and content", format!("[{}]", world.game_table.join(", ")), is_running),
                ("--max-rewind-ms", world.max_rewind_ms.to_string(), is_running),
            ]
        };
        let pairs = facts(self).into_iter().zip(facts(ours));
        let key_hint = "the key is that of --mesh-key-file, or else mesh.key in --state-dir, which must be the \
                        directory that all nodes share";
        pairs
            .filter(|((_, theirs, matters), (_, ours, _))| *matters && theirs != ours)
            .map(|((name, theirs, _), (_, ours, _))| {
                format!("its {name} is {}, and this node's {ours}", theirs.escape_debug())
            })
            .chain((is_running && self.key != ours.key).then(|| key_hint.to_owned()))
            .collect()
    }
}

/// A node that has been admitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Its lease.
    #[serde(with = "hex")]
    pub id: NodeId,
    /// What the operator calls it.
    pub name: String,
    /// Where the other nodes reach it.
    pub address: SocketAddr,
    /// Where clients reach it.
    #[serde(rename = "door")]
    pub public_address: SocketAddr,
    /// The same for the other version of IP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_public_address: Option<SocketAddr>,
    /// For a failed node, whether its log cannot be read. The mesh then plays on without its entities.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unreadable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Range {
    #[serde(with = "hex")]
    pub node: NodeId,
    /// Its first Morton code.
    pub start: u32,
}

/// A node that its monitor no longer hears.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Suspect {
    #[serde(with = "hex")]
    pub node: NodeId,
    /// The cluster map's revision before this was added. It tells one suspicion from the next.
    pub revision: u64,
}

/// Who is in the mesh, and who owns what. It changes only by compare-and-swap, from a node whose lease holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterMap {
    version: u32,
    /// One more with every change but of the suspects. A restored entity carries it, and so outranks every older copy.
    pub epoch: u64,
    /// What the nodes agree on.
    pub world: World,
    /// The Unix time of the first tick, in milliseconds.
    pub origin_ms: u64,
    /// The Unix time, in milliseconds, since which the nodes have logged every spent token. Version 1 did not.
    #[serde(default)]
    pub(crate) tokens_since_ms: u64,
    /// Whether the founder's first tick is on the disk. Until then nobody joins.
    pub is_founded: bool,
    /// In order of admission. The first that is alive amends the cluster map, and restores the dead.
    pub nodes: Vec<Member>,
    pub(crate) ranges: Vec<Range>,
    /// Dead nodes whose entities have yet to be restored.
    #[serde(rename = "estates")]
    pub failed: Vec<Member>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) suspects: Vec<Suspect>,
}

/// Why the bytes in the registry are no cluster map.
#[derive(Debug, thiserror::Error)]
pub enum ClusterMapError {
    /// They are not JSON, or lack a key.
    #[error("its cluster map cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
    /// They are of a version that this build does not know.
    #[error("its mesh version is {0}, and this node's {MESH_VERSION}")]
    OtherVersion(serde_json::Value),
    /// They break a limit, or give a range to no node.
    #[error("its cluster map has impossible ranges or nodes")]
    Impossible,
}

impl ClusterMap {
    pub(crate) fn new(world: World, origin_ms: u64) -> Self {
        let (nodes, ranges, failed, suspects) = Default::default();
        Self {
            version: MESH_VERSION,
            epoch: 0,
            world,
            origin_ms,
            tokens_since_ms: 0,
            is_founded: false,
            nodes,
            ranges,
            failed,
            suspects,
        }
    }

    /// Reads one, and checks all that its users rely on.
    pub(crate) fn read(bytes: &[u8]) -> Result<Self, ClusterMapError> {
        let document: serde_json::Value = serde_json::from_slice(bytes)?;
        if !(1..=MESH_VERSION).any(|version| document["version"] == version) {
            return Err(ClusterMapError::OtherVersion(document["version"].clone()));
        }
        let mut cluster_map: Self = serde_json::from_value(document)?;
        cluster_map.world.mesh_version = cluster_map.version;
        let is_sound = (1..=MAX_NODES).contains(&cluster_map.ranges.len())
            && cluster_map.nodes.len() <= MAX_NODES
            && cluster_map.epoch < 1 << 30
            && cluster_map.ranges.is_sorted_by_key(|range| range.start)
            && cluster_map.ranges.iter().all(|range| cluster_map.has(range.node));
        is_sound.then_some(cluster_map).ok_or(ClusterMapError::Impossible)
    }

    /// Takes the build and the settings of a node that has been admitted. The world keeps its generator.
    pub(crate) fn adopt_settings(&mut self, world: World) {
        self.version = MESH_VERSION;
        self.world = World { seed: self.world.seed, random_key: self.world.random_key, ..world };
    }

    /// The nodes, alive or dead, whose directories hold a part of the world in `listing`.
    pub fn stored_nodes(listing: &Listing) -> Vec<NodeId> {
        let cluster_map = listing.cluster_map.as_deref().and_then(|bytes| Self::read(bytes).ok());
        let cluster_map = cluster_map.filter(|it| it.is_founded);
        cluster_map.iter().flat_map(|it| it.nodes.iter().chain(&it.failed)).map(|node| node.id).collect()
    }

    pub(crate) fn write(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it has no map, so JSON holds it")
    }

    pub(crate) fn has(&self, node: NodeId) -> bool {
        self.nodes.iter().any(|member| member.id == node)
    }

    pub(crate) fn suspects(&self, node: NodeId) -> bool {
        self.suspects.iter().any(|suspect| suspect.node == node)
    }

    /// Each range's node and first code, in order.
    pub fn starts(&self) -> Vec<(NodeId, u32)> {
        self.ranges.iter().map(|range| (range.node, range.start)).collect()
    }
}

/// What a node says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub is_draining: bool,
    /// Codes, each with the work on the stretch of the Morton curve that ends there.
    pub load: Vec<(u32, u32)>,
}

impl Report {
    pub fn work(&self) -> u64 {
        self.load.iter().map(|&(_, work)| u64::from(work)).sum()
    }
}
