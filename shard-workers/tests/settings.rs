//! Settings that a node cannot run with are refused, by name.

use std::time::Duration;

use tickmesh_duel::Duel;
use tickmesh_rooms::SyncSettings;
use tickmesh_shard_workers::{RoomSettings, Settings};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Fixed, Setup, Tick};

#[test]
fn a_setting_that_would_divide_by_zero_or_overflow_is_refused() {
    let setup = Setup::new("default", 2, 60);
    let genesis = Genesis { setup, seed: 1, tick: Tick(0), max_rewind_ms: 0, key: None };
    let sound = Settings::new(&genesis, &genesis.rules::<Duel>().unwrap());
    assert_eq!(Settings { journal: Some(1), ..sound.clone() }.check(), Ok(()));
    let assert_refused = |name: &str, spoil: fn(&mut Settings)| {
        let mut settings = sound.clone();
        spoil(&mut settings);
        assert!(settings.check().is_err_and(|why| why.contains(name)), "{name}: {:?}", settings.check());
    };
    assert_refused("journal", |it| it.journal = Some(0));
    assert_refused("journal", |it| it.journal = Some(u64::MAX));
    assert_refused("rejoin_grace", |it| it.rejoin_grace = Some(Duration::MAX));
    assert_refused("tick_hz", |it| it.genesis.setup.tick_hz = 0);
    assert_refused("players", |it| it.genesis.setup.players = u32::MAX);
    assert_refused("first tick", |it| it.genesis.tick = Tick::NEVER);
    assert_refused("max_rewind_ms", |it| it.genesis.max_rewind_ms = u16::MAX);
    assert_refused("view radius", |it| it.views.radius = Fixed::ZERO);
    assert_refused("view radius", |it| it.views.radius = Fixed::int(32_767));
    assert_refused("stall_limit_ms", |it| {
        it.rooms = Some(RoomSettings { stall_limit_ms: 0, ..RoomSettings::new(SyncSettings::LOCKSTEP) });
    });
}
