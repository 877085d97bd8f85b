//! As much HTTP/1.1 as the admin server needs: one request to a connection, and a bound on everything.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The threads stay, since making and ending one interrupts every core of the process.
const THREADS: usize = 16;
/// Connections that may wait for a thread. One more gets 503.
const WAITING: usize = 64;
const MAX_HEAD_BYTES: usize = 16 * 1024;
const MAX_BODY_BYTES: usize = 4 * 1024;
/// From the connection to the end of its request.
const REQUEST_TIME: Duration = Duration::from_secs(2);
/// For a response, and as much again for each 2 MiB of it.
const RESPONSE_TIME: Duration = Duration::from_secs(5);
/// The page may use nothing but its own files, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    /// The address that the peer connected to.
    pub local: IpAddr,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Request {
    /// The value of a header that may come once.
    pub fn header(&self, name: &str) -> Result<Option<&str>, Response> {
        let mut values = self.headers.iter().filter(|(it, _)| it.eq_ignore_ascii_case(name));
        match (values.next(), values.next()) {
            (_, Some(_)) => Err(Response::error(400, format!("there is more than one {name} header"))),
            (value, None) => Ok(value.map(|(_, value)| value.as_str())),
        }
    }

    /// The body, which is a JSON object. None is the same as `{}`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Response> {
        let body = match self.body.trim_ascii() {
            [] => b"{}",
            body @ [b'{', ..] => body,
            _ => return Err(Response::error(400, "the body is not a JSON object")),
        };
        serde_json::from_slice(body).map_err(|error| Response::error(400, format!("in the body: {error}")))
    }
}

#[derive(Clone)]
pub struct Response {
    status: u16,
    kind: &'static str,
    headers: Vec<(&'static str, String)>,
    body: Cow<'static, [u8]>,
}

impl Response {
    pub fn new(kind: &'static str, body: impl Into<Cow<'static, [u8]>>) -> Self {
        Self { status: 200, kind, headers: Vec::new(), body: body.into() }
    }

    pub fn json(value: &Value) -> Self {
        Self::new("application/json", format!("{value}\n").into_bytes())
    }

    pub fn error(status: u16, cause: impl Into<String>) -> Self {
        Self::json(&json!({"error": cause.into()})).with_status(status)
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn with(mut self, header: &'static str, value: impl ToString) -> Self {
        self.headers.push((header, value.to_string()));
        self
    }

    fn head(&self) -> String {
        let Self { status, kind, headers, body } = self;
        let phrase = match status {
            200 => "OK",
            202 => "Accepted",
            400 => "Bad Request",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "Not Found",
            405 => "Method Not Allowed",
            408 => "Request Timeout",
            409 => "Conflict",
            411 => "Length Required",
            413 => "Content Too Large",
            431 => "Request Header Fields Too Large",
            503 => "Service Unavailable",
            _ => "",
        };
        let more: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!(
            "HTTP/1.1 {status} {phrase}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nCross-Origin-Resource-Policy: same-origin\r\n\
             Content-Security-Policy: {POLICY}\r\n{more}\r\n",
            body.len()
        )
    }
}

/// How many responses have had each status.
#[derive(Clone, Default)]
pub struct Answers(Arc<Mutex<BTreeMap<u16, u64>>>);

impl Answers {
    fn count(&self, status: u16) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(status).or_default() += 1;
    }

    pub fn by_status(&self) -> BTreeMap<u16, u64> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

type Handler = Arc<dyn Fn(&Request) -> Response + Send + Sync>;

/// A running server, which stops when this is dropped.
pub struct Server {
    pub address: SocketAddr,
    is_closing: Arc<AtomicBool>,
    /// Disconnected once every thread has ended.
    ended: crossbeam_channel::Receiver<()>,
}

impl Server {
    pub fn start(listener: TcpListener, answers: &Answers, handler: Handler) -> io::Result<Self> {
        let ((queue, waiting), (alive, ended)) =
            (crossbeam_channel::bounded(WAITING), crossbeam_channel::bounded(0));
        let server = Self { address: listener.local_addr()?, is_closing: Arc::default(), ended };
        let thread = || std::thread::Builder::new().name("admin".to_owned());
        for _ in 0..THREADS {
            let (waiting, handler, answers, alive) =
                (waiting.clone(), handler.clone(), answers.clone(), alive.clone());
            thread().spawn(move || {
                waiting.iter().for_each(|peer| converse(peer, &handler, &answers));
                drop(alive);
            })?;
        }
        let (is_closing, answers) = (Arc::clone(&server.is_closing), answers.clone());
        thread().spawn(move || {
            for stream in listener.incoming().take_while(|_| !is_closing.load(Ordering::Relaxed)) {
                let Ok(stream) = stream else {
                    // Out of descriptors, most likely, which trying again at once would not mend.
                    std::thread::sleep(Duration::from_millis(50));
                    continue;
                };
                if let Err(refused) = queue.try_send(Timed::new(stream, REQUEST_TIME)) {
                    let busy = Response::error(503, "the admin server has too many connections");
                    answers.count(busy.status);
                    // A new socket's buffer has room for this, so it does not block.
                    let _ = refused.into_inner().write_all(&[busy.head().as_bytes(), &busy.body].concat());
                }
            }
        })?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_closing.store(true, Ordering::Relaxed);
        // Wakes the thread that accepts. Responses under way then get a moment to finish.
        if TcpStream::connect_timeout(&self.address, Duration::from_millis(200)).is_ok() {
            let _ = self.ended.recv_timeout(Duration::from_millis(500));
        }
    }
}

/// A stream with one deadline for all its reads and writes, so that a trickle cannot hold a thread.
pub struct Timed {
    stream: TcpStream,
    deadline: Instant,
}

impl Timed {
    pub fn new(stream: TcpStream, time: Duration) -> Self {
        Self { stream, deadline: Instant::now() + time }
    }

    fn left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
    }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.left()?)?;
        self.stream.read(buffer)
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.left()?)?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn converse(mut peer: Timed, handler: &Handler, answers: &Answers) {
    // A request that has waited long for a thread is there by now, and only needs reading.
    peer.deadline = peer.deadline.max(Instant::now() + Duration::from_millis(20));
    let (response, wants_body, is_read) = match read_request(&mut peer) {
        Ok(Some(request)) => (handler(&request), request.method != "HEAD", true),
        Ok(None) => return,
        Err(refusal) => (refusal, true, false),
    };
    answers.count(response.status);
    let body: &[u8] = if wants_body { &response.body } else { &[] };
    peer.deadline = Instant::now() + RESPONSE_TIME * (1 + (body.len() >> 21) as u32);
    // A peer that has gone, or does not read, loses only its own answer.
    let _ = peer.stream.set_nodelay(true);
    let _ = peer.write_all(response.head().as_bytes()).and_then(|()| peer.write_all(body));
    if !is_read && peer.stream.shutdown(Shutdown::Write).is_ok() {
        // Closing with bytes unread resets the connection, which could destroy the refusal.
        peer.deadline = Instant::now() + Duration::from_millis(100);
        let _ = io::copy(&mut peer, &mut io::sink());
    }
}

/// `None` if the peer closed, or fell silent, without a word: browsers open connections in advance.
fn read_request(peer: &mut Timed) -> Result<Option<Request>, Response> {
    let cut_short = |error: io::Error| match error.kind() {
        ErrorKind::TimedOut | ErrorKind::WouldBlock => {
            Response::error(408, "the request took too long to come")
        }
        _ => Response::error(400, "the request ends early"),
    };
    let too_large = || Response::error(431, format!("the limit is 64 headers in {MAX_HEAD_BYTES} bytes"));
    let (mut buffer, mut filled) = ([0; MAX_HEAD_BYTES], 0);
    let mut request = loop {
        if filled == MAX_HEAD_BYTES {
            return Err(too_large());
        }
        match peer.read(&mut buffer[filled..]) {
            Ok(0) | Err(_) if filled == 0 => return Ok(None),
            Ok(0) => return Err(cut_short(ErrorKind::UnexpectedEof.into())),
            Ok(length) => filled += length,
            Err(error) => return Err(cut_short(error)),
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Request::new(&mut headers);
        let length = match head.parse(&buffer[..filled]) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) => continue,
            Err(httparse::Error::TooManyHeaders) => return Err(too_large()),
            Err(error) => return Err(Response::error(400, format!("this is not HTTP/1.1: {error}"))),
        };
        let target = head.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let owned =
            |it: &httparse::Header| (it.name.to_owned(), String::from_utf8_lossy(it.value).into_owned());
        break Request {
            method: head.method.unwrap_or_default().to_owned(),
            path: path.to_owned(),
            query: query.to_owned(),
            local: peer.stream.local_addr().map_err(cut_short)?.ip().to_canonical(),
            headers: head.headers.iter().map(owned).collect(),
            body: buffer[length..filled].to_vec(),
        };
    };
    if request.header("Transfer-Encoding")?.is_some() {
        return Err(Response::error(411, "send the body with a Content-Length"));
    }
    let length = request.header("Content-Length")?.map_or(Ok(0), str::parse::<usize>);
    let length = length.map_err(|_| Response::error(400, "Content-Length is not a number"))?;
    if length > MAX_BODY_BYTES {
        return Err(Response::error(413, format!("a body has at most {MAX_BODY_BYTES} bytes")));
    }
    let have = request.body.len().min(length);
    request.body.resize(length, 0);
    peer.read_exact(&mut request.body[have..]).map_err(cut_short)?;
    Ok(Some(request))
}
