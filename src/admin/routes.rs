//! Which request goes where, and the routes that are too small for a file.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tickmesh_shard_workers::{AdminRequest, Clock};

use super::board::State;
use super::guard::Guard;
use super::http::{Request, Response};
use super::node::{Node, wait_for};
use super::{capture, clients, map, metrics, profile, rates, status};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: [(&str, &str, &str); 17] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/live.css", "text/css; charset=utf-8", include_str!("page/live.css")),
    ("/live.js", SCRIPT, include_str!("page/live.js")),
    ("/actions.js", SCRIPT, include_str!("page/actions.js")),
    ("/charts.js", SCRIPT, include_str!("page/charts.js")),
    ("/clients.js", SCRIPT, include_str!("page/clients.js")),
    ("/kit.js", SCRIPT, include_str!("page/kit.js")),
    ("/map.js", SCRIPT, include_str!("page/map.js")),
    ("/nodes.js", SCRIPT, include_str!("page/nodes.js")),
    ("/panels.js", SCRIPT, include_str!("page/panels.js")),
    ("/profile.js", SCRIPT, include_str!("page/profile.js")),
    ("/request.js", SCRIPT, include_str!("page/request.js")),
    ("/rooms.js", SCRIPT, include_str!("page/rooms.js")),
    ("/state.js", SCRIPT, include_str!("page/state.js")),
    ("/territory.js", SCRIPT, include_str!("page/territory.js")),
    ("/viewport.js", SCRIPT, include_str!("page/viewport.js")),
];

type Outcome = Result<Response, Response>;

/// Answers what needs no token and no worker, and refuses the rest if it lacks the token. `None` is for
/// [`answer_api`].
pub fn answer_at_once(node: &Node, guard: &Guard, request: &Request) -> Option<Response> {
    route_at_once(node, guard, request).unwrap_or_else(Some)
}

fn route_at_once(node: &Node, guard: &Guard, request: &Request) -> Result<Option<Response>, Response> {
    // A load balancer knows the server by any name or none, and a probe tells one word.
    let passes: Option<fn(State) -> bool> = match request.path.as_str() {
        "/healthz" => Some(|state| state != State::Stalled),
        "/readyz" => Some(|state| state == State::Ready),
        _ => None,
    };
    if let Some(passes) = passes {
        return allow(request, "GET, HEAD, OPTIONS").map(|()| Some(probe(node, passes)));
    }
    guard.check_place(request)?;
    if request.path == "/metrics" {
        return allow(request, "GET, HEAD").map(|()| Some(metrics::expose(node)));
    }
    // The page's files are the same on every server, and the page must load before it can present the token.
    if let Some((_, kind, text)) = PAGE.iter().find(|(name, ..)| *name == request.path) {
        return allow(request, "GET, HEAD").map(|()| Some(Response::new(kind, text.as_bytes())));
    }
    if !request.path.starts_with("/api/") {
        return Err(not_found(request));
    }
    guard.check_token(request).map(|()| None)
}

/// The one route of the API that waits without a thread.
pub const POST_PATH: &str = "/api/v1/post";

/// Answers a request for [`POST_PATH`] that has the token.
pub async fn answer_post(node: &Node, request: &Request) -> Outcome {
    allow(request, "POST")?;
    node.need_world("take no commands")?;
    node.poster.post(request).await
}

/// Answers any other request that has the token. It may wait for the workers.
pub fn answer_api(node: &Node, request: &Request) -> Response {
    route_api(node, request).unwrap_or_else(|refusal| refusal)
}

fn route_api(node: &Node, request: &Request) -> Outcome {
    let method = request.method.as_str();
    let (read, change) = (|| allow(request, "GET, HEAD"), || allow(request, "POST"));
    match request.path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["api", "v1", "status"] => read().map(|()| Response::json(&status::document(node))),
        ["api", "v1", "map"] => read().and_then(|()| map::draw(node)),
        ["api", "v1", "clients"] => read().and_then(|()| clients::list(node, &request.query)),
        ["api", "v1", "rooms"] => read().and_then(|()| clients::rooms(node, &request.query)),
        ["api", "v1", "clients", id] => read().and_then(|()| clients::show(node, id)),
        ["api", "v1", "clients", id, "kick"] => change().and_then(|()| clients::kick(node, id, request)),
        ["api", "v1", "rates"] if method == "POST" => change().and_then(|()| rates::change(node, request)),
        ["api", "v1", "rates"] => allow(request, "GET, HEAD, POST").and_then(|()| rates::show(node)),
        ["api", "v1", "drain"] => change().and_then(|()| drain(node, request)),
        ["api", "v1", "checkpoint"] => change().and_then(|()| checkpoint(node, request)),
        ["api", "v1", "capture"] => change().and_then(|()| capture::take(node, request)),
        ["api", "v1", "profile"] => change().and_then(|()| profile::take(node, request)),
        _ => Err(not_found(request)),
    }
}

fn allow(request: &Request, methods: &str) -> Result<(), Response> {
    if methods.split(", ").any(|allowed| allowed == request.method) {
        return Ok(());
    }
    Err(Response::error(405, format!("{} takes {methods}", request.path)).with("Allow", methods))
}

fn not_found(request: &Request) -> Response {
    Response::error(404, format!("there is nothing at {}", request.path))
}

fn probe(node: &Node, passes: fn(State) -> bool) -> Response {
    let state = node.state();
    let response = Response::new("text/plain; charset=utf-8", format!("{}\n", state.name()).into_bytes());
    response.with_status(if passes(state) { 200 } else { 503 })
}

fn drain(node: &Node, request: &Request) -> Outcome {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        deadline_s: Option<f64>,
    }
    let seconds = request.json::<Body>()?.deadline_s.unwrap_or(300.0);
    if !(0.0..=604_800.0).contains(&seconds) {
        return Err(Response::error(400, format!("deadline_s is {seconds}, not from 0 to 604800")));
    }
    node.drain.begin();
    // An empty admin request, so that nobody gets in after the answer. Workers too slow for it drain all the same.
    let _ = node.run(|_| AdminRequest::List { indices: 0..0, clients: Vec::new(), end: 0 });
    let mut board = node.board();
    board.drain_deadline = Some(node.clock.now() + Duration::from_secs_f64(seconds));
    let players = board.latest.sum().players;
    drop(board);
    log!("admin: draining {players} players, for at most {seconds} s");
    Ok(Response::json(&json!({"players": players, "deadline_s": seconds})).with_status(202))
}

fn checkpoint(node: &Node, request: &Request) -> Outcome {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {}
    request.json::<Body>()?;
    node.need_world("have no shared world to save")?;
    if node.settings().journal.is_none() {
        return Err(Response::error(
            409,
            "this server has nowhere to put a checkpoint: start it with --state-dir or --record",
        ));
    }
    let (asked, failed) = {
        let mut board = node.board();
        board.storage.wants_checkpoint = true;
        (board.tick, board.storage.failed_checkpoints)
    };
    let tick = wait_for(|| {
        let board = node.board();
        let of_state = (board.storage.failed_checkpoints > failed)
            .then(|| board.storage.state_failure.clone().unwrap_or("the disk is busy".into()));
        match of_state.or(board.storage.recording_failure.clone()) {
            Some(cause) => {
                Some(Err(Response::error(507, format!("the checkpoint was not written: {cause}"))))
            }
            None => board.storage.checkpoint.filter(|&tick| tick > asked).map(Ok),
        }
    })??;
    log!("admin: checkpoint at tick {tick}");
    Ok(Response::json(&json!({"tick": tick.0})).with_status(202))
}
