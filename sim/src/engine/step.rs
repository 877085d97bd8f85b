//! The step: every awake entity's turn, against a world that stays as it was until all have had theirs.

use tickmesh_bits::cache::{LOOKAHEAD, ahead, prefetch};

use super::mail::{Delivery, Mailbox};
use super::timer::timed;
use super::{
    Action, Command, Envelope, Mail, Outcome, Output, Packed, Past, Placement, PostId, Receipt, Record,
    Rewind, Role, Slot, Vitals, custody,
};
use crate::{Context, Data, EntityId, Game, Join, Joined, MovementContext, Parent, State, Tick};

/// The spawner of what [`Game::populate`] creates, and the target of a command to the whole world.
const WORLD: EntityId = EntityId(0);
const TURNS_PER_POLL: usize = 512;

/// The commands of the coming step, and its results until they are committed.
pub(super) struct Step<G: Game> {
    /// By slot.
    pub inputs: Vec<Option<(G::Input, Rewind)>>,
    /// Rarer commands, each with its place in the log.
    pub actions: Vec<(Slot, usize, Action<G>)>,
    pub joins: Vec<(EntityId, Box<Join>)>,
    /// The characters that were loaded for some of them.
    pub loaded: Vec<(EntityId, G::Entity)>,
    pub posts: Vec<Envelope<G::Effect>>,
    pub imports: Vec<Command<G>>,
    /// Whether the coming tick has an [`Action::Mesh`].
    pub is_meshed: bool,
    /// The slots that had a turn in the last step.
    pub awake: Vec<Slot>,
    /// Working memory for the effects that create entities.
    pub claims: Vec<(bool, Delivery<G::Effect>)>,
    stepped: Vec<(Slot, Option<G::Entity>, Vitals)>,
    despawned: Vec<Slot>,
    departing: Vec<Slot>,
}

impl<G: Game> Step<G> {
    pub fn new(capacity: usize) -> Self {
        Self {
            inputs: Vec::with_capacity(capacity),
            actions: Vec::with_capacity(capacity),
            joins: Vec::new(),
            loaded: Vec::new(),
            posts: Vec::new(),
            imports: Vec::new(),
            is_meshed: false,
            awake: Vec::with_capacity(capacity),
            claims: Vec::new(),
            stepped: Vec::with_capacity(capacity),
            despawned: Vec::with_capacity(capacity),
            departing: Vec::new(),
        }
    }

    /// Gives every awake entity its turn. Returns how many effects went back to their sources.
    pub fn run_turns(
        &mut self,
        past: &Past<G>,
        mailbox: &Mailbox<G::Effect>,
        output: &mut Output<G>,
        poll: &mut dyn FnMut(),
    ) -> u64 {
        self.actions.sort_unstable_by_key(|&(slot, place, _)| (slot, place));
        let (mut deliveries, mut actions) = (&mailbox.deliveries[..], &self.actions[..]);
        let (rules, tick, mut returned) = (&past.rules, past.tick + 1, 0);
        for (turns, &slot) in (1_usize..).zip(ahead(&self.awake, |&slot| prefetch(past.store.record(slot)))) {
            if turns.is_multiple_of(TURNS_PER_POLL) {
                poll();
            }
            let (record, input) = (past.store.record(slot), self.inputs[slot.index()].take());
            let mut turn = Turn {
                is_avatar: record.role != Role::Thing,
                deliveries: take_while(&mut deliveries, |delivery| delivery.slot == slot),
                actions: take_while(&mut actions, |action| action.0 == slot),
            };
            if self.is_meshed {
                take_while(&mut turn.deliveries, |delivery| delivery.returned);
            }
            if record.is_proxy() {
                output.strays.extend(turn.deliveries.iter().map(|delivery| delivery.envelope.clone()));
                self.stepped.extend((record.vitals.wake > tick).then_some((slot, None, record.vitals)));
                continue;
            }
            returned += turn.deliveries.iter().filter(|delivery| delivery.returned).count() as u64;

            let first_message = output.messages.len();
            let mut state = record.state.clone();
            let mut context = Context {
                anchor: state.position(),
                layer: state.layer(),
                input: input.as_ref(),
                vitals: Vitals { wake: Tick::default(), ..record.vitals },
                ..context(past, output, record.id)
            };
            turn.play(&mut state, &mut context);
            let Context { vitals, despawned, .. } = context;
            output.clamped += u64::from(rules.conform(&mut state));
            name_sender(output, first_message, &state);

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
        self.is_meshed = false;
        returned
    }

    pub fn admit_joins(&mut self, past: &Past<G>, output: &mut Output<G>) {
        for (id, join) in self.joins.drain(..) {
            let first_message = output.messages.len();
            let loaded = self.loaded.iter().find(|(of, _)| *of == id).map(|(_, state)| state);
            let mut context = Context { loaded, ..context(past, output, id) };
            let joined = timed!(past, G::Entity::KINDS, Join, past.rules.game.join(&join, &mut context));
            let vitals = context.vitals;
            let (state, role) = match joined {
                Joined::Player(state) => (state, Role::Player),
                Joined::Spectator(state) => (state, Role::Spectator),
                Joined::Refused(reason) => {
                    output.refusals.push((id, reason));
                    continue;
                }
            };
            name_sender(output, first_message, &state);
            output.spawns.push((id, state, role, vitals));
        }
        self.loaded.clear();
    }

    /// Applies the commands to the whole world, and sends the other effects from outside on their way.
    pub fn admit_posts(&mut self, past: &Past<G>, output: &mut Output<G>) {
        for envelope in self.posts.drain(..) {
            let Some(post) = envelope.post_id().filter(|_| envelope.target == WORLD) else {
                output.effects.push(envelope);
                continue;
            };
            let vitals = Vitals::of_reused_id(past.tick + 1);
            command(None, post, &envelope.effect, &mut Context { vitals, ..context(past, output, post.id) });
        }
    }

    /// Writes the results into the store, which makes them the past of the next tick.
    pub fn commit(&mut self, past: &mut Past<G>, output: &mut Output<G>) {
        let (rules, store, tick) = (&past.rules, &mut past.store, past.tick + 1);
        let mut stepped = self.stepped.drain(..);
        while let Some((slot, state, vitals)) = stepped.next() {
            stepped.as_slice().get(LOOKAHEAD).into_iter().for_each(|&(later, ..)| store.prefetch(later));
            store.commit(slot, state, vitals, tick);
        }
        self.despawned.drain(..).for_each(|slot| store.despawn(slot));
        for (id, mut state, role, vitals) in output.spawns.drain(..) {
            output.clamped += u64::from(rules.conform(&mut state));
            store.insert(Record::new(id, state, role, vitals, tick));
        }
        output.departed.extend(self.departing.drain(..).rev().map(|slot| custody::depart(store, slot, tick)));
        for command in self.imports.drain(..) {
            output.clamped += u64::from(custody::import(rules, store, command, tick));
        }
        past.tick = tick;
    }
}

pub(super) fn populate<G: Game>(past: &Past<G>, output: &mut Output<G>) {
    past.rules.game.populate(&mut context(past, output, WORLD));
}

/// What has come for one entity.
struct Turn<'a, G: Game> {
    is_avatar: bool,
    deliveries: &'a [Delivery<G::Effect>],
    actions: &'a [(Slot, usize, Action<G>)],
}

impl<G: Game> Turn<'_, G> {
    #[inline]
    fn play(&self, me: &mut G::Entity, context: &mut Context<G>) {
        let (past, mut placement) = (context.past, Placement::of(me));
        let game = &*past.rules.game;
        for (_, _, action) in self.actions {
            if let Action::Put(state) = action {
                me.clone_from(state);
            }
        }
        let local = self.deliveries.iter().map(|delivery| (&delivery.envelope, delivery.returned));
        let foreign = self.actions.iter().filter_map(|(_, _, action)| match action {
            Action::Deliver(envelope, returned) => Some((envelope, *returned)),
            _ => None,
        });
        local.chain(foreign).for_each(|(envelope, returned)| deliver(me, envelope, returned, context));
        let mut leaving = false;
        for (_, _, action) in self.actions {
            match action {
                Action::Message(message) if !context.despawned => {
                    timed!(past, me.kind(), Message, game.message(me, message, context))
                }
                Action::Session(change) if !context.despawned => {
                    timed!(past, me.kind(), Session, game.session(me, *change, context))
                }
                Action::Backlogged(backlogged) => context.vitals.backlogged = *backlogged,
                Action::Leave => leaving = true,
                _ => {}
            }
        }
        if !context.despawned {
            match context.input() {
                Some(input) => advance(me, input, &mut placement, context),
                None if past.rules.classes.is_predicted(me.kind()) => {
                    advance(me, &G::Input::default(), &mut placement, context)
                }
                None => {}
            }
            timed!(past, me.kind(), Step, game.step(me, context));
            let (id, layer, anchor) = (context.id, me.layer(), context.anchor);
            if !placement.follow(me, |parent| past.next_pose(parent, layer, anchor).filter(|_| parent != id))
            {
                me.set_parent(Parent::NONE);
            } else if me.parent().id().is_some() {
                context.vitals.wake = Tick::default();
            }
        }
        if self.is_avatar && (leaving || context.despawned) {
            timed!(past, me.kind(), Leave, game.leave(me, context));
            context.despawn();
        }
    }
}

/// Gives an entity an effect, or one of its own back.
#[inline]
pub(super) fn deliver<G: Game>(
    me: &mut G::Entity,
    envelope: &Envelope<G::Effect>,
    returned: bool,
    context: &mut Context<G>,
) {
    let (past, game, Envelope { source, target, effect, .. }) =
        (context.past, &*context.past.rules.game, envelope);
    match (returned, context.despawned) {
        (false, false) => match envelope.post_id() {
            Some(post) => command(Some(me), post, effect, context),
            None => timed!(past, me.kind(), Effect, game.effect(me, *source, effect, context)),
        },
        (false, true) => context.output.notices.push(Mail::Refused(envelope.clone())),
        (true, false) => timed!(past, me.kind(), Undelivered, game.undelivered(me, *target, effect, context)),
        // Both of its ends are gone.
        (true, true) => {}
    }
}

/// Applies a posted command, and makes its receipt.
#[cold]
fn command<G: Game>(me: Option<&mut G::Entity>, post: PostId, command: &G::Effect, context: &mut Context<G>) {
    let (past, kind) = (context.past, me.as_deref().map_or(G::Entity::KINDS, State::kind));
    let outcome = match timed!(past, kind, Command, past.rules.game.command(me, command, context)) {
        Ok(mut answer) => {
            context.output.clamped += u64::from(answer.conform());
            Outcome::Applied(answer.map(|answer| Packed::new(&answer, context.output.effect_type)))
        }
        Err(reason) => Outcome::Refused(reason.to_owned()),
    };
    context.output.receipts.push(Receipt::new(post, outcome));
}

#[inline]
fn advance<G: Game>(
    me: &mut G::Entity,
    input: &G::Input,
    placement: &mut Placement,
    context: &mut Context<G>,
) {
    let (scene, tick, output) = (context.scene(), context.tick(), &mut *context.output);
    let mut spawn = |id, state| output.spawns.push((id, state, Role::Thing, Vitals::default()));
    let movement = MovementContext::new(scene, tick, &mut spawn);
    let clamped = timed!(context.past, me.kind(), Movement, movement.advance(me, input, placement));
    output.clamped += u64::from(clamped);
}

/// The context of an entity that is nowhere yet.
#[inline]
pub(super) fn context<'a, G: Game>(
    past: &'a Past<G>,
    output: &'a mut Output<G>,
    id: EntityId,
) -> Context<'a, G> {
    let (random, vitals) = (None, Vitals::default());
    Context {
        past,
        output,
        id,
        anchor: None,
        layer: 0,
        input: None,
        loaded: None,
        random,
        vitals,
        emitted: 0,
        despawned: false,
    }
}

pub(super) fn name_sender<G: Game>(output: &mut Output<G>, first_message: usize, sender: &G::Entity) {
    for message in
        output.messages[first_message..].iter_mut().filter(|message| message.audience.radius().is_some())
    {
        message.sender = Some(sender.clone());
    }
}

/// Splits off the leading items that satisfy `belongs`.
#[inline]
fn take_while<'a, T>(items: &mut &'a [T], belongs: impl Fn(&T) -> bool) -> &'a [T] {
    let (taken, rest) = items.split_at(items.iter().take_while(|item| belongs(item)).count());
    *items = rest;
    taken
}
