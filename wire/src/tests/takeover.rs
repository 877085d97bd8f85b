use super::server::*;
use crate::*;

#[test]
fn without_takeover_a_connected_address_or_id_is_ignored() {
    let mut server = Server::new(4, false);
    server.join(address(1), 1);
    let token = server.token(1);
    assert_eq!(server.refusal(address(1), &token), Some(Reject::AddressConnected));
    assert_eq!(server.refusal(address(2), &token), Some(Reject::ClientConnected));
    assert_eq!(server.gate.index_limit(), 4);
}

#[test]
fn a_crashed_client_is_back_at_once_on_a_full_server_from_any_address() {
    for from in [address(1), address(2)] {
        let mut server = Server::new(1, true);
        let old = server.join(address(1), 1).1.client_index;
        assert_eq!(server.gate.confirm(old), None);
        let new = server.join(from, 1).1.client_index;
        assert_eq!(server.gate.confirm(new), Some(old));
        assert_eq!((server.gate.confirm(new), server.gate.confirm(old)), (None, None));
        assert_eq!(server.gate.release(old), (from == address(1)).then_some(new));
        assert_eq!((server.gate.holder(from), server.gate.clients()), (Some(new), 1));
    }
}

#[test]
fn a_takeover_that_never_says_hello_leaves_the_old_session_as_it_was() {
    let mut server = Server::new(1, true);
    let old = server.join(address(1), 1).1.client_index;
    server.gate.confirm(old);
    let silent = server.join(address(1), 1).1.client_index;
    assert_eq!(server.gate.holder(address(1)), Some(silent));
    assert_eq!(server.gate.release(silent), Some(old));
    assert_eq!(server.gate.release(silent), None);
    let next = server.join(address(2), 1).1.client_index;
    assert_eq!(server.gate.confirm(next), Some(old));
}

#[test]
fn a_client_may_crash_again_before_its_hello_but_not_without_limit() {
    let mut server = Server::new(1, true);
    let [first, _, _, last] = [(); 4].map(|()| server.join(address(1), 1).1.client_index);
    server.gate.confirm(first);
    let token = server.token(1);
    assert_eq!(server.refusal(address(1), &token), Some(Reject::ClientConnected));
    assert_eq!(server.gate.confirm(last), Some(first));
}

#[test]
fn an_older_token_takes_nothing_over() {
    let mut server = Server::new(4, true);
    let older = server.token(1);
    server.wait(ms(1000));
    server.join(address(1), 1);
    assert_eq!(server.refusal(address(3), &older), Some(Reject::ClientConnected));
}

#[test]
fn another_client_holds_an_address_only_once_it_has_proven_it_and_ends_no_session() {
    let mut server = Server::new(4, true);
    let old = server.join(address(1), 1).1.client_index;
    server.gate.confirm(old);
    let token = server.token(2);
    server.half_open(address(1), &token);
    assert_eq!(server.gate.holder(address(1)), Some(old));
    let new = server.join(address(1), 2).1.client_index;
    assert_eq!((server.gate.holder(address(1)), server.gate.confirm(new)), (Some(new), None));
    assert_eq!((server.gate.clients(), server.gate.release(old)), (2, Some(new)));
}

#[test]
fn twenty_thousand_clients_join_and_all_reconnect_at_once_twice() {
    const CLIENTS: u32 = 20_000;
    let mut server = Server::new(CLIENTS, true);
    let mut sessions = vec![None; CLIENTS as usize];
    for round in 0..3 {
        let joined: Vec<_> = (0..CLIENTS)
            .map(|id| server.join(address(id + round / 2 * CLIENTS), id.into()).1.client_index)
            .collect();
        for (session, new) in sessions.iter_mut().zip(joined) {
            assert!(new.0 < server.gate.index_limit());
            assert_eq!(server.gate.confirm(new), *session);
            if let Some(old) = session.replace(new) {
                server.gate.release(old);
            }
        }
        assert_eq!(server.gate.clients(), CLIENTS as usize);
    }
}
