//! `fleet mission`. It goes through the fleet's tools, as a model does, and reads the journals itself.

mod check;
mod run;
mod show;

use std::path::{Path, PathBuf};

use clap::Subcommand;
use fleet_client::local::{Robot, Target};
use fleet_missions::report::Report;
use serde_json::{Value, json};

use crate::error::Error;

#[derive(Subcommand)]
pub enum Verb {
    /// Find a mission's mistakes; it moves nothing
    #[command(after_help = "Example:\n  fleet mission check square.yaml")]
    Check {
        /// The mission, in YAML or JSON
        #[arg(value_name = "FILE")]
        mission: PathBuf,
    },
    /// Run a mission on simulated twins of its robots
    #[command(after_help = "Example:\n  fleet mission rehearse square.yaml")]
    Rehearse {
        /// The mission, in YAML or JSON
        #[arg(value_name = "FILE")]
        mission: PathBuf,
    },
    /// Check a mission, run it and record it; Ctrl-C cancels it
    #[command(
        after_help = "Example:\n  fleet mission run square.yaml\n\nIt runs as an admin, or with the key whose token is in FLEET_KEY."
    )]
    Run {
        /// The mission, in YAML or JSON
        #[arg(value_name = "FILE")]
        mission: PathBuf,
        /// An id of your own; given twice, it starts nothing twice
        #[arg(long, value_parser = id)]
        id: Option<String>,
    },
    /// List the latest missions; also after `fleet down`
    #[command(after_help = "Example:\n  fleet mission list")]
    List,
    /// Show what came of each step; also after `fleet down`
    #[command(after_help = "Example:\n  fleet mission show k3x9p2ab --photos photos")]
    Show {
        /// As `fleet mission list` shows it
        id: String,
        /// Write its photos into this folder
        #[arg(long, value_name = "FOLDER")]
        photos: Option<PathBuf>,
    },
    /// End a mission and halt its robots; its `finally` then runs
    #[command(after_help = "Example:\n  fleet mission cancel k3x9p2ab")]
    Cancel {
        /// As `fleet mission list` shows it
        id: String,
    },
    /// For the proxy: check or run one mission
    #[command(hide = true)]
    Runner,
}

pub async fn run(verb: Verb, target: Target, json: bool) -> Result<(), Error> {
    let target = match verb {
        Verb::Runner => return Ok(fleet_missions::serve().await?),
        _ => target.find()?.waking(),
    };
    if matches!(verb, Verb::Run { .. } | Verb::List | Verb::Show { .. }) {
        target.check_exists()?;
        target.check_state()?;
    }
    if matches!(verb, Verb::Check { .. } | Verb::Rehearse { .. } | Verb::Run { .. }) {
        target.check_release().await?;
    }
    match verb {
        Verb::Check { mission } => check::check(&target, &mission, false, json).await,
        Verb::Rehearse { mission } => check::check(&target, &mission, true, json).await,
        Verb::Run { mission, id } => run::run(&target, &mission, id, json).await,
        Verb::List => show::list(&target, json).await,
        Verb::Show { id, photos } => show::show(&target, id.trim(), photos.as_deref(), json).await,
        Verb::Cancel { id } => run::cancel(&target, id.trim(), json).await,
        Verb::Runner => Ok(()),
    }
}

/// Gives the result of one of the missions' tools. It is an error only if it names no problems of the mission.
async fn ask(target: &Target, tool: &str, arguments: Value) -> Result<Value, Error> {
    let fleet = Robot::reach(target, Some("fleet")).await?.remove(0);
    let result = fleet.request("tools/call", json!({"name": tool, "arguments": arguments})).await?;
    if result["isError"] != true || result["structuredContent"]["problems"].is_array() {
        return Ok(result);
    }
    let why = result["structuredContent"]["message"].as_str().or(result["content"][0]["text"].as_str());
    let status = match result["_meta"][fleet_mcp::key::DELIVERY].as_str() {
        Some("unknown") => fleet_client::local::Status::Unknown,
        _ => fleet_client::local::Status::Failed,
    };
    Err(Error::new(status, why.unwrap_or("the fleet gave no reason")))
}

fn id(text: &str) -> Result<String, String> {
    fleet_missions::check_id(text.trim()).map(|()| text.trim().to_owned())
}

fn open(target: &Target, id: &str) -> Result<Report, Error> {
    let unknown =
        || Error::usage(format!("no mission has the id {id:?}; `fleet mission list` shows those that do"));
    Report::open(&target.state, id).map_err(Error::failed)?.ok_or_else(unknown)
}

fn read(file: &Path) -> Result<String, Error> {
    Ok(fleet_config::load_text_up_to(file, (fleet_ipc::mission::MAX_MISSION >> 20) as u64)?)
}
