//! Ethernet frames. The first byte picks the interface.

use tickmesh_pmd::Flow;
use tickmesh_pmd::frame::{Checksums, Inbound, Interface, Plain};

fn interface(choice: u8, host: u8) -> Interface {
    let address =
        if choice & 1 == 0 { format!("198.18.0.{host}:40000") } else { format!("[2001:db8::{host}]:40000") };
    let address = address.parse().expect("it is an address");
    Interface { mac: [2, 0, 0, 0, 0, host], vlan: (choice & 2 != 0).then_some(100), address, endpoints: 4 }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let of_one = |choice: u8| {
        let (ours, theirs) = (interface(choice, 1), interface(choice, 2));
        let mut datagram = vec![7; theirs.headers() + 20];
        let flow = Flow { mac: ours.mac, ..Flow::to(ours.address, 0) };
        theirs.write_datagram(&mut datagram, &flow, Checksums::Software).expect("the frame has room");
        let question = theirs.solicitation(ours.address.ip()).expect("the families agree");
        [datagram, question.to_vec()].map(|frame| [&[choice][..], &frame].concat())
    };
    (0..8).flat_map(of_one).collect()
}

pub fn run(input: &[u8]) -> bool {
    let Some((&choice, frame)) = input.split_first() else { return false };
    let ours = interface(choice, 1);
    let checksums = if choice & 4 == 0 { Checksums::Software } else { Checksums::Device };
    let outcome = ours.accept(&mut frame.to_vec(), checksums);
    if let Some((flow, length)) = Plain::of(&ours).and_then(|plain| plain.accept(frame, checksums)) {
        let payload = ours.headers()..ours.headers() + length;
        assert_eq!(outcome, Ok(Inbound::Datagram { flow, payload }), "the short way differs from the long");
    }
    if let Ok(Inbound::Datagram { payload: range, .. } | Inbound::PingAnswer(range)) = &outcome {
        assert!(frame.get(range.clone()).is_some(), "{range:?} is outside the frame");
    }
    outcome.is_ok()
}
