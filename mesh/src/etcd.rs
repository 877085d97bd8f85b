//! etcd as the registry, through the JSON form of its v3 API. It needs etcd 3.4 or later.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use crate::{Listing, NodeId, Registry, RegistryError};

/// The stored name of the cluster map.
const CLUSTER_MAP_KEY: &str = "/charter";
/// Short, so that a dead endpoint leaves time to renew the lease at another.
const TIMEOUT: Duration = Duration::from_secs(1);
/// Checking a password is slow on purpose.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(3);
/// The gRPC codes for a wrong argument, a missing permission, a login where none is set up, and a bad token.
const INVALID: u64 = 3;
const DENIED: u64 = 7;
const FAILED_PRECONDITION: u64 = 9;
const UNAUTHENTICATED: u64 = 16;
const LOGIN: &str = "auth/authenticate";

/// How to reach etcd.
#[derive(Clone, Default)]
pub struct EtcdConfig {
    /// URLs of its members, which are tried in turn.
    pub endpoints: Vec<String>,
    /// The mesh's name. Its keys are under `tickmesh/NAME/`.
    pub name: String,
    /// The authorities to trust, as PEM, in place of the public ones.
    pub authorities: Option<String>,
    /// This node's certificates and their key, as PEM.
    pub identity: Option<(String, String)>,
    /// A user and a password.
    pub login: Option<(String, String)>,
}

/// A client of etcd. Each request blocks for a second at most.
pub struct Etcd {
    agent: ureq::Agent,
    config: EtcdConfig,
    endpoint: usize,
    token: Option<String>,
}

fn certificates(pem: &str, what: &str) -> Result<Vec<Certificate<'static>>, String> {
    let mut found = Vec::new();
    for item in parse_pem(pem.as_bytes()) {
        if let PemItem::Certificate(it) = item.map_err(|error| format!("{what} is not PEM: {error}"))? {
            found.push(it);
        }
    }
    if found.is_empty() { Err(format!("{what} holds no certificate")) } else { Ok(found) }
}

/// etcd writes 64-bit numbers as strings, and leaves out zeros.
fn number(value: &Value) -> u64 {
    value.as_str().and_then(|text| text.parse::<i64>().ok()).unwrap_or(0).cast_unsigned()
}

fn lease(node: NodeId) -> String {
    node.0.cast_signed().to_string()
}

impl Etcd {
    /// It does not connect yet.
    ///
    /// # Errors
    /// A sentence that says what is wrong with `config`.
    pub fn new(config: EtcdConfig) -> Result<Self, String> {
        let is_url = |url: &&String| url.starts_with("http://") || url.starts_with("https://");
        if let Some(other) = config.endpoints.iter().find(|url| !is_url(url)) {
            return Err(format!("the etcd endpoint {other:?} must start with http:// or https://"));
        }
        if config.endpoints.is_empty() {
            return Err("no etcd endpoint is given".to_owned());
        }
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, and the other provider is a second C library"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider.into());
        if let Some(pem) = &config.authorities {
            tls = tls.root_certs(RootCerts::new_with_certs(&certificates(pem, "etcd's authority")?));
        }
        if let Some((chain, key)) = &config.identity {
            let key = PrivateKey::from_pem(key.as_bytes())
                .map_err(|error| format!("the key for etcd cannot be read: {error}"))?;
            let chain = certificates(chain, "the certificate for etcd")?;
            tls = tls.client_cert(Some(ClientCert::new_with_certs(&chain, key)));
        }
        let agent = ureq::Agent::config_builder().tls_config(tls.build()).proxy(None).max_redirects(0);
        Ok(Self { agent: agent.http_status_as_error(false).build().into(), config, endpoint: 0, token: None })
    }

    fn key(&self, rest: &str) -> String {
        BASE64_STANDARD.encode(format!("tickmesh/{}{rest}", self.config.name))
    }

    fn call(&mut self, method: &str, request: &Value) -> Result<Value, RegistryError> {
        if let Some((name, password)) = self.config.login.as_ref().filter(|_| self.token.is_none()) {
            let login = json!({"name": name, "password": password});
            self.token = self.post(LOGIN, &login, LOGIN_TIMEOUT)?["token"].as_str().map(str::to_owned);
        }
        self.post(method, request, TIMEOUT)
    }

    fn post(&mut self, method: &str, request: &Value, timeout: Duration) -> Result<Value, RegistryError> {
        let endpoint = self.config.endpoints[self.endpoint].trim_end_matches('/').to_owned();
        let mut post =
            self.agent.post(format!("{endpoint}/v3/{method}")).config().timeout_global(Some(timeout)).build();
        if let Some(token) = &self.token {
            post = post.header("Authorization", token);
        }
        let body = post.send(request.to_string()).and_then(|mut response| response.body_mut().read_to_vec());
        let (problem, code) = match body.map(|body| serde_json::from_slice::<Value>(&body).map_err(|_| body))
        {
            Ok(Ok(answer)) if answer["header"].is_object() => return Ok(answer),
            // A method that streams wraps each answer.
            Ok(Ok(mut answer)) if answer["result"].is_object() => return Ok(answer["result"].take()),
            Ok(Ok(answer)) => {
                let error = if answer["error"].is_object() { &answer["error"] } else { &answer };
                (
                    error["message"].as_str().unwrap_or("an answer that is not etcd's").to_owned(),
                    // Before 3.6, the error of a method that streams has only the second.
                    error["code"].as_u64().or(error["grpc_code"].as_u64()),
                )
            }
            Ok(Err(body)) if body.starts_with(b"404 page not found") => (
                "its JSON gateway is off: set `enable-grpc-gateway: true` in its config file".to_owned(),
                None,
            ),
            Ok(Err(body)) => (String::from_utf8_lossy(&body[..body.len().min(200)]).trim().to_owned(), None),
            Err(error) => (error.to_string(), None),
        };
        let problem = format!("etcd at {endpoint}: {}", problem.escape_debug());
        // A token runs out, and does not outlive etcd. Some methods give that no code of its own.
        let is_bad_token =
            matches!(code, Some(INVALID | UNAUTHENTICATED)) || problem.contains("invalid auth token");
        let had_token = is_bad_token && self.token.take().is_some();
        let is_refusal = matches!(code, Some(INVALID | DENIED | UNAUTHENTICATED))
            || (method == LOGIN && code == Some(FAILED_PRECONDITION));
        if !had_token && is_refusal {
            return Err(RegistryError::Refused(problem));
        }
        self.endpoint = (self.endpoint + usize::from(!had_token)) % self.config.endpoints.len();
        Err(RegistryError::Unreachable(problem))
    }
}

impl Registry for Etcd {
    fn grant(&mut self, duration: Duration) -> Result<NodeId, RegistryError> {
        let answer = self.call("lease/grant", &json!({"TTL": duration.as_secs_f64().ceil() as u64}))?;
        Ok(NodeId(number(&answer["ID"])))
    }

    fn renew(&mut self, node: NodeId) -> Result<bool, RegistryError> {
        Ok(number(&self.call("lease/keepalive", &json!({"ID": lease(node)}))?["TTL"]).cast_signed() > 0)
    }

    fn revoke(&mut self, node: NodeId) -> Result<(), RegistryError> {
        self.call("lease/revoke", &json!({"ID": lease(node)})).map(drop)
    }

    fn report(&mut self, node: NodeId, report: &[u8]) -> Result<(), RegistryError> {
        let key = self.key(&format!("/nodes/{node}"));
        let request = json!({"key": key, "value": BASE64_STANDARD.encode(report), "lease": lease(node)});
        self.call("kv/put", &request).map(drop)
    }

    fn read(&mut self) -> Result<Listing, RegistryError> {
        // In ASCII, 0 follows the slash.
        let answer = self.call("kv/range", &json!({"key": self.key("/"), "range_end": self.key("0")}))?;
        let mut listing = Listing::default();
        for pair in answer["kvs"].as_array().into_iter().flatten() {
            let value =
                pair["value"].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default();
            let node = NodeId(number(&pair["lease"]));
            if pair["key"] == self.key(CLUSTER_MAP_KEY) {
                (listing.cluster_map, listing.revision) = (Some(value), number(&pair["mod_revision"]));
            } else if pair["key"] == self.key(&format!("/nodes/{node}")) {
                listing.reports.insert(node, value);
            }
        }
        Ok(listing)
    }

    fn amend(&mut self, node: NodeId, revision: u64, cluster_map: &[u8]) -> Result<bool, RegistryError> {
        let transaction = json!({
            "compare": [
                {"key": self.key(CLUSTER_MAP_KEY), "target": "MOD", "result": "EQUAL", "mod_revision": revision.to_string()},
                {"key": self.key(&format!("/nodes/{node}")), "target": "CREATE", "result": "GREATER", "create_revision": "0"},
            ],
            "success": [{"request_put": {"key": self.key(CLUSTER_MAP_KEY), "value": BASE64_STANDARD.encode(cluster_map)}}],
        });
        Ok(self.call("kv/txn", &transaction)?["succeeded"] == true)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;

    use super::*;

    /// A client with a login, of a server that expects each method in turn and gives its answer.
    fn scripted(script: Vec<(&'static str, &'static str)>) -> Etcd {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoints = vec![format!("http://{}", listener.local_addr().unwrap())];
        std::thread::spawn(move || {
            for (method, answer) in script {
                let mut stream = BufReader::new(listener.accept().unwrap().0);
                let head: Vec<_> =
                    (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
                assert!(head[0].contains(method), "{} in place of {method}", head[0]);
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                stream.read_exact(&mut vec![0; length.parse().unwrap()]).unwrap();
                write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{answer}").unwrap();
            }
        });
        Etcd::new(EtcdConfig { endpoints, login: Some(("a".into(), "b".into())), ..Default::default() })
            .unwrap()
    }

    #[test]
    fn a_renewal_that_is_refused_for_its_token_is_followed_by_a_new_login() {
        let login = (LOGIN, r#"{"header":{},"token":"t"}"#);
        for refusal in [
            r#"{"error":{"grpc_code":16,"message":"etcdserver: the token has run out"}}"#,
            r#"{"error":{"grpc_code":2,"message":"auth: invalid auth token"}}"#,
        ] {
            let renewed = ("keepalive", r#"{"result":{"header":{},"TTL":"8"}}"#);
            let mut etcd = scripted(vec![login, ("keepalive", refusal), login, renewed]);
            assert!(matches!(etcd.renew(NodeId(1)), Err(RegistryError::Unreachable(_))));
            assert!(matches!(etcd.renew(NodeId(1)), Ok(true)));
        }
    }

    #[test]
    fn a_login_where_none_is_set_up_and_a_gateway_that_is_off_are_named() {
        let mut etcd = scripted(vec![
            (LOGIN, r#"{"code":9,"message":"etcdserver: authentication is not enabled"}"#),
            (LOGIN, "404 page not found\n"),
        ]);
        assert!(matches!(etcd.read(), Err(RegistryError::Refused(it)) if it.contains("not enabled")));
        assert!(etcd.read().is_err_and(|error| error.to_string().contains("enable-grpc-gateway")));
    }
}
