//! The step: every awake entity's turn, against a world that stays as it was until all have had theirs.

use tickmesh_wire::cache::prefetch;

use super::mail::Delivery;
use super::{Action, Mail, Output, Past, Record, Role, Rules, Shard, Slot, Vitals};
use crate::{Audience, Context, EntityId, Game, Joined, State, Tick};

/// The spawner of what [`Game::populate`] creates.
const WORLD: EntityId = EntityId(0);
/// How many turns ahead a record is asked for. Ghosts and sleepers leave gaps that the processor cannot follow.
const LOOKAHEAD: usize = 8;

impl<G: Game> Shard<G> {
    /// Runs the next tick for the entities that this shard owns, with the commands queued since the last.
    pub fn step(&mut self) {
        self.past.store.begin_tick();
        let tick = self.past.tick + 1;
        self.past.randomness.begin_tick(tick);
        self.output
            .notices
            .extend(self.mailroom.claimed.drain(..).map(|(source, order)| Mail::Receipt(source, order)));

        if !std::mem::replace(&mut self.populated, true) && self.lead {
            self.rules.game.populate(&mut context(&self.past, &mut self.output, WORLD));
        }
        self.step_entities(tick);
        self.admit_joins();
        self.commit(tick);
    }

    fn step_entities(&mut self, tick: Tick) {
        self.actions.sort_unstable_by_key(|&(slot, place, _)| (slot, place));
        let (mut deliveries, mut actions) = (&self.mailroom.deliveries[..], &self.actions[..]);
        let (store, is_meshed) = (&self.past.store, std::mem::take(&mut self.is_meshed));
        if is_meshed && self.lead {
            self.output.strays.extend_from_slice(&self.mailroom.returning);
        }
        let awake = (0..).map(Slot).zip(store.wake_ticks()).filter(|&(_, &wake)| wake <= tick);
        let mut ahead = awake.clone().skip(LOOKAHEAD);
        for (slot, _) in awake {
            ahead.next().inspect(|&(later, _)| prefetch(store.record(later)));
            let (record, input) = (store.record(slot), self.inputs[slot.index()].take());
            let mut turn = Turn {
                is_avatar: record.role != Role::Thing,
                deliveries: take_while(&mut deliveries, |delivery| delivery.slot == slot),
                actions: take_while(&mut actions, |action| action.0 == slot),
            };
            if is_meshed {
                take_while(&mut turn.deliveries, |delivery| delivery.returned);
            }
            if record.is_proxy() {
                self.output.strays.extend(turn.deliveries.iter().map(|delivery| delivery.envelope.clone()));
                self.stepped.extend((record.vitals.wake > tick).then_some((slot, None, record.vitals)));
                continue;
            }
            self.counters.effects_returned +=
                turn.deliveries.iter().filter(|delivery| delivery.returned).count() as u64;

            let first_speech = self.output.speech.len();
            let mut state = record.state.clone();
            let mut context = Context {
                anchor: state.position(),
                input: input.as_ref(),
                vitals: Vitals { wake: Tick::default(), ..record.vitals },
                ..context(&self.past, &mut self.output, record.id)
            };
            turn.play(&self.rules, &mut state, &mut context);
            let Context { vitals, despawned, .. } = context;
            self.output.clamped += u64::from(self.rules.conform(&mut state));
            name_speaker(&mut self.output, first_speech, &state);

            let changed = state != record.state;
            if despawned {
                self.despawned.push(slot);
            } else if changed || vitals != record.vitals || vitals.wake > tick {
                self.stepped.push((slot, changed.then_some(state), vitals));
            }
            if !despawned && turn.actions.iter().any(|(_, _, action)| matches!(action, Action::Depart)) {
                self.departing.push(slot);
            }
        }
        self.actions.clear();
        self.mailroom.clear();
    }

    fn admit_joins(&mut self) {
        for (id, join) in self.joins.drain(..) {
            let first_speech = self.output.speech.len();
            let mut context = context(&self.past, &mut self.output, id);
            let joined = self.rules.game.join(&join, &mut context);
            let vitals = context.vitals;
            let (state, role) = match joined {
                Joined::Player(state) => (state, Role::Player),
                Joined::Spectator(state) => (state, Role::Spectator),
                Joined::Refused(reason) => {
                    self.output.refusals.push((id, reason));
                    continue;
                }
            };
            name_speaker(&mut self.output, first_speech, &state);
            self.output.spawns.push((id, state, role, vitals));
        }
    }

    fn commit(&mut self, tick: Tick) {
        let store = &mut self.past.store;
        for (slot, state, vitals) in self.stepped.drain(..) {
            self.entity_hash = self.entity_hash.wrapping_add(store.commit(slot, state, vitals, tick));
        }
        for slot in self.despawned.drain(..) {
            self.entity_hash = self.entity_hash.wrapping_sub(store.record(slot).hash);
            store.remove(slot);
        }
        for (id, mut state, role, vitals) in self.output.spawns.drain(..) {
            self.output.clamped += u64::from(self.rules.conform(&mut state));
            let record = Record::new(id, state, role, vitals, tick);
            self.entity_hash = self.entity_hash.wrapping_add(record.hash);
            store.put(record, true);
        }
        self.cross_borders(tick);
        self.mail_hash =
            self.output.effects.iter().map(|envelope| envelope.hash(false)).fold(0, u64::wrapping_add);
        self.counters.effects += self.output.effects.len() as u64;
        self.past.tick = tick;
    }
}

/// What has come for one entity.
struct Turn<'a, G: Game> {
    is_avatar: bool,
    deliveries: &'a [Delivery<G::Effect>],
    actions: &'a [(Slot, usize, Action<G>)],
}

impl<G: Game> Turn<'_, G> {
    #[inline]
    fn play(&self, rules: &Rules<G>, me: &mut G::Entity, context: &mut Context<G>) {
        let game = &*rules.game;
        let local = self.deliveries.iter().map(|delivery| (&delivery.envelope, delivery.returned));
        let foreign = self.actions.iter().filter_map(|(_, _, action)| match action {
            Action::Deliver(envelope, returned) => Some((envelope, *returned)),
            _ => None,
        });
        for (envelope, returned) in local.chain(foreign) {
            match (returned, context.despawned) {
                (false, false) => game.effect(me, envelope.source, &envelope.effect, context),
                (false, true) => context.output.notices.push(Mail::Refused(envelope.clone())),
                (true, false) => game.undelivered(me, envelope.target, &envelope.effect, context),
                // Both of its ends are gone.
                (true, true) => {}
            }
        }
        let mut leaving = false;
        for (_, _, action) in self.actions {
            match action {
                Action::Message(message) if !context.despawned => game.message(me, message, context),
                Action::Backlogged(backlogged) => context.vitals.backlogged = *backlogged,
                Action::Leave => leaving = true,
                _ => {}
            }
        }
        if !context.despawned {
            if let Some(input) = context.input() {
                context.output.clamped += u64::from(rules.advance(me, input));
            }
            game.step(me, context);
        }
        if self.is_avatar && (leaving || context.despawned) {
            game.leave(me, context);
            context.despawn();
        }
    }
}

/// The context of an entity that is nowhere yet.
#[inline]
fn context<'a, G: Game>(past: &'a Past<G>, output: &'a mut Output<G>, id: EntityId) -> Context<'a, G> {
    let (random, vitals) = (None, Vitals::default());
    Context { past, output, id, anchor: None, input: None, random, vitals, emitted: 0, despawned: false }
}

fn name_speaker<G: Game>(output: &mut Output<G>, first_speech: usize, speaker: &G::Entity) {
    for speech in
        output.speech[first_speech..].iter_mut().filter(|speech| speech.audience == Audience::Nearby)
    {
        speech.speaker = Some(speaker.clone());
    }
}

/// Splits off the leading items that satisfy `belongs`.
#[inline]
fn take_while<'a, T>(items: &mut &'a [T], belongs: impl Fn(&T) -> bool) -> &'a [T] {
    let (taken, rest) = items.split_at(items.iter().take_while(|item| belongs(item)).count());
    *items = rest;
    taken
}
