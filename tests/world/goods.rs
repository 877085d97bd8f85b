//! Goods are neither lost nor doubled, whatever fails. `TICKMESH_SEEDS=FIRST..END` runs other seeds.
//!
//! Each account joins once with 100 wood and 100 stone, and nobody gathers. Trades are one for one, so each trader must
//! leave with 200 goods, and there must be as much wood as stone in all the saves.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use tickmesh::client::{Config, ConnectToken, Delivery, Ended, Status};
use tickmesh::network::Conditions;
use tickmesh::{DatabaseFaults, Fault, MeshSimulation, Settings, Simulation};
use tickmesh_market::{Entity, Good, Input, Market, Offer, Saved};
use tickmesh_sim::{EntityId, OutboxId, Random};

use crate::rig::{Rig, genesis, link, ms, simulation};

const BAG: &str = "100 100";
const TRADERS: usize = 6;
const STEP_MS: u64 = 25;
const STORM_STEPS: u32 = 200;

/// Fails unless the `saves` hold exactly what their accounts came with.
#[track_caller]
fn assert_goods_are_conserved(saves: &[(OutboxId, Saved)]) {
    let (mut funded, mut wood) = (BTreeSet::new(), 0);
    for (_, Saved(client_id, bag)) in saves.iter().filter(|(_, Saved(_, bag))| *bag != [0, 0]) {
        assert_eq!(bag[0] + bag[1], 200, "client {client_id} left with {bag:?}");
        assert!(funded.insert(client_id), "the goods of client {client_id} were saved twice");
        wood += bag[0];
    }
    assert_eq!(wood, 100 * funded.len() as u64, "the wood in {saves:?}");
}

struct Storm {
    mesh: MeshSimulation<Market>,
    random: Random,
    nodes: u32,
    /// The players who have not been told to leave, and how many there have been.
    present: Vec<usize>,
    players: usize,
    /// By client id, the token with the account's goods.
    tokens: Vec<ConnectToken>,
}

impl Storm {
    fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        let (nodes, workers) = (1 + random.below(4), 1 + random.below(3) as usize);
        // In a world of 22 m, everyone is within reach of a border and of most others.
        let mut genesis = genesis("default", 1, seed);
        genesis.setup.tick_hz = [20, 30, 60][random.below(3) as usize];
        let rules = genesis.rules::<Market>().unwrap();
        let settings =
            Settings { max_clients: 64, rejoin_grace: Some(ms(3_000)), ..Settings::new(&genesis, &rules) };
        let mut mesh = MeshSimulation::new(&rules, &settings, workers, ms(2_000));
        mesh.set_step(ms(8));
        (0..nodes).for_each(|_| _ = mesh.add_node());
        let mut loss = || f64::from(random.below(4)) * 0.03;
        mesh.network().set_conditions(Conditions { jitter: ms(10), ..link(15, loss()) });
        mesh.set_node_links(Conditions { jitter: ms(8), ..link(1, loss()) });
        let latency = ms([0, 20, 200][random.below(3) as usize]);
        mesh.set_database(DatabaseFaults { failure: f64::from(random.below(3)) * 0.2, latency });
        let mut storm = Self { mesh, random, nodes, present: Vec::new(), players: 0, tokens: Vec::new() };
        storm.until("the mesh forms", |mesh| mesh.is_settled());
        (0..TRADERS).for_each(|_| storm.open_account());
        storm.run_for(ms(1_500));
        storm
    }

    #[track_caller]
    fn run_for(&mut self, duration: Duration) {
        self.mesh.run_for(duration);
        assert_eq!(self.mesh.first_failure(), None);
    }

    #[track_caller]
    fn until(&mut self, what: &str, mut is_done: impl FnMut(&mut MeshSimulation<Market>) -> bool) {
        let end = self.mesh.now() + ms(200_000);
        while !is_done(&mut self.mesh) {
            assert!(self.mesh.now() < end, "never: {what}");
            self.run_for(ms(100));
        }
    }

    fn node(&mut self) -> usize {
        self.random.below(self.nodes) as usize
    }

    fn connect(&mut self, token: ConnectToken) {
        self.present.push(self.mesh.connect_with(token, Config::default()));
        self.players += 1;
    }

    fn open_account(&mut self) {
        let node = self.node();
        self.tokens.push(self.mesh.token(node, self.tokens.len() as u64, BAG.as_bytes()));
        self.connect(self.tokens[self.tokens.len() - 1].clone());
    }

    fn act(&mut self) {
        for player in self.present.clone() {
            let good = Good(self.random.below(2) as u8);
            if self.random.one_in(20) {
                let input = Input { walk: Some(self.random.angle()), gather: false, buying: Some(good) };
                self.mesh.player(player).hold(input);
            }
            let other = self.present[self.random.below(self.present.len() as u32) as usize];
            if let Some(to) = self.mesh.player(other).client.avatar_id().filter(|_| self.random.one_in(3)) {
                let offer = Offer(to, good, 1 + self.random.below(9) as u8);
                _ = self.mesh.player(player).client.send(Delivery::Reliable, offer);
            }
        }
        let (account, node) = (self.random.below(self.tokens.len() as u32), self.node());
        match self.random.below(60) {
            0..=2 => {
                let player = self.present.swap_remove(self.random.below(self.present.len() as u32) as usize);
                self.mesh.player(player).client.disconnect();
                self.open_account();
            }
            // A cheat, who sends a token that may have been spent.
            3 | 4 => self.connect(self.tokens[account as usize].clone()),
            // The same account again, with nothing, and perhaps on two nodes at once.
            5 => {
                for node in [node, self.node()] {
                    let token = self.mesh.token(node, account.into(), b"");
                    self.connect(token);
                }
            }
            _ => {}
        }
    }

    fn fault(&mut self) -> Fault {
        let (one, other, duration) = (self.node(), self.node(), ms(self.random.below(3_500).into()));
        match self.random.below(12) {
            0..=4 => Fault::Crash(one, duration),
            5 | 6 => Fault::Sever(one, other, duration),
            7 => Fault::FailWrites(one, duration),
            8 => Fault::Isolate(one, duration),
            9 => Fault::Pause(one, duration),
            // A drain needs a node that stays.
            10 if one > 0 => Fault::Drain(one, duration / 4),
            _ => Fault::Outage(duration),
        }
    }

    fn play(&mut self) {
        for _ in 0..STORM_STEPS {
            if self.random.one_in(STORM_STEPS / 3) {
                let fault = self.fault();
                println!("{:?}: {fault:?}", self.mesh.now());
                self.mesh.inflict(fault);
            }
            self.act();
            self.run_for(ms(STEP_MS));
        }
    }

    /// Has everyone leave. An avatar that waits for its player is claimed first, which saves waiting out its grace.
    fn empty(&mut self) {
        (0..self.players).for_each(|player| self.mesh.player(player).client.disconnect());
        self.until("the mesh is whole", |mesh| mesh.is_settled());
        self.run_for(ms(500));
        let stored: BTreeSet<_> = self.mesh.stored_items().iter().map(|(_, saved)| saved.0).collect();
        for account in (0..self.tokens.len() as u64).filter(|account| !stored.contains(account)) {
            let token = self.mesh.token(0, account, b"");
            self.connect(token);
        }
        self.run_for(ms(1_000));
        (0..self.players).for_each(|player| self.mesh.player(player).client.disconnect());
        let mut quiet_since = self.mesh.now();
        self.until("every saved avatar leaves, and is stored", |mesh| {
            let stored: BTreeSet<_> = mesh.stored_items().iter().map(|(id, _)| id.source()).collect();
            let is_quiet = mesh.saved_avatars().all(|avatar| stored.contains(&avatar))
                && !mesh.entities().any(|(_, record)| matches!(record.state, Entity::Trader(_)));
            quiet_since = if is_quiet { quiet_since } else { mesh.now() };
            mesh.now() > quiet_since + ms(500)
        });
    }
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("TICKMESH_SEEDS") else { return 0..24 };
    let (first, end) = range.split_once("..").expect("TICKMESH_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn goods_are_conserved_through_crashes_partitions_churn_and_failing_saves_and_writes() {
    let mut traded = 0;
    for seed in seeds() {
        println!("TICKMESH_SEEDS={seed}..{}", seed + 1);
        let mut storm = Storm::new(seed);
        storm.play();
        storm.empty();
        let saves = storm.mesh.stored_items();
        assert_goods_are_conserved(&saves);
        let mut leaves = BTreeMap::<EntityId, u32>::new();
        saves.iter().for_each(|(id, _)| *leaves.entry(id.source()).or_default() += 1);
        assert!(leaves.values().all(|&count| count == 1), "an avatar left twice: {saves:?}");
        traded += saves.iter().filter(|(_, Saved(_, bag))| bag[0] != bag[1]).count();
    }
    assert!(traded >= seeds().count(), "{traded} traders have traded");
}

/// A world of `traders` who have been making offers to each other in every tick.
fn busy_market(workers: usize, traders: usize) -> Simulation<Market> {
    let mut world =
        simulation::<Market>(&genesis("default", 1, 1), workers, |settings| settings.max_clients = 64);
    for player in 0..traders {
        world.enter(player as u64, BAG);
        world.player(player).hold(Input { buying: Some(Good(player as u8 % 2)), ..Input::default() });
    }
    for round in 0..30 {
        for player in 0..traders {
            let to = world.id((player + 1 + round % (traders - 1)) % traders);
            world.send(player, Offer(to, Good(round as u8 % 2), 3));
        }
        world.run_ticks(1);
    }
    world
}

#[test]
fn offers_in_escrow_are_settled_before_players_leave_or_the_server_stops() {
    for (workers, server_stops) in [(1, false), (1, true), (4, false), (4, true)] {
        let mut world = busy_market(workers, 6);
        assert!(world.pending_effects().count() > 0);
        if server_stops {
            world.stop_server();
        } else {
            (0..6).for_each(|player| world.player(player).client.disconnect());
        }
        world.run_for(ms(1_500));
        assert_eq!(world.stored_items().len(), 6);
        assert_goods_are_conserved(&world.stored_items());
    }
}

#[test]
fn a_join_waits_until_that_accounts_save_is_stored_and_no_other_join_does() {
    for delay_ms in 0..40 {
        let mut world = busy_market(3, 2);
        let first = world.id(0);
        world.set_database(DatabaseFaults { failure: 0.0, latency: ms(60_000_000) });
        world.player(0).client.disconnect();
        world.run_for(ms(delay_ms * 3));
        let again = world.connect(0, b"", Config::default());
        world.enter(7, "");
        world.run_for(ms(if delay_ms == 0 { 12_000 } else { 300 }));
        // A token that comes before the goodbye takes the avatar over, which needs no save.
        let client = &world.player(again).client;
        assert!(client.status() == Status::Connecting || client.avatar_id() == Some(first), "{delay_ms}");
    }
    let mut world = busy_market(3, 2);
    world.set_database(DatabaseFaults { failure: 1.0, latency: ms(0) });
    world.player(0).client.disconnect();
    world.run_for(ms(50));
    let again = world.connect(0, b"", Config::default());
    world.run_for(ms(1_000));
    assert_eq!(world.player(again).client.status(), Status::Connecting);
    world.set_database(DatabaseFaults::default());
    world.until(ms(3_000), "the account joins", |world| {
        world.player(again).client.status() == Status::Playing
    });
    assert_eq!(world.stored_items().len(), 1);
}

#[test]
fn a_crash_between_a_leave_and_its_write_saves_the_goods_once() {
    for seed in 0..8 {
        let mut storm = Storm::new(seed);
        let avatar = storm.mesh.player(0).client.avatar_id().unwrap();
        storm.mesh.set_database(DatabaseFaults::default());
        storm.mesh.player(0).client.disconnect();
        let has_left = (0..10_000).any(|_| {
            storm.run_for(ms(1));
            storm.mesh.entity(avatar).is_none()
        });
        assert!(has_left, "seed {seed}");
        let nodes = 0..storm.nodes as usize;
        nodes.clone().for_each(|node| storm.mesh.inflict(Fault::FailWrites(node, ms(500))));
        storm.run_for(ms(400));
        nodes.for_each(|node| storm.mesh.inflict(Fault::Crash(node, ms(200))));
        storm.until("the avatar is restored", |mesh| mesh.entity(avatar).is_some());
        storm.until("it leaves again", |mesh| mesh.entity(avatar).is_none());
        storm.until("its save", |mesh| !mesh.stored_items().is_empty());
        storm.run_for(ms(2_000));
        assert_goods_are_conserved(&storm.mesh.stored_items());
    }
}

#[test]
fn a_token_is_spent_on_every_node_and_through_a_crash() {
    let (mut storm, seed) = (0..).map(|seed| (Storm::new(seed), seed)).find(|(it, _)| it.nodes == 3).unwrap();
    storm.mesh.network().set_conditions(link(5, 0.0));
    storm.mesh.player(0).client.disconnect();
    storm.until("the save", |mesh| !mesh.stored_items().is_empty());
    for crashes in [false, true] {
        if crashes {
            (0..3).for_each(|node| storm.mesh.inflict(Fault::Crash(node, ms(100))));
            storm.run_for(ms(200));
            storm.until("the mesh is back", |mesh| mesh.is_settled());
        }
        let cheat = storm.mesh.connect_with(storm.tokens[0].clone(), Config::default());
        storm.until("the cheat is turned away", |mesh| {
            let status = mesh.player(cheat).client.status();
            assert_ne!(status, Status::Playing, "seed {seed}");
            matches!(status, Status::Ended(_))
        });
        let status = storm.mesh.player(cheat).client.status();
        assert!(
            matches!(&status, Status::Ended(Ended::Farewell { text, .. }) if text.contains("used before")),
            "{status:?}"
        );
    }
}

#[test]
fn a_join_that_the_game_refuses_spends_its_token() {
    let mut storm = (0..).map(Storm::new).find(|it| it.nodes == 2).unwrap();
    storm.mesh.network().set_conditions(link(5, 0.0));
    let token = storm.mesh.token(0, 99, b"reconnect");
    for words in ["log in again", "used before"] {
        let player = storm.mesh.connect_with(token.clone(), Config::default());
        storm.until("the refusal", |mesh| mesh.player(player).client.status() != Status::Connecting);
        let status = storm.mesh.player(player).client.status();
        assert!(
            matches!(&status, Status::Ended(Ended::Farewell { text, .. }) if text.contains(words)),
            "{status:?}"
        );
    }
}

#[test]
fn a_token_for_a_reconnect_gets_the_avatar_or_is_refused_and_never_saves_an_empty_bag() {
    for has_left in [false, true] {
        let mut world = busy_market(1, 2);
        if has_left {
            world.player(0).client.disconnect();
            world.run_for(ms(50));
        }
        let again = world.connect(0, b"reconnect", Config::default());
        world.run_for(ms(1_000));
        assert_eq!(world.player(again).client.status() == Status::Playing, !has_left);
        world.stop_server();
        world.run_for(ms(1_500));
        assert_eq!(world.stored_items().len(), 2);
        assert_goods_are_conserved(&world.stored_items());
    }
}
