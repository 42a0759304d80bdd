//! `fleet_call`: many calls in one. Each passes the gate by itself. Different robots work at the same
//! time and one robot in order, and a robot's actions end at its first failure or anyone's stop. Its stops
//! are sent whatever becomes of the calls before them, or of the caller.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use fleet_config::StopTool;
use fleet_mcp::endpoint::FLEET;
use fleet_mcp::wire::{Json, Message, Object, Outcome, Response};
use fleet_mcp::{Delivery, Failure, code, key};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::json;

use super::places::{Destination, GO_TO};
use super::{
    CallPath, Event, Events, Incoming, MAX_OWN_REQUEST, Restriction, caller_left, classify, refuse, reply,
    route, send, too_many_values,
};
use crate::bridge::mailbox::{Mail, Sender};
use crate::bridge::{Bridge, Ticket, Via};
use crate::policy::Class;
use crate::record::Verdict;

pub const NAME: &str = "fleet_call";
const MAX_CALLS: usize = 256;

pub fn definition() -> rmcp::model::Tool {
    let description = "Makes many calls: robots in parallel, each robot's in order. After a failure or a stop, that \
        robot's later actions are not sent. To stop at once, call the stop by itself.";
    let call = json!({
        "type": "object",
        "properties": {"robot": {"type": "string"}, "tool": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["robot", "tool"],
        "additionalProperties": false,
    });
    let calls = json!({"type": "array", "items": call, "minItems": 1, "maxItems": MAX_CALLS});
    let schema = json!({"type": "object", "properties": {"calls": calls}, "required": ["calls"]});
    rmcp::model::Tool::new(NAME, description, rmcp::model::object(schema))
}

struct Call {
    robot: String,
    tool: String,
    arguments: Json,
    /// An unknown key of the call. It may be a misspelt `arguments`, so only a stop goes ahead.
    stray_key: Option<String>,
}

impl Call {
    fn is_go_to(&self) -> bool {
        self.robot == FLEET && self.tool == GO_TO
    }

    fn destination(&self) -> Option<Destination> {
        self.is_go_to().then(|| Destination::read(Some(&self.arguments)).ok())?
    }
}

pub fn run(path: &Rc<CallPath>, fleet: &Rc<Bridge>, incoming: Incoming) -> Events {
    let calls = match read(&incoming) {
        Ok(calls) => calls,
        Err(failure) => return refuse(fleet, incoming, &failure),
    };
    let (mut lanes, mut strays) = (BTreeMap::new(), Vec::new());
    for (index, call) in calls.iter().enumerate() {
        let mut part = Incoming { via: Via::Batch, param_headers: None, ..incoming.clone() };
        part.request.params =
            Object::default().with("name", Json::of(&call.tool)).with("arguments", call.arguments.clone());
        let caller = &incoming.client.caller;
        // `fleet_go_to` takes its turn among the calls of the robot that it sends.
        let bridge =
            match call.destination().and_then(|it| path.robots.find_for(caller, it.robot.trim()).ok()) {
                Some(robot) => Ok(robot),
                None if call.robot == FLEET => Ok(Rc::clone(fleet)),
                None => path.robots.find_for(caller, &call.robot),
            };
        match bridge {
            Ok(bridge) => {
                let lane = lanes
                    .entry(bridge.name.clone())
                    .or_insert_with(|| Lane::new(path, bridge, incoming.asked.earliest));
                lane.push(index, call, part);
            }
            Err(why) => {
                // Recorded under the robot if it exists, or else as the whole `fleet_call`.
                let (bridge, refused) = path
                    .robots
                    .get(&call.robot)
                    .map_or((Rc::clone(fleet), incoming.clone()), |it| (it, part));
                strays.push((index, refuse(&bridge, refused, &Failure::denied(why))));
            }
        }
    }
    let lanes: Vec<_> = lanes.into_values().collect();
    if incoming.is_stops_only() && !lanes.iter().any(Lane::may_have_a_stop) {
        return reply::once_recorded(fleet, Event::NotAStop);
    }
    let limits = path.robots.limits();
    reply::of_task(fleet, Rc::new(incoming.into_unclassified()), true, async move |mailbox| {
        let outcomes = calls.iter().map(|_| Outcome::empty()).collect();
        let (room, max_queue) = (limits.max_reply, limits.max_queue);
        let report = &RefCell::new(Report { calls, outcomes, room, progress: 0, mailbox, max_queue });
        let strays = strays.into_iter().map(|(index, events)| follow(report, index, events).map(drop));
        tokio::join!(join_all(lanes.into_iter().map(|lane| lane.run(report))), join_all(strays));
        report.borrow().finish();
    })
}

/// Parses the calls. A single call may be written without the list around it.
fn read(Incoming { request, .. }: &Incoming) -> Result<Vec<Call>, Failure> {
    let malformed = |why: &str| {
        Failure::denied(format!(
            r#"{why:.200}; write {{"calls": [{{"robot": …, "tool": …, "arguments": {{…}}}}]}}"#
        ))
    };
    if request.has_many_values {
        return Err(too_many_values());
    } else if request.meta.size() + request.extra.size() > MAX_OWN_REQUEST {
        return Err(Failure::denied("the _meta of this call may have 64 KiB; send less"));
    }
    let given = request.params.get("arguments").cloned().unwrap_or(Json::NULL);
    let whole = given.object().unwrap_or_default();
    let (items, stray_key) = match whole.get("calls") {
        _ if whole.get("robot").is_some() => (vec![given], None),
        Some(calls) => {
            let items = calls.clone().decoded().items().ok_or_else(|| malformed("calls must be a list"))?;
            (items, stray_key(&whole, &["calls"]))
        }
        None => return Err(malformed("calls is missing")),
    };
    if !(1..=MAX_CALLS).contains(&items.len()) {
        return Err(Failure::denied(format!("calls must hold 1 to {MAX_CALLS} calls")));
    }
    let read = |item: Json| read_call(&item.decoded(), stray_key.clone()).map_err(|why| malformed(&why));
    items.into_iter().map(read).collect()
}

fn read_call(item: &Json, outer_stray_key: Option<String>) -> Result<Call, String> {
    #[derive(Deserialize)]
    struct Known {
        robot: String,
        tool: String,
        arguments: Option<Json>,
    }
    let Known { robot, tool, arguments } =
        serde_json::from_slice(item.as_bytes()).map_err(|error| error.to_string())?;
    if robot.len().max(tool.len()) > super::MAX_TOOL_NAME {
        return Err(format!("a name may have {} bytes", super::MAX_TOOL_NAME));
    } else if robot == FLEET && tool == NAME {
        return Err(format!("{NAME} cannot be one of its own calls"));
    }
    let stray_key =
        stray_key(&item.object().unwrap_or_default(), &["robot", "tool", "arguments"]).or(outer_stray_key);
    Ok(Call { robot, tool, arguments: arguments.map_or(Json::literal("{}"), Json::decoded), stray_key })
}

fn stray_key(object: &Object, known: &[&str]) -> Option<String> {
    let (key, _) = object.iter().find(|(key, _)| !known.iter().any(|known| known.as_bytes() == *key))?;
    Some(format!("{:.64}", String::from_utf8_lossy(key)))
}

/// The calls of one robot.
struct Lane {
    path: Rc<CallPath>,
    bridge: Rc<Bridge>,
    waiting: VecDeque<Step>,
    /// A stop since this time, other than one of the lane's own, ends its actions.
    asked: Instant,
}

struct Step {
    index: usize,
    tool: String,
    incoming: Incoming,
    stray_key: Option<String>,
    is_go_to: bool,
    /// For a stop: its copy with the supervisor, which the next proxy sends if this one dies before its turn.
    promise: Option<Ticket>,
}

impl Lane {
    fn new(path: &Rc<CallPath>, bridge: Rc<Bridge>, asked: Instant) -> Self {
        Self { path: Rc::clone(path), bridge, waiting: VecDeque::new(), asked }
    }

    fn push(&mut self, index: usize, call: &Call, incoming: Incoming) {
        let mut step = Step {
            index,
            tool: call.tool.clone(),
            incoming,
            stray_key: call.stray_key.clone(),
            is_go_to: call.is_go_to(),
            promise: None,
        };
        let stop = self.stop_of(&mut step).filter(|_| !self.waiting.is_empty());
        step.promise = stop.map(|stop| self.bridge.promise_stop(stop));
        self.waiting.push_back(step);
    }

    fn stop_of(&self, step: &mut Step) -> Option<StopTool> {
        let request = &mut step.incoming.request;
        let (tool, class) =
            classify(&self.bridge, self.bridge.profile().as_deref(), Some(step.tool.clone()), request);
        let arguments = request.params.get("arguments").filter(|_| class == Class::Stop)?.read()?;
        Some(StopTool { name: tool?, arguments })
    }

    fn is_stop(&self, step: &mut Step) -> bool {
        route::is_built_in(&self.bridge, &step.tool) || self.stop_of(step).is_some()
    }

    fn may_have_a_stop(&self) -> bool {
        let is_stop = |Step { index, tool, incoming, .. }: &Step| {
            self.is_stop(&mut Step {
                index: *index,
                tool: tool.clone(),
                incoming: incoming.clone(),
                stray_key: None,
                is_go_to: false,
                promise: None,
            })
        };
        self.bridge.profile().is_none() || self.waiting.iter().any(is_stop)
    }

    async fn run(mut self, report: &RefCell<Report>) {
        if self.waiting.front().is_some_and(|step| !route::is_built_in(&self.bridge, &step.tool)) {
            let _ = self.bridge.profile_soon().await;
        }
        let mut has_failed = false;
        while let Some(mut step) = self.waiting.pop_front() {
            step.incoming.restrict_if_cancelled();
            let is_overtaken = self.bridge.is_overtaken(self.asked);
            if has_failed && !is_overtaken {
                let failure = Failure::not_sent("an earlier call to this robot did not succeed");
                step.incoming.restrict(Restriction::NoActions(failure));
            }
            let index = step.index;
            let events = self.send(step);
            // A stop of the lane's own does not overtake the calls that follow it.
            if !is_overtaken && self.bridge.is_overtaken(self.asked) {
                self.asked = Instant::now();
            }
            has_failed |= follow(report, index, events).await != Verdict::Ok;
        }
    }

    fn send(&self, mut step: Step) -> Events {
        step.promise.into_iter().for_each(|promise| self.bridge.forget_promise(promise));
        step.incoming.asked.earliest = self.asked;
        if step.promise.is_some() {
            step.incoming.asked.latest = Instant::now();
        }
        match step.stray_key.take().filter(|_| !self.is_stop(&mut step)) {
            Some(key) => {
                let why = format!(
                    "unknown field {key:?}; a call has robot, tool and arguments, and the list is calls"
                );
                refuse(&self.bridge, step.incoming, &Failure::denied(why))
            }
            None => {
                let fleet = self.path.robots.get(FLEET).filter(|_| step.is_go_to);
                send(&self.path, fleet.as_ref().unwrap_or(&self.bridge), Some(step.tool), step.incoming)
            }
        }
    }
}

impl Drop for Lane {
    /// Sends the remaining stops and refuses the other calls, when the caller has left.
    fn drop(&mut self) {
        for mut step in std::mem::take(&mut self.waiting) {
            step.incoming.restrict(caller_left());
            step.promise.into_iter().for_each(|promise| self.bridge.forget_promise(promise));
            match self.bridge.profile() {
                Some(_) => drop(self.send(step)),
                None => drop(route::tool_call(&self.path, &self.bridge, step.tool, step.incoming)),
            }
        }
    }
}

async fn follow(report: &RefCell<Report>, index: usize, mut events: Events) -> Verdict {
    let outcome = loop {
        match events.next().await {
            Some(Event::Interim(message)) => report.borrow_mut().pass_on(index, message),
            Some(Event::Response(response)) => break response.outcome,
            Some(Event::NotAStop) => {
                let data = json!({key::DELIVERY: Delivery::NotSent});
                break Outcome::error_with(code::NOT_A_STOP, "not sent: only stops may pass now", data);
            }
            None => break Outcome::failed(&Failure::unknown("the fleet is going down"), "tools/call"),
        }
    };
    report.borrow_mut().keep(index, outcome)
}

struct Report {
    calls: Vec<Call>,
    outcomes: Vec<Outcome>,
    /// What is left of `limits.max_reply`.
    room: usize,
    progress: u64,
    mailbox: Sender,
    max_queue: usize,
}

impl Report {
    fn pass_on(&mut self, index: usize, message: Bytes) {
        match Message::parse(&message) {
            // Each robot counts in its own way, and progress must rise.
            Ok(Message::Request(mut progress)) if progress.method == "notifications/progress" => {
                self.progress += 1;
                let text = format!(
                    "{}: {}",
                    self.calls[index].robot,
                    progress.params.text("message").unwrap_or_default()
                );
                progress.params.take("total");
                progress.params.set("progress", Json::of(&self.progress));
                progress.params.set("message", Json::of(text.trim_end_matches([':', ' '])));
                self.mailbox.offer(progress.encode(), self.max_queue)
            }
            Ok(Message::Request(request)) if request.id.is_some() => {
                self.mailbox.offer(message.into(), usize::MAX)
            }
            _ => self.mailbox.offer(message.into(), self.max_queue),
        };
    }

    fn keep(&mut self, index: usize, mut outcome: Outcome) -> Verdict {
        let (verdict, delivery) = (Verdict::of_answer(&outcome), outcome.delivery());
        match (self.room.checked_sub(outcome.size()), &mut outcome) {
            (Some(room), _) => self.room = room,
            (None, Outcome::Result(result)) => {
                result.take("structuredContent");
                result.set(
                    "content",
                    Json::of(&[text("[left out: the results together are over limits.max_reply]")]),
                );
            }
            (None, Outcome::Bare(_)) => outcome = Outcome::Bare(Json::of("[left out for its size]")),
            (None, Outcome::Error(_)) => {
                let data = json!({key::DELIVERY: delivery});
                outcome = Outcome::error_with(code::INTERNAL_ERROR, "[left out for its size]", data)
            }
        }
        self.outcomes[index] = outcome;
        verdict
    }

    fn finish(&self) {
        if self.outcomes.iter().all(|outcome| outcome.error_code() == Some(code::NOT_A_STOP)) {
            return self.mailbox.post(Mail::Reply(Response::new(Json::NULL, self.outcomes[0].clone())));
        }
        let (mut content, mut results) = (Vec::new(), Vec::new());
        for (number, (Call { robot, tool, .. }, outcome)) in (1..).zip(self.calls.iter().zip(&self.outcomes))
        {
            let word = Verdict::of_answer(outcome).as_str();
            content.push(text(&format!("{number}. {robot} {tool}: {word}")));
            match outcome {
                Outcome::Result(result) => {
                    content.extend(result.get("content").and_then(Json::items).unwrap_or_default())
                }
                _ => content.extend(outcome.complaint().as_deref().map(text)),
            }
            let member = if matches!(outcome, Outcome::Error(_)) { "error" } else { "result" };
            let entry = Object::of(&json!({"robot": robot, "tool": tool, "outcome": word}));
            results.push(entry.with(member, outcome.to_json()).to_json());
        }
        let has = |verdict| self.outcomes.iter().any(|outcome| Verdict::of_answer(outcome) == verdict);
        let result = Object::default()
            .with("content", Json::of(&content))
            .with("structuredContent", Object::default().with("results", Json::of(&results)).to_json())
            .with("isError", Json::of(&!has(Verdict::Ok)));
        // Tells the caller whether the whole `fleet_call` is safe to repeat.
        let delivery = match has(Verdict::Unknown) {
            true => Some(Delivery::Unknown),
            false => (!has(Verdict::Ok) && !has(Verdict::Error)).then_some(Delivery::NotSent),
        };
        self.mailbox
            .post(Mail::Reply(Response::new(Json::NULL, Outcome::Result(result).with_delivery(delivery))));
    }
}

fn text(text: &str) -> Json {
    Json::of(&json!({"type": "text", "text": text}))
}
