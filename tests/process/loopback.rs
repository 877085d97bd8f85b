//! `serve` and `loadgen` as two processes, on kernel sockets.

mod admission;

use crate::support::{Home, count, in_use, per_queue};

fn bots_play_and_leave(workers: usize, tick_hz: u16) {
    let home = Home::new();
    let (server, address) =
        home.serve(&format!("--workload field --players 100 --workers {workers} --tick-hz {tick_hz}"));
    let bots = home.play(address, 100, "--workload field --duration 2");
    for key in ["mean_visible", "bytes_per_client_s", "snapshots_delivered"] {
        assert!(bots[key].as_f64().unwrap() > 0.0, "{key} in {bots}");
    }
    let summary = server.stop().json(0);
    let counters = &summary["counters"];
    assert_eq!([&counters["joins"], &counters["timeouts"], &counters["kicks"]].map(count), [100, 0, 0]);
    assert!(count(&counters["disconnects"]) > 0 && count(&counters["session_handoffs"]) > 0, "{summary}");
    assert_eq!(in_use(&summary, "snapshots"), vec![true; workers], "{summary}");
    assert!(summary["tick_hz"] == tick_hz && summary["pmd"].is_null(), "{summary}");
    assert!(summary["busy_s_per_s"].is_number() && summary["tick_p99_ms"].is_number(), "{summary}");
    assert!(count(&summary["ticks"]) > 0 && count(&summary["handoffs"]) > 0, "{summary}");
    assert!(u64::from_str_radix(summary["world_hash"].as_str().unwrap(), 16).is_ok());
}

#[test]
fn bots_play_against_three_workers() {
    bots_play_and_leave(3, 60);
}

#[test]
fn bots_play_against_two_workers_at_144_hz() {
    bots_play_and_leave(2, 144);
}

#[test]
fn loadgen_adds_the_delay_and_loss_that_it_is_given() {
    let home = Home::new();
    let (_server, address) = home.serve("--workload people --players 200");
    let bots = home.play(address, 200, "--duration 2 --latency-ms 250 --jitter-ms 20 --loss 0.1");
    // A busy machine only adds to both.
    assert!(bots["ping_p50_ms"].as_f64().unwrap() > 500.0, "{bots}");
    assert!(bots["snapshots_delivered"].as_f64().unwrap() < 0.95, "{bots}");
    let drops = bots["drops"].as_object().unwrap();
    assert!(count(&drops["bots.injected_loss"]) > 500, "{bots}");
    assert!(!drops.contains_key("bots.pool_empty") && !drops.contains_key("bots.delay_queue_full"), "{bots}");
}

#[test]
fn bots_have_ports_of_their_own_and_each_queues_count_is_printed() {
    let home = Home::new();
    let (server, address) = home.serve("--workers 4 --players 100");
    home.play(address, 100, "--duration 0.5");
    let ran = server.stop();
    // The kernel hashes flows to sockets, so a single flow would fill a single queue.
    let summary = ran.json(0);
    let received = per_queue(&summary, "rx_packets");
    assert_eq!(in_use(&summary, "rx_packets"), [true; 4], "{summary}");
    assert!(received.iter().all(|packets| ran.stderr.contains(&format!("queue {packets} in"))), "{ran:?}");
}

#[test]
fn bots_beyond_a_servers_room_are_told_that_it_is_full() {
    let home = Home::new();
    let (_server, address) = home.serve("--max-clients 8");
    let ran = home.run(&format!("loadgen --server {address} --players 10 --duration 0.2 --json"));
    assert_eq!(ran.json(1)["players"], 8);
    assert!(ran.stderr.contains("2 of 10 bots are not playing") && ran.stderr.contains("is full"), "{ran:?}");
}

#[test]
fn a_live_recording_replays_to_the_servers_last_hash() {
    let home = Home::new();
    let (server, address) = home.serve("--workload battle --players 30 --workers 2 --record live.tmrec");
    home.play(address, 30, "--duration 1");
    let live = server.stop().json(0);
    let replay = home.run("replay verify live.tmrec --workers 3 --json").json(0);
    assert_eq!((&replay["ticks"], &replay["world_hash"]), (&live["ticks"], &live["world_hash"]));
}

#[test]
fn a_full_disk_stops_the_recording_loudly_and_the_game_goes_on() {
    let home = Home::new();
    let (mut server, address) = home.serve("--record /dev/full");
    let complaint = server.await_line("the recording has stopped");
    assert!(complaint.starts_with("error: ") && complaint.contains("No space left"), "{complaint}");
    home.play(address, 10, "--duration 0.5");
    let ran = server.stop();
    assert_eq!(ran.json(1)["counters"]["joins"], 10);
    assert!(ran.stderr.contains("the recording stopped early"), "{ran:?}");
}
