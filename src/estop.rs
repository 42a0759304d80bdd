//! `fleet estop`. It reads no YAML, and with no file named it reaches all of this user's fleets at once.

use fleet_control::command::{Command, Halt, Reply};
use futures_util::future::join_all;
use serde_json::json;

use crate::error::{Error, Status};
use crate::output::{print, print_json, print_table, warn};
use crate::target::{Target, unexpected};

pub async fn estop(target: &Target, name: Option<String>, json: bool) -> Result<(), Error> {
    let fleets = target.and_all_running();
    let answers = join_all(fleets.iter().map(|fleet| stop_one(fleet, name.clone()))).await;
    let (mut robots, mut errors, mut was_heard) = (Vec::new(), Vec::new(), false);
    for answer in answers.into_iter().filter_map(Result::transpose) {
        match answer {
            Ok((file, Reply::Halted { robots: halts, warning })) => {
                was_heard = true;
                warning.inspect(|warning| warn(warning));
                robots.extend(halts.into_iter().map(|(name, halt)| (name, halt, file.clone())));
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

    let shown = if json {
        let row = |(name, halt, file): &(_, Halt, _)| json!({"name": name, "result": halt.word(), "detail": halt.detail(), "file": file});
        print_json(&json!({"robots": robots.iter().map(row).collect::<Vec<_>>()}))
    } else if robots.is_empty() {
        print("nothing here moves, so there was nothing to stop")
    } else {
        let rows = robots
            .iter()
            .map(|(name, halt, _)| [name.to_string(), halt.word().to_owned(), halt.detail().to_owned()]);
        print_table(["ROBOT", "RESULT", "DETAIL"], rows)
            .and_then(|()| print("\nActions are refused until `fleet resume`."))
    };
    let doubtful = robots.iter().filter(|(_, halt, _)| *halt != Halt::Stopped);
    let doubts = doubtful.map(|(name, ..)| format!("{name} is not confirmed at rest; check the device"));
    let complaints: Vec<_> = errors.into_iter().map(|error| error.message).chain(doubts).collect();
    if complaints.is_empty() { shown } else { Err(Error::failed(complaints.join("\n"))) }
}

/// The fleet's file and its answer; `None` if it is not running.
async fn stop_one(fleet: &Target, name: Option<String>) -> Result<Option<(String, Reply)>, Error> {
    let Some(supervisor) = fleet.greet_urgently().await? else { return Ok(None) };
    let file = supervisor.greeting.file.clone();
    Ok(Some((file, supervisor.ask(Command::Estop(name)).await?)))
}
