//! What a client tells its scripts: notices, the world, statistics, and why a session has ended.

use std::collections::VecDeque;
use std::time::Duration;

use godot::prelude::*;
use tickmesh_client::binding::AnyClient;
use tickmesh_client::rooms::{Certainty, RoomNotice};
use tickmesh_client::socket::SocketErrors;
use tickmesh_client::{Ended, FarewellReason, Notice};
use tickmesh_sim::schema::reflect::Type;
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::ConnectError;

use crate::node::TickmeshClient as Node;
use crate::values::to_godot;

/// Signals to emit, in order. A handler may call the node, so they wait until the node's state is whole.
/// The node empties the queue in the frame that filled it.
#[derive(Default)]
pub struct Signals(VecDeque<(&'static str, Vec<Variant>)>);

impl Signals {
    pub fn push(&mut self, name: &'static str, arguments: &[Variant]) {
        self.0.push_back((name, arguments.to_vec()));
    }

    pub fn pop(&mut self) -> Option<(&'static str, Vec<Variant>)> {
        self.0.pop_front()
    }
}

/// Turns each waiting notice into a signal. The types are those of the game's messages and events.
pub fn take_notices<G: Game>(client: &mut AnyClient<G>, types: [&Type; 2], signals: &mut Signals) {
    let [message_type, event_type] = types;
    let int = |tick: Tick| tick.0.cast_signed();
    loop {
        let notice = match client {
            // A shared world's notices are those of a room in which nothing is predicted.
            AnyClient::World(client) => client.poll_notice().map(|notice| match notice {
                Notice::Message(message) => RoomNotice::Message(Tick(0), message),
                Notice::Event(tick, event) => {
                    RoomNotice::Event(tick, event, Certainty::Confirmed { was_predicted: false })
                }
            }),
            AnyClient::Room(client) => client.poll_notice(),
        };
        match notice {
            None => return,
            Some(RoomNotice::Message(_, message)) => {
                signals.push("message_received", &[to_godot(message_type, &message)]);
            }
            Some(RoomNotice::Event(tick, event, certainty)) => {
                let certainty = match certainty {
                    Certainty::Confirmed { was_predicted: false } => Node::EVENT_CERTAIN,
                    Certainty::Predicted => Node::EVENT_PREDICTED,
                    Certainty::Confirmed { was_predicted: true } => Node::EVENT_CONFIRMED,
                    Certainty::Cancelled => Node::EVENT_CANCELLED,
                };
                signals.push("event_received", vslice![to_godot(event_type, &event), int(tick), certainty]);
            }
            Some(RoomNotice::Joined(tick, seat)) => signals.push("player_joined", vslice![seat, int(tick)]),
            Some(RoomNotice::Left(tick, seat)) => signals.push("player_left", vslice![seat, int(tick)]),
            Some(RoomNotice::Confirmed(tick, hash)) => {
                signals.push("tick_confirmed", vslice![int(tick), hash.cast_signed()]);
            }
            Some(RoomNotice::Desync(tick, ids)) => {
                let ids: PackedInt64Array = ids.iter().map(|id| id.cast_signed()).collect();
                signals.push("desync_detected", vslice![int(tick), ids]);
            }
        }
    }
}

/// The server's world, once the client has built it.
pub fn world<G: Game>(client: &AnyClient<G>, level: &dyn Fn(&G) -> Variant) -> Option<VarDictionary> {
    let rules = client.rules()?;
    let welcome = if let AnyClient::Room(client) = client { client.welcome() } else { None };
    let settings = rules.setup.settings.iter().map(|it| (it.key.to_variant(), it.value.to_variant()));
    Some(vdict! {
        "workload" => rules.setup.workload.as_str(),
        "players" => rules.setup.players,
        "tick_hz" => rules.setup.tick_hz,
        "settings" => &settings.collect::<VarDictionary>(),
        "side" => rules.geometry.side.to_f64(),
        "view_radius" => rules.geometry.view_radius.to_f64(),
        "level" => &level(&rules.game),
        "seats" => welcome.map_or(0, |welcome| welcome.seats),
        "seat" => welcome.and_then(|welcome| welcome.seat).map_or(-1, i64::from),
    })
}

/// The keys are the fields of the C header's `stats`.
pub fn stats<G: Game>(client: &AnyClient<G>, socket: &SocketErrors) -> VarDictionary {
    let (stats, room) = client.stats();
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    let mut all = vdict! {
        "ping_ms" => ms(stats.ping),
        "jitter_ms" => ms(stats.jitter),
        "loss_in" => stats.loss_in,
        "loss_out" => stats.loss_out,
        "choke" => stats.choke,
        "bytes_per_s" => stats.pace.rate,
        "update_hz" => stats.pace.update_hz,
        "current_update_hz" => stats.pace.current_update_hz,
        "command_hz" => stats.pace.command_hz,
        "current_tick_hz" => stats.pace.current_tick_hz,
        "input_delay" => room.input_delay,
    };
    for (name, total) in [
        ("packets_in", stats.packets_in),
        ("bytes_in", stats.bytes_in),
        ("packets_out", stats.packets_out),
        ("bytes_out", stats.bytes_out),
        ("snapshots", stats.snapshots),
        ("rejected", stats.rejected),
        ("malformed", stats.malformed),
        ("stale", stats.stale),
        ("verified_states", stats.verified_states),
        ("state_mismatches", stats.state_mismatches),
        ("mispredictions", stats.mispredictions),
        ("resyncs", stats.resyncs),
        ("send_errors", socket.sends),
        ("receive_errors", socket.receives),
        ("crossings", stats.crossings),
        ("returns", stats.returns),
        ("rollbacks", room.rollbacks),
        ("stalls", room.stalls),
        ("notices_dropped", room.notices_dropped),
    ] {
        all.set(name, total.cast_signed());
    }
    all
}

/// The `REASON_` constant for `ended`.
pub fn reason(ended: &Ended) -> i64 {
    use FarewellReason as Reason;
    match ended {
        Ended::Left => Node::REASON_LEFT,
        Ended::Handshake(ConnectError::Denied(_)) => Node::REASON_SERVER_FULL,
        Ended::Handshake(_) => Node::REASON_NO_ANSWER,
        Ended::TimedOut => Node::REASON_TIMED_OUT,
        Ended::World(_) => Node::REASON_WRONG_VERSION,
        Ended::Disconnected => Node::REASON_CLOSED,
        Ended::Farewell { reason, .. } => match reason {
            Reason::WireVersion | Reason::Schema => Node::REASON_WRONG_VERSION,
            Reason::Refused => Node::REASON_REFUSED,
            Reason::Replaced => Node::REASON_REPLACED,
            Reason::Shutdown => Node::REASON_SHUTDOWN,
            Reason::ClientSilent => Node::REASON_CLIENT_SILENT,
            _ => Node::REASON_CLOSED,
        },
    }
}
