//! The admin server's connections: hyper on one thread, one request to a connection, and a bound on everything.
//!
//! That thread answers all that needs no token, so neither idle connections nor the API's work delay a probe.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::guard::Guard;
use super::http::{Request, Response};
use super::node::{Node, lock};
use super::routes;

/// One more connection closes the oldest that is not waiting for the API.
const MAX_CONNECTIONS: usize = 256;
/// Requests to the API wait for the workers, so they run on other threads, which start as they are needed.
const API_THREADS: usize = 16;
/// Requests to the API that may wait for a thread. One more gets 503.
const API_WAITING: usize = 64;
/// What hyper may buffer of one request. [`Request::read`] has lower limits, and names them in its refusals.
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// From the connection to the end of its request.
const REQUEST_TIME: Duration = Duration::from_secs(2);
/// For a response, and as much again for each 2 MiB of it.
const RESPONSE_TIME: Duration = Duration::from_secs(5);
/// For the responses that are under way when the server stops.
const STOP_TIME: Duration = Duration::from_millis(500);
const LINGER_TIME: Duration = Duration::from_millis(100);

/// A running server, which stops when this is dropped.
pub struct Server {
    pub address: SocketAddr,
    running: Option<(oneshot::Sender<()>, std::thread::JoinHandle<()>)>,
}

struct Shared {
    node: Arc<Node>,
    guard: Arc<Guard>,
    api_places: Arc<Semaphore>,
}

/// What a connection is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Request,
    Api,
    Response { deadline: Instant },
}

struct Connection {
    task: JoinHandle<()>,
    stage: Arc<Mutex<Stage>>,
}

impl Server {
    pub fn start(listener: std::net::TcpListener, node: Arc<Node>, guard: Arc<Guard>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("admin-api")
            .max_blocking_threads(API_THREADS)
            // Making and ending a thread interrupts every core of the process.
            .thread_keep_alive(Duration::from_secs(24 * 3_600))
            .build()?;
        let address = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let shared = Shared { node, guard, api_places: Arc::new(Semaphore::new(API_THREADS + API_WAITING)) };
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("admin".to_owned()).spawn(move || {
            runtime.block_on(accept(listener, Arc::new(shared), stopped));
            runtime.shutdown_background();
        })?;
        Ok(Self { address, running: Some((stop, thread)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>, mut stopped: oneshot::Receiver<()>) {
    let mut connections = VecDeque::<Connection>::new();
    loop {
        let next = poll_fn(|context| match Pin::new(&mut stopped).poll(context) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => listener.poll_accept(context).map(Some),
        });
        let Some(accepted) = next.await else { break };
        connections.retain(|connection| !connection.task.is_finished());
        // An error most likely means that the process is out of descriptors.
        if connections.len() >= MAX_CONNECTIONS || accepted.is_err() {
            let oldest = connections.iter().position(|connection| *lock(&connection.stage) != Stage::Api);
            if let Some(connection) = oldest.and_then(|place| connections.remove(place)) {
                connection.task.abort();
                shared.node.answers.evictions.fetch_add(1, Ordering::Relaxed);
            } else {
                sleep(Duration::from_millis(50)).await;
            }
        }
        if let Ok((stream, _)) = accepted {
            let stage = Arc::new(Mutex::new(Stage::Request));
            let task = tokio::spawn(serve(stream, Arc::clone(&shared), Arc::clone(&stage)));
            connections.push_back(Connection { task, stage });
        }
        // Each connection gets to read before a burst of later ones can close it.
        tokio::task::yield_now().await;
    }
    let deadline = Instant::now() + STOP_TIME;
    for Connection { task, stage } in connections {
        if *lock(&stage) != Stage::Request {
            let _ = timeout_at(deadline, task).await;
        }
    }
}

async fn serve(mut stream: TcpStream, shared: Arc<Shared>, stage: Arc<Mutex<Stage>>) {
    let request_deadline = Instant::now() + REQUEST_TIME;
    let Ok(local) = stream.local_addr() else { return };
    // Browsers open connections in advance, so one that stays silent is no error.
    if !matches!(timeout_at(request_deadline, stream.peek(&mut [0])).await, Ok(Ok(1))) {
        return;
    }
    let _ = stream.set_nodelay(true);
    let outcome = {
        let (shared, stage, local) = (&shared, &*stage, local.ip().to_canonical());
        let service = service_fn(move |request| async move {
            let response = respond(request, local, shared, stage).await;
            shared.node.answers.count(response.status);
            let deadline = Instant::now() + RESPONSE_TIME * (1 + (response.body.len() >> 21) as u32);
            *lock(stage) = Stage::Response { deadline };
            Ok::<_, Infallible>(response.into_hyper())
        });
        let mut http = http1::Builder::new();
        http.keep_alive(false).half_close(true).title_case_headers(true);
        http.header_read_timeout(None).max_buf_size(MAX_BUFFER_BYTES);
        let mut exchange = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
        let deadline = || match *lock(stage) {
            Stage::Request => request_deadline,
            Stage::Api => Instant::now() + RESPONSE_TIME,
            Stage::Response { deadline } => deadline,
        };
        loop {
            match timeout_at(deadline(), &mut exchange).await {
                Ok(outcome) => break Some(outcome),
                Err(_) if Instant::now() >= deadline() => break None,
                Err(_) => {}
            }
        }
    };
    let is_unanswered = *lock(&stage) == Stage::Request;
    match outcome {
        // hyper has answered these by itself.
        Some(Err(error)) if error.is_parse_too_large() => shared.node.answers.count(431),
        Some(Err(error)) if error.is_parse() => shared.node.answers.count(400),
        None if is_unanswered => {
            // hyper cannot answer a request that it has not read. A new socket's buffer has room for this.
            let body = "{\"error\":\"the request took too long to come\"}\n";
            let head = "HTTP/1.1 408 Request Timeout\r\nContent-Type: application/json\r\nConnection: close";
            shared.node.answers.count(408);
            let _ = stream
                .try_write(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes());
        }
        _ => {}
    }
    let _ = timeout(LINGER_TIME, discard_input(&stream)).await;
}

/// Closing with bytes unread resets the connection, which could destroy a refusal before the peer has read it.
async fn discard_input(stream: &TcpStream) -> io::Result<()> {
    loop {
        stream.readable().await?;
        match stream.try_read(&mut [0; 4_096]) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => tokio::task::yield_now().await,
        }
    }
}

async fn respond(
    request: hyper::Request<Incoming>,
    local: IpAddr,
    shared: &Shared,
    stage: &Mutex<Stage>,
) -> Response {
    let request = match Request::read(request, local).await {
        Ok(request) => request,
        Err(refusal) => return refusal,
    };
    if let Some(response) = routes::answer_at_once(&shared.node, &shared.guard, &request) {
        return response;
    }
    if request.path == routes::POST_PATH {
        *lock(stage) = Stage::Api;
        return routes::answer_post(&shared.node, &request).await.unwrap_or_else(|refusal| refusal);
    }
    let Ok(place) = Arc::clone(&shared.api_places).try_acquire_owned() else {
        return Response::error(503, "the admin server has too many requests");
    };
    *lock(stage) = Stage::Api;
    let node = Arc::clone(&shared.node);
    let answer = tokio::task::spawn_blocking(move || {
        let _place = place;
        routes::answer_api(&node, &request)
    });
    answer.await.unwrap_or_else(|_| Response::error(500, "the handler panicked: see the server's log"))
}
