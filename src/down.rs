//! `down`: ends the fleet, or what a killed one left behind.

use std::time::{Duration, Instant};

use fleet_client::local::Target;
use fleet_ipc::command::{Command, Reply};
use fleet_os::processes::Process;
use fleet_state::running::Address;

use crate::error::Error;
use crate::lifecycle::show_done;
use crate::output::warn;

const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn down(target: &Target, json: bool) -> Result<(), Error> {
    let Some(supervisor) = target.greet().await? else {
        if target.state.path().is_dir() {
            let _lock = target
                .state
                .lock()?
                .ok_or_else(|| Error::failed("the fleet is just starting; try again in a moment"))?;
            if fleet_supervisor::end_survivors(&target.state, |news| warn(&news))
                .await
                .map_err(Error::failed)?
            {
                warn("the last run ended without confirming that its robots are at rest; check the devices");
            }
        } else if !target.file().exists() {
            return Err(target.not_running().into());
        }
        if !Address::of_file(target.file()).is_empty() {
            let advice = "set FLEET_STATE_DIR as it was for its `fleet up`, or unset it";
            return Err(Error::failed(format!(
                "a fleet of this file runs with another state folder; {advice}"
            )));
        }
        return show_done(Reply::Done("the fleet is not running".to_owned()), json);
    };
    let pid = supervisor.greeting.pid.cast_signed();
    let answer = supervisor.ask(Command::Down).await;
    // Polls for the exit: the supervisor answers just before it exits, and is not our child to wait for.
    let asked = Instant::now();
    while Process::with_pid(pid).is_some() && asked.elapsed() < EXIT_TIMEOUT {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    show_done(answer?, json)
}
