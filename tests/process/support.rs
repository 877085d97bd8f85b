//! Running the binary, and reading what it says.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

/// Keeps a busy machine from changing what the server sends.
pub const STEADY: &str = "--shed-overload false --congested-updaterate 0";
const PATIENCE: Duration = Duration::from_secs(60);

/// The program of the package whose tests these are.
fn binary() -> &'static str {
    option_env!("CARGO_BIN_EXE_tickmesh").or(option_env!("CARGO_BIN_EXE_quest-server")).unwrap()
}

/// Polls until `ready` gives something.
#[track_caller]
pub fn until<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

/// One count for each of a server's workers.
pub fn per_queue(summary: &Value, key: &str) -> Vec<u64> {
    summary["queues"].as_array().unwrap().iter().map(|queue| count(&queue[key])).collect()
}

/// Whether each worker has counted any.
pub fn in_use(summary: &Value, key: &str) -> Vec<bool> {
    per_queue(summary, key).into_iter().map(|count| count > 0).collect()
}

#[track_caller]
pub fn assert_verified(summary: &Value, players: u64) {
    assert_eq!((count(&summary["players"]), count(&summary["state_mismatches"])), (players, 0), "{summary}");
    assert!(count(&summary["verified_states"]) > 0, "{summary}");
}

/// An empty directory to run the binary in.
pub struct Home {
    folder: TempDir,
    /// Variables for every command.
    pub environment: Vec<(&'static str, PathBuf)>,
}

impl Home {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), environment: Vec::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn start(&self, line: &str) -> Process {
        self.spawn(Command::new(binary()), line)
    }

    /// Has a shell run `script`, in which `"$@"` is the binary with the words of `line`.
    #[allow(dead_code, reason = "not every test binary that has this module needs a shell")]
    pub fn start_in_shell(&self, script: &str, line: &str) -> Process {
        let mut shell = Command::new("bash");
        shell.args(["-c", script, "bash", binary()]);
        self.spawn(shell, line)
    }

    fn spawn(&self, mut command: Command, line: &str) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command
            .args(line.split_whitespace())
            .current_dir(&self.folder)
            .envs(self.environment.clone())
            .stdin(Stdio::null());
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Process { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn run(&self, line: &str) -> Ran {
        self.start(line).finish()
    }

    /// Starts a server, and returns once it serves. Its duration ends it even if the test is killed.
    pub fn serve_with(&self, flags: &str) -> (Process, SocketAddr) {
        let mut server = self.start(&format!("serve --json --duration 120 {STEADY} {flags}"));
        let banner = server.await_line("serving ");
        let address = banner.split(' ').find_map(|word| word.parse().ok()).unwrap();
        (server, address)
    }

    /// Starts a server on a free port of loopback.
    pub fn serve(&self, flags: &str) -> (Process, SocketAddr) {
        self.serve_with(&format!("--listen 127.0.0.1:0 {flags}"))
    }

    /// Plays bots to the end, and returns their summary once it shows that all played and decoded rightly.
    #[track_caller]
    pub fn play(&self, server: SocketAddr, players: u64, flags: &str) -> Value {
        let summary =
            self.run(&format!("loadgen --server {server} --players {players} --json {flags}")).json(0);
        assert_verified(&summary, players);
        summary
    }
}

/// A running command, which is killed when it is dropped.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits for a whole line of the log that contains `words`.
    #[track_caller]
    pub fn await_line(&mut self, words: &str) -> String {
        until(words, || {
            let (status, log) = (self.child.try_wait().unwrap(), fs::read_to_string(&self.stderr).unwrap());
            let line = log.split_inclusive('\n').find(|line| line.contains(words) && line.ends_with('\n'));
            assert!(line.is_some() || status.is_none(), "it ended without saying {words:?}:\n{log}");
            line.map(str::to_owned)
        })
    }

    #[expect(unsafe_code, reason = "the standard library sends only SIGKILL")]
    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: `kill` takes no pointers.
        assert_eq!(unsafe { libc::kill(self.child.id() as libc::pid_t, signal) }, 0);
    }

    pub fn finish(mut self) -> Ran {
        let code = until("the command to end", || self.child.try_wait().unwrap()).code();
        let [stdout, stderr] = [&self.stdout, &self.stderr].map(|file| fs::read_to_string(file).unwrap());
        Ran { code, stdout, stderr }
    }

    pub fn stop(self) -> Ran {
        self.signal(libc::SIGTERM);
        self.finish()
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

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// The standard output of a success.
    #[track_caller]
    pub fn output(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// The one JSON object that is all of standard output.
    #[track_caller]
    pub fn json(&self, code: i32) -> Value {
        assert_eq!((self.code, self.stdout.lines().count()), (Some(code), 1), "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Checks for the exit status and for one message, which has all the `words`.
    #[track_caller]
    pub fn refuses(&self, code: i32, words: &[&str]) {
        let errors = self.stderr.lines().filter(|line| line.starts_with("error: ")).count();
        assert_eq!((self.code, errors, self.stdout.as_str()), (Some(code), 1, ""), "{}", self.stderr);
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?} in {}", self.stderr);
    }
}
