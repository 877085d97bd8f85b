//! Going from one node of a mesh to another: by redirect at a border, or by failover token when a node falls silent.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_aoi::{Direction, Upstream, Welcome};
use tickmesh_sim::schema::from_bytes;
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::{
    CONNECT_TOKEN_BYTES, ConnectToken, Connector, Delivery, Incoming, Link, MAX_MESSAGE_BYTES, SendError,
};

use super::Session;
use crate::Ended;
use crate::connection::DISCONNECTS;

/// A node that has been silent for this long may be dead.
const SILENCE: Duration = Duration::from_secs(2);
/// For how long after its node's last word a client asks the others.
const PATIENCE: Duration = Duration::from_secs(45);
const INPUT_INTERVAL: Duration = Duration::from_millis(15);

enum Way {
    Connecting(Box<Connector>),
    Linked(Box<Link>),
}

/// The node that the client is going to.
struct Next {
    way: Way,
    /// The number of the redirect, unless it came by failover token.
    redirect: Option<u8>,
    said_hello: bool,
    /// Once a redirected client has it, it has told its node that it is ready.
    welcome: Option<Welcome>,
    next_inputs: Duration,
    /// Asks the nodes again while a returning client's link is silent. The link is kept, since its node may only be
    /// stalled, and would not take the token a second time.
    fallback: Option<Box<Connector>>,
}

impl Next {
    fn new(way: Way, redirect: Option<u8>, now: Duration) -> Self {
        Self { way, redirect, said_hello: false, welcome: None, next_inputs: now, fallback: None }
    }

    fn expects(&self, from: SocketAddr) -> bool {
        match &self.way {
            Way::Connecting(connector) => connector.lists(from),
            Way::Linked(link) => link.remote() == from,
        }
    }

    /// Offers a datagram to the fallback. Returns whether it was the fallback's.
    fn offer_to_fallback(&mut self, now: Duration, from: SocketAddr, datagram: &[u8]) -> bool {
        let Some(fallback) = &mut self.fallback else { return false };
        // It gets a copy, since a failed decryption spoils the datagram for the link.
        let Ok(link) = fallback.handle_datagram(now, from, &mut datagram.to_vec()) else { return false };
        if let Some(link) = link {
            *self = Self::new(Way::Linked(Box::new(link)), None, now);
        }
        true
    }
}

#[derive(Default)]
pub struct Migration {
    failover_token: Option<ConnectToken>,
    next: Option<Next>,
    /// Whether the present node has sent the avatar on.
    has_parted: bool,
    /// The last node, until its last message is in.
    former: Option<Link>,
    /// Links that are done with, each with the disconnects still to send.
    closing: Vec<(Link, u8)>,
    /// Reliable messages that wait for the crossing's outcome.
    held: Vec<Vec<u8>>,
    held_bytes: usize,
    attempts: u64,
}

impl Migration {
    pub fn is_returning(&self) -> bool {
        self.next.as_ref().is_some_and(|next| next.redirect.is_none())
    }

    /// Whether the client has hope of another node, should its own time out.
    pub fn is_under_way(&self) -> bool {
        self.is_returning() || (self.has_parted && self.next.is_some())
    }

    /// Takes the present node's goodbye. Returns whether that is because the avatar has gone to another.
    pub fn expects_goodbye(&mut self) -> bool {
        self.has_parted |= self.is_returning();
        self.has_parted
    }

    pub fn holds_messages(&self) -> bool {
        self.has_parted
            || self.next.as_ref().is_some_and(|next| next.welcome.is_some() || self.is_returning())
    }

    pub fn hold(&mut self, message: &[u8]) -> Result<(), SendError> {
        if message.len() > MAX_MESSAGE_BYTES {
            return Err(SendError::TooLarge);
        }
        if self.held_bytes + message.len() > MAX_MESSAGE_BYTES {
            return Err(SendError::Full);
        }
        // With its length, so that a new link's queue has room for all.
        self.held_bytes += message.len() + 3;
        self.held.push(message.to_vec());
        Ok(())
    }

    /// Sends what was held, as far as `link` has room, unless it must still be.
    fn release(&mut self, link: &mut Link) {
        if !self.held.is_empty() && !self.holds_messages() {
            let sent =
                self.held.iter().take_while(|it| link.send_message(Delivery::Reliable, it).is_ok()).count();
            self.held_bytes -= self.held.drain(..sent).map(|message| message.len() + 3).sum::<usize>();
        }
    }

    fn set_out(&mut self, now: Duration, token: ConnectToken, seed: [u8; 32], redirect: Option<u8>) {
        self.turn_back();
        self.next = Some(Next::new(Way::Connecting(self.connector(now, token, seed)), redirect, now));
    }

    /// Starts, renews and ends a returning client's fallback, as its link falls silent and is heard again.
    fn renew_fallback(&mut self, now: Duration, seed: [u8; 32]) -> Option<()> {
        let next = self.next.as_mut().filter(|next| next.redirect.is_none())?;
        let is_silent = matches!(&next.way, Way::Linked(link) if link.timed_out(now));
        next.fallback.take_if(|fallback| !is_silent || fallback.error().is_some());
        if is_silent && next.fallback.is_none() {
            let fallback = self.connector(now, self.failover_token.clone()?, seed);
            self.next.as_mut()?.fallback = Some(fallback);
        }
        Some(())
    }

    fn connector(&mut self, now: Duration, token: ConnectToken, mut seed: [u8; 32]) -> Box<Connector> {
        self.attempts += 1;
        seed.iter_mut().rev().zip(self.attempts.to_le_bytes()).for_each(|(byte, label)| *byte ^= label);
        Box::new(Connector::new(token, seed, now))
    }

    fn turn_back(&mut self) {
        if let Some(Next { way: Way::Linked(link), .. }) = self.next.take() {
            self.closing.push((*link, DISCONNECTS));
        }
    }

    pub fn follow_directions<G: Game>(&mut self, session: &mut Session<G>, now: Duration) {
        let (Some(play), Some(link)) = (&mut session.play, &mut session.connection.link) else { return };
        for direction in play.directions.drain(..) {
            match direction {
                // The last node's are out of date, but for the end of its messages.
                Direction::Parted if play.awaits_messages => {
                    self.closing.extend(self.former.take().map(|link| (link, DISCONNECTS)));
                    play.awaits_messages = false;
                }
                Direction::Redirect(..) | Direction::Stay(_) if play.awaits_messages => {}
                Direction::Parted => self.has_parted = true,
                Direction::Redirect(number, token) => match read_token(token) {
                    Some(token) => self.set_out(now, token, session.seed, Some(number)),
                    None => session.stats.malformed += 1,
                },
                Direction::Stay(number) => {
                    if self.next.as_ref().is_some_and(|next| next.redirect == Some(number)) {
                        self.turn_back();
                    }
                }
                Direction::Failover(token) => match read_token(token) {
                    Some(token) => self.failover_token = Some(token),
                    None => session.stats.malformed += 1,
                },
            }
        }
        self.release(link);
    }

    /// Returns the tick of the snapshot that the datagram completes, if any.
    pub fn handle_other_node<G: Game>(
        &mut self,
        session: &mut Session<G>,
        now: Duration,
        from: SocketAddr,
        datagram: &mut [u8],
    ) -> Option<Tick> {
        let play = session.play.as_mut()?;
        if let Some(former) = self.former.as_mut().filter(|former| former.remote() == from) {
            session.stats.rejected += u64::from(former.handle_datagram(now, from, datagram).is_err());
            play.take_messages(now.as_secs_f64(), former, &mut session.stats);
            self.follow_directions(session, now);
            return None;
        }
        if self.next.as_mut().is_some_and(|next| next.offer_to_fallback(now, from, datagram)) {
            return None;
        }
        // What a node sends until it hears that the client has gone is no fault.
        let next = self.next.as_mut().filter(|next| next.expects(from))?;
        let link = match &mut next.way {
            Way::Linked(link) => link,
            Way::Connecting(connector) => {
                match connector.handle_datagram(now, from, datagram) {
                    Ok(Some(link)) => next.way = Way::Linked(Box::new(link)),
                    Ok(None) => {}
                    Err(_) => session.stats.rejected += 1,
                }
                return None;
            }
        };
        match (link.handle_datagram(now, from, datagram), next.redirect, &next.welcome) {
            (Ok(Incoming::Welcome(bytes)), Some(number), None) => {
                let welcome = from_bytes(bytes).inspect_err(|_| session.stats.malformed += 1).ok()?;
                session.send(Delivery::Reliable, &Upstream::Ready(number), Some(self)).ok()?;
                self.next.as_mut()?.welcome = Some(welcome);
            }
            (Ok(Incoming::Welcome(bytes)), None, _) => {
                let (notices, rules) = (std::mem::take(&mut play.notices), play.rules.clone());
                session.known_rules = Some(rules);
                session.begin_play(now, bytes);
                session.play.as_mut()?.notices = notices;
                session.stats.returns += 1;
                self.take_next_link(session)?;
            }
            (Ok(Incoming::Data { sequence, body: body @ [_, ..] }), _, Some(welcome)) => {
                let gap = Duration::try_from_secs_f64(now.as_secs_f64() - play.served_at).unwrap_or_default();
                session.stats.longest_crossing = session.stats.longest_crossing.max(gap);
                (session.stats.crossings, session.stats.pace) = (session.stats.crossings + 1, welcome.pace);
                play.change_node(now, welcome, &session.config);
                play.awaits_messages = !self.has_parted;
                let former = self.take_next_link(session)?;
                let play = session.play.as_mut()?;
                if play.awaits_messages {
                    self.former = Some(former);
                } else {
                    self.closing.push((former, DISCONNECTS));
                }
                let counts = (&mut session.stats, None);
                let completed = play.handle_data(
                    now,
                    (sequence, body),
                    session.connection.link.as_mut()?,
                    &session.config,
                    counts,
                );
                self.follow_directions(session, now);
                return completed;
            }
            (Ok(Incoming::Farewell { reason, text }), None, _) => {
                session.connection.ended = Some(Ended::Farewell { reason, text: text.to_owned() })
            }
            (Ok(Incoming::Farewell { .. } | Incoming::Disconnect), _, _) => self.next = None,
            (Ok(_), _, _) => {}
            (Err(_), _, _) => session.stats.rejected += 1,
        }
        None
    }

    /// Starts and ends attempts as their times come.
    fn advance<G: Game>(&mut self, session: &mut Session<G>, now: Duration) -> Option<()> {
        let (link, play) = (session.connection.link.as_mut()?, session.play.as_mut()?);
        let has_failed = |next: &mut Next| match &next.way {
            Way::Connecting(connector) => connector.error().is_some(),
            Way::Linked(link) => link.timed_out(now) && next.redirect.is_some(),
        };
        self.next.take_if(has_failed);
        self.renew_fallback(now, session.seed);
        if let Some(former) = &mut self.former {
            // The game may have made room for messages that came long ago.
            play.take_messages(now.as_secs_f64(), former, &mut session.stats);
            if now >= former.last_heard() + SILENCE && !former.has_mail() && play.directions.is_empty() {
                (self.former, play.awaits_messages) = (None, false);
            }
        }
        let silence = now.saturating_sub(link.last_heard());
        let should_return = (SILENCE.min(link.timeout().unwrap_or(SILENCE))..PATIENCE).contains(&silence);
        // A node that has sent the avatar on has no more to say.
        let is_alive =
            |next: &Next| matches!(&next.way, Way::Linked(link) if now < link.last_heard() + SILENCE);
        let is_expected = self.has_parted && self.next.as_ref().is_some_and(is_alive);
        // The avatar may just have come to the next node, where a disconnect would make it leave.
        if session.connection.ended.is_some() {
            self.turn_back();
        } else if self.is_returning() {
            self.next.take_if(|_| silence >= PATIENCE || !(should_return || self.has_parted));
        } else if let Some(token) = self.failover_token.clone().filter(|_| should_return && !is_expected) {
            self.next = None;
            self.set_out(now, token, session.seed, None);
        }
        self.follow_directions(session, now);
        Some(())
    }

    /// Writes the next datagram for a node other than the present one.
    pub fn poll_other_nodes<G: Game>(
        &mut self,
        session: &mut Session<G>,
        now: Duration,
        out: &mut [u8],
    ) -> Option<(SocketAddr, usize)> {
        self.advance(session, now)?;
        let hello = self.next.as_ref().filter(|next| !next.said_hello).map(|_| session.config.hello::<G>());
        let play = session.play.as_ref()?;
        if let Some((link, left)) = self.closing.last_mut() {
            let datagram = (link.remote(), link.write_disconnect(now, out));
            *left -= 1;
            self.closing.pop_if(|(_, left)| *left == 0);
            return Some(datagram);
        }
        if let Some(former) = self.former.as_mut().filter(|former| former.has_messages_due(now)) {
            return Some((former.remote(), former.write_data(now, out, usize::MAX, |_, _| 0)));
        }
        let next = self.next.as_mut()?;
        if let Some(datagram) = next.fallback.as_mut().and_then(|fallback| fallback.poll_transmit(now, out)) {
            return Some(datagram);
        }
        let link = match &mut next.way {
            Way::Connecting(connector) => return connector.poll_transmit(now, out),
            Way::Linked(link) => link,
        };
        let length = if let Some(hello) = hello {
            next.said_hello = true;
            link.write_hello(now, out, &hello)
        } else if next.welcome.is_some() && now >= next.next_inputs {
            next.next_inputs = now + INPUT_INTERVAL;
            link.write_data(now, out, 0, |_, body| play.inputs.write_unapplied(body))
        } else {
            link.write_control(now, out)?
        };
        Some((link.remote(), length))
    }

    /// Makes the next node's link the one in use, and returns the one that was.
    fn take_next_link<G: Game>(&mut self, session: &mut Session<G>) -> Option<Link> {
        let Way::Linked(mut link) = self.next.take()?.way else { return None };
        (self.has_parted, self.former) = (false, None);
        self.release(&mut link);
        session.replace_link(*link)
    }
}

fn read_token(mut bytes: Vec<u8>) -> Option<ConnectToken> {
    bytes.resize(CONNECT_TOKEN_BYTES, 0);
    ConnectToken::from_bytes(&bytes).ok()
}
