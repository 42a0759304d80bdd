//! The command line of `site-mcp`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use fleet_kit::{DESCRIBE_HELP, passive};
use serde_json::json;

use crate::model::Caller;
use crate::server::Server;
use crate::store::Store;
use crate::{Error, Result, export, import, tools};

/// A map of a site, and how things are done there. Serves MCP on stdin and stdout.
#[derive(Parser)]
#[command(name = "site-mcp", version)]
struct Cli {
    /// The map [default: fleet/site.db in $XDG_DATA_HOME or ~/.local/share]
    #[arg(long, global = true, value_name = "FILE")]
    db: Option<PathBuf>,
    /// Fill an empty map with a small lab; with no --db, a map of its own
    #[arg(long, global = true)]
    example: bool,
    /// Serve a copy in memory, and change nothing in the file. It is how a mission is rehearsed
    #[arg(long)]
    copy: bool,
    #[arg(long, help = DESCRIBE_HELP)]
    describe: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Add an Open-RMF building map or nav graph, Home Assistant's registries, or an export
    #[command(after_help = "Example:\n  site-mcp import --db site.db office.building.yaml")]
    Import {
        /// Files, or Home Assistant's folder. If one is bad, none is imported
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// What to call the building or the home, to keep it apart from another [default: what its file says]
        #[arg(long)]
        name: Option<String>,
    },
    /// Print the whole map
    #[command(after_help = "Example:\n  site-mcp export --db site.db --format dot | dot -Tsvg > site.svg")]
    Export {
        #[arg(long, default_value = "json")]
        format: export::Format,
    },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    passive::run_to_exit(async { cli.run().await.map_err(|Error(why)| io::Error::other(why)) })
}

fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.to_string().into()),
        _ => Ok(()),
    }
}

impl Cli {
    async fn run(self) -> Result<()> {
        let owner = Caller::admin("import");
        match &self.command {
            _ if self.describe => print(|out| {
                writeln!(
                    out,
                    "{:#}",
                    json!({"metadata": crate::server::metadata(), "tools": *tools::DEFINITIONS})
                )
            }),
            None => {
                let (store, path) = (self.open()?, self.path()?);
                path.to_str().inspect(|path| passive::offer_twin(["--copy", "--db", path].map(String::from)));
                let store = if self.copy { store.copy()? } else { store };
                Server::serve(store).await.map_err(|error| error.to_string().into())
            }
            Some(Command::Import { paths, name }) => {
                let files: Vec<_> =
                    paths.iter().map(|path| import::read(path, name.as_deref())).collect::<Result<_>>()?;
                let counts = self.open()?.write(&owner, |tx| import::apply(tx, files))?;
                print(|out| writeln!(out, "{counts}"))
            }
            Some(Command::Export { .. }) if !self.example && !self.path()?.exists() => {
                Err(format!("there is no map at {}; name yours with --db", self.path()?.display()).into())
            }
            Some(Command::Export { format }) => {
                self.open()?.read(&owner, |tx| print(|out| export::write(tx, *format, out)))
            }
        }
    }

    fn path(&self) -> Result<PathBuf> {
        let name = if self.example { "example-site.db" } else { "site.db" };
        let path = self
            .db
            .clone()
            .or_else(|| Some(fleet_config::user_folder("XDG_DATA_HOME", ".local/share")?.join(name)))
            .ok_or("there is no home folder; name a file with --db")?;
        // SQLite gives some relative names, such as `:memory:`, a meaning of their own.
        std::path::absolute(path).map_err(|error| format!("--db: {error}").into())
    }

    fn open(&self) -> Result<Store> {
        let mut store = Store::open(&self.path()?)?;
        if self.example {
            store.write(&Caller::admin("example"), import::add_example)?;
        }
        Ok(store)
    }
}
