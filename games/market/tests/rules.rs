//! The market's rules, on a sharded world without a network.

mod books;

use tickmesh_market::{Effect, Entity, Good, Input, Market, Node, Offer, Saved, Trader};
use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::{Action, Command, Envelope, Genesis, Rewind, Rules, Shard};
use tickmesh_sim::{Angle, EntityId, Game, Holds, Join, Random, Setup, Sight, State, Tick};

const WOOD: Good = Good(0);
const STONE: Good = Good(1);
const ANN: EntityId = EntityId(1);
const BOB: EntityId = EntityId(2);

struct World {
    rules: Rules<Market>,
    cluster: Cluster<Market>,
}

impl World {
    /// Players with ids from 1, each with its user data.
    fn new(seed: u64, workers: usize, players: &[&str]) -> Self {
        let setup = Setup::new("default", players.len() as u32, 60);
        let genesis = Genesis { setup, seed, key: None, tick: Tick(0), max_rewind_ms: 0 };
        let rules = genesis.rules().unwrap();
        let mut world = Self { cluster: Cluster::new(&rules, &genesis, workers), rules };
        world.step((1..).zip(players).map(|(client_id, text)| {
            let mut user_data = [0; 256];
            user_data[..text.len()].copy_from_slice(text.as_bytes());
            (EntityId(client_id), Action::Join(Box::new(Join { client_id, user_data })))
        }));
        world
    }

    /// Ann with 5 wood, next to Bob with 3 stone.
    fn meeting(bob_buys: Option<Good>) -> Self {
        let mut world = Self::new(1, 7, &["5 0", "0 3"]);
        world.walk(&[ANN], world.trader(BOB).position);
        world.step([(BOB, Action::Input(Input { buying: bob_buys, ..Input::default() }, Rewind::NONE))]);
        world
    }

    fn step(&mut self, actions: impl IntoIterator<Item = (EntityId, Action<Market>)>) {
        self.cluster.step(actions.into_iter().map(|(entity, action)| Command { entity, action })).unwrap();
    }

    fn wait(&mut self, ticks: u32) {
        (0..ticks).for_each(|_| self.step([]));
    }

    fn walk(&mut self, walkers: &[EntityId], goal: tickmesh_sim::Vec3) {
        for _ in 0..600 {
            let toward = |&id| {
                let offset = goal - self.trader(id).position;
                (id, input(Some(Angle::toward(offset.x, offset.y)), false))
            };
            self.step(walkers.iter().map(toward).collect::<Vec<_>>());
        }
    }

    fn all<K: Clone>(&self) -> Vec<(EntityId, K)>
    where
        Entity: Holds<K>,
    {
        let of_kind = |record: &tickmesh_sim::engine::Record<Entity>| {
            Some((record.id, Holds::<K>::get(&record.state)?.clone()))
        };
        self.cluster.entities().into_iter().filter_map(of_kind).collect()
    }

    fn trader(&self, id: EntityId) -> Trader {
        self.all().into_iter().find(|(found, _)| *found == id).unwrap().1
    }

    fn bags(&self) -> Vec<[u64; 2]> {
        self.all::<Trader>().iter().map(|(_, trader)| trader.bag).collect()
    }

    fn effects(&self) -> impl Iterator<Item = &Envelope<Effect>> {
        self.cluster.shards().flat_map(Shard::pending_effects)
    }

    fn in_flight(&self) -> Vec<Effect> {
        self.effects().map(|envelope| envelope.effect.clone()).collect()
    }
}

fn input(walk: Option<Angle>, gather: bool) -> Action<Market> {
    Action::Input(Input { walk, gather, buying: None }, Rewind::NONE)
}

fn offer_wood(count: u8) -> (EntityId, Action<Market>) {
    (ANN, Action::Message(Offer(BOB, WOOD, count)))
}

#[test]
fn an_accepted_offer_passes_through_escrow() {
    let mut world = World::meeting(Some(WOOD));
    world.step([offer_wood(2)]);
    assert_eq!((world.bags(), world.in_flight()), (vec![[3, 0], [0, 3]], vec![Effect::Offer(WOOD, 2)]));
    world.wait(2);
    assert_eq!((world.bags(), world.in_flight()), (vec![[3, 2], [2, 1]], vec![]));
}

#[test]
fn an_offer_that_is_unwanted_unaffordable_empty_or_a_lie_changes_nothing() {
    let wood = Some(WOOD);
    for (bob_buys, count) in [(None, 1), (Some(STONE), 1), (wood, 4), (wood, 0), (wood, 6)] {
        let mut world = World::meeting(bob_buys);
        world.step([offer_wood(count)]);
        world.wait(2);
        assert_eq!(world.bags(), [[5, 0], [0, 3]], "{bob_buys:?} {count}");
    }
}

#[test]
fn an_offer_to_a_leaving_player_comes_back() {
    let mut world = World::meeting(Some(WOOD));
    world.step([offer_wood(2), (BOB, Action::Leave)]);
    assert_eq!(world.cluster.outbox(), [(BOB, Saved(2, [0, 3]))]);
    assert_eq!(world.bags(), [[3, 0]]);
    world.wait(1);
    assert_eq!(world.in_flight(), [Effect::Offer(WOOD, 2)]);
    world.wait(1);
    assert_eq!(world.bags(), [[5, 0]]);
}

#[test]
fn leaving_in_the_middle_of_a_trade_duplicates_nothing() {
    let mut world = World::meeting(Some(WOOD));
    world.step([offer_wood(2), (ANN, Action::Leave)]);
    assert_eq!(world.cluster.outbox()[0].1, Saved(1, [3, 0]));
    world.wait(3);
    assert_eq!(world.bags(), [[2, 3]]);
}

#[test]
fn join_data_restores_a_bag_of_any_size() {
    let world = World::new(1, 2, &["3 4", "", "3", "70000 1", "-1 2", "wood stone"]);
    assert_eq!(world.bags(), [[3, 4], [0, 0], [0, 0], [70_000, 1], [0, 2], [0, 0]]);
}

#[test]
fn a_node_grants_one_claim_then_sleeps_until_it_has_regrown() {
    let mut world = World::new(1, 7, &["", ""]);
    let node = |world: &World| world.all::<Node>()[0].clone();
    world.walk(&[ANN, BOB], node(&world).1.position);
    world.step([(ANN, input(None, true)), (BOB, input(None, true))]);
    world.wait(2);
    assert_eq!(world.bags().concat().iter().sum::<u64>(), 1);
    let wakes = world.cluster.entities().iter().find(|it| it.id == node(&world).0).unwrap().vitals.wake;
    assert_eq!(wakes, world.cluster.tick() + 299);
    world.wait(298);
    assert!(!node(&world).1.ripe);
    world.wait(1);
    assert!(node(&world).1.ripe);
}

#[test]
fn a_grant_to_a_leaving_player_goes_back_to_the_node() {
    let mut world = World::new(1, 7, &[""]);
    world.walk(&[ANN], world.all::<Node>()[0].1.position);
    world.step([(ANN, input(None, true)), (ANN, Action::Leave)]);
    world.wait(1);
    assert!(!world.all::<Node>()[0].1.ripe);
    world.wait(2);
    assert!(world.all::<Node>()[0].1.ripe);
}

#[test]
fn bots_gather_and_trade_and_every_item_is_accounted_for_at_every_tick() {
    let (mut world, mut random) = (World::new(3, 7, &[""; 40]), Random::new(3));
    let mut books = books::Books::default();
    for _ in 0..1_200 {
        let all: Vec<_> = world.cluster.entities().iter().map(|it| (it.id, it.state.clone())).collect();
        let mut actions = Vec::new();
        for (id, me) in all.iter().filter(|(_, entity)| matches!(entity, Entity::Trader(_))) {
            let in_view = |at| me.position().unwrap().is_within(world.rules.geometry.view_radius, at);
            let mut others = all.clone();
            others.retain(|(other, entity)| other != id && entity.position().is_none_or(in_view));
            let mut messages = Vec::new();
            let mut sight =
                Sight { id: *id, me, others: &others, random: &mut random, messages: &mut messages };
            actions.push((*id, Action::Input(world.rules.game.bot(&mut (), &mut sight), Rewind::NONE)));
            actions.extend(messages.into_iter().map(|order| (*id, Action::Message(order))));
        }
        world.step(actions);
        books.check(world.cluster.entities(), world.effects());
    }
    assert!(world.bags().concat().iter().sum::<u64>() > 100, "{:?}", world.bags());
    assert!(books.trades > 50, "{} trades", books.trades);
    assert!(world.cluster.counters().handoffs > 20);
    assert!(world.cluster.shards().all(|shard| shard.counters().values_clamped == 0));
}
