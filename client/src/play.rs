//! A client's state from the welcome on.

use std::collections::VecDeque;
use std::time::Duration;

use tickmesh_aoi::{
    Direction, Downstream, DumpRequest, InputNumber, MAX_CHECK_BYTES, Mirror, Refusal, StampedInput,
    Upstream, ViewTime, Welcome,
};
use tickmesh_bits::{BitBuffer, BitWriter};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Data, EntityId, Fixed, Game, Tick};
use tickmesh_wire::{Delivery, Link, MAX_DATA_OVERHEAD_BYTES, MAX_DATAGRAM_BYTES, Sequence};

use crate::checks::Checks;
use crate::clock::{InputClock, ServerClock};
use crate::delay::AdaptiveDelay;
use crate::frame::Frame;
use crate::inputs::Inputs;
use crate::prediction::{Prediction, Reconciliation, Seen};
use crate::timeline::Timeline;
use crate::traffic::Traffic;
use crate::{Config, Interpolation, Notice, Stats};

/// Notices held for the game. Beyond this, reliable messages wait in the link and hold the server back.
const NOTICES: usize = 1_024;
/// Datagrams of messages alone that may follow one input packet.
const MESSAGE_DATAGRAMS: u32 = 8;
/// Loss and choke are averaged over about this many datagrams.
const SMOOTHING: f32 = 64.0;
/// How long the last node's entities are shown while the next has yet to send them.
const INHERITANCE_MS: u32 = 300;
/// The most inputs by which the state of a controlled entity is behind the avatar's.
const CONTROLLED_LAG: u64 = 16;

pub struct Play<G: Game> {
    pub rules: Rules<G>,
    pub avatar: EntityId,
    pub mirror: Mirror<G::Entity>,
    pub notices: VecDeque<Notice<G>>,
    /// Redirects and failover tokens from the node, for the client to act on.
    pub directions: Vec<Direction>,
    /// Whether this node's messages must wait for the last node's.
    pub awaits_messages: bool,
    /// When the last snapshot came.
    pub served_at: f64,
    prediction: Option<Box<Prediction<G>>>,
    pub inputs: Inputs<G::Input>,
    awaits_avatar: bool,
    input_clock: InputClock,
    pub timeline: Timeline,
    checks: Option<Box<Checks<G::Entity>>>,
    next_command: Duration,
    message_datagrams: u32,
    newest_sequence: Option<Sequence>,
}

impl<G: Game> Play<G> {
    pub fn new(now: Duration, rules: Rules<G>, welcome: &Welcome, config: &Config) -> Self {
        let tick_hz = f64::from(welcome.setup.tick_hz);
        Self {
            avatar: welcome.avatar,
            mirror: Mirror::new(&rules, welcome.tick, config.decode),
            notices: VecDeque::new(),
            directions: Vec::new(),
            awaits_messages: false,
            served_at: now.as_secs_f64(),
            prediction: None,
            inputs: Inputs::new(),
            awaits_avatar: true,
            input_clock: InputClock::new(now.as_secs_f64(), tick_hz),
            timeline: Timeline::new(now.as_secs_f64(), welcome, config),
            checks: Checks::start(now, config),
            next_command: now,
            message_datagrams: 0,
            newest_sequence: None,
            rules,
        }
    }

    /// Switches to the node that sent `welcome`, with the same avatar, inputs and clocks.
    pub fn change_node(&mut self, now: Duration, welcome: &Welcome, config: &Config) {
        let mirror = Mirror::new(&self.rules, welcome.tick, config.decode);
        let earlier = std::mem::replace(&mut self.mirror, mirror);
        self.mirror.inherit(earlier, self.rules.setup.ticks(INHERITANCE_MS).into());
        self.inputs.change_node();
        self.checks = Checks::start(now, config);
        self.newest_sequence = None;
        self.timeline.keep_pace(now.as_secs_f64(), &welcome.pace);
    }

    /// Takes a data packet. Returns the tick of the snapshot that it completes, if it does.
    #[inline]
    pub fn handle_data(
        &mut self,
        now: Duration,
        (sequence, body): (Sequence, &[u8]),
        link: &mut Link,
        config: &Config,
        (stats, mut traffic): (&mut Stats, Option<&mut Traffic>),
    ) -> Option<Tick> {
        let now = now.as_secs_f64();
        let skipped = self.measure_loss(sequence, stats);
        while let Some(acked) = link.poll_acked() {
            self.inputs.acknowledge(acked);
        }
        let message_bytes = if self.awaits_messages { 0 } else { self.take_messages(now, link, stats) };
        if let Some(traffic) = &mut traffic {
            traffic.note_data(skipped, body.len(), message_bytes);
        }
        if body.is_empty() {
            return None;
        }
        if config.decode {
            self.watch(now, config);
        }
        let previous = self.mirror.tick();
        let receipt = match self.mirror.receive(body) {
            Ok(receipt) => receipt,
            Err(refusal) => {
                match refusal {
                    Refusal::Stale => stats.stale += 1,
                    _ => stats.malformed += 1,
                }
                return None;
            }
        };
        link.acknowledge(sequence);
        if let Some(traffic) = traffic {
            traffic.note_snapshot(&receipt);
        }
        stats.snapshots += u64::from(receipt.completes);
        stats.verified_states += u64::from(receipt.verified);
        stats.state_mismatches += u64::from(receipt.mismatch);
        if receipt.leads {
            self.served_at = now;
            stats.choke += (f32::from(u8::from(receipt.choked)) - stats.choke) / SMOOTHING;
            if std::mem::take(&mut self.awaits_avatar) {
                self.input_clock = InputClock::new(now, self.timeline.tick_hz);
                self.timeline.clock = ServerClock::new(now, receipt.tick);
            }
            if self.timeline.observe(now, previous, receipt.tick) {
                self.mirror.leap(self.view_time(now, config));
            }
            self.input_clock.observe(now, receipt.input_margin, self.timeline.tick_hz, || {
                link.stats().ping.as_secs_f64()
            });
            stats.mispredictions += u64::from(self.reconcile(now, config));
        }
        receipt.completes.then_some(receipt.tick)
    }

    /// Counts each gap as lost, and each late arrival as found again. Returns the size of the gap.
    #[inline]
    pub fn measure_loss(&mut self, sequence: Sequence, stats: &mut Stats) -> u64 {
        let newest = self.newest_sequence.unwrap_or(Sequence(sequence.0.saturating_sub(1)));
        let expected = sequence.0.saturating_sub(newest.0).min(SMOOTHING as u64) as f32;
        stats.loss_in += (expected - 1.0 - stats.loss_in * expected) / SMOOTHING;
        self.newest_sequence = Some(newest.max(sequence));
        sequence.0.saturating_sub(newest.0).saturating_sub(1)
    }

    /// A keep-alive has used a sequence, which must not count as lost.
    pub fn note_keep_alive(&mut self) {
        self.newest_sequence = self.newest_sequence.map(|newest| Sequence(newest.0 + 1));
    }

    /// Takes the messages that have arrived, as far as there is room for notices. Returns their total bytes.
    #[inline]
    pub fn take_messages(&mut self, now: f64, link: &mut Link, stats: &mut Stats) -> usize {
        let mut taken = 0;
        while self.notices.len() < NOTICES {
            let Some((_, bytes)) = link.poll_message() else { break };
            taken += bytes.len();
            match Downstream::<G>::read(bytes, self.mirror.tick(), self.mirror.last_input()) {
                Ok(Downstream::Message(message)) => self.notices.push_back(Notice::Message(message)),
                Ok(Downstream::Event(tick, event)) => self.notices.push_back(Notice::Event(tick, event)),
                Ok(Downstream::Pace(pace)) => {
                    stats.pace = pace;
                    self.timeline.keep_pace(now, &pace);
                }
                Ok(Downstream::DumpRequest(dump_request)) => {
                    stats.resyncs += 1;
                    self.dump(&dump_request, link);
                }
                Ok(Downstream::Direction(direction)) => self.directions.push(direction),
                Ok(Downstream::Private) => {
                    stats.malformed += u64::from(self.mirror.receive_private(bytes, self.avatar).is_err());
                }
                Ok(Downstream::Controlled(controlled)) => {
                    if let Some(prediction) = &mut self.prediction {
                        prediction.receive(controlled);
                    }
                }
                Err(_) => stats.malformed += 1,
            }
        }
        taken
    }

    #[cold]
    fn dump(&self, dump_request: &DumpRequest, link: &mut Link) {
        let dump = self.checks.as_ref().map(|checks| checks.checksums.dump(dump_request)).unwrap_or_default();
        let mut message = BitBuffer::default();
        Upstream::<G>::StateDump(Box::new(dump)).write(&mut message);
        // With a full queue the server gets no state dump. It has counted the desync, and mends it all the same.
        _ = link.send_message(Delivery::Reliable, message.bytes());
    }

    /// Restarts the prediction from the server's newest avatar. Returns whether that moved a predicted avatar.
    #[inline]
    pub fn reconcile(&mut self, now: f64, config: &Config) -> bool {
        let controlled = self.mirror.avatar().and_then(|(_, avatar)| self.rules.game.controlled(avatar));
        let lag = controlled.map_or(0, |_| CONTROLLED_LAG);
        self.inputs.forget(InputNumber(self.mirror.last_input().0.saturating_sub(lag)));
        let earlier = self.prediction.take();
        let Some(confirmed) = self.mirror.avatar().filter(|_| config.predict || config.decode) else {
            return false;
        };
        // Without prediction nothing is replayed, and the avatar glides from one snapshot to the next.
        let fade = match config.interpolation_mode {
            _ if config.predict => config.smoothing.as_secs_f64(),
            Interpolation::Off => 0.0,
            _ => self.timeline.interval as f64 / self.timeline.tick_hz,
        };
        let was_predicting = earlier.is_some() && config.predict;
        let mut prediction = earlier.unwrap_or_else(|| Box::new(Prediction::new(self.avatar, confirmed)));
        let released = prediction.controlled.take_if(|it| Some(it.id) != controlled || !config.predict);
        let seen = self.seen(self.view_time(now, config), config);
        let has_moved = prediction
            .reconcile(&Reconciliation { now, fade, seen, inputs: &self.inputs, config }, confirmed);
        self.prediction = Some(prediction);
        if let Some(released) = released {
            let shown = self.frame(now, config).predicted(&released);
            self.mirror.glide(released.id, shown);
        }
        has_moved && was_predicting
    }

    #[inline]
    pub fn input_due(&self, now: Duration) -> bool {
        !self.awaits_avatar && self.input_clock.is_due(now.as_secs_f64())
    }

    #[inline]
    pub fn push_input(&mut self, now: Duration, mut input: G::Input, config: &Config) {
        input.conform();
        let moment = self.input_clock.advance(now.as_secs_f64(), self.timeline.tick_hz);
        // A frame that gives several inputs saw the world once, but the server takes them a tick apart. Stamping
        // them so keeps the stream even, and the last of them, which has the frame's own time, exact.
        let view_time = self.view_time(moment, config);
        if let Some(mut prediction) = self.prediction.take_if(|_| config.predict) {
            prediction.advance(&self.seen(view_time, config), self.inputs.next(), &input);
            self.prediction = Some(prediction);
        }
        self.inputs.push(StampedInput { input, view_time });
    }

    /// Writes an input packet if one is due, or else a packet of messages that could not wait. Returns its
    /// length, and the inputs' if it has them.
    #[inline]
    pub fn write(
        &mut self,
        now: Duration,
        link: &mut Link,
        command_hz: u16,
        out: &mut [u8],
    ) -> Option<(usize, Option<usize>)> {
        let interval = Duration::from_secs(1) / command_hz.max(1).into();
        // A caller that comes once an interval would otherwise be just too early half the time.
        if now + interval / 4 >= self.next_command {
            self.next_command = (self.next_command + interval).max(now + interval / 2);
            self.message_datagrams = MESSAGE_DATAGRAMS;
            let checks = self.checks.as_mut().filter(|checks| checks.is_due(now));
            let check_bytes = checks.as_ref().map_or(0, |_| MAX_CHECK_BYTES);
            let message_bytes =
                (MAX_DATAGRAM_BYTES - MAX_DATA_OVERHEAD_BYTES - Inputs::<G::Input>::most_bytes())
                    .saturating_sub(check_bytes);
            let check = |out: &mut BitWriter| {
                if let Some(checks) = checks {
                    checks.write(now, &self.mirror, self.avatar, out);
                }
            };
            let mut inputs = None;
            let write_inputs = |sequence, body: &mut [u8]| {
                *inputs.insert(self.inputs.write(sequence, body, check_bytes, check))
            };
            return Some((link.write_data(now, out, message_bytes, write_inputs), inputs));
        }
        (self.message_datagrams > 0 && link.has_messages_due(now)).then(|| {
            self.message_datagrams -= 1;
            (link.write_data(now, out, usize::MAX, |_, _| 0), None)
        })
    }

    pub fn predicts(&self, id: EntityId) -> bool {
        let Some(Prediction { controlled, spawns, .. }) = self.prediction.as_deref() else { return false };
        controlled.iter().chain(spawns.iter().map(|spawn| &spawn.predicted)).any(|it| it.id == id)
    }

    /// The moment of the world at which others are drawn. It is the one that the next input will be stamped with.
    #[inline]
    pub fn view_time(&self, now: f64, config: &Config) -> ViewTime {
        let is_off = config.interpolation_mode == Interpolation::Off;
        if is_off { ViewTime::at(self.mirror.tick()) } else { self.timeline.time(now, config) }
    }

    /// Tells the mirror what is on the screen, so that the next datagram does not make it pop.
    fn watch(&mut self, now: f64, config: &Config) {
        let is_off = config.interpolation_mode == Interpolation::Off;
        let smoothing = if is_off { Fixed::ZERO } else { self.ticks(config.smoothing) };
        let (time, max_ahead) = (self.view_time(now, config), self.ticks(config.extrapolation));
        self.mirror.watch(time, self.timeline.interval.into(), max_ahead, smoothing);
    }

    /// Switches to other settings for interpolation.
    pub fn reframe(&mut self, now: f64, before: &Config, after: &Config) {
        self.watch(now, before);
        if before.interpolation_mode != after.interpolation_mode {
            self.timeline.adaptive_delay = AdaptiveDelay::start(now, after);
        }
        self.mirror.leap(self.view_time(now, after));
    }

    fn seen(&self, time: ViewTime, config: &Config) -> Seen<'_, G> {
        let (interval, max_ahead) = (self.timeline.interval.into(), self.ticks(config.extrapolation));
        Seen { rules: &self.rules, mirror: &self.mirror, time, interval, max_ahead }
    }

    pub fn frame(&self, now: f64, config: &Config) -> Frame<'_, G> {
        Frame {
            seen: self.seen(self.view_time(now, config), config),
            prediction: self.prediction.as_deref(),
            now,
            progress: self.input_clock.progress(now, self.timeline.tick_hz),
            interpolates: config.interpolation_mode != Interpolation::Off,
        }
    }

    pub fn avatar_state(&self, now: f64, config: &Config) -> Option<G::Entity> {
        match &self.prediction {
            Some(prediction) => Some(self.frame(now, config).predicted(&prediction.avatar)),
            None => {
                self.mirror.avatar().map(|(_, state)| self.mirror.with_private(self.avatar, state.clone()))
            }
        }
    }

    pub fn predicted(&self) -> Option<&G::Entity> {
        let confirmed = || self.mirror.avatar().map(|(_, state)| state);
        self.prediction.as_ref().map(|prediction| &prediction.avatar.state).or_else(confirmed)
    }

    fn ticks(&self, duration: Duration) -> Fixed {
        Fixed::int(self.rules.setup.ticks(duration.as_millis().min(10_000) as u32) as i32)
    }
}
