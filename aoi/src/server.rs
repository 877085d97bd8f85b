//! The server's side: from a settled shard to each client's datagrams.

mod budget;
mod flights;
mod members;
mod membership;
mod nearby;
mod pack;
mod plan;
mod private;
mod profile;
mod recency;
mod renewals;
mod replicas;
mod rings;
mod settings;
mod verify;
mod view;
mod whole;

use tickmesh_bits::{BitBuffer, BitReader, Malformed};
use tickmesh_sim::engine::{Rules, Shard, Slot, Store};
use tickmesh_sim::{EntityId, Fixed, Game, State};

pub use profile::ByteProfile;
pub use rings::Falloff;
pub use settings::{Ring, SnapshotBudget, ViewSettings};
pub use verify::Discrepancy;
pub use view::View;

use members::Members;
use membership::Search;
use plan::Plan;
use private::Grants;
use replicas::Replicas;

/// What planning a snapshot found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// Entities in the view.
    pub visible: u32,
    /// Updates that the budget held back.
    pub deferred: u32,
    /// The longest that a changed member has gone unsent, in ticks.
    pub longest_wait: u64,
    /// Whether `max_view` keeps something out of the view.
    pub is_cut: bool,
}

/// One worker's replication: the newest update of every entity, at each level of detail.
///
/// Each tick, call [`update`](Self::update). Then for each client that is due, call
/// [`refresh`](Self::refresh) and [`plan`](Self::plan), and [`write`](Self::write) until
/// [`is_written`](Self::is_written).
pub struct Replicator {
    settings: ViewSettings,
    replicas: Replicas,
    search: Search,
    plan: Plan,
}

impl Replicator {
    /// With memory for `capacity` entities.
    pub fn new<G: Game>(rules: &Rules<G>, settings: &ViewSettings, capacity: usize) -> Self {
        let replicas = Replicas::new(rules, settings, capacity);
        Self {
            settings: settings.clone(),
            search: Search::new(rules, settings, capacity),
            plan: Plan::new(2 * settings.max_view as usize),
            replicas,
        }
    }

    /// Takes in the tick that `shard` has just settled. It must see every tick.
    pub fn update<G: Game>(&mut self, shard: &Shard<G>) {
        self.replicas.update(shard);
        self.search.begin_tick(shard, &self.replicas.upset);
    }

    /// Takes the sequences of the newly acknowledged datagrams of `view`, oldest first.
    #[inline]
    pub fn acknowledge<E: State>(&self, view: &mut View<E>, sequences: impl Iterator<Item = u64>) {
        view.acknowledge(sequences, &self.replicas);
    }

    /// Takes in a `view` that has come from another worker, once the `store` is settled.
    pub fn relocate<E: State>(&self, view: &mut View<E>, store: &Store<E>) {
        view.relocate(store, 4 * self.replicas.layout.ages());
    }

    /// Brings the members of `view` up to date, for the avatar in `slot`.
    pub fn refresh<G: Game>(
        &mut self,
        view: &mut View<G::Entity>,
        shard: &Shard<G>,
        slot: Slot,
        budget: &SnapshotBudget,
    ) {
        view.lookahead = budget.lookahead;
        let held = if view.members.count() > 0 { view.falloff.levels(&self.settings) } else { 0 };
        self.replicas.require(held | budget.falloff.levels(&self.settings));
        self.search.refresh(
            view,
            &Viewer::new(shard, slot, view, &self.settings, &self.replicas),
            budget.falloff,
        );
    }

    /// Gives `send` a reliable message for each change to a field with a tier that the client of `view` may have.
    /// It returns whether it took the message. `out` is working memory.
    #[inline]
    pub fn send_private<G: Game>(
        &self,
        view: &mut View<G::Entity>,
        (shard, slot): (&Shard<G>, Slot),
        out: &mut BitBuffer,
        send: impl FnMut(&[u8]) -> bool,
    ) {
        if G::Entity::HAS_TIERS {
            let viewer = Viewer::new(shard, slot, view, &self.settings, &self.replicas);
            view.grants.get_or_insert_with(Grants::new).send(&viewer, out, send);
        }
    }

    /// Chooses what the next snapshot of `view` holds, for the avatar in `slot`.
    pub fn plan<G: Game>(
        &mut self,
        view: &mut View<G::Entity>,
        shard: &Shard<G>,
        slot: Slot,
        budget: &SnapshotBudget,
    ) -> Outcome {
        let viewer = Viewer::new(shard, slot, view, &self.settings, &self.replicas);
        self.plan.make(view, &viewer, budget)
    }

    /// The least room, in bytes, that the next call to [`Replicator::write`] must be given.
    pub fn least_room(&self) -> usize {
        self.plan.head_bits.div_ceil(8)
    }

    /// Whether every datagram of the planned snapshot has been written.
    pub fn is_written(&self) -> bool {
        self.plan.unwritten.is_none()
    }

    /// Writes the next datagram's body, which will be sent as `sequence`, and returns its length.
    ///
    /// After the first, `out` must be a whole datagram's body, or a large entity would never fit.
    pub fn write<G: Game>(
        &mut self,
        view: &mut View<G::Entity>,
        shard: &Shard<G>,
        slot: Slot,
        sequence: u64,
        out: &mut [u8],
    ) -> usize {
        let viewer = Viewer::new(shard, slot, view, &self.settings, &self.replicas);
        pack::write(&mut self.plan, view, &viewer, sequence, out)
    }

    /// Charges the datagram that [`Replicator::write`] has just written to the `profile`.
    #[cold]
    pub fn charge<G: Game>(
        &self,
        view: &View<G::Entity>,
        (shard, slot): (&Shard<G>, Slot),
        profile: &mut ByteProfile<G::Entity>,
    ) {
        pack::charge(
            &self.plan,
            view,
            &Viewer::new(shard, slot, view, &self.settings, &self.replicas),
            profile,
        );
    }

    /// Gives up the rest of the planned snapshot. What it held goes into the next.
    pub fn abandon<E>(&mut self, view: &mut View<E>) {
        let rest = self.plan.unwritten.take().map_or(&[][..], |first| &self.plan.entries[first..]);
        rest.iter().for_each(|entry| view.members.resend(entry.member as usize, true));
    }

    /// Judges the check that [`read_inputs`](crate::read_inputs) found. If it is wrong, the whole view will be sent
    /// anew. Also returns how many entities could be judged.
    ///
    /// # Errors
    /// If it cannot be read.
    #[expect(clippy::type_complexity, reason = "a pair that its one caller takes apart")]
    pub fn verify<G: Game>(
        &self,
        view: &mut View<G::Entity>,
        (shard, avatar): (&Shard<G>, EntityId),
        check: BitReader,
    ) -> Result<(u32, Option<Discrepancy<G::Entity>>), Malformed> {
        verify::verify(&self.replicas, view, (shard, avatar), check)
    }
}

/// The tiers that the game grants a viewer of `entity`, unless that is hidden. The viewer's client draws the world
/// `lookahead` ticks late.
#[inline]
pub fn access<G: Game>(
    shard: &Shard<G>,
    (id, viewer): (EntityId, &G::Entity),
    entity: &G::Entity,
    lookahead: u16,
) -> Option<u8> {
    let rules = shard.rules();
    let scene =
        shard.scene(id, viewer).looking_ahead(rules.setup.ticks(ViewSettings::SIGHT_MS) as u16, lookahead);
    shard.time_access(entity, || {
        rules.game.can_see(viewer, entity).then(|| rules.game.access(viewer, entity, &scene).tiers())?
    })
}

/// The avatar for which a snapshot is being made, and all that the making reads.
struct Viewer<'a, G: Game> {
    slot: Slot,
    state: &'a G::Entity,
    game: &'a G,
    shard: &'a Shard<G>,
    lookahead: u16,
    store: &'a Store<G::Entity>,
    settings: &'a ViewSettings,
    replicas: &'a Replicas,
}

impl<'a, G: Game> Viewer<'a, G> {
    #[inline]
    fn new(
        shard: &'a Shard<G>,
        slot: Slot,
        view: &View<G::Entity>,
        settings: &'a ViewSettings,
        replicas: &'a Replicas,
    ) -> Self {
        let (store, game, lookahead) = (shard.store(), &*shard.rules().game, view.lookahead);
        Self { slot, state: &store.record(slot).state, game, shard, lookahead, store, settings, replicas }
    }

    #[inline]
    fn can_see(&self, slot: Slot) -> bool {
        // Without a bounds check that could panic, a game that hides nothing pays nothing.
        self.store.state(slot).is_none_or(|state| self.game.can_see(self.state, state))
    }

    /// The tiers that the viewer has of the entity in `slot`, unless it is hidden.
    #[inline]
    fn access(&self, slot: Slot) -> Option<u8> {
        let Some((viewer, state)) = self.store.get(self.slot).zip(self.store.state(slot)) else {
            return Some(0);
        };
        access(self.shard, (viewer.id, self.state), state, self.lookahead)
    }

    /// Whether the entity in `slot` is within `slack` of its view radius, or is watched.
    fn has_in_range(&self, slot: Slot, slack: Fixed) -> bool {
        let (rules, record) = (self.shard.rules(), self.store.record(slot));
        let is_near =
            |at| rules.is_in_range((at, self.state.layer()), &record.state, self.settings.radius, slack);
        self.state.position().is_none_or(is_near) || rules.watched(self.state).any(|id| id == record.id)
    }

    /// Whether the entity in `slot` has rested for so long that a settled member's client has its exact last state.
    fn has_last_state(&self, members: &Members, slot: Slot) -> bool {
        let (resolved, replicas) = (members.resolved(), self.replicas);
        replicas.is_at_rest(slot)
            && replicas.details[slot.index()].changed + replicas.layout.ages()
                <= resolved.near.min(resolved.far)
    }

    /// Whether a member's slot still holds its entity, as the kind that the client knows.
    #[inline]
    fn has_same(&self, view: &View<G::Entity>, member: usize) -> bool {
        let (slot, details) = (view.members.slot(member), &view.members.details[member]);
        self.replicas.details[slot.index()].since <= view.refreshed
            || (self.store.holds(slot)
                && self.store.record(slot).id == details.id
                && self.replicas.details[slot.index()].kind == details.kind)
    }
}
