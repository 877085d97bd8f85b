//! `loadgen --webtransport`: the bots' port, and its thread as a carrier.

use std::net::SocketAddr;

use tickmesh_pmd::socket::{self, SocketPort};
use tickmesh_webtransport::{Bridged, QuicThread};

use crate::Failure;
use crate::cli::output;
use crate::server::device::Carrier;
use crate::server::webtransport::Switch;

/// Opens a port for so many `bots`, with buffers for the datagrams that are `delayed` on purpose.
pub(super) fn connect(
    switch: &Switch,
    server: SocketAddr,
    bots: usize,
    delayed: usize,
) -> Result<(QuicThread, Bridged<SocketPort>), Failure> {
    // A certificate is for the name, if the server was given by one.
    let named = if let Switch::At(host) = switch {
        let address = host.first();
        Some((
            server,
            host.name.as_ref().map_or(address.to_string(), |name| format!("{name}:{}", address.port())),
        ))
    } else {
        None
    };
    let port = socket::connect(server, 1).map_err(Failure::new)?.with_more_buffers(delayed);
    tickmesh_webtransport::connect(port, bots, named, output::log).map_err(Failure::new)
}

impl Carrier for QuicThread {
    fn describe(&self) -> String {
        "WebTransport".to_owned()
    }

    fn drops(&self) -> Vec<(String, u64)> {
        Self::drops(self)
    }
}
