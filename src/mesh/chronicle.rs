//! What an operator is told of the mesh: its changes in the log, and its state in the status document.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tickmesh_mesh::{Charter, Citizen, NodeId, Status};
use tickmesh_shard_workers::abroad::Ranges;
use tickmesh_sim::{Fixed, Geometry, Vec3};

use crate::output;
use crate::summary::{milliseconds, rounded};

/// The squares along one side of the map of ranges.
const ACROSS: i32 = 48;
/// How long a link is down before that is logged.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Chronicle {
    me: NodeId,
    geometry: Geometry,
    charter: Charter,
    /// Row by row, each square's node by its place in the charter.
    territory: Vec<usize>,
    /// The links that are down: since when, and whether that has been logged.
    down: BTreeMap<NodeId, (Duration, bool)>,
}

fn log(node: &Citizen, what: &str) {
    output::log(&format!("mesh: {} {what}", node.name.escape_debug()));
}

impl Chronicle {
    pub fn new(me: NodeId, charter: &Charter, geometry: Geometry) -> Self {
        output::log(&format!("mesh: joined as node {me}, one of {}", charter.nodes.len()));
        charter.estates.iter().for_each(|node| log(node, "has stopped, and is to be restored"));
        let mut chronicle =
            Self { me, geometry, charter: charter.clone(), territory: Vec::new(), down: BTreeMap::new() };
        chronicle.survey();
        chronicle
    }

    fn survey(&mut self) {
        let ranges = Ranges::new(&self.geometry, Fixed::ZERO, &self.charter.starts());
        let middle = |line: i32| self.geometry.side / (2 * ACROSS) * (2 * line + 1);
        let owner = |square: i32| {
            let place =
                ranges.owner(Some(Vec3::new(middle(square % ACROSS), middle(square / ACROSS), Fixed::ZERO)));
            self.charter.nodes.iter().position(|node| node.id == ranges.nodes()[place]).unwrap_or(0)
        };
        self.territory = (0..ACROSS * ACROSS).map(owner).collect();
    }

    pub fn follow(&mut self, now: Duration, charter: &Charter, status: &Status) {
        if *charter != self.charter {
            let old = std::mem::replace(&mut self.charter, charter.clone());
            charter
                .nodes
                .iter()
                .filter(|node| !old.nodes.contains(node))
                .for_each(|node| log(node, "has joined"));
            old.nodes
                .iter()
                .filter(|node| !charter.nodes.contains(node))
                .for_each(|node| log(node, "has stopped, and is to be restored"));
            old.estates
                .iter()
                .filter(|node| !charter.estates.contains(node))
                .for_each(|node| log(node, "has been restored"));
            if old.starts() != charter.starts() {
                output::log(&format!(
                    "mesh: the world is shared among {}, from epoch {}",
                    charter.starts().len(),
                    charter.epoch
                ));
            }
            self.survey();
        }
        self.down.retain(|&id, _| charter.nodes.iter().any(|node| node.id == id));
        for link in &status.links {
            let Some(node) = charter.nodes.iter().find(|node| node.id == link.node) else { continue };
            if link.is_open {
                self.down
                    .remove(&link.node)
                    .filter(|&(_, is_logged)| is_logged)
                    .inspect(|_| log(node, "answers"));
            } else if let (since, is_logged @ false) = self.down.entry(link.node).or_insert((now, false))
                && now >= *since + PATIENCE
            {
                *is_logged = true;
                log(node, &format!("does not answer at {}, so nothing crosses to it", node.address));
            }
        }
    }

    pub fn section(&self, status: &Status) -> Value {
        let node = |(place, node): (usize, &Citizen)| {
            let (link, is_me) = (status.links.iter().find(|link| link.node == node.id), node.id == self.me);
            let squares = self.territory.iter().filter(|&&owner| owner == place).count();
            json!({
                "id": node.id.to_string(),
                "name": node.name,
                "address": node.door,
                "link": if is_me { "self" } else if link.is_some_and(|link| link.is_open) { "up" } else { "down" },
                "players": if is_me { status.avatars } else { link.map_or(0, |link| link.avatars) },
                "area": rounded(squares as f64 / self.territory.len() as f64, 3),
                "ping_ms": link.map(|link| rounded(milliseconds(link.ping), 2)),
                "ghosts": link.map(|link| link.ghosts),
                "bytes_sent": link.map(|link| link.bytes_sent),
            })
        };
        json!({
            "epoch": self.charter.epoch,
            "nodes": self.charter.nodes.iter().enumerate().map(node).collect::<Vec<_>>(),
            "restoring": self.charter.estates.iter().map(|node| &node.name).collect::<Vec<_>>(),
            "unreadable": self.charter.estates.iter().filter(|node| node.is_unreadable).map(|node| &node.name).collect::<Vec<_>>(),
            "joins_wait": status.joins_wait,
            "proxies": status.proxies,
            "across": ACROSS,
            "territory": self.territory,
        })
    }
}
