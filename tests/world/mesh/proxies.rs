//! All workers share the proxies.

use tickmesh_sim::{Fixed, State, Vec3};

use super::{LEASE, assert_clients_agree, join, unsettled, until};
use crate::probe::Token;
use crate::rig::{ms, token};

#[test]
fn nodes_with_unequal_workers_spread_their_proxies_and_keep_each_current() {
    let mut mesh = unsettled(1, 3, 1, LEASE, |_| {});
    mesh.run_for(ms(500));
    mesh.set_workers(5);
    mesh.add_node();
    until(&mut mesh, 3_000, "the mesh forms", |mesh| mesh.is_settled());
    let (watcher, _) = join(&mut mesh, 1, 1, "100 270");
    let stride = Vec3::new(Fixed::ratio(1, 60), Fixed::ZERO, Fixed::ZERO);
    let ids: Vec<_> =
        (0..200).map(|n| mesh.place(Token { stride, ..token(90 + n % 20, 240 + n / 20) })).collect();
    mesh.run_for(ms(3_000));

    let owned: Vec<_> = mesh.worker_totals(1).iter().map(|worker| worker.entities).collect();
    assert!(owned.iter().all(|owned| (20..60).contains(owned)), "{owned:?}");
    let now = mesh.now();
    let drawn: Vec<_> =
        mesh.player(watcher).client.entities(now).map(|(id, it)| (id, it.position().unwrap())).collect();
    assert_eq!(drawn.len(), ids.len());
    for (id, position) in drawn {
        assert!(mesh.entity(id).unwrap().1.position().unwrap().is_within(Fixed::ratio(1, 2), position));
    }
    assert_clients_agree(&mesh);
}
