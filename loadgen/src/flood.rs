//! Unwanted traffic among a swarm's own, to show what it costs the players.
//!
//! ```text
//! the port's endpoints   | bots | rogues | strangers |
//! ```

mod mix;
mod rogue;

use std::time::Duration;

use tickmesh_pmd::{BURST, Flow, MAX_PAYLOAD, Packet, Port};
use tickmesh_sim::Random;
use tickmesh_wire::{Class, Connector, PrivateKey, classify};

pub use self::mix::FloodMix;
use self::rogue::Rogue;
use crate::SwarmConfig;

/// The source ports that junk and false requests take turns to come from.
const STRANGERS: usize = 16_384;
/// How many of the bots' datagrams are kept to be replayed.
const OVERHEARD: usize = 256;
const NOISE_BYTES: usize = 1 << 16;
/// A payload with the widest sequence. A random one is ahead of the replay window, and so reaches the cipher.
const FORGED_PREFIX: u8 = 0x85;
/// Where a request has its token's tag, by which a server knows the token.
const TAG: std::ops::Range<usize> = 1_070..1_078;

#[derive(Clone, Copy)]
enum Kind {
    Junk,
    Forged,
    Replayed,
    Requests,
    Chatter,
}

/// What a flood has sent, and what that drew.
#[derive(Clone, Copy, Debug, Default)]
pub struct FloodTally {
    /// The datagrams of each of [`FloodMix::RATES`].
    pub sent: [u64; 5],
    /// Bytes that came back to addresses which never proved themselves.
    pub bytes_to_strangers: u64,
    /// Rogue clients that are in the world.
    pub rogues: u64,
}

pub(crate) struct Flood {
    mix: FloodMix,
    config: SwarmConfig,
    schema_hash: u64,
    random: Random,
    noise: Vec<u8>,
    /// Right in every field that can be checked without the cipher.
    false_request: Vec<u8>,
    overheard: Vec<(u32, Vec<u8>)>,
    /// The first bot's request, and whether the server has admitted that bot by it.
    true_request: Vec<u8>,
    is_request_spent: bool,
    rogues: Vec<Rogue>,
    tally: FloodTally,
}

impl Flood {
    pub fn new(mix: FloodMix, config: &SwarmConfig, schema_hash: u64) -> Self {
        let mut random = Random::new(!config.seed);
        let noise = (0..NOISE_BYTES + MAX_PAYLOAD).map(|_| random.bits() as u8).collect();
        let forger = SwarmConfig { key: PrivateKey::from_bytes(config.entropy), ..config.clone() };
        // Far ahead, so that the token does not expire in any run.
        let (token, seed) = forger.credentials(Duration::from_secs(1 << 30), 0, 0, [0; 256]);
        let (mut false_request, mut forger) =
            (vec![0; MAX_PAYLOAD], Connector::new(token, seed, Duration::ZERO));
        let length = forger.poll_transmit(Duration::ZERO, &mut false_request).map_or(0, |(_, length)| length);
        false_request.truncate(length);
        let rogue = |place| Rogue::new(config.bots + place, place < mix.deaf as usize);
        Self {
            mix,
            config: config.clone(),
            schema_hash,
            random,
            noise,
            false_request,
            overheard: Vec::with_capacity(OVERHEARD),
            true_request: Vec::new(),
            is_request_spent: false,
            rogues: (0..mix.clients()).map(rogue).collect(),
            tally: FloodTally::default(),
        }
    }

    pub fn tally(&self) -> FloodTally {
        FloodTally { rogues: self.rogues.iter().filter(|rogue| rogue.is_in()).count() as u64, ..self.tally }
    }

    /// Notes a datagram that bot `number` is sending.
    pub fn overhear(&mut self, number: usize, datagram: &[u8]) {
        match classify(datagram) {
            // A retry is longer than a request, and may rightly be answered at another address.
            Ok(Class::Request) if number == 0 && datagram.len() == self.false_request.len() => {
                (self.true_request, self.is_request_spent) = (datagram.to_vec(), false)
            }
            Ok(Class::Session) if self.mix.rates[Kind::Replayed as usize] > 0 => {
                self.is_request_spent |= number == 0;
                if self.overheard.len() == OVERHEARD {
                    self.overheard.swap_remove(self.random.below(OVERHEARD as u32) as usize);
                }
                self.overheard.push((number as u32, datagram.to_vec()));
            }
            _ => {}
        }
    }

    /// Takes a datagram for an endpoint that is no bot's.
    pub fn receive(&mut self, now: Duration, flow: &Flow, datagram: &mut [u8]) {
        match self.rogues.get_mut(flow.endpoint as usize - self.config.bots) {
            Some(rogue) => rogue.receive(now, flow.remote, datagram),
            None => self.tally.bytes_to_strangers += datagram.len() as u64,
        }
    }

    /// Sends up to two bursts of each kind, of what is due after `elapsed` seconds. Returns whether any was.
    pub fn poll(&mut self, now: Duration, elapsed: f64, port: &mut impl Port) -> bool {
        let mut worked = false;
        for rogue in self.rogues.iter_mut().filter(|rogue| rogue.is_due(now)) {
            let write = |out: &mut [u8]| rogue.keep_up(now, &self.config, self.schema_hash, out);
            worked |= send(port, now, self.config.server, write);
        }
        for kind in [Kind::Junk, Kind::Forged, Kind::Replayed, Kind::Requests, Kind::Chatter] {
            let (due, server) =
                ((elapsed * f64::from(self.mix.rates[kind as usize])) as u64, self.config.server);
            for _ in 0..due.saturating_sub(self.tally.sent[kind as usize]).min(2 * BURST as u64) {
                if !send(port, now, server, |out| self.write(kind, now, out)) {
                    break;
                }
                self.tally.sent[kind as usize] += 1;
                worked = true;
            }
        }
        worked
    }

    /// Returns the datagram's endpoint and length, unless none of this kind can be sent yet.
    #[inline]
    fn write(&mut self, kind: Kind, now: Duration, out: &mut [u8]) -> Option<(usize, usize)> {
        let bits = self.random.bits();
        let [place, size, source, share] = [0, 16, 32, 48].map(|shift| usize::from((bits >> shift) as u16));
        let (noise, is_rare) = (&self.noise[place..], share.is_multiple_of(16));
        let stranger = self.config.bots + self.rogues.len() + source % STRANGERS;
        let mut put = |bytes: &[u8]| {
            out[..bytes.len()].copy_from_slice(bytes);
            bytes.len()
        };
        Some(match kind {
            Kind::Junk => (stranger, put(&noise[..=size % if is_rare { MAX_PAYLOAD } else { 128 }])),
            Kind::Forged => {
                let length = put(&noise[..32 + size % 96]);
                out[0] = FORGED_PREFIX;
                (source % self.config.bots, length)
            }
            Kind::Replayed if is_rare && self.is_request_spent => (stranger, put(&self.true_request)),
            Kind::Replayed => {
                let (endpoint, datagram) = self.overheard.get(source.checked_rem(self.overheard.len())?)?;
                (*endpoint as usize, put(datagram))
            }
            Kind::Requests => {
                let length = put(&self.false_request);
                out[TAG].copy_from_slice(&self.random.bits().to_le_bytes());
                (stranger, length)
            }
            Kind::Chatter => self.rogues.last_mut()?.chatter(now, &noise[..=size % 256], out)?,
        })
    }
}

/// Sends what `write` puts in a buffer, from the endpoint that it names. Returns whether it wrote any.
#[inline]
fn send(
    port: &mut impl Port,
    now: Duration,
    server: std::net::SocketAddr,
    write: impl FnOnce(&mut [u8]) -> Option<(usize, usize)>,
) -> bool {
    let Some(mut packet) = port.allocate() else { return false };
    let Some((endpoint, length)) = write(packet.payload_mut()) else { return false };
    port.send(now, packet, length, &Flow::to(server, endpoint as u32));
    true
}
