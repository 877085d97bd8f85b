//! The profiler's panel.

use super::{Browser, WIDTHS, have, serve};
use crate::support::Home;

#[test]
fn a_profile_shows_bytes_and_time_with_shares_that_add_up() {
    if !have("chromium") {
        return;
    }
    let home = Home::new();
    let (_server, address, admin) = serve(&home, "--workload field --players 20");
    let _bots = home.start(&format!("loadgen --server {address} --players 20 --duration 100"));
    admin.await_players(20);
    let mut page = Browser::open(&home, "about:blank");
    for width in WIDTHS {
        page.visit(&admin.link(), width);
        page.click("#profile-seconds");
        page.edit("selectAll");
        page.insert("0.5");
        page.press("Enter");
        page.await_text("profile-note", "Mbit/s sent");
        page.await_text("profile-bytes", "position");
        page.await_text("profile-time", "step");
        page.assert_nothing_cut_off();
        for table in ["profile-bytes", "profile-time"] {
            let shares = format!(
                "[...document.querySelectorAll('#{table} .share')].map((it) => parseFloat(it.textContent))"
            );
            let shares: Vec<f64> = serde_json::from_value(page.value(&shares)).unwrap();
            // The game's rows come first and then the engine's, each from the largest down.
            assert!(shares.chunk_by(|a, b| a >= b).count() <= 2, "{table}: {shares:?}");
            assert!((80.0..120.0).contains(&shares.iter().sum::<f64>()), "{table}: {shares:?}");
        }
    }
    page.assert_clean(&format!("http://{}/", admin.address));
}
