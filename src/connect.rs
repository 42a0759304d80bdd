//! `connect`, which serves a running fleet on stdio, and `client-config`, which tells clients to run it.

use std::collections::BTreeMap;

use clap::ValueEnum;
use fleet_client::{Endpoint, Recovery, forward_stdio};
use fleet_config::{Config, REMOTE_HEADERS_VARIABLE, Variables, did_you_mean};
use fleet_control::state_dir::StateDir;
use futures_util::FutureExt;
use serde_json::{Map, json};

use crate::error::Error;
use crate::output::{print, warn};
use crate::reach::robot_names;
use crate::target::Target;
use crate::way::{Way, key};

pub async fn connect(target: Target, robot: &str, is_supervised: bool) -> Result<(), Error> {
    if robot.contains("://") {
        let recovery = if is_supervised { Recovery::Supervised } else { Recovery::Persist };
        return forward_stdio(&remote(robot, is_supervised)?, recovery).await.map_err(Error::failed);
    }
    let way = &Way::new(target)?;
    robot_names(&way.target, Some(robot)).await?;
    let find = async || Ok::<_, Error>(way.access().await?.robot(robot)?.endpoint);
    let follow = async || match way.known() {
        Some(_) => Ok(None),
        None => find().await.map(Some).map_err(|error| error.message),
    };
    forward_stdio(&find().await?, Recovery::Follow(Box::new(|| follow().boxed_local())))
        .await
        .map_err(Error::failed)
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
