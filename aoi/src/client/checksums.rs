//! The client's half of desync detection: it reports what it holds, and remembers what it reported.

use std::collections::VecDeque;

use tickmesh_bits::BitSink;
use tickmesh_sim::engine::BitHasher;
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Data, EntityId, State, Vec3};

use super::Mirror;
use crate::codec::check::{Check, DumpRequest, Held, OWN, Sighting, StateDump, member_hash, part_hash};
use crate::codec::row::{self, Form, LANES, MAX_ROW, STRIDE};

/// Checks whose states are kept. A dump request that takes longer than they do is answered with nothing.
const REMEMBERED: usize = 16;

/// A block that has not changed is reported this many times, in case of loss. After that it costs no upstream, but for
/// one such block in every so many rounds, which shows an update that the client has missed.
const REPEATS: u8 = 2;
const IDLE_ROUNDS: usize = 3;

/// Writes the checks of one mirror, a block of 64 members at a time.
pub struct ViewChecksums<E> {
    serial: u8,
    block: usize,
    round: usize,
    /// By block: a digest of what it held when it was last looked at, and how often that has been reported.
    digests: Vec<(u64, u8)>,
    /// The newest last.
    reported: VecDeque<Vec<(u32, Sighting<E>)>>,
}

impl<E> Default for ViewChecksums<E> {
    fn default() -> Self {
        Self { serial: 0, block: 0, round: 0, digests: Vec::new(), reported: VecDeque::new() }
    }
}

impl<E: State> ViewChecksums<E> {
    /// Writes the next block's check, if there is an avatar and the block is due. Returns how many blocks there are.
    pub fn write_check(&mut self, mirror: &Mirror<E>, avatar: EntityId, out: &mut impl BitSink) -> usize {
        let (layout, blocks) = (mirror.layout(), mirror.numbers().div_ceil(64).max(1));
        let Some((_, own)) = mirror.avatar() else { return blocks };
        self.block = (self.block + 1) % blocks;
        if !self.is_due(mirror, blocks) {
            return blocks;
        }
        self.serial = self.serial.wrapping_add(1);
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
            // The game reads the state, and the next update builds on the row. A fault in either must show.
            let (mut row, mut at_origin) = ([0; MAX_ROW], state.clone());
            let row = &mut row[..layout.width];
            row::fill(state, Vec3::ZERO, row);
            let is_sound = row[LANES..] == sample.row[LANES..]
                && row::vector(row) == row::shown(sample.reckon(track.heard));
            row[..LANES].copy_from_slice(&sample.row[..LANES]);
            row::restore(&mut at_origin, row).expect("the row came from a state of this kind");
            sightings.push((
                member as u32,
                Sighting { id: track.id, state: at_origin, stride: row::vector(&row[STRIDE..]) },
            ));
            Some(Held {
                is_moving: row::is_moving(row) || sample.form == Form::Point,
                age: mirror.tick().since(sample.origin).min(layout.ages()) as u16,
                form: sample.form,
                hash: member_hash(self.serial, track.id, part_hash(state, Part::Cold), sample.origin, row)
                    ^ u16::from(!is_sound),
            })
        });
        let own = [Part::Own, Part::OwnCold].map(|part| part_hash(own, part));
        Check { serial: self.serial, block: self.block, tick: mirror.tick(), own, members }
            .write(layout, out);
        self.reported.push_back(sightings);
        blocks
    }

    /// The first block is always due, since it has the avatar.
    fn is_due(&mut self, mirror: &Mirror<E>, blocks: usize) -> bool {
        if self.block == 0 {
            self.round += 1;
            return true;
        }
        let mut hasher = BitHasher::default();
        for track in (0..64).filter_map(|index| mirror.present(self.block * 64 + index)) {
            [track.id.0, track.tick().0].pack(&mut hasher);
            [Part::Own, Part::Cold].into_iter().for_each(|part| track.state.pack_part(part, &mut hasher));
        }
        self.digests.resize(blocks, (0, 0));
        let (digest, reports) = &mut self.digests[self.block];
        *reports =
            if std::mem::replace(digest, hasher.finish()) == *digest { reports.saturating_add(1) } else { 0 };
        *reports < REPEATS || self.round % (IDLE_ROUNDS * blocks) == IDLE_ROUNDS * self.block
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
