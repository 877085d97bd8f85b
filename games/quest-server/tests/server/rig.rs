//! A running `quest-server`, its two HTTP servers, and a player.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tickmesh_client::socket::SocketClient;
use tickmesh_client::{Config, ConnectToken, Status};
use tickmesh_quest::{Entity, Input, Quest};

use crate::support::{Home, Process, until};

pub const WORLD: &str = "--state-dir world --players 12 --set npcs=10 --web 127.0.0.1:0 --admin 0";
pub const SWORD: u32 = 9;

/// Where a server answers.
#[derive(Clone)]
pub struct Urls {
    pub web: String,
    pub admin: String,
    admin_token: String,
}

pub fn start(home: &Home, flags: &str) -> (Process, Urls) {
    let (mut server, _) = home.serve(&format!("{WORLD} {flags}"));
    let [web, admin] = ["login service at ", "live page at "]
        .map(|words| server.await_line(words).trim().trim_start_matches(words).to_owned());
    (server, Urls { web, admin, admin_token: home.read("tickmesh-admin.key").trim().to_owned() })
}

/// The status and the body. A server that does not answer gives status 0.
fn request(url: &str, secret: &str, body: Option<&str>) -> (u16, String) {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let agent = config.timeout_global(Some(Duration::from_secs(30))).build().new_agent();
    let bearer = format!("Bearer {secret}");
    let response = match body {
        Some(body) => agent.post(url).header("Authorization", bearer).send(body),
        None => agent.get(url).header("Authorization", bearer).call(),
    };
    let read = response.and_then(|mut it| Ok((it.status().as_u16(), it.body_mut().read_to_string()?)));
    read.unwrap_or_default()
}

fn as_json((status, body): (u16, String)) -> (u16, Value) {
    (status, serde_json::from_str(&body).unwrap_or_default())
}

impl Urls {
    pub fn web(&self, path: &str, secret: &str, body: Value) -> (u16, Value) {
        as_json(request(&format!("{}{path}", self.web), secret, Some(&body.to_string())))
    }

    pub fn api(&self, path: &str, body: impl ToString) -> (u16, Value) {
        as_json(request(&format!("{}api/v1/{path}", self.admin), &self.admin_token, Some(&body.to_string())))
    }

    pub fn metrics(&self) -> String {
        request(&format!("{}metrics", self.admin), "", None).1
    }

    /// Returns the client id and the secret.
    pub fn open_account(&self, name: &str) -> [String; 2] {
        let (_, account) = self.web("accounts", "", json!({"name": name}));
        ["client_id", "secret"].map(|key| account[key].as_str().unwrap().to_owned())
    }

    /// A player who has logged in, and is playing or has been refused.
    pub fn log_in(&self, secret: &str) -> Player {
        let (status, token) = request(&format!("{}login", self.web), secret, Some(""));
        assert_eq!(status, 200, "{token}");
        let token = ConnectToken::from_bytes(&BASE64_STANDARD.decode(token.trim()).unwrap()).unwrap();
        let client = SocketClient::connect(token, Duration::ZERO, Config::default()).unwrap();
        let mut player = Player { client, began: Instant::now() };
        player.play_until("a hero", |it| it.count(0) > 0 || matches!(it.client.status(), Status::Ended(_)));
        player
    }
}

pub struct Player {
    pub client: SocketClient<Quest>,
    began: Instant,
}

impl Player {
    pub fn play_until(&mut self, what: &str, mut is_done: impl FnMut(&mut Self) -> bool) {
        until(what, || {
            self.client.update(self.began.elapsed(), Input::default);
            is_done(self).then_some(())
        });
    }

    /// How many items of a sort the client shows in the hero's bag.
    pub fn count(&self, sort: u32) -> u32 {
        let Some(Entity::Hero(hero)) = self.client.avatar(self.began.elapsed()) else { return 0 };
        hero.bag.iter().filter(|item| item.sort == sort).map(|item| item.count).sum()
    }

    pub fn leave(mut self) {
        self.client.disconnect();
        self.client.update(self.began.elapsed(), Input::default);
    }
}
