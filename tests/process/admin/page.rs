//! The live page, in a real browser.

mod actions;
mod map;
mod players;
mod profile;

use serde_json::json;

use super::browser::{Browser, WIDTHS};
use super::{have, serve};
use crate::player::Player;
use crate::support::Home;

const MARKUP: &str = "<img/src=x/onerror=document.title='run'>&amp;";

/// An expression: whether the canvas `id` has a pixel of about that colour.
fn shows(id: &str, [red, green, blue]: [u8; 3]) -> String {
    format!(
        "(({{width, height}} = {id}) => {id}.getContext('2d').getImageData(0, 0, width, height).data)()
            .some((it, at, all) => at % 4 == 0 && all[at + 3] > 200
                && Math.hypot(it - {red}, all[at + 1] - {green}, all[at + 2] - {blue}) < 30)"
    )
}

/// Types `text` into the search, and follows its first match.
fn follow(page: &mut Browser, text: &str) {
    page.click("#search");
    page.insert(text);
    page.press("Enter");
    page.await_truth("followed.matches(':focus')");
}

/// An expression: the pixel of the map's canvas for a place, given in shares of the side, while all of the world shows.
fn pixel([x, y]: [f64; 2]) -> String {
    format!(
        "(({{clientWidth: width, clientHeight: height}}, size = Math.min(width - 24, height - 2)) =>
            [width / 2 + ({x} - 0.5) * size, height / 2 + ({y} - 0.5) * size])(map)"
    )
}

#[test]
fn the_page_draws_a_world_keeps_a_name_as_text_and_says_when_the_server_has_gone() {
    if !have("chromium") {
        return;
    }
    let home = Home::new();
    let (server, address, admin) = serve(&home, "--workers 2 --workload field --players 40");
    let origin = format!("http://{}/", admin.address);
    let mut page = Browser::open(&home, &admin.link());
    page.await_truth(
        "state.textContent == 'ready' && document.querySelector('#figures b').textContent == '0'",
    );

    let _bots =
        home.start(&format!("loadgen --server {address} --players 40 --first-client-id 2 --duration 60"));
    let player = Player::join(&home, address, &format!("--user-data {MARKUP}"));
    player.socket.send_to(b"noise", address).unwrap();
    page.await_truth("document.querySelectorAll('#clients tbody tr').length == 41");
    page.await_truth("document.getElementById('map-note').textContent.endsWith('41 entities')");
    let names = "[...document.querySelectorAll('#clients tbody .name')].map((it) => it.textContent).join('')";
    assert_eq!(page.value(names), MARKUP);
    assert_eq!(page.value("[document.title, document.images.length]"), json!(["arena · tickmesh", 1]));

    let (first_worker, second_worker, median, heat) =
        ([90, 169, 255], [255, 180, 84], [83, 213, 232], [232, 88, 96]);
    page.await_truth(
        &[shows("map", first_worker), shows("map", second_worker), shows("latency", median)].join(" && "),
    );
    page.await_truth("document.querySelectorAll('#workers .load i').length == 16 && drops.textContent.includes('connection.')");
    assert_eq!(page.value(&shows("map", heat)), false);
    page.value("document.querySelector('[value=density]').click()");
    page.await_truth(&shows("map", heat));
    page.hover([300.0, 450.0]);
    page.await_truth("pointer.textContent.includes('worker')");
    admin.post("drain", "").json(202);
    page.await_truth("state.textContent.startsWith('draining, 4 min')");
    page.assert_clean(&origin);

    drop(server);
    page.await_text("state", "gone");
    page.await_text("cause", "crashed or was cut off before the drain was seen to finish");
    page.await_text("contact", "Last contact at ");
}

#[test]
fn the_link_on_a_terminal_opens_the_page_with_no_typing_and_any_other_link_asks_for_the_token() {
    if !have("chromium") || !have("script") {
        return;
    }
    let (home, token) = (Home::new(), "a+token&with#signs%");
    home.write("tickmesh-admin.key", token);
    let mut terminal = home.start_in_shell(
        r#"exec script --quiet --command "exec ${*@Q}" /dev/null >&2"#,
        "serve --listen 127.0.0.1:0 --admin 0 --duration 60",
    );
    let line = terminal.await_line("live page at ");
    let link = line.split_whitespace().last().unwrap();
    let origin = link.split_once('#').unwrap().0;

    let mut page = Browser::open(&home, origin);
    page.await_truth("state.textContent == 'needs the admin token' && token.checkVisibility()");
    page.call("Page.navigate", json!({"url": link}));
    page.await_truth("state.textContent == 'ready' && !token.checkVisibility() && location.hash == ''");
    page.value("window.isOld = true; location.reload()");
    page.await_truth("!window.isOld && state.textContent == 'ready'");
    terminal.stop();
}

#[test]
fn the_page_shows_rooms_in_place_of_the_map() {
    if !have("chromium") {
        return;
    }
    let (home, flags) = (Home::new(), "--game duel --mode lockstep");
    let (_server, address, admin) = serve(&home, &format!("{flags} --workers 2 --stall-limit-ms 60000"));
    let _bots = home.start(&format!("loadgen --server {address} {flags} --players 12 --duration 60"));
    admin.await_players(12);
    let origin = format!("http://{}/", admin.address);
    let mut page = Browser::open(&home, "about:blank");
    for width in WIDTHS {
        page.visit(&admin.link(), width);
        page.await_truth("document.querySelectorAll('.room').length == 6 && document.querySelectorAll('.room .dot').length == 12");
        assert_eq!(
            page.value("[map.checkVisibility(), figures.textContent.includes('in 6 rooms')]"),
            json!([false, true])
        );
        let member = &admin.read("rooms")["rooms"][5]["members"][1];
        let id = member["id"].as_str().unwrap();
        assert_eq!(admin.read(&format!("rooms?find={id}"))["matches"], 1);
        follow(&mut page, id);
        page.await_text("followed-figures", member["room"].as_str().unwrap());
        page.await_text("room-tiles", member["room"].as_str().unwrap());
        page.assert_nothing_cut_off();
    }
    page.assert_clean(&origin);
}
