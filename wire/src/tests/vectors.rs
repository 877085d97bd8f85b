//! The twelve known answers of netcode 1.03, which are kept outside the repository.

use serde_json::Value;

use super::server::written;
use crate::netcode::crypto::{Key, KeyPair};
use crate::netcode::handshake::{Challenge, Request};
use crate::netcode::packet::{Cipher, Header, Kind};
use crate::netcode::token::PrivateToken;
use crate::*;

struct Vectors(Value);

impl Vectors {
    fn load() -> Self {
        let path = std::env::var("TICKMESH_VECTORS").expect("TICKMESH_VECTORS") + "/netcode-1.03.json";
        Self(serde_json::from_str(&std::fs::read_to_string(&path).expect(&path)).unwrap())
    }

    fn number(&self, name: &str) -> u64 {
        self.0["inputs"][name].as_u64().expect(name)
    }

    fn bytes<const N: usize>(&self, name: &str) -> [u8; N] {
        hex::decode(self.0["inputs"][name].as_str().expect(name)).unwrap().try_into().unwrap()
    }

    fn answer(&self, name: &str) -> Vec<u8> {
        hex::decode(self.0["answers"][name].as_str().expect(name)).unwrap()
    }

    fn keys(&self, prefix: &str) -> KeyPair {
        let key = |name| Key(self.bytes(&format!("{prefix}{name}_key")));
        KeyPair { to_server: key("client_to_server"), to_client: key("server_to_client") }
    }
}

#[test]
#[ignore = "needs the folder that TICKMESH_VECTORS names"]
fn tokens_and_the_request_match_the_vectors() {
    let vectors = Vectors::load();
    let servers: Vec<_> = serde_json::from_value(vectors.0["inputs"]["servers"].clone()).unwrap();
    let params = TokenParams {
        protocol_id: vectors.number("protocol_id"),
        client_id: vectors.number("client_id"),
        servers: &servers,
        created: vectors.number("created"),
        expires: vectors.number("expires"),
        timeout_seconds: vectors.number("timeout_seconds") as i32,
        user_data: vectors.bytes("user_data"),
    };
    let key = PrivateKey::from_bytes(vectors.bytes("private_key"));
    let token =
        ConnectToken::assemble(&key, &params, vectors.keys(""), vectors.bytes("token_nonce")).unwrap();
    assert_eq!(token.sealed[..], vectors.answer("private_connect_token_encrypted"));
    assert_eq!(token.to_bytes()[..], vectors.answer("connect_token"));
    assert_eq!(ConnectToken::from_bytes(&vectors.answer("connect_token")).as_ref(), Ok(&token));

    let mut datagram = written(|out| Request::write(&token, vectors.bytes("client_salt"), out));
    assert_eq!(datagram, vectors.answer("packet_request"));
    let request = Request::read(&mut datagram).unwrap();
    let private = PrivateToken::open(&key, &request.envelope, request.sealed).unwrap();
    assert_eq!((private.client_id, private.user_data), (params.client_id, params.user_data));
    // The answer ends in zeros where the tag will go.
    request.sealed[1008..].fill(0);
    assert_eq!(request.sealed[..], vectors.answer("private_connect_token_plaintext"));
}

#[test]
#[ignore = "needs the folder that TICKMESH_VECTORS names"]
fn sealed_packets_match_the_vectors() {
    let vectors = Vectors::load();
    let (sequence, client_id) = (vectors.number("challenge_sequence"), vectors.number("client_id"));
    let challenge = Challenge { sequence, client_id, user_data: vectors.bytes("user_data") };
    let challenge = challenge.seal(&Key(vectors.bytes("challenge_key")));
    assert_eq!(challenge[8..], vectors.answer("challenge_token_encrypted"));

    let cipher =
        Cipher { key: &Key(vectors.bytes("packet_key")), protocol_id: vectors.number("protocol_id") };
    let (sequence, nonce) = (vectors.number("packet_sequence"), vectors.bytes::<8>("server_nonce"));
    let keep_alive = ["client_index", "max_clients"].map(|name| (vectors.number(name) as u32).to_le_bytes());
    let payload = vectors.bytes::<1200>("payload");
    for (name, kind, clear, body) in [
        ("packet_denied", Kind::Denied, &nonce[..], &[][..]),
        ("packet_challenge", Kind::Challenge, &nonce, &challenge),
        ("packet_response", Kind::Response, &[], &challenge),
        ("packet_keep_alive", Kind::KeepAlive, &[], keep_alive.as_flattened()),
        ("packet_payload", Kind::Payload, &[], &payload),
        ("packet_disconnect", Kind::Disconnect, &[], &[]),
    ] {
        let mut answer = vectors.answer(name);
        assert_eq!(written(|out| cipher.seal(kind, sequence, clear, body, out)), answer, "{name}");
        assert_eq!(cipher.open(Header::read(&answer).unwrap(), &mut answer).unwrap(), body, "{name}");
    }
}

#[test]
#[ignore = "needs the folder that TICKMESH_VECTORS names"]
fn derived_keys_match_the_vectors() {
    let vectors = Vectors::load();
    let keys = vectors
        .keys("derive_")
        .derive(vectors.bytes("derive_client_salt"), vectors.bytes("derive_server_nonce"));
    assert_eq!([keys.to_server.0, keys.to_client.0].concat(), vectors.answer("derived_packet_keys"));
}
