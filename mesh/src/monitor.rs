//! Evicting a dead node long before its lease runs out.
//!
//! The first member of the cluster map monitors all others, and the second monitors the first. A node acts only for
//! [`CONFIRMATION`] after it last knew that it was not suspected: from the cluster map, or from its monitor's heartbeat.
//! So an outage of the registry stops nobody, and neither does a broken link.
//!
//! A monitor that stops hearing a node lists it as a suspect in the cluster map, and confirms it no more. A suspect that
//! reaches the registry takes itself off the list. One that has stayed there for [`CONFIRMATION`] has stopped acting.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cluster_map::Suspect;
use crate::{ClusterMap, LinkStatus, NodeId};

pub const CONFIRMATION: Duration = Duration::from_secs(2);
/// How long a monitor waits. The margin is for clocks' rates, and for the work in hand.
const WAIT: Duration = Duration::from_millis(2_125);
/// Suspects take themselves off the list one after another, each by compare-and-swap. So a monitor whose own link is
/// broken must list only a few at a time, or some would be too late.
const MOST_SUSPECTS: usize = 2;
const LISTING_INTERVAL: Duration = Duration::from_secs(1);

/// The node that may evict `node`. It changes only when that one has left the cluster map, and so has stopped.
pub fn monitor_of(cluster_map: &ClusterMap, node: NodeId) -> Option<NodeId> {
    cluster_map.nodes.iter().map(|member| member.id).find(|&other| other != node)
}

/// One node's suspicions.
#[derive(Default)]
pub struct Monitor {
    /// Each suspicion that the peer links had been told of, and by when.
    since: BTreeMap<Suspect, Duration>,
    /// When each member was last listed.
    suspected: BTreeMap<NodeId, Duration>,
}

impl Monitor {
    /// Notes the suspicions of the `cluster_map` that the peer links of `me` have been told of before `now`.
    pub fn follow(&mut self, now: Duration, me: NodeId, cluster_map: &ClusterMap) {
        self.since.retain(|suspect, _| cluster_map.suspects.contains(suspect));
        for &suspect in cluster_map.suspects.iter().filter(|it| monitor_of(cluster_map, it.node) == Some(me))
        {
            self.since.entry(suspect).or_insert(now);
        }
        self.suspected.retain(|&node, _| cluster_map.has(node));
    }

    /// Whether `suspect` has stopped acting for good, provided that it is evicted from a map that still lists it.
    pub fn has_stopped(&self, now: Duration, suspect: &Suspect) -> bool {
        self.since.get(suspect).is_some_and(|&since| now >= since + WAIT)
    }

    /// Lists the nodes that `me` monitors and no longer hears, in a `cluster_map` that was read at `revision`.
    pub fn suspect(
        &mut self,
        now: Duration,
        me: NodeId,
        links: &[LinkStatus],
        cluster_map: &mut ClusterMap,
        revision: u64,
    ) {
        if self.suspected.values().any(|&at| now < at + LISTING_INTERVAL) {
            return;
        }
        // A node that has never answered may not know that it has a monitor.
        let silent = links.iter().filter(|link| link.has_answered && !link.is_open).map(|link| link.node);
        let is_ours = |&node: &NodeId| cluster_map.has(node) && monitor_of(cluster_map, node) == Some(me);
        let mut silent: Vec<_> = silent.filter(is_ours).filter(|&node| !cluster_map.suspects(node)).collect();
        silent.sort_by_key(|node| self.suspected.get(node).copied());
        for node in silent.into_iter().take(MOST_SUSPECTS.saturating_sub(cluster_map.suspects.len())) {
            cluster_map.suspects.push(Suspect { node, revision });
            self.suspected.insert(node, now);
        }
    }
}
