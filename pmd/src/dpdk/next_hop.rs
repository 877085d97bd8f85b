//! Where flows without a MAC of their own go.

use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crate::frame::Mac;

pub(super) const NO_MAC: Mac = [0; 6];

/// A device's ports share it, since the answer to a solicitation may arrive on any queue.
#[derive(Default)]
pub(super) struct NextHop {
    wanted: Mutex<Option<IpAddr>>,
    mac: AtomicU64,
}

impl NextHop {
    pub fn set(&self, [a, b, c, d, e, f]: Mac) {
        self.mac.store(u64::from_ne_bytes([a, b, c, d, e, f, 0, 0]), Relaxed);
    }

    #[inline]
    pub fn get(&self) -> Option<Mac> {
        let [mac @ .., _, _] = self.mac.load(Relaxed).to_ne_bytes();
        (mac != NO_MAC).then_some(mac)
    }

    /// Awaits an answer from `peer`. Until it comes, the last one holds.
    pub fn want(&self, peer: IpAddr) {
        *self.wanted.lock().unwrap_or_else(PoisonError::into_inner) = Some(peer);
    }

    /// Takes only the first answer to our own question, so that an unasked one redirects nothing.
    /// A worker never waits here: the question is repeated until it is answered.
    pub fn learn(&self, peer: IpAddr, mac: Mac) {
        if self.wanted.try_lock().is_ok_and(|mut wanted| wanted.take_if(|wanted| *wanted == peer).is_some()) {
            self.set(mac);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_reply_to_our_own_question_sets_the_next_hop() {
        let (next_hop, peer) = (NextHop::default(), IpAddr::from([198, 18, 0, 1]));
        next_hop.learn(peer, [2; 6]);
        assert_eq!(next_hop.get(), None);
        next_hop.want(peer);
        next_hop.learn([198, 18, 0, 9].into(), [4; 6]);
        next_hop.learn(peer, [6; 6]);
        next_hop.learn(peer, [8; 6]);
        assert_eq!(next_hop.get(), Some([6; 6]));
    }
}
