//! `site-mcp`: a site's rooms, what is in them, how they connect, and how things are done there.
//!
//! `store` keeps the graph in SQLite and shows each caller only what it may see; `tools` are what a model
//! does with it; `server` speaks MCP. A change that was acknowledged is on disk.

mod cli;
mod export;
mod import;
mod model;
mod names;
mod routes;
mod server;
mod store;
mod tools;

pub use cli::main;

/// The cause and the next step, written for a model to act on.
#[derive(Debug, PartialEq)]
struct Mistake(String);

type Result<T> = std::result::Result<T, Mistake>;

impl<T: Into<String>> From<T> for Mistake {
    fn from(message: T) -> Self {
        Self(message.into())
    }
}

/// For errors of the database, whose words are for the log and not for a caller.
trait OrFault<T> {
    fn or_fault(self) -> Result<T>;
}

impl<T> OrFault<T> for rusqlite::Result<T> {
    fn or_fault(self) -> Result<T> {
        self.map_err(|error| {
            fleet_kit::log(format_args!("database: {error}"));
            Mistake::from(match error.sqlite_error_code() {
                Some(rusqlite::ErrorCode::DatabaseBusy) => {
                    "the map is being imported, and nothing was changed; try again"
                }
                Some(rusqlite::ErrorCode::DiskFull) => "the disk is full, and nothing was changed",
                _ => "the map's database failed; a person can see why in its log",
            })
        })
    }
}
