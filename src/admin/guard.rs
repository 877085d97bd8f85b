//! Who may ask what. The Host and Origin checks keep other sites' pages out of a browser's loopback.

use std::net::IpAddr;
use std::path::Path;

use super::http::{Request, Response};
use crate::{Failure, config, keys, output};

const DEFAULT_TOKEN_FILE: &str = "tickmesh-admin.key";
const LEAST_TOKEN_BYTES: usize = 16;

pub struct Guard {
    token: String,
    hosts: Vec<String>,
    /// Whether only this machine can ask. Another name suggests a proxy.
    pub is_private: bool,
}

pub(crate) fn read_token(path: &Path) -> Result<String, Failure> {
    let name = path.display();
    let text = config::read_text(path).map_err(|error| {
        Failure::usage(format!(
            "cannot read the admin token in {name}: {error}. `tickmesh keygen --key-file {name}` makes one"
        ))
    })?;
    let token = text.trim();
    if token.len() < LEAST_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Failure::usage(format!(
            "{name}: an admin token is at least {LEAST_TOKEN_BYTES} characters of ASCII, without spaces"
        )));
    }
    keys::warn_if_public(path);
    Ok(token.to_owned())
}

pub fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || ".-_".contains(it));
    let is_host = is_name || text.parse::<IpAddr>().is_ok();
    is_host.then(|| text.to_owned()).ok_or("expected a name or an IP address, without a scheme or a port")
}

/// `authority` without its port, which a tunnel may have changed.
fn host_of(authority: &str) -> &str {
    let has_port = |(_, port): &(_, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
    let host = authority.rsplit_once(':').filter(has_port).map_or(authority, |(host, _)| host);
    host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host)
}

impl Guard {
    pub fn new(token_file: Option<&Path>, hosts: &[String], is_loopback: bool) -> Result<Self, Failure> {
        let path = token_file.unwrap_or(Path::new(DEFAULT_TOKEN_FILE));
        if token_file.is_none() && !path.exists() {
            keys::make_key(path)?;
            output::log(&format!("made a new admin token in {DEFAULT_TOKEN_FILE}"));
        }
        Ok(Self {
            token: read_token(path)?,
            hosts: hosts.to_vec(),
            is_private: is_loopback && hosts.is_empty(),
        })
    }

    /// Refuses a request that was meant for another name, or that another site's page has made.
    pub fn check_place(&self, request: &Request) -> Result<(), Response> {
        let authority =
            request.header("Host")?.ok_or_else(|| Response::error(400, "there is no Host header"))?;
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
            Some((_, token)) if same(token.trim(), &self.token) => return Ok(()),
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
