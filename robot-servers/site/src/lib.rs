//! `site-mcp`: a site's rooms, what is in them, how they connect, and how things are done there.
//!
//! `store` keeps the graph in SQLite and shows each caller only what it may see; `tools` are what a model
//! does with it; `server` speaks MCP. A change that was acknowledged is on disk.

mod cli;
mod export;
mod image;
mod import;
mod live;
mod model;
mod names;
mod places;
mod reading;
mod routes;
mod server;
mod shared;
mod store;
mod tools;

pub use cli::main;

/// An error's cause and the next step, written for a model to act on.
#[derive(Debug, PartialEq)]
struct Error(String);

type Result<T> = std::result::Result<T, Error>;

impl<T: Into<String>> From<T> for Error {
    fn from(message: T) -> Self {
        Self(message.into())
    }
}

/// Logs a database error, and replaces it with a message fit for a caller.
trait OrInternalError<T> {
    fn or_internal_error(self) -> Result<T>;
}

impl<T> OrInternalError<T> for rusqlite::Result<T> {
    fn or_internal_error(self) -> Result<T> {
        self.map_err(|error| {
            fleet_kit::log(format_args!("database: {error}"));
            Error::from(match error.sqlite_error_code() {
                Some(rusqlite::ErrorCode::DatabaseBusy) => {
                    "the map is being imported, and nothing was changed; try again"
                }
                Some(rusqlite::ErrorCode::DiskFull) => "the disk is full, and nothing was changed",
                _ => "the map's database failed; a person can see why in its log",
            })
        })
    }
}
