//! The node, as the admin server's threads see it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tickmesh_shard_workers::{
    AdminHandle, AdminRequest, Clock, Drain, PartitionMap, Profiler, Settings, SystemClock,
};
use tickmesh_sim::{Game, Geometry};

use super::Subject;
use super::board::{Board, State};
use super::clients::Listing;
use super::http::{Answers, Response};
use super::map::Map;
use super::post::Poster;
use crate::builder::Metric;
use crate::cli::options::Mode;
pub(super) use crate::server::runtime::lock;
use crate::server::sinks::ReportSinks;

/// How long the workers get for anything that they are asked.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Node {
    pub game: &'static str,
    pub geometry: Geometry,
    pub mode: Mode,
    pub address: SocketAddr,
    pub workers: usize,
    pub clock: SystemClock,
    pub drain: Drain,
    pub answers: Answers,
    pub poster: Poster,
    /// The program's own.
    pub metrics: Arc<[Metric]>,
    /// Held for as long as a profile runs.
    pub profiler: Mutex<Profiler>,
    /// Held while the limits change, so that changes happen one after another.
    pub limiting: Mutex<()>,
    /// Held for as long as a capture runs.
    pub capturing: Mutex<()>,
    pub listing: Mutex<Option<Listing>>,
    pub map: Mutex<Map>,
    settings: Mutex<Arc<Settings>>,
    board: Mutex<Board>,
    admin_handle: Mutex<AdminHandle>,
}

/// Waits until `ready` gives something, for as long as the workers may take.
pub fn wait_for<T>(mut ready: impl FnMut() -> Option<T>) -> Result<T, Response> {
    let began = Instant::now();
    loop {
        match ready() {
            Some(value) => return Ok(value),
            None if began.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(4)),
            None => return Err(Response::error(503, "the workers have not answered, and may yet do it")),
        }
    }
}

impl Node {
    pub fn new<G: Game>(subject: &Subject<G>, sinks: &mut ReportSinks<G>) -> Self {
        let &Subject { rules, settings, mode, address, clock, ref metrics } = subject;
        let (monitor, workers) = (&mut sinks.monitor, sinks.totals.len());
        Self {
            game: G::NAME,
            geometry: rules.geometry,
            mode,
            address,
            workers,
            clock,
            drain: monitor.drain().clone(),
            answers: Answers::default(),
            poster: Poster::new(sinks.inbox.clone()),
            metrics: Arc::clone(metrics),
            profiler: Mutex::new(monitor.profiler().clone()),
            limiting: Mutex::default(),
            capturing: Mutex::default(),
            listing: Mutex::default(),
            map: Mutex::new(Map::new(PartitionMap::new(rules, settings, workers))),
            settings: Mutex::new(Arc::new(settings.clone())),
            board: Mutex::new(Board::new(workers)),
            admin_handle: Mutex::new(monitor.take_admin_handle().expect("a node has one admin server")),
        }
    }

    pub fn board(&self) -> MutexGuard<'_, Board> {
        lock(&self.board)
    }

    pub fn state(&self) -> State {
        self.board().state(self.clock.now(), self.drain.has_begun())
    }

    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&lock(&self.settings))
    }

    /// Refuses on a node that runs rooms.
    pub fn need_world(&self, cause: &str) -> Result<(), Response> {
        let refusal = || Response::error(409, format!("this server runs rooms, which {cause}"));
        (self.mode == Mode::World).then_some(()).ok_or_else(refusal)
    }

    /// Has each worker run the admin request that `make` gives for its number, all in one tick. Returns the answers.
    pub fn run(&self, make: impl FnMut(usize) -> AdminRequest) -> Result<Vec<AdminRequest>, Response> {
        let requests: Vec<_> = (0..self.workers).map(make).collect();
        let limits =
            if let AdminRequest::Limit(settings) = &requests[0] { Some(Arc::clone(settings)) } else { None };
        let id = lock(&self.admin_handle).send(requests);
        let id = id.ok_or_else(|| Response::error(503, "the workers have too much to answer already"))?;
        // Once sent they will be in force, even if the answer is late.
        if let Some(settings) = limits {
            *lock(&self.settings) = settings;
        }
        wait_for(|| lock(&self.admin_handle).take(id))
    }
}
