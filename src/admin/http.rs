//! Requests and responses, as the routes see them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{HeaderName, HeaderValue, TRANSFER_ENCODING};
use hyper::{HeaderMap, StatusCode, Version};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::node::lock;

const MAX_HEADERS: usize = 64;
const MAX_HEAD_BYTES: usize = 16 * 1024;
const MAX_BODY_BYTES: u64 = 4 * 1024;
/// The page may use nothing but its own files, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    /// The address that the peer connected to.
    pub local: IpAddr,
    pub version: Version,
    headers: HeaderMap,
    body: Bytes,
}

impl Request {
    /// Reads the body of a request that is within the limits.
    pub async fn read(request: hyper::Request<Incoming>, local: IpAddr) -> Result<Self, Response> {
        let (head, body) = request.into_parts();
        let (path, query) = (head.uri.path().to_owned(), head.uri.query().unwrap_or_default().to_owned());
        let (method, version, headers) = (head.method.to_string(), head.version, head.headers);
        let header_bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        if headers.len() > MAX_HEADERS || path.len() + query.len() + header_bytes > MAX_HEAD_BYTES {
            return Err(Response::error(
                431,
                format!("the limit is {MAX_HEADERS} headers in {MAX_HEAD_BYTES} bytes"),
            ));
        }
        if headers.contains_key(TRANSFER_ENCODING) {
            return Err(Response::error(411, "send the body with a Content-Length"));
        }
        if body.size_hint().upper().is_none_or(|length| length > MAX_BODY_BYTES) {
            return Err(Response::error(413, format!("a body has at most {MAX_BODY_BYTES} bytes")));
        }
        let body =
            body.collect().await.map_err(|_| Response::error(400, "the request ends early"))?.to_bytes();
        Ok(Self { method, path, query, local, version, headers, body })
    }

    /// The value of a header that may come once.
    pub fn header(&self, name: &str) -> Result<Option<&str>, Response> {
        let mut values = self.headers.get_all(name).iter().map(HeaderValue::to_str);
        match (values.next().transpose(), values.next()) {
            (_, Some(_)) => Err(Response::error(400, format!("there is more than one {name} header"))),
            (value, None) => {
                value.map_err(|_| Response::error(400, format!("the {name} header is not ASCII")))
            }
        }
    }

    /// The body, which is a JSON object. None is the same as `{}`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Response> {
        let body = match self.body.trim_ascii() {
            [] => b"{}",
            body @ [b'{', ..] => body,
            _ => return Err(Response::error(400, "the body is not a JSON object")),
        };
        serde_json::from_slice(body).map_err(|error| Response::error(400, format!("in the body: {error}")))
    }
}

#[derive(Clone)]
pub struct Response {
    pub status: u16,
    kind: &'static str,
    headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

impl Response {
    pub fn new(kind: &'static str, body: impl Into<Bytes>) -> Self {
        Self { status: 200, kind, headers: Vec::new(), body: body.into() }
    }

    pub fn json(value: &Value) -> Self {
        Self::new("application/json", format!("{value}\n").into_bytes())
    }

    pub fn error(status: u16, cause: impl Into<String>) -> Self {
        Self::json(&json!({"error": cause.into()})).with_status(status)
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn with(mut self, header: &'static str, value: impl ToString) -> Self {
        self.headers.push((header, value.to_string()));
        self
    }

    pub fn into_hyper(self) -> hyper::Response<Full<Bytes>> {
        let mut response = hyper::Response::new(Full::new(self.body));
        *response.status_mut() =
            StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let always = [
            ("Content-Type", self.kind),
            ("Cache-Control", "no-store"),
            ("X-Content-Type-Options", "nosniff"),
            ("Cross-Origin-Resource-Policy", "same-origin"),
            ("Content-Security-Policy", POLICY),
        ];
        for (name, value) in
            always.into_iter().chain(self.headers.iter().map(|(name, value)| (*name, &**value)))
        {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }
}

/// How many responses have had each status, and how many connections were closed to make room.
#[derive(Default)]
pub struct Answers {
    pub by_status: Mutex<BTreeMap<u16, u64>>,
    pub evictions: AtomicU64,
}

impl Answers {
    pub fn count(&self, status: u16) {
        *lock(&self.by_status).entry(status).or_default() += 1;
    }
}
