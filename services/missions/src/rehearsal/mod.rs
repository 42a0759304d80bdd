//! Runs a mission on simulated twins of its robots.
//!
//! Lanes share no robot, so they are run one after the other, each from the time at which they all begin.

mod twin;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use fleet_ipc::mission::{self, Action, Call, Original, Question, Requester};
use fleet_mcp::declaration::Declaration;
use fleet_mcp::key;
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::check::Checked;
use crate::plan::{Node, Task};
use crate::proxy::Proxy;
use twin::Twin;

const MAX_REAL_TIME: Duration = Duration::from_secs(300);
const MAX_WARNINGS: usize = 20;
const STARTING_AT_ONCE: usize = 8;
/// A robot that ends higher than this is in the air, in metres.
const AIRBORNE: f64 = 0.2;
const LOW_BATTERY: f64 = 15.0;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Ok,
    Failed,
    NotRehearsed,
    NotRun,
    Skipped,
}

pub struct Rehearsal<'a> {
    proxy: &'a Proxy,
    checked: &'a Checked,
    caller: &'a Requester,
    twins: BTreeMap<String, Twin>,
    /// Each robot's final state, or why it has no twin.
    robots: Map<String, Value>,
    warnings: Vec<String>,
    /// For each step: its outcome, why, and when it began.
    steps: Vec<(Outcome, Option<String>, Option<Duration>)>,
    moved: BTreeSet<String>,
    has_failed: bool,
    deadline: Instant,
    length: Duration,
}

pub async fn rehearse<'a>(proxy: &'a Proxy, checked: &'a Checked, caller: &'a Requester) -> Rehearsal<'a> {
    let (twins, robots, warnings, moved, length) = Default::default();
    let (steps, deadline) =
        (vec![(Outcome::NotRun, None, None); checked.plan.steps.len()], Instant::now() + MAX_REAL_TIME);
    let mut rehearsal = Rehearsal {
        proxy,
        checked,
        caller,
        twins,
        robots,
        warnings,
        steps,
        moved,
        has_failed: false,
        deadline,
        length,
    };
    rehearsal.start_twins().await;
    let end = rehearsal.lane(&checked.plan.main, Duration::ZERO).await;
    rehearsal.length = rehearsal.lane(&checked.plan.finally, end).await;
    rehearsal.end_twins().await;
    rehearsal
}

impl Rehearsal<'_> {
    async fn start_twins(&mut self) {
        let proxy = self.proxy;
        let start = async |robot: &str| {
            let original: Original = proxy.ask(Question::Original(robot.to_owned())).await?;
            let mut twin = Twin::start(&original).await?;
            let doubt = doubt_about_start(&original.state, &twin.state().await)
                .filter(|_| Declaration(&twin.declaration).moves());
            let lacks = match &original.twin {
                Some(mission::Twin::Declared(_, names)) if !names.is_empty() => {
                    Some(format!("lacks the settings in its robot's env: {:.200}", names.join(", ")))
                }
                _ => None,
            };
            Ok::<_, String>((twin, doubt.map(String::from).into_iter().chain(lacks)))
        };
        let robots = self.checked.plan.robots();
        let started: Vec<_> =
            stream::iter(&robots).map(|robot| start(robot)).buffered(STARTING_AT_ONCE).collect().await;
        for (robot, started) in robots.into_iter().zip(started) {
            match started {
                Ok((twin, doubt)) => {
                    self.warnings.extend(doubt.map(|doubt| format!("the twin of {robot} {doubt}")));
                    self.twins.insert(robot, twin);
                }
                Err(why) => {
                    self.warnings.push(format!("{robot} is not rehearsed: {why}"));
                    self.robots.insert(robot, json!({"rehearsed": false, "why": why}));
                }
            }
        }
    }

    async fn end_twins(&mut self) {
        for (robot, mut twin) in std::mem::take(&mut self.twins) {
            let _ = twin.advance(self.length).await;
            let mut state = twin.state().await;
            state.as_object_mut().map(|state| state.remove("at_ms"));
            self.warnings.extend(worries_about_end(&state).map(|worry| format!("{robot} {worry}")));
            self.robots.insert(robot, json!({"rehearsed": true, "state": state}));
        }
    }

    /// Gives the time at which the lane ends.
    fn lane<'b>(&'b mut self, nodes: &'b [Node], mut time: Duration) -> LocalBoxFuture<'b, Duration> {
        async move {
            for node in nodes {
                match node {
                    Node::Step(index) => time = self.step(*index, time).await,
                    Node::Together(lanes) => {
                        let start = time;
                        for lane in lanes {
                            time = time.max(self.lane(lane, start).await);
                        }
                    }
                }
            }
            time
        }
        .boxed_local()
    }

    async fn step(&mut self, index: usize, start: Duration) -> Duration {
        let written = self.checked.plan.step(index);
        let (outcome, detail, end) = match (&written.task, self.checked.call_as_checked(index)) {
            _ if self.has_failed && !written.is_final => return start,
            (Task::Wait(time), _) => (Outcome::Ok, None, start + *time),
            (_, None) => return start,
            (_, Some(call)) if !self.twins.contains_key(&call.robot) => (Outcome::NotRehearsed, None, start),
            (_, Some(call)) if written.is_final && !self.moved.contains(&call.robot) => {
                (Outcome::Skipped, None, start)
            }
            (_, Some(call)) => match self.call(index, call, start).await {
                Ok(Some(end)) => (Outcome::Ok, None, end),
                Ok(None) => (Outcome::NotRehearsed, Some("the map has no twin".to_owned()), start),
                Err(why) => (Outcome::Failed, Some(format!("{why:.1000}")), start),
            },
        };
        self.has_failed |= outcome == Outcome::Failed;
        self.steps[index] = (outcome, detail, Some(start));
        end
    }

    async fn call(
        &mut self,
        index: usize,
        Call { robot, action }: Call,
        start: Duration,
    ) -> Result<Option<Duration>, String> {
        let Some(judgement) = self.checked.judgement(index) else { return Ok(None) };
        if Instant::now() > self.deadline {
            return Err(
                "the rehearsal has reached its limit of 5 minutes; rehearse a part of the mission".to_owned()
            );
        }
        let arguments = match action {
            Action::Tool { arguments, .. } => Value::Object(arguments),
            Action::GoTo(place) => match self.look_up(&robot, place).await? {
                Some(goal) => goal,
                None => return Ok(None),
            },
        };
        let params = self.params(&robot, &judgement.tool, arguments).await;
        let Some(twin) = self.twins.get_mut(&robot) else { return Ok(None) };
        self.moved.extend(judgement.is_action.then_some(robot));
        twin.advance(start).await?;
        let began = Instant::now();
        self.checked.plan.step(index).judge(&twin.call(params).await?)?;
        twin.time = twin.advance(start).await?.unwrap_or(start + began.elapsed());
        if twin.time.saturating_sub(start) > twin.call_timeout && self.warnings.len() < MAX_WARNINGS {
            let (step, took) = (index + 1, tenths(twin.time - start));
            self.warnings
                .push(format!("step {step} takes {took} s, and may run into its robot's call_timeout"));
        }
        Ok(Some(twin.time))
    }

    /// Asks the copy of the map for a place that an earlier step may have changed.
    async fn look_up(&mut self, robot: &str, place: Option<String>) -> Result<Option<Value>, String> {
        let as_map = |(name, twin): (&String, &Twin)| {
            Some((name.clone(), twin.declaration["places_tool"].as_str()?.to_owned()))
        };
        let Some((map, tool)) = self.twins.iter().find_map(as_map) else { return Ok(None) };
        let params = self.params(&map, &tool, json!({"place": place, "robot": robot})).await;
        let Some(map) = self.twins.get_mut(&map) else { return Ok(None) };
        let pose = map.call(params).await?["structuredContent"]["pose"].take();
        let goal = ["x_m", "y_m", "yaw_deg"].into_iter().filter_map(|key| Some((key, pose[key].as_f64()?)));
        Ok(Some(goal.collect()))
    }

    /// The params of a call, with what the proxy would add.
    async fn params(&mut self, robot: &str, tool: &str, arguments: Value) -> Value {
        let mut meta = json!({key::CALLER: {"name": self.caller.name, "role": self.caller.role}});
        if self.twins.get(robot).is_some_and(|twin| Declaration(&twin.declaration).wants_states(tool)) {
            let reading =
                |state| json!({"state": state, "read_ms": fleet_os::time::unix_millis(SystemTime::now())});
            meta[key::STATES] = json!({});
            for (name, twin) in self.twins.iter_mut().filter(|(name, _)| *name != robot) {
                meta[key::STATES][name] = reading(twin.state().await);
            }
            // A robot that has no twin is taken to stay where it is.
            if let Some(name) = arguments["robot"].as_str().filter(|name| !self.twins.contains_key(*name))
                && let Ok(Original { state, .. }) = self.proxy.ask(Question::Original(name.to_owned())).await
                && state.is_object()
            {
                meta[key::STATES][name] = reading(state);
            }
        }
        json!({"name": tool, "arguments": arguments, "_meta": meta})
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn to_json(&self) -> Value {
        let step = |(index, (outcome, detail, start)): (
            usize,
            &(Outcome, Option<String>, Option<Duration>),
        )| {
            let written = self.checked.plan.step(index);
            let mut step =
                json!({"step": index + 1, "line": self.checked.plan.line_of(written), "outcome": outcome});
            written
                .to_json()
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(key, value)| step[key] = value.clone());
            (step["detail"], step["after_ms"]) =
                (json!(detail), json!(start.map(|it| it.as_millis() as u64)));
            step
        };
        json!({
            "ok": !self.has_failed, "complete": self.steps.iter().all(|(outcome, ..)| *outcome != Outcome::NotRehearsed),
            "duration_ms": self.length.as_millis() as u64, "summary": self.summary(), "warnings": self.warnings,
            "robots": self.robots, "steps": Value::from_iter(self.steps.iter().enumerate().map(step)),
        })
    }

    /// What a person must know before they approve.
    pub fn summary(&self) -> Vec<String> {
        let count = |wanted| self.steps.iter().filter(|(outcome, ..)| *outcome == wanted).count();
        let failures =
            self.steps.iter().enumerate().filter(|(_, (outcome, ..))| *outcome == Outcome::Failed).take(10);
        let failures = failures.map(|(index, (_, why, _))| {
            format!("step {} FAILS: {}", index + 1, why.as_deref().unwrap_or_default())
        });
        let whole = format!(
            "{} of {} steps succeed on the twins, in {} s",
            count(Outcome::Ok),
            self.steps.len(),
            tenths(self.length)
        );
        let ends = self.robots.iter().filter(|(_, robot)| robot["state"].is_object());
        let ends = ends
            .map(|(name, robot)| format!("{name} ends with {:.500}", readings(&robot["state"]).join(", ")));
        [whole]
            .into_iter()
            .chain(failures)
            .chain(ends)
            .chain(self.warnings.iter().map(|it| format!("warning: {it}")))
            .collect()
    }
}

/// Such as `battery 98` and `x_m 1.5`. What is null, and the time, are left out.
fn readings(state: &Value) -> Vec<String> {
    let members = state.as_object().into_iter().flatten().filter(|(key, _)| *key != "at_ms");
    let reading = |(key, value): (&String, &Value)| match value {
        Value::Null => Vec::new(),
        Value::Object(_) => readings(value),
        value => vec![format!("{key} {value}")],
    };
    members.flat_map(reading).collect()
}

fn tenths(time: Duration) -> f64 {
    (time.as_secs_f64() * 10.0).round() / 10.0
}

fn doubt_about_start(live: &Value, twin: &Value) -> Option<&'static str> {
    let differs = |path: &str, margin: f64| {
        let [live, twin] = [live, twin].map(|state| state.pointer(path).and_then(Value::as_f64));
        live.is_some_and(|live| twin.is_none_or(|twin| (live - twin).abs() > margin))
    };
    if !live.is_object() || live["online"] == false {
        Some("starts as its simulator does, since the robot's live state is not known")
    } else if differs("/battery", 2.0)
        || ["/pose/x_m", "/pose/y_m", "/pose/z_m"].iter().any(|path| differs(path, 0.2))
    {
        Some("does not start from the robot's live pose and battery")
    } else {
        None
    }
}

fn worries_about_end(state: &Value) -> impl Iterator<Item = String> {
    let is_airborne =
        state["is_flying"].as_bool().unwrap_or(state["pose"]["z_m"].as_f64().is_some_and(|z| z > AIRBORNE));
    let worries = [
        is_airborne.then(|| "ends in the air; add a landing to finally".to_owned()),
        (state["moving"] == true).then(|| "is still moving at the end; add a stop to finally".to_owned()),
        state["landed_because"].as_str().map(|why| format!("has landed by itself, as {why:.200}")),
        state["battery"]
            .as_f64()
            .filter(|it| *it <= LOW_BATTERY)
            .map(|it| format!("ends with its battery at {it} %")),
    ];
    worries.into_iter().flatten()
}
