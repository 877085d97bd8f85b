//! What one worker measures while the profiler is on.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tickmesh_aoi::ByteProfile;
use tickmesh_sim::engine::{Callback, CallbackTimer, Payload, Shard};
use tickmesh_sim::schema::reflect::{Count, Type};
use tickmesh_sim::schema::{BitBuffer, BitReader};
use tickmesh_sim::{Data, Game, State};

use crate::{Totals, WorkerProfile};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub struct Profile<G: Game> {
    fields: ByteProfile<G::Entity>,
    /// The time that keeping those has taken.
    overhead: Duration,
    /// The bytes of data packets that are not a snapshot.
    pub framing: usize,
    /// The part of them that messages have been charged.
    queued: usize,
    /// By whether it is an event, and by variant.
    messages: BTreeMap<(bool, usize), usize>,
    /// The variants of a message, and of an event.
    variants: [Vec<String>; 2],
    before: Totals,
}

/// The names of a type's variants, or its own name if it is no enum.
fn variants<T: Data>() -> Vec<String> {
    match T::reflect() {
        Type::Enum { variants, .. } => variants.into_iter().map(|variant| variant.name).collect(),
        _ => vec![std::any::type_name::<T>().rsplit("::").next().unwrap_or_default().to_owned()],
    }
}

impl<G: Game> Profile<G> {
    /// Starts to measure on a worker that has counted `before` so far. Callbacks take real time in a simulation too.
    pub fn start(shard: &mut Shard<G>, before: Totals) -> Box<Self> {
        shard.set_timer(Some(Box::new(CallbackTimer::new::<G::Entity>(|| EPOCH.elapsed()))));
        let (fields, overhead, messages) = Default::default();
        let variants = [variants::<G::Message>(), variants::<G::Event>()];
        Box::new(Self { fields, overhead, framing: 0, queued: 0, messages, variants, before })
    }

    /// Runs `charge`, and keeps its time out of the engine's own.
    #[cold]
    pub fn charge_fields(&mut self, charge: impl FnOnce(&mut ByteProfile<G::Entity>)) {
        let began = Instant::now();
        charge(&mut self.fields);
        self.overhead += began.elapsed();
    }

    /// Charges the `bytes` that have been queued for all listeners of a message or an event.
    pub fn charge_message(&mut self, content: &Payload<G>, bytes: usize) {
        let (mut packed, is_event) = (BitBuffer::default(), matches!(content, Payload::Event(_)));
        match content {
            Payload::Reliable(message) | Payload::Unreliable(message) => message.pack(&mut packed),
            Payload::Event(event) => event.pack(&mut packed),
        }
        let tag = Count::tag(self.variants[usize::from(is_event)].len());
        let variant = tag.read(&mut BitReader::new(packed.bytes())).unwrap_or(0);
        *self.messages.entry((is_event, variant)).or_default() += bytes;
        self.queued += bytes;
    }

    /// Charges a message that changes fields with a tier.
    pub fn charge_private(&mut self, shard: &Shard<G>, message: &[u8]) {
        self.fields.charge_private(shard.store(), message);
        self.queued += message.len();
    }

    pub fn finish(self, shard: &mut Shard<G>, after: Totals) -> WorkerProfile {
        let mut bytes =
            Vec::from_iter(self.fields.rows().map(|(kind, field, bytes)| (kind, field.to_owned(), bytes)));
        for (&(is_event, variant), &queued) in &self.messages {
            let name = self.variants[usize::from(is_event)][variant].clone();
            bytes.push((if is_event { "(event)" } else { "(message)" }, name, queued as f64));
        }
        let framing = self.framing.saturating_sub(self.queued) as f64;
        bytes.push(("(connection)", "encryption, acks and resends".to_owned(), framing));

        let (timer, mut layouts) = (shard.set_timer(None).expect("the profile has set it"), Vec::new());
        G::Entity::layouts(&mut layouts);
        let kinds = layouts.iter().map(|layout| layout.name).chain(["(world)"]).enumerate();
        let time = kinds
            .flat_map(|(number, kind)| Callback::ALL.map(|(it, name)| (kind, name, timer.spent(number, it))));
        WorkerProfile {
            bytes,
            time: time.chain([("(engine)", "profiler", self.overhead)]).collect(),
            totals: [self.before, after],
        }
    }
}
