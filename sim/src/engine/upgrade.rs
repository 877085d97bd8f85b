//! Reading checkpoints and commands that were saved by a build of the game with other types.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::marker::PhantomData;

use tickmesh_bits::{BitBuffer, BitReader, BitSink, Malformed};

use super::custody::EntityHeader;
use super::history::SavedTarget;
use super::{
    Action, Command, Envelope, Genesis, MigratingEntity, Packed, PendingTable, Rewind, Role, Rules, hash_of,
};
use crate::schema::from_bytes;
use crate::schema::migrate::{Value, opaque_part};
use crate::schema::plan::Plan;
use crate::schema::reflect::Type;
use crate::{Data, EntityId, Game, State};

/// One type of a game.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// What [`Data::describe`] says, which tells whether the type has changed.
    pub text: String,
    /// What [`Data::reflect`] says, which is enough to read its values if it has.
    pub ty: Type,
}

impl Shape {
    fn of<T: Data>() -> Self {
        let mut text = String::new();
        T::describe(&mut text);
        Self { text, ty: T::reflect() }
    }
}

/// The types that a game's checkpoints and commands hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    /// [`Game::Entity`].
    pub entity: Shape,
    /// [`Game::Input`].
    pub input: Shape,
    /// [`Game::Effect`].
    pub effect: Shape,
    /// [`Game::Message`].
    pub message: Shape,
}

impl Schema {
    /// This build's.
    pub fn of<G: Game>() -> Self {
        Self {
            entity: Shape::of::<G::Entity>(),
            input: Shape::of::<G::Input>(),
            effect: Shape::of::<G::Effect>(),
            message: Shape::of::<G::Message>(),
        }
    }
}

struct Change {
    old: Type,
    new: Type,
    plan: Plan,
    defaults: Vec<Value>,
}

/// Reads a `T` as it was saved.
struct Converter<T>(Option<Change>, PhantomData<T>);

impl<T: Data> Converter<T> {
    fn new(name: &str, old: &Shape, defaults: &[T]) -> Result<Self, String> {
        let Shape { text, ty: new } = Shape::of::<T>();
        if text == old.text {
            return Ok(Self(None, PhantomData));
        }
        if let Some(part) = opaque_part(&old.ty).or(opaque_part(&new)) {
            return Err(format!("the game's {name} has changed, and {part} in it has no `Data::reflect`"));
        }
        let default = |value: &T| {
            let mut packed = BitBuffer::default();
            value.pack(&mut packed);
            Value::read(&new, &mut BitReader::new(packed.bytes()))
        };
        let defaults = defaults.iter().map(default).collect::<Result<_, _>>();
        let defaults =
            defaults.map_err(|_| format!("the game's {name} is not packed as `Data::reflect` says"))?;
        let plan = Plan::new(&old.ty, &new, &T::changes(), name);
        Ok(Self(Some(Change { old: old.ty.clone(), new, plan, defaults }), PhantomData))
    }

    /// `None` for a value that `T` has no place for.
    fn read(
        &self,
        input: &mut BitReader,
        losses: &RefCell<BTreeSet<String>>,
    ) -> Result<Option<T>, Malformed> {
        let Some(Change { old, new, plan, defaults }) = &self.0 else { return T::unpack(input).map(Some) };
        let Some(value) = plan.apply(&Value::read(old, input)?, defaults, &mut losses.borrow_mut()) else {
            return Ok(None);
        };
        let mut packed = BitBuffer::default();
        value.write(new, &mut packed);
        from_bytes(packed.bytes()).map(Some)
    }
}

/// Turns what was saved with one [`Schema`] into what `G` reads.
///
/// A new field takes its value from its kind's or the input's `Default`, and is otherwise zero or empty. What
/// has been read must not be used if there are [`losses`](Upgrade::losses).
pub struct Upgrade<G: Game> {
    entity: Converter<G::Entity>,
    input: Converter<G::Input>,
    effect: Converter<G::Effect>,
    message: Converter<G::Message>,
    /// The saved effect's [`Packed::type_hash`].
    effect_type: u64,
    losses: RefCell<BTreeSet<String>>,
}

impl<G: Game> Upgrade<G> {
    /// From the `saved` types, which may be this build's own.
    ///
    /// # Errors
    /// A sentence that names a type which has changed, and does not say how it is packed.
    pub fn new(saved: &Schema) -> Result<Self, String> {
        let blanks: Vec<_> = (0..G::Entity::KINDS).filter_map(G::Entity::blank).collect();
        Ok(Self {
            entity: Converter::new("Entity", &saved.entity, &blanks)?,
            input: Converter::new("Input", &saved.input, &[G::Input::default()])?,
            effect: Converter::new("Effect", &saved.effect, &[])?,
            message: Converter::new("Message", &saved.message, &[])?,
            effect_type: hash_of(0, &saved.effect.text),
            losses: RefCell::default(),
        })
    }

    /// Whether any of the types has changed.
    pub fn is_needed(&self) -> bool {
        [&self.entity.0, &self.input.0, &self.effect.0, &self.message.0].iter().any(|change| change.is_some())
    }

    /// A sentence for each field or variant that has lost a value so far, without the game's declaration.
    pub fn losses(&self) -> Vec<String> {
        self.losses.borrow().iter().cloned().collect()
    }

    /// One part of a checkpoint, as this build would have saved it.
    ///
    /// # Errors
    /// If it is not a part with the saved types and this genesis.
    pub fn part(&self, part: &[u8], rules: &Rules<G>, genesis: &Genesis) -> Result<Vec<u8>, Malformed> {
        let (input, mut out) = (&mut BitReader::new(part), BitBuffer::with_capacity(part.len()));
        while input.take_bool()? {
            let header = EntityHeader::unpack(input)?;
            if let Some(mut state) = self.entity.read(input, &self.losses)? {
                if rules.conform(&mut state) > 0 {
                    self.losses.borrow_mut().insert("an entity's position is outside the world".to_owned());
                }
                out.put_bool(true);
                header.pack(&mut out);
                state.pack(&mut out);
            }
        }
        out.put_bool(false);
        for _list_of_effects in 0..2 {
            while input.take_bool()? {
                let Envelope { source, order, target, effect: () } = Envelope::unpack(input)?;
                if let Some(effect) = self.effect.read(input, &self.losses)? {
                    out.put_bool(true);
                    Envelope { source, order, target, effect }.pack(&mut out);
                }
            }
            out.put_bool(false);
        }
        for _frame_of_history in 0..=genesis.max_rewind_ticks() {
            while input.take_bool()? {
                out.put_bool(true);
                SavedTarget::unpack(input)?.pack(&mut out);
            }
            out.put_bool(false);
        }
        input.clone().finish().map(|()| out.bytes().to_vec())
    }

    /// Converts the effects in a pending table. What a receipt's answer loses is no loss to the world.
    ///
    /// # Errors
    /// If one is not of the saved type.
    pub fn pending(&self, table: &mut PendingTable) -> Result<(), Malformed> {
        let (new, ignored, mut result) = (Packed::type_hash::<G::Effect>(), RefCell::default(), Ok(()));
        if new != self.effect_type {
            table.convert_effects(self.effect_type, |bytes, is_due| {
                let effect = self
                    .effect
                    .read(&mut BitReader::new(bytes), if is_due { &self.losses } else { &ignored });
                Some(Packed::new(&effect.map_err(|error| result = Err(error)).ok()??, new))
            });
        }
        result
    }

    /// One tick's commands, each padded to whole bytes.
    ///
    /// # Errors
    /// If they are not commands with the saved types.
    pub fn commands(&self, bytes: &[u8]) -> Result<Vec<Command<G>>, Malformed> {
        let (mut input, mut commands) = (BitReader::new(bytes), Vec::new());
        while input.remaining() > 0 {
            commands.extend(self.command(&mut input)?);
            input.take((input.remaining() % 8) as u32)?;
        }
        Ok(commands)
    }

    /// Every action that holds one of the game's types needs an arm here.
    fn command(&self, input: &mut BitReader) -> Result<Option<Command<G>>, Malformed> {
        let start = input.clone();
        let entity = EntityId::unpack(input)?;
        let action = match input.take(8)? {
            0 => {
                let rewind = Rewind(u16::unpack(input)?);
                Some(Action::Input(self.input.read(input, &self.losses)?.unwrap_or_default(), rewind))
            }
            3 => self.message.read(input, &self.losses)?.map(Action::Message),
            13 => self.entity.read(input, &self.losses)?.map(Action::Put),
            14 => {
                let Envelope { source, order, target, effect: () } = Envelope::unpack(input)?;
                let effect = self.effect.read(input, &self.losses)?;
                effect.map(|effect| Action::Post(Envelope { source, order, target, effect }))
            }
            15 => self.entity.read(input, &self.losses)?.map(Action::Load),
            6 => {
                let role = Role::unpack(input)?;
                self.entity.read(input, &self.losses)?.map(|state| Action::PutProxy(role, state))
            }
            8 => {
                let MigratingEntity { id, role, vitals, generation, client_id, state: () } =
                    MigratingEntity::unpack(input)?;
                let entity = |state| MigratingEntity { id, role, vitals, generation, client_id, state };
                self.entity.read(input, &self.losses)?.map(|state| Action::Arrive(Box::new(entity(state))))
            }
            10 => {
                let Envelope { source, order, target, effect: () } = Envelope::unpack(input)?;
                let (effect, returned) = (self.effect.read(input, &self.losses)?, input.take_bool()?);
                effect.map(|effect| Action::Deliver(Envelope { source, order, target, effect }, returned))
            }
            _ => {
                *input = start;
                return Command::unpack(input).map(Some);
            }
        };
        Ok(action.map(|action| Command { entity, action }))
    }
}
