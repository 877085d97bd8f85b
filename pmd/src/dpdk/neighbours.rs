//! The MACs of the hosts that a server speaks to first: the other nodes of a mesh.

use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use crate::frame::Mac;

/// The most hosts that are remembered. One more replaces the one that was needed longest ago.
const MOST: usize = 128;
/// The time between questions for a host: until it answers, and then in case its address has moved.
const ASK_EVERY: Duration = Duration::from_millis(100);
const ASK_AGAIN_EVERY: Duration = Duration::from_secs(1);

struct Entry {
    host: IpAddr,
    mac: Option<Mac>,
    asked: Duration,
    /// Whether its last question is unanswered. An answer to no question redirects nothing.
    is_awaited: bool,
}

/// A device's ports share it. It is off the path of a flow that has a MAC, and nobody waits for its lock: whoever
/// cannot have it loses a datagram or an answer, and both are repeated.
#[derive(Default)]
pub(super) struct Neighbours(Mutex<Vec<Entry>>);

impl Neighbours {
    /// The MAC of `host`, if it has answered, and whether to ask for it now.
    pub fn find(&self, now: Duration, host: IpAddr) -> (Option<Mac>, bool) {
        let Ok(mut entries) = self.0.try_lock() else { return (None, false) };
        let Some(entry) = entries.iter_mut().find(|entry| entry.host == host) else {
            entries.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.asked));
            entries.truncate(MOST - 1);
            entries.push(Entry { host, mac: None, asked: now, is_awaited: true });
            return (None, true);
        };
        let is_due = now >= entry.asked + if entry.mac.is_some() { ASK_AGAIN_EVERY } else { ASK_EVERY };
        if is_due {
            (entry.asked, entry.is_awaited) = (now, true);
        }
        (entry.mac, is_due)
    }

    pub fn learn(&self, host: IpAddr, mac: Mac) {
        let Ok(mut entries) = self.0.try_lock() else { return };
        if let Some(entry) = entries.iter_mut().find(|entry| entry.host == host && entry.is_awaited) {
            (entry.mac, entry.is_awaited) = (Some(mac), false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_asked_until_it_answers_and_only_the_first_answer_counts() {
        let (neighbours, host) = (Neighbours::default(), [198, 18, 0, 2].into());
        let find = |ms: u64| neighbours.find(Duration::from_millis(ms), host);
        neighbours.learn(host, [1; 6]);
        assert_eq!([find(0), find(50), find(100)], [(None, true), (None, false), (None, true)]);
        neighbours.learn(host, [3; 6]);
        neighbours.learn(host, [4; 6]);
        assert_eq!([find(200), find(1_100)], [(Some([3; 6]), false), (Some([3; 6]), true)]);
    }
}
