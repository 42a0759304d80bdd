//! `connect`, which serves a running fleet on stdio, and `client-config`, which tells clients to run it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::SystemTime;

use clap::ValueEnum;
use fleet_client::{Endpoint, Recovery, forward_stdio};
use fleet_config::{Config, REMOTE_HEADERS_VARIABLE, Variables, did_you_mean};
use fleet_control::keys::Role;
use fleet_control::processes::Process;
use fleet_control::signer::CONNECT_PASS;
use fleet_control::state_dir::StateDir;
use futures_util::FutureExt;
use serde_json::{Map, json};

use crate::error::Error;
use crate::output::{print, warn};
use crate::reach::Robot;
use crate::target::Target;

/// A key to use. As an argument it would show in `ps`.
const KEY_VARIABLE: &str = "FLEET_KEY";

pub async fn connect(target: Target, robot: &str, is_supervised: bool) -> Result<(), Error> {
    if robot.contains("://") {
        let recovery = if is_supervised { Recovery::Supervised } else { Recovery::Persist };
        return forward_stdio(&remote(robot, is_supervised)?, recovery).await.map_err(Error::failed);
    }
    let way = &Way { target: target.or_only_running()?, robot, found: RefCell::default() };
    let endpoint = way.find().await?;
    let recovery = Recovery::Follow(Box::new(|| way.follow().boxed_local()));
    forward_stdio(&endpoint, recovery).await.map_err(Error::failed)
}

/// The way to a robot of a fleet on this machine.
struct Way<'a> {
    target: Target,
    robot: &'a str,
    /// The supervisor that last told it, and when.
    found: RefCell<Option<(Process, SystemTime)>>,
}

impl Way<'_> {
    async fn find(&self) -> Result<Endpoint, Error> {
        let pid = self.target.greet().await?.ok_or_else(|| self.target.not_running())?.greeting.pid;
        // A model is at the other end, so it gets no admin token.
        let endpoint = Robot::reach_with(&self.target, Some(self.robot), Role::Operator, key())
            .await?
            .remove(0)
            .endpoint;
        self.found
            .replace(Process::with_pid(pid.cast_signed()).map(|supervisor| (supervisor, SystemTime::now())));
        Ok(endpoint)
    }

    /// Asks nothing of a supervisor that lives, so that a stop does not wait for one that is suspended.
    async fn follow(&self) -> Result<Option<Endpoint>, String> {
        let is_good = |(supervisor, since): &(Process, SystemTime)| {
            supervisor.is_alive() && since.elapsed().is_ok_and(|age| age < CONNECT_PASS / 2)
        };
        if self.found.borrow().as_ref().is_some_and(is_good) {
            return Ok(None);
        }
        self.find().await.map(Some).map_err(|error| error.message)
    }
}

fn key() -> Option<String> {
    std::env::var(KEY_VARIABLE).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty())
}

fn remote(url: &str, is_supervised: bool) -> Result<Endpoint, Error> {
    let headers = std::env::var(REMOTE_HEADERS_VARIABLE).unwrap_or_else(|_| "{}".to_owned());
    let headers: BTreeMap<String, String> = serde_json::from_str(&headers).map_err(|_| {
        Error::usage(format!(
            "{REMOTE_HEADERS_VARIABLE} must be a JSON object, like {{\"X-Key\": \"secret\"}}"
        ))
    })?;
    // A `url:` robot sends only the headers that the file gives it.
    let authorization =
        key().filter(|_| !is_supervised).map(|key| ("authorization".to_owned(), format!("Bearer {key}")));
    Endpoint::new(url, headers.into_iter().chain(authorization)).map_err(Error::usage)
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Client {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    Vscode,
}

/// Clients start their servers from any folder and with a bare environment, so all is spelled out.
pub fn client_config(target: &Target, client: Client, names: &[String]) -> Result<(), Error> {
    if !target.file().is_file() {
        return Err(Error::usage(format!(
            "there is no {}; name yours with -f, or run `fleet init`",
            target.file().display()
        )));
    }
    let (config, _) = Config::load_unserved(target.file(), Variables::of_this_process())?;
    let known: Vec<_> = config.robots().map(|robot| robot.name.as_str()).chain(["fleet", "mcp"]).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Error::usage(format!(
            "this fleet has no robot named {unknown:?}; {}",
            did_you_mean(unknown, &known)
        )));
    }
    let command = std::env::current_exe()?.display().to_string();
    let server = |name: &str| {
        let mut server =
            json!({"command": command, "args": ["connect", name, "-f", config.file.display().to_string()]});
        if let Some(state) = StateDir::moved() {
            server["env"] = json!({"FLEET_STATE_DIR": state.path().display().to_string()});
        }
        if client != Client::ClaudeDesktop {
            server["type"] = json!("stdio");
        }
        server
    };
    let servers: Map<_, _> = match names {
        [] => [("fleet".to_owned(), server("mcp"))].into_iter().collect(),
        names => names.iter().map(|name| (name.clone(), server(name))).collect(),
    };
    let (key, place) = match client {
        Client::ClaudeDesktop => {
            ("mcpServers", "claude_desktop_config.json (Settings, Developer, Edit Config)")
        }
        Client::ClaudeCode => ("mcpServers", ".mcp.json in your project"),
        Client::Cursor => ("mcpServers", ".cursor/mcp.json, in your project or your home folder"),
        Client::Vscode => ("servers", ".vscode/mcp.json in your project"),
    };
    print(format_args!("{:#}", json!({key: servers})))?;
    warn(&format!("add this to {place}, and run `fleet up` before you start the client"));
    Ok(())
}
