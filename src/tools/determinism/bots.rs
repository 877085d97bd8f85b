//! A command log made by the game's own bots, with no network between them and the world.

use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::{Action, Command, Genesis, Rewind, Rules, Shard, Slot};
use tickmesh_sim::{Data, EntityId, Game, Join, Random, Sight, State};

/// A bot without an avatar joins in one tick of this many.
const JOIN_TICKS: u32 = 10;
/// Keeps the bots' random numbers apart from the world's, which fork by tick.
const BOTS_LABEL: u64 = u64::MAX;

pub(super) struct Bots<G: Game> {
    rules: Rules<G>,
    bots: Vec<Bot<G>>,
    longest_rewind: u32,
    /// A bot leaves in one tick of this many, and likewise begins or ceases to be backlogged.
    stay_ticks: u32,
}

struct Bot<G: Game> {
    avatar: Option<EntityId>,
    memory: G::Bot,
    random: Random,
}

impl<G: Game> Bots<G> {
    /// Bots for a check of `ticks`, in which about four in ten of them leave.
    pub fn new(rules: Rules<G>, genesis: &Genesis, ticks: u64) -> Self {
        let random = Random::new(genesis.seed).fork(BOTS_LABEL);
        let bot = |number| Bot { avatar: None, memory: G::Bot::default(), random: random.fork(number) };
        Self {
            rules,
            bots: (0..genesis.setup.players.into()).map(bot).collect(),
            longest_rewind: genesis.max_rewind_ticks() * u32::from(Rewind::PER_TICK),
            stay_ticks: u32::try_from(ticks).unwrap_or(u32::MAX).saturating_mul(2),
        }
    }

    /// The commands of the tick that follows `world`.
    pub fn play(&mut self, world: &Cluster<G>) -> Vec<Command<G>> {
        let mut commands = Vec::new();
        for (client_id, bot) in (1..).zip(&mut self.bots) {
            // The game may have refused the join, or despawned the avatar.
            let found = bot.avatar.and_then(|id| {
                world.shards().find_map(|shard| Some((id, shard, shard.store().find_owned(id)?)))
            });
            let Some((entity, shard, slot)) = found else {
                commands.extend(bot.random.one_in(JOIN_TICKS).then(|| bot.join(client_id)));
                continue;
            };
            let mut command = |action| commands.push(Command { entity, action });
            if bot.random.one_in(self.stay_ticks) {
                command(Action::Leave);
                continue;
            }
            let record = shard.store().record(slot);
            if bot.random.one_in(if record.vitals.backlogged { JOIN_TICKS } else { self.stay_ticks }) {
                command(Action::Backlogged(!record.vitals.backlogged));
            }
            let others = if G::BOTS_SEE { in_view(&self.rules, shard, slot) } else { Vec::new() };
            let (random, mut messages) = (&mut bot.random, Vec::new());
            let mut sight =
                Sight { id: entity, me: &record.state, others: &others, random, messages: &mut messages };
            let input = as_sent(self.rules.game.bot(&mut bot.memory, &mut sight));
            command(Action::Input(input, Rewind(bot.random.below(self.longest_rewind + 1) as u16)));
            messages.into_iter().for_each(|message| command(Action::Message(as_sent(message))));
        }
        commands
    }
}

impl<G: Game> Bot<G> {
    fn join(&mut self, client_id: u64) -> Command<G> {
        let entity = EntityId(self.random.bits());
        (self.avatar, self.memory) = (Some(entity), G::Bot::default());
        Command { entity, action: Action::Join(Box::new(Join { client_id, user_data: [0; 256] })) }
    }
}

fn as_sent<T: Data>(mut value: T) -> T {
    value.conform();
    value
}

/// What the avatar in `slot` may see, in order of id. Its shard holds all of that, owned or as ghosts.
fn in_view<G: Game>(rules: &Rules<G>, shard: &Shard<G>, slot: Slot) -> Vec<(EntityId, G::Entity)> {
    let (store, me) = (shard.store(), &shard.store().record(slot).state);
    let mut slots: Vec<_> = store.globals().iter().map(|&(_, slot)| slot).collect();
    if let Some(position) = me.position() {
        store.visit(me.layer(), position, rules.geometry.view_radius, |slot, _| slots.push(slot));
    }
    let records = slots.into_iter().filter(|&other| other != slot).map(|other| store.record(other));
    let visible = records.filter(|record| rules.game.can_see(me, &record.state));
    let mut others: Vec<_> = visible.map(|record| (record.id, record.state.clone())).collect();
    others.sort_unstable_by_key(|&(id, _)| id);
    others
}
