//! One worker's part of the world, and the order of its tick: commands, step, exchange, settle.

use std::ops::Range;

use tickmesh_bits::cache::{LOOKAHEAD, prefetch};
use tickmesh_bits::{BitSink, Malformed};

use super::history::{History, SavedTarget};
use super::mail::Mailbox;
use super::randomness::Randomness;
use super::step::{self, Step};
use super::timer::timed;
use super::{
    Action, CallbackTimer, Command, Envelope, Genesis, Mail, MigratingEntity, Outcome, OutgoingMessage,
    Packed, Past, Receipt, Record, Residence, Role, Rules, Slot, Store, Vitals, checkpoint, keys,
};
use crate::context::SpareLists;
use crate::{Data, EntityId, Game, Scene, State, Tick};

/// What a step produced besides new states. The caller drains the public lists before the next step.
pub struct Output<G: Game> {
    /// Effects, to be routed as [`Mail`].
    pub effects: Vec<Envelope<G::Effect>>,
    /// Mail for every shard, this one included.
    pub notices: Vec<Mail<G::Effect>>,
    /// Messages and events.
    pub messages: Vec<OutgoingMessage<G>>,
    /// Items for [`Game::persist`], each with its source.
    pub outbox: Vec<(EntityId, G::Outbox)>,
    /// Joins that the game refused, and why.
    pub refusals: Vec<(EntityId, &'static str)>,
    /// Entities that have gone to another node.
    pub departed: Vec<MigratingEntity<G::Entity>>,
    /// Effects whose targets may be on another node.
    pub strays: Vec<Envelope<G::Effect>>,
    /// What has become of posted commands.
    pub receipts: Vec<Receipt>,
    /// The type hash of the effects in those.
    pub effect_type: u64,
    pub(crate) spawns: Vec<(EntityId, G::Entity, Role, Vitals)>,
    pub(crate) clamped: u64,
}

/// Totals since a shard was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardCounters {
    /// Values that the game set outside their declared range, or outside the world.
    pub values_clamped: u64,
    /// Effects emitted.
    pub effects: u64,
    /// Effects that found no target. Only the lead shard counts them.
    pub effects_undelivered: u64,
    /// Those of them that were handed back, because their source still existed.
    pub effects_returned: u64,
    /// Times that the store outgrew its memory.
    pub store_growths: u64,
}

/// A part of the world that can be stepped. It knows nothing of other shards: between [`Shard::step`] and
/// [`Shard::settle`] its owner carries entities and mail to and from them.
pub struct Shard<G: Game> {
    past: Past<G>,
    step: Step<G>,
    output: Output<G>,
    mailbox: Mailbox<G::Effect>,
    /// Whether this is the one shard that does what must be done once per world.
    lead: bool,
    populated: bool,
    mail_hash: u64,
    counters: ShardCounters,
}

impl<G: Game> Shard<G> {
    /// An empty shard with memory for `capacity` entities. Exactly one shard of a world is its `lead`.
    pub fn new(rules: &Rules<G>, genesis: &Genesis, lead: bool, capacity: usize) -> Self {
        let past = Past {
            tick: genesis.tick,
            rules: rules.clone(),
            store: Store::new(&rules.geometry, &rules.classes, capacity),
            history: History::new(
                &rules.geometry,
                &rules.classes,
                genesis.tick,
                genesis.max_rewind_ticks(),
                capacity,
            ),
            spare_lists: SpareLists::new(vec![Vec::with_capacity(capacity), Vec::with_capacity(capacity)]),
            randomness: Randomness::new(genesis.seed, genesis.key),
            timer: None,
        };
        // In one tick, few entities emit anything.
        let few = capacity.min(256).max(capacity / 8);
        let output = Output {
            effects: Vec::with_capacity(few),
            notices: Vec::with_capacity(few),
            messages: Vec::with_capacity(few),
            outbox: Vec::with_capacity(few),
            refusals: Vec::new(),
            departed: Vec::new(),
            strays: Vec::new(),
            receipts: Vec::new(),
            effect_type: Packed::type_hash::<G::Effect>(),
            spawns: Vec::with_capacity(few),
            clamped: 0,
        };
        Self {
            past,
            output,
            mailbox: Mailbox::new(few),
            lead,
            populated: false,
            step: Step::new(capacity),
            mail_hash: 0,
            counters: ShardCounters::default(),
        }
    }

    /// The game.
    pub fn rules(&self) -> &Rules<G> {
        &self.past.rules
    }

    /// The last tick stepped.
    pub fn tick(&self) -> Tick {
        self.past.tick
    }

    /// The entities.
    pub fn store(&self) -> &Store<G::Entity> {
        &self.past.store
    }

    /// The entities, to add and remove ghosts and handoffs between a step and [`Shard::settle`].
    pub fn store_mut(&mut self) -> &mut Store<G::Entity> {
        &mut self.past.store
    }

    /// The scene of the entity `id` as it is now, as far as this shard holds it.
    #[inline]
    pub fn scene(&self, id: EntityId, state: &G::Entity) -> Scene<'_, G> {
        Scene::new(&self.past.rules, &self.past, id, state.layer())
    }

    /// Starts or stops timing the game's callbacks, and returns the timer so far.
    pub fn set_timer(&mut self, timer: Option<Box<CallbackTimer>>) -> Option<Box<CallbackTimer>> {
        std::mem::replace(&mut self.past.timer, timer)
    }

    /// Runs `ask`, which asks the game what a viewer may know of `entity`, under the timer if there is one.
    #[inline(always)]
    pub fn time_access<T>(&self, entity: &G::Entity, ask: impl FnOnce() -> T) -> T {
        timed!(self.past, entity.kind(), Access, ask())
    }

    /// The slots that had a turn in the last step.
    pub fn awake(&self) -> &[Slot] {
        &self.step.awake
    }

    /// What the last step produced, and the store to route it by.
    pub fn output(&mut self) -> (&mut Output<G>, &Store<G::Entity>) {
        (&mut self.output, &self.past.store)
    }

    /// The same, and the game.
    pub fn output_and_rules(&mut self) -> (&mut Output<G>, &Store<G::Entity>, &Rules<G>) {
        (&mut self.output, &self.past.store, &self.past.rules)
    }

    /// Once settled, this shard's share of the effects in flight, be it to their targets or back to their
    /// sources. The shares of all shards hold each exactly once.
    pub fn pending_effects(&self) -> impl Iterator<Item = &Envelope<G::Effect>> {
        self.mailbox.in_flight(self.lead).chain(self.mailbox.returning.iter().filter(|_| self.lead))
    }

    /// Whether the entity in `slot` gets an effect in the coming step, or takes one back.
    pub fn has_effects_for(&self, slot: Slot) -> bool {
        self.mailbox.deliveries.binary_search_by_key(&slot, |delivery| delivery.slot).is_ok()
            || self
                .step
                .actions
                .iter()
                .any(|(to, _, action)| *to == slot && matches!(action, Action::Deliver(..)))
    }

    /// This shard's share of the world hash, once settled. The world's is the wrapping sum of all shares.
    pub fn hash(&self) -> u64 {
        self.past.store.hash().wrapping_add(self.mail_hash)
    }

    /// Totals so far.
    pub fn counters(&self) -> ShardCounters {
        ShardCounters {
            values_clamped: self.output.clamped,
            store_growths: self.past.store.growths(),
            ..self.counters
        }
    }

    /// Queues a command for the coming step. Any shard takes a join, a new entity or a new proxy, and every shard
    /// must be given an [`Action::Mesh`].
    ///
    /// # Errors
    /// Gives the command back if this shard does not own its entity.
    pub fn command(&mut self, command: Command<G>) -> Result<(), Command<G>> {
        match (self.past.store.find_owned(command.entity), command.action) {
            (_, Action::Join(join)) => self.step.joins.push((command.entity, join)),
            (_, Action::Load(state)) => self.step.loaded.push((command.entity, state)),
            (_, Action::Post(envelope)) => self.step.posts.push(envelope),
            (_, Action::Mesh(populates)) => {
                (self.step.is_meshed, self.populated) = (true, self.populated || !populates)
            }
            (_, action) if action.is_import() => {
                self.step.imports.push(Command { entity: command.entity, action })
            }
            (Some(slot), action) => self.command_at(slot, action),
            (None, Action::Put(state)) => {
                self.output.spawns.push((command.entity, state, Role::Thing, Vitals::default()))
            }
            (None, action) => return Err(Command { entity: command.entity, action }),
        }
        Ok(())
    }

    /// Like [`Shard::command`], for a caller that knows the owned entity's slot. Not for a join.
    #[inline]
    pub fn command_at(&mut self, slot: Slot, action: Action<G>) {
        debug_assert!(self.past.store.owns(slot));
        self.past.store.rouse(slot);
        match action {
            Action::Input(input, rewind) => self.step.inputs[slot.index()] = Some((input, rewind)),
            action => self.step.actions.push((slot, self.step.actions.len(), action)),
        }
    }

    /// Takes mail from this tick's exchange.
    pub fn post(&mut self, mail: Mail<G::Effect>) {
        self.mailbox.post(mail);
    }

    /// Runs the next tick for the entities that this shard owns, with the commands queued since the last.
    pub fn step(&mut self) {
        self.step_with(&mut || {});
    }

    /// Like [`Shard::step`]. It calls `poll` after every few hundred turns, for work that cannot wait for its end.
    pub fn step_with(&mut self, poll: &mut dyn FnMut()) {
        let Self { past, step, output, mailbox, .. } = self;
        past.store.begin_tick();
        past.randomness.begin_tick(past.tick + 1);
        output.notices.extend(mailbox.claimed.drain(..).map(|(source, order)| Mail::Receipt(source, order)));
        output.notices.extend(mailbox.missed.drain(..).map(Mail::Refused));
        if !std::mem::replace(&mut self.populated, true) && self.lead {
            step::populate(past, output);
        }
        if step.is_meshed && self.lead {
            output.strays.extend_from_slice(&mailbox.returning);
        } else if self.lead {
            keys::create_all(past, mailbox, &mut step.claims, output);
            let missed = mailbox.returning.iter().filter_map(Envelope::post_id);
            output.receipts.extend(missed.map(|post| Receipt::new(post, Outcome::NotFound)));
        }
        step.awake.clear();
        past.list_woken(&mut step.awake);
        step.awake.drain(..).for_each(|slot| past.store.rouse(slot));
        past.store.list_awake(past.tick + 1, &mut step.awake);
        self.counters.effects_returned += step.run_turns(past, mailbox, output, poll);
        mailbox.clear();
        step.admit_joins(past, output);
        step.admit_posts(past, output);
        step.commit(past, output);
        self.mail_hash =
            output.effects.iter().map(|envelope| envelope.hash(false)).fold(0, u64::wrapping_add);
        self.counters.effects += output.effects.len() as u64;
    }

    /// Ends the tick, once every ghost, handoff and piece of mail is in.
    pub fn settle(&mut self) {
        let past = &mut self.past;
        past.history.advance(past.tick);
        let (removed, touched) = (past.store.removed(), past.store.touched());
        for (place, &slot) in removed.iter().chain(touched).enumerate() {
            if let Some(&later) = touched.get(place + LOOKAHEAD) {
                prefetch(past.store.record(later));
                past.history.prefetch(later);
            }
            past.history.record(slot, past.target(slot), past.store.owns(slot));
        }
        self.sort_mail();
    }

    fn sort_mail(&mut self) {
        let Past { store, tick, randomness, rules, .. } = &mut self.past;
        self.step.inputs.resize(store.slots(), None);
        self.mailbox.sort(store, randomness.effect_order(*tick), |envelope| keys::creates(rules, envelope));
        if self.lead {
            let hashes = self.mailbox.returning.iter().map(|envelope| envelope.hash(true));
            self.mail_hash = hashes.fold(self.mail_hash, u64::wrapping_add);
            let undelivered =
                self.mailbox.returning.iter().filter(|envelope| !keys::creates(rules, envelope));
            self.counters.effects_undelivered += undelivered.count() as u64;
        }
    }

    /// Runs and settles the next tick of a world that has no other shard, as a room's world has none.
    pub fn step_alone(&mut self) {
        self.step();
        for envelope in self.output.effects.drain(..) {
            let is_here = self.past.store.find_owned(envelope.target).is_some();
            self.mailbox.post(if is_here { Mail::Direct(envelope) } else { Mail::Broadcast(envelope) });
        }
        self.output.notices.drain(..).for_each(|notice| self.mailbox.post(notice));
        self.settle();
    }

    /// Becomes `other`, a shard of the same genesis. Both must be settled, with no commands queued.
    ///
    /// It copies flat arrays and rebuilds nothing. It allocates only to grow as `other` has.
    pub fn copy_from(&mut self, other: &Self) {
        let Past { tick, rules: _, store, history, spare_lists: _, randomness: _, timer: _ } = &other.past;
        self.past.store.copy_from(store);
        self.past.history.copy_from(history);
        self.mailbox.copy_from(&other.mailbox);
        self.step.inputs.clone_from(&other.step.inputs);
        (self.past.tick, self.populated, self.mail_hash) = (*tick, other.populated, other.mail_hash);
    }

    /// About how many bytes [`Shard::save`] writes: rather more, unless the game's vectors and strings are long.
    pub fn estimate_saved_bytes(&self) -> usize {
        let entity = 18 + Vitals::MAX_BITS.div_ceil(8) + size_of::<G::Entity>();
        let effects = self.mailbox.arrived.len() + self.mailbox.returning.len();
        64 + self.past.store.owned_count() * entity
            + effects * size_of::<Envelope<G::Effect>>()
            + self.past.history.targets() * (SavedTarget::MAX_BITS + 1).div_ceil(8)
    }

    /// Writes this shard's part of a checkpoint. The parts of all shards together hold the world.
    pub fn save(&self, out: &mut impl BitSink) {
        self.save_recent(usize::MAX, out);
    }

    /// Like [`Shard::save`], with only the newest `frames` of history. [`Shard::save_ahead`] gives the others.
    pub fn save_recent(&self, frames: usize, out: &mut impl BitSink) {
        checkpoint::write(&self.past, &self.mailbox, self.lead, frames, self.past.history.ticks(), out);
    }

    /// Like [`Shard::save`], for a world that goes on with the longest rewind of `genesis`. History that this
    /// shard lacks is empty.
    pub fn save_for(&self, genesis: &Genesis, out: &mut impl BitSink) {
        let lists = genesis.max_rewind_ticks() as usize + 1;
        checkpoint::write(&self.past, &self.mailbox, self.lead, usize::MAX, lists, out);
    }

    /// Writes a part for a checkpoint that is `ages.start` ticks away. It holds only the frames of history that will
    /// then have these `ages`, which no tick can change any more.
    pub fn save_ahead(&self, ages: Range<usize>, out: &mut impl BitSink) {
        checkpoint::write_ahead(&self.past.history, ages, out);
    }

    /// Fills a new shard from all the parts saved at `tick`, and leaves it settled.
    ///
    /// # Errors
    /// If a part is not what [`Shard::save`] writes for this game and genesis.
    pub fn restore<'a>(
        &mut self,
        tick: Tick,
        parts: impl IntoIterator<Item = &'a [u8]>,
        residence: impl Fn(&Record<G::Entity>) -> Residence,
    ) -> Result<(), Malformed> {
        (self.past.tick, self.populated) = (tick, true);
        self.past.history.restart(tick);
        for part in parts {
            checkpoint::read(part, &mut self.past, &mut self.mailbox, self.lead, &residence)?;
        }
        let past = &mut self.past;
        for &slot in past.store.touched() {
            past.history.begin_rest(slot, past.target(slot), past.store.owns(slot));
        }
        let hashes = self.mailbox.in_flight(self.lead).map(|envelope| envelope.hash(false));
        self.mail_hash = hashes.fold(0, u64::wrapping_add);
        self.sort_mail();
        Ok(())
    }
}
