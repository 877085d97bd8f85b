//! Values by client index.

use std::ops::{Index, IndexMut};

use tickmesh_wire::ClientIndex;

/// One worker's values for its clients. Each is boxed, so that it moves to another worker without an allocation.
pub struct ClientTable<T> {
    values: Vec<Option<Box<T>>>,
    end: u32,
}

impl<T> ClientTable<T> {
    /// An empty table for the client indices under `limit`.
    pub fn new(limit: usize) -> Self {
        Self { values: (0..limit).map(|_| None).collect(), end: 0 }
    }

    /// Above every client index that has been here.
    pub fn end(&self) -> u32 {
        self.end
    }

    #[inline]
    pub fn get(&self, index: ClientIndex) -> Option<&T> {
        self.values.get(index.as_usize())?.as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, index: ClientIndex) -> Option<&mut T> {
        self.values.get_mut(index.as_usize())?.as_deref_mut()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.values[..self.end as usize].iter_mut().flatten().map(|value| &mut **value)
    }

    pub fn insert(&mut self, index: ClientIndex, value: Box<T>) {
        self.end = self.end.max(index.0 + 1);
        assert!(self.values[index.as_usize()].replace(value).is_none(), "a client index has one holder");
    }

    pub fn remove(&mut self, index: ClientIndex) -> Box<T> {
        self.values[index.as_usize()].take().expect("the client is on this worker")
    }
}

impl<T> Index<ClientIndex> for ClientTable<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: ClientIndex) -> &T {
        self.get(index).expect("the client is on this worker")
    }
}

impl<T> IndexMut<ClientIndex> for ClientTable<T> {
    #[inline]
    fn index_mut(&mut self, index: ClientIndex) -> &mut T {
        self.get_mut(index).expect("the client is on this worker")
    }
}
