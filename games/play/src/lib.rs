//! What the graphical clients share: the window, the connection, the chat line, the pen and the netgraph.
#![allow(missing_docs, reason = "only this package's binaries use the library")]

pub mod chat;
pub mod error;
pub mod input;
pub mod live;
pub mod netgraph;
pub mod options;
pub mod pen;
pub mod widgets;
pub mod window;
