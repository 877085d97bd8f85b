//! Log lines for counts that an operator must act on, each with its remedy.

use std::time::Duration;

use tickmesh_shard_workers::{Settings, Totals};
use tickmesh_wire::Reject;

/// The least time between two lines for one cause.
const PERIOD: Duration = Duration::from_secs(30);

const REMEDIES: [(Reject, &str); 3] = [
    (
        Reject::HistoryFull,
        "the table of unexpired tokens is full, so new players are refused: issue tokens with a shorter life, or raise --max-clients",
    ),
    (
        Reject::PendingFull,
        "the table of pending handshakes is full, so new players are refused: issue tokens with a shorter timeout, or raise --max-clients",
    ),
    (
        Reject::TokenBeforeStart,
        "a token from before this server's start, or its state directory's, was refused, since it may have been spent: issue a new one, and if it was new, check the backend's clock",
    ),
];

pub(super) struct Warnings {
    /// For each of [`REMEDIES`], the count at its last line, and when the next may be logged.
    logged: [(u64, Duration); REMEDIES.len()],
    /// Whether tokens need a time of issue, and none has lacked it so far.
    expects_issue_time: bool,
}

impl Warnings {
    pub fn new(settings: &Settings) -> Self {
        Self { logged: Default::default(), expects_issue_time: settings.rejoin_grace.is_none() }
    }

    pub fn poll(&mut self, now: Duration, totals: &Totals) {
        for ((reject, remedy), (count, next)) in REMEDIES.into_iter().zip(&mut self.logged) {
            if totals.rejected(reject) > *count && now >= *next {
                (*count, *next) = (totals.rejected(reject), now + PERIOD);
                log!("warning: {remedy}");
            }
        }
        if self.expects_issue_time && totals.counters.tokens_without_issue_time > 0 {
            self.expects_issue_time = false;
            log!(
                "warning: a token does not say when it was issued, so it can be spent again after a restart: give the server a --state-dir, or have the backend add the time of issue (docs/tokens.md)",
            );
        }
    }
}
