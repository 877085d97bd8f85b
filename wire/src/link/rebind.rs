//! Following a client to a new address.
//!
//! ```text
//! request    type 7, clear client index u32, sealed zeros [12]   client → server
//! challenge  type 8, sealed cookie u64                           server → the request's source
//! answer     type 9, clear client index u32, sealed cookie u64   client → server
//! ```
//!
//! A request proves nothing about its source: anyone on the path can race a copy from elsewhere.
//! So the session moves only when the cookie comes back from the address that it was sent to.

use std::net::SocketAddr;
use std::time::Duration;

use siphasher::sip::SipHasher24;

use crate::Reject;

/// How long after a move fresh traffic from the old address takes the session back.
pub const REVERT_WINDOW: Duration = Duration::from_secs(5);

/// Five missed keep-alives.
const QUIET_BEFORE_REBIND: Duration = Duration::from_millis(500);
/// Half the client's interval, so that jitter does not make an honest one wait.
const CHALLENGE_INTERVAL: Duration = Duration::from_millis(50);
const CHALLENGE_LIFETIME: Duration = Duration::from_secs(5);

/// The server's side: the address under challenge, and the one that was left.
pub(super) struct PathGuard {
    cookies: SipHasher24,
    challenges_begun: u64,
    next_challenge: Duration,
    candidate: Option<Candidate>,
    /// The address before the last move, and until when it may take the session back.
    previous: Option<(SocketAddr, Duration)>,
}

struct Candidate {
    address: SocketAddr,
    cookie: u64,
    expires: Duration,
}

impl PathGuard {
    pub fn new(secret: [u8; 16]) -> Self {
        Self {
            cookies: SipHasher24::new_with_key(&secret),
            challenges_begun: 0,
            next_challenge: Duration::ZERO,
            candidate: None,
            previous: None,
        }
    }

    /// The cookie to send to `address`. Repeats get the same one, or a long round trip would
    /// always answer a cookie that has been replaced.
    pub fn challenge(&mut self, now: Duration, address: SocketAddr) -> Result<u64, Reject> {
        if now < self.next_challenge {
            return Err(Reject::RebindTooSoon);
        }
        self.next_challenge = now + CHALLENGE_INTERVAL;
        if let Some(cookie) = self.cookie_of(now, address) {
            return Ok(cookie);
        }
        self.challenges_begun += 1;
        let cookie = self.cookies.hash(&self.challenges_begun.to_le_bytes());
        self.candidate = Some(Candidate { address, cookie, expires: now + CHALLENGE_LIFETIME });
        Ok(cookie)
    }

    /// Checks an answer from `address`, and if it is right records the move away from `current`.
    pub fn accept(
        &mut self,
        now: Duration,
        address: SocketAddr,
        cookie: u64,
        current: SocketAddr,
    ) -> Result<(), Reject> {
        if self.cookie_of(now, address) != Some(cookie) {
            return Err(Reject::WrongChallenge);
        }
        self.candidate = None;
        self.previous = Some((current, now + REVERT_WINDOW));
        Ok(())
    }

    /// The client has been heard where it is, so it is not moving.
    pub fn cancel(&mut self) {
        self.candidate = None;
    }

    pub fn revert(&mut self) {
        self.candidate = None;
        self.previous = None;
    }

    pub fn previous(&self, now: Duration) -> Option<SocketAddr> {
        self.previous.filter(|&(_, until)| now < until).map(|(address, _)| address)
    }

    fn cookie_of(&self, now: Duration, address: SocketAddr) -> Option<u64> {
        let candidate = self.candidate.as_ref()?;
        (candidate.address == address && now < candidate.expires).then_some(candidate.cookie)
    }
}

/// The client's side. It cannot see its own address change; all it sees is a silent server.
#[derive(Default)]
pub(super) struct PathSeeker {
    pub next_request: Duration,
    pub cookie_to_return: Option<u64>,
}

impl PathSeeker {
    pub fn wants_request(&self, now: Duration, last_heard: Duration) -> bool {
        now >= self.next_request.max(last_heard + QUIET_BEFORE_REBIND)
    }
}
