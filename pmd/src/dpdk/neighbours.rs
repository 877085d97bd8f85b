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

#[derive(Default)]
struct Table {
    gateway: Option<IpAddr>,
    entries: Vec<Entry>,
}

/// A device's ports share it. It is off the path of a flow that has a MAC, and nobody waits for its lock: whoever
/// cannot have it loses a datagram or an answer, and both are repeated.
#[derive(Default)]
pub(super) struct Neighbours(Mutex<Option<Table>>);

impl Neighbours {
    pub fn enable(&self, gateway: Option<IpAddr>) {
        if let Ok(mut table) = self.0.lock() {
            *table = Some(Table { gateway, entries: Vec::new() });
        }
    }

    /// The next hop to `host`: itself if it has answered, or else the gateway. Calls `ask` with each that should be
    /// asked for now.
    pub fn find(&self, now: Duration, host: IpAddr, mut ask: impl FnMut(IpAddr)) -> Option<Mac> {
        let mut table = self.0.try_lock().ok()?;
        let Table { gateway, entries } = table.as_mut()?;
        [host].into_iter().chain(*gateway).find_map(|host| {
            let Some(entry) = entries.iter_mut().find(|entry| entry.host == host) else {
                entries.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.asked));
                entries.truncate(MOST - 1);
                entries.push(Entry { host, mac: None, asked: now, is_awaited: true });
                ask(host);
                return None;
            };
            if now >= entry.asked + if entry.mac.is_some() { ASK_AGAIN_EVERY } else { ASK_EVERY } {
                (entry.asked, entry.is_awaited) = (now, true);
                ask(host);
            }
            entry.mac
        })
    }

    pub fn learn(&self, host: IpAddr, mac: Mac) {
        let Ok(mut table) = self.0.try_lock() else { return };
        let mut entries = table.iter_mut().flat_map(|table| &mut table.entries);
        if let Some(entry) = entries.find(|entry| entry.host == host && entry.is_awaited) {
            (entry.mac, entry.is_awaited) = (Some(mac), false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_reached_through_the_gateway_unless_it_answers_itself() {
        let (neighbours, host, gateway) =
            (Neighbours::default(), [198, 18, 0, 2].into(), [198, 18, 0, 254].into());
        let find = |ms: u64| {
            let mut asked = Vec::new();
            (neighbours.find(Duration::from_millis(ms), host, |it| asked.push(it)), asked)
        };
        assert_eq!(find(0), (None, vec![]));
        neighbours.enable(Some(gateway));
        neighbours.learn(host, [1; 6]);
        assert_eq!([find(0), find(50)], [(None, vec![host, gateway]), (None, vec![])]);
        neighbours.learn(gateway, [2; 6]);
        assert_eq!(find(100), (Some([2; 6]), vec![host]));
        neighbours.learn(host, [3; 6]);
        neighbours.learn(host, [4; 6]);
        assert_eq!([find(200), find(1_100)], [(Some([3; 6]), vec![]), (Some([3; 6]), vec![host])]);
    }
}
