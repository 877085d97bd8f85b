//! Which fields with a tier one client may have, and what it has been sent of them.

use tickmesh_bits::BitBuffer;
use tickmesh_sim::{EntityId, Game, State};

use super::Viewer;
use crate::codec::private::{EVERY_ENTITY, write_change, write_forget};

#[derive(Debug)]
struct Grant<E> {
    id: EntityId,
    tiers: u8,
    /// The tiers that the client has, and the state that they are from.
    sent: Option<(u8, E)>,
}

#[derive(Debug)]
pub struct Grants<E> {
    /// In order of id.
    grants: Vec<Grant<E>>,
    /// Whether the client may still have what another node granted.
    is_new: bool,
}

impl<E: State> Grants<E> {
    pub fn new() -> Box<Self> {
        Box::new(Self { grants: Vec::new(), is_new: true })
    }

    /// Replaces all grants.
    pub fn renew(&mut self, granted: impl Iterator<Item = (EntityId, u8)>) {
        self.grants.iter_mut().for_each(|grant| grant.tiers = 0);
        for (id, tiers) in granted {
            match self.grants.binary_search_by_key(&id, |grant| grant.id) {
                Ok(place) => self.grants[place].tiers = tiers,
                Err(place) => self.grants.insert(place, Grant { id, tiers, sent: None }),
            }
        }
    }

    /// Gives `send` each change, for as long as it takes them. What it refuses goes later, as it then is.
    pub fn send<G: Game<Entity = E>>(
        &mut self,
        viewer: &Viewer<G>,
        out: &mut BitBuffer,
        mut send: impl FnMut(&[u8]) -> bool,
    ) {
        if self.is_new {
            out.clear();
            write_forget(EVERY_ENTITY, out);
            self.is_new = !send(out.bytes());
        }
        for Grant { id, tiers, sent } in self.grants.iter_mut().filter(|_| !self.is_new) {
            let is_own = *id == viewer.store.record(viewer.slot).id;
            let slot = if is_own { Some(viewer.slot) } else { viewer.store.find(*id) };
            let found = slot.map(|slot| (slot, &viewer.store.record(slot).state));
            let is_sent = |tiers: u8| match (&*sent, found) {
                (Some((known, old)), Some((_, state))) => *known == tiers && old.same_tiers(state, tiers),
                (sent, _) => sent.is_none() && tiers == 0,
            };
            *tiers &= found.map_or(0, |(_, state)| state.tiers());
            // The grant is as old as the view's last search, and no news may pass on one that has ended since.
            if let Some((slot, _)) = found.filter(|_| !is_own && !is_sent(*tiers)) {
                *tiers &= viewer.access(slot).unwrap_or(0);
            }
            if is_sent(*tiers) {
                continue;
            }
            let state = found.map(|(_, state)| state).filter(|_| *tiers != 0);
            let old = sent
                .as_ref()
                .filter(|(known, old)| known == tiers && state.is_some_and(|it| it.kind() == old.kind()));
            out.clear();
            match state {
                Some(state) => write_change(*id, *tiers, state, old.map(|(_, old)| old), out),
                None => write_forget(*id, out),
            }
            if !send(out.bytes()) {
                break;
            }
            *sent = state.map(|state| (*tiers, state.clone()));
        }
        self.grants.retain(|grant| grant.tiers != 0 || grant.sent.is_some());
    }
}
