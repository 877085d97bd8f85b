//! Kernel sockets, on loopback.

use std::collections::HashSet;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use tickmesh_pmd::socket::{Error, SocketPort, connect, listen};
use tickmesh_pmd::{Flow, MAX_PAYLOAD, Port, PortCounters};

use crate::support::{START, collect, drain, drops, echo, send, until};

fn server(workers: usize) -> (Vec<SocketPort>, SocketAddr) {
    let ports = listen(([127, 0, 0, 1], 0).into(), workers).unwrap();
    let address = ports[0].local_addr();
    (ports, address)
}

#[test]
fn each_bot_is_its_own_flow_and_linux_gives_every_worker_some() {
    let (mut workers, address) = server(4);
    let mut bots = connect(address, 300).unwrap();
    let sources: HashSet<_> = (0..300).map(|endpoint| bots.endpoint_addr(endpoint).unwrap()).collect();
    assert_eq!(sources.len(), 300);
    (0..300u32).for_each(|n| send(&mut bots, START, &Flow::to(address, n), &n.to_le_bytes()));
    bots.flush(START);
    let mut replies = Vec::new();
    until("every reply", || {
        workers.iter_mut().for_each(|port| echo(port, START));
        replies.extend(drain(&mut bots, START));
        replies.len() == 300
    });
    assert!(
        replies
            .iter()
            .all(|(flow, payload)| flow.remote == address && *payload == flow.endpoint.to_le_bytes())
    );
    let receivers = workers.iter().filter(|port| port.counters().rx_packets > 0).count();
    assert_eq!(receivers, if cfg!(target_os = "linux") { 4 } else { 1 });
    let total: PortCounters = workers.iter().map(Port::counters).sum();
    assert_eq!((total.rx_bytes, total.tx_packets, total.total_dropped()), (1_200, 300, 0));
}

#[test]
fn a_second_server_on_one_address_is_refused_until_the_first_has_gone() {
    for workers in [1, 3] {
        let (first, address) = server(workers);
        assert!(matches!(listen(address, 2), Err(Error::InUse(taken)) if taken == address));
        drop(first);
        until("the address to be free", || listen(address, 2).is_ok());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_wildcard_socket_replies_from_the_address_that_was_asked() {
    // A kernel may have no IPv6.
    let wildcards = ["0.0.0.0:0", "[::]:0"].into_iter().filter(|address| UdpSocket::bind(address).is_ok());
    for wildcard in wildcards {
        let mut server = listen(wildcard.parse().unwrap(), 1).unwrap().remove(0);
        let asked = SocketAddr::from(([127, 0, 0, 9], server.local_addr().port()));
        let mut bot = connect(asked, 1).unwrap();
        send(&mut bot, START, &Flow::to(asked, 0), b"x");
        bot.flush(START);
        let (flow, _) = collect(&mut server, 1).remove(0);
        assert_eq!((Some(flow.remote), flow.local), (bot.endpoint_addr(0), Some(asked.ip())));
        send(&mut server, START, &flow, b"y");
        server.flush(START);
        assert_eq!(collect(&mut bot, 1)[0].0.remote, asked);
    }
}

#[test]
fn ipv6_is_served_by_a_worker_on_another_thread() {
    let mut server = match listen("[::1]:0".parse().unwrap(), 1) {
        Ok(mut ports) => ports.remove(0),
        Err(error) => {
            return assert!(UdpSocket::bind("[::1]:0").is_err(), "the kernel has IPv6, but {error}");
        }
    };
    let flow = Flow::to(server.local_addr(), 0);
    let mut bot = connect(flow.remote, 1).unwrap();
    send(&mut bot, START, &flow, b"six");
    bot.flush(START);
    let worker = std::thread::spawn(move || {
        server.wait(Duration::MAX);
        echo(&mut server, START);
    });
    assert_eq!(collect(&mut bot, 1), [(flow, b"six".to_vec())]);
    worker.join().unwrap();
}

#[test]
fn an_oversized_datagram_is_dropped_and_its_neighbours_arrive() {
    let (mut ports, address) = server(1);
    let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
    for length in [0, MAX_PAYLOAD + 1, 9_000, MAX_PAYLOAD] {
        peer.send_to(&vec![7; length], address).unwrap();
    }
    ports[0].wait(Duration::MAX);
    let lengths: Vec<_> = collect(&mut ports[0], 2).iter().map(|(_, payload)| payload.len()).collect();
    assert_eq!((lengths, drops(ports[0].counters())), (vec![0, MAX_PAYLOAD], vec![("oversized", 2)]));
}

#[test]
fn any_worker_can_send_and_a_peer_that_has_gone_costs_no_datagram() {
    let (mut ports, address) = server(2);
    let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
    let gone = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for port in &mut ports {
        send(port, START, &Flow::to(gone, 0), b"x");
        port.flush(START);
    }
    peer.send_to(b"y", address).unwrap();
    until("the datagram", || ports.iter_mut().any(|port| !drain(port, START).is_empty()));
    for port in &mut ports {
        send(port, START, &Flow::to(peer.local_addr().unwrap(), 0), b"z");
        port.flush(START);
        assert_eq!(drops(port.counters()), []);
        assert_eq!(peer.recv_from(&mut [0; 8]).unwrap(), (1, address));
    }
}

#[test]
fn one_unsendable_datagram_does_not_cost_the_rest_of_its_burst() {
    let (mut ports, address) = server(1);
    for remote in [address, ([127, 0, 0, 1], 0).into(), address] {
        send(&mut ports[0], START, &Flow::to(remote, 0), b"x");
    }
    ports[0].flush(START);
    assert_eq!((collect(&mut ports[0], 2).len(), drops(ports[0].counters())), (2, vec![("send_error", 1)]));
}

#[test]
#[cfg(target_os = "linux")]
fn what_the_kernel_drops_is_counted() {
    use tickmesh_pmd::DropReason;

    let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut bot = connect(peer.local_addr().unwrap(), 1).unwrap();
    let address = bot.endpoint_addr(0).unwrap();
    let buffer = socket2::SockRef::from(&peer).recv_buffer_size().unwrap();
    let flood = buffer as u64 / 1000 + 100;
    (0..flood).for_each(|_| assert!(peer.send_to(&[0; 1000], address).is_ok()));
    // The count comes with the first datagram after the drops.
    until("the drop count", || {
        drain(&mut bot, START);
        peer.send_to(b"x", address).unwrap();
        bot.counters().rx_packets + bot.counters().dropped(DropReason::KernelOverflow) > flood
            && bot.counters().dropped(DropReason::KernelOverflow) > 0
    });
    assert!(bot.counters().dropped(DropReason::KernelOverflow) < flood);
}

#[test]
fn an_empty_pool_is_counted_and_refills_from_another_thread() {
    let (mut ports, _) = server(1);
    let held: Vec<_> = std::iter::from_fn(|| ports[0].allocate()).collect();
    let capacity = held.len();
    assert_eq!(drops(ports[0].counters()), [("pool_empty", 1)]);
    assert!(!ports[0].receive(START, &mut Vec::new()));
    std::thread::spawn(move || drop(held)).join().unwrap();
    assert_eq!(std::iter::from_fn(|| ports[0].allocate()).collect::<Vec<_>>().len(), capacity);
}

#[test]
fn a_server_on_two_addresses_starts_a_conversation_from_the_one_of_the_peers_version() {
    let addresses = ["127.0.0.1:0", "[::1]:0"].map(|it| it.parse().unwrap());
    let mut server = tickmesh_pmd::socket::listen_on_all(&addresses, 1).unwrap().remove(0);
    let peers = addresses.map(|address| std::net::UdpSocket::bind(address).unwrap());
    for peer in peers.iter().chain(&peers) {
        let packet = server.allocate().unwrap();
        server.send(Duration::ZERO, packet, 1, &Flow::to(peer.local_addr().unwrap(), 0));
    }
    server.flush(Duration::ZERO);
    assert_eq!(server.counters().tx_packets, 4);
    assert_eq!(peers.map(|peer| peer.recv_from(&mut [0; 8]).unwrap().1), server.local_addrs()[..]);
}
