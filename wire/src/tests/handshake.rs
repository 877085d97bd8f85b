use super::server::*;
use crate::netcode::handshake::CHALLENGE_BYTES;
use crate::netcode::packet::{Cipher, Header, Kind};
use crate::*;

#[test]
fn a_token_admits_its_client_with_its_user_data() {
    let (client, admission) = Server::new(4, true).join(address(1), 77);
    assert_eq!((admission.client_id, admission.user_data), (77, [9; 256]));
    assert_eq!((client.client_index(), client.max_clients()), (admission.client_index, 4));
    assert_eq!((client.remote(), admission.link.remote()), (server_address(), address(1)));
}

#[test]
fn each_fault_in_a_request_is_named() {
    let mut server = Server::new(4, true);
    let (ours, theirs) = ([server_address()], [address(9)]);
    let good = server.params(&ours);
    for (key, params, reject) in [
        (KEY, TokenParams { protocol_id: 1, ..good.clone() }, Reject::ProtocolId),
        (KEY, TokenParams { created: 0, expires: UNIX_START, ..good.clone() }, Reject::TokenExpired),
        (KEY, TokenParams { servers: &theirs, ..good.clone() }, Reject::TokenForOtherServer),
        (PrivateKey::from_bytes([8; 32]), good.clone(), Reject::TokenUnreadable),
    ] {
        let token = server.token_with(&key, params);
        assert_eq!(server.refusal(address(1), &token), Some(reject));
    }
    let token = server.token(1);
    let (_, mut request) = server.begin(&token);
    assert_eq!(server.send(address(1), &request[..1085]).err(), Some(Reject::Size));
    request[25] ^= 0x80;
    assert_eq!(server.send(address(1), &request).err(), Some(Reject::TokenUnreadable), "a later expiry");
    request[12] = b'2';
    assert_eq!(server.send(address(1), &request).err(), Some(Reject::Version));
    assert_eq!((server.gate.pending_handshakes(), server.gate.remembered_tokens()), (0, 0));
}

#[test]
fn a_pending_token_repeats_with_one_nonce_and_only_for_its_address_salt_and_timeout() {
    let mut server = Server::new(4, true);
    let token = server.token(1);
    let (_, request) = server.begin(&token);
    let [first, second] = [(); 2].map(|()| server.send(address(1), &request).unwrap().1);
    assert_eq!(
        [&first, &second].map(|reply| Header::read(reply).unwrap().sequence),
        [1 << 63, (1 << 63) + 1]
    );
    assert_eq!(first[9..17], second[9..17]);
    assert_eq!(server.send(address(2), &request).err(), Some(Reject::TokenFromOtherAddress));
    assert_eq!(server.refusal(address(1), &token), Some(Reject::SaltChanged));
    server.wait(ms(4999));
    assert!(server.send(address(1), &request).is_ok());
    server.wait(ms(1));
    assert_eq!(server.send(address(1), &request).err(), Some(Reject::TokenSpent));
    assert_eq!(server.gate.pending_handshakes(), 0);
}

#[test]
fn a_used_token_stays_spent_even_if_the_clock_goes_back() {
    let mut server = Server::new(4, true);
    let token = server.token(1);
    let (_, admission) = server.join_with(address(1), &token);
    server.gate.release(admission.client_index);
    assert_eq!(server.refusal(address(1), &token), Some(Reject::TokenSpent));
    server.wait(ms(30_000));
    assert_eq!(server.gate.remembered_tokens(), 0);
    server.now = ms(0);
    assert_eq!(server.refusal(address(1), &token), Some(Reject::TokenExpired));
}

#[test]
fn a_half_open_client_that_disconnects_spends_its_token() {
    let mut server = Server::new(4, true);
    let token = server.token(1);
    let (connector, response) = server.half_open(address(1), &token);
    let disconnect = written(|out| connector.abandon(out).unwrap().1);
    assert_eq!(classify(&disconnect), Ok(Class::Disconnect));
    assert!(matches!(server.send(address(1), &disconnect), Ok((GateOutcome::Abandoned, _))));
    assert_eq!(server.send(address(1), &response).err(), Some(Reject::NoHandshake));
    assert_eq!(server.refusal(address(1), &token), Some(Reject::TokenSpent));
}

#[test]
fn a_full_history_refuses_and_evicts_nothing() {
    let mut server = Server::new(4, true);
    server.gate = Gate::with_history_capacity(config(4, true), [1; 32], 1);
    let [first, second] = [1, 2].map(|id| server.token(id));
    server.join_with(address(1), &first);
    assert_eq!(server.refusal(address(2), &second), Some(Reject::HistoryFull));
    assert_eq!(server.refusal(address(1), &first), Some(Reject::TokenSpent));
    server.wait(ms(30_000));
    assert_eq!(server.join(address(2), 2).1.client_id, 2);
}

#[test]
fn pending_handshakes_and_the_work_of_expiring_them_are_bounded() {
    let mut server = Server::new(200, true);
    for host in 0..=400 {
        let token = server.token(host.into());
        assert_eq!(server.refusal(address(host), &token), (host == 400).then_some(Reject::PendingFull));
    }
    server.wait(ms(30_000));
    assert_eq!((server.gate.pending_handshakes(), server.gate.remembered_tokens()), (144, 144));
}

#[test]
fn one_client_over_capacity_is_denied_at_either_step_and_may_return() {
    let mut server = Server::new(1, true);
    let [early, late] = [2, 3].map(|id| server.token(id));
    let half_open = server.half_open(address(2), &early);
    let (_, admission) = server.join(address(1), 1);
    for (host, (mut connector, packet)) in [(2, half_open), (3, server.begin(&late))] {
        let Ok((GateOutcome::Denied(_), mut denial)) = server.send(address(host), &packet) else {
            panic!("not denied")
        };
        connector.handle_datagram(server.now, server_address(), &mut denial).unwrap();
        assert_eq!(connector.error(), Some(ConnectError::Denied(server_address())));
    }
    server.gate.release(admission.client_index);
    assert_eq!(server.join_with(address(3), &late).1.client_id, 3);
}

#[test]
fn a_response_is_checked_again_for_address_and_id_and_admits_once() {
    let mut server = Server::new(4, false);
    let [first, twin, other] = [1, 1, 2].map(|id| server.token(id));
    let [first, twin, other] =
        [(1, first), (2, twin), (3, other)].map(|(host, token)| server.half_open(address(host), &token).1);
    assert_eq!(server.send(address(9), &first).err(), Some(Reject::NoHandshake));
    assert!(matches!(server.send(address(1), &first), Ok((GateOutcome::Admitted(_), _))));
    assert_eq!(server.send(address(1), &first).err(), Some(Reject::NoHandshake));
    assert_eq!(server.send(address(2), &twin).err(), Some(Reject::ClientConnected));
    server.gate.rebound(ClientIndex(0), address(3));
    assert_eq!(server.send(address(3), &other).err(), Some(Reject::AddressConnected));
}

#[test]
fn a_response_must_carry_the_challenge_issued_to_it() {
    let mut server = Server::new(4, true);
    let [(_, stolen), (keys, _)] = [1, 2].map(|host| {
        let token = server.token(host.into());
        let (_, request) = server.begin(&token);
        let (_, mut reply) = server.send(address(host), &request).unwrap();
        let keys = token.shared.keys.derive(*request.last_chunk().unwrap(), reply[9..17].try_into().unwrap());
        let cipher = Cipher { key: &keys.to_client, protocol_id: PROTOCOL_ID };
        let challenge = cipher.open(Header::read(&reply).unwrap(), &mut reply).unwrap().to_vec();
        (keys, challenge)
    });
    for challenge in [stolen, vec![0; CHALLENGE_BYTES]] {
        let cipher = Cipher { key: &keys.to_server, protocol_id: PROTOCOL_ID };
        let response = written(|out| cipher.seal(Kind::Response, 0, &[], &challenge, out));
        assert_eq!(server.send(address(2), &response).err(), Some(Reject::WrongChallenge));
    }
}

#[test]
fn a_restart_draws_new_keys_and_the_client_keeps_its_first_challenge() {
    let mut server = Server::new(4, true);
    let token = server.token(1);
    let (mut connector, request) = server.begin(&token);
    let (_, mut first) = server.send(address(1), &request).unwrap();
    server.gate = Gate::new(config(4, true), [2; 32]);
    let (_, mut second) = server.send(address(1), &request).unwrap();
    connector.handle_datagram(server.now, server_address(), &mut first).unwrap();
    assert_eq!(
        connector.handle_datagram(server.now, server_address(), &mut second).err(),
        Some(Reject::Unexpected)
    );
    assert_eq!(server.send(address(1), &server.next_packet(&mut connector)).err(), Some(Reject::Forged));
}

#[test]
fn a_session_never_reuses_the_nonce_of_a_response() {
    let (mut client, _) = Server::new(4, true).join(address(1), 1);
    assert_eq!(Header::read(&written(|out| client.write_disconnect(ms(0), out))).unwrap().sequence, 1);
}

#[test]
fn the_connector_tries_each_server_at_10_hz_with_a_new_salt() {
    let mut server = Server::new(4, true);
    let servers = [address(8), address(9)];
    let mut connector = Connector::new(server.token_with(&KEY, server.params(&servers)), [5; 32], ms(0));
    let mut out = [0; 1200];
    let mut sent: Vec<_> = (0..12_000)
        .filter_map(|millis| {
            connector.poll_transmit(ms(millis), &mut out).map(|(to, _)| (to, out[1078..1086].to_vec()))
        })
        .collect();
    assert_eq!(sent.len(), 100);
    assert_eq!(sent.iter().position(|(to, _)| *to == servers[1]), Some(3), "the second waits 250 ms");
    sent.sort();
    sent.dedup();
    assert!(
        matches!(&sent[..], [(first, salt), (second, other)] if [*first, *second] == servers && salt != other)
    );
    assert_eq!(connector.error(), Some(ConnectError::NoAnswerToRequest(address(9))));
}

#[test]
fn the_connector_tells_a_lost_response_from_an_expired_token() {
    let mut server = Server::new(4, true);
    let timed = server.token(1);
    let untimed =
        server.token_with(&KEY, TokenParams { timeout_seconds: -1, ..server.params(&[server_address()]) });
    for (token, millis, error) in [
        (timed, 5000, ConnectError::NoAnswerToResponse(server_address())),
        (untimed, 30_000, ConnectError::TokenExpired),
    ] {
        let (mut connector, _) = server.half_open(address(1), &token);
        assert!(connector.poll_transmit(ms(millis - 1), &mut [0; 1200]).is_some());
        assert_eq!(connector.poll_transmit(ms(millis), &mut [0; 1200]), None);
        assert_eq!(connector.error(), Some(error));
    }
}

#[test]
fn a_rotated_key_serves_until_it_is_retired() {
    let mut server = Server::new(4, true);
    let new_key = PrivateKey::from_bytes([8; 32]);
    server.gate.set_keys(vec![new_key.clone(), PrivateKey::from_bytes([7; 32])]);
    server.join(address(2), 2);
    server.gate.set_keys(vec![new_key.clone()]);
    let (old, new) = (server.token(3), server.token_with(&new_key, server.params(&[server_address()])));
    assert_eq!(server.refusal(address(3), &old), Some(Reject::TokenUnreadable));
    assert_eq!(server.refusal(address(1), &new), None);
}
