//! Moving about the map, and a mesh's ranges on it.

use super::{Browser, WIDTHS, have, pixel, serve};
use crate::support::Home;

/// Scrolls to the map, and returns the point on the screen that `place` has while all of the world shows.
fn point(page: &mut Browser, place: [f64; 2]) -> [f64; 2] {
    page.reveal("#map");
    let corner = "map.getBoundingClientRect()";
    serde_json::from_value(
        page.value(&format!("{}.map((it, axis) => it + {corner}['xy'[axis]])", pixel(place))),
    )
    .unwrap()
}

#[test]
fn keys_buttons_and_fingers_zoom_and_pan_the_map() {
    if !have("chromium") {
        return;
    }
    let home = Home::new();
    let (_server, _, admin) = serve(&home, "");
    let side = &admin.read("map")["side_m"];
    // Waits until the map has this share of the world's side at the point where it began with a quarter.
    let await_share = |page: &mut Browser, least: f64, most: f64| {
        let at = point(page, [0.25, 0.5]);
        page.hover(at);
        page.await_truth(&format!(
            "((x) => x > {least} && x < {most})(parseInt(pointer.textContent) / {side})"
        ));
    };
    let mut page = Browser::open(&home, "about:blank");
    for width in WIDTHS {
        page.visit(&admin.link(), width);
        page.await_text("map-note", "across");
        page.tab_to("#map");
        for (key, least, most) in [("+", 0.36, 0.39), ("ArrowRight", 0.41, 0.5), ("0", 0.24, 0.26)] {
            page.press(key);
            await_share(&mut page, least, most);
        }
        page.click("[aria-label='Zoom in']");
        await_share(&mut page, 0.36, 0.39);
        page.click("[aria-label='Zoom out']");
        await_share(&mut page, 0.24, 0.26);
    }
    let [far_left, left, right, far_right] = [0.1, 0.3, 0.7, 0.9].map(|x| point(&mut page, [x, 0.5]));
    page.touch(&[[left, far_left], [right, far_right]]);
    await_share(&mut page, 0.34, 0.41);
    page.touch(&[[right, left]]);
    await_share(&mut page, 0.5, 0.63);
}

#[cfg(feature = "etcd")]
#[test]
fn a_node_of_a_mesh_marks_the_other_nodes_range() {
    if !have("chromium") {
        return;
    }
    let (home, name) = (Home::new(), "europe-west-1a-game-node-0017");
    let etcd = crate::etcd::Etcd::start(&home, "http", "");
    let _first = etcd.node(&home, name, "--lease 20");
    let (mut second, _) = etcd.node(&home, "second", "--admin 0 --lease 20");
    let admin = crate::admin::Admin::of(&home, &mut second);
    let has_half = |status: &serde_json::Value| {
        status["mesh"]["nodes"][1]["area"].as_f64().is_some_and(|area| (0.4..0.6).contains(&area))
    };
    let mesh = &admin.read_when("status", has_half)["mesh"];
    let mut page = Browser::open(&home, "about:blank");
    for width in WIDTHS {
        page.visit(&admin.link(), width);
        page.await_text("nodes", name);
        page.assert_nothing_cut_off();
        // The two ends of the curve that the world is shared along.
        for (place, square) in [(0.1, 0), (0.9, mesh["territory"].as_array().unwrap().len() - 1)] {
            let is_own =
                mesh["nodes"][mesh["territory"][square].as_u64().unwrap() as usize]["link"] == "self";
            let at = point(&mut page, [place, place]);
            page.hover(at);
            page.await_text("pointer", if is_own { "worker 0" } else { name });
            // A worker's tint is faint, and another node's range is opaque.
            let alpha = format!("map.getContext('2d').getImageData(...{}, 1, 1).data[3]", pixel([place; 2]));
            assert_eq!(page.value(&format!("{alpha} == 255")), !is_own);
        }
    }
}
