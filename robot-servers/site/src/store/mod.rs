//! The graph in SQLite. All access goes through a [`Transaction`], which belongs to one caller and hides the
//! entities that are restricted to others.

mod entities;
mod lookup;
mod relationships;
mod search;

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::backup::Backup;
use rusqlite::{Connection, Params, Row, TransactionBehavior};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use entities::Stored;
pub use relationships::{Direction, Related};

use crate::model::Caller;
use crate::routes::Layout;
use crate::{OrInternalError, Result};

const SCHEMA_VERSION: i32 = 1;
/// "site" in ASCII.
const APPLICATION_ID: i32 = 0x7369_7465;
const KEPT_CHANGES: i64 = 10_000;
/// An SQL condition: the caller may see the entity `e`. Bind `?1` to [`Transaction::viewer`].
const VISIBLE: &str =
    "(e.allowed_callers IS NULL OR ?1 IS NULL OR ?1 IN (SELECT value FROM json_each(e.allowed_callers)))";

pub struct Store {
    database: Connection,
    layout: RefCell<Option<(i64, Arc<Layout>)>>,
}

pub struct Transaction<'a> {
    database: &'a Connection,
    layout: &'a RefCell<Option<(i64, Arc<Layout>)>>,
    pub caller: &'a Caller,
}

/// One entry in the change log.
pub struct Change {
    pub number: i64,
    pub entity_id: String,
    pub body: Value,
}

impl Store {
    /// Opens or creates a map. A file that is not a map of this version is refused and left untouched.
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let cannot = |error: &dyn std::fmt::Display| {
            format!("cannot use {shown}: {error}; name another file with --db")
        };
        std::fs::create_dir_all(path.parent().unwrap_or(path)).map_err(|error| cannot(&error))?;
        let open = || {
            let database = Connection::open(path)?;
            database.busy_timeout(Duration::from_secs(5))?;
            database.set_prepared_statement_cache_capacity(64);
            let marks = "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
            let found: (i32, i32, i32) = database.query_row(marks, [], |row| row.try_into())?;
            Ok((database, found))
        };
        let (database, found) = open().map_err(|error: rusqlite::Error| cannot(&error))?;
        let schema = match found {
            (APPLICATION_ID, SCHEMA_VERSION, _) => String::new(),
            (APPLICATION_ID, ..) => {
                return Err(format!("a later version of site-mcp wrote {shown}; upgrade this one").into());
            }
            (_, _, 0) => format!(
                "BEGIN IMMEDIATE; {} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;",
                include_str!("schema.sql")
            ),
            _ => return Err(cannot(&"it is another program's database").into()),
        };
        let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -16384;";
        database.execute_batch(&format!("{settings} {schema}")).map_err(|error| cannot(&error))?;
        Ok(Self { database, layout: RefCell::default() })
    }

    /// A copy in memory.
    pub fn copy(self) -> Result<Self> {
        let mut database = Connection::open_in_memory().or_internal_error()?;
        Backup::new(&self.database, &mut database)
            .and_then(|copy| copy.run_to_completion(i32::MAX, Duration::ZERO, None))
            .or_internal_error()?;
        Ok(Self { database, layout: RefCell::default() })
    }

    pub fn read<T>(&mut self, caller: &Caller, work: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let transaction = self.database.transaction().or_internal_error()?;
        work(&Transaction { database: &transaction, layout: &self.layout, caller })
    }

    /// Runs `work` atomically. Its changes are on disk when this returns `Ok`.
    pub fn write<T>(&mut self, caller: &Caller, work: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let transaction =
            self.database.transaction_with_behavior(TransactionBehavior::Immediate).or_internal_error()?;
        let tx = Transaction { database: &transaction, layout: &self.layout, caller };
        let outcome = work(&tx)?;
        tx.run("DELETE FROM changes WHERE number <= ?", [tx.last_change()? - KEPT_CHANGES])?;
        transaction.commit().or_internal_error().map(|()| outcome)
    }
}

impl Transaction<'_> {
    /// The value for `?1` in [`VISIBLE`]: the caller's name, or `None` for an admin.
    fn viewer(&self) -> Option<&str> {
        (!self.caller.is_admin).then_some(&self.caller.name)
    }

    pub fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.database
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params))
            .or_internal_error()
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.database
            .prepare_cached(sql)
            .and_then(|mut statement| statement.query_map(params, read)?.collect())
            .or_internal_error()
    }

    pub fn number(&self, sql: &str) -> Result<i64> {
        Ok(self.rows(sql, [], |row| row.get(0))?.pop().flatten().unwrap_or(0))
    }

    pub fn last_change(&self) -> Result<i64> {
        self.number("SELECT max(number) FROM changes")
    }

    fn record_change(&self, entity: i64, other: Option<i64>, mut body: Value) -> Result<()> {
        (body["user_id"], body["time"]) = (json!(self.caller.name), json!(crate::model::now()));
        self.run(
            "INSERT INTO changes (entity, other, body) VALUES (?, ?, ?)",
            (entity, other, body.to_string()),
        )
        .map(drop)
    }

    /// The visible changes after `number`, oldest first.
    pub fn changes_after(&self, number: i64) -> Result<Vec<Change>> {
        let sql = format!(
            "SELECT number, e.id, c.body FROM changes c CROSS JOIN entities e ON e.n = c.entity
             WHERE number > ?2 AND {VISIBLE} AND (other IS NULL OR EXISTS (SELECT 1 FROM entities e WHERE e.n = other AND {VISIBLE}))
             ORDER BY number"
        );
        self.rows(&sql, (self.viewer(), number), |row| {
            Ok(Change { number: row.get(0)?, entity_id: row.get(1)?, body: parsed(row, 2)? })
        })
    }

    fn record_layout_change(&self) -> Result<()> {
        self.run("UPDATE layout SET revision = revision + 1", []).map(drop)
    }

    /// The rooms and passages, cached for all callers until one of them changes.
    pub fn layout(&self) -> Result<Arc<Layout>> {
        let revision = self.number("SELECT revision FROM layout")?;
        if let Some((_, layout)) = self.layout.borrow().as_ref().filter(|(known, _)| *known == revision) {
            return Ok(Arc::clone(layout));
        }
        let places = self.rows(
            "SELECT body FROM entities WHERE type IN ('room', 'door') AND NOT removed",
            [],
            |row| parsed(row, 0),
        )?;
        let passages =
            self.rows("SELECT body FROM relationships WHERE type = 'connects_to'", [], |row| parsed(row, 0))?;
        let in_zones =
            "SELECT room.id, zone.id FROM entities zone CROSS JOIN relationships r ON r.target = zone.n
             CROSS JOIN entities room ON room.n = r.source
             WHERE zone.type = 'zone' AND NOT zone.removed AND r.type = 'located_in' AND room.type = 'room'
             AND json_type(zone.body, '$.content.level') IS NOT 'false'";
        let zones = self.rows(in_zones, [], |row| row.try_into())?;
        let layout = Arc::new(Layout::new(places, &passages).with_zones(zones));
        self.layout.replace(Some((revision, Arc::clone(&layout))));
        Ok(layout)
    }
}

/// Parses a column that holds JSON.
pub fn parsed<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_or_foreign_file_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let [newer, foreign, text] = ["newer", "foreign", "text"].map(|name| folder.path().join(name));
        Store::open(&newer).unwrap().database.execute_batch("PRAGMA user_version = 2").unwrap();
        Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE theirs (x)").unwrap();
        std::fs::write(&text, "not a database, but long enough to be read as one").unwrap();
        for (path, cause) in
            [(newer, "later version"), (foreign, "another program"), (text, "not a database")]
        {
            let before = std::fs::read(&path).unwrap();
            assert!(Store::open(&path).err().unwrap().0.contains(cause));
            assert_eq!(std::fs::read(&path).unwrap(), before);
        }
    }
}
