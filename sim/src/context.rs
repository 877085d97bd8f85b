//! What an entity can read and do during its step.

use std::cell::RefCell;

use tickmesh_bits::BitWriter;

use crate::engine::{
    Envelope, MAX_MESSAGE_BYTES, MAX_UNRELIABLE_BYTES, OutgoingMessage, Output, Past, Payload, Rewind, Role,
    Slot, Vitals,
};
use crate::{
    Capsule, Data, EntityId, Fixed, Game, Geometry, Group, Hit, Holds, Random, Ray, Scene, Tick, Vec3,
};

/// Who gets a message or an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
#[non_exhaustive]
pub enum Audience {
    /// The player whose avatar sends it.
    Owner,
    /// The player of that avatar, anywhere in the world.
    Player(EntityId),
    /// Every player whose avatar is in that group.
    Group(Group),
    /// Every player in the sender's layer and view radius who may see the sender.
    Nearby,
    /// Everyone.
    All,
    /// The player whose token has that client id, anywhere in the world.
    Client(u64),
    /// Every player who has a [`Subscription::Channel`](crate::Subscription::Channel) with that number.
    Channel(u64),
    /// Every player in the sender's layer and within that distance, whether or not they see the sender: for sounds.
    Within(Fixed),
}

impl Audience {
    /// If it depends on where the sender is, how far it goes. Zero stands for the view radius.
    #[doc(hidden)]
    pub fn radius(self) -> Option<Fixed> {
        match self {
            Self::Nearby => Some(Fixed::ZERO),
            Self::Within(radius) => Some(radius),
            _ => None,
        }
    }
}

/// One entity's turn in a tick.
///
/// Queries read the world as it was at the end of the previous tick, within the game's reach of where this
/// entity then stood, and in its layer. They never find the entity itself.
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
    pub(crate) layer: u32,
    pub(crate) input: Option<&'a (G::Input, Rewind)>,
    pub(crate) loaded: Option<&'a G::Entity>,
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

    /// In [`Game::join`], the character that the server's storage has loaded for the player, if it has one.
    pub fn loaded(&self) -> Option<&'a G::Entity> {
        self.loaded
    }

    /// Random numbers that depend only on the world's key, the tick and this entity.
    pub fn random(&mut self) -> &mut Random {
        self.random.get_or_insert_with(|| self.past.randomness.of_entity(self.id))
    }

    /// The entities within `radius`, nearest first, and by id at equal distance.
    pub fn nearby(&self, radius: Fixed) -> Nearby<'a, G> {
        let (past, radius) = (self.past, radius.min(self.past.rules.geometry.reach));
        let around = self.anchor.map(|anchor| (self.id, self.layer, anchor, radius));
        Nearby { past, around, farthest_first: past.spare_lists.borrow_mut().pop().unwrap_or_default() }
    }

    /// The entity `id`, if it is within reach or global.
    pub fn get(&self, id: EntityId) -> Option<&'a G::Entity> {
        self.past.find(id, self.layer, self.anchor).filter(|_| id != self.id).map(|record| &record.state)
    }

    /// The id that the entity with `key` has, or will have. It is the same everywhere in the world, and for good. Send
    /// it an effect that [creates](Game::create) it. Keys are compared as they are packed, so make all of them
    /// variants of one enum.
    pub fn find(&self, key: &impl Data) -> EntityId {
        self.past.randomness.key_id(key)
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

    /// The level and the entities within reach. With an input, it is as the player saw it when giving that input.
    #[inline]
    pub fn scene(&self) -> Scene<'a, G> {
        /// No entity is within reach of this.
        const NOWHERE: Vec3 =
            Vec3::new(Fixed::from_raw(i32::MIN), Fixed::from_raw(i32::MIN), Geometry::MAX_SIDE);
        let rewind = self.input.map_or(Rewind::NONE, |&(_, rewind)| rewind);
        Scene::new(&self.past.rules, self.past, self.id, self.layer)
            .of_step(self.anchor.unwrap_or(NOWHERE), rewind)
    }

    /// What `ray` meets first in the [scene](Context::scene): the level, or an entity that `accept` takes.
    pub fn raycast(&self, ray: &Ray, accept: impl Fn(&Hit) -> bool) -> Option<Hit> {
        self.scene().cast(ray, Capsule::POINT, accept)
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
        self.queue_message(audience, Payload::Reliable(message));
        fits
    }

    /// Sends a message that may be lost, and must fit in one datagram.
    ///
    /// Returns false if it is too large: over 1,128 bytes, packed and with a tag of 2 bits. Nobody then gets it.
    pub fn send_unreliable(&mut self, audience: Audience, message: G::Message) -> bool {
        let fits = fits(&message, MAX_UNRELIABLE_BYTES);
        self.queue_message(audience, Payload::Unreliable(message));
        fits
    }

    /// Shows clients something that happened in this tick. They may miss it.
    pub fn event(&mut self, audience: Audience, event: G::Event) {
        self.queue_message(audience, Payload::Event(event));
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

    fn queue_message(&mut self, audience: Audience, mut content: Payload<G>) {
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
    /// Until the search has run: who asks, the layer, the centre and the radius.
    around: Option<(EntityId, u32, Vec3, Fixed)>,
    farthest_first: Vec<(u64, EntityId, Slot)>,
}

impl<'a, G: Game> Nearby<'a, G> {
    /// Only those of kind `K`. The others are not sorted.
    pub fn of<K: 'a>(mut self) -> impl Iterator<Item = (EntityId, &'a K)> + use<'a, G, K>
    where
        G::Entity: Holds<K>,
    {
        self.search(|entity| entity.get().is_some());
        self.filter_map(|(id, entity)| Some((id, entity.get()?)))
    }

    fn search(&mut self, is_wanted: impl Fn(&G::Entity) -> bool) {
        let Some((me, layer, centre, radius)) = self.around.take() else { return };
        self.past.store.visit(layer, centre, radius, |slot, distance_squared| {
            let record = self.past.store.record(slot);
            if record.id != me && is_wanted(&record.state) {
                self.farthest_first.push((distance_squared, record.id, slot));
            }
        });
        self.farthest_first.sort_unstable_by(|a, b| b.cmp(a));
    }
}

impl<'a, G: Game> Iterator for Nearby<'a, G> {
    type Item = (EntityId, &'a G::Entity);

    fn next(&mut self) -> Option<Self::Item> {
        self.search(|_| true);
        self.farthest_first.pop().map(|(_, id, slot)| (id, &self.past.store.record(slot).state))
    }
}

impl<G: Game> Drop for Nearby<'_, G> {
    fn drop(&mut self) {
        self.farthest_first.clear();
        self.past.spare_lists.borrow_mut().push(std::mem::take(&mut self.farthest_first));
    }
}
