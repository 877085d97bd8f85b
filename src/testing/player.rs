use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_client::{Client, Status};
use tickmesh_pmd::sim::SimPort;
use tickmesh_pmd::{Flow, Packet, Port, Received};
use tickmesh_sim::{EntityId, Game, Tick};

/// Chooses a player's next input, from what its client shows at that time.
type Control<G> = Box<dyn FnMut(&Client<G>, Duration) -> <G as Game>::Input>;

/// A client in a [`Simulation`](crate::Simulation) that a test steers.
pub struct Player<G: Game> {
    /// The client. Replace it to crash and come back from the same address.
    pub client: Client<G>,
    /// The time between its frames. It does nothing between them.
    pub frame: Duration,
    /// How much faster than the server's its clock runs: 0.001 is 0.1%.
    pub drift: f64,
    control: Control<G>,
    next_frame: Duration,
    port: SimPort,
}

impl<G: Game> Player<G> {
    pub(super) fn new(client: Client<G>, port: SimPort) -> Self {
        let control = Box::new(|_: &Client<G>, _| G::Input::default());
        Self { client, frame: Duration::ZERO, drift: 0.0, control, next_frame: Duration::ZERO, port }
    }

    /// Its avatar, once it plays. Panics if it never will, or `is_late`.
    pub(super) fn avatar_once_playing(&self, is_late: bool) -> Option<EntityId> {
        match self.client.status() {
            Status::Playing => self.client.avatar_id(),
            Status::Ended(why) => panic!("the client cannot join: {why}"),
            Status::Connecting if is_late => panic!("the client is still connecting"),
            Status::Connecting => None,
        }
    }

    /// Gives each of `inputs` for one tick, in turn, and then the default.
    pub fn script(&mut self, inputs: impl IntoIterator<Item = G::Input, IntoIter: 'static>) {
        let mut inputs = inputs.into_iter();
        self.steer(move |_, _| inputs.next().unwrap_or_default());
    }

    /// Gives `input` in every tick from now on.
    pub fn hold(&mut self, input: G::Input) {
        self.steer(move |_, _| input.clone());
    }

    /// Asks `control` for each input from now on.
    pub fn steer(&mut self, control: impl FnMut(&Client<G>, Duration) -> G::Input + 'static) {
        self.control = Box::new(control);
    }

    /// Does nothing until the simulation's time is `until`.
    pub fn freeze(&mut self, until: Duration) {
        self.next_frame = until;
    }

    /// Its address, as the server sees it.
    pub fn address(&self) -> SocketAddr {
        self.port.address(0)
    }

    /// What its own clock reads when the simulation's time is `now`.
    pub fn clock(&self, now: Duration) -> Duration {
        now.mul_f64(1.0 + self.drift)
    }

    pub(super) fn run(&mut self, now: Duration, mut inspect: impl FnMut(&Client<G>, Tick)) {
        if now < self.next_frame {
            return;
        }
        self.next_frame = now + self.frame;
        let (own_time, mut burst) = (self.clock(now), Vec::new());
        while self.port.receive(now, &mut burst) {}
        for Received { flow, mut packet } in burst {
            if let Some(tick) = self.client.handle_datagram(own_time, flow.remote, packet.payload_mut()) {
                inspect(&self.client, tick);
            }
        }
        while self.client.input_due(own_time) {
            let input = (self.control)(&self.client, own_time);
            self.client.push_input(own_time, input);
        }
        while let Some(mut packet) = self.port.allocate() {
            let Some((server, length)) = self.client.poll_transmit(own_time, packet.payload_mut()) else {
                break;
            };
            self.port.send(now, packet, length, &Flow::to(server, 0));
        }
    }
}
