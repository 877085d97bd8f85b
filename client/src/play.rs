//! A client's state from the welcome on.

use std::collections::VecDeque;
use std::time::Duration;

use tickmesh_aoi::{Downstream, Mirror, Refusal, StampedInput, ViewTime, Welcome};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Data, EntityId, Fixed, Game, Tick};
use tickmesh_wire::{Link, MAX_DATA_OVERHEAD_BYTES, MAX_DATAGRAM_BYTES, Sequence};

use crate::clock::{InputClock, ServerClock};
use crate::inputs::Inputs;
use crate::prediction::Prediction;
use crate::{Config, Notice, Stats};

/// Notices held for the game. Beyond this, reliable messages wait in the link and hold the server back.
const NOTICES: usize = 1_024;
/// Datagrams of messages alone that may follow one input packet.
const MESSAGE_DATAGRAMS: u32 = 8;
/// Loss and choke are averaged over about this many datagrams.
const SMOOTHING: f32 = 64.0;

pub struct Play<G: Game> {
    pub rules: Rules<G>,
    pub avatar: EntityId,
    pub mirror: Mirror<G::Entity>,
    pub notices: VecDeque<Notice<G>>,
    prediction: Option<Prediction<G::Entity>>,
    inputs: Inputs<G::Input>,
    awaits_avatar: bool,
    input_clock: InputClock,
    server_clock: ServerClock,
    tick_hz: f64,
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
            prediction: None,
            inputs: Inputs::new(),
            awaits_avatar: true,
            input_clock: InputClock::new(now.as_secs_f64(), tick_hz),
            server_clock: ServerClock::new(now.as_secs_f64(), welcome.tick),
            tick_hz,
            next_command: now,
            message_datagrams: 0,
            newest_sequence: None,
            rules,
        }
    }

    #[inline]
    pub fn prefetch(&self) {
        self.inputs.prefetch();
    }

    /// Takes a data packet. Returns the tick of the snapshot that it completes, if it does.
    #[inline]
    pub fn handle_data(
        &mut self,
        now: Duration,
        (sequence, body): (Sequence, &[u8]),
        link: &mut Link,
        config: &Config,
        stats: &mut Stats,
    ) -> Option<Tick> {
        self.measure_loss(sequence, stats);
        std::iter::from_fn(|| link.poll_acked()).for_each(|acked| self.inputs.acknowledge(acked));
        self.take_messages(link, stats);
        if body.is_empty() {
            return None;
        }
        let receipt = match self.mirror.receive(body) {
            Ok(receipt) => receipt,
            Err(refusal) => {
                *if refusal == Refusal::Stale { &mut stats.stale } else { &mut stats.malformed } += 1;
                return None;
            }
        };
        link.acknowledge(sequence);
        stats.snapshots += u64::from(receipt.completes);
        stats.verified_states += u64::from(receipt.verified);
        stats.state_mismatches += u64::from(receipt.mismatch);
        if receipt.leads {
            let now = now.as_secs_f64();
            stats.choke += (f32::from(u8::from(receipt.choked)) - stats.choke) / SMOOTHING;
            if std::mem::take(&mut self.awaits_avatar) {
                self.input_clock = InputClock::new(now, self.tick_hz);
            }
            self.server_clock.observe(now, receipt.tick, self.tick_hz);
            self.input_clock
                .observe(now, receipt.input_margin, self.tick_hz, || link.stats().ping.as_secs_f64());
            stats.mispredictions += u64::from(self.reconcile(now, config));
        }
        receipt.completes.then_some(receipt.tick)
    }

    /// Counts each gap as lost, and each late arrival as found again.
    #[inline]
    pub fn measure_loss(&mut self, sequence: Sequence, stats: &mut Stats) {
        let newest = self.newest_sequence.unwrap_or(Sequence(sequence.0.saturating_sub(1)));
        let expected = sequence.0.saturating_sub(newest.0).min(SMOOTHING as u64) as f32;
        stats.loss_in += (expected - 1.0 - stats.loss_in * expected) / SMOOTHING;
        self.newest_sequence = Some(newest.max(sequence));
    }

    /// A keep-alive has used a sequence, which must not count as lost.
    pub fn note_keep_alive(&mut self) {
        self.newest_sequence = self.newest_sequence.map(|newest| Sequence(newest.0 + 1));
    }

    #[inline]
    pub fn take_messages(&mut self, link: &mut Link, stats: &mut Stats) {
        while self.notices.len() < NOTICES {
            let Some((_, bytes)) = link.poll_message() else { break };
            match Downstream::<G>::read(bytes, self.mirror.tick()) {
                Ok(Downstream::Message(message)) => self.notices.push_back(Notice::Message(message)),
                Ok(Downstream::Event(tick, event)) => self.notices.push_back(Notice::Event(tick, event)),
                Ok(Downstream::Pace(pace)) => {
                    stats.pace = pace;
                    self.tick_hz = pace.current_tick_hz.clamp(1, self.rules.setup.tick_hz).into();
                }
                Err(_) => stats.malformed += 1,
            }
        }
    }

    #[inline]
    fn reconcile(&mut self, now: f64, config: &Config) -> bool {
        let Some((_, confirmed)) = self.mirror.avatar().filter(|_| config.predict) else {
            self.inputs.forget(None);
            self.prediction = None;
            return false;
        };
        let applied = self.mirror.last_input();
        self.inputs.forget(Some(applied));
        let unapplied = self.inputs.after(applied).map(|stamped| &stamped.input);
        let was_predicting = self.prediction.is_some();
        let prediction = self.prediction.get_or_insert_with(|| Prediction::new(confirmed.clone()));
        prediction.reconcile(now, (&self.rules, config), confirmed, unapplied) && was_predicting
    }

    #[inline]
    pub fn input_due(&self, now: Duration) -> bool {
        !self.awaits_avatar && self.input_clock.is_due(now.as_secs_f64())
    }

    #[inline]
    pub fn push_input(&mut self, now: Duration, mut input: G::Input, config: &Config) {
        input.conform();
        let moment = self.input_clock.advance(now.as_secs_f64(), self.tick_hz);
        if let Some(prediction) = &mut self.prediction {
            prediction.advance(&self.rules, &input);
        }
        // A frame that gives several inputs saw the world once, but the server takes them a tick apart. Stamping
        // them so keeps the stream even, and the last of them, which has the frame's own time, exact.
        let view_time = self.server_clock.time(moment - config.interpolation.as_secs_f64(), self.tick_hz);
        self.inputs.push(StampedInput { input, view_time });
    }

    /// The moment of the world at which others are drawn. It is the one that the next input will be stamped with.
    pub fn view_time(&self, now: Duration, config: &Config) -> ViewTime {
        self.server_clock.time(now.as_secs_f64() - config.interpolation.as_secs_f64(), self.tick_hz)
    }

    pub fn avatar_state(&self, now: Duration, config: &Config) -> Option<G::Entity> {
        let now = now.as_secs_f64();
        match &self.prediction {
            Some(prediction) => {
                Some(prediction.shown(now, self.input_clock.progress(now, self.tick_hz), config))
            }
            None => self.mirror.avatar().map(|(_, state)| state.clone()),
        }
    }

    pub fn predicted(&self) -> Option<&G::Entity> {
        self.prediction
            .as_ref()
            .map(|prediction| &prediction.state)
            .or(self.mirror.avatar().map(|(_, state)| state))
    }

    pub fn entities(
        &self,
        now: Duration,
        config: &Config,
        stats: &Stats,
    ) -> impl Iterator<Item = (EntityId, G::Entity)> + use<'_, G> {
        let time = self.view_time(now, config);
        let interval = u64::from(self.rules.setup.tick_hz.div_ceil(stats.pace.current_update_hz.max(1)));
        let max_ahead =
            Fixed::int(self.rules.setup.ticks(config.extrapolation.as_millis().min(60_000) as u32) as i32);
        self.mirror
            .entities_at(time)
            .map(move |track| (track.id(), track.state_at(time, interval, max_ahead)))
    }

    /// Writes an input packet if one is due, or else a packet of messages that could not wait.
    #[inline]
    pub fn write(
        &mut self,
        now: Duration,
        link: &mut Link,
        command_hz: u16,
        out: &mut [u8],
    ) -> Option<usize> {
        let interval = Duration::from_secs(1) / command_hz.max(1).into();
        // A caller that comes once an interval would otherwise be just too early half the time.
        if now + interval / 4 >= self.next_command {
            self.next_command = (self.next_command + interval).max(now + interval / 2);
            self.message_datagrams = MESSAGE_DATAGRAMS;
            let message_bytes =
                MAX_DATAGRAM_BYTES - MAX_DATA_OVERHEAD_BYTES - Inputs::<G::Input>::most_bytes();
            return Some(
                link.write_data(now, out, message_bytes, |sequence, body| self.inputs.write(sequence, body)),
            );
        }
        (self.message_datagrams > 0 && link.has_messages_due(now)).then(|| {
            self.message_datagrams -= 1;
            link.write_data(now, out, usize::MAX, |_, _| 0)
        })
    }
}
