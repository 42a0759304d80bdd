//! `fleet estop`. It reads no YAML, and with no file named it reaches all of this user's fleets at once.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use fleet_client::local::{Status, Target, receive_greeting, receive_reply, unexpected};
use fleet_ipc::channel;
use fleet_ipc::command::{Command, Reply};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::UnixStream;

use crate::error::Error;
use crate::output::{print, print_json, print_table, warn};

/// A supervisor that has not greeted by now is held up, and the proxy is asked too.
const PROXY_AFTER: Duration = Duration::from_millis(250);

/// The result of `fleet estop`, and also of the tool `fleet_estop`.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    all_stopped: bool,
    robots: Vec<Row>,
    warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    name: String,
    result: String,
    detail: String,
    confirmed_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

pub async fn estop(fleets: &[Target], name: Option<String>, json: bool) -> Result<(), Error> {
    let (mut report, mut errors, mut was_heard) = (Report::default(), Vec::new(), false);
    let (mut connections, mut supervisors) = (Vec::new(), HashSet::new());
    for fleet in fleets {
        match fleet.connect() {
            Ok(Some((pid, stream))) if pid.is_none_or(|pid| supervisors.insert(pid)) => {
                connections.push((fleet, stream))
            }
            Ok(_) => {}
            Err(error) => errors.push(Error::from(error)),
        }
    }
    let command = Command::Estop(name);
    let answers =
        join_all(connections.into_iter().map(|(fleet, stream)| stop_one(fleet, stream, &command))).await;
    for answer in answers.into_iter().filter_map(Result::transpose) {
        match answer {
            Ok((file, Reply::Halted { robots, warning })) => {
                was_heard = true;
                report.warnings.extend(warning);
                report.robots.extend(robots.into_iter().map(|(name, halt)| Row {
                    name: name.to_string(),
                    result: halt.word().to_owned(),
                    detail: halt.detail(),
                    confirmed_by: halt.confirmed_by().map(String::from),
                    file: file.clone(),
                }));
            }
            Ok((_, other)) => errors.push(unexpected(&other).into()),
            Err(error) => errors.push(error),
        }
    }
    if !was_heard {
        return Err(errors.pop().unwrap_or_else(|| {
            Error::failed(match fleet_state::StateDir::running().is_empty() {
                true => "no fleet is running, so nothing was stopped; stop the devices by hand",
                false => "no fleet of this file was found, so nothing was stopped; with no file named, `fleet estop` stops all",
            })
        }));
    }
    // A named robot need be in only one of the fleets.
    errors.retain(|error| error.status != Status::Usage);
    report.all_stopped = errors.is_empty() && report.unconfirmed().next().is_none();
    report.show(errors.into_iter().map(|error| error.message).collect(), json)
}

impl Report {
    fn unconfirmed(&self) -> impl Iterator<Item = String> {
        let others = self.robots.iter().filter(|robot| robot.result != "stopped");
        others.map(|robot| format!("{} is not confirmed at rest; check the device", robot.name))
    }

    /// Prints the report. Fails unless every robot is reported stopped and there are no `complaints`.
    pub fn show(&self, mut complaints: Vec<String>, json: bool) -> Result<(), Error> {
        self.warnings.iter().for_each(|warning| warn(warning));
        let shown = if json {
            print_json(&json!(self))
        } else if self.robots.is_empty() {
            print("nothing here moves, so there was nothing to stop")
        } else {
            let rows = self
                .robots
                .iter()
                .map(|robot| [&robot.name, &robot.result, &robot.detail].map(String::clone));
            print_table(["ROBOT", "RESULT", "DETAIL"], rows)
                .and_then(|()| print("\nActions are refused until `fleet resume`."))
        };
        complaints.extend(self.unconfirmed());
        if complaints.is_empty() { shown } else { Err(Error::failed(complaints.join("\n"))) }
    }
}

/// Sends the e-stop to one fleet. Gives the fleet's file and its answer; `None` if it has just ended.
async fn stop_one(
    fleet: &Target,
    supervisor: UnixStream,
    command: &Command,
) -> Result<Option<(Option<String>, Reply)>, Error> {
    // Sent before the greeting, so that a supervisor that is held up finds it even if this command has gone.
    let (sender, mut receiver) = channel::open(supervisor);
    sender.send(command);
    let greeting = {
        let mut greeting = pin!(receive_greeting(&mut receiver));
        match tokio::time::timeout(PROXY_AFTER, &mut greeting).await {
            Ok(greeting) => greeting?,
            Err(_) => match stop_through_proxy(fleet, command).await {
                Some(reply) => return Ok(Some((None, reply))),
                None => greeting.await?,
            },
        }
    };
    let Some(greeting) = greeting else { return Ok(None) };
    let mut reply = receive_reply(&mut receiver).await?;
    if let Reply::Halted { robots, .. } = &mut reply {
        robots.iter_mut().for_each(|(_, halt)| *halt = greeting.interpret(halt.clone()));
    }
    Ok(Some((Some(greeting.file), reply)))
}

async fn stop_through_proxy(fleet: &Target, command: &Command) -> Option<Reply> {
    /// Longer than the proxy waits for any robot's stop. It bounds the wait for a proxy that is held up too.
    const PROXY_TIMEOUT: Duration = Duration::from_secs(30);
    let (sender, mut receiver) = channel::open(fleet.connect_to_proxy()?);
    sender.send(command);
    tokio::time::timeout(PROXY_TIMEOUT, receive_reply(&mut receiver)).await.ok()?.ok()
}
