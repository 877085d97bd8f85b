//! A client on a plain UDP socket.
