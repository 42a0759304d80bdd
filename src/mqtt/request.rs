//! One request, from its payload to its result's.

use fleet_mcp::Failure;
use rumqttc::{Publish, QoS};
use serde_json::{Value, json};

use super::ledger::Seen;
use super::{Bridge, MAX_OPEN_CALLS};
use crate::error::Status;
use crate::output::warn;

const MAX_REQUEST: usize = 1 << 20;

fn parse(message: &Publish) -> serde_json::Result<Value> {
    serde_json::from_str(String::from_utf8_lossy(&message.payload).trim_start_matches('\u{feff}'))
}

fn id_of(request: &Value) -> Option<&Value> {
    let is_id = |id: &&Value| id.is_number() || id.as_str().is_some_and(|id| (1..=256).contains(&id.len()));
    [&request["call_id"], &request["message_id"]].into_iter().find(is_id)
}

fn failed(request: &Value, why: impl ToString) -> String {
    json!({"call_id": id_of(request).unwrap_or(&json!("unknown")), "error": why.to_string()}).to_string()
}

impl Bridge {
    pub(super) async fn answer(&self, message: Publish) {
        let payload = match parse(&message) {
            Ok(request) if message.payload.len() > MAX_REQUEST => {
                Some(failed(&request, Failure::not_sent("a request may have 1 MiB")))
            }
            Ok(request) => {
                self.run_once(&request).await.unwrap_or_else(|failure| Some(failed(&request, failure)))
            }
            Err(error) => {
                Some(failed(&Value::Null, Failure::not_sent(format!("the request is not JSON ({error})"))))
            }
        };
        if let Some(payload) = payload {
            let _ = self.broker.publish(self.result_topic(&message), QoS::AtLeastOnce, false, payload).await;
        }
    }

    pub(super) fn refuse_for_load(&self, message: &Publish) {
        let request = parse(message).unwrap_or_default();
        // It may be a second copy of one that is running, so this cannot say "not sent".
        let why = format!(
            "this copy of the request was dropped, since {MAX_OPEN_CALLS} are open; send it again with the same call_id"
        );
        let _ = self.broker.try_publish(
            self.result_topic(message),
            QoS::AtLeastOnce,
            false,
            failed(&request, why),
        );
    }

    fn result_topic(&self, request: &Publish) -> String {
        self.topic(if request.topic == self.topic("tools/call") {
            "tools/result"
        } else {
            "tool.call.result"
        })
    }

    /// `None` for a copy of a request that is still running, whose answer will do for both.
    async fn run_once(&self, request: &Value) -> Result<Option<String>, Failure> {
        let id = id_of(request).ok_or_else(|| {
            Failure::not_sent("call_id is missing; without one, a second delivery would run it twice")
        })?;
        let (key, content) =
            (format!("{} {id}", self.prefix), json!([request["name"], request["arguments"]]).to_string());
        let seen = self.ledger.take(&key, &content);
        match seen.map_err(|error| {
            Failure::not_sent(format!("the request cannot be recorded ({error}); check the disk"))
        })? {
            Seen::New => self.running.borrow_mut().insert(key.clone()),
            Seen::Before(None) if self.running.borrow().contains(&key) => return Ok(None),
            Seen::Before(None) => {
                return Err(Failure::unknown(
                    "this call_id was taken before, and is not run again; its result is not kept",
                ));
            }
            Seen::Before(answer) => return Ok(answer),
            Seen::Different => {
                return Err(Failure::not_sent("another call has had this call_id; give each call its own"));
            }
        };
        let answer = match self.call(request).await {
            Ok(result) => json!({"call_id": id, "result": result}).to_string(),
            Err(why) => failed(request, why),
        };
        if let Err(error) = self.ledger.settle(&key, &answer) {
            warn(&format!("a result cannot be recorded: {error}"));
        }
        self.running.borrow_mut().remove(&key);
        Ok(Some(answer))
    }

    async fn call(&self, request: &Value) -> Result<Value, String> {
        let call = call_in(request, &self.functions.borrow()["names"])
            .map_err(|why| Failure::not_sent(why).to_string())?;
        let fleet = self.way.access().await.and_then(|access| access.robot("fleet"));
        let fleet = fleet.map_err(|error| Failure::not_sent(error.message).to_string())?;
        let sent = fleet.request_with("tools/call", json!({"name": "fleet_call", "arguments": call}), |_| {});
        let mut whole = sent.await.map_err(|error| match error.status {
            Status::Failed if !error.message.starts_with("not sent") => {
                Failure::not_sent(error.message).to_string()
            }
            _ => error.message,
        })?;
        let mut only = whole.pointer_mut("/structuredContent/results/0").map(Value::take).unwrap_or_default();
        let complaint =
            [&only["error"]["message"], &only["result"]["content"][0]["text"], &whole["content"][0]["text"]];
        match only["outcome"].as_str() {
            Some("ok" | "error") if only["result"].is_object() => Ok(only["result"].take()),
            _ => Err(complaint.into_iter().find_map(Value::as_str).unwrap_or("outcome unknown").to_owned()),
        }
    }
}

/// The arguments for `fleet_call`. `names` has the functions whose names had to be mended.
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
