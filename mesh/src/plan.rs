//! How the cluster map follows the nodes: failed nodes are evicted, and the others get equal shares of the work.

use std::collections::BTreeMap;

use crate::cluster_map::{Range, Report};
use crate::{ClusterMap, NodeId};

/// The work that each of the equal areas counts for when it is empty: that of a fifth of a player or so. It spreads
/// an empty world evenly, and keeps a few entities from moving borders.
const WORK_OF_AREA: u64 = 32;
/// The busiest node's share, in percent of the mean, above which ranges are drawn anew.
const TOLERANCE_PERCENT: u64 = 125;

/// The reports of the nodes whose leases hold.
pub type Living = BTreeMap<NodeId, Report>;

/// Lists each node that has lost its lease as failed, and gives its range to a neighbour.
pub fn evict(cluster_map: &mut ClusterMap, living: &Living) {
    cluster_map.failed.extend(cluster_map.nodes.extract_if(.., |node| !living.contains_key(&node.id)));
    cluster_map.suspects.retain(|suspect| living.contains_key(&suspect.node));
    cluster_map.ranges.retain(|range| living.contains_key(&range.node));
    if cluster_map.ranges.is_empty() {
        cluster_map.ranges.extend(cluster_map.nodes.first().map(|node| Range { node: node.id, start: 0 }));
    }
    if let Some(first) = cluster_map.ranges.first_mut() {
        first.start = 0;
    }
}

/// Cuts the ranges anew if a node has come or is draining, or if they `may_shift` and are uneven.
/// `areas` are the first codes of equal areas.
pub fn share(cluster_map: &mut ClusterMap, living: &Living, areas: &[u32], may_shift: bool) {
    let stays = |node: &NodeId| living.get(node).is_some_and(|report| !report.is_draining);
    let work = |node: &NodeId| living.get(node).map_or(0, Report::work);
    let holders: Vec<_> = cluster_map.ranges.iter().map(|range| range.node).collect();
    let mut nodes: Vec<_> = holders.iter().copied().filter(stays).collect();
    for newcomer in
        cluster_map.nodes.iter().map(|node| node.id).filter(|node| stays(node) && !holders.contains(node))
    {
        let busiest = (0..nodes.len()).max_by_key(|&place| work(&nodes[place]));
        nodes.insert(busiest.map_or(0, |place| place + 1), newcomer);
    }
    if nodes.is_empty() || (nodes == holders && !may_shift) {
        return;
    }
    let reported =
        living.values().flat_map(|report| &report.load).map(|&(code, work)| (code, u64::from(work)));
    let mut samples: Vec<_> = reported.chain(areas.iter().map(|&code| (code, WORK_OF_AREA))).collect();
    samples.sort_unstable();
    let (ranges, total) = (cut(&nodes, &samples), samples.iter().map(|&(_, work)| work).sum::<u64>());
    let (before, after) = (largest(&cluster_map.ranges, &samples), largest(&ranges, &samples));
    let is_uneven = before * nodes.len() as u64 * 100 > total * TOLERANCE_PERCENT;
    if nodes != holders || (is_uneven && after * 110 < before * 100) {
        cluster_map.ranges = ranges;
    }
}

fn cut(nodes: &[NodeId], samples: &[(u32, u64)]) -> Vec<Range> {
    let total: u64 = samples.iter().map(|&(_, work)| work).sum();
    let (mut rest, mut passed) = (samples.iter().peekable(), 0);
    let range = |(place, &node): (usize, &NodeId)| {
        let target = total * place as u64 / nodes.len() as u64;
        while let Some((_, work)) = rest.next_if(|(_, work)| passed + work / 2 < target) {
            passed += work;
        }
        Range { node, start: if place == 0 { 0 } else { rest.peek().map_or(u32::MAX, |(code, _)| *code) } }
    };
    nodes.iter().enumerate().map(range).collect()
}

/// The most work in any one range.
fn largest(ranges: &[Range], samples: &[(u32, u64)]) -> u64 {
    let mut shares = vec![0; ranges.len()];
    for &(code, work) in samples {
        shares[ranges.partition_point(|range| range.start <= code).saturating_sub(1)] += work;
    }
    shares.into_iter().max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster_map(nodes: u64, starts: &[(u64, u32)]) -> ClusterMap {
        let world = r#"{"game":"","schema":"","wire_version":1,"key":"","protocol_id":0,"workload":"","players":1,
            "tick_hz":60,"max_rewind_ms":0,"seed":0}"#;
        let mut cluster_map = ClusterMap::new(serde_json::from_str(world).unwrap(), 0);
        let address = "192.0.2.1:1".parse().unwrap();
        cluster_map.nodes = (1..=nodes)
            .map(|id| crate::Member {
                id: NodeId(id),
                name: String::new(),
                address,
                public_address: address,
                second_public_address: None,
                is_unreadable: false,
            })
            .collect();
        cluster_map.ranges =
            starts.iter().map(|&(node, start)| Range { node: NodeId(node), start }).collect();
        cluster_map
    }

    fn living(loads: &[(u64, &[(u32, u32)])]) -> Living {
        loads
            .iter()
            .map(|&(id, load)| (NodeId(id), Report { is_draining: false, load: load.to_vec() }))
            .collect()
    }

    fn starts(cluster_map: &ClusterMap) -> Vec<(u64, u32)> {
        cluster_map.ranges.iter().map(|range| (range.node.0, range.start)).collect()
    }

    #[test]
    fn an_empty_world_is_shared_by_area_and_a_full_one_by_work() {
        let areas: Vec<_> = (0..64).map(|area| area * 100).collect();
        let mut empty = cluster_map(2, &[(1, 0)]);
        share(&mut empty, &living(&[(1, &[]), (2, &[])]), &areas, false);
        assert_eq!(starts(&empty), [(1, 0), (2, 3_200)]);

        let crowd: Vec<_> = (0..10).map(|code| (code, 100_000)).collect();
        let mut full = empty.clone();
        share(&mut full, &living(&[(1, &crowd), (2, &[])]), &areas, false);
        assert_eq!(full, empty, "ranges shift only when they may");
        share(&mut full, &living(&[(1, &crowd), (2, &[])]), &areas, true);
        assert_eq!(starts(&full), [(1, 0), (2, 5)]);
    }

    #[test]
    fn a_dead_node_is_listed_as_failed_and_leaves_its_range_to_a_neighbour() {
        let mut mesh = cluster_map(3, &[(1, 0), (2, 10), (3, 20)]);
        evict(&mut mesh, &living(&[(2, &[]), (3, &[])]));
        assert_eq!(
            (starts(&mesh), mesh.failed[0].id, mesh.nodes.len()),
            (vec![(2, 0), (3, 20)], NodeId(1), 2)
        );
    }

    #[test]
    fn a_draining_node_loses_its_range_unless_all_are_draining() {
        let (mut mesh, mut nodes) = (cluster_map(2, &[(1, 0), (2, 10)]), living(&[(1, &[]), (2, &[])]));
        for id in [1, 2] {
            nodes.get_mut(&NodeId(id)).unwrap().is_draining = true;
            share(&mut mesh, &nodes, &[0, 10], false);
            assert_eq!(starts(&mesh), [(2, 0)]);
        }
    }

    #[test]
    fn a_cluster_map_with_a_range_of_nobody_is_refused() {
        assert!(ClusterMap::read(&cluster_map(1, &[(1, 0)]).write()).is_ok());
        assert!(
            ClusterMap::read(&cluster_map(1, &[(2, 0)]).write())
                .unwrap_err()
                .to_string()
                .contains("impossible")
        );
        assert!(ClusterMap::read(br#"{"version":9}"#).unwrap_err().to_string().contains("mesh version is 9"));
    }
}
