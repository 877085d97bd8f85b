//! Loading and saving characters.

use std::io;
use std::time::Duration;

use rusqlite::{OptionalExtension, Transaction, params};
use tickmesh::Storage;
use tickmesh_quest::{Character, Effect, Entity, Hero, Item, Quest};
use tickmesh_sim::{Join, OutboxId};

use crate::database::Database;

pub struct Characters {
    pub database: Database,
    pub delay: Duration,
}

impl Storage<Quest> for Characters {
    fn needs_load(join: &Join) -> bool {
        Hero::has_account(join)
    }

    fn load(&self, join: &Join) -> io::Result<Option<Entity>> {
        std::thread::sleep(self.delay);
        let hero = read(&self.database, join.client_id).map_err(io::Error::other)?;
        Ok(hero.map(Entity::Hero))
    }

    fn persist(&self, _: OutboxId, character: &Character) -> io::Result<Option<Effect>> {
        std::thread::sleep(self.delay);
        self.database.write(|tables| write(tables, character)).map_err(io::Error::other)?;
        Ok(Some(Effect::Stored { revision: character.revision }))
    }
}

fn read(database: &Database, account: u64) -> Result<Option<Hero>, Box<dyn std::error::Error + Send + Sync>> {
    // SQLite's integers are signed.
    let (mut connection, account) = (database.connect()?, account.cast_signed());
    let tables = connection.transaction()?;
    let hero =
        tables.query_row("SELECT revision, clan FROM characters WHERE account = ?", [account], |row| {
            Ok(Hero { revision: row.get(0)?, clan: row.get(1)?, ..Hero::default() })
        });
    let Some(mut hero) = hero.optional()? else { return Ok(None) };
    let mut items = tables.prepare("SELECT sort, count FROM items WHERE account = ? ORDER BY slot")?;
    for item in items.query_map([account], |row| Ok(Item { sort: row.get(0)?, count: row.get(1)? }))? {
        hero.bag.try_push(item?).map_err(|_| "the character has more items than a bag holds")?;
    }
    Ok(Some(hero))
}

fn write(
    tables: &Transaction,
    Character { account, revision, clan, bag }: &Character,
) -> rusqlite::Result<()> {
    let account = account.cast_signed();
    let is_newest = tables.execute(
        "INSERT INTO characters VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET revision = ?2, clan = ?3 WHERE revision < ?2",
        params![account, revision, clan],
    )? == 1;
    if is_newest {
        tables.execute("DELETE FROM items WHERE account = ?", [account])?;
        for (slot, item) in bag.iter().enumerate() {
            tables.execute(
                "INSERT INTO items VALUES (?, ?, ?, ?)",
                params![account, slot, item.sort, item.count],
            )?;
        }
    }
    Ok(())
}
