//! A game's own server program: its flags, logger, metrics, version and handle.

use std::error::Error;
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use clap::ArgMatches;
use tickmesh_sim::{Game, Join};

use crate::cli::output::logging::{self, LogLevel, Logger};
use crate::{Failure, Games, Handle, Storage};

/// What a program does when `serve` starts, given that command's flags.
pub(crate) type OnServe<G> = Box<dyn FnOnce(&ArgMatches, &mut Startup<G>) -> Result<(), Failure>>;

/// A game's own server program. [`run`](crate::run) is the short way to one that adds nothing.
///
/// ```no_run
/// use tickmesh::Server;
///
/// #[derive(clap::Args)]
/// struct Flags {
///     /// Where this server stands
///     #[arg(long, default_value = "eu")]
///     region: String,
/// }
///
/// fn main() -> std::process::ExitCode {
///     Server::builder::<tickmesh_arena::Arena>()
///         .version(env!("CARGO_PKG_VERSION"))
///         .logger(|level, line| eprintln!("{level:?}: {line}"))
///         .on_serve(|flags: Flags, startup| {
///             startup.add_metric("arena_in_europe", "Whether it is.", move || f64::from(flags.region == "eu"))?;
///             Ok(())
///         })
///         .run()
/// }
/// ```
#[non_exhaustive]
pub struct Server;

impl Server {
    /// Begins a program for the game `G`.
    pub fn builder<G: Game>() -> ServerBuilder<G> {
        ServerBuilder { version: None, logger: None, flags: Vec::new(), on_serve: None }
    }
}

/// See [`Server`].
#[must_use]
pub struct ServerBuilder<G: Game> {
    version: Option<String>,
    logger: Option<Logger>,
    flags: Vec<clap::Arg>,
    on_serve: Option<OnServe<G>>,
}

impl<G: Game> ServerBuilder<G> {
    /// The program's version. It stands before tickmesh's own in `--version`, the status, the metrics and recordings.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// Takes each line of the log, in place of standard error. It runs on the log's own thread, so it may block. Lines
    /// that find 1,024 waiting are dropped and counted.
    pub fn logger(self, logger: impl FnMut(LogLevel, &str) + Send + 'static) -> Self {
        Self { logger: Some(Box::new(logger)), ..self }
    }

    /// Adds the flags `F` to `serve` and its config file. `start` gets them before the world starts. If it fails, the
    /// program logs the error and exits with 1. The threads that it starts keep off the workers' cores.
    pub fn on_serve<F: clap::Args>(
        self,
        start: impl FnOnce(F, &mut Startup<G>) -> Result<(), Box<dyn Error>> + 'static,
    ) -> Self {
        let grammar = F::augment_args(clap::Command::new(G::NAME));
        // The config file may give a required flag, and is read only after the command line.
        let flags = grammar.get_arguments().map(|flag| flag.clone().required(false).help_heading(G::NAME));
        let on_serve = |matches: &ArgMatches, startup: &mut Startup<G>| {
            let flags = F::from_arg_matches(matches);
            let flags =
                flags.map_err(|error| usage!("{}", error.to_string().trim_start_matches("error: ")))?;
            start(flags, startup).map_err(Failure::new)
        };
        Self { flags: flags.collect(), on_serve: Some(Box::new(on_serve)), ..self }
    }

    /// Runs the process's command line.
    pub fn run(self) -> ExitCode {
        self.run_with(std::env::args_os())
    }

    /// Runs a command line, whose first word is the program's name. A process has one version and one logger: the first.
    pub fn run_with(self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
        crate::cli::set_version(self.version);
        logging::start(self.logger);
        Games::new().with_own::<G>(self.flags, self.on_serve).run(arguments)
    }
}

/// One figure of the program's own.
pub(crate) struct Metric {
    pub name: String,
    pub help: String,
    pub read: Box<dyn Fn() -> f64 + Send + Sync>,
}

/// A server that is about to start. See [`ServerBuilder::on_serve`].
pub struct Startup<G: Game> {
    pub(crate) handle: Handle<G>,
    has_state_dir: bool,
    idempotency_window: std::time::Duration,
    pub(crate) storage: Option<Arc<dyn Storage<G>>>,
    pub(crate) needs_load: Option<fn(&Join) -> bool>,
    pub(crate) metrics: Vec<Metric>,
}

impl<G: Game> Startup<G> {
    pub(crate) fn new(has_state_dir: bool, idempotency_window: std::time::Duration) -> Self {
        Self {
            handle: Handle::new(),
            has_state_dir,
            idempotency_window,
            storage: None,
            needs_load: None,
            metrics: Vec::new(),
        }
    }

    /// The handle of this server. It answers with an error until the server has started.
    pub fn handle(&self) -> Handle<G> {
        self.handle.clone()
    }

    /// Whether the world, and so the receipts of posted commands, outlive the process.
    pub fn has_state_dir(&self) -> bool {
        self.has_state_dir
    }

    /// For how long a retry of a posted command finds its receipt.
    pub fn idempotency_window(&self) -> std::time::Duration {
        self.idempotency_window
    }

    /// Has `storage` load characters and store the outbox.
    pub fn set_storage<S: Storage<G>>(&mut self, storage: S) {
        self.storage = Some(Arc::new(storage));
        self.needs_load = Some(S::needs_load);
    }

    /// Adds a figure to `/metrics`: a counter if its `name` ends in `_total`, and otherwise a gauge. `read` runs at each
    /// scrape, on the thread that answers the probes, so it must not block.
    ///
    /// # Errors
    /// If Prometheus does not allow the name, or it is taken.
    pub fn add_metric(
        &mut self,
        name: &str,
        help: &str,
        read: impl Fn() -> f64 + Send + Sync + 'static,
    ) -> Result<(), Box<dyn Error>> {
        let is_word = name.starts_with(|it: char| it.is_ascii_alphabetic())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        if !is_word {
            return Err(format!(
                "the metric {name:?} must start with a letter, and have only letters, digits and _"
            )
            .into());
        } else if name.starts_with("tickmesh_") || self.metrics.iter().any(|metric| metric.name == name) {
            return Err(format!("the metric {name:?} is added twice, or starts with tickmesh_").into());
        }
        let help = help.replace('\\', r"\\").replace('\n', r"\n");
        self.metrics.push(Metric { name: name.to_owned(), help, read: Box::new(read) });
        Ok(())
    }
}
