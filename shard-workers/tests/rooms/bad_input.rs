//! What a room refuses and counts, while it plays on.

use tickmesh_duel::{Buttons, Duel};
use tickmesh_pmd::sim::SimPort;
use tickmesh_pmd::{Flow, Packet, Port, Received};
use tickmesh_rooms::{Entry, HORIZON, Saved, SyncSettings, Ticket, Upload, to_bytes};
use tickmesh_shard_workers::RoomSettings;
use tickmesh_sim::engine::hello_hash;
use tickmesh_sim::{Random, Tick};
use tickmesh_wire::{Connector, Delivery, Hello, Link, Rates, WIRE_VERSION};

use crate::rig::{Rig, SERVER, latency, strict};

const LEFT: Buttons = Buttons { walk: -1, jump: false, punch: false, block: false };
const RIGHT: Buttons = Buttons { walk: 1, ..LEFT };

/// A player in seat 1 whose packets the test writes.
struct Puppet {
    rig: Rig<Duel>,
    link: Link,
    port: SimPort,
}

fn transmit(port: &mut SimPort, rig: &mut Rig<Duel>, write: impl FnOnce(&mut [u8]) -> Option<usize>) {
    let mut packet = port.allocate().unwrap();
    if let Some(length) = write(packet.payload_mut()) {
        port.send(rig.clock.0, packet, length, &Flow::to(SERVER, 0));
    }
    rig.run_ms(50);
}

impl Puppet {
    fn new(quorum: u8) -> Self {
        let settings = RoomSettings { stall_limit_ms: 60_000, ..strict(SyncSettings::ROLLBACK) };
        let mut rig = Rig::<Duel>::new("default", settings, latency(1), 1);
        rig.connect(100, Ticket { quorum, ..Ticket::player(1, 2) });
        rig.run_ms(200);
        let (token, mut port) = rig.admission(101, Some(Ticket::player(1, 2)));
        let mut connector = Connector::new(token, rig.seed(), rig.clock.0);
        let shake = |_| {
            let (now, mut burst) = (rig.clock.0, Vec::new());
            transmit(&mut port, &mut rig, |out| connector.poll_transmit(now, out).map(|(_, length)| length));
            port.receive(rig.clock.0, &mut burst);
            burst.into_iter().find_map(|Received { mut packet, .. }| {
                connector.handle_datagram(rig.clock.0, SERVER, packet.payload_mut()).ok()?
            })
        };
        let (mut link, now) = ((0..20).find_map(shake).unwrap(), rig.clock.0);
        let hello = Hello {
            wire_version: WIRE_VERSION,
            schema_hash: hello_hash::<Duel>(true),
            rates: Rates::default(),
            interpolation_ms: 0,
            audit: false,
        };
        transmit(&mut port, &mut rig, |out| Some(link.write_hello(now, out, &hello)));
        Self { rig, link, port }
    }

    fn send(&mut self, body: impl FnOnce(&mut [u8]) -> usize) {
        let now = self.rig.clock.0;
        transmit(&mut self.port, &mut self.rig, |out| {
            Some(self.link.write_data(now, out, 100, |_, out| body(out)))
        });
    }

    fn give(&mut self, first: u64, inputs: &[Buttons]) {
        self.send(|out| {
            Upload { first_input: Tick(first), inputs: inputs.to_vec(), ..Upload::new() }.write(out)
        });
    }

    /// Gives inputs up to tick 100, and checks that the room gets there.
    fn assert_plays_on(&mut self, from: u64) {
        self.give(from, &vec![LEFT; 101 - from as usize]);
        self.rig.run_ms(2_000);
        self.rig.assert_in_step(0, 100);
        assert_eq!(self.rig.rooms[&1].inputs[1], [LEFT; 100]);
    }
}

#[test]
fn an_input_far_ahead_is_refused_and_counted() {
    let mut puppet = Puppet::new(2);
    puppet.give(HORIZON + 1, &[RIGHT]);
    puppet.give(1, &[LEFT]);
    for tick in [3, HORIZON + 2, 1 << 30] {
        puppet.give(tick, &[RIGHT]);
    }
    assert_eq!((puppet.rig.counters().input_too_far, puppet.rig.turns(1)), (4, 1));
    puppet.assert_plays_on(2);
}

#[test]
fn a_second_and_different_input_for_a_tick_is_refused_and_counted() {
    let mut puppet = Puppet::new(2);
    puppet.give(1, &[LEFT; 60]);
    puppet.give(1, &[LEFT; 60]);
    assert!(puppet.rig.counters().input_conflict == 0 && (2..60).contains(&puppet.rig.turns(1)));
    // One for a turn that has closed, and one for a turn that has not.
    puppet.give(1, &[RIGHT]);
    puppet.give(60, &[RIGHT, LEFT]);
    assert_eq!(puppet.rig.counters().input_conflict, 2);
    puppet.assert_plays_on(62);
}

#[test]
fn false_claims_and_noise_are_counted() {
    let mut puppet = Puppet::new(2);
    puppet.give(1, &[LEFT]);
    puppet.send(|out| Upload::<Buttons> { known: Tick(500), ..Upload::new() }.write(out));
    puppet.send(|out| {
        Upload::<Buttons> { first_hash: Tick(500), hashes: [7].into_iter().collect(), ..Upload::new() }
            .write(out)
    });
    for message in [to_bytes(&Saved { tick: Tick(1), state: vec![7; 9] }), vec![0xff; 3]] {
        puppet.link.send_message(Delivery::Reliable, &message).unwrap();
        puppet.send(|_| 0);
    }
    let mut random = Random::new(1);
    for length in 1..=50 {
        puppet.send(|out| out[..length].iter_mut().map(|byte| *byte = random.bits() as u8).count());
    }
    assert_eq!(puppet.rig.counters().bad_payload, 54);
    puppet.assert_plays_on(2);
}

#[test]
fn a_room_runs_little_faster_than_real_time_however_fast_its_inputs_come() {
    let mut puppet = Puppet::new(2);
    puppet.give(1, &[LEFT]);
    puppet.rig.peers[0].client.disconnect();
    for _ in 0..40 {
        puppet.give(puppet.rig.turns(1) + 1, &[LEFT; 100]);
    }
    assert!((120..=170).contains(&puppet.rig.turns(1)), "{}", puppet.rig.turns(1));
}

#[test]
fn a_newcomer_who_never_plays_holds_nobody_up_and_loses_the_seat() {
    let mut puppet = Puppet::new(1);
    (0..300).for_each(|_| puppet.send(|_| 0));
    puppet.rig.assert_in_step(0, 890);
    assert_eq!(puppet.rig.counters().kicks, 1);
}

#[test]
fn a_full_or_unknown_room_is_refused_and_counted() {
    let settings = RoomSettings { max_spectators: 1, ..strict(SyncSettings::ROLLBACK) };
    let mut rig = Rig::<Duel>::new("default", settings, latency(5), 1);
    let (ours, other) = (Ticket::player(1, 2), Ticket::player(2, 2));
    rig.fill(1, 2);
    rig.run_ms(300);
    rig.connect(9, Ticket { entry: Entry::Watch, ..ours });
    let refusals = [
        (Some(ours), "the room is full"),
        (Some(Ticket { entry: Entry::Watch, ..ours }), "no place for another spectator"),
        (Some(Ticket { entry: Entry::Watch, ..other }), "there is no such room"),
        (Some(Ticket { entry: Entry::Join, ..other }), "there is no such room"),
        (Some(Ticket { seats: 17, ..other }), "the token names none"),
        (None, "the token names none"),
    ];
    for (client_id, (ticket, words)) in (1..).zip(refusals) {
        rig.run_ms(200);
        let peer = rig.connect(client_id, ticket);
        rig.run_ms(200);
        rig.peers[peer].assert_ended(words);
    }
    let counters = rig.counters();
    assert_eq!((counters.room_full, counters.room_unknown, counters.rooms_opened), (2, 4, 1));
    (0..3).for_each(|peer| rig.assert_in_step(peer, 120));
}
