//! Telling systemd that the server is ready, alive and stopping, by the protocol of `sd_notify(3)`.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::time::Duration;
use std::{env, io};

use crate::cli::output;

/// Whoever started this process and asked to be told. Dropping it says that the server is stopping.
pub(crate) struct Supervisor {
    socket: Option<UnixDatagram>,
    /// The time between signs of life, if it wants them.
    heartbeat: Option<Duration>,
    /// When the last was given, and the progress then.
    last_at: Duration,
    last_progress: u64,
}

impl Supervisor {
    /// Says that clients can connect at `address`.
    pub fn ready(address: SocketAddr) -> Self {
        let socket = env::var_os("NOTIFY_SOCKET").and_then(|name| {
            let warn = |error: &io::Error| {
                log!("warning: cannot reach NOTIFY_SOCKET {}: {error}", name.display());
            };
            connect(&name).inspect_err(warn).ok()
        });
        let number = |name| env::var(name).ok()?.parse::<u64>().ok();
        let is_ours = number("WATCHDOG_PID").is_none_or(|id| id == u64::from(std::process::id()));
        let heartbeat =
            number("WATCHDOG_USEC").filter(|_| is_ours).map(|limit| Duration::from_micros(limit / 4));
        let supervisor = Self { socket, heartbeat, last_at: Duration::ZERO, last_progress: 0 };
        if supervisor.socket.is_some() {
            // Whoever waits for readiness may read the log next.
            output::logging::flush();
        }
        supervisor.say(&format!("READY=1\nSTATUS=serving on {address}"));
        supervisor
    }

    /// Gives a sign of life when one is due, but only if `progress` has moved: a stuck worker stops the ticks.
    pub fn poll(&mut self, now: Duration, progress: u64) {
        if self.heartbeat.is_some_and(|period| now >= self.last_at + period) && progress != self.last_progress
        {
            (self.last_at, self.last_progress) = (now, progress);
            self.say("WATCHDOG=1");
        }
    }

    /// Says that the server is stopping, as dropping does.
    pub fn stopping(self) {}

    fn say(&self, message: &str) {
        // A supervisor that has gone, or does not read, is no reason to stop or to wait.
        let _ = self.socket.as_ref().map(|socket| socket.send(message.as_bytes()));
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.say("STOPPING=1");
    }
}

fn connect(name: &OsStr) -> io::Result<UnixDatagram> {
    let address = match name.as_bytes() {
        [b'@', name @ ..] => net::SocketAddr::from_abstract_name(name)?,
        _ => net::SocketAddr::from_pathname(name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.connect_addr(&address)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_of_life_stop_with_the_ticks() {
        let (ours, theirs) = UnixDatagram::pair().unwrap();
        theirs.set_nonblocking(true).unwrap();
        let heartbeat = Some(Duration::from_secs(2));
        let mut supervisor =
            Supervisor { socket: Some(ours), heartbeat, last_at: Duration::ZERO, last_progress: 0 };
        let heard = [(1, 60), (2, 120), (3, 120), (9, 120), (10, 121)].map(|(seconds, ticks)| {
            supervisor.poll(Duration::from_secs(seconds), ticks);
            theirs.recv(&mut [0; 32]).is_ok()
        });
        assert_eq!(heard, [false, true, false, false, true]);
    }
}
