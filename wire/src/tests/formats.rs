//! Golden bytes of our own formats, and the forms of keys and tokens.

use super::pair::*;
use super::server::*;
use super::session::HELLO;
use crate::netcode::crypto::Key;
use crate::netcode::packet::{Cipher, Header};
use crate::*;

/// A packet in hex without its tag: the clear part, a space, and the decrypted body.
fn revealed(mut packet: Vec<u8>, key: u8) -> String {
    let cipher = Cipher { key: &Key([key; 32]), protocol_id: PROTOCOL_ID };
    let body = cipher.open(Header::read(&packet).unwrap(), &mut packet).unwrap().to_vec();
    format!("{} {}", hex::encode(&packet[..packet.len() - body.len() - 16]), hex::encode(body))
}

#[test]
fn greetings_and_rebind_requests_have_these_bytes() {
    let (mut client, mut server) = links();
    assert_eq!(revealed(control(&mut client, ms(500)), 1), "170103000000 000000000000000000000000");
    let hello = written(|out| client.write_hello(NOW, out, &HELLO));
    assert_eq!(revealed(hello, 1), "1502 ff01008877665544332211007d00001e003c00640001");
    let farewell = written(|out| server.write_farewell(NOW, out, FarewellReason::Replaced, "bye"));
    assert_eq!(revealed(farewell, 2), "1501 fe04627965");
    assert_eq!(revealed(written(|out| server.write_welcome(NOW, out, b"hi")), 2), "1502 fd6869");
}

#[test]
fn a_data_packet_has_these_bytes() {
    let (mut client, mut server) = links_at(NOW, 0x1_0200);
    let packets = [(); 5].map(|()| data(&mut client, NOW, b"x"));
    [0, 3, 4].into_iter().for_each(|number| deliver(&mut server, NOW, &packets[number]).unwrap());
    server.send_message(Delivery::Reliable, b"ab").unwrap();
    server.send_message(Delivery::Unreliable, b"c").unwrap();
    let (acks, segment, unreliable, body) = ("0b04020a0104", "fe0000000300026162", "0163", "7a");
    assert_eq!(
        revealed(data(&mut server, ms(5), b"z"), 2),
        format!("35000201 {acks}{segment}{unreliable}{body}")
    );
}

#[test]
fn greetings_of_a_later_version_are_still_understood() {
    let (mut client, mut server) = links();
    let mut hello =
        raw(&mut client, &hex::decode("ff09008877665544332211007d00001e003c006400ffaabbcc").unwrap());
    assert_eq!(
        server.handle_datagram(NOW, address(1), &mut hello),
        Ok(Incoming::Hello(Hello { wire_version: 9, ..HELLO }))
    );
    let mut farewell = raw(&mut server, b"\xfe\x63ok\xff");
    let expected = Incoming::Farewell { reason: FarewellReason::Unknown(99), text: "ok" };
    assert_eq!(client.handle_datagram(NOW, server_address(), &mut farewell), Ok(expected));
}

#[test]
fn a_key_file_may_be_untidy_and_its_faults_are_named() {
    let key = PrivateKey::from_bytes([0xab; 32]);
    assert_eq!(format!("\u{feff} {}\r\n", key.to_hex().to_uppercase()).parse(), Ok(key.clone()));
    assert_eq!(PrivateKey::from_hex(" \n"), Err(KeyError::Empty));
    assert_eq!(PrivateKey::from_hex("abé"), Err(KeyError::NotHex { position: 3 }));
    assert_eq!(PrivateKey::from_hex("abc"), Err(KeyError::Length { digits: 3 }));
    assert_eq!(format!("{key:?}"), "PrivateKey(..)");
}

#[test]
fn a_token_survives_its_bytes_and_its_faults_are_named() {
    let server = Server::new(1, true);
    let servers = ["[2001:db8::1]:9".parse().unwrap(); 33];
    let issue = |params| ConnectToken::issue(&KEY, &params, [0; 32]);
    let token = issue(server.params(&servers[..32])).unwrap();
    assert_eq!(ConnectToken::from_bytes(&token.to_bytes()), Ok(token));
    assert_eq!(issue(server.params(&servers)), Err(TokenError::Servers));
    assert_eq!(issue(server.params(&[])), Err(TokenError::Servers));
    assert_eq!(issue(TokenParams { expires: 0, ..server.params(&servers[..1]) }), Err(TokenError::Lifetime));
    assert_eq!(ConnectToken::from_bytes(&[0; 5]), Err(TokenError::Size(5)));
    assert_eq!(ConnectToken::from_bytes(&[0; 2048]), Err(TokenError::Version));
}

#[test]
fn reject_reasons_index_an_array_and_are_all_in_the_manual() {
    for (index, reject) in Reject::ALL.into_iter().enumerate() {
        assert_eq!(reject.index(), index);
        assert!(include_str!("../../../docs/protocol.md").contains(&format!("`{reject}`")), "{reject}");
    }
}
