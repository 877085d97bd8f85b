//! The client's half of desync detection: it reports what it holds, and remembers what it reported.

use std::collections::VecDeque;

use tickmesh_bits::BitSink;
use tickmesh_sim::schema::Part;
use tickmesh_sim::{EntityId, State, Vec3};

use super::Mirror;
use crate::codec::check::{Check, DumpRequest, Held, OWN, Sighting, StateDump, member_hash, part_hash};
use crate::codec::row::{LANES, MAX_ROW, VELOCITY};

/// Checks whose states are kept. A dump request that takes longer than they do is answered with nothing.
const REMEMBERED: usize = 16;

/// Writes the checks of one mirror, a block of 64 members at a time.
pub struct ViewChecksums<E> {
    serial: u8,
    block: usize,
    /// The newest last.
    reported: VecDeque<Vec<(u16, Sighting<E>)>>,
}

impl<E> Default for ViewChecksums<E> {
    fn default() -> Self {
        Self { serial: 0, block: 0, reported: VecDeque::new() }
    }
}

impl<E: State> ViewChecksums<E> {
    /// Writes the next block's check, if there is an avatar. Returns how many blocks there are.
    pub fn write_check(&mut self, mirror: &Mirror<E>, avatar: EntityId, out: &mut impl BitSink) -> usize {
        let (layout, blocks) = (mirror.layout(), mirror.numbers().div_ceil(64).max(1));
        let Some((_, own)) = mirror.avatar() else { return blocks };
        (self.serial, self.block) = (self.serial.wrapping_add(1), (self.block + 1) % blocks);
        let full = self.reported.len() == REMEMBERED;
        let mut sightings = self.reported.pop_front_if(|_| full).unwrap_or_default();
        sightings.clear();
        if self.block == 0 {
            sightings.push((OWN, Sighting { id: avatar, state: own.clone(), stride: Vec3::ZERO }));
        }
        let members = std::array::from_fn(|index| {
            let member = self.block * 64 + index;
            let track = mirror.present(member)?;
            let (state, sample) = (&track.state, track.newest());
            sightings.push((
                member as u16,
                Sighting { id: track.id, state: state.clone(), stride: sample.stride },
            ));
            // The game reads the state, and the next update builds on the row. A fault in either must show.
            let mut row = [0; MAX_ROW];
            let row = &mut row[..layout.stride];
            layout.quantise(state, Vec3::ZERO, row);
            row[VELOCITY..LANES].copy_from_slice(&sample.row[VELOCITY..LANES]);
            let hash = member_hash(self.serial, track.id, part_hash(state, Part::Cold), row.iter().copied());
            Some(Held {
                age: mirror.tick().since(sample.tick).min(layout.ages()) as u16,
                dropped: sample.dropped as u8,
                hash: hash ^ u16::from(*row != *sample.row),
            })
        });
        let own = [Part::Own, Part::OwnCold].map(|part| part_hash(own, part));
        Check { serial: self.serial, block: self.block, tick: mirror.tick(), own, members }
            .write(layout, out);
        self.reported.push_back(sightings);
        blocks
    }

    /// What the client held, of the members that the server asks about, when it wrote that check.
    pub fn dump(&self, dump_request: &DumpRequest) -> StateDump<E> {
        let sightings = self.reported.iter().nth_back(self.serial.wrapping_sub(dump_request.serial).into());
        let asked =
            sightings.into_iter().flatten().filter(|(member, _)| dump_request.members.contains(member));
        let mut dump: StateDump<E> = asked.map(|(_, sighting)| sighting.clone()).collect();
        dump.iter_mut().for_each(|sighting| _ = sighting.state.conform());
        dump
    }
}
