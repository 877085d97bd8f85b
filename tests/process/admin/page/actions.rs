//! What an operator does from the page, and what the page says of a server that stands still or ends.

use serde_json::json;
use tickmesh::client::{Ended, FarewellReason, Status};

use super::{Browser, WIDTHS, follow, have, serve};
use crate::player::Player;
use crate::support::{Home, until};

/// Opens the dialog of the action `name`, and confirms it.
fn confirm(page: &mut Browser, name: &str) {
    page.click(&format!("#{name}"));
    page.assert_nothing_cut_off();
    page.click("dialog[open] [type=submit]");
}

#[test]
fn actions_need_the_token_and_a_confirmation_and_a_stall_is_told_from_a_finished_drain() {
    if !have("chromium") {
        return;
    }
    let browser_home = Home::new();
    let mut page = Browser::open(&browser_home, "about:blank");
    for width in WIDTHS {
        let home = Home::new();
        let (server, address, admin) = serve(&home, "--state-dir state");
        let mut player = Player::join(&home, address, "--client-id 7 --user-data Mallory");
        page.call(
            "Browser.setDownloadBehavior",
            json!({"behavior": "allow", "downloadPath": home.path("saved")}),
        );
        page.visit(&format!("http://{}/#token=wrong", admin.address), width);
        page.await_text("state", "wrong admin token");
        page.assert_nothing_cut_off();
        assert_eq!(page.value("[capture, checkpoint, drain, kick].every((it) => it.disabled)"), true);
        page.edit("selectAll");
        page.insert(&admin.token);
        page.await_text("state", "ready");

        // Enter alone, pressed twice, cancels.
        follow(&mut page, "mallory");
        for button in ["#kick", "#drain"] {
            page.tab_to(button);
            page.press("Enter");
            page.await_truth("!!document.querySelector('dialog[open]')");
            page.press("Enter");
            page.await_truth("!document.querySelector('dialog[open]')");
        }
        assert_eq!(
            (&admin.read("clients/7")["name"], &admin.read("status")["state"]),
            (&json!("Mallory"), &json!("ready"))
        );

        confirm(&mut page, "checkpoint");
        page.await_text("outcome", "Saved tick ");
        page.value("document.querySelector('[name=packets]').value = 2; document.querySelector('[name=peer]').value = 'me'");
        confirm(&mut page, "capture");
        page.await_text("outcome", "The capture failed: peer is IP or IP:PORT");
        page.value("document.querySelector('[name=peer]').value = ''");
        confirm(&mut page, "capture");
        let pcap = until("the download", || {
            player.play_snapshots(1);
            let mut files = std::fs::read_dir(home.path("saved")).ok()?.flatten().map(|file| file.path());
            std::fs::read(files.find(|path| path.extension().is_some_and(|it| it == "pcap"))?)
                .ok()
                .filter(|it| !it.is_empty())
        });
        assert!(pcap.starts_with(&0xa1b2_3c4d_u32.to_le_bytes()) && pcap.len() > 24);
        page.await_text("outcome", "up to the limit on packets");

        page.click("#kick");
        page.await_text("kick-dialog", "7 Mallory");
        page.click("[name=reason]");
        page.insert("wall hacks");
        page.press("Enter");
        player.play_until("the kick", |_| false);
        let farewell = Ended::Farewell { reason: FarewellReason::Refused, text: "wall hacks".into() };
        assert_eq!(player.client.status(), Status::Ended(farewell));
        page.await_text("followed-note", "has left");

        server.signal(libc::SIGSTOP);
        page.await_text("state", "stalled");
        page.await_text("contact", "Last contact at ");
        page.assert_nothing_cut_off();
        server.signal(libc::SIGCONT);
        page.await_text("state", "ready");

        confirm(&mut page, "drain");
        assert_eq!(server.finish().json(0)["counters"]["kicks"], 1);
        page.await_text("state", "drained");
        page.await_text("contact", "Last contact at ");
        assert_eq!(page.value("document.body.innerText.includes('fetch')"), false);
    }
}
