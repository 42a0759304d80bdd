//! What each of the missions' tools does with its arguments.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fleet_credentials::Redactor;
use fleet_ipc::mission::{Job, Question, Verb};
use fleet_mcp::Failure;
use fleet_mcp::wire::{Json, Outcome};
use fleet_recorder::{Output, Recorder, Settings, paths, photos};
use fleet_state::StateDir;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::check::{self, Checked, check};
use crate::journal::{self, Header, Journal, Steps};
use crate::plan::{Plan, Problem};
use crate::proxy::Proxy;
use crate::rehearsal::rehearse;
use crate::report::Report;
use crate::run::Run;

/// A model gets this many steps. Those that went wrong, or are running, are kept first.
const MAX_SHOWN_STEPS: usize = 200;
/// A person must be able to read all that they approve.
const MAX_OUTLINE: usize = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Arguments {
    mission: Value,
    rehearse: Value,
    id: Value,
    photo: Value,
    /// For the command line and the console: every step, however many.
    full: bool,
    /// For the console: where each robot has been.
    paths: bool,
}

pub async fn serve(proxy: &Proxy, job: &Job) {
    let state = StateDir::at(&job.state_dir);
    let served =
        match serde_json::from_str::<Option<Arguments>>(&job.arguments).map(Option::unwrap_or_default) {
            Err(error) => Err(error_result(format!("the arguments cannot be read: {error}"))),
            Ok(arguments) if job.verb == Verb::Check => check_mission(proxy, job, &arguments).await,
            Ok(arguments) if job.verb == Verb::Get => {
                get_mission(&state, job, &arguments).map(|it| proxy.reply(&it))
            }
            Ok(arguments) => run_mission(proxy, &state, job, &arguments).await,
        };
    served.unwrap_or_else(|result| proxy.reply(&result));
}

fn result(content: &Value, is_error: bool) -> Value {
    Outcome::structured(content, is_error).to_json().tree()
}

fn error_result(message: String) -> Value {
    result(&json!({"status": "error", "message": message}), true)
}

/// Says that nothing has moved.
fn refusal(content: &Value) -> Value {
    Outcome::structured(content, true).with_delivery(Some(fleet_mcp::Delivery::NotSent)).to_json().tree()
}

fn not_started(why: String) -> Value {
    Outcome::failed(&Failure::denied(why), "tools/call").to_json().tree()
}

/// Models often quote a number or a flag.
fn as_text(value: &Value) -> Option<String> {
    let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
    (!value.is_null() && !text.is_empty()).then_some(text)
}

impl Arguments {
    fn plan(&self) -> Result<Plan, Value> {
        let missing =
            || Problem { line: None, step: None, message: "give the mission as `mission`".to_owned() };
        let plan = match &self.mission {
            Value::Null => Err(missing()),
            Value::String(text) => Plan::parse(text),
            object => Plan::of_value(object),
        };
        plan.map_err(|problem| check::refusal(&[problem]))
    }

    fn shorten(&self, report: &mut Value) {
        let Some(steps) =
            report["steps"].as_array_mut().filter(|it| it.len() > MAX_SHOWN_STEPS && !self.full)
        else {
            return;
        };
        let count = steps.len();
        steps.sort_by_key(|step| {
            ["ok", "not_run", "not_rehearsed", "skipped"].iter().any(|usual| step["outcome"] == *usual)
        });
        steps.truncate(MAX_SHOWN_STEPS);
        steps.sort_by_key(|step| step["step"].as_u64());
        report["steps_left_out"] = (count - MAX_SHOWN_STEPS).into();
    }
}

async fn checked(proxy: &Proxy, plan: Plan) -> Result<Checked, Value> {
    let mut checked = check(proxy, plan).await;
    if checked.needs_approval() && checked.plan.outline.iter().map(String::len).sum::<usize>() > MAX_OUTLINE {
        let message =
            "a mission that needs approval may have 64 KiB of steps; use repeat, or split it".to_owned();
        checked.problems.push(Problem { line: None, step: None, message });
    }
    if checked.problems.is_empty() { Ok(checked) } else { Err(checked.to_json()) }
}

async fn check_mission(proxy: &Proxy, job: &Job, arguments: &Arguments) -> Result<(), Value> {
    let checked =
        async { checked(proxy, arguments.plan()?).await }.await.map_err(|found| result(&found, true))?;
    let mut found = checked.to_json();
    if as_text(&arguments.rehearse).is_some_and(|flag| flag.eq_ignore_ascii_case("true")) {
        let rehearsal = rehearse(proxy, &checked, &job.caller).await;
        found["rehearsal"] = rehearsal.to_json();
        arguments.shorten(&mut found["rehearsal"]);
        if rehearsal.has_failed() {
            (found["ok"], found["message"]) = (false.into(), "the mission fails in its rehearsal".into());
        }
    }
    proxy.reply(&result(&found, found["ok"] == false));
    Ok(())
}

fn get_mission(state: &StateDir, job: &Job, arguments: &Arguments) -> Result<Value, Value> {
    let Some(id) = as_text(&arguments.id) else {
        let missions = Report::latest(state, |report| report.is_visible_to(&job.caller));
        return Ok(result(
            &json!({"missions": Value::from_iter(missions.iter().map(Report::summary))}),
            false,
        ));
    };
    let report =
        Report::open(state, &id).map_err(error_result)?.filter(|report| report.is_visible_to(&job.caller));
    let report = report.ok_or_else(|| {
        error_result(format!("you have no mission {:?}; leave the id out to list yours", format!("{id:.64}")))
    })?;
    match as_text(&arguments.photo) {
        Some(step) => photos_of(&report, &step).map_err(error_result),
        None => {
            let mut shown = report.to_json();
            arguments.shorten(&mut shown);
            if arguments.paths {
                shown["paths"] = json!(paths::read(&report.recording).ok());
            }
            Ok(result(&shown, false))
        }
    }
}

fn photos_of(report: &Report, step: &str) -> Result<Value, String> {
    let mut images = Vec::new();
    let read = photos::read(&report.recording, |photo| {
        if step.parse() == Ok(photo.step) {
            let (data, kind) = (BASE64_STANDARD.encode(photo.bytes), format!("image/{}", photo.format));
            images.push(json!({"type": "image", "mimeType": kind, "data": data}));
        }
        Ok(())
    });
    read.map_err(|error| format!("its recording cannot be read, and may have been deleted: {error}"))?;
    match images.is_empty() {
        true => {
            Err(format!("its recording has no photo of step {step:.20}; a step that took one has `photos`"))
        }
        false => Ok(json!({"content": images, "isError": false})),
    }
}

async fn run_mission(proxy: &Proxy, state: &StateDir, job: &Job, arguments: &Arguments) -> Result<(), Value> {
    let id = as_text(&arguments.id).unwrap_or_else(|| fleet_os::random::new_id().to_lowercase());
    journal::check_id(&id).map_err(not_started)?;
    if as_text(&arguments.rehearse).is_some_and(|flag| flag != "false") {
        return Err(not_started(
            "this tool moves real robots; to rehearse, call fleet_check_mission".to_owned(),
        ));
    }
    let (plan, redactor) =
        (arguments.plan().map_err(|found| refusal(&found))?, Redactor::new(job.bearer_token.clone()));
    let (header, steps) = describe(&plan, &id, job, &redactor);
    answer_if_known(state, job, &header)?;
    let checked = checked(proxy, plan).await;
    // Another runner may have taken the id since, and the robots with it.
    answer_if_known(state, job, &header)?;
    let checked = checked.map_err(|found| refusal(&found))?;
    let journal = Journal::create(state, &header, &steps).or_else(|error| {
        answer_if_known(state, job, &header)?;
        Err(not_started(format!("its journal cannot be written: {error}; check the disk")))
    })?;
    let not_recorded =
        start_recorder(proxy, state, job, &id).err().map(|error| format!("it is not recorded: {error}"));
    let begin =
        Question::Begin { id: id.clone(), robots: header.robots.clone(), claimed: checked.to_claim() };
    if let Err(why) = proxy.ask::<()>(begin).await {
        let _ = [journal::path(state, &id), journal::recording_path(state, &id)].map(std::fs::remove_file);
        return Err(not_started(why));
    }
    proxy.show(|it| (it.name, it.step_count) = (format!("{:.200}", header.name), header.step_count));
    let message = match checked.needs_approval() {
        true => {
            "it is rehearsed, and then waits for a person to approve it; follow it with fleet_get_mission"
        }
        false => "it has started; follow it with fleet_get_mission",
    };
    proxy.reply(&result(
        &json!({"id": id, "started": true, "needs_approval": checked.needs_approval(), "message": message}),
        false,
    ));
    let (folder, max_bytes) = (state.missions(), job.max_recordings as u64 / 4);
    tokio::task::spawn_blocking(move || journal::delete_oldest(&folder, max_bytes));
    Run::new(proxy, &checked, journal, redactor, Vec::from_iter(not_recorded)).run(&id, &job.caller).await;
    Ok(())
}

/// The error is the result for a caller who has given this id before.
fn answer_if_known(state: &StateDir, job: &Job, new: &Header) -> Result<(), Value> {
    match Report::open(state, &new.id).map_err(not_started)? {
        None => Ok(()),
        Some(known) if known.is_of(&job.caller) && known.header.digest == new.digest => {
            let message =
                "a mission with this id was started before, and nothing new is; see fleet_get_mission";
            Err(result(
                &json!({"id": new.id, "started": false, "outcome": known.outcome(), "message": message}),
                false,
            ))
        }
        Some(_) => {
            Err(not_started(format!("the id {} belongs to another mission; choose a new one", new.id)))
        }
    }
}

fn describe(plan: &Plan, id: &str, job: &Job, redactor: &Redactor) -> (Header, Steps) {
    let written = plan.written.iter().map(|written| {
        let mut step = written.to_json();
        if let Some(arguments) = step.get_mut("arguments") {
            *arguments = redactor.arguments(&Json::of(arguments)).0.tree();
        }
        (step["line"], step["finally"]) =
            (json!(plan.line_of(written)), json!(written.is_final.then_some(true)));
        step
    });
    let header = Header {
        version: journal::VERSION,
        id: id.to_owned(),
        name: redactor.line(&plan.name).into_owned(),
        caller: job.caller.name.clone(),
        key: job.caller.key.clone(),
        started_ms: journal::now_ms(),
        digest: BASE64_STANDARD.encode(Sha256::digest(plan.outline.join("\n"))),
        robots: plan.robots(),
        step_count: plan.steps.len(),
    };
    (header, Steps { written: written.collect(), order: plan.steps.clone() })
}

fn start_recorder(proxy: &Proxy, state: &StateDir, job: &Job, id: &str) -> io::Result<()> {
    let path = journal::recording_path(state, id);
    // It may have outlived the journal of an earlier mission with this id.
    let _ = std::fs::remove_file(&path);
    let recorder = Recorder::start(Settings {
        output: Output::FileAmongOthers(path),
        max_size: job.max_recordings as u64,
        logs: Some(state.logs()),
        redactor: Redactor::new(job.bearer_token.clone()),
        mission: Some(id.to_owned()),
    })?;
    recorder.note(format!("the mission {id} of {} begins", job.caller.name));
    proxy.recorder.replace(Some(recorder));
    Ok(())
}
