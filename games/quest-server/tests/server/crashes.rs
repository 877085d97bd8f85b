//! Purchases that are retried through `kill -9`. `TICKMESH_KILLS=20` makes it 1,000 purchases through 20 kills.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use crate::etcd::Etcd;
use crate::rig::{SWORD, Urls, start};
use crate::support::{Home, until};

const PURCHASES_PER_KILL: u32 = 50;
const BUYERS: usize = 4;

/// Sends one purchase to each node in turn until two answers have come. Every other goes to the admin API, where no
/// database hides a repeat from the server.
fn buy(nodes: &Mutex<Vec<Urls>>, [id, secret]: &[String; 2], number: u32) {
    let mut attempts = number as usize..;
    let answers = [(); 2].map(|()| {
        until("a purchase", || {
            let urls =
                nodes.lock().map(|nodes| nodes[attempts.next().unwrap() % nodes.len()].clone()).unwrap();
            let (key, command) = (number.to_string(), json!({"Grant": {"sort": SWORD, "count": 1}}));
            let (status, answer) = match number % 2 {
                0 => urls.web("buy", secret, json!({"order": key, "sort": SWORD, "count": 1})),
                _ => urls.api("post", json!({"client": id, "key": key, "command": command})),
            };
            assert!([0, 200, 404, 503, 504].contains(&status), "{status}: {answer}");
            (status == 200).then_some(answer)
        })
    });
    assert_eq!(answers[0], answers[1]);
}

fn purchases_are_applied_once(home: &Home, nodes: usize, flags: &str) {
    let kills = std::env::var("TICKMESH_KILLS").map_or(3, |kills| kills.parse().unwrap());
    let (purchases, started) = (kills * PURCHASES_PER_KILL, AtomicU32::new(0));
    let mut runs = 0;
    let mut start = || {
        runs += 1;
        start(home, &format!("--set logout_s=3600 --rejoin-grace 3600 --record {runs}.tmrec {flags}"))
    };
    let (mut servers, urls): (Vec<_>, Vec<_>) = (0..nodes).map(|_| start()).unzip();
    let account = urls[0].open_account("Ada");
    urls[0].log_in(&account[1]).leave();
    let urls = Mutex::new(urls);
    std::thread::scope(|scope| {
        for _ in 0..BUYERS {
            scope.spawn(|| {
                let numbers = std::iter::repeat_with(|| started.fetch_add(1, Ordering::Relaxed));
                numbers
                    .take_while(|&number| number < purchases)
                    .for_each(|number| buy(&urls, &account, number));
            });
        }
        for kill in 0..kills {
            let due = kill * PURCHASES_PER_KILL + PURCHASES_PER_KILL / 3;
            until("more purchases", || (started.load(Ordering::Relaxed) > due).then_some(()));
            // Dropping a server kills it, in the middle of the other buyers' purchases.
            let node = kill as usize % nodes;
            drop(servers.remove(node));
            let (server, new) = start();
            servers.insert(node, server);
            urls.lock().unwrap()[node] = new;
        }
    });
    assert_eq!(urls.into_inner().unwrap()[0].log_in(&account[1]).count(SWORD), purchases);
    drop(servers);

    std::fs::remove_file(home.path("quest.sqlite")).unwrap();
    for run in 1..=runs {
        home.run(&format!("replay verify {run}.tmrec --workers 2")).output();
    }
}

#[test]
fn on_one_node() {
    purchases_are_applied_once(&Home::new(), 1, "--workers 2");
}

#[test]
fn on_three_nodes() {
    let home = Home::new();
    let etcd = Etcd::start(&home, "http", "");
    purchases_are_applied_once(&home, 3, &format!("--etcd {}", etcd.url));
}
