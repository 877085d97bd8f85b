//! `POST /api/v1/profile`: the profiler, on a live server.

use std::time::{Duration, Instant};

use serde::Deserialize;

use super::http::{Request, Response};
use super::node::{Node, wait_for};
use crate::profile::Profile;

const MOST_SECONDS: f64 = 60.0;

pub fn take(node: &Node, request: &Request) -> Result<Response, Response> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        seconds: Option<f64>,
    }
    let seconds = request.json::<Body>()?.seconds.unwrap_or(5.0);
    if !(seconds > 0.0 && seconds <= MOST_SECONDS) {
        return Err(Response::error(
            400,
            format!("seconds is {seconds}, not over 0 and at most {MOST_SECONDS}"),
        ));
    }
    node.need_world("have no profiler")?;
    let profiler = node.profiler.try_lock().map_err(|_| Response::error(409, "a profile is under way"))?;
    log!("admin: profiling for {seconds} s");
    let (began, mut workers) = (Instant::now(), Vec::new());
    profiler.switch(true);
    std::thread::sleep(Duration::from_secs_f64(seconds));
    profiler.switch(false);
    let seconds = began.elapsed().as_secs_f64();
    for _ in 0..node.workers {
        workers.push(wait_for(|| profiler.poll())?);
    }
    Ok(Response::json(&Profile::new(workers, seconds).json()))
}
