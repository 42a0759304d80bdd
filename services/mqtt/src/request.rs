//! One MQTT request, from its payload to the payload of its result.

use std::rc::Rc;
use std::time::Duration;

use fleet_client::local::{Error, Status};
use fleet_mcp::{Asked, Failure, STOP_METHOD};
use rumqttc::{Publish, QoS};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinHandle, spawn_local};
use tokio::time::timeout;
use tracing::warn;

use crate::ledger::Seen;
use crate::{Bridge, MAX_OPEN_CALLS};

const MAX_REQUEST: usize = 1 << 20;
/// A call gets this long to reach the gate before the next one sets out, so that they arrive in order.
const HEAD_START: Duration = Duration::from_millis(10);
/// How long later requests wait for a `fleet/stop` attempt. One that takes longer is a stop at work, or waits
/// for a robot to start.
const OFFER_WAIT: Duration = Duration::from_millis(100);
/// How many times a stop is sent if its connection is cut, as when the proxy is replaced.
const STOP_TRIES: usize = 3;

pub struct Request {
    content: Rc<Content>,
    /// The attempt to run the request as `fleet/stop`. Gives whether it was a stop, and so has been answered.
    offer: JoinHandle<bool>,
}

struct Content {
    body: Value,
    /// Why the request cannot be run, if it is malformed.
    parse_error: Option<Failure>,
    result_topic: String,
    asked: Asked,
}

/// Gives the body, and why it cannot be run if it cannot.
fn parse(message: &Publish) -> (Value, Option<Failure>) {
    let text = String::from_utf8_lossy(&message.payload);
    let text = text.trim_start_matches('\u{feff}');
    if message.payload.len() > MAX_REQUEST {
        #[derive(Default, serde::Deserialize, serde::Serialize)]
        struct Ids {
            call_id: Option<Id>,
            message_id: Option<Id>,
        }
        #[derive(serde::Deserialize, serde::Serialize)]
        #[serde(untagged)]
        enum Id {
            Text(String),
            Number(serde_json::Number),
        }
        // Only the ids are parsed: a tree of the whole would take many times its size.
        let ids: Ids = serde_json::from_str(text).unwrap_or_default();
        return (json!(ids), Some(Failure::not_sent("a request may have 1 MiB")));
    }
    match fleet_mcp::wire::parse_lossy(text) {
        Ok(body) => (body, None),
        Err(error) => (Value::Null, Some(Failure::not_sent(format!("the request is not JSON ({error})")))),
    }
}

fn id_of(request: &Value) -> Option<&Value> {
    let is_id = |id: &&Value| id.is_number() || id.as_str().is_some_and(|id| (1..=256).contains(&id.len()));
    [&request["call_id"], &request["message_id"]].into_iter().find(is_id)
}

fn failed(request: &Value, why: impl ToString) -> String {
    json!({"call_id": id_of(request).unwrap_or(&json!("unknown")), "error": why.to_string()}).to_string()
}

/// What the ledger makes of a request.
enum Taken {
    /// A new request, with its key in the ledger.
    New(String),
    /// A duplicate, with its stored answer. `None` if the first copy is still running, and
    /// will answer for both.
    Answered(Option<String>),
}

impl Bridge {
    /// Sends the request at once, in a way that runs it only if it is a stop.
    pub(super) fn offer_as_stop(self: &Rc<Self>, message: Publish) -> (Request, AbortHandle) {
        let is_short_form = message.topic == self.topic("tools/call");
        let result_topic = self.topic(if is_short_form { "tools/result" } else { "tool.call.result" });
        let (asked, (body, parse_error)) = (self.backlog.borrow_mut().asked(), parse(&message));
        let content = Rc::new(Content { body, parse_error, result_topic, asked });
        let (bridge, offered) = (Rc::clone(self), Rc::clone(&content));
        let offer = spawn_local(async move {
            for _ in 0..STOP_TRIES {
                match bridge.send(STOP_METHOD, &offered).await {
                    Ok(result) => {
                        bridge.publish(&offered, answer(&offered.body, result)).await;
                        return true;
                    }
                    Err(error) if error.status == Status::Unknown => {}
                    Err(_) => break,
                }
            }
            false
        });
        let handle = offer.abort_handle();
        (Request { content, offer }, handle)
    }

    /// Runs the requests that are no stops, in order.
    pub(super) async fn serve(self: &Rc<Self>, mut inbox: mpsc::Receiver<Request>) {
        let open = Rc::new(());
        while let Some(mut request) = inbox.recv().await {
            if Rc::strong_count(&open) > MAX_OPEN_CALLS {
                spawn_local(Rc::clone(self).refuse_for_load(request));
                continue;
            }
            let (bridge, counted, content) = (Rc::clone(self), Rc::clone(&open), request.content);
            let wait = OFFER_WAIT.saturating_sub(content.asked.latest.elapsed()).max(HEAD_START);
            let taken = match timeout(wait, &mut request.offer).await {
                Ok(Ok(true)) => continue,
                Ok(_) => Some(self.take(&content).await),
                Err(_) => None,
            };
            let run = spawn_local(async move {
                match taken {
                    Some(taken) => bridge.run(&content, taken).await,
                    None if request.offer.await.unwrap_or(false) => {}
                    None => bridge.run(&content, bridge.take(&content).await).await,
                }
                drop(counted);
            });
            let _ = timeout(HEAD_START, run).await;
        }
    }

    pub(super) async fn refuse_for_load(self: Rc<Self>, Request { content, offer }: Request) {
        if !offer.await.unwrap_or(false) {
            // It may be a second copy of one that is running, so this cannot say "not sent".
            let why = format!(
                "this copy of the request was dropped, since {MAX_OPEN_CALLS} are open; send it again with the same call_id"
            );
            let _ = self.broker.try_publish(
                &content.result_topic,
                QoS::AtLeastOnce,
                false,
                failed(&content.body, why),
            );
        }
    }

    async fn publish(&self, request: &Content, payload: String) {
        let _ = self.broker.publish(&request.result_topic, QoS::AtLeastOnce, false, payload).await;
    }

    async fn take(&self, Content { body, parse_error, .. }: &Content) -> Result<Taken, Failure> {
        let no_id =
            || Failure::not_sent("call_id is missing; without one, a second delivery would run it twice");
        let id = parse_error.clone().map_or_else(|| id_of(body).ok_or_else(no_id), Err)?;
        let (key, call) =
            (format!("{} {id}", self.prefix), json!([body["name"], body["arguments"]]).to_string());
        let stored_key = key.clone();
        let seen = self.ledger.run(move |ledger| ledger.take(&stored_key, &call)).await;
        match seen.map_err(|why| {
            Failure::not_sent(format!("the request cannot be recorded ({why}); check the disk"))
        })? {
            Seen::New => {
                self.running.borrow_mut().insert(key.clone());
                Ok(Taken::New(key))
            }
            Seen::Before(None) if !self.running.borrow().contains(&key) => Err(Failure::unknown(
                "this call_id was taken before, and is not run again; its result is not kept",
            )),
            Seen::Before(answer) => Ok(Taken::Answered(answer)),
            Seen::Different => {
                Err(Failure::not_sent("another call has had this call_id; give each call its own"))
            }
        }
    }

    async fn run(&self, request: &Content, taken: Result<Taken, Failure>) {
        let key = match taken {
            Ok(Taken::New(key)) => key,
            Ok(Taken::Answered(None)) => return,
            Ok(Taken::Answered(Some(answer))) => return self.publish(request, answer).await,
            Err(failure) => return self.publish(request, failed(&request.body, failure)).await,
        };
        let payload = match self.send("tools/call", request).await {
            Ok(result) => answer(&request.body, result),
            Err(Error { status: Status::Failed, message }) if !message.starts_with("not sent") => {
                failed(&request.body, Failure::not_sent(message))
            }
            Err(error) => failed(&request.body, error.message),
        };
        let (stored_key, stored) = (key.clone(), payload.clone());
        if let Err(why) = self.ledger.run(move |ledger| ledger.settle(&stored_key, &stored)).await {
            warn!("a result cannot be recorded: {why}");
        }
        self.running.borrow_mut().remove(&key);
        self.publish(request, payload).await;
    }

    /// Sends the request as a `fleet_call`, and gives the result.
    async fn send(&self, method: &str, request: &Content) -> Result<Value, Error> {
        let call = call_in(&request.body, &self.functions.borrow()["names"]).map_err(Error::failed)?;
        let fleet = self.access.access().await.and_then(|access| access.robot("fleet"));
        let fleet = fleet_client::local::Robot {
            asked: Some(request.asked),
            ..fleet.map_err(|error| Error::failed(error.message))?
        };
        fleet.request_with(method, json!({"name": "fleet_call", "arguments": call}), |_| {}).await
    }
}

/// The payload for the result of a `fleet_call` of one call.
fn answer(request: &Value, whole: Value) -> String {
    let only = &whole["structuredContent"]["results"][0];
    // An e-stop that could not confirm every robot is unknown, and its report is still the answer.
    let is_result =
        matches!(only["outcome"].as_str(), Some("ok" | "error")) || only["result"]["isError"] == false;
    if is_result && only["result"].is_object() {
        return json!({"call_id": id_of(request).unwrap_or(&json!("unknown")), "result": only["result"]})
            .to_string();
    }
    let complaint =
        [&only["error"]["message"], &only["result"]["content"][0]["text"], &whole["content"][0]["text"]];
    failed(request, complaint.into_iter().find_map(Value::as_str).unwrap_or("outcome unknown"))
}

/// The arguments for `fleet_call`. `names` maps the registry's function names to robots and tools.
fn call_in(request: &Value, names: &Value) -> Result<Value, String> {
    let name = request["name"].as_str().unwrap_or_default();
    let split = |mark: &str| name.strip_prefix("mcp")?.strip_prefix(mark)?.split_once(mark);
    let listed = names[name]["robot"].as_str().zip(names[name]["tool"].as_str());
    let (robot, tool) = listed
        .or(split(":"))
        .or(split("__"))
        .ok_or("name must be mcp:SERVER:TOOL, or as the registry has it")?;
    let arguments = match &request["arguments"] {
        Value::Null => Some(json!({})),
        Value::String(text) if text.trim().is_empty() => Some(json!({})),
        Value::String(text) => serde_json::from_str(text).ok(),
        given => Some(given.clone()),
    };
    let arguments =
        arguments.filter(Value::is_object).ok_or("arguments must be a JSON object, or the text of one")?;
    Ok(json!({"robot": robot, "tool": tool, "arguments": arguments}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_a_call_means_the_same() {
        let names = json!({"mcp__arm__go_to_1a2b": {"robot": "arm", "tool": "go:to"}});
        for (name, arguments) in
            [("mcp:arm:go:to", json!({"x": 1})), ("mcp__arm__go_to_1a2b", json!(r#"{"x": 1}"#))]
        {
            let call = call_in(&json!({"name": name, "arguments": arguments}), &names);
            assert_eq!(call.unwrap(), json!({"robot": "arm", "tool": "go:to", "arguments": {"x": 1}}));
        }
        for wrong in [json!({"name": "go"}), json!({"name": "mcp:arm:go", "arguments": [1]}), json!([])] {
            assert!(call_in(&wrong, &names).is_err(), "{wrong}");
        }
    }
}
