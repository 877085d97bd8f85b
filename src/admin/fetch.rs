//! Asking an admin server for a document.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: u64 = 16 << 20;

/// The JSON at `path`. The error of a refusal is the server's own sentence, and `PermissionDenied` if the token is
/// missing or wrong.
pub(crate) fn get(server: SocketAddr, path: &str, token: Option<&str>) -> io::Result<Value> {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    let agent = ureq::Agent::from(config.timeout_global(Some(PATIENCE)).build());
    let mut request = agent.get(format!("http://{server}{path}"));
    if let Some(token) = token {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let mut response = request.call().map_err(ureq::Error::into_io)?;
    let bytes = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();

    let stranger = || io::Error::other("it does not answer as tickmesh's admin server does");
    let body: Value =
        serde_json::from_slice(&bytes.map_err(ureq::Error::into_io)?).map_err(|_| stranger())?;
    let kind = match response.status().as_u16() {
        200 => return Ok(body),
        401 => ErrorKind::PermissionDenied,
        _ => ErrorKind::Other,
    };
    Err(body["error"].as_str().map_or_else(stranger, |cause| io::Error::new(kind, cause)))
}
