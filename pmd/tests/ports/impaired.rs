//! Delay and loss added to a port.

use tickmesh_pmd::sim::Network;
use tickmesh_pmd::{DropReason, Flow, Impaired, Impairment, Port};

use crate::support::{CLIENTS, SERVER, START, drain, drops, echo, ms, send};

#[test]
fn wan_spreads_round_trips_over_its_range_and_loses_one_percent_each_way() {
    let network = Network::new(1);
    let mut server = network.server(SERVER, 1).remove(0);
    let mut bots = Impaired::new(network.clients(CLIENTS, 10_000), 10_000, &Impairment::WAN, 1);
    (0..10_000).for_each(|endpoint| send(&mut bots, START, &Flow::to(SERVER, endpoint), b"x"));
    let mut round_trips = Vec::new();
    for now in 0..200 {
        bots.flush(ms(now));
        echo(&mut server, ms(now));
        round_trips.extend(drain(&mut bots, ms(now)).iter().map(|_| now));
    }
    // Each half is rounded up to this loop's millisecond.
    assert_eq!((round_trips[0], round_trips[round_trips.len() - 1]), (22, 150));
    assert!((82..90).contains(&round_trips[round_trips.len() / 2]));
    let counters = bots.counters();
    assert!((70..130).contains(&(10_000 - server.counters().rx_packets)));
    assert!((150..250).contains(&counters.dropped(DropReason::InjectedLoss)));
    assert_eq!(counters.rx_packets + counters.total_dropped(), 10_000);
}

#[test]
fn what_the_delay_cannot_hold_is_dropped_and_counted() {
    let slow = Impairment { round_trip: ms(100)..=ms(100), jitter: ms(0), loss: 0.0 };
    let mut bots = Impaired::new(Network::new(1).clients(CLIENTS, 1), 1, &slow, 1);
    (0..5000).for_each(|_| send(&mut bots, START, &Flow::to(SERVER, 0), b"x"));
    bots.flush(ms(50));
    assert_eq!((bots.counters().tx_packets, drops(bots.counters())), (4096, vec![("delay_queue_full", 904)]));
}
