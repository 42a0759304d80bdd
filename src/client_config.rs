//! `client-config`: tells a client how to run `fleet connect`.

use fleet_client::local::{Target, robot_names};
use fleet_config::{Config, Variables, no_robot_named};
use fleet_mcp::tool::fit_name;
use fleet_state::StateDir;
use serde_json::{Map, json};

use crate::client::{Client, room_for_server_name};
use crate::error::Error;
use crate::output::{print, warn};

/// Prints the configuration with full paths, since clients start servers from any folder with
/// a bare environment.
pub fn show(target: &Target, client: Client, names: &[String]) -> Result<(), Error> {
    if !target.file().is_file() {
        return Err(Error::usage(format!(
            "there is no {}; name yours with -f, or run `fleet init`",
            target.file().display()
        )));
    }
    let (config, _) = Config::load_unserved(target.file(), Variables::of_this_process())?;
    let mut known: Vec<_> =
        config.robots().map(|robot| robot.name.as_str()).chain(["fleet", "mcp"]).map(String::from).collect();
    if config.hosts.is_some() && !names.is_empty() {
        // Only a running hub knows its far robots.
        known.extend(crate::block_on(async { Ok(robot_names(target, None).await?) }).unwrap_or_default());
    }
    if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
        return Err(Error::usage(no_robot_named(unknown, &known)));
    }
    let command = std::env::current_exe()?.display().to_string();
    let server = |name: &str| {
        let mut server =
            json!({"command": command, "args": ["connect", name, "-f", config.file.display().to_string()]});
        if let Some(state) = StateDir::moved() {
            server["env"] = json!({fleet_state::VARIABLE: state.path().display().to_string()});
        }
        if client != Client::ClaudeDesktop {
            server["type"] = json!("stdio");
        }
        server
    };
    let servers: Map<_, _> = match names {
        [] => [("fleet".to_owned(), server("mcp"))].into_iter().collect(),
        names => names
            .iter()
            .map(|name| (fit_name(name, room_for_server_name(&[])).into_owned(), server(name)))
            .collect(),
    };
    let place = match client {
        Client::ClaudeDesktop => "claude_desktop_config.json (Settings, Developer, Edit Config)",
        Client::ClaudeCode => ".mcp.json in your project",
        Client::Opencode => return Err(Error::usage("opencode is set up by `fleet discover --add-mcp`")),
        Client::Cursor => ".cursor/mcp.json, in your project or your home folder",
        Client::Vscode => ".vscode/mcp.json in your project",
    };
    print(format_args!("{:#}", json!({client.servers_key(): servers})))?;
    warn(&format!("add this to {place}, and run `fleet up` before you start the client"));
    Ok(())
}
