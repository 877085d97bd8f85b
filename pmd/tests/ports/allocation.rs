//! No port allocates once it is warm.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tickmesh_pmd::sim::{Conditions, Network};
use tickmesh_pmd::{BURST, Flow, Impaired, Impairment, Port, socket};

use crate::support::{CLIENTS, SERVER, ms, send};

const ENDPOINTS: u32 = 50;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Warms up under twice the load, so that pools and queues have passed their steady peak.
fn assert_steady<S: Port, C: Port>(server: &mut S, clients: &mut C, address: std::net::SocketAddr) {
    let (mut requests, mut replies) = (Vec::with_capacity(BURST), Vec::with_capacity(BURST));
    let mut tick = |tick: u64, load: u32| {
        let now = ms(10 * tick);
        for n in 0..load {
            send(clients, now, &Flow::to(address, n % ENDPOINTS), b"request");
        }
        clients.flush(now);
        while server.receive(now, &mut requests) {
            requests.drain(..).for_each(|request| send(server, now, &request.flow, b"reply"));
        }
        server.flush(now);
        while clients.receive(now, &mut replies) {
            replies.clear();
        }
    };
    (0..30).for_each(|n| tick(n, 2 * ENDPOINTS));
    let before = ALLOCATIONS.get();
    (30..100).for_each(|n| tick(n, ENDPOINTS));
    assert_eq!(ALLOCATIONS.get(), before);
    assert!(clients.counters().rx_packets > 70 * u64::from(ENDPOINTS));
}

#[test]
fn the_simulated_network_allocates_nothing_once_warm() {
    let network = Network::new(1);
    network.set_conditions(Conditions {
        latency: ms(30),
        jitter: ms(20),
        duplication: 0.1,
        ..Default::default()
    });
    assert_steady(
        &mut network.server(SERVER, 1)[0],
        &mut network.clients(CLIENTS, ENDPOINTS as usize),
        SERVER,
    );
}

#[test]
fn impaired_sockets_allocate_nothing_once_warm() {
    let mut server = socket::listen(([127, 0, 0, 1], 0).into(), 1).unwrap().remove(0);
    let address = server.local_addr();
    let clients = socket::connect(address, ENDPOINTS as usize).unwrap();
    assert_steady(&mut server, &mut Impaired::new(clients, ENDPOINTS as usize, &Impairment::WAN, 1), address);
}

#[cfg(feature = "dpdk")]
#[test]
fn dpdk_ports_allocate_nothing_once_warm() {
    let mut link = crate::dpdk::ring_link(1, ENDPOINTS as usize, |_| ());
    assert_steady(&mut link.server_ports[0], &mut link.bots_port, SERVER);
}
