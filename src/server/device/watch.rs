//! Following a device from the control plane: its link, its gateways, and what it loses unseen by the workers.

use std::time::{Duration, Instant};

use super::Carrier;
use crate::Failure;
use crate::cli::output;
use crate::server::runtime::Interrupt;

const LINK_PERIOD: Duration = Duration::from_millis(200);
/// A NIC may negotiate for 9 s, and a switch longer.
const LINK_LIMIT: Duration = Duration::from_secs(45);
const GATEWAY_PERIOD: Duration = Duration::from_secs(1);
/// After so many questions without an answer, the log says so.
const GATEWAY_PATIENCE: u32 = 5;
const LOSS_PERIOD: Duration = Duration::from_secs(5);
/// When to announce our address after the link comes up. A switch port may not forward at first.
const ANNOUNCE_AFTER_S: [u64; 4] = [0, 1, 4, 32];

const REMEDIES: [(&str, &str); 6] = [
    ("device.missed", "its receive queues were full: add workers, or isolate their cores"),
    ("device.no_mbuf", "its pool was empty: raise --mbufs"),
    ("device.rx_errors", "frames came damaged or too long: check the cable, and the switch's MTU"),
    ("device.tx_errors", "it could not send: check the link"),
    ("device.left_to_kernel", "datagrams came in fragments, or by another interface than --xdp"),
    (
        "device.host_send_drops",
        "the kernel's send queue was full, for us or another program: see `tc -s qdisc`",
    ),
];

/// Waits for the link. A node that joined a mesh without one would be given a range that nobody can reach.
pub(crate) fn await_link(carrier: &dyn Carrier, interrupt: &Interrupt) -> Result<(), Failure> {
    let (began, is_down) = (Instant::now(), || carrier.link_up() == Some(false));
    if is_down() {
        log!("mesh: waiting for the link");
    }
    while is_down() {
        if began.elapsed() >= LINK_LIMIT || interrupt.has_come() {
            return Err(Failure::new(
                "cannot join the mesh: the link is down. Check the cable and the switch's port",
            ));
        }
        std::thread::sleep(LINK_PERIOD);
    }
    Ok(())
}

pub(crate) struct Watch<'a> {
    carrier: &'a dyn Carrier,
    next_link: Duration,
    next_losses: Duration,
    next_gateways: Duration,
    unanswered: u32,
    was_up: Option<bool>,
    /// When announcements are still due, latest first.
    announcements: Vec<Duration>,
    losses: Vec<(String, u64)>,
}

impl<'a> Watch<'a> {
    pub fn new(carrier: &'a dyn Carrier) -> Self {
        Self {
            carrier,
            next_link: Duration::ZERO,
            next_losses: LOSS_PERIOD,
            next_gateways: Duration::ZERO,
            unanswered: 0,
            was_up: None,
            announcements: Vec::new(),
            losses: carrier.drops(),
        }
    }

    /// Logs what has changed, and announces our address on a link that has come up. Call it often.
    pub fn poll(&mut self, now: Duration) {
        if now >= self.next_link
            && let Some((is_up, megabits)) = self.carrier.link_state()
        {
            self.next_link = now + LINK_PERIOD;
            if self.follow_link(now, is_up, megabits) {
                self.carrier.announce();
            }
        }
        self.carrier.read_neighbours();
        if now >= self.next_gateways && self.was_up == Some(true) {
            self.next_gateways = now + GATEWAY_PERIOD;
            if let Some(gateway) = self.carrier.ask_gateways() {
                if self.unanswered == GATEWAY_PATIENCE {
                    log!(
                        "warning: --gateway {gateway} does not answer, so replies go back the way that requests came"
                    );
                }
                self.unanswered = self.unanswered.saturating_add(1);
            }
        }
        if now >= self.next_losses {
            self.next_losses = now + LOSS_PERIOD;
            let before = std::mem::replace(&mut self.losses, self.carrier.drops());
            for ((name, count), (_, earlier)) in
                self.losses.iter().zip(before).filter(|(now, then)| now.1 > then.1)
            {
                let remedy =
                    REMEDIES.iter().find(|(known, _)| known == name).map_or("", |(_, remedy)| remedy);
                log!("warning: {name} rose by {}; {remedy}", count - earlier);
            }
        }
    }

    /// Returns whether an announcement is due.
    fn follow_link(&mut self, now: Duration, is_up: bool, megabits: Option<u32>) -> bool {
        if self.was_up.replace(is_up) != Some(is_up) {
            output::log(&match (is_up, megabits) {
                (true, Some(megabits)) => format!("the link is up, at {megabits} Mbit/s"),
                (true, None) => "the link is up".to_owned(),
                (false, _) => "warning: the link is down".to_owned(),
            });
            let due = ANNOUNCE_AFTER_S.iter().rev().map(|&seconds| now + Duration::from_secs(seconds));
            self.announcements = due.filter(|_| is_up).collect();
        }
        self.announcements.pop_if(|due| now >= *due).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_is_announced_afresh_each_time_the_link_comes_up_and_never_while_it_is_down() {
        let sockets = crate::server::device::Sockets::new();
        let mut watch = Watch::new(&sockets);
        let is_up = |second| !matches!(second, 0..3 | 5..20);
        let due =
            (0..100).filter(|&second| watch.follow_link(Duration::from_secs(second), is_up(second), None));
        assert_eq!(due.collect::<Vec<_>>(), [3, 4, 20, 21, 24, 52]);
    }
}
