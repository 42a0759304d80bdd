//! The stops that come over a watcher's socket, since a browser's tabs may have used up its few connections.

use std::rc::Rc;
use std::time::Instant;

use fleet_credentials::Caller;
use fleet_mcp::Asked;
use fleet_mcp::endpoint::FLEET;
use fleet_mcp::wire::{Json, Object};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use crate::bridge::{Client, tool_call};
use crate::call::{self, CallPath, Event, Events, Incoming};
use crate::record::Verdict;

/// Past this many answers that are not sent yet, a stop is carried out and not answered.
const MAX_UNANSWERED: usize = 64;

#[derive(Deserialize)]
pub struct Stop {
    /// The key of its answer.
    #[serde(default)]
    id: u64,
    robot: String,
    tool: String,
    arguments: Option<Json>,
}

pub struct Stops(mpsc::Sender<(String, Json)>);

pub struct Answers(mpsc::Receiver<(String, Json)>);

pub fn open() -> (Stops, Answers) {
    let (sender, receiver) = mpsc::channel(MAX_UNANSWERED);
    (Stops(sender), Answers(receiver))
}

/// Its result shows in the robots' entries.
pub fn estop(path: &Rc<CallPath>, caller: Rc<Caller>, arguments: Json) {
    drop(submit(path, caller, FLEET, call::estop::NAME, arguments));
}

/// Lets the call pass only if it is a stop.
fn submit(
    path: &Rc<CallPath>,
    caller: Rc<Caller>,
    robot: &str,
    tool: &str,
    arguments: Json,
) -> Option<Events> {
    let endpoint = path.robots.get(robot).filter(|_| caller.reaches(robot))?;
    let (mut request, client) =
        (tool_call(tool, arguments), Client { caller, session: None, streams: false });
    fleet_mcp::STOP_METHOD.clone_into(&mut request.method);
    Some(call::submit(path, &endpoint, Incoming::new(request, client, Asked::at(Instant::now()))))
}

impl Stops {
    pub fn submit(&self, path: &Rc<CallPath>, caller: Rc<Caller>, Stop { id, robot, tool, arguments }: Stop) {
        let events = submit(path, caller, &robot, &tool, arguments.unwrap_or(Json::literal("{}")));
        if let Ok(place) = self.0.clone().try_reserve_owned() {
            spawn_local(async move {
                place.send((id.to_string(), answer_in(events).await.unwrap_or(Json::NULL)))
            });
        }
    }
}

/// `None` if the call was no stop.
async fn answer_in(events: Option<Events>) -> Option<Json> {
    let mut events = events?;
    while let Some(event) = events.next().await {
        let Event::Response(response) = event else { continue };
        let (outcome, result) = (&response.outcome, response.outcome.to_json().tree());
        let text = outcome.complaint().or_else(|| result["content"][0]["text"].as_str().map(String::from));
        let text = format!("{:.4000}", text.unwrap_or_default());
        return Some(Json::of(&json!({"outcome": Verdict::of_answer(outcome).as_str(), "text": text})));
    }
    None
}

impl Answers {
    pub fn take(&mut self) -> Object {
        let mut answers = Object::default();
        std::iter::from_fn(|| self.0.try_recv().ok()).for_each(|(id, answer)| answers.set(id, answer));
        answers
    }
}
