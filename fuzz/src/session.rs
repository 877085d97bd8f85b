//! Payloads from a peer that has the session's keys, in both directions.
//!
//! A record is a packet's body. Its lead byte has the steps of time before it in the low four bits, the sequences
//! that it skips in the next two, and its type in the rest.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_client::Status;
use tickmesh_pmd::sim::SimPort;
use tickmesh_shard_workers::{Report, Settings};
use tickmesh_sim::Game;

use crate::eavesdropper::{Eavesdropper, Way};
use crate::host::{self, Host, STEP};
use crate::party::Party;
use crate::tape;

/// Payload, keep-alive, disconnect and rebind challenge.
const KINDS: [u8; 4] = [5, 4, 6, 8];
const LONGEST_BODY: usize = 1_200;
const LONGEST_RUN: Duration = Duration::from_secs(2);
const LAST_STEPS: usize = 8;
/// The steps that each seed lasts.
const SEED_STEPS: [usize; 3] = [16, 32, 64];
const SUBJECT: u64 = 2;

/// A node with two clients that have just been admitted: a bystander, and the subject.
pub struct Scene<G: Game, C> {
    host: Host<G>,
    bystander: (C, SimPort),
    subject: (C, SimPort),
    eavesdropper: Eavesdropper,
}

/// Gives a client what has come for it, and sends what it then has to say. Returns both.
fn exchange<G: Game>((client, port): &mut (impl Party<G>, SimPort), now: Duration) -> [Vec<Vec<u8>>; 2] {
    let received = host::receive(port, now);
    received.iter().for_each(|datagram| client.take(now, &mut datagram.clone()));
    let sent = client.frame(now);
    sent.iter().for_each(|datagram| host::send(port, now, datagram));
    [sent, received]
}

impl<G: Game, C: Party<G>> Scene<G, C> {
    pub fn new(adjust: impl FnOnce(&mut Settings)) -> Self {
        let rules = host::rules::<G>();
        let mut settings = Settings::new(&host::genesis::<G>(), &rules);
        C::prepare(&mut settings);
        adjust(&mut settings);
        let mut host = Host::new(&rules, &settings);
        let [mut bystander, mut subject] = [1, SUBJECT].map(|client_id| {
            (
                C::connect(client_id),
                host.network.clients(SocketAddr::from(([198, 18, 0, 2], client_id as u16)), 1),
            )
        });
        let [[request, _], [_, challenge]] = [(); 2].map(|()| {
            exchange(&mut bystander, host.now);
            let datagrams = exchange(&mut subject, host.now);
            host.step(|_| {});
            datagrams
        });
        let eavesdropper = Eavesdropper::new(&C::token(SUBJECT), &request[0], &challenge[0]);
        host::receive(&mut subject.1, host.now)
            .iter_mut()
            .for_each(|keep_alive| subject.0.take(host.now, keep_alive));
        Self { host, bystander, subject, eavesdropper }
    }

    /// Lets both play for a step. Returns the subject's datagrams, by [`Way`].
    pub fn play(&mut self, read: impl FnMut(&[Box<Report<G>>])) -> [Vec<Vec<u8>>; 2] {
        let datagrams = exchange(&mut self.subject, self.host.now);
        self.step(read);
        datagrams
    }

    fn step(&mut self, read: impl FnMut(&[Box<Report<G>>])) {
        exchange(&mut self.bystander, self.host.now);
        self.host.step(read);
    }

    fn overhear(way: Way, steps: usize) -> Vec<u8> {
        let (mut scene, mut tape, mut waited) = (Self::new(|_| {}), Vec::new(), 0);
        for _ in 0..steps {
            for datagram in &scene.play(|_| {})[way as usize] {
                let (kind, body) = scene.eavesdropper.open(way, datagram);
                let kind = KINDS.iter().position(|&known| known == kind).expect("nobody moves") as u8;
                tape::push(&mut tape, kind << 6 | std::mem::take(&mut waited), &body);
            }
            waited += 1;
        }
        tape
    }

    /// Each record as a datagram, with the steps before it. Each end has used sequence zero.
    fn seal(&self, way: Way, input: &[u8]) -> Vec<(u8, Vec<u8>)> {
        let mut sequence = 0;
        let seal = |(lead, body): (u8, &[u8])| {
            sequence += [1, 2, 300, 40_000][usize::from(lead >> 4 & 3)];
            let body = &body[..body.len().min(LONGEST_BODY)];
            (lead & 0xf, self.eavesdropper.seal(way, (KINDS[usize::from(lead >> 6)], sequence), body))
        };
        tape::records(input).map(seal).collect()
    }
}

pub fn client_payloads<G: Game, C: Party<G>>() -> Vec<Vec<u8>> {
    SEED_STEPS.map(|steps| Scene::<G, C>::overhear(Way::ToServer, steps)).into()
}

pub fn server_payloads<G: Game, C: Party<G>>() -> Vec<Vec<u8>> {
    SEED_STEPS.map(|steps| Scene::<G, C>::overhear(Way::ToClient, steps)).into()
}

pub fn to_server<G: Game, C: Party<G>>(input: &[u8]) -> bool {
    let mut scene = Scene::<G, C>::new(|_| {});
    for (steps, datagram) in scene.seal(Way::ToServer, input) {
        if scene.host.now < LONGEST_RUN {
            (0..steps).for_each(|_| scene.step(|_| {}));
        }
        host::send(&mut scene.subject.1, scene.host.now, &datagram);
    }
    let (mut players, mut inputs) = (0, 0);
    for _ in 0..LAST_STEPS {
        scene.step(|reports| {
            players = reports.iter().map(|report| report.totals.players).sum();
            inputs =
                reports.iter().map(|it| it.totals.counters.inputs_applied + it.totals.counters.turns).sum();
        });
    }
    assert!(scene.bystander.0.is_unharmed(), "the other client is {:?}", scene.bystander.0.status());
    players == 2 && inputs > 0
}

pub fn to_client<G: Game, C: Party<G>>(input: &[u8]) -> bool {
    let scene = Scene::<G, C>::new(|_| {});
    let (datagrams, mut now, mut client) =
        (scene.seal(Way::ToClient, input), scene.host.now, scene.subject.0);
    let silence = std::iter::repeat_n((1, Vec::new()), LAST_STEPS);
    for (steps, mut datagram) in datagrams.into_iter().chain(silence) {
        for _ in 0..if now < LONGEST_RUN { steps } else { 0 } {
            client.frame(now);
            now += STEP;
        }
        client.take(now, &mut datagram);
    }
    client.status() == Status::Playing && client.is_unharmed()
}
