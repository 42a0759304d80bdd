//! `fleet estop`. It reads no YAML, and with no file named it reaches all of this user's fleets at once.

use fleet_control::command::{Command, Reply};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{Error, Status};
use crate::output::{print, print_json, print_table, warn};
use crate::target::{Target, unexpected};

/// Also the result of the tool `fleet_estop`.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

pub async fn estop(fleets: &[Target], name: Option<String>, json: bool) -> Result<(), Error> {
    let answers = join_all(fleets.iter().map(|fleet| stop_one(fleet, name.clone()))).await;
    let (mut report, mut errors, mut was_heard) = (Report::default(), Vec::new(), false);
    for answer in answers.into_iter().filter_map(Result::transpose) {
        match answer {
            Ok((file, Reply::Halted { robots, warning })) => {
                was_heard = true;
                report.warnings.extend(warning);
                report.robots.extend(robots.into_iter().map(|(name, halt)| Row {
                    name: name.to_string(),
                    result: halt.word().to_owned(),
                    detail: halt.detail().to_owned(),
                    file: Some(file.clone()),
                }));
            }
            Ok((_, other)) => errors.push(unexpected(&other)),
            Err(error) => errors.push(error),
        }
    }
    if !was_heard {
        return Err(errors.pop().unwrap_or_else(|| {
            Error::failed("no fleet is running, so nothing was stopped; stop the devices by hand")
        }));
    }
    // A named robot need be in only one of the fleets.
    errors.retain(|error| error.status != Status::Usage);
    report.all_stopped = errors.is_empty() && report.doubts().next().is_none();
    report.show(errors.into_iter().map(|error| error.message).collect(), json)
}

impl Report {
    fn doubts(&self) -> impl Iterator<Item = String> {
        let doubtful = self.robots.iter().filter(|robot| robot.result != "stopped");
        doubtful.map(|robot| format!("{} is not confirmed at rest; check the device", robot.name))
    }

    /// Fails unless every robot is at rest.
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
        complaints.extend(self.doubts());
        if complaints.is_empty() { shown } else { Err(Error::failed(complaints.join("\n"))) }
    }
}

/// The fleet's file and its answer; `None` if it is not running.
async fn stop_one(fleet: &Target, name: Option<String>) -> Result<Option<(String, Reply)>, Error> {
    let Some(supervisor) = fleet.greet_urgently().await? else { return Ok(None) };
    let file = supervisor.greeting.file.clone();
    Ok(Some((file, supervisor.ask(Command::Estop(name)).await?)))
}
