//! What a link hands to the application.

use std::net::SocketAddr;

use crate::{FarewellReason, Hello, Sequence};

/// What an authentic datagram held. Slices point into the datagram's own buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incoming<'a> {
    /// A data packet, whose acknowledgements and messages the link has taken.
    Data {
        /// Pass it to [`Link::acknowledge`](crate::Link::acknowledge) once the body is stored. A packet with an empty body
        /// has nothing to store, and is acknowledged already.
        sequence: Sequence,
        /// The application's bytes.
        body: &'a [u8],
    },
    /// On a server: a hello, perhaps a repeat. Answer each with a welcome or a farewell.
    Hello(Hello),
    /// On a client: a welcome, perhaps a repeat.
    Welcome(&'a [u8]),
    /// The peer refuses or ends the session.
    Farewell {
        /// Why.
        reason: FarewellReason,
        /// Details for the player, perhaps empty.
        text: &'a str,
    },
    /// The peer is there, and there is nothing for the application to do.
    KeepAlive,
    /// The peer has left.
    Disconnect,
    /// On a server: send these bytes to the datagram's source, which is not yet the link's address.
    Reply(&'a [u8]),
    /// On a server: the client has proven its new address, and [`Link::remote`](crate::Link::remote) is now `to`.
    Moved {
        /// The address that it left.
        from: SocketAddr,
        /// The datagram's source.
        to: SocketAddr,
    },
    /// On a server: the client is still at its earlier address, and [`Link::remote`](crate::Link::remote) is `to` again.
    /// The packet that showed it is otherwise treated as lost.
    Reverted {
        /// The address that is given up.
        from: SocketAddr,
        /// The datagram's source.
        to: SocketAddr,
    },
}
