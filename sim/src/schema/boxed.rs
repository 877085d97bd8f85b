//! A large field that is stored outside its entity.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::reflect::Type;
use super::{BitReader, BitSink, Changes, Data, Malformed};

/// A large field, stored outside its entity.
///
/// Every entity takes as much memory as the largest kind, and each step copies it. A boxed field adds 16 bytes to
/// that. Its value is copied, with one allocation, only in a step that writes to it. It is sent, stored and hashed
/// exactly as a `T` is, so boxing a field changes no schema.
///
/// ```
/// use tickmesh_sim::{Boxed, List, State, Vec3};
///
/// #[derive(Clone, Debug, Default, PartialEq, State)]
/// struct Chest {
///     #[field(position)]
///     position: Vec3,
///     #[field(unsent)]
///     items: Boxed<List<u64, 200>>,
/// }
///
/// let mut chest = Chest::default();
/// chest.items.push(7);
/// assert_eq!(chest.items.len(), 1);
/// assert!(size_of::<Chest>() <= 32);
/// ```
#[derive(Clone, Default)]
pub struct Boxed<T> {
    value: Arc<T>,
    /// Whether nothing has written to the value since it was last conformed.
    is_conformed: bool,
}

impl<T> From<T> for Boxed<T> {
    fn from(value: T) -> Self {
        Self { value: Arc::new(value), is_conformed: false }
    }
}

impl<T> Deref for Boxed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Clone> DerefMut for Boxed<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.is_conformed = false;
        Arc::make_mut(&mut self.value)
    }
}

impl<T: PartialEq> PartialEq for Boxed<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.value, &other.value) || self.value == other.value
    }
}

impl<T: Eq> Eq for Boxed<T> {}

impl<T: fmt::Debug> fmt::Debug for Boxed<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(formatter)
    }
}

impl<T: Data + Sync> Data for Boxed<T> {
    const MAX_BITS: usize = T::MAX_BITS;

    fn pack(&self, out: &mut impl BitSink) {
        self.value.pack(out);
    }

    fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        T::unpack(input).map(Self::from)
    }

    fn pack_change(&self, old: &Self, out: &mut impl BitSink) {
        self.value.pack_change(old, out);
    }

    fn unpack_change(&mut self, input: &mut BitReader) -> Result<(), Malformed> {
        T::unpack_change(self, input)
    }

    fn conform(&mut self) -> u32 {
        if std::mem::replace(&mut self.is_conformed, true) {
            0
        } else {
            Arc::make_mut(&mut self.value).conform()
        }
    }

    fn heap_bytes(&self) -> usize {
        size_of::<T>() + self.value.heap_bytes()
    }

    fn describe(out: &mut String) {
        T::describe(out);
    }

    fn reflect() -> Type {
        T::reflect()
    }

    fn changes() -> Changes {
        T::changes()
    }
}
