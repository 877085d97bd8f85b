//! A game with an outbox, on a server that was not asked to referee.

use std::collections::BTreeSet;

use tickmesh_rooms::{Entry, SyncSettings, Ticket};
use tickmesh_sim::{Context, Data, EntityId, Fixed, Game, Geometry, Join, Joined, Setup, Sight, State, Vec3};

use crate::rig::{Rig, latency, strict};

const COINS: u32 = 100;

/// Each input sends a coin to another player. It goes back and forth, and ends with its owner.
struct Lending {
    hops: u8,
}

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Lender {
    #[field(position)]
    position: Vec3,
    coins: u32,
    client_id: u64,
}

/// A coin, and the hops that it has left.
#[derive(Clone, Debug, PartialEq, Data)]
struct Coin(u8);

#[derive(Clone, Debug, PartialEq, Data)]
struct Save {
    client_id: u64,
    coins: u32,
}

impl Game for Lending {
    const NAME: &'static str = "lending";
    const WORKLOADS: &'static [&'static str] = &["2", "20"];

    type Entity = Lender;
    type Input = bool;
    type Effect = Coin;
    type Message = ();
    type Event = ();
    type Outbox = Save;
    type Bot = ();

    fn new(setup: &Setup) -> Result<Self, String> {
        Ok(Self { hops: setup.workload.parse().unwrap() })
    }

    fn geometry(&self) -> Geometry {
        Geometry { side: Fixed::int(10), view_radius: Fixed::int(10), reach: Fixed::int(10) }
    }

    fn join(&self, join: &Join, _: &mut Context<Self>) -> Joined<Lender> {
        Joined::Player(Lender { position: Vec3::ZERO, coins: COINS, client_id: join.client_id })
    }

    fn leave(&self, me: &mut Lender, context: &mut Context<Self>) {
        context.persist(Save { client_id: me.client_id, coins: me.coins });
    }

    fn movement(&self, _: &mut Lender, _: &bool) {}

    fn step(&self, me: &mut Lender, context: &mut Context<Self>) {
        if let (Some(true), Some((other, _))) = (context.input(), context.nearby(Fixed::ONE).next()) {
            me.coins -= 1;
            context.effect(other, Coin(self.hops - 1));
        }
    }

    fn effect(&self, me: &mut Lender, source: EntityId, coin: &Coin, context: &mut Context<Self>) {
        match coin.0.checked_sub(1) {
            Some(left) => context.effect(source, Coin(left)),
            None => me.coins += 1,
        }
    }

    fn undelivered(&self, me: &mut Lender, _: EntityId, _: &Coin, _: &mut Context<Self>) {
        me.coins += 1;
    }

    fn bot(&self, _: &mut (), _: &mut Sight<Self>) -> bool {
        true
    }
}

/// Rooms of two, with coins in flight.
fn playing(hops: &str, rooms: u64) -> Rig<Lending> {
    let mut rig = Rig::<Lending>::new(hops, strict(SyncSettings::ROLLBACK), latency(5), 1);
    (1..=rooms).for_each(|room| rig.fill(room, 2));
    rig.run_ms(1_000);
    assert!(rig.rooms.values().all(|room| room.world.entities().all(|(_, lender)| lender.coins < COINS)));
    rig
}

fn saves(rig: &Rig<Lending>) -> Vec<(u64, u32)> {
    let mut saves: Vec<_> = rig.outbox.iter().map(|(_, save)| (save.client_id, save.coins)).collect();
    saves.sort_unstable();
    saves
}

#[test]
fn players_who_leave_with_goods_in_flight_are_saved_with_all_of_them() {
    for hops in Lending::WORKLOADS {
        let mut rig = playing(hops, 1);
        rig.peers.iter_mut().for_each(|peer| peer.client.disconnect());
        rig.run_ms(100);
        assert_eq!((saves(&rig), rig.counters().rooms_closed), (vec![(100, COINS), (101, COINS)], 1));
    }
}

#[test]
fn a_server_that_stops_saves_every_room_and_no_two_saves_share_a_source() {
    let mut rig = playing("20", 12);
    rig.stop();
    rig.run_ms(100);
    let expected = (1..=12).flat_map(|room| [(100 * room, COINS), (100 * room + 1, COINS)]);
    assert_eq!(saves(&rig), expected.collect::<Vec<_>>());
    assert_eq!(rig.outbox.iter().map(|(source, _)| source).collect::<BTreeSet<_>>().len(), 24);
}

#[test]
fn a_player_who_returns_at_once_joins_after_the_last_avatar_is_saved() {
    let mut rig = playing("20", 1);
    rig.peers[0].hold = Some(false);
    rig.run_ms(500);
    rig.peers[1].client.disconnect();
    let again = rig.connect(101, Ticket { entry: Entry::Join, ..Ticket::player(1, 2) });
    rig.run_ms(2_000);
    assert_eq!((saves(&rig), rig.rooms[&1].world.population()), (vec![(101, COINS)], 2));
    [0, again].into_iter().for_each(|peer| rig.assert_in_step(peer, 60));
}
