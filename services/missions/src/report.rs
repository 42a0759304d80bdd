//! What became of a mission, from its journal. It needs no running fleet.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use fleet_credentials::keys::Role;
use fleet_ipc::mission::{Outcome, Requester};
use fleet_state::StateDir;
use serde_json::{Value, json};

use crate::journal::{self, End, Entry, Header, Progress, StepOutcome, Steps};

const MAX_LISTED: usize = 100;
const CUT_OFF: &str = "it was cut off by a crash, and nothing takes it up again; check its robots";

pub struct Report {
    pub header: Header,
    pub recording: PathBuf,
    /// The id of the approval that it waits for.
    pub approval: Option<String>,
    approver: Option<String>,
    steps: Steps,
    /// For each step: how far it got, and when it began and ended.
    progress: Vec<(Progress, [Option<u64>; 2])>,
    end: Option<End>,
    has_runner: bool,
    file: BufReader<File>,
    unfinished: Vec<u8>,
}

impl Report {
    /// `None` if no mission has this id.
    pub fn open(state: &StateDir, id: &str) -> Result<Option<Self>, String> {
        let path = journal::path(state, id);
        let cannot = |error: &dyn std::fmt::Display| format!("cannot read {}: {error}", path.display());
        let mut file =
            match journal::check_id(id).map_or(Err(io::ErrorKind::NotFound.into()), |()| File::open(&path)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                opened => BufReader::new(opened.map_err(|error| cannot(&error))?),
            };
        let mut next_line = || {
            let mut line = String::new();
            file.read_line(&mut line)
                .and_then(|_| Ok(serde_json::from_str::<Value>(&line)?))
                .map_err(|error| cannot(&error))
        };
        let header = next_line()?;
        fleet_config::check_version(&path, header["version"].as_i64(), journal::VERSION)?;
        let header: Header = serde_json::from_value(header).map_err(|error| cannot(&error))?;
        let steps: Steps = serde_json::from_value(next_line()?).map_err(|error| cannot(&error))?;
        let (progress, recording) =
            (vec![Default::default(); steps.order.len()], journal::recording_path(state, id));
        let (approval, approver, end, unfinished) = Default::default();
        let mut report = Self {
            header,
            recording,
            approval,
            approver,
            steps,
            progress,
            end,
            has_runner: true,
            file,
            unfinished,
        };
        report.refresh();
        Ok(Some(report))
    }

    /// The latest missions that `may_see` allows, newest first.
    pub fn latest(state: &StateDir, may_see: impl Fn(&Self) -> bool) -> Vec<Self> {
        let of_entry = |entry: std::fs::DirEntry| {
            let id = entry.file_name().to_str()?.strip_suffix(journal::EXTENSION)?.to_owned();
            Some((entry.metadata().ok()?.modified().ok()?, id))
        };
        let mut ids: Vec<_> = std::fs::read_dir(state.missions())
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(of_entry)
            .collect();
        ids.sort();
        ids.iter()
            .rev()
            .filter_map(|(_, id)| Self::open(state, id).ok()?)
            .filter(may_see)
            .take(MAX_LISTED)
            .collect()
    }

    /// Reads what has been added, and gives the numbers of the steps that have ended.
    pub fn refresh(&mut self) -> Vec<usize> {
        // Asked first, so that all that a runner has written is read before it counts as gone.
        self.has_runner = self.file.get_ref().try_lock_shared().is_err();
        let _ = self.file.get_ref().unlock();
        let mut ended = Vec::new();
        while self.file.read_until(b'\n', &mut self.unfinished).is_ok() && self.unfinished.ends_with(b"\n") {
            match serde_json::from_slice(&std::mem::take(&mut self.unfinished)) {
                Ok(Entry::Waiting { approval }) => self.approval = Some(approval),
                Ok(Entry::Approved { by }) => (self.approval, self.approver) = (None, Some(by)),
                Ok(Entry::Step { step, at_ms, progress }) => {
                    let Some((known, times)) =
                        step.checked_sub(1).and_then(|index| self.progress.get_mut(index))
                    else {
                        continue;
                    };
                    let has_ended = progress.outcome != StepOutcome::Running;
                    (*known, times[usize::from(has_ended)]) = (progress, Some(at_ms));
                    ended.extend(has_ended.then_some(step));
                }
                Ok(Entry::End(end)) => self.end = Some(end),
                Err(_) => {}
            }
        }
        if self.outcome().is_some() {
            self.approval = None;
        }
        ended
    }

    pub fn ended_steps(&self) -> Vec<usize> {
        (1..)
            .zip(&self.progress)
            .filter(|(_, (_, [_, ended]))| ended.is_some())
            .map(|(number, _)| number)
            .collect()
    }

    /// `None` while it runs.
    pub fn outcome(&self) -> Option<Outcome> {
        self.end.as_ref().map(|end| end.outcome).or((!self.has_runner).then_some(Outcome::Unknown))
    }

    pub fn is_of(&self, caller: &Requester) -> bool {
        (&self.header.caller, &self.header.key) == (&caller.name, &caller.key)
    }

    /// A mission is for its own caller and for admins, if they reach all of its robots.
    pub fn is_visible_to(&self, caller: &Requester) -> bool {
        let reaches_all = caller
            .robots
            .as_ref()
            .is_none_or(|own| self.header.robots.iter().all(|robot| own.contains(robot)));
        reaches_all && (self.is_of(caller) || caller.role == Role::Admin)
    }

    /// The step with this number.
    pub fn step(&self, number: usize) -> Value {
        let (Some((progress, [began, ended])), Some(written)) =
            (self.progress.get(number - 1), self.steps.order.get(number - 1))
        else {
            return Value::Null;
        };
        let is_cut_off = progress.outcome == StepOutcome::Running && self.outcome().is_some();
        let progress = Progress {
            outcome: if is_cut_off { StepOutcome::Unknown } else { progress.outcome },
            ..progress.clone()
        };
        let times = json!({"started": began.or(*ended).map(time), "duration_ms": began.zip(*ended).map(|(from, to)| to.saturating_sub(from))});
        let parts = [
            json!({"step": number}),
            self.steps.written.get(*written).cloned().unwrap_or_default(),
            json!(progress),
            times,
        ];
        parts
            .into_iter()
            .filter_map(|part| serde_json::from_value::<serde_json::Map<_, _>>(part).ok())
            .flatten()
            .filter(|(_, it)| !it.is_null())
            .collect()
    }

    /// All but the steps.
    pub fn summary(&self) -> Value {
        let (Header { id, name, caller, robots, step_count, started_ms, .. }, end) =
            (&self.header, self.end.as_ref());
        let state = if self.outcome().is_some() {
            "ended"
        } else if self.approval.is_some() {
            "waiting"
        } else {
            "running"
        };
        json!({
            "id": id, "name": name, "caller": caller, "robots": robots, "state": state, "outcome": self.outcome(),
            "detail": end.map(|end| end.detail.as_str()).or(self.outcome().map(|_| CUT_OFF)).filter(|it| !it.is_empty()),
            "started": time(*started_ms), "ended": end.map(|end| time(end.at_ms)), "approval": self.approval, "approver": self.approver,
            "step_count": step_count, "steps_ok": self.progress.iter().filter(|(it, _)| it.outcome == StepOutcome::Ok).count(),
            "warnings": end.map(|end| &end.warnings[..]).unwrap_or_default(),
            "recording": self.recording.to_str().filter(|_| self.recording.exists()), "dropped": end.map(|end| end.dropped),
        })
    }

    pub fn to_json(&self) -> Value {
        let mut report = self.summary();
        report["steps"] = (1..=self.progress.len()).map(|number| self.step(number)).collect();
        report
    }
}

fn time(unix_ms: u64) -> String {
    const YEAR_9999: u64 = 253_370_764_800_000;
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms.min(YEAR_9999)))
        .to_string()
}
