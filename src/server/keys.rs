//! Key files and connect tokens.

mod handshake;
mod inspect;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use tickmesh_replay::private;
use tickmesh_sim::engine::{Entry, Ticket};
use tickmesh_wire::{ConnectToken, KeyError, PrivateKey, TokenParams, USER_DATA_BYTES};

use crate::Failure;
use crate::cli::address::Addresses;
use crate::cli::config;
use crate::cli::options::parse_id;
use crate::cli::output;
use crate::server::system;

pub(crate) const DEFAULT_KEY_FILE: &str = "tickmesh.key";
/// An old one and a new one. Every false request costs a try of each.
const MAX_KEYS: usize = 2;

/// Bytes from the system's secure generator.
pub(crate) fn entropy<const N: usize>() -> Result<[u8; N], Failure> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| failure!("the system gives no random numbers: {error}"))?;
    Ok(bytes)
}

/// What server and token issuer must agree on.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Access")]
pub(crate) struct AccessOptions {
    /// The key that tokens are sealed with. `serve` also takes a second, on the next line, and reads the file anew at SIGHUP [default: tickmesh.key, which `serve` makes on first use]
    #[arg(long, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    /// Tokens for any other protocol id are refused. Decimal, or hex after 0x
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_id)]
    pub protocol_id: u64,
}

impl AccessOptions {
    pub fn path(&self) -> &Path {
        self.key_file.as_deref().unwrap_or(Path::new(DEFAULT_KEY_FILE))
    }

    /// The key that this program seals tokens with: the file's first.
    pub fn read_key(&self) -> Result<PrivateKey, Failure> {
        Ok(read_keys(self.path())?.remove(0))
    }

    /// Reads the keys. If no file was named and the default does not exist, makes it.
    pub fn read_or_make_keys(&self) -> Result<Vec<PrivateKey>, Failure> {
        if self.key_file.is_none() && !self.path().exists() {
            make_key(self.path())?;
            log!("made a new key in {DEFAULT_KEY_FILE}");
        }
        read_keys(self.path())
    }
}

/// The keys in a file, one to a line. There is at least one.
pub(crate) fn read_keys(path: &Path) -> Result<Vec<PrivateKey>, Failure> {
    let name = path.display();
    let text = config::read_text(path).map_err(|error| {
        Failure::usage(match error.kind() {
            ErrorKind::NotFound if path.to_str().is_some_and(|it| PrivateKey::from_hex(it).is_ok()) => {
                "a key was given where its file's name belongs: put it in a file, and name that".to_owned()
            }
            ErrorKind::NotFound => format!(
                "there is no key file {name}: name the server's with --key-file, or make one with `tickmesh keygen --key-file {name}`"
            ),
            _ => format!("cannot read the key file {name}: {error}"),
        })
    })?;
    let refusal = |place: String, error| usage!("{place}: {error}. `tickmesh keygen` makes one");
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let keys = lines.map(|(number, line)| {
        PrivateKey::from_hex(line).map_err(|error| refusal(format!("{name}, line {number}"), error))
    });
    let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
    match keys.len() {
        0 => Err(refusal(name.to_string(), KeyError::Empty)),
        1..=MAX_KEYS => {
            warn_if_public(path);
            Ok(keys)
        }
        count => Err(usage!("{name} has {count} keys, and may have {MAX_KEYS}: remove the oldest")),
    }
}

pub(crate) fn warn_if_public(path: &Path) {
    let file = path.metadata().ok().filter(|file| file.is_file());
    if file.and_then(|file| system::ownership(&file)).is_some_and(|(_, _, mode)| mode & 0o004 != 0) {
        log!("warning: every user can read {0}; run `chmod 600 {0}`", path.display());
    }
}

pub(crate) fn make_key(path: &Path) -> Result<(), Failure> {
    let (key, name) = (PrivateKey::from_bytes(entropy()?), path.display());
    let mut file = private::create_new_file(path).map_err(|error| {
        Failure::new(match error.kind() {
            ErrorKind::AlreadyExists => format!(
                "{name} exists, and tokens may depend on it: remove it first, or choose another --key-file"
            ),
            _ => format!("cannot create {name}: {error}"),
        })
    })?;
    writeln!(file, "{}", key.to_hex()).and_then(|()| file.sync_all()).map_err(|error| {
        let _ = std::fs::remove_file(path);
        failure!("cannot write {name}: {error}")
    })
}

#[derive(clap::Args, Debug)]
pub(crate) struct KeygenArgs {
    /// Where to write it: 64 hex digits, readable by you alone. An existing file is never replaced
    #[arg(long, value_name = "FILE", default_value = DEFAULT_KEY_FILE)]
    key_file: PathBuf,
}

impl KeygenArgs {
    pub fn run(self) -> Result<(), Failure> {
        make_key(&self.key_file).inspect(|()| log!("made a new key in {}", self.key_file.display()))
    }
}

#[derive(clap::Subcommand, Debug)]
enum TokenCommand {
    /// Say what a token holds, and why a server would refuse it
    Inspect(inspect::InspectArgs),
}

#[derive(clap::Args, Debug)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct TokenArgs {
    #[command(subcommand)]
    command: Option<TokenCommand>,
    /// The server's address as clients reach it. A name gives all of its addresses. Repeat it for servers to try in turn
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:40000", value_parser = Addresses::parse)]
    server: Vec<Addresses>,
    /// The player's account
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_id)]
    client_id: u64,
    /// Up to 256 bytes of text for the game's `join`
    #[arg(long, value_name = "TEXT", default_value = "")]
    user_data: String,
    /// The room, on a server that runs rooms. It takes the last 16 bytes of the user data
    #[arg(long, value_name = "N", value_parser = parse_id)]
    room: Option<u64>,
    /// The room's seats, if this token opens it
    #[arg(long, value_name = "N", default_value_t = 2, requires = "room", value_parser = clap::value_parser!(u8).range(2..=16))]
    room_players: u8,
    /// The players that the room needs to start, if this token opens it [default: all]
    #[arg(long, value_name = "N", requires = "room", value_parser = clap::value_parser!(u8).range(1..=16))]
    quorum: Option<u8>,
    /// Play only if the room is already open, as a late or a returning player
    #[arg(long, requires = "room", conflicts_with = "spectator")]
    late: bool,
    /// Watch the room
    #[arg(long, requires = "room")]
    spectator: bool,
    /// How long the token can be used to connect
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    expires_in: u32,
    /// The silence that ends the session
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(i32).range(1..))]
    timeout: i32,
    #[command(flatten)]
    access: AccessOptions,
}

impl TokenArgs {
    fn ticket(&self) -> Result<Option<Ticket>, Failure> {
        let (seats, quorum) = (self.room_players, self.quorum.unwrap_or(self.room_players));
        if quorum > seats {
            return Err(usage!("--quorum is {quorum}, and the room has {seats} seats"));
        }
        let entry = match (self.spectator, self.late) {
            (true, _) => Entry::Watch,
            (false, true) => Entry::Join,
            (false, false) => Entry::Open,
        };
        Ok(self.room.map(|room| Ticket { room, seats, quorum, entry }))
    }

    pub fn run(self) -> Result<(), Failure> {
        match self.command {
            Some(TokenCommand::Inspect(arguments)) => arguments.run(),
            None => self.issue(),
        }
    }

    fn issue(&self) -> Result<(), Failure> {
        let (mut user_data, text) = ([0; USER_DATA_BYTES], self.user_data.as_bytes());
        let limit = if self.room.is_some() { Ticket::GAME_BYTES } else { USER_DATA_BYTES };
        let too_long = || usage!("--user-data has {} bytes, and a token holds {limit}", text.len());
        user_data[..limit].get_mut(..text.len()).ok_or_else(too_long)?.copy_from_slice(text);
        if let Some(ticket) = self.ticket()? {
            ticket.write(&mut user_data);
        }
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let created = now.as_secs();
        let params = TokenParams {
            protocol_id: self.access.protocol_id,
            client_id: self.client_id,
            servers: &Addresses::flatten(&self.server),
            created,
            expires: created + u64::from(self.expires_in),
            timeout_seconds: self.timeout,
            user_data,
        };
        let token = ConnectToken::issue_at(&self.access.read_key()?, &params, now, entropy()?)
            .map_err(Failure::usage)?;
        output::print(&BASE64_STANDARD.encode(token.to_bytes()));
        Ok(())
    }
}
