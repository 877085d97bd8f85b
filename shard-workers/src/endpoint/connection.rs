//! One client's connection.

use tickmesh_pmd::Flow;
use tickmesh_sim::Join;
use tickmesh_wire::{ClientIndex, FarewellReason, Link};

use crate::Counters;

/// Why a connection ends, and a text for the player.
pub type Farewell<'a> = (FarewellReason, &'a str);

/// It has one owner and is not `Clone`, so that no two cores can seal with one nonce.
#[repr(C, align(64))]
pub struct Connection {
    /// The way back to the client, as its last authentic packet came.
    pub flow: Flow,
    pub link: Link,
    pub client_id: u64,
    pub label: Label,
    /// The link's counts of dropped messages, as far as they have been added to a worker's.
    counted_drops: (u64, u64),
}

impl Connection {
    pub fn new(link: Link, flow: Flow, join: &Join) -> Box<Self> {
        Box::new(Self {
            flow,
            link,
            client_id: join.client_id,
            label: Label::of(join),
            counted_drops: (0, 0),
        })
    }

    pub fn index(&self) -> ClientIndex {
        self.link.client_index()
    }

    /// Has replies go to the next hop that an `authentic` packet came through.
    #[inline]
    pub fn follow(&mut self, authentic: Flow) {
        if self.flow.remote == authentic.remote {
            self.flow = authentic;
        }
    }

    /// Adds the messages that the link has dropped since the last call.
    pub fn count_message_drops(&mut self, counters: &mut Counters) {
        let stats = self.link.message_stats();
        let now = (stats.unreliable_unsent + stats.unreliable_discarded, stats.reliable_oversized);
        let before = std::mem::replace(&mut self.counted_drops, now);
        counters.message_unreliable += now.0 - before.0;
        counters.message_oversized += now.1 - before.1;
    }
}

/// The start of the text in a token's user data, which is often the player's name.
#[derive(Clone, Copy, Debug)]
pub struct Label([u8; 48]);

impl Label {
    fn of(join: &Join) -> Self {
        let (mut bytes, text) = ([0; 48], join.text());
        let length = text.floor_char_boundary(bytes.len());
        bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self(bytes)
    }

    /// A player may have chosen it, so it may hold markup and control characters.
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }
}
