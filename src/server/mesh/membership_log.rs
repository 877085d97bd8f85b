//! What an operator is told of the mesh: its changes in the log, and its state in the status document.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tickmesh_mesh::{ClusterMap, Member, NodeId, Status};
use tickmesh_shard_workers::mesh::Ranges;
use tickmesh_sim::{Fixed, Geometry, Vec3};

use crate::cli::summary::{milliseconds, rounded};

/// The squares along one side of the map of ranges.
const ACROSS: i32 = 48;
/// How long a link is down before that is logged.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct MembershipLog {
    me: NodeId,
    geometry: Geometry,
    cluster_map: ClusterMap,
    /// Row by row, each square's node by its place in the cluster map.
    territory: Vec<usize>,
    /// The links that are down: since when, and whether that has been logged.
    down: BTreeMap<NodeId, (Duration, bool)>,
}

fn log(node: &Member, what: &str) {
    log!("mesh: {} {what}", node.name.escape_debug());
}

/// Logs `what` of each of the `nodes` that `others` lacks.
fn log_missing(nodes: &[Member], others: &[Member], what: &str) {
    nodes.iter().filter(|node| !others.contains(node)).for_each(|node| log(node, what));
}

fn territory(cluster_map: &ClusterMap, geometry: &Geometry) -> Vec<usize> {
    let ranges = Ranges::new(geometry, [Fixed::ZERO; 2], &cluster_map.starts());
    let middle = |line: i32| geometry.side / (2 * ACROSS) * (2 * line + 1);
    let owner = |square: i32| {
        let centre = Vec3::new(middle(square % ACROSS), middle(square / ACROSS), Fixed::ZERO);
        let owner = ranges.nodes()[ranges.owner(Some(centre))];
        cluster_map.nodes.iter().position(|node| node.id == owner).unwrap_or(0)
    };
    (0..ACROSS * ACROSS).map(owner).collect()
}

impl MembershipLog {
    pub fn new(me: NodeId, cluster_map: &ClusterMap, geometry: Geometry) -> Self {
        log!("mesh: joined as node {me}, one of {}", cluster_map.nodes.len());
        cluster_map.failed.iter().for_each(|node| log(node, "has stopped, and is to be restored"));
        let territory = territory(cluster_map, &geometry);
        Self { me, geometry, cluster_map: cluster_map.clone(), territory, down: BTreeMap::new() }
    }

    pub fn follow(&mut self, now: Duration, cluster_map: &ClusterMap, status: &Status) {
        if *cluster_map != self.cluster_map {
            let old = std::mem::replace(&mut self.cluster_map, cluster_map.clone());
            log_missing(&cluster_map.nodes, &old.nodes, "has joined");
            log_missing(&old.nodes, &cluster_map.nodes, "has stopped, and is to be restored");
            log_missing(&old.failed, &cluster_map.failed, "has been restored");
            if old.starts() != cluster_map.starts() {
                log!(
                    "mesh: the world is shared among {}, from epoch {}",
                    cluster_map.starts().len(),
                    cluster_map.epoch
                );
            }
            self.territory = territory(cluster_map, &self.geometry);
        }
        self.down.retain(|&id, _| cluster_map.nodes.iter().any(|node| node.id == id));
        for link in &status.links {
            let Some(node) = cluster_map.nodes.iter().find(|node| node.id == link.node) else { continue };
            if link.is_open {
                if self.down.remove(&link.node).is_some_and(|(_, is_logged)| is_logged) {
                    log(node, "answers");
                }
            } else if let (since, is_logged @ false) = self.down.entry(link.node).or_insert((now, false))
                && now >= *since + PATIENCE
            {
                *is_logged = true;
                log(node, &format!("does not answer at {}, so nothing crosses to it", node.address));
            }
        }
    }

    pub fn section(&self, status: &Status) -> Value {
        let node = |(place, node): (usize, &Member)| {
            let (link, is_me) = (status.links.iter().find(|link| link.node == node.id), node.id == self.me);
            let squares = self.territory.iter().filter(|&&owner| owner == place).count();
            json!({
                "id": node.id.to_string(),
                "name": node.name,
                "address": node.public_address,
                "link": if is_me { "self" } else if link.is_some_and(|link| link.is_open) { "up" } else { "down" },
                "players": if is_me { status.avatars } else { link.map_or(0, |link| link.avatars) },
                "area": rounded(squares as f64 / self.territory.len() as f64, 3),
                "ping_ms": link.map(|link| rounded(milliseconds(link.ping), 2)),
                "ghosts": link.map(|link| link.ghosts),
                "bytes_sent": link.map(|link| link.bytes_sent),
            })
        };
        json!({
            "epoch": self.cluster_map.epoch,
            "nodes": self.cluster_map.nodes.iter().enumerate().map(node).collect::<Vec<_>>(),
            "restoring": self.cluster_map.failed.iter().map(|node| &node.name).collect::<Vec<_>>(),
            "unreadable": self.cluster_map.failed.iter().filter(|node| node.is_unreadable).map(|node| &node.name).collect::<Vec<_>>(),
            "joins_wait": status.joins_wait,
            "proxies": status.proxies,
            "across": ACROSS,
            "territory": self.territory,
        })
    }
}
