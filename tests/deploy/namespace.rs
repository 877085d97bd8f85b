//! Network namespaces that have no way out and end with the test.
#![expect(unsafe_code, reason = "the standard library has no `unshare` or `setns`")]

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::{env, panic, thread};

use crate::support::Home;

pub struct Namespace(File);

impl Namespace {
    pub fn new() -> Self {
        on_a_thread(|| {
            // SAFETY: `unshare` takes no pointers, and this flag affects only the calling thread.
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0, "{}", io::Error::last_os_error());
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        })
    }

    /// Runs `work` inside, with the commands that it starts.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_a_thread(|| {
            // SAFETY: as for `unshare`.
            assert_eq!(unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
            work()
        })
    }

    /// Its name for `ip`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

fn on_a_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|cause| panic::resume_unwind(cause))
}

/// Runs `test` in a namespace of its own, or says aloud that this user cannot.
pub fn isolated(test: impl FnOnce(&Home) + Send) {
    if fs::metadata("/proc/self").unwrap().uid() != 0 {
        assert!(env::var("CI").as_deref() != Ok("true"), "this test needs root, and CI skips nothing");
        let notice = format!("SKIPPED {}: it needs root\n", thread::current().name().unwrap());
        return io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    Namespace::new().enter(|| test(&Home::new()));
}

/// Runs commands that are separated by `; ` and must succeed, and returns what they printed.
pub fn run(commands: &str) -> String {
    let one = |line: &str| {
        let mut words = line.split_whitespace();
        let output = Command::new(words.next().unwrap()).args(words).output();
        let output = output.unwrap_or_else(|error| panic!("{line}: {error}; run `scripts/setup.sh test`"));
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    commands.split("; ").map(one).collect()
}
