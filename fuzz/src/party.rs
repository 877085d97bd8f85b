//! The two kinds of client, used as a game would use them.

use std::time::Duration;

use tickmesh_client::rooms::{RoomClient, SyncSettings, Ticket};
use tickmesh_client::{Client, Config, ConnectToken, Delivery, Interest, MAX_DATAGRAM_BYTES, Rates, Status};
use tickmesh_shard_workers::{RoomSettings, Settings};
use tickmesh_sim::{Game, Random, Sight};

use crate::host::{self, SERVER};

pub trait Party<G: Game> {
    /// Makes a server's settings suit this kind.
    fn prepare(_: &mut Settings) {}
    fn token(client_id: u64) -> ConnectToken;
    fn connect(client_id: u64) -> Self;
    fn take(&mut self, now: Duration, datagram: &mut [u8]);
    /// Plays and draws a frame, and returns what it sends.
    fn frame(&mut self, now: Duration) -> Vec<Vec<u8>>;
    fn status(&self) -> Status;
    /// Whether nothing that another client did has done it harm.
    fn is_unharmed(&self) -> bool;
}

fn transmissions(mut write: impl FnMut(&mut [u8]) -> Option<usize>) -> Vec<Vec<u8>> {
    let mut out = [0; MAX_DATAGRAM_BYTES];
    let datagrams: Vec<_> =
        std::iter::from_fn(|| write(&mut out).map(|length| out[..length].to_vec())).take(1_000).collect();
    assert!(datagrams.len() < 1_000, "the client never stops sending");
    datagrams
}

impl<G: Game> Party<G> for Client<G> {
    fn token(client_id: u64) -> ConnectToken {
        host::token(client_id, [0; 256])
    }

    fn connect(client_id: u64) -> Self {
        let config = Config { audit: true, check_period: Duration::from_millis(100), ..Config::default() };
        Self::new(Self::token(client_id), [2; 32], Duration::ZERO, config)
    }

    fn take(&mut self, now: Duration, datagram: &mut [u8]) {
        self.handle_datagram(now, SERVER, datagram);
    }

    fn frame(&mut self, now: Duration) -> Vec<Vec<u8>> {
        let (mut random, mut messages) = (Random::new(now.as_millis() as u64), Vec::new());
        let others: Vec<_> = self.entities(now).collect();
        while let (true, Some(rules), Some(id), Some(me)) =
            (self.input_due(now), self.rules(), self.avatar_id(), self.avatar(now))
        {
            let mut sight =
                Sight { id, me: &me, others: &others, random: &mut random, messages: &mut messages };
            let input = rules.game.bot(&mut G::Bot::default(), &mut sight);
            self.push_input(now, input);
        }
        messages.into_iter().for_each(|message| _ = self.send(Delivery::Reliable, message));
        if random.one_in(16) {
            _ = self.set_rates(Rates { bytes_per_s: 20_000, update_hz: 60, command_hz: 60 });
            _ = self.set_interest(Interest::default());
        }
        while self.poll_notice().is_some() {}
        transmissions(|out| self.poll_transmit(now, out).map(|(_, length)| length))
    }

    fn status(&self) -> Status {
        self.status()
    }

    fn is_unharmed(&self) -> bool {
        let stats = self.stats();
        stats.malformed + stats.state_mismatches + stats.resyncs == 0
            && !matches!(self.status(), Status::Ended(_))
    }
}

impl<G: Game> Party<G> for RoomClient<G> {
    fn prepare(settings: &mut Settings) {
        let sync = SyncSettings { hash_every: 4, ..SyncSettings::ROLLBACK };
        settings.rooms =
            Some(RoomSettings { sync, referee: true, stall_limit_ms: 300, max_spectators: 1, journal: 1 });
    }

    fn token(client_id: u64) -> ConnectToken {
        let mut user_data = [0; 256];
        Ticket::player(1, 2).write(&mut user_data);
        host::token(client_id, user_data)
    }

    fn connect(client_id: u64) -> Self {
        Self::new(Self::token(client_id), [2; 32], Duration::ZERO)
    }

    fn take(&mut self, now: Duration, datagram: &mut [u8]) {
        self.handle_datagram(now, SERVER, datagram);
    }

    fn frame(&mut self, now: Duration) -> Vec<Vec<u8>> {
        self.advance(now, |_| G::Input::default());
        while self.poll_notice().is_some() {}
        transmissions(|out| self.poll_transmit(now, out).map(|(_, length)| length))
    }

    fn status(&self) -> Status {
        self.status()
    }

    fn is_unharmed(&self) -> bool {
        self.stats().malformed == 0 && !matches!(self.status(), Status::Ended(_))
    }
}
