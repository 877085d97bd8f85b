//! A client's copy of its view. A datagram is decoded whole before any of it is stored.

use std::collections::VecDeque;

use tickmesh_bits::{BitReader, Malformed};
use tickmesh_sim::engine::{IdMap, Rules};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Data, EntityId, Fixed, Game, State, Tick, Vec3};

use super::track::Framing;
use super::track::{Sample, Track};
use crate::codec::own::{self, Words};
use crate::codec::row::{self, Layout, MAX_ROW, own_term, state_term, update_term};
use crate::codec::snapshot::{AGE_ORDER, Feedback, Header, ListHeader, MAX_MEMBERS, Operation};
use crate::codec::{private, update};
use crate::{InputNumber, ViewTime};

/// Snapshots whose parts may be arriving at once.
const ASSEMBLING: usize = 8;

/// Why a datagram was not stored. It must then not be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is not what a server writes.
    Malformed,
    /// It was overtaken, and what it builds on is gone.
    Stale,
}

impl From<Malformed> for Refusal {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// What a stored datagram said.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    /// Its snapshot's tick.
    pub tick: Tick,
    /// Whether it was the last missing part of that snapshot.
    pub completes: bool,
    /// Whether it is part 0 of the newest snapshot, and so brought the avatar and the next two up to date.
    pub leads: bool,
    /// Zero if the jitter buffer ran dry since the last snapshot, else one more than the fewest inputs to spare.
    pub input_margin: u32,
    /// Whether the server held anything back for the client's rate.
    pub choked: bool,
    /// States checked against the server's hash.
    pub verified: u32,
    /// Whether that check failed.
    pub mismatch: bool,
    /// Its bits that were the avatar and the feedback on inputs.
    pub avatar_bits: usize,
    /// Its bits that were entities coming into view.
    pub spawn_bits: usize,
}

enum News<E> {
    /// An entity's state, and whether that has the cold fields of this tick.
    State {
        id: EntityId,
        state: E,
        cold: bool,
        sample: Sample,
        is_spawn: bool,
    },
    Removed,
    Confirmed,
    /// A short code that a later snapshot has overtaken.
    Outdated,
}

#[derive(Clone, Debug)]
struct Member<E> {
    /// Kept after a removal, to decode late datagrams and to finish interpolating.
    track: Option<Track<E>>,
    /// The newest tick that spoke of it.
    tick: Tick,
}

#[derive(Clone, Copy, Debug, Default)]
struct Assembly {
    tick: Tick,
    received: u32,
    parts: Option<u32>,
}

/// The avatar and the entities around it, as the server last sent them.
pub struct Mirror<E> {
    layout: Layout,
    decodes_others: bool,
    newest: Tick,
    avatar: Option<(Tick, E)>,
    words: Words,
    last_input: InputNumber,
    members: Vec<Member<E>>,
    /// Tracks whose number was reused while an interpolating client could still be showing them.
    departed: VecDeque<Track<E>>,
    /// Tracks from the last node's mirror, which are shown until this node sends them or their time is up.
    inherited: IdMap<Track<E>>,
    /// The fields with a tier that the client has been granted.
    private: IdMap<E>,
    assembling: [Assembly; ASSEMBLING],
    news: Vec<(usize, News<E>)>,
    framing: Option<Framing>,
}

impl<E: State> Mirror<E> {
    /// An empty mirror of a server that is near `tick`. Without `decodes_others` it reads only the avatar.
    pub fn new<G: Game<Entity = E>>(rules: &Rules<G>, tick: Tick, decodes_others: bool) -> Self {
        Self {
            layout: Layout::new(rules),
            decodes_others,
            newest: tick,
            avatar: None,
            words: Words::default(),
            last_input: InputNumber::default(),
            members: Vec::new(),
            departed: VecDeque::new(),
            inherited: IdMap::default(),
            private: IdMap::default(),
            assembling: [Assembly::default(); ASSEMBLING],
            news: Vec::new(),
            framing: None,
        }
    }

    /// Goes on showing what `earlier`, the mirror of another node, held: each entity for `ticks` more, and without
    /// a break if it is in this view by then.
    pub fn inherit(&mut self, earlier: Self, ticks: u64) {
        (self.last_input, self.departed, self.framing, self.private) =
            (earlier.last_input, earlier.departed, earlier.framing, earlier.private);
        for track in earlier.members.into_iter().filter_map(|member| member.track) {
            if track.until == Tick::NEVER {
                self.inherited.insert(track.id, Track { until: earlier.newest + ticks, ..track });
            } else {
                self.departed.push_back(track);
            }
        }
    }

    /// Whether it reads more than the avatar.
    pub fn decodes_others(&self) -> bool {
        self.decodes_others
    }

    /// The tick of the newest datagram.
    pub fn tick(&self) -> Tick {
        self.newest
    }

    /// The client's avatar, exactly, and the tick of that state.
    pub fn avatar(&self) -> Option<(Tick, &E)> {
        self.avatar.as_ref().map(|(tick, state)| (*tick, state))
    }

    /// The last input that the avatar's state includes.
    pub fn last_input(&self) -> InputNumber {
        self.last_input
    }

    /// The entities now in view.
    pub fn entities(&self) -> impl Iterator<Item = &Track<E>> {
        self.members
            .iter()
            .filter_map(|member| member.track.as_ref())
            .filter(|track| track.until == Tick::NEVER)
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.layout
    }

    /// One more than the highest number that a member has had.
    pub(super) fn numbers(&self) -> usize {
        self.members.len()
    }

    pub(super) fn present(&self, member: usize) -> Option<&Track<E>> {
        self.members.get(member)?.track.as_ref().filter(|track| track.until == Tick::NEVER)
    }

    /// Changes what is held of the entity `id`, or of the avatar if that is `None`, as a fault would.
    pub fn corrupt(&mut self, id: Option<EntityId>, change: impl FnOnce(&mut E)) {
        let Some(id) = id else {
            return self.avatar.as_mut().map_or((), |(_, avatar)| change(avatar));
        };
        let mut tracks = self.members.iter_mut().filter_map(|member| member.track.as_mut());
        let Some(track) = tracks.find(|track| track.id == id && track.until == Tick::NEVER) else { return };
        let (mut before, mut after) = ([0; MAX_ROW], [0; MAX_ROW]);
        row::fill(&track.state, Vec3::ZERO, &mut before);
        change(&mut track.state);
        row::fill(&track.state, Vec3::ZERO, &mut after);
        for sample in &mut track.samples {
            let values = sample.row.iter_mut().zip(before.into_iter().zip(after));
            for (place, (value, (before, after))) in
                values.enumerate().filter(|(_, (_, (before, after)))| before != after)
            {
                *value =
                    if place < row::STRIDE { value.wrapping_add(after).wrapping_sub(before) } else { after };
            }
        }
    }

    /// The entities that were in view at `time`, a little in the past.
    pub fn entities_at(&self, time: ViewTime) -> impl Iterator<Item = &Track<E>> {
        let tracks = self.members.iter().filter_map(|member| member.track.as_ref()).chain(&self.departed);
        tracks
            .chain(self.inherited.values())
            .filter(move |track| (track.since..track.until).contains(&time.tick()))
    }

    /// Says what is being drawn, in the terms of [`Track::state_at`]. Whatever the next datagram changes about
    /// that picture is then blended in over at least `smoothing` ticks.
    #[inline]
    pub fn watch(&mut self, time: ViewTime, interval: u64, max_ahead: Fixed, smoothing: Fixed) {
        self.framing = (smoothing > Fixed::ZERO).then_some(Framing { time, interval, max_ahead, smoothing });
    }

    /// The time being drawn leaps to `time`. Entities glide there from where [`Mirror::watch`] left them.
    pub fn leap(&mut self, time: ViewTime) {
        let Some(before) = self.framing else { return };
        let after = self.framing.insert(Framing { time, ..before });
        for track in self.members.iter_mut().filter_map(|member| member.track.as_mut()) {
            track.glide_from(track.framed(&before), after, time.ticks_after(before.time.tick()).abs());
        }
    }

    /// Has the entity `id`, which was drawn as `shown` by a prediction, glide to where its states put it.
    pub fn glide(&mut self, id: EntityId, shown: E) {
        let mut tracks = self.members.iter_mut().filter_map(|member| member.track.as_mut());
        if let Some((track, framing)) =
            tracks.find(|it| it.id == id && it.until == Tick::NEVER).zip(self.framing)
        {
            track.glide_from(shown, &framing, Fixed::MAX);
        }
    }

    /// Stores a [`Downstream::Private`](crate::Downstream::Private) for the client of `avatar`.
    ///
    /// # Errors
    /// If it cannot be decoded.
    pub fn receive_private(&mut self, message: &[u8], avatar: EntityId) -> Result<(), Malformed> {
        private::apply(message, avatar, &mut self.private)
    }

    /// `state` with the fields of the entity `id` that have a tier, as far as the client has them.
    #[inline]
    pub fn with_private(&self, id: EntityId, mut state: E) -> E {
        if let Some(private) = E::HAS_TIERS.then(|| self.private.get(&id)).flatten() {
            state.copy_tiers(private);
        }
        state
    }

    /// Stores a snapshot datagram's body.
    ///
    /// # Errors
    /// If it cannot be decoded. Nothing has then changed.
    pub fn receive(&mut self, body: &[u8]) -> Result<Receipt, Refusal> {
        let mut input = BitReader::new(body);
        let header = Header::read(self.newest, &mut input)?;
        if self.newest.since(header.tick) >= self.layout.ages() {
            return Err(Refusal::Stale);
        }
        let after_header = input.remaining();
        let head = (header.part == 0).then(|| self.read_head(header.tick, &mut input)).transpose()?.flatten();
        let (avatar_bits, mut spawn_bits, mut audit) = (after_header - input.remaining(), 0, None);
        if self.decodes_others {
            spawn_bits = self.read_lists(&header, &mut input)?;
            audit =
                header.audited.then(|| input.take(32)).transpose()?.filter(|_| header.tick >= self.newest);
            input.finish()?;
        }

        let completes = self.assemble(&header);
        let mut receipt =
            Receipt { tick: header.tick, completes, avatar_bits, spawn_bits, ..Receipt::default() };
        let previous = self.newest;
        self.newest = previous.max(header.tick);
        let mut hash = 0;
        if let Some((feedback, avatar, words)) = head {
            self.words = words;
            hash = if audit.is_some() { own_term(&avatar) } else { 0 };
            (self.avatar, self.last_input) = (Some((header.tick, avatar)), feedback.last_input);
            receipt = Receipt {
                leads: true,
                input_margin: feedback.input_margin,
                choked: feedback.choked,
                ..receipt
            };
        }
        let (mut news, mut states) = (std::mem::take(&mut self.news), u32::from(receipt.leads));
        if header.tick > previous {
            self.advance(previous);
        }
        for (member, news) in news.drain(..) {
            let term = match &news {
                _ if audit.is_none() => None,
                News::State { id, state, cold, sample, is_spawn } => Some(update_term(
                    *id,
                    (sample.origin, sample.form),
                    &sample.row,
                    (cold | is_spawn).then_some(state),
                )),
                News::Confirmed => {
                    Some(self.present(member).map_or(1, |track| state_term(track.id, &track.state)))
                }
                News::Removed | News::Outdated => None,
            };
            (hash, states) = (hash.wrapping_add(term.unwrap_or(0)), states + u32::from(term.is_some()));
            self.store(member, news, header.tick);
        }
        self.news = news;
        if self
            .inherited
            .values()
            .next()
            .is_some_and(|track| self.newest.since(track.until) > self.layout.ages())
        {
            self.inherited = IdMap::default();
        }
        Ok(audit.map_or(receipt, |expected| Receipt {
            verified: states,
            mismatch: expected != hash.into(),
            ..receipt
        }))
    }

    /// `None` if a later snapshot has brought the avatar.
    #[inline]
    fn read_head(
        &self,
        tick: Tick,
        input: &mut BitReader,
    ) -> Result<Option<(Feedback, E, Words)>, Malformed> {
        let (feedback, known) = (Feedback::read(self.last_input, input)?, self.avatar());
        let is_late = known.is_some_and(|(newest, _)| newest >= tick);
        let avatar = own::read(&self.layout, known.map(|(_, state)| state), self.words, is_late, input)?;
        Ok(avatar.map(|(avatar, words)| (feedback, avatar, words)))
    }

    /// Brings every member up to the newest snapshot. The one before was that of the tick `previous`.
    fn advance(&mut self, previous: Tick) {
        // Dead reckoning has stopped during a long silence, and what has no news goes on.
        let stalled = self.framing.filter(|it| it.time.ticks_after(previous) > it.max_ahead);
        let tracks = self.members.iter_mut().filter_map(|member| member.track.as_mut());
        for track in tracks.filter(|track| track.until == Tick::NEVER) {
            let shown = stalled.as_ref().map(|framing| (track.framed(framing), framing));
            track.advance(self.newest);
            if let Some((shown, framing)) = shown {
                track.keep_drawn(shown, framing, previous);
            }
        }
    }

    /// Returns the bits that spawns took.
    fn read_lists(&mut self, header: &Header, input: &mut BitReader) -> Result<usize, Refusal> {
        self.news.clear();
        let mut spawn_bits = 0;
        while let Some(list) = ListHeader::read(input)? {
            let mut next = 0;
            loop {
                let before = input.remaining();
                let (gap, operation, age) = list.read_prefix(input)?;
                let member = next + (gap as usize).min(MAX_MEMBERS);
                let news = match operation {
                    Operation::End => break,
                    _ if member >= MAX_MEMBERS => return Err(Refusal::Malformed),
                    Operation::Remove => News::Removed,
                    Operation::Confirm => News::Confirmed,
                    _ => self.read_state((operation, age), member, header.tick, input)?,
                };
                spawn_bits += if operation == Operation::Spawn { before - input.remaining() } else { 0 };
                self.news.push((member, news));
                next = member + 1;
            }
        }
        Ok(spawn_bits)
    }

    fn read_state(
        &self,
        (operation, age): (Operation, u32),
        member: usize,
        tick: Tick,
        input: &mut BitReader,
    ) -> Result<News<E>, Refusal> {
        let (layout, is_spawn) = (&self.layout, operation == Operation::Spawn);
        // On time, a datagram builds only on what this client has acknowledged.
        let missing = if tick < self.newest { Refusal::Stale } else { Refusal::Malformed };
        let track = self.members.get(member).and_then(|member| member.track.as_ref());
        let track = track.filter(|track| track.since <= tick).ok_or(missing);
        let (id, mut state) = if is_spawn {
            (EntityId::unpack(input)?, E::blank(input.take(layout.kind_bits)? as usize).ok_or(Malformed)?)
        } else {
            track.map(|track| (track.id, track.state.clone()))?
        };
        let kind = &layout.kinds[state.kind()];
        let (sample, cold) = if operation == Operation::Short {
            let (newest, origin) = (track?.newest(), tick.back(age.into()));
            let mut row = newest.row.clone();
            let form = update::read_short(
                layout,
                kind,
                &mut row,
                origin.0.wrapping_sub(newest.origin.0) as u32,
                input,
            )?;
            if self.members[member].tick > tick {
                return Ok(News::Outdated);
            }
            (Sample::new(origin, form, row, Tick(0)), false)
        } else {
            let has_jumped = !is_spawn && input.take_bool()?;
            let jumped = if has_jumped { tick.back(input.take_golomb(AGE_ORDER)?.into()) } else { Tick(0) };
            let origin = tick.back(input.take_golomb(AGE_ORDER)?.into());
            let mut row = if is_spawn {
                std::iter::repeat_n(0, layout.width).collect()
            } else {
                track?.newest().row.clone()
            };
            let form = update::read_whole(layout, kind, &mut row, input)?;
            (Sample::new(origin, form, row, jumped), kind.has_cold && (is_spawn || input.take_bool()?))
        };
        if cold {
            state.unpack_part(Part::Cold, input)?;
        }
        row::restore(&mut state, &sample.row)?;
        let sample = if is_spawn { sample } else { sample.after(track?.newest(), kind) };
        Ok(News::State { id, state, cold, sample, is_spawn })
    }

    fn store(&mut self, number: usize, news: News<E>, tick: Tick) {
        if self.members.len() <= number {
            self.members.resize(number + 1, Member { track: None, tick: Tick::default() });
        }
        let (member, horizon) = (&mut self.members[number], self.newest.back(self.layout.ages()));
        let is_newest = tick > member.tick;
        let present = member.track.as_mut().filter(|track| track.until == Tick::NEVER);
        match (news, present) {
            (News::Confirmed | News::Outdated, _) => return,
            (News::Removed, Some(track)) if is_newest => track.until = tick,
            (News::State { id, state, cold, sample, .. }, Some(track))
                if track.id == id && track.state.kind() == state.kind() =>
            {
                if is_newest {
                    track.insert(sample, (tick, horizon), self.framing.as_ref());
                }
                // A late datagram can still bring cold fields, if none since has.
                if is_newest || (cold && tick > track.cold_tick) {
                    track.state = state;
                    let newest = track.newest().row.clone();
                    row::restore(&mut track.state, &newest).expect("a row is checked before it is stored");
                    track.advance(self.newest);
                }
                track.cold_tick = if cold { track.cold_tick.max(tick) } else { track.cold_tick };
            }
            (News::State { id, state, sample, is_spawn: true, .. }, _) if is_newest => {
                let (until, cold_tick) = (Tick::NEVER, tick);
                let goes_on = |old: &Track<E>| old.state.kind() == state.kind() && old.samples[0].tick < tick;
                let mut track = match self.inherited.remove(&id).filter(goes_on) {
                    Some(mut old) => {
                        old.samples.retain(|sample| sample.tick < tick);
                        old.insert(sample, (tick, horizon), self.framing.as_ref());
                        Track { state, until, cold_tick, ..old }
                    }
                    None => Track {
                        id,
                        state,
                        samples: [Sample { tick, ..sample }].into(),
                        heard: tick,
                        since: tick,
                        until,
                        cold_tick,
                        correction: None,
                    },
                };
                track.advance(self.newest);
                self.departed.extend(
                    member.track.replace(track).map(|old| Track { until: old.until.min(tick), ..old }),
                );
                while self.departed.front().is_some_and(|old| old.until < horizon)
                    || self.departed.len() > MAX_MEMBERS
                {
                    self.departed.pop_front();
                }
            }
            _ => {}
        }
        member.tick = member.tick.max(tick);
    }

    /// Counts a part, and returns whether its snapshot is now whole.
    fn assemble(&mut self, header: &Header) -> bool {
        let place =
            self.assembling.iter().position(|assembly| assembly.tick == header.tick).unwrap_or_else(|| {
                let oldest = (0..ASSEMBLING).min_by_key(|&place| self.assembling[place].tick).unwrap_or(0);
                self.assembling[oldest] = Assembly { tick: header.tick, ..Assembly::default() };
                oldest
            });
        let assembly = &mut self.assembling[place];
        assembly.received = assembly.received.saturating_add(1);
        if header.last {
            assembly.parts = header.part.checked_add(1);
        }
        assembly.parts == Some(assembly.received)
    }
}
