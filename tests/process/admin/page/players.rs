//! Finding, following and copying.

use serde_json::json;

use super::{Browser, MARKUP, WIDTHS, follow, have, pixel, serve};
use crate::player::Player;
use crate::support::Home;

#[test]
fn any_player_is_found_kept_and_marked_and_a_list_with_a_selection_says_that_it_is_paused() {
    if !have("chromium") {
        return;
    }
    let home = Home::new();
    let (_server, address, admin) = serve(&home, "--workers 2 --workload field --players 80");
    let _bots = home.start(&format!(
        "loadgen --server {address} --players 80 --first-client-id 15640443910000000000 --duration 100"
    ));
    let mut player = Player::join(&home, address, &format!("--client-id 7 --user-data {MARKUP}"));
    admin.await_players(81);
    let (side, client) = (admin.read("map")["side_m"].as_f64().unwrap(), admin.read("clients/7"));
    let place = [0, 1].map(|axis| client["avatar"]["position"][axis].as_f64().unwrap() / side);
    let is_marked =
        format!("map.getContext('2d').getImageData(...{}, 1, 1).data.every((it) => it > 250)", pixel(place));
    let mut page = Browser::open(&home, "about:blank");
    for width in WIDTHS {
        page.visit(&admin.link(), width);
        page.await_text("clients-note", "the worst 50 of 81");
        assert_eq!(page.value(&is_marked), false);
        follow(&mut page, "ONERROR");
        page.await_text("clients-note", "1 of 81 match");
        page.await_text("followed-name", MARKUP);
        page.await_text("followed-figures", client["avatar"]["id"].as_str().unwrap());
        page.await_truth(&is_marked);
        page.assert_nothing_cut_off();

        // The row stays while the list shows other players.
        page.click("#search");
        page.edit("selectAll");
        page.insert("156404439100000000");
        page.await_text("clients-note", "80 of 81 match, 50 shown");
        page.await_text("followed-name", MARKUP);
        page.assert_nothing_cut_off();
        page.click("#locate");
        page.await_truth("map.matches('.zoomed:focus')");

        page.tab_to(".follow");
        page.press("ArrowDown");
        let id =
            page.value("document.activeElement.closest('tr:nth-child(2)').querySelector('.id').textContent");
        page.press("Enter");
        page.await_text("followed-id", id.as_str().unwrap());
        page.tab_to("#copy");
        page.press("Enter");
        page.click("#search");
        page.edit("selectAll");
        page.edit("paste");
        assert_eq!(page.value("search.value"), id);
        page.await_text("clients-note", "1 of 81 match");

        page.value("search.blur(); getSelection().selectAllChildren(clients.querySelector('.id'))");
        page.await_text("clients", "paused");
        page.reveal("#clients .paused");
        assert_eq!(page.value("getSelection().toString()"), id);
        page.click("[value=loss]");
        page.await_truth("!clients.textContent.includes('paused')");
        assert_eq!(page.value("[document.title, document.images.length]"), json!(["arena · tickmesh", 1]));
        player.play_snapshots(1);
    }
    page.assert_clean(&format!("http://{}/", admin.address));
}
