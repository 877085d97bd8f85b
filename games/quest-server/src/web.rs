//! The login service and the shop, over HTTP.

use std::error::Error;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{MethodRouter, post};
use serde_json::json;

use crate::accounts::{Accounts, Refusal};

const MAX_BODY_BYTES: usize = 1_024;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Name {
    name: String,
}

/// Serves on a thread of its own, for as long as the process runs.
pub fn start(address: SocketAddr, accounts: Arc<Accounts>) -> Result<(), Box<dyn Error>> {
    let open = route(|accounts, _, body| {
        let (client_id, secret) = accounts.open(&parse::<Name>(body)?.name)?;
        Ok(json!({"client_id": client_id.to_string(), "secret": secret}).to_string())
    });
    let log_in = route(|accounts, secret, _| accounts.log_in(secret));
    let buy =
        route(|accounts, secret, body| Ok(json!({"holds": accounts.buy(secret, parse(body)?)?}).to_string()));
    let routes = Router::new().route("/accounts", open).route("/login", log_in).route("/buy", buy);
    let routes = routes.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).with_state(accounts);

    let listener = TcpListener::bind(address).map_err(|error| {
        format!("the login service cannot listen on {address}: {error}; choose another --web")
    })?;
    listener.set_nonblocking(true)?;
    tracing::info!("login service at http://{}/", listener.local_addr()?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
    std::thread::Builder::new().name("web".to_owned()).spawn(move || runtime.block_on(serve))?;
    Ok(())
}

fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body)
        .map_err(|error| Refusal(StatusCode::BAD_REQUEST, format!("in the body: {error}")))
}

/// Runs `answer` on a thread that may block, with the request's bearer secret and its body.
fn route(answer: fn(&Accounts, &str, &[u8]) -> Result<String, Refusal>) -> MethodRouter<Arc<Accounts>> {
    post(async move |State(accounts): State<Arc<Accounts>>, headers: HeaderMap, body: Bytes| {
        let answer = tokio::task::spawn_blocking(move || {
            let secret =
                headers.get("authorization").and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
            answer(&accounts, secret.unwrap_or_default(), &body)
        });
        match answer.await {
            Ok(Ok(text)) => (StatusCode::OK, text + "\n"),
            Ok(Err(Refusal(status, cause))) => (status, format!("{}\n", json!({"error": cause}))),
            Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, String::new()),
        }
    })
}
