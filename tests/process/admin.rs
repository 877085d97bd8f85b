//! The admin server, through HTTP, `top` and a browser.

mod api;
pub mod browser;
mod guards;
mod monitoring;
mod page;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::support::{Home, Process, count, until};

pub struct Reply {
    pub status: u16,
    head: String,
    body: Vec<u8>,
}

impl Reply {
    fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream.read_to_end(&mut bytes).unwrap();
        let end = bytes.windows(4).position(|it| it == b"\r\n\r\n").expect("a response has a head");
        let head = String::from_utf8(bytes[..end].to_vec()).unwrap();
        Self { status: head[9..12].parse().unwrap(), head, body: bytes.split_off(end + 4) }
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, status: u16, words: &str) {
        assert!(self.json(status)["error"].as_str().unwrap().contains(words), "{words:?} in {}", self.text());
    }
}

/// A client of a running admin server.
pub struct Admin {
    pub address: SocketAddr,
    token: String,
}

impl Admin {
    /// Waits until `process`, which runs in `home`, is ready.
    pub fn of(home: &Home, process: &mut Process) -> Self {
        let line = process.await_line("live page at http://");
        let mut address: SocketAddr = line.split('/').nth(2).unwrap().parse().unwrap();
        address.set_ip([127, 0, 0, 1].into());
        Self::at(home, address)
    }

    /// Waits until the server at `address`, which runs in `home`, is ready.
    pub fn at(home: &Home, address: SocketAddr) -> Self {
        let admin = Self { address, token: home.read("tickmesh-admin.key").trim().to_owned() };
        until("readiness", || (admin.get("/readyz").status == 200).then_some(()));
        admin
    }

    /// The link that a terminal would show.
    pub fn link(&self) -> String {
        format!("http://{}/#token={}", self.address, self.token)
    }

    fn send(&self, bytes: impl AsRef<[u8]>) -> Reply {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.write_all(bytes.as_ref()).unwrap();
        Reply::read(stream)
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send(format!("GET {path} HTTP/1.1\r\nHost: {}\r\n\r\n", self.address))
    }

    /// A request with the token.
    pub fn call(&self, method: &str, route: &str, body: &str) -> Reply {
        let (Self { address, token }, length) = (self, body.len());
        self.send(format!(
            "{method} /api/v1/{route} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\
             Content-Length: {length}\r\n\r\n{body}"
        ))
    }

    pub fn post(&self, route: &str, body: &str) -> Reply {
        self.call("POST", route, body)
    }

    #[track_caller]
    fn read(&self, route: &str) -> Value {
        self.call("GET", route, "").json(200)
    }

    #[track_caller]
    fn read_when(&self, route: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        until(route, || Some(self.read(route)).filter(&is_so))
    }

    fn await_players(&self, players: u64) -> Value {
        self.read_when("status", |status| count(&status["total"]["players"]) == players)
    }
}

/// A server with an admin server, both on free ports of loopback.
fn serve(home: &Home, flags: &str) -> (Process, SocketAddr, Admin) {
    let (mut server, address) = home.serve(&format!("--admin 0 {flags}"));
    let admin = Admin::of(home, &mut server);
    (server, address, admin)
}

/// Whether `program` is installed. Outside CI, a check that needs a missing one is skipped with a notice.
pub fn have(program: &str) -> bool {
    let found =
        Command::new(program).arg("--version").stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok();
    if !found {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{program} is missing, and CI skips nothing");
        // Unlike `eprintln!`, this gets past the harness's capture.
        let notice = format!("SKIPPED the checks with {program}: `scripts/setup.sh ci` installs it\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    found
}

/// What `line` prints, given `input`. It must succeed.
#[track_caller]
fn filter(home: &Home, line: &str, input: &[u8]) -> String {
    home.write("input", input);
    let (mut words, input) = (line.split(' '), std::fs::File::open(home.path("input")).unwrap());
    let output = Command::new(words.next().unwrap()).args(words).stdin(input).output().unwrap();
    let [out, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{line}: {out}{errors}");
    out
}
