//! `fleet_call`: many calls in one. Each passes the gate by itself. Different robots work at the same
//! time and one robot in order, and a robot's actions end at its first failure or anyone's stop.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use fleet_mcp::{Failure, key};
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use serde::Deserialize;
use serde_json::json;

use super::exchange;
use super::reply::{Part, Parts};
use crate::bridge::dialect::Source;
use crate::bridge::{Ask, Bridge};
use crate::gate::Class;
use crate::names::FLEET;
use crate::proxy::Proxy;
use crate::wire::{Json, Message, Object, Outcome, Response};

pub const NAME: &str = "fleet_call";
const MAX_CALLS: usize = 256;

pub fn definition() -> rmcp::model::Tool {
    let description = "Calls tools of robots, and returns a result for each call. Different robots work at the same \
        time, and the calls of one robot run in order. After a call fails or someone stops the robot, its further \
        actions are not sent. To stop a robot at once, call its stop by itself. fleet_list_robots gives the names.";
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Calls {
    calls: Vec<Call>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    robot: String,
    tool: String,
    arguments: Option<Json>,
}

pub fn run(proxy: &Proxy, fleet: Rc<Bridge>, ask: Ask) -> Parts {
    let calls = match read(ask.request.params.get("arguments").unwrap_or(&Json::NULL)) {
        Ok(calls) => calls,
        Err(why) => return exchange::refuse(&fleet, &ask, &Failure::refused(why)),
    };
    let (mut lanes, mut streams) = (BTreeMap::<_, (Rc<Bridge>, Vec<_>)>::new(), Vec::new());
    for (index, call) in calls.iter().enumerate() {
        let arguments = call.arguments.clone().unwrap_or(Json::literal("{}"));
        let mut part = Ask { tool: Some(call.tool.clone()), ..ask.clone() };
        part.request.params =
            Object::default().with("name", Json::of(&call.tool)).with("arguments", arguments);
        let bridge = if call.robot == FLEET {
            Ok(Rc::clone(&fleet))
        } else {
            proxy.robot_for(&ask.client.caller, &call.robot)
        };
        match bridge {
            Ok(bridge) => lanes.entry(&call.robot).or_insert((bridge, Vec::new())).1.push((index, part)),
            Err(why) => {
                // The record names the robot, or else shows the whole call.
                let (bridge, refused) =
                    proxy.bridge(&call.robot).map_or((Rc::clone(&fleet), &ask), |bridge| (bridge, &part));
                let failure = Failure::refused(why);
                bridge.board().record_refusal(refused, &failure);
                streams.push(numbered(
                    index,
                    exchange::answer(&fleet, &part, Outcome::failed(&failure, "tools/call")),
                ));
            }
        }
    }
    streams.extend(lanes.into_values().map(|(bridge, asks)| Lane::start(bridge, asks)));

    let outcomes = calls.iter().map(|_| Outcome::empty()).collect();
    let room = proxy.limits.get().max_reply;
    let report = Report { fleet, ask, calls, outcomes, room, progress: 0 };
    let parts = stream::unfold(Some((stream::select_all(streams), report)), |state| async {
        let (mut parts, mut report) = state?;
        while let Some((index, part)) = parts.next().await {
            if let Some(interim) = report.hear(index, part) {
                return Some((interim, Some((parts, report))));
            }
        }
        Some((report.finish(), None))
    });
    parts.boxed_local()
}

/// One call may also be written without the list around it.
fn read(arguments: &Json) -> Result<Vec<Call>, String> {
    let calls = match arguments.object().is_some_and(|given| given.get("robot").is_some()) {
        true => serde_json::from_slice(arguments.as_bytes()).map(|call| vec![call]),
        false => serde_json::from_slice(arguments.as_bytes()).map(|Calls { calls }| calls),
    };
    match calls {
        Ok(calls) if (1..=MAX_CALLS).contains(&calls.len()) => Ok(calls),
        Ok(_) => Err(format!("calls must hold 1 to {MAX_CALLS} calls")),
        Err(error) => Err(format!(
            r#"{:.200}; write {{"calls": [{{"robot": …, "tool": …, "arguments": {{…}}}}]}}"#,
            error.to_string()
        )),
    }
}

type Numbered = LocalBoxStream<'static, (usize, Part)>;

fn numbered(index: usize, parts: Parts) -> Numbered {
    parts.map(move |part| (index, part)).boxed_local()
}

/// The calls of one robot.
struct Lane {
    bridge: Rc<Bridge>,
    waiting: RefCell<VecDeque<(usize, Ask)>>,
    has_acted: Cell<bool>,
    has_failed: Cell<bool>,
    /// The robot's count of stops, if nobody else has stopped it.
    stops: Cell<u64>,
}

impl Lane {
    fn start(bridge: Rc<Bridge>, asks: Vec<(usize, Ask)>) -> Numbered {
        let stops = Cell::new(bridge.board().stops);
        let lane = Rc::new(Self {
            bridge,
            waiting: RefCell::new(asks.into()),
            has_acted: Cell::default(),
            has_failed: Cell::default(),
            stops,
        });
        let queue = Rc::clone(&lane);
        let begin = move |(index, ask)| {
            let lane = Rc::clone(&lane);
            async move {
                let parts = lane.begin(ask).await.inspect(move |part| {
                    if matches!(part, Part::Last(..)) && word_for(&outcome_of(part)) != "ok" {
                        lane.has_failed.set(true);
                    }
                });
                numbered(index, parts.boxed_local())
            }
        };
        stream::iter(std::iter::from_fn(move || queue.waiting.borrow_mut().pop_front()))
            .then(begin)
            .flatten()
            .boxed_local()
    }

    async fn begin(&self, ask: Ask) -> Parts {
        let profile = match self.bridge.profile_soon().await {
            Ok(profile) => profile,
            Err(failure) => return exchange::refuse(&self.bridge, &ask, &failure),
        };
        let is_cancelled = ask.client.session.as_ref().is_some_and(|session| {
            *session.cancelled.borrow() == ask.request.id || session.choices.borrow().has_ended
        });
        let stops = self.bridge.board().stops;
        let why = match exchange::classify(&self.bridge, &ask, &profile) {
            Class::Action if is_cancelled => "its caller cancelled it",
            Class::Action if stops != self.stops.get() => "a stop overtook it while it waited",
            Class::Action if self.has_failed.get() => "an earlier call to this robot did not succeed",
            class => {
                self.has_acted.update(|has_acted| has_acted || class == Class::Action);
                let parts = exchange::forward(Rc::clone(&self.bridge), ask, &profile);
                self.stops.set(self.stops.get() + self.bridge.board().stops - stops);
                return parts;
            }
        };
        exchange::refuse(&self.bridge, &ask, &Failure::not_sent(why))
    }
}

impl Drop for Lane {
    /// The caller has left. A stop that was to end one of its actions is still sent.
    fn drop(&mut self) {
        for (_, mut ask) in self.waiting.take() {
            ask.class = self
                .bridge
                .profile()
                .map_or(Class::Action, |profile| exchange::classify(&self.bridge, &ask, &profile));
            match ask.class {
                Class::Stop if self.has_acted.get() => {
                    drop(self.bridge.board().submit(Rc::new(ask), Instant::now()))
                }
                _ => self.bridge.board().record_refusal(&ask, &Failure::not_sent("its caller left")),
            }
        }
    }
}

struct Report {
    fleet: Rc<Bridge>,
    ask: Ask,
    calls: Vec<Call>,
    outcomes: Vec<Outcome>,
    /// What is left of `limits.max_reply`.
    room: usize,
    progress: u64,
}

impl Report {
    /// Returns what the client should hear at once.
    fn hear(&mut self, index: usize, part: Part) -> Option<Part> {
        match part {
            Part::Interim(bytes) => Some(Part::Interim(match Message::parse(&bytes) {
                // Each robot counts in its own way, and progress must rise.
                Ok(Message::Request(mut progress)) if progress.method == "notifications/progress" => {
                    self.progress += 1;
                    let message = format!(
                        "{}: {}",
                        self.calls[index].robot,
                        progress.params.text("message").unwrap_or_default()
                    );
                    progress.params.take("total");
                    progress.params.set("progress", Json::of(&self.progress));
                    progress.params.set("message", Json::of(message.trim_end_matches([':', ' '])));
                    progress.encode().into()
                }
                _ => bytes,
            })),
            Part::Last(_, ref bytes) => {
                let mut outcome = outcome_of(&part);
                match (self.room.checked_sub(bytes.len()), &mut outcome) {
                    (Some(room), _) => self.room = room,
                    (None, Outcome::Result(result)) => {
                        result.take("structuredContent");
                        result.set(
                            "content",
                            Json::of(&[text("[left out: the results together are over limits.max_reply]")]),
                        );
                    }
                    (None, _) => {
                        outcome = Outcome::error(fleet_mcp::code::INTERNAL_ERROR, "[left out for its size]")
                    }
                }
                self.outcomes[index] = outcome;
                None
            }
        }
    }

    fn finish(self) -> Part {
        let (mut content, mut results) = (Vec::new(), Vec::new());
        for (number, (Call { robot, tool, .. }, outcome)) in (1..).zip(self.calls.iter().zip(&self.outcomes))
        {
            let word = word_for(outcome);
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
        let has = |word| self.outcomes.iter().any(|outcome| word_for(outcome) == word);
        let mut result = Object::default()
            .with("content", Json::of(&content))
            .with("structuredContent", Object::default().with("results", Json::of(&results)).to_json())
            .with("isError", Json::of(&!has("ok")));
        // What is true of the whole: is it safe to repeat?
        if has("unknown") || !(has("ok") || has("error")) {
            result.set(
                "_meta",
                Json::of(&json!({key::DELIVERY: if has("unknown") { "unknown" } else { "not_sent" }})),
            );
        }
        exchange::last(
            &self.fleet,
            &self.ask,
            Response::new(Json::NULL, Outcome::Result(result)),
            Source::Fleet,
        )
    }
}

fn outcome_of(part: &Part) -> Outcome {
    let (Part::Interim(bytes) | Part::Last(_, bytes)) = part;
    match Message::parse(bytes) {
        Ok(Message::Response(response)) => response.outcome,
        _ => Outcome::failed(&Failure::unknown("its reply cannot be read"), "tools/call"),
    }
}

fn word_for(outcome: &Outcome) -> &'static str {
    let Outcome::Result(result) = outcome else { return "error" };
    let meta = result.get("_meta").and_then(Json::object).unwrap_or_default();
    match meta.text(key::DELIVERY).as_deref() {
        Some("not_sent") => "not_sent",
        Some("unknown") => "unknown",
        _ if result.get("isError").is_some_and(Json::is_true) => "error",
        _ if result.text("resultType").is_some_and(|kind| kind != "complete") => "error",
        _ => "ok",
    }
}

fn text(text: &str) -> Json {
    Json::of(&json!({"type": "text", "text": text}))
}
