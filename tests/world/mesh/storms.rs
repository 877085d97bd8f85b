//! Many seeds of loss, partitions and crashes. `TICKMESH_SEED` runs one alone.

use std::collections::BTreeMap;
use std::ops::Range;

use tickmesh::Fault;
use tickmesh::network::Conditions;
use tickmesh_sim::{EntityId, Fixed, Random, State, Vec3};

use super::{Mesh, assert_clients_agree, body, heard, is_playing, join, send, unsettled, until};
use crate::probe::{Effect, Input, Message, SIDE, To, Token};
use crate::rig::{link, ms};

const PLAYERS: usize = 4;
const LEASE_MS: u64 = 2_000;
const STORM_MS: u64 = 4_000;
const ACT_MS: u64 = 50;

/// What the players have had the game do.
#[derive(Default)]
struct Expected {
    wounds: BTreeMap<EntityId, u32>,
    undelivered: BTreeMap<EntityId, u32>,
    said: Vec<u32>,
}

struct Storm {
    mesh: Mesh,
    random: Random,
    nodes: usize,
    players: Vec<(usize, EntityId)>,
    tokens: Vec<EntityId>,
    expected: Expected,
}

impl Storm {
    fn gather(seed: u64) -> Self {
        let mut random = Random::new(seed);
        let (nodes, workers) = (2 + random.below(3) as usize, 1 + random.below(3) as usize);
        let mut mesh = unsettled(nodes, workers, seed, ms(LEASE_MS), |_| {});
        mesh.set_step(ms(8));
        let mut loss = || f64::from(random.below(4)) * 0.03;
        mesh.network().set_conditions(Conditions { jitter: ms(10), ..link(20, loss()) });
        mesh.set_node_links(Conditions { jitter: ms(8), duplication: 0.02, ..link(1, loss()) });
        until(&mut mesh, 3_000, "the mesh forms", |mesh| mesh.is_settled());
        let joined = |id| join(&mut mesh, random.below(nodes as u32) as usize, id, "");
        let players = (1..=PLAYERS as u64).map(joined).collect();
        let mut storm =
            Self { mesh, random, nodes, players, tokens: Vec::new(), expected: Expected::default() };
        for count in 0..24 {
            let stride = storm.random.angle().direction() * Fixed::ratio(1, 3);
            let token = Token { position: storm.near_the_middle(), stride, ..Token::default() };
            send(&mut storm.mesh, 0, Message::Spawn(token.into()));
            storm.tokens.push(storm.players[0].1.child(count));
        }
        // Long enough for all that to be on the disks, and for the failover tokens to have come.
        storm.mesh.run_for(ms(1_200));
        storm
    }

    /// Where the ranges meet.
    fn near_the_middle(&mut self) -> Vec3 {
        let mut axis = || SIDE / 2 - 25 + self.random.below(50) as i32;
        Vec3::int(axis(), axis(), 0)
    }

    fn act(&mut self) {
        let [(player, id), (_, other)] =
            [(); 2].map(|()| self.players[self.random.below(PLAYERS as u32) as usize]);
        let message = match self.random.below(12) {
            0 => Message::Teleport(self.near_the_middle()),
            1 => {
                Message::Teleport(Vec3::int(self.random.below(500) as i32, self.random.below(500) as i32, 0))
            }
            2 | 3 => {
                let input = Input { heading: self.random.angle(), speed: 30, shoot: false };
                return self.mesh.player(player).hold(input);
            }
            4 => {
                *self.expected.undelivered.entry(id).or_default() += 1;
                Message::Change(EntityId(404), Effect::Wound)
            }
            5..=8 => {
                *self.expected.wounds.entry(other).or_default() += 1;
                Message::Change(other, Effect::Wound)
            }
            _ => {
                self.expected.said.push(self.expected.said.len() as u32);
                Message::Say(To::All, self.expected.said.len() as u32 - 1)
            }
        };
        send(&mut self.mesh, player, message);
    }

    /// A fault after which the nodes go on, or with `may_kill` any.
    fn fault(&mut self, may_kill: bool) -> Fault {
        let [one, other] = [(); 2].map(|()| self.random.below(self.nodes as u32) as usize);
        let (short, long) = (ms(self.random.below(1_000).into()), ms(self.random.below(3_500).into()));
        match self.random.below(if may_kill { 10 } else { 4 }) {
            0..=2 => Fault::Sever(one, other, long),
            3 => Fault::Outage(short / 2),
            4..=6 => Fault::Crash(one, long),
            7 => Fault::Isolate(one, long),
            8 => Fault::Pause(one, long),
            _ => Fault::Outage(long),
        }
    }

    fn rage(&mut self, may_kill: bool) {
        let faults = 1 + self.random.below(3);
        let mut times: Vec<_> = (0..faults).map(|_| self.random.below((STORM_MS / ACT_MS) as u32)).collect();
        let drain = self.random.below(3 * (STORM_MS / ACT_MS) as u32);
        for step in 0..(STORM_MS / ACT_MS) as u32 {
            while let Some(place) = times.iter().position(|&time| time == step) {
                times.remove(place);
                let fault = self.fault(may_kill);
                println!("{:?}: {fault:?}", self.mesh.now());
                self.mesh.inflict(fault);
            }
            if step == drain {
                println!("{:?}: node 0 drains", self.mesh.now());
                self.mesh.inflict(Fault::Drain(0, ms(300)));
            }
            self.act();
            self.mesh.run_for(ms(ACT_MS));
        }
        self.players.iter().for_each(|&(player, _)| self.mesh.player(player).hold(Input::default()));
    }

    /// Waits until every entity is on a node again, and every player has theirs.
    fn calm(&mut self) {
        let (players, entities) = (&self.players, self.players.len() + self.tokens.len());
        let mut calm_since = self.mesh.now();
        until(&mut self.mesh, 60_000, "the calm", |mesh| {
            // A client that waits at a border for an avatar whose node has died gets no snapshots, for up to 10 s.
            let is_served = |&(player, id): &(usize, EntityId)| {
                let at = mesh.entity(id).map(|(_, state)| state.position());
                is_playing(mesh, player) && mesh.player(player).client.predicted().map(State::position) == at
            };
            let is_calm = players.iter().all(is_served) && mesh.is_settled();
            calm_since = if is_calm { calm_since } else { mesh.now() };
            mesh.now() > calm_since + ms(LEASE_MS + 300) && mesh.entities().count() >= entities
        });
        let mut ids: Vec<_> = self.mesh.entities().map(|(_, record)| record.id).collect();
        let mut expected: Vec<_> =
            self.tokens.iter().copied().chain(players.iter().map(|&(_, id)| id)).collect();
        ids.sort();
        expected.sort();
        assert_eq!(ids, expected);
        assert_clients_agree(&self.mesh);
        for &(player, id) in players {
            let (at, client) = (body(&self.mesh, id).position, &self.mesh.player(player).client);
            assert_eq!((client.avatar_id(), client.predicted().unwrap().position()), (Some(id), Some(at)));
        }
    }
}

fn for_seeds(seeds: Range<u64>, test: impl Fn(&mut Storm)) {
    let only = std::env::var("TICKMESH_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    for seed in seeds.filter(|&seed| only.is_none_or(|only| seed == only)) {
        println!("TICKMESH_SEED={seed}");
        test(&mut Storm::gather(seed));
    }
}

#[test]
fn without_a_crash_nothing_is_lost_and_each_effect_and_message_lands_once() {
    for_seeds(0..100, |storm| {
        storm.rage(false);
        storm.calm();
        let Storm { mesh, players, expected, .. } = storm;
        for &(player, id) in &*players {
            let counted =
                [&expected.wounds, &expected.undelivered].map(|counts| counts.get(&id).copied().unwrap_or(0));
            assert_eq!([body(mesh, id).wounds, body(mesh, id).undelivered], counted);
            let mut numbers = heard(mesh, player);
            numbers.sort_unstable();
            assert_eq!((numbers, mesh.player(player).client.stats().returns), (expected.said.clone(), 0));
        }
        assert!(mesh.totals().counters.node_handoffs > 0);
    });
}

#[test]
fn with_crashes_no_entity_ever_has_two_owners_and_all_come_back() {
    for_seeds(100..200, |storm| {
        storm.rage(true);
        storm.calm();
    });
}
