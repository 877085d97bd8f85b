//! `token inspect`: what a connect token holds, and why a server would refuse it.

use std::io::Read;
use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tickmesh_sim::engine::Ticket;
use tickmesh_wire::{Admission, ConnectToken, PrivateKey, Reject, TokenError};

use super::handshake::Conditions;
use super::{AccessOptions, read_keys};
use crate::Failure;
use crate::cli::address::Addresses;
use crate::cli::output;
use crate::server::listen::Listen;
use crate::tools::replay::text::printable;

/// A token in base64 takes under 6,000 bytes, even in UTF-16.
const MAX_INPUT_BYTES: u64 = 1 << 16;
/// The places in a token, and in its user data, of the fields that `tickmesh-wire` does not export.
const NONCE_OFFSET: usize = 37;
const TIMEOUT_OFFSET: usize = 1085;
const ISSUE_TIME_IN_USER_DATA: usize = 228;
/// How far a backend's clock may be ahead without a warning.
const CLOCK_SKEW_S: u64 = 5;
const LONG_LIFETIME_S: u64 = 86_400;

#[derive(clap::Args, Debug)]
pub(super) struct InspectArgs {
    /// The token in base64, or "-" to read it from standard input, in base64 or as bytes
    token: String,
    /// The server's public address. Repeat it for a server that has several [default: each one that the token lists]
    #[arg(long, value_name = "HOST:PORT", value_parser = Addresses::parse)]
    server: Vec<Addresses>,
    /// When the server first started, or its state directory or mesh did, in Unix seconds. It refuses older tokens
    // No server started before the default, which catches a time of issue that is not in milliseconds.
    #[arg(long, value_name = "SECONDS", default_value_t = 1_000_000_000)]
    server_start: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: AccessOptions,
}

#[derive(Debug, PartialEq)]
struct Refusal {
    /// The name that a server counts it by, if the token gets as far as a server.
    reason: &'static str,
    message: String,
}

#[derive(Default)]
struct Report {
    fields: Vec<(&'static str, Value)>,
    refusals: Vec<Refusal>,
    warnings: Vec<String>,
}

impl InspectArgs {
    pub fn run(self) -> Result<(), Failure> {
        let keys = read_keys(self.access.path())?;
        let mut input = self.token.clone().into_bytes();
        if self.token == "-" {
            input.clear();
            let read = std::io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut input);
            read.map_err(|error| usage!("cannot read standard input: {error}"))?;
        }
        let report = match decode(input) {
            Ok(token) => self.inspect(&token, &keys),
            Err(refusal) => Report { refusals: vec![refusal], ..Report::default() },
        };
        if self.json {
            output::print_json(&report.json());
        } else {
            output::print(&report.text());
        }
        let reasons = Vec::from_iter(report.refusals.iter().map(|refusal| refusal.reason));
        if reasons.is_empty() {
            Ok(())
        } else {
            Err(failure!("the token is refused: {}", reasons.join(", ")))
        }
    }

    fn inspect(&self, token: &ConnectToken, keys: &[PrivateKey]) -> Report {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let lenient = Conditions {
            keys,
            protocol_id: token.protocol_id(),
            unix_seconds: 0,
            addresses: [token.servers(), &Addresses::flatten(&self.server)].concat(),
            tokens_since: Duration::ZERO,
        };
        let mut report = Report::default();
        report.add_public_part(token, now);
        if let Ok(admission) = lenient.admit(token) {
            report.add_private_part(token, &admission, now);
        }
        // The gate stops at the first fault. Each trial is strict in one condition, so that all faults show.
        let mut trials = vec![
            Conditions { protocol_id: self.access.protocol_id, ..lenient.clone() },
            Conditions { unix_seconds: now, ..lenient.clone() },
            Conditions { tokens_since: Duration::from_secs(self.server_start.into()), ..lenient.clone() },
        ];
        let servers = self.servers_to_try(token);
        trials.extend(servers.into_iter().map(|addresses| Conditions { addresses, ..lenient.clone() }));
        for trial in trials {
            let Err(reject) = trial.admit(token) else { continue };
            let refusal = Refusal { reason: reject.name(), message: self.explain(reject, token, &trial) };
            if !report.refusals.contains(&refusal) {
                report.refusals.push(refusal);
            }
        }
        report
    }

    /// The addresses of each server that must take the token. A client asks only those that the public part lists.
    fn servers_to_try(&self, token: &ConnectToken) -> Vec<Vec<SocketAddr>> {
        if self.server.is_empty() {
            return token.servers().iter().map(|&server| vec![server]).collect();
        }
        vec![Addresses::flatten(&self.server).into_iter().filter(|it| token.servers().contains(it)).collect()]
    }

    fn explain(&self, reject: Reject, token: &ConnectToken, trial: &Conditions) -> String {
        match reject {
            Reject::ProtocolId => {
                format!("it is for protocol id {}, and --protocol-id is {}", token.protocol_id(), trial.protocol_id)
            }
            Reject::TokenExpired if token.expires() == token.created() => {
                "it expires in the second that it was created, so a client gives up at once".to_owned()
            }
            Reject::TokenExpired => format!(
                "it expired {} s ago: issue another, or check the clocks",
                trial.unix_seconds.saturating_sub(token.expires())
            ),
            Reject::TokenBeforeStart => {
                "its time of issue is before the server's start: issue another, and check that the time is in milliseconds".to_owned()
            }
            Reject::TokenUnreadable => format!(
                "no key in {} opens it: it was sealed with another key, altered, or laid out wrongly",
                self.access.path().display()
            ),
            Reject::TokenForOtherServer if trial.addresses.is_empty() => format!(
                "it lists {}, and the server is at {}",
                Listen::spell(token.servers()),
                Listen::spell(&Addresses::flatten(&self.server))
            ),
            Reject::TokenForOtherServer => {
                "its public part lists a server that its private part lacks: write the same list in both".to_owned()
            }
            Reject::Forged => {
                "its public and private parts have different session keys: write the same keys in both".to_owned()
            }
            _ => "the handshake fails".to_owned(),
        }
    }
}

/// Takes what clients take, and what a terminal adds to that: quotes, or UTF-16 from a Windows shell.
fn decode(mut input: Vec<u8>) -> Result<ConnectToken, Refusal> {
    if !input.starts_with(b"NETCODE") {
        let text: String = encoding_rs::UTF_8.decode(&input).0.split_whitespace().collect();
        input = BASE64_STANDARD.decode(text.trim_matches(['"', '\''])).map_err(|_| Refusal {
            reason: "base64",
            message: "it is not standard base64 with padding. To read a file, give `- <FILE`".to_owned(),
        })?;
    }
    ConnectToken::from_bytes(&input).map_err(|error| {
        let reason = match error {
            TokenError::Size(_) => "size",
            TokenError::Version => "version",
            TokenError::Servers => "servers",
            TokenError::Lifetime => "lifetime",
        };
        Refusal { reason, message: error.to_string() }
    })
}

fn issue_time_ms(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.strip_prefix(b"tmi1")?.first_chunk()?))
}

impl Report {
    fn add_public_part(&mut self, token: &ConnectToken, now: u64) {
        // Ids are strings, since JavaScript rounds numbers above 2^53.
        self.fields.extend([
            ("protocol_id", json!(token.protocol_id().to_string())),
            ("created", json!(token.created())),
            ("expires", json!(token.expires())),
            ("servers", json!(token.servers())),
        ]);
        if token.expires() > now + LONG_LIFETIME_S {
            let days = (token.expires() - now) / LONG_LIFETIME_S;
            self.warnings
                .push(format!("it expires in {days} d: `expires` is in seconds, and minutes are enough"));
        }
    }

    fn add_private_part(&mut self, token: &ConnectToken, admission: &Admission, now: u64) {
        let (bytes, user_data) = (token.to_bytes(), &admission.user_data);
        let issued_ms = issue_time_ms(&bytes[NONCE_OFFSET..])
            .or_else(|| issue_time_ms(&user_data[ISSUE_TIME_IN_USER_DATA..]));
        let timeout_s = admission.link.timeout().map(|timeout| timeout.as_secs());
        let text = String::from_utf8_lossy(user_data.split(|&byte| byte == 0).next().unwrap_or_default());
        let used = user_data.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let hex: String = user_data[..used].iter().map(|byte| format!("{byte:02x}")).collect();
        self.fields.extend([
            ("key", json!(if admission.is_of_first_key { 1 } else { 2 })),
            ("client_id", json!(admission.client_id.to_string())),
            ("issued_ms", json!(issued_ms)),
            ("timeout_s", json!(timeout_s)),
            ("user_data", json!(printable(&text))),
            ("user_data_hex", json!(hex)),
            ("room", json!(Ticket::read(user_data).map(|ticket| ticket.room.to_string()))),
        ]);
        match issued_ms.map(|issued| (issued / 1000).saturating_sub(now)) {
            None => self.warnings.push("it has no time of issue, so a restart may let it be used again".to_owned()),
            Some(ahead) if ahead > CLOCK_SKEW_S => self.warnings.push(format!(
                "it was issued {ahead} s in the future, so a restart may let it be used again: check the backend's clock"
            )),
            Some(_) => {}
        }
        let public_timeout = bytes[TIMEOUT_OFFSET..].first_chunk().map_or(0, |it| i32::from_le_bytes(*it));
        if u64::try_from(public_timeout).unwrap_or(0) != timeout_s.unwrap_or(0) {
            self.warnings
                .push(format!("its public part gives the client another timeout, {public_timeout} s"));
        }
    }

    fn json(&self) -> Value {
        let refusals = self.refusals.iter().map(|it| json!({"reason": it.reason, "message": it.message}));
        let outcome = [
            ("accepted", json!(self.refusals.is_empty())),
            ("refusals", refusals.collect()),
            ("warnings", json!(self.warnings)),
        ];
        outcome.into_iter().chain(self.fields.iter().cloned()).collect()
    }

    fn text(&self) -> String {
        let fields = self.fields.iter().map(|(name, value)| match value {
            Value::Null => format!("{name:<14} none"),
            Value::String(text) => format!("{name:<14} {text}"),
            Value::Array(items) => {
                format!("{name:<14} {}", Vec::from_iter(items.iter().filter_map(Value::as_str)).join(" "))
            }
            _ => format!("{name:<14} {value}"),
        });
        let warnings = self.warnings.iter().map(|warning| format!("warning: {warning}"));
        let refusals = self.refusals.iter().map(|it| format!("refused ({}): {}", it.reason, it.message));
        let accepted =
            self.refusals.is_empty().then(|| "a server would take it, unless it is spent".to_owned());
        Vec::from_iter(fields.chain(warnings).chain(refusals).chain(accepted)).join("\n")
    }
}
