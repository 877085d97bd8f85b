//! Entities that players control besides their avatars.
//!
//! Such an entity may be another worker's, so its input always goes through the exchange, and is applied a tick after
//! the avatar's. In a mesh, it is kept on the node of its controller.

use tickmesh_aoi::{Controlled, Downstream, InputNumber};
use tickmesh_bits::BitBuffer;
use tickmesh_sim::engine::{Action, Record, Rewind, Role, Shard, Slot};
use tickmesh_sim::{EntityId, Game, State};
use tickmesh_wire::{Delivery, Link};

use super::commands::submit;
use super::mesh::notify;
use super::player::Intent;
use super::shard::Region;
use crate::app::Env;
use crate::exchange::Message;
use crate::mesh::LocalEvent;

/// The ticks between two requests for an entity that is on another node.
const FETCH_PERIOD: u64 = 8;

/// A player's input, on its way to the entity that they control.
pub struct ControlInput<I> {
    pub entity: EntityId,
    avatar: EntityId,
    input: I,
    rewind: Rewind,
}

/// The entity that the avatar in `slot` controls, if there is one that it may.
#[inline]
pub fn find<G: Game>(shard: &Shard<G>, slot: Slot) -> Option<&Record<G::Entity>> {
    let (rules, avatar) = (shard.rules(), shard.store().state(slot)?);
    let record = shard.store().record(shard.store().find(rules.game.controlled(avatar)?)?);
    let in_reach = avatar.position()?.is_within(rules.geometry.reach, record.state.position()?);
    (in_reach && record.role == Role::Thing).then_some(record)
}

/// Sends an input of `avatar` to the owner of the `controlled` entity.
pub fn forward<G: Game>(
    avatar: EntityId,
    controlled: &Record<G::Entity>,
    (input, rewind): (&G::Input, Rewind),
    region: &Region<G>,
    env: &mut Env<G>,
) {
    if controlled.is_proxy() && region.shard.tick().0.is_multiple_of(FETCH_PERIOD) {
        notify(env, LocalEvent::Fetch(controlled.id));
    }
    let owner = region.owner(controlled.id).expect("the shard holds the entity");
    let input = ControlInput { entity: controlled.id, avatar, input: input.clone(), rewind };
    env.exchange.send(owner, Message::Control(input));
}

/// Sends a player the exact state of what their avatar in `slot` controls.
#[inline]
pub fn send_state<G: Game>(
    shard: &Shard<G>,
    slot: Slot,
    intent: &Intent<G::Input>,
    link: &mut Link,
    out: &mut BitBuffer,
) {
    let Some(Record { id, state, .. }) = find(shard, slot).filter(|record| !record.is_proxy()) else {
        return;
    };
    let last_input = InputNumber(intent.inputs.last_applied().0 - u64::from(intent.controlled_lag));
    out.clear();
    Downstream::<G>::write_controlled(Controlled { id: *id, tick: shard.tick(), last_input, state }, out);
    // The link counts what it has no room for, and the next snapshot brings a newer state.
    _ = link.send_message(Delivery::Unreliable, out.bytes());
}

/// The inputs that the last exchange has brought.
pub struct ControlInputs<I> {
    pub arrived: Vec<ControlInput<I>>,
    /// The entities that get one in this step, in order.
    driven: Vec<EntityId>,
}

impl<I> ControlInputs<I> {
    pub fn new() -> Self {
        Self { arrived: Vec::new(), driven: Vec::new() }
    }

    /// Whether a player on this node controls the entity `id`.
    pub fn is_controlled(&self, id: EntityId) -> bool {
        self.driven.binary_search(&id).is_ok()
    }

    /// Gives each entity of this worker one input: of two controllers, that of the lower id.
    pub fn submit<G: Game<Input = I>>(&mut self, longest: Rewind, shard: &mut Shard<G>, env: &mut Env<G>) {
        self.driven.clear();
        self.arrived.sort_unstable_by_key(|it| (it.entity, it.avatar));
        self.arrived.dedup_by_key(|it| it.entity);
        for ControlInput { entity, input, rewind, .. } in self.arrived.drain(..) {
            if super::mesh::find_ours(shard, entity).is_some() {
                let rewind = Rewind(rewind.0.saturating_add(Rewind::PER_TICK)).min(longest);
                submit(shard, env.control, entity, Action::Input(input, rewind));
                self.driven.push(entity);
            }
        }
    }
}
