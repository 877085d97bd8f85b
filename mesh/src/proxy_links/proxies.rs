//! The proxies that one worker owns: turning other nodes' ghosts into commands.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::Sender;
use std::time::Duration;

use tickmesh_bits::{BitBuffer, BitReader, Malformed};
use tickmesh_shard_workers::mesh::Instruction;
use tickmesh_sim::engine::{Action, Command, IdMap};
use tickmesh_sim::schema::from_bytes;
use tickmesh_sim::{Data, EntityId, Game, Tick};

use super::Report;
use super::ghost::{Ghost, HANDLE_ORDER, News, read_difference, repack};
use super::neighbour::{Link, Neighbour};
use crate::NodeId;
use crate::directory::{EntityDirectory, Place};

/// How long a proxy outlasts its owner's word that it has passed the entity on, for the next owner to speak of it.
const FADE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// With that node's handle. A node that catches up may name an entity anew before it gives up the old handle.
    Node(NodeId, u32),
    /// It goes at this time, unless a node speaks of it.
    Fading(Duration),
}

pub struct Proxies {
    now: Duration,
    /// Each proxy's generation, and who keeps it current.
    proxies: IdMap<(u64, Source)>,
    fading: VecDeque<(Duration, EntityId)>,
    /// The peer links' entries for this worker's ids.
    directory: EntityDirectory,
    reports: Sender<Report>,
    packed: BitBuffer,
}

impl Proxies {
    pub fn new(reports: Sender<Report>) -> Self {
        let (now, proxies, fading, directory, packed) = Default::default();
        Self { now, proxies, fading, directory, reports, packed }
    }

    pub fn report(&self, report: Report) {
        // The receiver is dropped only with the first worker.
        _ = self.reports.send(report);
    }

    pub fn advance(&mut self, now: Duration) {
        self.directory.age(now.saturating_sub(std::mem::replace(&mut self.now, now)), &mut Vec::new());
        self.directory.moves.clear();
    }

    /// Changes what is known of a proxy, and reports a change of its source.
    #[inline]
    fn set(&mut self, id: EntityId, proxy: Option<(u64, Source)>) {
        let before = match proxy {
            Some(proxy) => self.proxies.insert(id, proxy),
            None => self.proxies.remove(&id),
        };
        let source = |proxy| {
            if let Some((generation, Source::Node(node, _))) = proxy {
                Some((generation, node))
            } else {
                None
            }
        };
        if source(before) != source(proxy) {
            self.report(Report::Source(id, source(proxy)));
        }
    }

    fn let_fade(&mut self, id: EntityId, generation: u64) {
        self.set(id, Some((generation, Source::Fading(self.now + FADE))));
        self.fading.push_back((self.now + FADE, id));
    }

    fn remove<G: Game>(&mut self, id: EntityId, instructions: &mut Vec<Instruction<G>>) {
        self.set(id, None);
        instructions.push(Instruction::Command(Command { entity: id, action: Action::RemoveProxy }));
    }

    fn is_kept_by(&self, node: NodeId, handle: u32, ghost: &Ghost) -> bool {
        self.proxies.get(&ghost.id) == Some(&(ghost.generation, Source::Node(node, handle)))
    }

    pub fn note_move(&mut self, id: EntityId, generation: u64, place: Place) {
        match place {
            Place::Here => self.set(id, None),
            // The entity has just left, and has become a proxy of itself.
            Place::Sending(_) if !self.directory.is_sending(id) => self.let_fade(id, generation),
            _ => {}
        }
        self.directory.note(id, generation, place);
    }

    pub fn forget_peer(&mut self, gone: &Neighbour) {
        for (&handle, ghost) in gone.links.iter().flat_map(|link| &link.imported) {
            if self.is_kept_by(gone.info.id, handle, ghost) {
                self.let_fade(ghost.id, ghost.generation);
            }
        }
    }

    /// Reads the messages that `node` has sent on `link`, up to one whose tick is `early`.
    pub fn read_from<G: Game>(
        &mut self,
        node: NodeId,
        link: &mut Link,
        early: &Range<Tick>,
        instructions: &mut Vec<Instruction<G>>,
    ) {
        while !link.unread.is_empty() || link.connection.poll_message(&mut link.unread) {
            let mut input = BitReader::new(&link.unread);
            let outcome = match Tick::unpack(&mut input) {
                Ok(tick) if early.contains(&tick) => return,
                tick => {
                    tick.and_then(|_| self.read_items(node, &mut link.imported, &mut input, instructions))
                }
            };
            if outcome.is_err() {
                self.report(Report::Malformed);
            }
            link.unread.clear();
        }
    }

    fn read_items<G: Game>(
        &mut self,
        node: NodeId,
        ghosts: &mut fnv::FnvHashMap<u32, Ghost>,
        input: &mut BitReader,
        instructions: &mut Vec<Instruction<G>>,
    ) -> Result<(), Malformed> {
        while input.take_bool()? {
            let (news, handle) = (News::unpack(input)?, input.take_golomb(HANDLE_ORDER)?);
            let (&mut Ghost { id, generation, role, .. }, state) = match news {
                News::Whole => {
                    let (id, generation, role) =
                        (Data::unpack(input)?, Data::unpack(input)?, Data::unpack(input)?);
                    let state = G::Entity::unpack(input)?;
                    let ghost =
                        Ghost { id, generation, role, packed: repack(&state, &mut self.packed).to_vec() };
                    (ghosts.entry(handle).insert_entry(ghost).into_mut(), state)
                }
                News::Changed => {
                    let ghost = ghosts.get_mut(&handle).ok_or(Malformed)?;
                    read_difference(&mut ghost.packed, input)?;
                    let state = from_bytes(&ghost.packed)?;
                    (ghost, state)
                }
                News::Gone | News::Passed => {
                    match ghosts.remove(&handle).ok_or(Malformed)? {
                        ghost if !self.is_kept_by(node, handle, &ghost) => {}
                        Ghost { id, .. } if news == News::Gone && !self.directory.is_sending(id) => {
                            self.remove(id, instructions)
                        }
                        Ghost { id, generation, .. } => self.let_fade(id, generation),
                    }
                    continue;
                }
            };
            // Two nodes' streams pass each other, so the last owner's word can come after the next one's.
            let is_old = self
                .directory
                .get(id)
                .is_some_and(|it| it.place == Place::Here || it.generation > generation)
                || self.proxies.get(&id).is_some_and(|&(newest, _)| newest > generation);
            if !is_old {
                self.set(id, Some((generation, Source::Node(node, handle))));
                instructions.push(Instruction::Command(Command {
                    entity: id,
                    action: Action::PutProxy(role, state),
                }));
            }
        }
        Ok(())
    }

    /// Removes the proxies that nobody has spoken of in time.
    pub fn fade<G: Game>(&mut self, instructions: &mut Vec<Instruction<G>>) {
        while let Some((at, id)) = self.fading.pop_front_if(|(at, _)| *at <= self.now) {
            match self.proxies.get(&id).filter(|(_, source)| *source == Source::Fading(at)) {
                // Should this node die, its log must hold an entity that has not arrived.
                Some(&(generation, _)) if self.directory.is_sending(id) => self.let_fade(id, generation),
                Some(_) => self.remove(id, instructions),
                None => {}
            }
        }
    }
}
