//! Plain HTTP that tells a page the development certificate's hash, which the page needs to connect.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::certificate::Certificates;
use crate::drops::Reason;
use crate::port::Shared;

pub(crate) const PATH: &str = "/certificate-hash";
const MAX_CONNECTIONS: usize = 128;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(2);
/// After a failure to accept, which most likely means that the process is out of descriptors.
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) async fn run(listener: TcpListener, certificates: Arc<Certificates>, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            shared.drops.count(Reason::HashRequest);
            continue;
        }
        let (certificates, shared) = (Arc::clone(&certificates), Arc::clone(&shared));
        connections.spawn_local(async move {
            let service = service_fn(|request| std::future::ready(answer(&request, &certificates)));
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(MAX_REQUEST_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            if !matches!(timeout(REQUEST_TIME, connection).await, Ok(Ok(()))) {
                shared.drops.count(Reason::HashRequest);
            }
        });
    }
}

fn answer<B>(request: &Request<B>, certificates: &Certificates) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, text) = if request.method() == Method::GET && request.uri().path() == PATH {
        (StatusCode::OK, certificates.hash())
    } else {
        (
            StatusCode::NOT_FOUND,
            format!("this is a game's WebTransport port, whose only page is GET {PATH}\n"),
        )
    };
    let response = Response::builder()
        .status(status)
        .header("Content-Type", "text/plain")
        .header("Cache-Control", "no-store")
        .header("Access-Control-Allow-Origin", "*");
    Ok(response.body(text.into()).expect("the headers are valid"))
}
