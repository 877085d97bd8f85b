//! The SQLite file and its tables.

use std::fs::File;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};

/// The version of the tables, in SQLite's `user_version`.
const VERSION: u32 = 1;
const TABLES: &str = "
    CREATE TABLE accounts (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL UNIQUE COLLATE NOCASE,
        secret_hash BLOB NOT NULL UNIQUE,
        coins INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE characters (account INTEGER PRIMARY KEY, revision INTEGER NOT NULL, clan INTEGER NOT NULL) STRICT;
    CREATE TABLE items (
        account INTEGER, slot INTEGER, sort INTEGER NOT NULL, count INTEGER NOT NULL,
        PRIMARY KEY (account, slot)
    ) STRICT;
    CREATE TABLE orders (
        account INTEGER, id TEXT, sort INTEGER NOT NULL, count INTEGER NOT NULL,
        -- Both are null while the order is paid, and not yet delivered.
        holds INTEGER, refusal TEXT,
        -- The Unix time of the first post that may have delivered it.
        posted_at INTEGER,
        PRIMARY KEY (account, id)
    ) STRICT;
";

#[derive(Clone)]
pub struct Database(PathBuf);

impl Database {
    /// Makes the file and its tables, unless they are there.
    pub fn open(path: &Path) -> Result<Self, String> {
        let unusable =
            |cause: &dyn std::fmt::Display| format!("cannot use the database {}: {cause}", path.display());
        let mut options = File::options();
        // On Windows the file is as private as its folder.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.append(true).create(true).open(path).map_err(|error| unusable(&error))?;
        let database = Self(path.to_owned());
        let version = database.write(|tables| {
            if tables.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? == 0 {
                tables.execute_batch(TABLES)?;
                tables.pragma_update(None, "user_version", VERSION)?;
            }
            tables.pragma_query_value(None, "user_version", |row| row.get(0))
        });
        // With a write-ahead log, a load does not wait for a save.
        let use_log =
            |version| database.connect()?.pragma_update(None, "journal_mode", "WAL").map(|()| version);
        match version.and_then(use_log).map_err(|error| unusable(&error))? {
            VERSION => Ok(database),
            other => {
                Err(unusable(&format!("its tables have version {other}, and this program reads {VERSION}")))
            }
        }
    }

    /// A connection of the caller's own. It waits up to 5 s for another writer.
    pub fn connect(&self) -> rusqlite::Result<Connection> {
        Connection::open_with_flags(
            &self.0,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )
    }

    /// Runs `change` in a transaction, which is on the disk when this returns.
    pub fn write<T, E: From<rusqlite::Error>>(
        &self,
        change: impl FnOnce(&Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut connection = self.connect()?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = change(&transaction)?;
        transaction.commit()?;
        Ok(result)
    }
}
