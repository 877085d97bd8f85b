//! The quest game as a studio would ship it: with a database, a login service and a shop.

mod accounts;
mod characters;
mod database;
mod web;

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tickmesh::{Server, Startup};
use tickmesh_quest::Quest;

use self::accounts::Accounts;
use self::characters::Characters;
use self::database::Database;

#[global_allocator]
static ALLOCATOR: tickmesh::Allocator = tickmesh::Allocator;

#[derive(clap::Args)]
struct Flags {
    /// The SQLite file of accounts, characters and orders. A missing one is made
    #[arg(long, value_name = "FILE", default_value = "quest.sqlite")]
    database: PathBuf,
    /// Where the login service and the shop listen. They have no TLS
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:40090")]
    web: SocketAddr,
    /// Make each load and each save of a character take this much longer, to try a slow database
    #[arg(long, value_name = "MS", default_value_t = 0)]
    database_delay_ms: u64,
}

fn main() -> ExitCode {
    Server::builder::<Quest>().version(env!("CARGO_PKG_VERSION")).on_serve(start).run()
}

fn start(flags: Flags, startup: &mut Startup<Quest>) -> Result<(), Box<dyn Error>> {
    if !startup.has_state_dir() {
        return Err("give --state-dir: without one, a crash could lose a purchase or repeat it".into());
    }
    let database = Database::open(&flags.database)?;
    let delay = Duration::from_millis(flags.database_delay_ms);
    startup.set_storage(Characters { database: database.clone(), delay });

    let accounts = Arc::new(Accounts::new(database, startup));
    web::start(flags.web, Arc::clone(&accounts))?;
    let logins = move || accounts.logins.load(Ordering::Relaxed) as f64;
    startup.add_metric("quest_logins_total", "Tokens that the login service has issued.", logins)
}
