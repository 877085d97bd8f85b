//! The command line, and the choice among a program's games.

pub mod address;
pub mod config;
pub mod failure;
pub mod options;
pub mod output;
pub mod serve;
pub mod summary;

use std::any::TypeId;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use tickmesh_sim::Game;

use self::config::ConfigFile;
use crate::Failure;
use crate::builder::OnServe;
use crate::server::keys;
use crate::server::runtime::{self, Hangup};
use crate::tools::determinism::DeterminismArgs;
use crate::tools::doctor::DoctorArgs;
use crate::tools::replay::ReplayCommand;
use crate::tools::{bench, loadgen, simulate, top};

const ENGINE_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("TICKMESH_BUILD"), ")");
static PROGRAM_VERSION: OnceLock<String> = OnceLock::new();

/// The program's own version, if it has one, and tickmesh's.
pub(crate) fn version() -> &'static str {
    PROGRAM_VERSION.get().map_or(ENGINE_VERSION, String::as_str)
}

pub(crate) fn set_version(version: Option<String>) {
    _ = version.map(|version| PROGRAM_VERSION.set(format!("{version} on tickmesh {ENGINE_VERSION}")));
}

/// An authoritative game-world server on DPDK.
#[derive(Parser)]
#[command(version = version(), max_term_width = 110, after_help = EXIT_STATUS)]
pub(crate) struct Cli {
    /// Which of this program's games to run [default: the first]
    #[arg(long, global = true, value_name = "NAME")]
    game: Option<String>,
    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUS: &str =
    "Exit status: 0 for success, 1 for a failure or a failed verification, 2 for a wrong flag or setting.";

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Box<serve::ServeArgs>),
    /// Watch a running server in the terminal
    Top(top::TopArgs),
    /// Make the key that a server and its backend share
    Keygen(keys::KeygenArgs),
    /// Issue one connect token in base64, or inspect one
    Token(keys::TokenArgs),
    /// Play bots against a running server
    Loadgen(loadgen::LoadgenArgs),
    /// Measure a server and bots in one process, in real time
    Bench(bench::BenchArgs),
    /// Run a server and bots on one thread in virtual time, the same every time
    Simulate(simulate::SimulateArgs),
    /// Verify, inspect and compare recordings
    #[command(subcommand)]
    Replay(ReplayCommand),
    /// Check that the game gives the same world on any number of workers, and through save and restore
    CheckDeterminism(DeterminismArgs),
    /// Generate and build the game's client as a package for another language
    Bindings(tickmesh_bindings::BindingsArgs),
    /// Work with config files
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Say what this host lacks, and the command that mends it
    Doctor(DoctorArgs),
    /// Print a shell's completions for this program
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Validate a config file, and print the settings in force as TOML
    Check {
        /// The file
        file: PathBuf,
    },
}

impl Command {
    fn run<G: Game>(self, on_serve: Option<OnServe<G>>) -> Result<(), Failure> {
        match self {
            Self::Serve(arguments) => arguments.run::<G>(on_serve),
            Self::Top(arguments) => arguments.run(),
            Self::Keygen(arguments) => arguments.run(),
            Self::Token(arguments) => arguments.run(),
            Self::Loadgen(arguments) => arguments.run::<G>(),
            Self::Bench(arguments) => arguments.run::<G>(),
            Self::Simulate(arguments) => arguments.run::<G>(),
            Self::Replay(command) => command.run::<G>(),
            Self::CheckDeterminism(arguments) => arguments.run::<G>(),
            Self::Bindings(arguments) => arguments.run::<G>().map_err(Failure::new),
            Self::Doctor(arguments) => arguments.run(),
            Self::Completions { .. } => unreachable!("completions need no game"),
            Self::Config(_) => unreachable!("`config check` is parsed as `serve`"),
        }
    }
}

struct Entry {
    name: &'static str,
    workloads: &'static [&'static str],
    /// The program's own flags of `serve`.
    flags: Vec<clap::Arg>,
    run: Box<dyn FnOnce(Command) -> Result<(), Failure>>,
}

/// The games of one program, among which `--game` chooses.
#[derive(Default)]
pub struct Games(Vec<Entry>);

impl Games {
    /// No games yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a game. The first is the default.
    #[must_use]
    pub fn with<G: Game>(self) -> Self {
        self.with_own::<G>(Vec::new(), None)
    }

    /// Adds a game, with what its program adds to `serve`.
    pub(crate) fn with_own<G: Game>(mut self, flags: Vec<clap::Arg>, on_serve: Option<OnServe<G>>) -> Self {
        let run = Box::new(|command: Command| command.run::<G>(on_serve));
        self.0.push(Entry { name: G::NAME, workloads: G::WORKLOADS, flags, run });
        self
    }

    /// Runs a command line, whose first word is the program's name.
    pub fn run(self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
        let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
        output::logging::start(None);
        let mut status = ExitCode::SUCCESS;
        let outcome = match self.parse(arguments.clone()) {
            Ok(Cli { command: Command::Completions { shell }, .. }) => {
                let name = Path::new(&arguments[0]).file_name().unwrap_or_default().to_string_lossy();
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut self.grammar(), name, &mut script);
                output::print(&String::from_utf8_lossy(&script));
                Ok(())
            }
            Ok(cli) => self.dispatch(cli),
            Err(Refusal::Failure(failure)) => Err(failure),
            Err(Refusal::Clap(error)) => {
                let printed = error.print();
                if error.use_stderr() {
                    status = ExitCode::from(2);
                } else {
                    output::record(printed);
                }
                Ok(())
            }
        };
        if let Err(failure) = outcome {
            log!("error: {failure}");
            if !failure.is_usage {
                output::settle_json(&failure.to_string());
            }
            status = failure.exit_code();
        }
        if let Err(failure) = output::finish() {
            log!("error: {failure}");
            status = failure.exit_code();
        }
        output::logging::flush();
        status
    }

    fn grammar(&self) -> clap::Command {
        let games = self.0.iter().map(|game| format!("  {}: {}\n", game.name, game.workloads.join(", ")));
        let games = format!("Games, and their workloads:\n{}", games.collect::<String>());
        let mut grammar = Cli::command().after_help(format!("{games}\n{EXIT_STATUS}"));
        let program = PROGRAM_VERSION.get().and_then(|_| std::env::current_exe().ok());
        if let Some(name) = program.as_deref().and_then(std::path::Path::file_stem) {
            grammar = grammar.display_name(name.display().to_string());
        }
        for name in ["serve", "loadgen", "bench", "simulate"] {
            grammar = grammar.mut_subcommand(name, |command| command.after_help(&games));
        }
        let own = self.0.iter().flat_map(|game| &game.flags);
        refuse_tildes(grammar.mut_subcommand("serve", |serve| serve.args(own)))
    }

    /// Refuses a flag of the program's own that would hide one of tickmesh's, or be hidden by it.
    fn check_own_flags(&self) -> Result<(), Failure> {
        let grammar = Cli::command();
        let serve = grammar.find_subcommand("serve").expect("there is a serve command");
        for own in self.0.iter().flat_map(|game| &game.flags) {
            let is_same = |it: &clap::Arg| it.get_id() == own.get_id() || it.get_long() == own.get_long();
            if grammar.get_arguments().chain(serve.get_arguments()).any(is_same) {
                return Err(usage!(
                    "this program's flag `{}` has a name that `serve` has already",
                    own.get_id()
                ));
            }
        }
        Ok(())
    }

    /// Parses the command line. A config file's settings become flags, after those that were given.
    fn parse(&self, mut arguments: Vec<OsString>) -> Result<Cli, Refusal> {
        runtime::catch_file_size_limit()?;
        // This comes before the parser, which may have host names to look up.
        let may_serve = arguments.iter().any(|word| word == "serve");
        let hangup = if may_serve { Hangup::catch()? } else { Hangup::default() };
        self.check_own_flags()?;
        let mut given = self.grammar().try_get_matches_from(&arguments)?;
        let mut cli = Cli::from_arg_matches(&given)?;
        output::promise_json(wants_json(&given));
        let (file, is_check) = match &cli.command {
            Command::Serve(serve) => (serve.config.clone(), false),
            Command::Doctor(doctor) => (doctor.config.clone(), false),
            Command::Config(ConfigCommand::Check { file }) => (Some(file.clone()), true),
            _ => (None, false),
        };
        if let Some(file) = file {
            if is_check {
                arguments.splice(1.., ["serve".into()]);
                arguments.extend(cli.game.iter().map(|game| format!("--game={game}").into()));
            }
            let names = vec![
                ("game", self.0.iter().map(|game| game.name).collect()),
                ("workload", self.0.iter().flat_map(|game| game.workloads).copied().collect()),
            ];
            let file = ConfigFile::read(&file, self.grammar(), arguments, names)?;
            cli = Cli::from_arg_matches(&file.matches)?;
            output::promise_json(!is_check && wants_json(&file.matches));
            given.clone_from(&file.matches);
            if let Command::Serve(serve) = &mut cli.command {
                serve.invocation.check_only = is_check.then(|| file.in_force());
                serve.invocation.config_file = Some(Arc::new(file));
            }
        }
        if let Command::Serve(serve) = &mut cli.command {
            serve.invocation.hangup = hangup;
            serve.invocation.matches = given.remove_subcommand().expect("the command is `serve`").1;
        }
        Ok(cli)
    }

    fn dispatch(mut self, Cli { game, command }: Cli) -> Result<(), Failure> {
        // A recording names its game. If this program lacks it, the first game refuses the file by name.
        let recorded = if let Command::Replay(replay) = &command { Some(replay.game_name()?) } else { None };
        let game = game.or(recorded.filter(|name| self.0.iter().any(|entry| entry.name == name)));
        let Some(place) = self.0.iter().position(|entry| game.as_ref().is_none_or(|name| entry.name == name))
        else {
            let (game, names) =
                (game.unwrap_or_default(), Vec::from_iter(self.0.iter().map(|entry| entry.name)));
            return Err(usage!("this program has no game {game:?}; it has {}", names.join(", ")));
        };
        (self.0.swap_remove(place).run)(command)
    }
}

/// Has every path of `command` refuse a leading `~`. Only a shell expands that, and not in a config file or after `=`.
fn refuse_tildes(command: clap::Command) -> clap::Command {
    let check = |path: PathBuf| match path.as_os_str().as_encoded_bytes() {
        [b'~', ..] => Err("`~` is not expanded here: write the whole path"),
        _ => Ok(path),
    };
    let command =
        command.mut_args(|flag| match flag.get_value_parser().type_id() == TypeId::of::<PathBuf>() {
            true => flag.value_parser(PathBufValueParser::new().try_map(check)),
            false => flag,
        });
    command.mut_subcommands(refuse_tildes)
}

fn wants_json(matches: &ArgMatches) -> bool {
    match matches.subcommand() {
        Some((_, inner)) => wants_json(inner),
        None => matches!(matches.try_get_one("json"), Ok(Some(true))),
    }
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Refusal {
    Clap(#[from] clap::Error),
    Failure(#[from] Failure),
}
