//! `top`: a running server's status, in a terminal.

use std::io::{ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tickmesh_shard_workers::Phase;

use crate::cli::address::Addresses;
use crate::cli::options::parse_seconds;
use crate::cli::output;
use crate::server::runtime::Interrupt;
use crate::{Failure, admin};

const BAR: usize = 24;
/// Of the terminal's 256, in the order of the phases.
const PHASE_COLOURS: [u8; 8] = [68, 110, 72, 150, 222, 215, 174, 140];
const DROP_ROWS: usize = 5;

#[derive(clap::Args, Debug)]
pub(crate) struct TopArgs {
    /// The server's --admin address
    #[arg(long, value_name = "HOST:PORT", default_value = admin::DEFAULT_ADDRESS, value_parser = admin::parse_address)]
    admin: Addresses,
    /// The server's admin token [default: tickmesh-admin.key]
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// Which clients come first
    #[arg(long, value_name = "KEY", default_value = "ping", value_parser = ["ping", "loss", "choke", "id"])]
    sort: String,
    /// The time between screens
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_seconds)]
    every: Duration,
    /// Print one screen and end, as happens anyway when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// Print the status and the clients as one line of JSON, and end
    #[arg(long)]
    json: bool,
}

impl TopArgs {
    pub fn run(self) -> Result<(), Failure> {
        let default_file = Some(Path::new(admin::DEFAULT_TOKEN_FILE)).filter(|path| path.exists());
        let token = self.admin_token_file.as_deref().or(default_file).map(admin::read_token).transpose()?;
        let server = self.admin.first();
        let ask = |path: &str| admin::get(server, path, token.as_deref());
        let look = |clients: usize| -> Result<Value, Failure> {
            let status = ask("/api/v1/status").map_err(|error| {
                let remedy = match error.kind() {
                    ErrorKind::PermissionDenied => "Name the server's token file with --admin-token-file",
                    _ => "Was the server started with --admin?",
                };
                failure!("no status from {server}: {}. {remedy}", plain(&error.to_string()))
            })?;
            let clients = ask(&format!("/api/v1/clients?sort={}&limit={clients}", self.sort));
            Ok(
                json!({"status": status, "clients": clients.unwrap_or_else(|error| json!({"error": error.to_string()}))}),
            )
        };
        let first = look(20)?;
        if self.json {
            output::print_json(&first);
            return Ok(());
        }
        if self.once || !std::io::stdout().is_terminal() {
            output::print(&screen(&first, false));
            return Ok(());
        }
        let (interrupt, _screen) = (Interrupt::catch()?, OwnScreen::enter());
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        while !interrupt.has_come() && !output::has_failed() {
            let (began, rows) =
                (Instant::now(), terminal_size::terminal_size().map_or(24, |(_, rows)| rows.0.into()));
            // A server that restarts is waited for.
            let text =
                look(rows).map_or_else(|failure| failure.to_string(), |seen| screen(&seen, has_colour));
            let lines: Vec<_> = text.lines().take(rows).map(|line| format!("\x1b[2K{line}")).collect();
            output::write(format!("\x1b[H{}\x1b[J", lines.join("\n")));
            while began.elapsed() < self.every && !interrupt.has_come() {
                std::thread::sleep(Duration::from_millis(25));
            }
        }
        Ok(())
    }
}

/// The terminal's second screen, without a cursor or wrapping, until this is dropped.
struct OwnScreen;

impl OwnScreen {
    fn enter() -> Self {
        crate::server::system::enable_escape_sequences();
        output::write("\x1b[?1049h\x1b[?25l\x1b[?7l".to_owned());
        Self
    }
}

impl Drop for OwnScreen {
    fn drop(&mut self) {
        output::write("\x1b[?7h\x1b[?25h\x1b[?1049l".to_owned());
    }
}

/// `text` with nothing in it that a terminal would obey.
fn plain(text: &str) -> String {
    let is_command =
        |it: char| it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|it| if is_command(it) { it.escape_default().to_string() } else { it.to_string() })
        .collect()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => plain(text),
        other => plain(&other.to_string()),
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// One core's second, with each phase in its colour.
fn load_bar(worker: &Value, has_colour: bool) -> String {
    let (mut bar, mut busy, mut filled) = (String::new(), 0.0, 0);
    for (phase, colour) in Phase::ALL.into_iter().zip(PHASE_COLOURS) {
        busy += number(&worker["phase_s_per_s"][phase.name()]).max(0.0);
        let cells = ((busy * BAR as f64).round() as usize).min(BAR) - filled;
        bar += &if has_colour {
            format!("\x1b[38;5;{colour}m{}\x1b[0m", "█".repeat(cells))
        } else {
            "#".repeat(cells)
        };
        filled += cells;
    }
    bar + &"·".repeat(BAR - filled)
}

fn screen(seen: &Value, has_colour: bool) -> String {
    let (status, mut out) = (&seen["status"], String::new());
    let styled =
        |style: &str, text: String| if has_colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text };
    let mut line = |text: String| out.extend([text.as_str(), "\n"]);
    let (of, figure, total) =
        (|key: &str| text(&status[key]), |key: &str| number(&status[key]), &status["total"]);
    let (holds, moves, place) = match status["mode"] == "world" {
        true => ("entities", "handoffs", "visible"),
        false => ("rooms", "turns", "room"),
    };

    let title = format!("{} ({}, {}) on {}", of("game"), of("workload"), of("mode"), of("address"));
    let state = styled(if status["state"] == "ready" { "32" } else { "1;33" }, of("state"));
    line(format!("{}  {state}, up {:.0} s", styled("1", title), figure("uptime_s")));
    line(format!(
        "players {} of {}, {} {holds}",
        text(&total["players"]),
        of("max_clients"),
        text(&total[holds])
    ));
    let [hz, p50, p99, max] = ["real_tick_hz", "tick_p50_ms", "tick_p99_ms", "tick_max_ms"].map(figure);
    line(format!(
        "tick    {hz:.1} of {} Hz; {p50:.2} ms median, {p99:.2} ms p99, {max:.2} ms at most",
        of("tick_hz")
    ));
    let phases = Phase::ALL.into_iter().zip(PHASE_COLOURS).map(|(phase, colour)| {
        let percent = 100.0 * number(&total["phase_s_per_s"][phase.name()]);
        format!("{} {percent:.1}", styled(&format!("38;5;{colour}"), phase.name().to_owned()))
    });
    line(format!("% core  {}\n", phases.collect::<Vec<_>>().join(" ")));

    let heading =
        format!("worker {:BAR$}  busy players {holds:>8}    in/s   out/s {:>10}", "", format!("{moves}/s"));
    line(styled("7", heading));
    for (index, worker) in items(&status["workers"]).iter().enumerate() {
        let keys = [
            "busy_s_per_s",
            "players",
            holds,
            "rx_packets_per_s",
            "tx_packets_per_s",
            &format!("{moves}_per_s"),
        ];
        let ([busy, players, held, rx, tx, moved], bar) =
            (keys.map(|key| number(&worker[key])), load_bar(worker, has_colour));
        let (busy, note) = (100.0 * busy, if worker["shedding"] == true { " shedding" } else { "" });
        line(format!(
            "{index:6} {bar} {busy:4.0}% {players:7} {held:8} {rx:7.0} {tx:7.0} {moved:10.0}{note}"
        ));
    }
    if !items(&status["drops"]).is_empty() {
        line(format!("\n{}", styled("7", format!("{:42} {:>10} {:>12}", "dropped", "a second", "in all"))));
    }
    for drop in items(&status["drops"]).iter().take(DROP_ROWS) {
        line(format!(
            "{:42} {:10.1} {:>12}",
            text(&drop["reason"]),
            number(&drop["per_s"]),
            text(&drop["total"])
        ));
    }

    let heading = format!("{:>10} {:21} worker ping ms  loss choke {place:>7} name", "client", "address");
    line(format!("\n{}", styled("7", heading)));
    for client in items(&seen["clients"]["clients"]) {
        let [id, address, worker, place, name] =
            ["id", "address", "worker", place, "name"].map(|key| text(&client[key]));
        let (ping, [loss, choke]) =
            (number(&client["ping_ms"]), ["loss", "choke"].map(|key| 100.0 * number(&client[key])));
        line(format!(
            "{id:>10} {address:21} {worker:>6} {ping:7.1} {loss:4.0}% {choke:4.0}% {place:>7} {name}"
        ));
    }
    if let Some(cause) = seen["clients"]["error"].as_str() {
        line(plain(cause));
    }
    out
}
