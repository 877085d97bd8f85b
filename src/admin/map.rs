//! The map: who owns what, a sample of the entities, and the last handoffs.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tickmesh_shard_workers::{AdminRequest, MapSnapshot, PartitionMap};
use tickmesh_sim::Fixed;

use super::http::Response;
use super::node::{Node, lock};

/// A larger world is sampled, so that a map costs the workers the same at any size.
const MOST_DOTS: u64 = 6_000;
/// However many pages are open, the workers draw no more often.
const FRESH_FOR: Duration = Duration::from_millis(200);

pub struct Map {
    partition_map: PartitionMap,
    /// The partition map as it is sent. Its edition counts the changes.
    ranges: Value,
    edition: u64,
    last: Option<(Instant, Response)>,
}

impl Map {
    pub fn new(partition_map: PartitionMap) -> Self {
        Self { ranges: ranges(&partition_map, 0), partition_map, edition: 0, last: None }
    }
}

/// The squares in runs: twice the owner, plus one in a border band, and then how many such follow each other.
/// Another node's squares are -1.
fn ranges(partition_map: &PartitionMap, edition: u64) -> Value {
    let value = |(owner, in_band)| 2 * owner as i64 + i64::from(in_band);
    let squares: Vec<_> = partition_map.squares().map(|square| square.map_or(-1, value)).collect();
    let runs: Vec<_> = squares.chunk_by(|a, b| a == b).flat_map(|run| [run[0], run.len() as i64]).collect();
    let (across, side) = partition_map.grid();
    json!({"edition": edition, "across": across, "square_m": side.to_f64(), "runs": runs})
}

fn metres(length: Fixed) -> Value {
    crate::cli::summary::rounded(length.to_f64(), 1)
}

fn shard(snapshot: &MapSnapshot) -> Value {
    // The low bits of an id are enough for a page to follow a dot from one map to the next.
    let dots = snapshot.dots.iter().flat_map(|dot| {
        [
            (dot.id.0 as u32).into(),
            metres(dot.position.x),
            metres(dot.position.y),
            u8::from(dot.is_player).into(),
        ]
    });
    let handoffs =
        snapshot.crossings.iter().map(|(number, at, to)| json!([number, metres(at.x), metres(at.y), to]));
    json!({"dots": dots.collect::<Vec<_>>(), "handoffs": handoffs.collect::<Vec<_>>()})
}

pub fn draw(node: &Node) -> Result<Response, Response> {
    node.need_world("have no map")?;
    let map = &mut *lock(&node.map);
    if let Some((_, response)) = map.last.as_ref().filter(|(drawn, _)| drawn.elapsed() < FRESH_FOR) {
        return Ok(response.clone());
    }
    let (began, entities) =
        (Instant::now(), node.board().latest.workers.iter().map(|it| it.entities).collect::<Vec<_>>());
    let stride = entities.iter().sum::<u64>().div_ceil(MOST_DOTS).max(1);
    // A shard may have grown since it was counted.
    let room = |worker: usize| (2 * entities[worker] / stride + 1_024) as usize;
    let answers = node
        .run(|worker| AdminRequest::MapSnapshot(Box::new(MapSnapshot::new(stride as usize, room(worker)))))?;
    let snapshots = answers
        .into_iter()
        .filter_map(|it| if let AdminRequest::MapSnapshot(snapshot) = it { Some(snapshot) } else { None });
    let snapshots: Vec<_> = snapshots.collect();
    if map.partition_map.follow(&snapshots[0]) {
        map.edition += 1;
        map.ranges = ranges(&map.partition_map, map.edition);
    }
    let mut document = json!({
        "side_m": metres(node.geometry.side),
        "view_radius_m": metres(node.geometry.view_radius),
        "stride": stride,
        "ranges": map.ranges,
    });
    document["shards"] = snapshots.iter().map(|snapshot| shard(snapshot)).collect();
    Ok(map.last.insert((began, Response::json(&document))).1.clone())
}
