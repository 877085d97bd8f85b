//! Every kind of port, through the public API.

mod allocation;
#[cfg(feature = "dpdk")]
mod dpdk;
mod frames;
mod impaired;
mod long_headers;
mod sim;
mod sockets;
mod support;
