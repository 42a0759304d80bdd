//! `fleet doctor`: what is wrong, and how to mend it. A running fleet is asked; for one that is down, the file and
//! the devices are.

mod devices;
mod machine;

use std::collections::HashSet;
use std::net::TcpListener;
use std::time::Duration;

use fleet_client::local::Target;
use fleet_config::{Config, Hosts, Overrides, Server, Variables};
use fleet_credentials::keys;
use fleet_ipc::command::{State, Status};
use fleet_ipc::health::DeviceState;
use futures_util::future::join_all;
use serde_json::json;

use crate::error::Error;
use crate::output::{print, print_json};
use crate::status;

/// How long a supervisor has to answer, and a driver that has just started to find out about its device.
const PATIENCE: Duration = Duration::from_secs(8);

pub async fn run(target: &Target, json: bool) -> Result<(), Error> {
    let overrides = Overrides { has_keys: keys::were_ever_made(&target.state), ..Overrides::default() };
    let (is_up, mut notes) = (target.connect()?.is_some(), Vec::new());
    let mut problems = machine::problems(target);
    let status = if is_up { tokio::time::timeout(PATIENCE, target.status()).await.ok() } else { None };
    let file = status
        .iter()
        .flatten()
        .next()
        .map_or(target.file().into(), |status| std::path::PathBuf::from(&status.file));
    let config = Config::load(&file, Variables::of_this_process(), &overrides);
    let config = config.inspect_err(|error| problems.push(error.to_string())).ok();
    problems.extend(config.iter().flat_map(|config| crate::check::problems(config, target)));
    match (status, &config) {
        (Some(Ok(status)), config) => problems.extend(of_running(target, status, config.as_ref()).await),
        (Some(Err(error)), _) => problems.push(error.message),
        (None, _) if is_up => {
            problems.push("the supervisor does not answer; `fleet down` wakes it and ends it".to_owned())
        }
        (None, Some(config)) => {
            problems.extend(ports_in_use(config));
            problems.extend(join_all(config.robots().map(devices::examine)).await.concat());
            notes.push("the fleet is down; run this again once it is up, to check your own servers' tools, the tunnel and the hosts");
        }
        (None, None) => {}
    }
    let mut seen = HashSet::new();
    problems.retain(|problem| seen.insert(problem.clone()));
    if json {
        print_json(
            &json!({"ok": problems.is_empty(), "running": is_up, "problems": problems, "notes": notes}),
        )?;
    } else {
        problems.iter().try_for_each(|problem| print(format_args!("problem: {problem}")))?;
        notes.iter().try_for_each(|note| print(format_args!("note: {note}")))?;
        print(format_args!("{} problem(s) found", problems.len()))?;
    }
    if problems.is_empty() { Ok(()) } else { Err(Error::failed("")) }
}

async fn of_running(target: &Target, mut status: Status, config: Option<&Config>) -> Vec<String> {
    let member = |name| config?.robots().find(|member| member.name == name);
    let is_finding_out = |status: &Status| {
        status.robots.iter().any(|robot| {
            let is_young = robot.process.uptime_seconds.is_some_and(|seconds| seconds < PATIENCE.as_secs());
            let is_bundled = member(robot.name.clone()).and_then(devices::likely_cause).is_some();
            is_bundled
                && is_young
                && robot.state == State::Ready
                && robot.device.device == DeviceState::Unknown
        })
    };
    let deadline = tokio::time::Instant::now() + PATIENCE;
    while is_finding_out(&status) && tokio::time::Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(100)).await;
        status = target.status().await.unwrap_or(status);
    }
    let with_cause = |problem: String| match status
        .robots
        .iter()
        .find(|it| status::offline(&it.name) == problem)
    {
        Some(robot) => {
            let cause = member(robot.name.clone()).and_then(devices::likely_cause);
            format!("{problem}; {}", cause.unwrap_or("check its power and its connection, and see its log"))
        }
        None => problem,
    };
    status::problems(&status).into_iter().map(with_cause).collect()
}

fn ports_in_use(config: &Config) -> Vec<String> {
    let for_hosts = match &config.hosts {
        Some(Hosts { server: Server::Supervised(address), .. }) => Some(("hosts.listen", *address)),
        _ => None,
    };
    let try_port = |(key, address)| {
        let error = TcpListener::bind(address).err()?;
        Some(format!(
            "the fleet cannot listen on {address}: {error}; end the program that has the port, or change {key}"
        ))
    };
    [("listen", config.listen)].into_iter().chain(for_hosts).filter_map(try_port).collect()
}
