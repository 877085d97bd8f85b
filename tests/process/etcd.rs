//! A real etcd that ends with the test.

use std::fs::File;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::support::{Home, Process, until};

pub const WORLD: &str = "--workload battle --players 40 --state-dir state";

pub struct Etcd {
    child: Child,
    pub url: String,
    arguments: String,
}

fn command(home: &Home, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(home.path("")).stdin(Stdio::null());
    command
}

pub fn run(home: &Home, line: &str) {
    let output =
        command(home, line).output().unwrap_or_else(|error| panic!("{line}: {error}; run `make test`"));
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Etcd {
    pub fn start(home: &Home, scheme: &str, flags: &str) -> Self {
        Self::start_on("127.0.0.1", home, scheme, flags)
    }

    pub fn start_on(ip: &str, home: &Home, scheme: &str, flags: &str) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind((ip, 0)).unwrap());
        let [clients, peers] = listeners.map(|listener| listener.local_addr().unwrap());
        let (url, peers) = (format!("{scheme}://{clients}"), format!("http://{peers}"));
        let arguments = format!(
            "--data-dir etcd --listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls {peers} \
             --initial-advertise-peer-urls {peers} --initial-cluster default={peers} --heartbeat-interval 20 \
             --election-timeout 100 {flags}"
        );
        Self { child: Self::spawn(home, &url, &arguments), url, arguments }
    }

    fn spawn(home: &Home, url: &str, arguments: &str) -> Child {
        let log = File::create(home.path("etcd.log")).unwrap();
        let child = command(home, &format!("etcd {arguments}")).stdout(Stdio::null()).stderr(log).spawn();
        let (child, address) =
            (child.expect("etcd is missing: run `make test`"), url.split("//").nth(1).unwrap());
        until("etcd to listen", || TcpStream::connect(address).ok());
        child
    }

    pub fn restart_after(&mut self, home: &Home, outage: Duration) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        std::thread::sleep(outage);
        self.child = Self::spawn(home, &self.url, &self.arguments);
    }

    pub fn node(&self, home: &Home, name: &str, flags: &str) -> (Process, SocketAddr) {
        home.serve(&format!("--etcd {} --node-name {name} {WORLD} {flags}", self.url))
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
