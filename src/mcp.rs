//! The commands that speak MCP. `tools` and `call` go through the proxy, like any other client.

use std::collections::BTreeMap;
use std::time::Duration;

use fleet_client::Endpoint;
use fleet_config::{REMOTE_HEADERS_VARIABLE, did_you_mean};
use fleet_control::command::{Command, Reply};
use fleet_mcp::{Revision, key};
use futures_util::future::join_all;
use serde_json::{Map, Value, json};

use crate::error::{Error, Status};
use crate::manage::fetch_status;
use crate::output::{print, print_json, print_table, warn};
use crate::target::{Target, unexpected};

const MAX_PAGES: usize = 100;
/// The schema only helps to type the arguments. A busy robot's stop must not wait long for it.
const SCHEMA_PATIENCE: Duration = Duration::from_secs(1);

pub async fn connect(target: Target, robot: &str, is_supervised: bool) -> Result<(), Error> {
    let endpoint = if robot.contains("://") {
        let headers = std::env::var(REMOTE_HEADERS_VARIABLE).unwrap_or_else(|_| "{}".to_owned());
        let headers: BTreeMap<String, String> = serde_json::from_str(&headers).map_err(|_| {
            Error::usage(format!(
                "{REMOTE_HEADERS_VARIABLE} must be a JSON object, like {{\"X-Key\": \"secret\"}}"
            ))
        })?;
        Endpoint::new(robot, headers).map_err(Error::usage)?
    } else {
        // A model is at the other end, so it gets no admin token.
        Robot::reach(&target.or_only_running()?, Some(robot), Role::Operator).await?.remove(0).endpoint
    };
    fleet_client::forward_stdio(&endpoint, is_supervised).await.map_err(Error::failed)
}

pub async fn tools(target: &Target, name: Option<String>, json: bool) -> Result<(), Error> {
    let robots = Robot::reach(target, name.as_deref(), Role::Admin).await?;
    let (mut tools, mut failures) = (Vec::new(), Vec::new());
    for (robot, listed) in robots.iter().zip(join_all(robots.iter().map(Robot::tools)).await) {
        match listed {
            Ok(listed) => tools.extend(listed.into_iter().map(|mut tool| {
                tool.insert("robot".to_owned(), json!(robot.name));
                Value::Object(tool)
            })),
            Err(error) => failures.push(format!("{}: {}", robot.name, error.message)),
        }
    }
    let row = |tool: &Value| {
        let text =
            |key: &str| tool[key].as_str().and_then(|text| text.trim().lines().next()).unwrap_or_default();
        let arguments: Vec<_> =
            tool["inputSchema"]["properties"].as_object().into_iter().flat_map(Map::keys).cloned().collect();
        let summary = text("description").split_inclusive(". ").next().unwrap_or_default();
        [text("robot").to_owned(), text("name").to_owned(), arguments.join(" "), summary.to_owned()]
    };
    match json {
        true => print_json(&json!({"tools": tools}))?,
        false if tools.is_empty() && !failures.is_empty() => {}
        false => print_table(["ROBOT", "TOOL", "ARGUMENTS", "DESCRIPTION"], tools.iter().map(row))?,
    }
    if failures.is_empty() { Ok(()) } else { Err(Error::failed(failures.join("\n"))) }
}

pub async fn call(
    target: &Target,
    name: &str,
    tool: &str,
    words: &[String],
    json: bool,
) -> Result<(), Error> {
    let robot = Robot::reach(target, Some(name), Role::Admin).await?.remove(0);
    let listed = tokio::time::timeout(SCHEMA_PATIENCE, robot.tools()).await.ok().and_then(Result::ok);
    let definition =
        listed.iter().flatten().find(|listed| listed.get("name").is_some_and(|name| name == tool));
    let schema = definition.and_then(|tool| tool.get("inputSchema")).unwrap_or(&Value::Null);
    // One that is not listed is still tried: a stop passes `allowed_tools`.
    let reply =
        robot.request("tools/call", json!({"name": tool, "arguments": arguments(words, schema)?})).await;

    let delivery = reply.as_ref().ok().and_then(|result| result["_meta"][key::DELIVERY].as_str());
    let has_failed = reply
        .as_ref()
        .map_or_else(|error| error.status == Status::Failed, |result| result["isError"] == true);
    let hint = listed
        .as_ref()
        .filter(|_| has_failed && definition.is_none() && delivery != Some("unknown"))
        .map(|listed| {
            let names: Vec<_> = listed.iter().filter_map(|tool| tool.get("name")?.as_str()).collect();
            Error::usage(format!("{name} lists no tool named {tool:?}; {}", did_you_mean(tool, &names)))
        });
    let status = if delivery == Some("unknown") { Status::Unknown } else { Status::Failed };
    let result = match reply {
        Ok(result) => result,
        Err(error) => return Err(hint.unwrap_or(error)),
    };
    let shown = if json { print_json(&result) } else { print(readable(&result)) };
    match result["resultType"].as_str() {
        _ if has_failed => Err(hint.unwrap_or(Error::new(status, ""))),
        None | Some("complete") => shown,
        Some(other) => Err(Error::failed(format!(
            "the tool has not finished ({other}); call it from a client that can answer it"
        ))),
    }
}

/// The result of one of the fleet's own tools, as an operator gets it.
#[cfg(feature = "chain")]
pub async fn ask_the_fleet(target: &Target, tool: &str) -> Result<Value, Error> {
    let fleet = Robot::reach(target, Some("fleet"), Role::Operator).await?.remove(0);
    Ok(fleet.request("tools/call", json!({"name": tool, "arguments": {}})).await?["structuredContent"].take())
}

fn readable(result: &Value) -> String {
    let block = |block: &Value| match (
        block["text"].as_str(),
        block["mimeType"].as_str().filter(|_| block["data"].is_string()),
    ) {
        (Some(text), _) => text.to_owned(),
        (None, Some(kind)) => format!("[{kind}; --json shows the data]"),
        (None, None) => block.to_string(),
    };
    let blocks = result["content"].as_array().into_iter().flatten().map(block);
    blocks
        .reduce(|all, block| all + "\n" + &block)
        .unwrap_or_else(|| result.get("structuredContent").unwrap_or(result).to_string())
}

/// One JSON object, or `key=value` pairs in which a value is text if the schema says so, or is not JSON.
fn arguments(words: &[String], schema: &Value) -> Result<Map<String, Value>, Error> {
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

#[derive(PartialEq)]
enum Role {
    Operator,
    Admin,
}

struct Robot {
    name: String,
    endpoint: Endpoint,
}

impl Robot {
    /// The named robot, or else all.
    async fn reach(target: &Target, name: Option<&str>, role: Role) -> Result<Vec<Self>, Error> {
        let mut names: Vec<_> =
            fetch_status(target).await?.robots.iter().map(|robot| robot.name.to_string()).collect();
        match name {
            Some(name) if name == "fleet" || names.iter().any(|known| known == name) => {
                names = vec![name.to_owned()]
            }
            Some(name) => {
                return Err(Error::usage(format!(
                    "this fleet has no robot named {name:?}; {}",
                    did_you_mean(name, &names)
                )));
            }
            None => {}
        }
        let (url, token) = match target.ask(Command::Access).await? {
            Reply::Access { url, admin_token, .. } if role == Role::Admin => (url, Some(admin_token)),
            Reply::Access { url, operator_token, .. } => (url, operator_token),
            other => return Err(unexpected(&other)),
        };
        let robot = |name| {
            let endpoint = Endpoint::new(
                &format!("{url}/{name}/mcp"),
                token.iter().map(|token| ("authorization".to_owned(), format!("Bearer {token}"))),
            );
            Ok(Self { name, endpoint: endpoint.map_err(Error::failed)? })
        };
        names.into_iter().map(robot).collect()
    }

    async fn tools(&self) -> Result<Vec<Map<String, Value>>, Error> {
        let (mut tools, mut params) = (Vec::new(), json!({}));
        for _ in 0..MAX_PAGES {
            let page = self.request("tools/list", params).await?;
            tools
                .extend(page["tools"].as_array().into_iter().flatten().filter_map(Value::as_object).cloned());
            match page["nextCursor"].as_str() {
                None | Some("") => return Ok(tools),
                Some(cursor) => params = json!({"cursor": cursor}),
            }
        }
        Err(Error::failed(format!("its list of tools has over {MAX_PAGES} pages")))
    }

    /// In the new era, where Ctrl-C cancels the call by closing its connection.
    async fn request(&self, method: &str, mut params: Value) -> Result<Value, Error> {
        params["_meta"] = json!({key::PROTOCOL_VERSION: Revision::NEWEST.as_str(), key::CLIENT_CAPABILITIES: {}, key::PROGRESS_TOKEN: 1});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let sent =
            self.endpoint.send(&request, request.to_string(), |message, _| show_progress(&message["params"]));
        let (mut reply, _) = sent.await.map_err(|trouble| trouble.failure)?.unwrap_or_default();
        match reply.get("error") {
            Some(error) => {
                let status =
                    if error["data"][key::DELIVERY] == "unknown" { Status::Unknown } else { Status::Failed };
                Err(Error::new(
                    status,
                    error["message"].as_str().unwrap_or("the robot answered with an error"),
                ))
            }
            None => Ok(reply["result"].take()),
        }
    }
}

fn show_progress(params: &Value) {
    if let Some(done) = params["progress"].as_f64() {
        let total = params["total"].as_f64().map(|total| format!("/{total}")).unwrap_or_default();
        warn(format!("progress {done}{total} {}", params["message"].as_str().unwrap_or_default()).trim_end());
    }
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
