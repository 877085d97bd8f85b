//! Listing and finding clients and rooms, and kicking.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};
use tickmesh_shard_workers::{AdminRequest, ClientState};

use super::http::{Request, Response};
use super::node::{Node, lock};
use crate::cli::options::{Mode, parse_id};
use crate::cli::summary::{milliseconds, rounded};

/// Client indices that one tick describes, so that a listing holds no tick up.
const INDICES_PER_TICK: u32 = 1_024;
/// However many ask, the workers list their clients no more often.
const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_LIMIT: usize = 10_000;
const MAX_REASON_BYTES: usize = 400;

pub struct Listing {
    finished: Instant,
    clients: Arc<Vec<ClientState>>,
}

/// Adds the clients at `indices` to `all`, within one tick. Returns an index above all that are in use.
fn gather(node: &Node, indices: Range<u32>, all: &mut Vec<ClientState>) -> Result<u32, Response> {
    let request = |_| AdminRequest::List {
        indices: indices.clone(),
        clients: Vec::with_capacity(indices.len()),
        end: 0,
    };
    let mut highest = 0;
    for answer in node.run(request)? {
        if let AdminRequest::List { clients, end, .. } = answer {
            all.extend(clients);
            highest = highest.max(end);
        }
    }
    Ok(highest)
}

/// Every client, in order of id, from a listing that finished after `since`.
fn everyone(node: &Node, since: Option<Instant>) -> Result<Arc<Vec<ClientState>>, Response> {
    let mut listing = lock(&node.listing);
    if let Some(listing) = listing.as_ref().filter(|it| Some(it.finished) > since) {
        return Ok(Arc::clone(&listing.clients));
    }
    let (mut all, mut first, mut highest) = (Vec::new(), 0, 1);
    while first < highest {
        highest = highest.max(gather(node, first..first + INDICES_PER_TICK, &mut all)?);
        first += INDICES_PER_TICK;
    }
    all.sort_unstable_by_key(|client| client.client_id);
    Ok(Arc::clone(&listing.insert(Listing { finished: Instant::now(), clients: Arc::new(all) }).clients))
}

fn lately(node: &Node) -> Result<Arc<Vec<ClientState>>, Response> {
    everyone(node, Instant::now().checked_sub(FRESH_FOR))
}

/// Answers with what `act` gives for a client's index. `act` gives `None` if the client is no longer at that index.
fn with_index(
    node: &Node,
    client_id: u64,
    act: impl Fn(u32) -> Result<Option<Value>, Response>,
) -> Result<Response, Response> {
    // The kept listing will do at any age, unless the client has come, or come back, since.
    for since in [None, Some(Instant::now())] {
        let index = everyone(node, since)?.iter().find(|it| it.client_id == client_id).map(|it| it.index);
        if let Some(answer) = index.map_or(Ok(None), &act)? {
            return Ok(Response::json(&answer));
        }
    }
    Err(Response::error(404, format!("client {client_id} is not playing here")))
}

fn parse_client_id(id: &str) -> Result<u64, Response> {
    parse_id(id).map_err(|cause| Response::error(400, format!("client id {id:?}: {cause}")))
}

/// Which part of a list is wanted.
struct Selection {
    /// Higher is worse, and comes first.
    badness: fn(&ClientState) -> f32,
    /// Part of an id or a name, in lower case.
    find: Option<String>,
    offset: usize,
    limit: usize,
}

impl Selection {
    fn parse(query: &str) -> Result<Self, Response> {
        let mut selection = Self { badness: |_| 0.0, find: None, offset: 0, limit: 100 };
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            match (key, value, value.parse()) {
                ("sort", "id", _) => selection.badness = |_| 0.0,
                ("sort", "ping", _) => selection.badness = |it| it.link.ping.as_secs_f32(),
                ("sort", "loss", _) => selection.badness = |it| it.link.loss,
                ("sort", "choke", _) => selection.badness = |it| it.choke,
                ("find", ..) => {
                    let text =
                        percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().to_lowercase();
                    selection.find = (!text.is_empty()).then_some(text);
                }
                ("offset", _, Ok(offset)) => selection.offset = offset,
                ("limit", _, Ok(limit @ ..=MAX_LIMIT)) => selection.limit = limit,
                _ => {
                    let known =
                        format!("sort=id|ping|loss|choke, find=TEXT, offset=N and limit=N up to {MAX_LIMIT}");
                    return Err(Response::error(400, format!("{pair:?} is not among {known}")));
                }
            }
        }
        Ok(selection)
    }

    /// Higher comes first, and `None` does not match. A whole id or name comes before all that only contain it.
    fn rank(&self, client: &ClientState) -> Option<f32> {
        let badness = (self.badness)(client);
        let Some(text) = &self.find else { return Some(badness) };
        let name = client.label.text().to_lowercase();
        if name == *text || parse_id(text) == Ok(client.client_id) {
            return Some(f32::INFINITY);
        }
        (name.contains(text) || client.client_id.to_string().contains(text)).then_some(badness)
    }

    /// How many `items` have a rank, and the wanted part of those.
    fn of<T>(
        &self,
        items: impl Iterator<Item = T>,
        rank: impl Fn(&T) -> Option<f32>,
    ) -> (usize, impl Iterator<Item = T>) {
        let mut ranked: Vec<_> = items.filter_map(|item| Some((rank(&item)?, item))).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        (ranked.len(), ranked.into_iter().map(|(_, item)| item).skip(self.offset).take(self.limit))
    }
}

pub fn list(node: &Node, query: &str) -> Result<Response, Response> {
    let (selection, all) = (Selection::parse(query)?, lately(node)?);
    let (matches, clients) = selection.of(all.iter(), |it| selection.rank(it));
    let clients: Vec<_> = clients.map(describe).collect();
    Ok(Response::json(&json!({"total": all.len(), "matches": matches, "clients": clients})))
}

/// One client, as it is in this tick.
pub fn show(node: &Node, id: &str) -> Result<Response, Response> {
    let client_id = parse_client_id(id)?;
    with_index(node, client_id, |index| {
        let mut found = Vec::new();
        gather(node, index..index + 1, &mut found)?;
        Ok(found.iter().find(|it| it.client_id == client_id).map(describe))
    })
}

/// Ids are strings, since JavaScript's numbers cannot hold 64 bits.
fn describe(client: &ClientState) -> Value {
    let ClientState { link, pace, room, .. } = client;
    let mut row = json!({
        "id": client.client_id.to_string(),
        "name": client.label.text(),
        "address": client.address,
        "worker": client.worker,
        "ping_ms": rounded(milliseconds(link.ping), 2),
        "jitter_ms": rounded(milliseconds(link.jitter), 2),
        "loss": rounded(link.loss.into(), 3),
        "choke": rounded(client.choke.into(), 3),
        "bytes_sent": link.bytes_sent,
        "bytes_received": link.bytes_received,
    });
    if let Some(room) = room {
        row["room"] = room.id.to_string().into();
        row["seat"] = (room.place < room.seats).then_some(room.place).into();
    } else {
        row["visible"] = client.visible.into();
        row["rate"] = pace.rate.into();
        row["updaterate"] = pace.current_update_hz.into();
        row["cmdrate"] = pace.command_hz.into();
    }
    if let Some((id, position)) = client.avatar {
        let position = position.map(|at| [at.x, at.y, at.z].map(|length| rounded(length.to_f64(), 2)));
        row["avatar"] = json!({"id": format!("{:016x}", id.0), "position": position});
    }
    row
}

pub fn rooms(node: &Node, query: &str) -> Result<Response, Response> {
    if node.mode == Mode::World {
        return Err(Response::error(409, "this server runs one shared world, not rooms"));
    }
    let (selection, all, mut rooms) = (Selection::parse(query)?, lately(node)?, BTreeMap::new());
    for (client, room) in all.iter().filter_map(|client| Some((client, client.room?))) {
        rooms.entry(room.id).or_insert_with(|| (room, Vec::new())).1.push(client);
    }
    let total = rooms.len();
    let worst =
        |members: &[&ClientState]| members.iter().filter_map(|it| selection.rank(it)).reduce(f32::max);
    let (matches, rooms) = selection.of(rooms.into_values(), |(_, members)| worst(members));
    let rooms = rooms.map(|(room, members)| {
        let members: Vec<_> = members.into_iter().map(describe).collect();
        let worker = members[0]["worker"].clone();
        json!({"id": room.id.to_string(), "worker": worker, "seats": room.seats, "turn": room.turn.0, "members": members})
    });
    Ok(Response::json(&json!({"total": total, "matches": matches, "rooms": rooms.collect::<Vec<_>>()})))
}

pub fn kick(node: &Node, id: &str, request: &Request) -> Result<Response, Response> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        reason: Option<String>,
    }
    let client_id = parse_client_id(id)?;
    let text = request.json::<Body>()?.reason.unwrap_or_else(|| "an operator removed this player".to_owned());
    if text.len() > MAX_REASON_BYTES {
        return Err(Response::error(400, format!("a reason has at most {MAX_REASON_BYTES} bytes")));
    }
    with_index(node, client_id, |index| {
        let answers =
            node.run(|_| AdminRequest::Kick { index, client_id, text: text.clone(), found: false })?;
        if !answers.iter().any(|answer| matches!(answer, AdminRequest::Kick { found: true, .. })) {
            return Ok(None);
        }
        if let Some(listing) = &mut *lock(&node.listing) {
            Arc::make_mut(&mut listing.clients).retain(|it| (it.index, it.client_id) != (index, client_id));
        }
        log!("admin: kicked client {client_id}: {text:?}");
        Ok(Some(json!({"kicked": client_id.to_string()})))
    })
}
