//! `call`: calls a tool through the proxy, like any other client.

mod saved;

use std::path::Path;
use std::time::{Duration, Instant};

use fleet_client::local::{Robot, Status, Target};
use fleet_config::did_you_mean;
use fleet_mcp::{Asked, key};
use serde_json::{Map, Value, json};

use crate::error::Error;
use crate::output::{print, print_json, warn};
use saved::Output;

/// The schema only helps to type the arguments. A busy robot's stop must not wait long for it.
pub const SCHEMA_TIMEOUT: Duration = Duration::from_secs(1);
/// A command takes about this long to start, so two that begin closer together have no order.
const START_UP: Duration = Duration::from_millis(50);

pub async fn call(
    target: &Target,
    name: &str,
    tool: &str,
    words: &[String],
    output: Option<&Path>,
    json: bool,
) -> Result<(), Error> {
    let began = Instant::now();
    // Made first, so that a wrong path is found before the robot moves.
    let output = output.map(Output::prepare).transpose()?;
    let mut robot = Robot::reach(target, Some(name)).await?.remove(0);
    let list = async |robot: &Robot| {
        tokio::time::timeout(SCHEMA_TIMEOUT, robot.tools()).await.ok().and_then(Result::ok)
    };
    let mut listed = if words.is_empty() { None } else { list(&robot).await };
    // An action that has waited here must not pass a stop that came meanwhile.
    robot.asked = (began.elapsed() > START_UP).then(|| Asked { earliest: began, latest: Instant::now() });
    let is_named = |listed: &&Map<String, Value>| listed.get("name").is_some_and(|name| name == tool);
    let schema = listed.iter().flatten().find(is_named).and_then(|tool| tool.get("inputSchema"));
    let arguments = arguments(words, schema.unwrap_or(&Value::Null))?;
    // An unlisted tool is still tried: a stop passes `allowed_tools`, and the name at `/mcp` works too.
    let reply = robot
        .request_with(
            "tools/call",
            json!({"name": tool, "arguments": arguments}),
            crate::output::show_progress,
        )
        .await;
    let delivery = reply.as_ref().ok().and_then(|result| result["_meta"][key::DELIVERY].as_str());
    let has_failed = reply
        .as_ref()
        .map_or_else(|error| error.status == Status::Failed, |result| result["isError"] == true);
    if has_failed && words.is_empty() {
        listed = list(&robot).await;
    }
    let is_combined = |listed: &Map<String, Value>| {
        let (own, rest) = (
            listed.get("name").and_then(Value::as_str),
            tool.strip_prefix(name).filter(|it| it.starts_with('_')),
        );
        own.zip(rest).is_some_and(|(own, rest)| own.ends_with(rest) || own == &rest[1..])
    };
    let definition = listed.iter().flatten().find(|listed| is_named(listed) || is_combined(listed));
    let hint = listed
        .as_ref()
        .filter(|_| has_failed && definition.is_none() && delivery != Some("unknown"))
        .map(|listed| {
            let names: Vec<_> = listed.iter().filter_map(|tool| tool.get("name")?.as_str()).collect();
            let with_prefix = names
                .iter()
                .find(|listed| listed.strip_suffix(tool).is_some_and(|start| start.ends_with('_')));
            let hint = with_prefix
                .map_or_else(|| did_you_mean(tool, &names), |whole| format!("did you mean {whole:?}?"));
            Error::usage(format!("{name} lists no tool named {tool:?}; {hint}"))
        });
    let status = if delivery == Some("unknown") { Status::Unknown } else { Status::Failed };
    // Fleet's refusal says why the tool is not listed, so it is shown; a robot's JSON would
    // only repeat the hint.
    let is_said = hint.is_some() && reply.as_ref().is_ok_and(|result| readable(result).starts_with('{'));
    let result = match reply {
        Ok(result) => result,
        Err(error) => return Err(hint.unwrap_or(error.into())),
    };
    let shown = if let Some(output) = output.filter(|_| !has_failed) {
        output.save(&result).and_then(|saved| {
            if json {
                print_json(&result)
            } else {
                warn(&saved);
                Ok(())
            }
        })
    } else if json {
        print_json(&result)
    } else if is_said {
        Ok(())
    } else {
        print(readable(&result))
    };
    match result["resultType"].as_str() {
        _ if has_failed => Err(hint.unwrap_or(Error::new(status, ""))),
        _ if result["structuredContent"]["all_stopped"] == false && name == "fleet" => {
            Err(Error::failed("not every robot is confirmed at rest; check the devices"))
        }
        _ if tool == "fleet_call" && !every_call_succeeded(&result) => {
            Err(Error::new(status, "not every call succeeded"))
        }
        None | Some("complete") => shown,
        Some(other) => Err(Error::failed(format!(
            "the tool has not finished ({other}); call it from a client that can answer it"
        ))),
    }
}

fn every_call_succeeded(batch: &Value) -> bool {
    batch["structuredContent"]["results"].as_array().into_iter().flatten().all(|call| call["outcome"] == "ok")
}

pub fn readable(result: &Value) -> String {
    let block = |block: &Value| match (
        block["text"].as_str(),
        block["mimeType"].as_str().filter(|_| block["data"].is_string()),
    ) {
        (Some(text), _) => text.to_owned(),
        (None, Some(kind)) => format!("[{kind}; --output FILE saves it]"),
        (None, None) => block.to_string(),
    };
    let blocks = result["content"].as_array().into_iter().flatten().map(block);
    blocks
        .reduce(|all, block| all + "\n" + &block)
        .unwrap_or_else(|| result.get("structuredContent").unwrap_or(result).to_string())
}

/// One JSON object, or `key=value` pairs in which a value is text if the schema says so, or is not JSON.
pub fn arguments(words: &[String], schema: &Value) -> Result<Map<String, Value>, Error> {
    const FORMS: &str = "write key=value pairs, or one JSON object in single quotes";
    if words.first().is_some_and(|word| word.trim_start().starts_with('{')) {
        return serde_json::from_str(&words.join(" "))
            .map_err(|error| Error::usage(format!("the arguments are not JSON ({error}); {FORMS}")));
    }
    let mut arguments = Map::new();
    for word in words {
        let (key, text) = word
            .split_once('=')
            .ok_or_else(|| Error::usage(format!("the argument {word:?} has no =; {FORMS}")))?;
        let parsed = serde_json::from_str(text).ok().filter(|_| !wants_text(&schema["properties"][key]));
        if arguments.insert(key.to_owned(), parsed.unwrap_or_else(|| text.into())).is_some() {
            return Err(Error::usage(format!("the argument {key:?} is given twice; keep one")));
        }
    }
    Ok(arguments)
}

/// Whether a property is a string, or a string or null.
fn wants_text(property: &Value) -> bool {
    let variants = property["anyOf"].as_array().into_iter().flatten().chain([property]);
    let types = variants.flat_map(|variant| {
        variant["type"].as_array().map_or(std::slice::from_ref(&variant["type"]), Vec::as_slice)
    });
    let mut types = types.filter_map(Value::as_str).filter(|name| *name != "null").peekable();
    types.peek().is_some() && types.all(|name| name == "string")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_are_typed_by_the_schema() {
        let text_or_null = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
        let schema = json!({"properties": {"label": {"type": "string"}, "note": text_or_null, "cm": {"type": "integer"}}});
        let words = ["label=50", "note=true", "cm=50", "to=a=b", "path=[1,2]"].map(String::from);
        let expected = json!({"label": "50", "note": "true", "cm": 50, "to": "a=b", "path": [1, 2]});
        assert_eq!(Value::Object(arguments(&words, &schema).unwrap()), expected);
    }
}
