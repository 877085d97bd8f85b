//! Sealing and opening a body of each size, headers and bookkeeping included, against `ring`'s bare calls.

use std::hint::black_box;
use std::time::Duration;

use criterion::{BatchSize, Criterion};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use tickmesh_wire::{
    ConnectToken, Connector, Gate, GateConfig, GateOutcome, Incoming, Link, MAX_DATAGRAM_BYTES, PrivateKey,
    TokenParams, USER_DATA_BYTES,
};

const NOW: Duration = Duration::ZERO;
/// As long as netcode's version, protocol id and prefix.
const ASSOCIATED: [u8; 22] = [0; 22];
/// Few enough datagrams at a time to stay in cache, as a received burst is.
const BATCH: BatchSize = BatchSize::NumIterations(32);

type Buffer = [u8; 384];

/// A client's link and the server's, by the real handshake.
fn links() -> (Link, Link) {
    let (key, protocol_id, unix) = (PrivateKey::from_bytes([1; 32]), 7, 1_800_000_000);
    let (server, client) = (([198, 18, 0, 1], 40_000).into(), ([198, 18, 0, 2], 1024).into());
    let params = TokenParams {
        protocol_id,
        client_id: 1,
        servers: &[server],
        created: unix,
        expires: unix + 30,
        timeout_seconds: 5,
        user_data: [0; USER_DATA_BYTES],
    };
    let mut connector = Connector::new(ConnectToken::issue(&key, &params, [2; 32]).unwrap(), [3; 32], NOW);
    let config =
        GateConfig { key, protocol_id, public_addresses: vec![server], max_clients: 1, takeover: true };
    let mut gate = Gate::new(config, [4; 32]);
    let (mut up, mut down) = ([0; MAX_DATAGRAM_BYTES], [0; MAX_DATAGRAM_BYTES]);
    for _ in 0..2 {
        let (_, length) = connector.poll_transmit(NOW, &mut up).unwrap();
        match gate.handle_datagram(NOW, unix, client, &mut up[..length], &mut down).unwrap() {
            GateOutcome::Reply(length) => {
                _ = connector.handle_datagram(NOW, server, &mut down[..length]).unwrap()
            }
            GateOutcome::Admitted(admission) => {
                let mut link = admission.link;
                let length = link.write_control(NOW, &mut down).unwrap();
                return (connector.handle_datagram(NOW, server, &mut down[..length]).unwrap().unwrap(), link);
            }
            _ => break,
        }
    }
    panic!("the client was not admitted");
}

pub fn bench(criterion: &mut Criterion) {
    let key = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &[1; 32]).unwrap());
    let nonce = || Nonce::assume_unique_for_key(black_box([0; 12]));
    let mut group = criterion.benchmark_group("link");
    for size in [40, 130, 300] {
        let seal = |link: &mut Link, out: &mut Buffer| link.write_data(NOW, out, 0, |_, _| size);
        let seal_bare = |out: &mut Buffer| {
            key.seal_in_place_separate_tag(nonce(), Aad::from(ASSOCIATED), &mut out[..size]).unwrap()
        };
        let ((mut client, _), mut out) = (links(), [0; _]);
        group.bench_function(format!("seal/{size}/tickmesh"), |b| {
            b.iter(|| seal(&mut client, black_box(&mut out)))
        });
        group.bench_function(format!("seal/{size}/ring"), |b| b.iter(|| seal_bare(black_box(&mut out))));

        let (mut client, mut server) = links();
        let mut sealed = || {
            let mut out = [0; _];
            (seal(&mut client, &mut out), out)
        };
        let mut open = |(length, datagram): &mut (usize, Buffer)| match server.handle_datagram(
            NOW,
            server.remote(),
            &mut datagram[..*length],
        ) {
            Ok(Incoming::Data { sequence, body }) if body.len() == size => server.acknowledge(sequence),
            other => panic!("{other:?}"),
        };
        group.bench_function(format!("open/{size}/tickmesh"), |b| {
            b.iter_batched_ref(&mut sealed, &mut open, BATCH)
        });

        let tag = seal_bare(&mut out);
        out[size..][..16].copy_from_slice(tag.as_ref());
        let open_bare = |out: &mut Buffer| {
            key.open_in_place(nonce(), Aad::from(ASSOCIATED), &mut out[..size + 16]).unwrap().len()
        };
        group.bench_function(format!("open/{size}/ring"), |b| b.iter_batched_ref(|| out, open_bare, BATCH));
    }
}
