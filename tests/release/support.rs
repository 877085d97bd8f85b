//! Running the binary on copies of the fixtures.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

const TIMEOUT: Duration = Duration::from_secs(60);

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/release/fixtures").join(name)
}

/// The release's binary, if this run is to write the expected values in place of checking them.
pub fn release_binary() -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os("TICKMESH_RELEASE_BINARY")?);
    let version = Command::new(&path).arg("--version").output().unwrap().stdout;
    assert!(
        String::from_utf8_lossy(&version).contains("(a422ce3"),
        "only the release writes expected values"
    );
    Some(path)
}

/// Polls until `attempt` succeeds. After the timeout, it fails with the last error.
#[track_caller]
pub fn until<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(began.elapsed() < TIMEOUT, "gave up waiting: {error}"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Every file in `path` and below, or `path` itself if it is a file.
pub fn files_in(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.to_owned()];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files_in(&entry.unwrap().path())).collect()
}

/// A temporary working directory.
pub struct Home(TempDir);

impl Home {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// One with a copy of the contents of a fixture directory.
    pub fn with(directory: &str) -> Self {
        let home = Self::new();
        home.copy(directory, "");
        home
    }

    /// Copies the contents of a fixture directory, and makes them private again, which git does not.
    pub fn copy(&self, directory: &str, to: &str) {
        let from = fixture(directory);
        for file in files_in(&from) {
            let copy = self.path(to).join(file.strip_prefix(&from).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::set_permissions(copy.parent().unwrap(), PermissionsExt::from_mode(0o700)).unwrap();
            fs::copy(&file, &copy).unwrap();
            fs::set_permissions(&copy, PermissionsExt::from_mode(0o600)).unwrap();
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn spawn(&self, mut command: Command, line: &str) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.args(line.split_whitespace()).current_dir(&self.0).stdin(Stdio::null());
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Process { child, stdout, stderr }
    }

    pub fn start(&self, line: &str) -> Process {
        self.spawn(Command::new(release_binary().unwrap_or(env!("CARGO_BIN_EXE_tickmesh").into())), line)
    }

    /// Runs a command that must exit with `code`, and returns its standard output.
    #[track_caller]
    pub fn run(&self, line: &str, code: i32) -> String {
        self.start(line).finish(code)
    }

    #[track_caller]
    pub fn json(&self, line: &str, code: i32) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"), code)).unwrap()
    }

    /// Starts a server on free ports of loopback. Its duration ends it even if the test is killed.
    pub fn serve(&self, flags: &str) -> Server {
        Server::start(self, &format!("serve --listen 127.0.0.1:0 {flags}"))
    }
}

/// A running command, which is killed when it is dropped.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    #[track_caller]
    pub fn finish(mut self, code: i32) -> String {
        let status = until(|| self.child.try_wait().unwrap().ok_or("the command still runs".into()));
        assert_eq!(status.code(), Some(code));
        fs::read_to_string(&self.stdout).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(&self.stderr).unwrap_or_default());
        }
    }
}

/// A process with an admin server.
pub struct Server {
    process: Process,
    admin: SocketAddr,
    token: String,
}

impl Server {
    pub fn start(home: &Home, line: &str) -> Self {
        let mut process =
            home.start(&format!("{line} --admin 0 --duration 180 --shed-overload false --json"));
        // The log's wording may change, so only the URL in it is read.
        let admin = until(|| {
            assert_eq!(process.child.try_wait().unwrap(), None, "the server has ended");
            let log = fs::read_to_string(&process.stderr).unwrap();
            let lines = log.lines().filter(|line| !line.contains("etcd"));
            let mut hosts = lines.filter_map(|line| Some(line.split_once("http://")?.1.split_once('/')?.0));
            hosts.find_map(|host| host.parse().ok()).ok_or("the log has no admin URL".into())
        });
        let server = Self { process, admin, token: home.read("tickmesh-admin.key").trim().to_owned() };
        until(|| match server.request("GET", "/readyz", "") {
            (200, _) => Ok(()),
            (_, state) => Err(state),
        });
        server
    }

    /// The status and the body of the answer. HTTP/1.0 keeps the body from being chunked.
    pub fn request(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        let Self { admin, token, .. } = self;
        let request = format!(
            "{method} {path} HTTP/1.0\r\nHost: {admin}\r\nAuthorization: Bearer {token}\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let (mut stream, mut answer) = (TcpStream::connect(admin).unwrap(), Vec::new());
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let answer = String::from_utf8_lossy(&answer);
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    /// Calls a route of the API, again while a busy machine makes it answer 503.
    #[track_caller]
    pub fn call(&self, method: &str, route: &str, body: &str) -> Value {
        let (status, answer) = until(|| match self.request(method, &format!("/api/v1/{route}"), body) {
            (503, error) => Err(error),
            answer => Ok(answer),
        });
        assert!((200..300).contains(&status), "{route}: {status} {answer}");
        serde_json::from_str(&answer).unwrap()
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        self.call("GET", route, "")
    }

    /// Where players connect.
    pub fn address(&self) -> SocketAddr {
        self.get("status")["address"].as_str().unwrap().parse().unwrap()
    }

    /// Stops it cleanly, and returns its summary.
    #[expect(unsafe_code, reason = "the standard library sends only SIGKILL")]
    pub fn stop(self) -> Value {
        // SAFETY: `kill` takes no pointers.
        assert_eq!(unsafe { libc::kill(self.process.child.id() as libc::pid_t, libc::SIGTERM) }, 0);
        serde_json::from_str(&self.process.finish(0)).unwrap()
    }
}
