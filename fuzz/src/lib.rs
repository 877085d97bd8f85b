//! Every parser, as a function of arbitrary bytes that panics on a fault.
//!
//! Tags and checksums would stop a fuzzer at the first check, so the targets hold the keys and mend the sums.
//! `scripts/fuzz.sh` runs them under libFuzzer, and `tests/mutations.rs` on seeded mutations.

mod eavesdropper;
mod files;
mod frames;
mod host;
mod mesh;
mod netcode;
mod party;
mod session;
mod tape;

use tickmesh_arena::Arena;
use tickmesh_client::Client;
use tickmesh_client::rooms::RoomClient;
use tickmesh_duel::Duel;
use tickmesh_market::Market;

/// The most that one input may have on the heap at once, its whole server included.
const HEAP_LIMIT: u64 = 64 << 20;

/// One way into the code.
pub struct Target {
    /// Its name, as `scripts/fuzz.sh` takes it.
    pub name: &'static str,
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    run: fn(&[u8]) -> bool,
}

impl Target {
    /// Runs one input, and returns whether it got as far as a sound one does.
    ///
    /// # Panics
    /// On a fault.
    pub fn check(&self, input: &[u8]) -> bool {
        let mut is_taken = false;
        let heap = allocation_counter::measure(|| is_taken = (self.run)(input));
        assert!(
            heap.bytes_max <= HEAP_LIMIT,
            "{} bytes of input took {} of heap",
            input.len(),
            heap.bytes_max
        );
        is_taken
    }
}

/// All of them.
pub const TARGETS: [Target; 10] = [
    Target { name: "frames", seeds: frames::seeds, run: frames::run },
    Target { name: "netcode", seeds: netcode::seeds, run: netcode::run },
    Target {
        name: "to_server",
        seeds: session::client_payloads::<Arena, Client<Arena>>,
        run: session::to_server::<Arena, Client<Arena>>,
    },
    Target {
        name: "to_client",
        seeds: session::server_payloads::<Arena, Client<Arena>>,
        run: session::to_client::<Arena, Client<Arena>>,
    },
    Target {
        name: "to_room",
        seeds: session::client_payloads::<Duel, RoomClient<Duel>>,
        run: session::to_server::<Duel, RoomClient<Duel>>,
    },
    Target {
        name: "to_room_client",
        seeds: session::server_payloads::<Duel, RoomClient<Duel>>,
        run: session::to_client::<Duel, RoomClient<Duel>>,
    },
    Target { name: "mesh", seeds: mesh::seeds::<Arena>, run: mesh::run::<Arena> },
    Target { name: "recording", seeds: files::recordings::<Arena>, run: files::replay::<Arena> },
    Target { name: "checkpoint", seeds: files::checkpoints::<Market>, run: files::restore::<Market> },
    Target { name: "sidecar", seeds: files::sidecars::<Market>, run: files::upgrade::<Market> },
];
