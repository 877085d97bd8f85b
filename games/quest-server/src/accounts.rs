//! What a player can do with an account: open it, log in, and buy.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use rusqlite::{OptionalExtension, params};
use tickmesh::{Handle, PostError, Recipient, Startup};
use tickmesh_quest::{Effect, Quest};

use crate::database::Database;

/// What a new account has. Each item costs one.
const STARTING_COINS: u32 = 10_000;
const NAME_BYTES: usize = 16;
const ORDER_ID_BYTES: usize = 64;

/// A status, and a sentence for the player.
pub struct Refusal(pub StatusCode, pub String);

fn refusal(status: StatusCode, text: impl ToString) -> Refusal {
    Refusal(status, text.to_string())
}

impl From<rusqlite::Error> for Refusal {
    fn from(error: rusqlite::Error) -> Self {
        tracing::warn!("warning: the database has failed: {error}");
        refusal(StatusCode::SERVICE_UNAVAILABLE, "the database has failed: try again")
    }
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    /// The buyer chooses it, and repeats it in each retry.
    order: String,
    sort: u32,
    count: u32,
}

pub struct Accounts {
    database: Database,
    server: Handle<Quest>,
    idempotency_window: Duration,
    pub logins: AtomicU64,
}

/// A secret is random, so a quick hash hides it well enough.
fn hash(secret: &str) -> Vec<u8> {
    digest(&SHA256, secret.as_bytes()).as_ref().to_vec()
}

impl Accounts {
    pub fn new(database: Database, startup: &Startup<Quest>) -> Self {
        Self {
            database,
            server: startup.handle(),
            idempotency_window: startup.idempotency_window(),
            logins: AtomicU64::new(0),
        }
    }

    /// Returns the new account's client id, and the secret that its player logs in with.
    pub fn open(&self, name: &str) -> Result<(u64, String), Refusal> {
        if !(1..=NAME_BYTES).contains(&name.len()) || name.chars().any(char::is_control) {
            return Err(refusal(
                StatusCode::BAD_REQUEST,
                format!("a name is 1 to {NAME_BYTES} bytes of text"),
            ));
        }
        let mut secret = [0; 24];
        getrandom::fill(&mut secret).map_err(|error| refusal(StatusCode::SERVICE_UNAVAILABLE, error))?;
        let secret = BASE64_URL_SAFE_NO_PAD.encode(secret);
        let id = self.database.write(|tables| {
            let insert = "INSERT OR IGNORE INTO accounts VALUES (NULL, ?, ?, ?) RETURNING id";
            tables
                .query_row(insert, params![name, hash(&secret), STARTING_COINS], |row| row.get(0))
                .optional()
        })?;
        Ok((id.ok_or_else(|| refusal(StatusCode::CONFLICT, "that name is taken"))?, secret))
    }

    /// The client id and the name of the account that has this `secret`.
    fn find(&self, secret: &str) -> Result<(u64, String), Refusal> {
        let select = "SELECT id, name FROM accounts WHERE secret_hash = ?";
        let account = self.database.connect()?.query_row(select, [hash(secret)], |row| row.try_into());
        account.optional()?.ok_or_else(|| refusal(StatusCode::UNAUTHORIZED, "no account has that secret"))
    }

    /// Returns a connect token.
    pub fn log_in(&self, secret: &str) -> Result<String, Refusal> {
        let (client_id, name) = self.find(secret)?;
        let token = self.server.issue_token(client_id, name.as_bytes());
        let token = token.map_err(|error| refusal(StatusCode::SERVICE_UNAVAILABLE, error))?;
        self.logins.fetch_add(1, Ordering::Relaxed);
        Ok(token)
    }

    /// Takes the coins once, and delivers the items once, however often it is called for one order. Returns how many of
    /// that sort the hero then had.
    pub fn buy(&self, secret: &str, Order { order, sort, count }: Order) -> Result<u32, Refusal> {
        let (account, _) = self.find(secret)?;
        if count == 0 || !(1..=ORDER_ID_BYTES).contains(&order.len()) {
            let limits = format!("`count` is at least 1, and `order` has 1 to {ORDER_ID_BYTES} bytes");
            return Err(refusal(StatusCode::BAD_REQUEST, limits));
        }
        // The database outlasts the server's receipts, so a finished order is answered from there.
        let outcome = match self.pay(account, &order, sort, count)? {
            Some(outcome) => outcome,
            None => self.deliver(account, &order, sort, count)?,
        };
        outcome.map_err(|reason| refusal(StatusCode::UNPROCESSABLE_ENTITY, reason))
    }

    /// Takes the coins for a new order. Returns the outcome of an order that is finished.
    fn pay(
        &self,
        account: u64,
        order: &str,
        sort: u32,
        count: u32,
    ) -> Result<Option<Result<u32, String>>, Refusal> {
        self.database.write(|tables| {
            let insert = "INSERT OR IGNORE INTO orders VALUES (?, ?, ?, ?, NULL, NULL, NULL)";
            let charge = "UPDATE accounts SET coins = coins - ?2 WHERE id = ?1 AND coins >= ?2";
            let is_new = tables.execute(insert, params![account, order, sort, count])? == 1;
            if is_new && tables.execute(charge, params![account, count])? == 0 {
                return Err(refusal(StatusCode::PAYMENT_REQUIRED, "the account has too few coins"));
            }
            let select = "SELECT holds, refusal FROM orders WHERE (account, id, sort, count) = (?, ?, ?, ?)";
            let found = tables.query_row(select, params![account, order, sort, count], |row| row.try_into());
            let (holds, reason): (Option<u32>, Option<String>) = found
                .optional()?
                .ok_or_else(|| refusal(StatusCode::CONFLICT, "that order was for other items"))?;
            Ok(holds.map(Ok).or(reason.map(Err)))
        })
    }

    /// Posts a paid order to the hero. Returns the game's answer, and pays the coins back if that is a refusal.
    fn deliver(
        &self,
        account: u64,
        order: &str,
        sort: u32,
        count: u32,
    ) -> Result<Result<u32, String>, Refusal> {
        let note =
            "UPDATE orders SET posted_at = coalesce(posted_at, unixepoch()) WHERE (account, id) = (?, ?)
                    RETURNING unixepoch() - posted_at";
        let age: i64 = self
            .database
            .write(|tables| tables.query_row(note, params![account, order], |row| row.get(0)))?;
        // Half of the window leaves room for clocks that differ.
        if age > self.idempotency_window.as_secs() as i64 / 2 {
            return Err(refusal(
                StatusCode::CONFLICT,
                "the order may have been delivered long ago: ask support",
            ));
        }
        let (key, command) = (format!("order {order}"), Effect::Grant { sort, count });
        let outcome = match self.server.post(Recipient::Client(account), Some(&key), command) {
            Ok(Some(Effect::Holds { count })) => Ok(count),
            // A later build may have no variant for the answer.
            Ok(_) => Ok(count),
            Err(PostError::Refused(reason)) => Err(reason),
            Err(error) => {
                if error == PostError::NotFound {
                    let clear = "UPDATE orders SET posted_at = NULL WHERE (account, id) = (?, ?)";
                    self.database.write(|tables| tables.execute(clear, params![account, order]))?;
                }
                let text = format!("the order is paid, and not yet delivered ({error}): send it again");
                return Err(refusal(StatusCode::SERVICE_UNAVAILABLE, text));
            }
        };
        self.database.write(|tables| {
            let finish = "UPDATE orders SET holds = ?, refusal = ? WHERE (account, id) = (?, ?) AND coalesce(holds, refusal) IS NULL";
            let (holds, reason) = (outcome.as_ref().ok(), outcome.as_ref().err());
            if tables.execute(finish, params![holds, reason, account, order])? == 1 && reason.is_some() {
                tables.execute("UPDATE accounts SET coins = coins + ? WHERE id = ?", params![count, account])?;
            }
            Ok::<_, Refusal>(())
        })?;
        Ok(outcome)
    }
}
