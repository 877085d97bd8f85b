//! Who gets in: limits for each account, places that are kept, and tokens from before the start.

use std::time::Duration;

use super::server::*;
use crate::*;

/// A token as another implementation issues it, whose nonce is all random.
fn standard_token(params: &TokenParams<'_>, number: u8) -> ConnectToken {
    let keys = ConnectToken::issue(&KEY, params, [number; 32]).unwrap().shared.keys;
    ConnectToken::assemble(&KEY, params, keys, [number; 24]).unwrap()
}

#[test]
fn one_accounts_churn_neither_fills_the_history_nor_revives_its_tokens() {
    for has_issue_time in [true, false] {
        let mut server = Server::new(4, true);
        server.gate = Gate::with_history_capacity(config(4, true), [1; 32], 20);
        let mut spent = Vec::new();
        for number in 0..100 {
            let servers = [server_address()];
            let params = server.params(&servers);
            let token = if has_issue_time { server.token(1) } else { standard_token(&params, number) };
            let index = server.join_with(address(1), &token).1.client_index;
            server.gate.release(index);
            spent.push(token);
            server.wait(ms(250));
        }
        assert_eq!((server.gate.remembered_tokens(), server.join(address(2), 2).1.client_id), (16, 2));
        for _ in 0..31 {
            for token in &spent {
                let refusal = server.refusal(address(1), token);
                assert!(matches!(refusal, Some(Reject::TokenSpent | Reject::TokenExpired)), "{refusal:?}");
            }
            server.wait(ms(1_000));
        }
        assert_eq!(server.gate.remembered_tokens(), 0);
    }
}

#[test]
fn one_account_cannot_fill_the_table_of_handshakes() {
    let mut server = Server::new(4, true);
    for host in 0..300 {
        let token = ConnectToken::issue_at(
            &KEY,
            &server.params(&[server_address()]),
            ms(host.into()),
            [host as u8; 32],
        );
        assert_eq!(server.refusal(address(host), &token.unwrap()), None);
    }
    assert_eq!((server.gate.pending_handshakes(), server.join(address(400), 2).1.client_id), (4, 2));
}

#[test]
fn a_token_from_before_the_start_is_refused_and_none_from_after_it_in_the_same_second() {
    let mut server = Server::new(8, true);
    let start = Duration::from_secs(UNIX_START) + ms(500);
    server.gate.refuse_issued_before(start);
    let servers = [server_address()];
    for (number, issued, refusal) in [(1, start - ms(1), Some(Reject::TokenBeforeStart)), (2, start, None)] {
        let mut params = server.params(&servers);
        let ours = ConnectToken::issue_at(&KEY, &params, issued, [number; 32]).unwrap();
        params.user_data[228..232].copy_from_slice(b"tmi1");
        params.user_data[232..240].copy_from_slice(&(issued.as_millis() as u64).to_le_bytes());
        for token in [ours, standard_token(&params, number)] {
            assert_eq!(server.refusal(address(1), &token), refusal);
        }
    }
    assert!(server.join(address(2), 2).1.has_issue_time);
    let standard = standard_token(&server.params(&servers), 3);
    assert!(!server.join_with(address(3), &standard).1.has_issue_time);

    let mut altered = ConnectToken::issue_at(&KEY, &server.params(&servers), ms(0), [4; 32]).unwrap();
    altered.envelope.nonce[11] = 1;
    assert_eq!(server.refusal(address(4), &altered), Some(Reject::TokenUnreadable));
}

impl Reservations for Vec<u64> {
    fn total(&self) -> usize {
        self.len()
    }

    fn count(&self, test: &dyn Fn(u64) -> bool) -> usize {
        self.iter().filter(|&&client_id| test(client_id)).count()
    }

    fn contains(&self, client_id: u64) -> bool {
        self[..].contains(&client_id)
    }
}

#[test]
fn a_reserved_place_is_its_clients_alone_and_is_not_counted_twice() {
    let mut server = Server::new(4, true);
    let is_denied = |server: &mut Server, client_id: u64| {
        let token = server.token(client_id);
        let (_, request) = server.begin(&token);
        matches!(server.send(address(client_id as u32), &request), Ok((GateOutcome::Denied(_), _)))
    };
    server.reserved = vec![1, 2];
    server.join(address(1), 1);
    server.join(address(3), 3);
    server.join(address(4), 4);
    assert!(is_denied(&mut server, 5));
    server.reserved = vec![2];
    assert!(is_denied(&mut server, 5) && !is_denied(&mut server, 2));
    server.reserved.clear();
    assert!(!is_denied(&mut server, 5));
    // A failed node's avatars can be restored after their players have connected.
    server.reserved = vec![3, 4];
    assert!(!is_denied(&mut server, 6));
}
