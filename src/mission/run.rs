//! `mission run`, which follows the mission to its end, and `mission cancel`.

use std::path::Path;
use std::time::Duration;

use fleet_client::local::{Status, Target, key};
use fleet_ipc::mission::Outcome;
use fleet_missions::report::Report;
use fleet_text::printable;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::check::refuse_problems;
use super::show::{describe_step, print_ending};
use crate::error::Error;
use crate::lifecycle::show_message;
use crate::output::{print_json, text, warn};
use crate::signals::Signals;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Until the request has reached the fleet, there is nothing to cancel.
const CANCEL_INTERVAL: Duration = Duration::from_millis(10);

pub async fn run(target: &Target, file: &Path, id: Option<String>, json: bool) -> Result<(), Error> {
    let id = id.unwrap_or_else(|| fleet_os::random::new_id().to_lowercase());
    let arguments = json!({"mission": super::read(file)?, "id": id});
    let mut signals = Signals::new()?;
    let mission = async {
        let started = super::ask(target, "fleet_run_mission", arguments).await;
        let started = match started {
            // The connection was cut, and the journal tells what came of it.
            Err(error)
                if error.status == Status::Unknown
                    && Report::open(&target.state, &id).is_ok_and(|it| it.is_some()) =>
            {
                json!({})
            }
            started => started?["structuredContent"].take(),
        };
        if json && started["problems"].is_array() {
            print_json(&started)?;
        }
        refuse_problems(file, &started)?;
        warn(&if started["started"] == false {
            format!("the mission {id} was started before")
        } else {
            format!("mission {id}")
        });
        let report = Report::open(&target.state, &id).map_err(Error::failed)?;
        Ok::<_, Error>(
            follow(report.ok_or_else(|| Error::new(Status::Unknown, "its journal is gone"))?).await,
        )
    };
    let cancel_on_signal = async {
        signals.next().await;
        warn("cancelling the mission");
        while super::ask(target, "fleet_cancel_mission", json!({"id": id})).await.is_err() {
            tokio::time::sleep(CANCEL_INTERVAL).await;
        }
        signals.next().await;
        Error::new(
            Status::Unknown,
            format!("it is cancelled, and has not ended yet; see `fleet mission show {id}`"),
        )
    };
    let report = tokio::select! {
        report = mission => report?,
        left = cancel_on_signal => return Err(left),
    };
    if json { print_json(&report.to_json()) } else { print_ending(&report.summary()) }?;
    match report.outcome() {
        Some(Outcome::Ok) => Ok(()),
        Some(Outcome::Failed | Outcome::Cancelled) => Err(Error::failed("")),
        Some(Outcome::Unknown) | None => Err(Error::new(Status::Unknown, "")),
    }
}

/// Shows a bar on a terminal, and elsewhere a line for each step.
async fn follow(mut report: Report) -> Report {
    let bar = ProgressBar::new(report.header.step_count as u64);
    bar.set_style(
        ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")
            .unwrap_or(ProgressStyle::default_bar()),
    );
    let (mut ended, mut approval) = (report.ended_steps(), None);
    loop {
        bar.inc(ended.len() as u64);
        for step in ended.into_iter().map(|number| report.step(number)) {
            let line = format!(
                "step {}: {}: {}",
                step["step"],
                describe_step(&step),
                text(&step["outcome"]).replace('_', " ")
            );
            if bar.is_hidden() { warn(&line) } else { bar.set_message(printable(&line).into_owned()) }
        }
        if let Some(id) = report.approval.clone().filter(|id| approval.replace(id.clone()).is_none()) {
            bar.suspend(|| warn(&format!("waiting for a person to run `fleet approve {id}`")));
        }
        if report.outcome().is_some() {
            bar.finish_and_clear();
            return report;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        ended = report.refresh();
    }
}

pub async fn cancel(target: &Target, id: &str, json: bool) -> Result<(), Error> {
    if let Err(error) = super::ask(target, "fleet_cancel_mission", json!({"id": id})).await {
        // The journals would tell a key of other callers' missions.
        if key().is_some() || target.check_state().is_err() {
            return Err(error);
        }
        let ended = |outcome| Error::failed(format!("the mission {id} has already ended: {outcome}"));
        return Err(super::open(target, id)?.outcome().map_or(error, ended));
    }
    let Ok(mut report) = super::open(target, id) else {
        return show_message(&format!("the mission {id} is cancelled, and may not have ended yet"), json);
    };
    loop {
        if let Some(outcome) = report.outcome() {
            return show_message(&format!("the mission {id} has ended: {outcome}"), json);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        report.refresh();
    }
}
