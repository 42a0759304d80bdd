//! Decides from a driver's description whether it may be moved, and by which calls.

use std::fmt;
use std::time::Duration;

use fleet_mcp::declaration::Declaration;
use fleet_mcp::key;
use serde_json::{Value, json};

#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub name: String,
    pub arguments: Value,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.arguments)
    }
}

#[derive(Debug)]
pub struct Plan {
    pub(crate) command: Vec<String>,
    /// Whether a real device will move.
    pub(crate) is_real: bool,
    /// What each trial needs first, such as a takeoff.
    pub(crate) preparations: Vec<Call>,
    /// `None` for a server that moves nothing.
    pub action: Option<Call>,
    pub(crate) stop: Option<Call>,
    pub(crate) rest_timeout: Duration,
    /// The first kit takes no lock on a simulated device.
    pub(crate) is_first_kit: bool,
}

impl Plan {
    /// The last of `actions` is the motion to test with, and the others come before it.
    pub async fn new(command: Vec<String>, allows_real: bool, actions: Vec<Call>) -> Result<Self, String> {
        let description = crate::description::describe(&command).await?;
        Self::from_description(command, &description, allows_real, actions)
    }

    fn from_description(
        command: Vec<String>,
        description: &Value,
        allows_real: bool,
        mut actions: Vec<Call>,
    ) -> Result<Self, String> {
        let declaration = Declaration(&description["metadata"]);
        let tools = description["tools"].as_array().map_or(&[][..], Vec::as_slice);
        let is_real = declaration.moves() && declaration.0["simulated"] != true;
        if is_real && !allows_real {
            return Err(
                "this robot is not simulated, and verifying moves it. Add the driver's --simulate after \
                        the command; or, with the robot clear to move, add --real before the --"
                    .to_owned(),
            );
        }
        if !declaration.moves() {
            actions.clear();
        } else if actions.is_empty() {
            actions.push(default_action(description, tools, is_real)?);
        }
        let names = || tools.iter().filter(|tool| is_action(tool)).filter_map(|tool| tool["name"].as_str());
        if let Some(call) = actions.iter().find(|call| names().all(|name| name != call.name)) {
            let names = names().collect::<Vec<_>>().join(", ");
            return Err(format!("{:?} is not one of this robot's actions, which are: {names}", call.name));
        }
        let stop = tools.iter().find_map(|tool| call(&tool["name"], &tool["_meta"][key::STOP]));
        Ok(Self {
            command,
            is_real,
            action: actions.pop(),
            preparations: actions,
            stop,
            rest_timeout: declaration.rest_timeout(),
            is_first_kit: declaration.has_first_kit_form(),
        })
    }
}

fn call(name: &Value, arguments: &Value) -> Option<Call> {
    Some(Call { name: name.as_str()?.to_owned(), arguments: arguments.as_object()?.clone().into() })
}

fn is_action(tool: &Value) -> bool {
    tool["annotations"]["readOnlyHint"] != true && tool["_meta"][key::STOP] != json!({})
}

/// The driver's example, or else its first action. Arguments are made up only for a simulator.
fn default_action(description: &Value, tools: &[Value], is_real: bool) -> Result<Call, String> {
    let first = || {
        let tool = tools.iter().find(|tool| is_action(tool))?;
        call(&tool["name"], &sample(&tool["inputSchema"]).filter(|it| !is_real || *it == json!({}))?)
    };
    call(&description["example"]["name"], &description["example"]["arguments"])
        .or_else(first)
        .ok_or_else(|| "name the motion to use, as in --action TOOL '{\"speed\": 1}'".to_owned())
}

/// A value that the schema allows. A number is halfway between its greatest value and its least, or 0.
fn sample(schema: &Value) -> Option<Value> {
    match schema["type"].as_str() {
        _ if schema["enum"].is_array() => schema["enum"].get(0).cloned(),
        Some("object") => {
            let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            required.map(|name| Some((name, sample(&schema["properties"][name])?))).collect()
        }
        Some(kind @ ("integer" | "number")) => {
            let most = schema["maximum"].as_f64()?;
            let middle = most.midpoint(schema["minimum"].as_f64().unwrap_or(0.0).max(0.0).min(most));
            Some(if kind == "integer" { (middle.ceil() as i64).into() } else { middle.into() })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(is_simulated: bool, allows_real: bool, actions: &[&str]) -> Result<Plan, String> {
        let properties =
            json!({"speed": {"type": "integer", "minimum": -3, "maximum": 3}, "way": {"enum": ["in"]}});
        let tools = json!([
            {"name": "look", "annotations": {"readOnlyHint": true}},
            {"name": "halt", "_meta": {"fleet/stop": {}}},
            {"name": "wind", "inputSchema": {"type": "object", "properties": properties, "required": ["speed", "way"]}},
        ]);
        let description = json!({"metadata": {"simulated": is_simulated}, "tools": tools});
        let actions = actions.iter().map(|name| Call { name: (*name).to_owned(), arguments: json!({}) });
        Plan::from_description(Vec::new(), &description, allows_real, actions.collect())
    }

    #[test]
    fn arguments_are_made_up_only_for_a_simulator() {
        let simulated = plan(true, false, &[]).unwrap();
        assert_eq!(simulated.action.unwrap().to_string(), r#"wind {"speed":2,"way":"in"}"#);
        assert_eq!(simulated.stop.unwrap().name, "halt");
        assert!(plan(false, true, &[]).unwrap_err().contains("--action"));
    }

    #[test]
    fn a_real_robot_is_moved_only_if_that_is_allowed() {
        assert!(plan(false, false, &["wind"]).unwrap_err().contains("--real"));
        assert!(plan(false, true, &["wind"]).unwrap().is_real);
        assert!(!plan(true, true, &["wind"]).unwrap().is_real);
    }

    #[test]
    fn the_motion_must_be_an_action() {
        for name in ["look", "halt", "fly"] {
            assert!(plan(true, false, &[name]).unwrap_err().ends_with("which are: wind"));
        }
    }
}
