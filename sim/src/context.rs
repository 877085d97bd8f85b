//! What an entity can read and do during its step.

use std::cell::RefCell;

use tickmesh_bits::BitWriter;

use crate::engine::{
    Content, Envelope, MAX_MESSAGE_BYTES, MAX_UNRELIABLE_BYTES, OutgoingMessage, Output, Past, Rewind, Role,
    Slot, Vitals,
};
use crate::{Data, EntityId, Fixed, Game, Group, Holds, Random, Ray, State, Tick, Vec3};

/// Who gets a message or an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// The player whose avatar sends it.
    Owner,
    /// The player of that avatar, anywhere in the world.
    Player(EntityId),
    /// Every player whose avatar is in that group.
    Group(Group),
    /// Every player within view radius who may see the sender.
    Nearby,
    /// Everyone.
    All,
}

/// What a ray met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    /// The entity. It may have despawned since.
    pub id: EntityId,
    /// Its group at that time.
    pub group: Group,
    /// How far along the ray.
    pub distance: Fixed,
}

/// One entity's turn in a tick.
///
/// Queries read the world as it was at the end of the previous tick, within the game's reach of where this
/// entity then stood. They never find the entity itself.
///
/// ```
/// use tickmesh_sim::{Context, Fixed, Game};
///
/// /// Sends the nearest entity within 2 m an effect of 10 damage.
/// fn attack<G: Game<Effect = u8>>(context: &mut Context<G>) {
///     let nearest = context.nearby(Fixed::int(2)).next();
///     if let Some((target, _)) = nearest {
///         context.effect(target, 10);
///     }
/// }
/// ```
pub struct Context<'a, G: Game> {
    pub(crate) past: &'a Past<G>,
    pub(crate) output: &'a mut Output<G>,
    pub(crate) id: EntityId,
    pub(crate) anchor: Option<Vec3>,
    pub(crate) input: Option<&'a (G::Input, Rewind)>,
    /// Made at the first draw, so that an entity that draws nothing pays nothing.
    pub(crate) random: Option<Random>,
    pub(crate) vitals: Vitals,
    pub(crate) emitted: u32,
    pub(crate) despawned: bool,
}

impl<'a, G: Game> Context<'a, G> {
    /// This entity's id.
    pub fn id(&self) -> EntityId {
        self.id
    }

    /// The tick being computed.
    pub fn tick(&self) -> Tick {
        self.past.tick + 1
    }

    /// This tick's input, for an avatar.
    pub fn input(&self) -> Option<&'a G::Input> {
        self.input.map(|(input, _)| input)
    }

    /// Random numbers that depend only on the world's key, the tick and this entity.
    pub fn random(&mut self) -> &mut Random {
        self.random.get_or_insert_with(|| self.past.randomness.of_entity(self.id))
    }

    /// The entities within `radius`, nearest first, and by id at equal distance.
    pub fn nearby(&self, radius: Fixed) -> Nearby<'a, G> {
        let past = self.past;
        let mut found = past.spare_lists.borrow_mut().pop().unwrap_or_default();
        if let Some(anchor) = self.anchor {
            past.store.index().visit(anchor, radius.min(past.geometry.reach), |slot, distance_squared| {
                let id = past.store.record(slot).id;
                if id != self.id {
                    found.push((distance_squared, id, slot));
                }
            });
        }
        found.sort_unstable_by(|a, b| b.cmp(a));
        Nearby { past, farthest_first: found }
    }

    /// The entity `id`, if it is within reach or global.
    pub fn get(&self, id: EntityId) -> Option<&'a G::Entity> {
        let record = self.past.store.record(self.past.store.find(id)?);
        let in_reach =
            |position| self.anchor.is_some_and(|at| at.is_within(self.past.geometry.reach, position));
        let readable = id != self.id && record.role != Role::Spectator;
        (readable && record.state.position().is_none_or(in_reach)).then_some(&record.state)
    }

    /// The global entities of kind `K`, in order of id.
    pub fn globals<K: 'a>(&self) -> impl Iterator<Item = (EntityId, &'a K)> + use<'a, G, K>
    where
        G::Entity: Holds<K>,
    {
        let (store, me) = (&self.past.store, self.id);
        let others = store.globals().iter().filter(move |(id, _)| *id != me);
        others.filter_map(|&(id, slot)| Some((id, store.record(slot).state.get()?)))
    }

    /// The first hitbox on `ray` that `accept` takes.
    ///
    /// An avatar's ray meets the world that its player saw when giving this tick's input.
    pub fn raycast(&self, ray: &Ray, accept: impl Fn(&Hit) -> bool) -> Option<Hit> {
        let rewind = self.input.map_or(Rewind::NONE, |&(_, rewind)| rewind);
        let (anchor, reach) = (self.anchor?, self.past.geometry.reach);
        let accept = |hit: &Hit| hit.id != self.id && accept(hit);
        self.past.history.raycast(self.past.store.index(), ray, rewind, (anchor, reach), accept)
    }

    /// Has `effect` applied to `target`, anywhere in the world, exactly once, in the next tick.
    pub fn effect(&mut self, target: EntityId, mut effect: G::Effect) {
        self.output.clamped += u64::from(effect.conform());
        let order = self.next_order();
        self.output.effects.push(Envelope { source: self.id, order, target, effect });
    }

    /// Creates an entity. It exists at the end of this tick, and first steps in the next.
    pub fn spawn(&mut self, state: impl Into<G::Entity>) -> EntityId {
        let id = self.past.randomness.spawn_id(self.id, self.vitals.spawned);
        self.vitals.spawned += 1;
        self.output.spawns.push((id, state.into(), Role::Thing, Vitals::default()));
        id
    }

    /// Ends this entity when the current call returns. Effects that it has not yet seen go back undelivered.
    /// Despawning an avatar disconnects its player, after a call of [`Game::leave`].
    pub fn despawn(&mut self) {
        self.despawned = true;
    }

    /// Skips this entity's steps until an effect, a message or an input arrives. It costs nothing meanwhile.
    pub fn sleep(&mut self) {
        self.sleep_until(Tick::NEVER);
    }

    /// Like [`Context::sleep`], but steps again at `tick` at the latest.
    pub fn sleep_until(&mut self, tick: Tick) {
        self.vitals.wake = tick;
    }

    /// Sends a message that arrives once, and in order with the others from this entity.
    ///
    /// Returns false if it is too large: over 1 MiB, packed and with a tag of 2 bits. Nobody then gets it.
    pub fn send(&mut self, audience: Audience, message: G::Message) -> bool {
        let fits = fits(&message, MAX_MESSAGE_BYTES);
        self.queue_message(audience, Content::Reliable(message));
        fits
    }

    /// Sends a message that may be lost, and must fit in one datagram.
    ///
    /// Returns false if it is too large: over 1,128 bytes, packed and with a tag of 2 bits. Nobody then gets it.
    pub fn send_unreliable(&mut self, audience: Audience, message: G::Message) -> bool {
        let fits = fits(&message, MAX_UNRELIABLE_BYTES);
        self.queue_message(audience, Content::Unreliable(message));
        fits
    }

    /// Shows clients something that happened in this tick. They may miss it.
    pub fn event(&mut self, audience: Audience, event: G::Event) {
        self.queue_message(audience, Content::Event(event));
    }

    /// Whether reliable messages to this avatar's player are piling up. Hold back what can wait: a player
    /// whose queue overflows is disconnected.
    pub fn is_backlogged(&self) -> bool {
        self.vitals.backlogged
    }

    /// Hands `item` to [`Game::persist`].
    pub fn persist(&mut self, mut item: G::Outbox) {
        self.output.clamped += u64::from(item.conform());
        self.output.outbox.push((self.id, item));
    }

    fn queue_message(&mut self, audience: Audience, mut content: Content<G>) {
        self.output.clamped += u64::from(content.conform());
        let audience = if audience == Audience::Owner { Audience::Player(self.id) } else { audience };
        let order = self.next_order();
        self.output.messages.push(OutgoingMessage {
            source: self.id,
            order,
            audience,
            sender: None,
            content,
        });
    }

    fn next_order(&mut self) -> u32 {
        self.emitted += 1;
        self.emitted
    }
}

/// What precedes a message on its way to a client.
const MESSAGE_TAG_BITS: usize = 2;

fn fits<M: Data>(message: &M, limit_bytes: usize) -> bool {
    let room = limit_bytes * 8 - MESSAGE_TAG_BITS;
    M::MAX_BITS <= room || {
        let mut measure = BitWriter::new(&mut []);
        message.pack(&mut measure);
        measure.bits() <= room
    }
}

/// Lists that queries borrow, so that they need not allocate.
pub(crate) type SpareLists = RefCell<Vec<Vec<(u64, EntityId, Slot)>>>;

/// The answer to [`Context::nearby`].
pub struct Nearby<'a, G: Game> {
    past: &'a Past<G>,
    farthest_first: Vec<(u64, EntityId, Slot)>,
}

impl<'a, G: Game> Nearby<'a, G> {
    /// Only those of kind `K`.
    pub fn of<K: 'a>(self) -> impl Iterator<Item = (EntityId, &'a K)> + use<'a, G, K>
    where
        G::Entity: Holds<K>,
    {
        self.filter_map(|(id, entity)| Some((id, entity.get()?)))
    }
}

impl<'a, G: Game> Iterator for Nearby<'a, G> {
    type Item = (EntityId, &'a G::Entity);

    fn next(&mut self) -> Option<Self::Item> {
        self.farthest_first.pop().map(|(_, id, slot)| (id, &self.past.store.record(slot).state))
    }
}

impl<G: Game> Drop for Nearby<'_, G> {
    fn drop(&mut self) {
        self.farthest_first.clear();
        self.past.spare_lists.borrow_mut().push(std::mem::take(&mut self.farthest_first));
    }
}
