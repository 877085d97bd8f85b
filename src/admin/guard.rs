//! Who may ask what. The Host and Origin checks keep other sites' pages out of a browser's loopback.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use hyper::Version;

use super::http::{Request, Response};
use super::node::lock;
use crate::Failure;
use crate::cli::address;
use crate::cli::config;
use crate::server::keys;

pub(crate) const DEFAULT_TOKEN_FILE: &str = "tickmesh-admin.key";
const LEAST_TOKEN_BYTES: usize = 16;

pub(crate) struct Guard {
    token_file: PathBuf,
    token: Mutex<String>,
    hosts: Vec<String>,
}

pub(crate) fn read_token(path: &Path) -> Result<String, Failure> {
    let name = path.display();
    let text =
        config::read_text(path).map_err(|error| usage!("cannot read the admin token in {name}: {error}"))?;
    let token = text.trim();
    if token.len() < LEAST_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(usage!(
            "{name}: an admin token is at least {LEAST_TOKEN_BYTES} characters of ASCII, without spaces"
        ));
    }
    keys::warn_if_public(path);
    Ok(token.to_owned())
}

pub fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_host = address::is_name(text) || text.parse::<IpAddr>().is_ok();
    is_host.then(|| text.to_owned()).ok_or("expected a name or an IP address, without a scheme or a port")
}

/// `authority` without its port, which a tunnel may have changed.
fn host_of(authority: &str) -> &str {
    let has_port = |(_, port): &(_, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
    let host = authority.rsplit_once(':').filter(has_port).map_or(authority, |(host, _)| host);
    host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host)
}

impl Guard {
    /// Reads the token, and first makes its file if there is none.
    pub fn new(token_file: Option<&Path>, hosts: Vec<String>) -> Result<Self, Failure> {
        let path = token_file.unwrap_or(Path::new(DEFAULT_TOKEN_FILE));
        if !path.exists() {
            if path.to_str().is_some_and(|it| tickmesh_wire::PrivateKey::from_hex(it).is_ok()) {
                return Err(Failure::usage("--admin-token-file takes a file's name, not the token itself"));
            }
            keys::make_key(path)?;
            log!("made a new admin token in {}", path.display());
        }
        Ok(Self { token_file: path.to_owned(), token: Mutex::new(read_token(path)?), hosts })
    }

    /// Puts the file's token in force. A file that will not do changes nothing.
    pub fn reload_token(&self) {
        match read_token(&self.token_file) {
            Ok(token) => {
                *lock(&self.token) = token;
                log!("now taking the admin token in {}", self.token_file.display());
            }
            Err(failure) => log!("warning: the admin token stays as it was: {failure}"),
        }
    }

    /// The token as a URL's fragment, which the page reads and a browser sends to no server.
    pub fn fragment(&self) -> String {
        let encode = |byte: u8| match byte.is_ascii_alphanumeric() {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        format!("#token={}", lock(&self.token).bytes().map(encode).collect::<String>())
    }

    /// Refuses a request that was meant for another name, or that another site's page has made.
    pub fn check_place(&self, request: &Request) -> Result<(), Response> {
        let authority = match request.header("Host")? {
            Some(authority) => authority,
            // Every browser sends one.
            None if request.version == Version::HTTP_10 => return Ok(()),
            None => return Err(Response::error(400, "there is no Host header")),
        };
        let host = host_of(authority);
        let is_own = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified() || ip == request.local;
        let mut names = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        if !host.parse().is_ok_and(is_own) && !names.any(|name| name.eq_ignore_ascii_case(host)) {
            return Err(Response::error(
                403,
                format!("this server is not {host:?}; if it is, say so with --admin-host"),
            ));
        }
        let is_ours = |origin: &str| {
            let from = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
            from.is_some_and(|from| from.eq_ignore_ascii_case(authority))
        };
        match request.header("Origin")? {
            Some(origin) if !is_ours(origin) => {
                Err(Response::error(403, format!("pages from {origin:?} may not use this server")))
            }
            _ => Ok(()),
        }
    }

    pub fn check_token(&self, request: &Request) -> Result<(), Response> {
        let given = request.header("Authorization")?.and_then(|value| value.split_once(' '));
        let cause = match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer")) {
            Some((_, token)) if same(token.trim(), &lock(&self.token)) => return Ok(()),
            Some(_) => "the admin token is wrong",
            None => "this needs the admin token, as Authorization: Bearer TOKEN",
        };
        Err(Response::error(401, cause).with("WWW-Authenticate", "Bearer"))
    }
}

/// Takes as long wherever they differ.
fn same(given: &str, token: &str) -> bool {
    let difference =
        given.bytes().zip(token.bytes()).fold(0, |sum, (a, b)| std::hint::black_box(sum | (a ^ b)));
    given.len() == token.len() && difference == 0
}
