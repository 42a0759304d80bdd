//! Asks a robot to describe itself, without starting a second driver.

use std::process::Stdio;
use std::time::Duration;

use fleet_client::local::Target;
use fleet_config::{Member, Robot};
use fleet_credentials::keys::Role;
use fleet_mcp::key;
use fleet_registry::Description;
use serde_json::{Value, json};

use crate::error::Error;

const TIMEOUT: Duration = Duration::from_secs(20);

/// The robot's description, without its endpoints. Metadata in `fleet.yaml` overrides what the robot reports.
pub async fn describe(target: &Target, member: &Member, robot: &Robot) -> Result<Description, Error> {
    let name = &member.name;
    let ask = async {
        match describe_by_fleet(target, name.as_str()).await? {
            Some(described) => Ok(described),
            None => describe_by_executable(member).await,
        }
    };
    let silent = |_| Error::failed(format!("{name} did not describe itself in time; see `fleet status`"));
    let SelfDescription { mut metadata, mut tools, is_simulated } =
        tokio::time::timeout(TIMEOUT, ask).await.map_err(silent)??;
    for (key, value) in
        json!(robot.metadata).as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        metadata[key] = value.clone();
    }
    let prefix = metadata["prefix"].as_str().unwrap_or_default();
    tools.retain(|tool| robot.offers(tool) && !robot.denies_either_name(tool, prefix));
    let mut description: Description = serde_json::from_value(metadata).map_err(|error| {
        Error::failed(format!("{name} describes itself wrongly ({error}); set its metadata"))
    })?;
    if description.name.is_empty() {
        description.name = name.to_string();
    }
    Ok(Description { tools, simulated: is_simulated, ..description })
}

struct SelfDescription {
    metadata: Value,
    tools: Vec<String>,
    is_simulated: bool,
}

/// Asks the running fleet. `None` if no fleet runs, or this robot has never been ready in it.
async fn describe_by_fleet(target: &Target, name: &str) -> Result<Option<SelfDescription>, Error> {
    if target.greet().await?.is_none() {
        return Ok(None);
    }
    let fleet = fleet_client::local::ask_the_fleet(
        target,
        Role::Operator,
        "fleet_list_robots",
        Value::Object(Default::default()),
    )
    .await?;
    let is_match = |robot: &&Value| {
        robot["name"] == name && (robot["state"] == "ready" || robot["tools"][0].is_string())
    };
    Ok(fleet["robots"].as_array().into_iter().flatten().find(is_match).map(|robot| SelfDescription {
        metadata: robot["metadata"].clone(),
        tools: serde_json::from_value(robot["tools"].clone()).unwrap_or_default(),
        is_simulated: robot["simulated"] == true,
    }))
}

/// Runs the robot with `--describe`, but only if it is built on the kit: any other server might start
/// instead.
async fn describe_by_executable(Member { name, launch, .. }: &Member) -> Result<SelfDescription, Error> {
    let program = launch.locate().map_err(|why| Error::usage(format!("{name}: {why}")))?;
    let has_the_kit =
        |bytes: Vec<u8>| memchr::memmem::find(&bytes, fleet_kit::DESCRIBE_HELP.as_bytes()).is_some();
    let not_running = || {
        Error::failed(format!(
            "{name} must be ready to tell its tools; run `fleet up`, or `fleet start {name}`"
        ))
    };
    // `fleet` itself would match, since it embeds the kit's sources.
    if program.ends_with("fleet") || !std::fs::read(&program).is_ok_and(has_the_kit) {
        return Err(not_running());
    }
    let mut command = tokio::process::Command::new(program);
    command.args(&launch.args).arg("--describe").env_clear().envs(&launch.env).current_dir(&launch.cwd);
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await?;
    let described = serde_json::from_slice::<Value>(&output.stdout)
        .ok()
        .filter(|described| described["metadata"].is_object());
    let described = described.ok_or_else(|| {
        Error::failed(format!(
            "{name} did not describe itself: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        ))
    })?;
    let public = described["tools"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|tool| tool["_meta"][key::ROLE] != "admin");
    Ok(SelfDescription {
        tools: public.filter_map(|tool| Some(tool["name"].as_str()?.to_owned())).collect(),
        is_simulated: described["metadata"]["simulated"] == true,
        metadata: described["metadata"].clone(),
    })
}
