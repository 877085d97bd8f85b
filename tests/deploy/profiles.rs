//! The real binary, on devices that behave as the drivers of NICs do.

use std::net::TcpListener;

use crate::namespace::{isolated, run};
use crate::nics::{ENA, IAVF, PROFILES, Profile};
use crate::support::{Home, count, per_queue};

const ON_A_RING: &str = "serve --json --duration 60 --vdev net_ring0 --mbufs 4095";

fn home(profile: &Profile, more: &[(&'static str, &str)]) -> Home {
    let mut home = Home::new();
    home.environment = profile.environment();
    home.environment.extend(more.iter().map(|&(name, value)| (name, value.into())));
    home
}

#[test]
fn bots_play_with_serve_on_every_profile() {
    for profile in PROFILES {
        isolated(|_| {
            let home = home(&profile, &[]);
            let flags = "--vdev net_tap0,iface=game0 --mbufs 8191 --workers 2 --players 10 \
                         --listen [2001:2::1]:40000 --listen 198.18.0.1:40000";
            let (server, address) = home.serve_with(flags);
            run(
                "ip address add 2001:2::2/64 dev game0 nodad; ip address add 198.18.0.2/24 dev game0; ip link set game0 up",
            );
            home.play(address, 5, "--duration 0.3");
            home.play(([198, 18, 0, 1], 40_000).into(), 5, "--duration 0.3");
            let summary = server.stop().json(0);
            assert_eq!((&summary["pmd"], count(&summary["counters"]["joins"])), (&profile.driver.into(), 10));
        });
    }
}

#[test]
fn after_a_reset_or_a_removal_the_server_saves_and_exits_with_1() {
    for (profile, is_removed, cause) in
        [(IAVF, "0", "needs a reset"), (ENA, "0", "needs a reset"), (IAVF, "1", "removed")]
    {
        let mut home = home(&profile, &[("PROFILE_FAILS_AFTER_MS", "1000"), ("PROFILE_REMOVED", is_removed)]);
        let ran = home.run(&format!("{ON_A_RING} --state-dir world"));
        assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{ran:?}");
        let summary: serde_json::Value = serde_json::from_str(ran.stdout.lines().next().unwrap()).unwrap();
        assert!(count(&summary["ticks"]) < 6 * 60, "{summary}");
        home.environment.clear();
        home.run("serve --listen 127.0.0.1:0 --duration 0.1 --state-dir world --resume").output();
    }
}

#[test]
fn a_node_leaves_etcd_alone_until_its_link_is_up() {
    let (home, etcd) =
        (home(&IAVF, &[("PROFILE_LINK_AFTER_MS", "600000")]), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut server =
        home.start(&format!("{ON_A_RING} --state-dir world --etcd http://{}", etcd.local_addr().unwrap()));
    server.await_line("waiting for the link");
    let ran = server.stop();
    assert!(ran.code == Some(1) && ran.stderr.contains("the link is down"), "{ran:?}");
    etcd.set_nonblocking(true).unwrap();
    assert!(etcd.accept().is_err());
}

#[test]
fn serve_has_the_nic_steer_each_client_to_its_worker_unless_it_is_told_not_to() {
    let forwarded = |more: &'static str| {
        isolated(move |_| {
            let home = home(&IAVF, &[]);
            let flags =
                "--vdev net_tap0,iface=game0 --mbufs 8191 --workers 2 --players 40 --listen 198.18.0.1:40000";
            let (server, address) = home.serve_with(&format!("{flags} {more}"));
            run("ip address add 198.18.0.2/24 dev game0; ip link set game0 up");
            home.play(address, 40, "--duration 2");
            let summary = server.stop().json(0);
            let received: u64 = per_queue(&summary, "rx_packets").iter().sum();
            let share = count(&summary["counters"]["forwarded"]) as f64 / received as f64;
            assert_eq!(share < 0.2, more.is_empty(), "{share}");
        })
    };
    ["", "--flow-rules false"].into_iter().for_each(forwarded);
}
