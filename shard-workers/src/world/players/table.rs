//! The players of one worker, by client index and by their avatar's slot.

use std::ops::{Index, IndexMut};

use tickmesh_sim::Game;
use tickmesh_sim::engine::Slot;
use tickmesh_wire::ClientIndex;

use crate::table::ClientTable;
use crate::world::Player;

const NO_ROW: u32 = u32::MAX;

/// A player who has an avatar. With these, finding who is due a snapshot touches no player.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub index: ClientIndex,
    pub slot: Slot,
    pub update_hz: u32,
}

pub struct PlayerTable<G: Game> {
    players: ClientTable<Player<G>>,
    rows: Vec<Row>,
    row_by_slot: Vec<u32>,
}

impl<G: Game> PlayerTable<G> {
    pub fn new(indices: usize, capacity: usize) -> Self {
        let (rows, row_by_slot) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        Self { players: ClientTable::new(indices), rows, row_by_slot }
    }

    /// Above every client index that has been here.
    pub fn end(&self) -> u32 {
        self.players.end()
    }

    /// Above the slot of every avatar.
    pub fn slots(&self) -> usize {
        self.row_by_slot.len()
    }

    #[inline]
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    #[inline]
    pub fn get(&self, index: ClientIndex) -> Option<&Player<G>> {
        self.players.get(index)
    }

    #[inline]
    pub fn get_mut(&mut self, index: ClientIndex) -> Option<&mut Player<G>> {
        self.players.get_mut(index)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Player<G>> {
        self.players.values_mut()
    }

    /// The player whose avatar is in `slot`.
    #[inline]
    pub fn at(&self, slot: Slot) -> Option<ClientIndex> {
        self.rows.get(*self.row_by_slot.get(slot.index())? as usize).map(|row| row.index)
    }

    /// Notes the rate at which the player of the avatar in `slot` is now served.
    #[inline]
    pub fn set_update_hz(&mut self, slot: Slot, update_hz: u32) {
        self.rows[self.row_by_slot[slot.index()] as usize].update_hz = update_hz;
    }

    pub(super) fn insert(&mut self, index: ClientIndex, player: Box<Player<G>>) {
        if let Some(slot) = player.slot() {
            self.row_by_slot.resize(self.slots().max(slot.index() + 1), NO_ROW);
            let before = std::mem::replace(&mut self.row_by_slot[slot.index()], self.rows.len() as u32);
            assert_eq!(before, NO_ROW, "an avatar has one player");
            self.rows.push(Row { index, slot, update_hz: player.pacing.update_hz });
        }
        self.players.insert(index, player);
    }

    pub(super) fn remove(&mut self, index: ClientIndex) -> Box<Player<G>> {
        let player = self.players.remove(index);
        if let Some(slot) = player.slot() {
            let row = std::mem::replace(&mut self.row_by_slot[slot.index()], NO_ROW);
            self.rows.swap_remove(row as usize);
            if let Some(moved) = self.rows.get(row as usize) {
                self.row_by_slot[moved.slot.index()] = row;
            }
        }
        player
    }
}

impl<G: Game> Index<ClientIndex> for PlayerTable<G> {
    type Output = Player<G>;

    #[inline]
    fn index(&self, index: ClientIndex) -> &Player<G> {
        &self.players[index]
    }
}

impl<G: Game> IndexMut<ClientIndex> for PlayerTable<G> {
    #[inline]
    fn index_mut(&mut self, index: ClientIndex) -> &mut Player<G> {
        &mut self.players[index]
    }
}
