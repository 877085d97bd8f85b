//! What `market` saves is neither lost nor doubled by a failing store, a failing disk or `kill -9`.

use std::collections::BTreeSet;
use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant, SystemTime};

use tickmesh::client::{Client, Config, ConnectToken, Delivery, Ended, Status};
use tickmesh_market::{Good, Input, Market, Offer};
use tickmesh_sim::Random;
use tickmesh_wire::{PrivateKey, TokenParams};

use crate::admin::Admin;
use crate::support::{Home, Process, count, until};

const WORLD: &str = "--game market --players 1 --protocol-id 1";
const BAG: &str = "100 100";

/// A backend with its store, and the players that it has sent in.
struct Studio {
    home: Home,
    key: PrivateKey,
    random: Random,
    began: Instant,
    traders: Vec<(Client<Market>, UdpSocket)>,
}

impl Studio {
    fn new() -> Self {
        let mut home = Home::new();
        home.run("keygen").output();
        fs::create_dir(home.path("store")).unwrap();
        home.environment.push(("MARKET_SAVES", home.path("store/saves")));
        let key = PrivateKey::from_hex(&home.read("tickmesh.key")).unwrap();
        Self { home, key, random: Random::new(1), began: Instant::now(), traders: Vec::new() }
    }

    /// Takes the store away, as when a database restarts, or brings it back.
    fn set_store(&self, is_up: bool) {
        let [up, down] = ["store", "store.down"].map(|name| self.home.path(name));
        _ = if is_up { fs::rename(down, up) } else { fs::rename(up, down) };
    }

    fn saves(&self) -> Vec<String> {
        fs::read_to_string(self.home.path("store/saves"))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    fn seed(&mut self) -> [u8; 32] {
        std::array::from_fn(|_| self.random.bits() as u8)
    }

    fn token(&mut self, servers: &[SocketAddr], client_id: u64, bag: &str) -> ConnectToken {
        let (created, mut user_data) = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs(), [0; 256]);
        user_data[..bag.len()].copy_from_slice(bag.as_bytes());
        let params = TokenParams {
            protocol_id: 1,
            client_id,
            servers,
            created,
            expires: created + 120,
            timeout_seconds: 5,
            user_data,
        };
        let seed = self.seed();
        ConnectToken::issue(&self.key, &params, seed).unwrap()
    }

    /// Returns the trader's place.
    fn connect(&mut self, token: ConnectToken) -> usize {
        let (socket, seed) = (UdpSocket::bind("127.0.0.1:0").unwrap(), self.seed());
        socket.set_nonblocking(true).unwrap();
        self.traders.push((Client::new(token, seed, self.began.elapsed(), Config::default()), socket));
        self.traders.len() - 1
    }

    /// Lets every trader receive, walk, make an offer and send.
    fn play(&mut self) {
        let (now, mut buffer) = (self.began.elapsed(), [0; 2_048]);
        let avatars: Vec<_> = self.traders.iter().filter_map(|(client, _)| client.avatar_id()).collect();
        for (place, (client, socket)) in self.traders.iter_mut().enumerate() {
            while let Ok((length, from)) = socket.recv_from(&mut buffer) {
                client.handle_datagram(now, from, &mut buffer[..length]);
            }
            while client.input_due(now) {
                let walk = Some(Random::new(now.as_secs()).fork(place as u64).angle());
                client.push_input(now, Input { walk, gather: false, buying: Some(Good(place as u8 % 2)) });
                if self.random.one_in(4) {
                    let to = avatars[self.random.below(avatars.len() as u32) as usize];
                    _ = client.send(Delivery::Reliable, Offer(to, Good(self.random.below(2) as u8), 3));
                }
            }
            while let Some((to, length)) = client.poll_transmit(now, &mut buffer) {
                _ = socket.send_to(&buffer[..length], to);
            }
        }
    }

    /// Plays until the trader is in or has been turned away.
    fn outcome(&mut self, trader: usize) -> Status {
        until("the trader to be answered", || {
            self.play();
            Some(self.traders[trader].0.status()).filter(|status| *status != Status::Connecting)
        })
    }

    fn join(&mut self, server: SocketAddr, client_id: u64) -> (usize, ConnectToken) {
        let token = self.token(&[server], client_id, BAG);
        let trader = self.connect(token.clone());
        assert_eq!(self.outcome(trader), Status::Playing);
        (trader, token)
    }

    fn leave(&mut self, trader: usize) {
        self.traders[trader].0.disconnect();
        self.play();
    }

    #[track_caller]
    fn assert_refused(&mut self, token: ConnectToken, words: &str) {
        let trader = self.connect(token);
        let status = self.outcome(trader);
        assert!(
            matches!(&status, Status::Ended(Ended::Farewell { text, .. }) if text.contains(words)),
            "{status:?}"
        );
    }
}

fn metric(admin: &Admin, name: &str) -> u64 {
    let metrics = admin.get("/metrics");
    let value =
        metrics.text().lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
    value.unwrap_or_else(|| panic!("there is no metric {name}"))
}

#[test]
fn a_failed_save_is_tried_again_in_order_and_outlasts_a_crash_and_a_stop() {
    let mut studio = Studio::new();
    studio.set_store(false);
    let (mut server, address) = studio.home.serve(&format!("{WORLD} --state-dir state --admin 0"));
    let admin = Admin::of(&studio.home, &mut server);
    for client_id in [2, 1] {
        let (trader, _) = studio.join(address, client_id);
        studio.leave(trader);
        until("the save to wait", || {
            (metric(&admin, "tickmesh_outbox_waiting") == 3 - client_id).then_some(())
        });
    }
    until("retries", || (metric(&admin, "tickmesh_outbox_retries_total") > 2).then_some(()));
    admin.post("checkpoint", "").json(202);
    drop(server);

    let stopped = studio.home.serve(&format!("{WORLD} --state-dir state")).0.stop();
    assert!(stopped.stderr.contains("2 outbox items wait in the state directory"), "{}", stopped.stderr);
    studio.set_store(true);
    for stored in [2, 0] {
        let summary = studio.home.serve(&format!("{WORLD} --state-dir state")).0.stop().json(0);
        assert_eq!(count(&summary["outbox"]["stored"]), stored, "{summary}");
    }
    assert_eq!(studio.saves(), ["2: 100 100", "1: 100 100"]);
}

#[test]
fn without_a_state_directory_waiting_saves_are_in_a_file_before_a_second_signal_can_end_the_server() {
    for store_returns in [false, true] {
        let mut studio = Studio::new();
        studio.set_store(false);
        let (mut server, address) = studio.home.serve(WORLD);
        studio.join(address, 7);
        server.signal(libc::SIGTERM);
        let warning = server.await_line("for the game to store 1 outbox items");
        let list = warning.trim().rsplit(' ').next().unwrap();
        assert!(studio.home.read(list).contains("Saved(7, [100, 100])"), "{}", studio.home.read(list));
        if store_returns {
            studio.set_store(true);
            server.finish().output();
            assert!(studio.saves() == ["7: 100 100"] && !studio.home.path(list).exists());
        }
    }
}

#[test]
fn a_player_whose_save_is_stored_stays_gone_after_a_crash_and_their_token_stays_spent() {
    let mut studio = Studio::new();
    let (server, address) = studio.home.serve(&format!("{WORLD} --state-dir state"));
    let (trader, token) = studio.join(address, 1);
    studio.leave(trader);
    until("the save", || studio.saves().pop());
    drop(server);
    let (server, _) =
        studio.home.serve_with(&format!("{WORLD} --state-dir state --listen {address} --rejoin-grace 0"));
    studio.assert_refused(token, "used before");
    let counters = &server.stop().json(0)["counters"];
    assert_eq!([&counters["avatars_abandoned"], &counters["joins"]], [0; 2], "{counters}");
}

#[test]
fn a_server_that_cannot_write_its_state_is_not_ready_and_admits_nobody_until_it_can() {
    let mut studio = Studio::new();
    let (mut server, address) = studio.home.serve(&format!("{WORLD} --state-dir state --admin 0"));
    let admin = Admin::of(&studio.home, &mut server);
    let obstacle = studio.home.path("state/segment-00000002.jsonl");
    fs::create_dir(&obstacle).unwrap();
    assert!(admin.post("checkpoint", "").json(507)["error"].as_str().unwrap().contains("was not written"));
    assert!(
        admin.get("/readyz").text().contains("not_saving")
            && metric(&admin, "tickmesh_state_not_saving") == 1
    );
    let token = studio.token(&[address], 1, BAG);
    studio.assert_refused(token, "cannot save its world");
    fs::remove_dir(obstacle).unwrap();
    until("readiness", || (metric(&admin, "tickmesh_ready") == 1).then_some(()));
    studio.join(address, 1);
}

/// Kills a server again and again, while traders come and go and the store is down for a fifth of the time.
/// `TICKMESH_KILLS` sets how often.
fn goods_outlast_kills(mut studio: Studio, nodes: usize, flags: &str) {
    let kills = std::env::var("TICKMESH_KILLS").map_or(4, |kills| kills.parse().unwrap());
    let flags = format!("{WORLD} {flags} --state-dir state --workers 2 --checkpoint-every 1");
    let (mut servers, mut addresses): (Vec<Process>, Vec<_>) =
        (0..nodes).map(|_| studio.home.serve(&flags)).unzip();
    let (mut tokens, mut played) = (Vec::<ConnectToken>::new(), 0);
    for _ in 0..kills {
        let end =
            Instant::now() + Duration::from_millis((500 + studio.random.below(1_500 * nodes as u32)).into());
        while Instant::now() < end {
            if studio.random.one_in(20) {
                let is_up = !studio.random.one_in(5);
                studio.set_store(is_up);
            }
            if studio.traders.len() < 8 || studio.random.one_in(30) {
                addresses.rotate_left(1);
                servers.rotate_left(1);
                tokens.push(studio.token(&addresses, tokens.len() as u64, BAG));
                // One in four is a cheat, who sends a recent token again.
                let age = if studio.random.one_in(4) {
                    studio.random.below(tokens.len().min(12) as u32)
                } else {
                    0
                };
                studio.connect(tokens[tokens.len() - 1 - age as usize].clone());
            }
            if studio.traders.len() > 8 {
                played += u32::from(studio.traders[0].0.status() == Status::Playing);
                studio.leave(0);
                studio.traders.remove(0);
            }
            studio.play();
            std::thread::sleep(Duration::from_millis(5));
        }
        servers[0].signal(libc::SIGKILL);
        servers.remove(0).finish();
        // A node with the dead one's address would wait for its lease to run out.
        let listen = if nodes == 1 { addresses[0].to_string() } else { "127.0.0.1:0".to_owned() };
        let (server, address) = studio.home.serve_with(&format!("{flags} --listen {listen}"));
        servers.insert(0, server);
        addresses[0] = address;
        studio.traders.retain(|_| nodes > 1);
    }
    studio.set_store(true);
    servers.into_iter().for_each(|server| drop(server.stop().json(0)));
    let (mut last, _) = studio.home.serve(&format!("{flags} --rejoin-grace 0 --admin 0"));
    let admin = Admin::of(&studio.home, &mut last);
    until("the restore", || {
        (nodes == 1 || metric(&admin, "tickmesh_mesh_nodes_restoring") == 0).then_some(())
    });
    assert_eq!(count(&last.stop().json(0)["outbox"]["waiting"]), 0);

    // A save that a crash gave again is the same line.
    let (saves, mut accounts, mut wood) = (BTreeSet::from_iter(studio.saves()), BTreeSet::new(), 0);
    for save in &saves {
        let numbers: Vec<u64> = save.split([':', ' ']).filter_map(|word| word.parse().ok()).collect();
        assert!(accounts.insert(numbers[0]) && numbers[1] + numbers[2] == 200, "{save} in {saves:?}");
        wood += numbers[1];
    }
    let traded = saves.iter().filter(|save| !save.ends_with(BAG)).count();
    println!(
        "{kills} kills: {} of {} accounts joined, {traded} traded, {wood} wood",
        saves.len(),
        tokens.len()
    );
    assert_eq!(wood, 100 * saves.len() as u64, "{saves:?}");
    assert!(traded > 0 && saves.len() >= played as usize / 2, "{played} played: {saves:?}");
}

#[test]
fn goods_outlast_kills_of_one_node() {
    goods_outlast_kills(Studio::new(), 1, "");
}

#[cfg(feature = "etcd")]
#[test]
fn goods_outlast_kills_among_three_nodes() {
    let studio = Studio::new();
    let home = Home::new();
    let etcd = crate::etcd::Etcd::start(&home, "http", "");
    goods_outlast_kills(studio, 3, &format!("--etcd {} --lease 2", etcd.url));
}

#[cfg(feature = "etcd")]
#[test]
fn newcomers_join_while_a_dead_nodes_directory_cannot_be_read_and_the_meshs_key_admits_nobody() {
    let mut studio = Studio::new();
    let etcd = crate::etcd::Etcd::start(&studio.home, "http", "");
    let flags = format!("{WORLD} --state-dir state --etcd {} --lease 3 --admin 0", etcd.url);
    let (mut first, address) = studio.home.serve(&flags);
    let nodes = |studio: &Studio| {
        let entries = fs::read_dir(studio.home.path("state")).unwrap().map(|entry| entry.unwrap().path());
        entries.filter(|path| path.is_dir()).collect::<BTreeSet<_>>()
    };
    let (before, second) = (nodes(&studio), studio.home.serve(&flags).0);
    first.await_line("the world is shared among 2");
    let admin = Admin::of(&studio.home, &mut first);
    // The search for this account needs an answer from the second node.
    studio.join(address, 3);
    drop(second);
    let damaged = nodes(&studio).difference(&before).next().unwrap().clone();
    for file in fs::read_dir(&damaged).unwrap() {
        fs::write(file.unwrap().path(), "damaged").unwrap();
    }
    first.await_line("cannot be restored");
    until("the metric", || (metric(&admin, "tickmesh_mesh_nodes_unreadable") == 1).then_some(()));
    studio.join(address, 1);

    studio.key = PrivateKey::from_hex(&studio.home.read("state/mesh.key")).unwrap();
    let token = studio.token(&[address], 2, BAG);
    studio.assert_refused(token, "sealed with the wrong key");

    // After a restart of the whole mesh, no node knows whose avatars the directory holds.
    first.stop().json(0);
    let (mut last, _) = studio.home.serve(&flags);
    let admin = Admin::of(&studio.home, &mut last);
    until("the probe to fail", || admin.get("/readyz").text().contains("not_restored").then_some(()));
    fs::remove_dir_all(damaged).unwrap();
    until("readiness", || (metric(&admin, "tickmesh_ready") == 1).then_some(()));
}
