//! What a worker counts. Counters are plain local integers, and a copy goes out with each tick's report.

use std::time::Duration;

use tickmesh_pmd::PortCounters;
use tickmesh_wire::Reject;

use crate::Phase;

macro_rules! counters {
    (events { $($(#[doc = $event_doc:literal])* $event:ident,)* } drops { $($(#[$drop_doc:meta])* $drop:ident,)* }) => {
        /// A worker's own totals since it started.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counters {
            $($(#[doc = $event_doc])* pub $event: u64,)*
            $($(#[$drop_doc])* pub $drop: u64,)*
        }

        impl Counters {
            /// What each of [`Counters::events`] means, in the same order.
            pub const MEANINGS: &[&str] = &[$(concat!($($event_doc),*).trim_ascii()),*];

            /// Each count of something other than a drop, with its name.
            pub fn events(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($event), self.$event)),*].into_iter()
            }

            fn drops(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($drop), self.$drop)),*].into_iter()
            }

            /// The counts from `earlier` to these.
            pub fn since(&self, earlier: &Self) -> Self {
                Self { $($event: self.$event - earlier.$event,)* $($drop: self.$drop - earlier.$drop,)* }
            }

            pub(crate) fn add(&mut self, other: &Self) {
                $(self.$event += other.$event;)*
                $(self.$drop += other.$drop;)*
            }
        }
    };
}

counters! {
    events {
        /// Datagrams passed to the worker that owns their session.
        forwarded,
        /// Entities handed to another worker.
        handoffs,
        /// Sessions that went with them.
        session_handoffs,
        /// Entities handed to another node.
        node_handoffs,
        /// Ghosts created or updated on other workers.
        ghost_updates,
        /// Effects, receipts and messages that went to every worker, since their addressee was out of sight or gone.
        broadcasts,
        /// Times that the partition changed. The first worker counts them.
        rebalances,
        /// Players who got an avatar.
        joins,
        /// Sessions that took over an earlier one's avatar.
        takeovers,
        /// Players who got back an avatar that was waiting for them.
        avatars_reclaimed,
        /// Avatars that left because their players did not come in time.
        avatars_abandoned,
        /// Sessions that moved to another address.
        rebinds,
        /// Clients admitted by a token that does not say when it was issued.
        tokens_without_issue_time,
        /// Clients turned away because the server was full, or draining.
        denied,
        /// Clients refused for their version or schema, or by the game.
        refused,
        /// Clients refused because the game's storage did not load their characters.
        loads_failed,
        /// Commands from outside that entered the world. A retry that finds its receipt does not.
        commands_posted,
        /// Posted commands whose callers the first worker gave an error.
        commands_failed,
        /// Sessions that the client ended.
        disconnects,
        /// Sessions that ended in silence.
        timeouts,
        /// Sessions ended because the game despawned the avatar, reliable messages overflowed, or an operator said so.
        kicks,
        /// Inputs applied as they came.
        inputs_applied,
        /// Ticks in which an avatar's last input was repeated, or the default applied, for want of a new one.
        inputs_repeated,
        /// Inputs whose view time claimed more delay than the client has, or than the server allows.
        rewinds_clamped,
        /// Snapshots sent.
        snapshots,
        /// Entities in view, summed over those snapshots.
        visible,
        /// Snapshots withheld because a client had spent its rate.
        snapshots_choked,
        /// Snapshots of a view from which `max_view` kept something out.
        snapshots_of_cut_views,
        /// Updates put off to a later snapshot by a budget.
        updates_deferred,
        /// Times that a link fell from the good mode to the bad.
        congestions,
        /// Entity states that clients reported, and the server could judge.
        states_checked,
        /// Checks that showed a client's view to be wrong; in rooms, hashes that differed.
        desyncs,
        /// Messages from clients given to the game.
        messages_received,
        /// Messages and events queued for clients.
        messages_sent,
        /// UDP payload sent in handshakes, keep-alives and farewells.
        control_bytes,
        /// UDP payload sent to other nodes.
        peer_bytes,
        /// Ticks run with detail or update rate shed for overload.
        ticks_shedding,
        /// Ticks by which the schedule was put back, because the server could not keep up.
        ticks_slipped,
        /// Ticks held up because nobody was taking the reports.
        report_stalls,
        /// Values that the game set outside their range, or outside the world.
        values_clamped,
        /// Effects emitted.
        effects,
        /// Effects that found no target.
        effects_undelivered,
        /// Those of them that were handed back; the sources of the rest were gone too.
        effects_returned,
        /// Times that the entity store outgrew its memory.
        store_growths,
        /// Rooms opened.
        rooms_opened,
        /// Rooms closed, because nobody was left.
        rooms_closed,
        /// Turns closed, in all rooms.
        turns,
        /// Players dropped for holding their room up.
        stallers_dropped,
        /// Clients that were sent a saved world, to join a room that had started.
        catch_ups,
        /// Clients' hashes that were compared with the referee's, or with each other.
        hashes_compared,
    }
    drops {
        /// Datagrams from another node's address that its link rejected.
        bad_node_datagram,
        /// Datagrams from an address without a session.
        no_session,
        /// Datagrams for another worker, whose ring and the sender's backlog were full.
        forward_ring_full,
        /// Datagrams for a session in transit, with no room to wait for it.
        parking_full,
        /// Handshake and rebind datagrams over the limit, and handshakes with a node that is stopping.
        handshake_budget,
        /// Clients or addresses for which the address table had no room.
        address_table_full,
        /// Authentic payloads that could not be decoded, or came before the hello.
        bad_payload,
        /// Input packets over the client's granted rate.
        over_command_rate,
        /// Checks of a view that came too soon after the last.
        over_check_rate,
        /// Inputs pushed out of a full jitter buffer.
        input_overflow,
        /// Inputs skipped to shorten a standing queue.
        input_trimmed,
        /// Inputs that had not come by the time that later ones had.
        input_lost,
        /// Messages from the game that were over the size limit.
        message_too_large,
        /// Unreliable messages and events that found a queue full, or waited too long, in either direction.
        message_unreliable,
        /// Reliable messages from clients that were over the size limit.
        message_oversized,
        /// Bytes of reliable messages that a client had not acknowledged when its session ended.
        message_bytes_abandoned,
        /// Inputs for a tick too far ahead of their room, or of the same player's last.
        input_too_far,
        /// Inputs that differed from the same player's first for that tick.
        input_conflict,
        /// Clients whose room had no place for them.
        room_full,
        /// Clients whose token named no room that is open, or that it could open.
        room_unknown,
        /// Hashes that came after the others of their tick were forgotten.
        hash_too_late,
        /// Desyncs for which the two worlds could not be collected.
        evidence_missing,
    }
}

/// All that is counted of one worker, or of several added together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// The worker's own counts.
    pub counters: Counters,
    /// Its port's.
    pub port: PortCounters,
    /// Sessions with an avatar, now.
    pub players: u64,
    /// Entities owned, now.
    pub entities: u64,
    /// Ghosts held, now.
    pub ghosts: u64,
    pub(crate) rejects: Rejects,
    pub(crate) spent_ns: [u64; Phase::ALL.len()],
}

/// Datagrams that the connection layer refused, by reason.
#[derive(Clone, Copy, Debug)]
pub struct Rejects([u64; Reject::COUNT]);

impl Default for Rejects {
    fn default() -> Self {
        Self([0; Reject::COUNT])
    }
}

impl Rejects {
    pub fn count(&mut self, reject: Reject) {
        self.0[reject.index()] += 1;
    }
}

impl Totals {
    /// Everything dropped, by reason, zeros included.
    pub fn drops(&self) -> impl Iterator<Item = (String, u64)> + use<> {
        let port = self.port.drops().map(|(name, count)| (format!("port.{name}"), count));
        let rejects = Reject::ALL.into_iter().zip(self.rejects.0);
        let rejects = rejects.map(|(reject, count)| (format!("connection.{}", reject.name()), count));
        port.chain(rejects)
            .chain(self.counters.drops().map(|(name, count)| (format!("worker.{name}"), count)))
    }

    /// The datagrams that the connection layer has refused for this reason.
    pub fn rejected(&self, reject: Reject) -> u64 {
        self.rejects.0[reject.index()]
    }

    /// The time spent in `phase`.
    pub fn spent(&self, phase: Phase) -> Duration {
        Duration::from_nanos(self.spent_ns[phase as usize])
    }

    /// The time spent outside empty polls and waits.
    pub fn busy(&self) -> Duration {
        Duration::from_nanos(self.spent_ns.iter().sum())
    }
}

impl<'a> std::iter::Sum<&'a Self> for Totals {
    fn sum<I: Iterator<Item = &'a Self>>(workers: I) -> Self {
        workers.fold(Self::default(), |mut sum, worker| {
            sum.counters.add(&worker.counters);
            sum.port += worker.port;
            sum.players += worker.players;
            sum.entities += worker.entities;
            sum.ghosts += worker.ghosts;
            let arrays = sum.rejects.0.iter_mut().chain(&mut sum.spent_ns);
            arrays.zip(worker.rejects.0.iter().chain(&worker.spent_ns)).for_each(|(sum, part)| *sum += part);
            sum
        })
    }
}
