//! What every part of an endpoint uses: the time, the routes, the counters, and the way out.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tickmesh_pmd::Flow;
use tickmesh_rss::AddressTable;
use tickmesh_wire::ClientIndex;

use super::{Connection, Farewell, Transmit};
use crate::Counters;
use crate::control::Rejects;

/// A farewell and a disconnect are not acknowledged, so each is sent this many times.
const REPEATS: usize = 2;

/// What the acceptor must be told, since it alone writes addresses into the routes.
pub enum RouteChange {
    /// The connection has ended.
    Closed(ClientIndex),
    /// The client is now at that address.
    Moved(ClientIndex, SocketAddr),
}

pub struct Io<D: ?Sized = dyn Transmit> {
    pub worker: usize,
    pub now: Duration,
    /// Each address's client, and each client's worker. All workers share it.
    pub routes: Arc<AddressTable>,
    /// The client index that stands for all other nodes of a mesh. Every client's is lower.
    pub peer_index: ClientIndex,
    /// For the next exchange.
    pub route_changes: Vec<RouteChange>,
    pub counters: Counters,
    pub rejects: Rejects,
    pub device: D,
}

impl<D: Transmit + ?Sized> Io<D> {
    /// The worker that holds the connection of `index`, or that it is on its way to.
    #[inline]
    pub fn owner(&self, index: ClientIndex) -> Option<usize> {
        self.routes.owner(index.0)
    }

    /// Brings the datagrams from `address` to the connection of `index`.
    pub fn list(&mut self, address: SocketAddr, index: ClientIndex) {
        self.counters.address_table_full += u64::from(self.routes.insert(address, index.0).is_err());
    }

    /// Sends what `write` puts in a buffer, and returns its length. The port counts an empty pool.
    pub fn send(&mut self, flow: &Flow, mut write: impl FnMut(&mut [u8]) -> Option<usize>) -> Option<usize> {
        let flow = *flow;
        let length = self.device.send(self.now, &mut |out| Some((flow, write(out)?)))?;
        self.counters.control_bytes += length as u64;
        Some(length)
    }

    pub fn send_copy(&mut self, flow: &Flow, datagram: &[u8]) {
        self.send(flow, |out| {
            out[..datagram.len()].copy_from_slice(datagram);
            Some(datagram.len())
        });
    }

    /// Sends a keep-alive if one is due, and returns its length.
    #[inline]
    pub fn send_control(&mut self, Connection { link, flow, .. }: &mut Connection) -> usize {
        let now = self.now;
        if link.wants_control(now) {
            self.send(flow, |out| link.write_control(now, out)).unwrap_or(0)
        } else {
            0
        }
    }

    pub fn flush(&mut self) {
        self.device.flush(self.now);
    }

    /// Gives up a connection's route. A `farewell` goes first, then a disconnect that any netcode client understands.
    pub(super) fn close(&mut self, connection: &mut Connection, farewell: Option<Farewell>) {
        if let Some((reason, text)) = farewell {
            self.send_control(connection);
            let (Connection { link, flow, .. }, now) = (&mut *connection, self.now);
            for _ in 0..REPEATS {
                self.send(flow, |out| Some(link.write_farewell(now, out, reason, text)));
            }
            for _ in 0..REPEATS {
                self.send(flow, |out| Some(link.write_disconnect(now, out)));
            }
        }
        self.routes.set_owner(connection.index().0, None);
        self.route_changes.push(RouteChange::Closed(connection.index()));
    }
}
