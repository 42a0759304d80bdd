//! Whether a call is a read, a stop or an action.

use fleet_config::{Robot, is_same_value};
use fleet_mcp::wire::{Json, Object, Request};
use fleet_mcp::{is_known_to_read, key};
use serde_json::{Map, Value};

use crate::wire::{Profile, Tool};

/// Past this, a stop goes without its further arguments, which a robot might take long to read.
const MAX_STOP_ARGUMENTS: usize = 4 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Class {
    ReadOnly,
    Stop,
    Action,
}

impl Class {
    pub fn as_str(self) -> &'static str {
        ["read", "stop", "action"][self as usize]
    }

    /// The class of a request by its method alone, for when its tool is not known.
    pub fn of_method(method: &str) -> Self {
        if is_known_to_read(method) { Self::ReadOnly } else { Self::Action }
    }

    /// Classifies a tool call, and strips from a stop the arguments that its tool lacks. With no profile,
    /// only `stop_tool` is known.
    pub fn of_call(robot: &Robot, profile: Option<&Profile>, name: &str, request: &mut Request) -> Self {
        let tool = profile.and_then(|profile| profile.tool(name));
        if let Some(arguments) = stop_arguments(robot, tool, name, request.params.get("arguments")) {
            request.params.set("arguments", arguments);
            trim(request);
            Self::Stop
        } else if reads(robot, tool, name) {
            Self::ReadOnly
        } else {
            Self::Action
        }
    }
}

/// Whether some call of the tool is a stop.
pub fn can_stop(robot: &Robot, tool: Option<&Tool>, name: &str) -> bool {
    tool.is_some_and(|tool| tool.stop_arguments.is_some())
        || robot.stop_tool.as_ref().is_some_and(|stop| stop.name == name)
}

pub(super) fn reads(robot: &Robot, tool: Option<&Tool>, name: &str) -> bool {
    tool.is_some_and(|tool| tool.is_read_only) || robot.read_only_tools.iter().any(|read| read == name)
}

/// Strips a stop of what could make a robot refuse it or, if it is oversized, be slow to read it. Other callers'
/// stops may be merged with it, and would share its fate.
fn trim(stop: &mut Request) {
    const MAX_META_VALUE: usize = 256;
    stop.extra = Object::default();
    stop.params.retain(|key, value| match key {
        b"requestState" => value.as_bytes().starts_with(b"\""),
        b"inputResponses" | b"task" => value.as_bytes().starts_with(b"{"),
        _ => key == b"name" || key == b"arguments",
    });
    if stop.size() > 2 * MAX_STOP_ARGUMENTS {
        stop.params.retain(|key, _| key == b"name" || key == b"arguments");
        stop.meta.retain(|key, value| key.len() + value.as_bytes().len() <= MAX_META_VALUE);
        if stop.meta.get(key::PROTOCOL_VERSION).is_some() && stop.meta.get(key::CLIENT_CAPABILITIES).is_none()
        {
            stop.meta.set(key::CLIENT_CAPABILITIES, Json::literal("{}"));
        }
    }
}

/// The arguments to send, if the call is a stop.
fn stop_arguments(robot: &Robot, tool: Option<&Tool>, name: &str, given: Option<&Json>) -> Option<Json> {
    let with = |stop: &Map<String, Value>, may_have_more: bool| {
        let mut given =
            given.filter(|given| !given.is_null()).map_or(Some(Object::default()), Json::object)?;
        let known = || stop.keys().chain(tool.iter().flat_map(|tool| &tool.parameters));
        given.retain(|key, _| known().any(|known| known.as_bytes() == key));
        let has = |(key, value): (&String, &Value)| {
            given.get(key).is_some_and(|it| is_same_value(&it.tree(), value))
        };
        let is_short = given.len() <= if may_have_more { known().count() } else { stop.len() };
        if !is_short || given.repeated_key().is_some() || !stop.iter().all(has) {
            return None;
        } else if given.size() > MAX_STOP_ARGUMENTS {
            given = Object::default();
        }
        stop.iter().for_each(|(key, value)| given.set(key.clone(), Json::of(value)));
        Some(given.to_json())
    };
    // A stop passes every rule. Only a robot that declares its stop can vouch for further arguments.
    let configured = robot.stop_tool.as_ref().filter(|stop| stop.name == name);
    configured
        .and_then(|stop| with(&stop.arguments, false))
        .or_else(|| with(tool?.stop_arguments.as_ref()?, true))
}

#[cfg(test)]
mod tests {
    use fleet_config::StopTool;
    use fleet_mcp::Revision;
    use serde_json::json;

    use super::*;
    use crate::wire::List;

    #[test]
    fn a_stop_loses_the_arguments_that_its_tool_lacks_and_nothing_else_passes_as_one() {
        let mut profile = Profile::new(Revision::NEWEST, &Object::default(), "arm");
        let tools = json!([
            {"name": "move", "_meta": {"fleet/stop": {"to": "stop"}}, "inputSchema": {"properties": {"to": {}, "wait": {}}}},
            {"name": "spin", "inputSchema": {"$ref": "#/$defs/it", "$defs": {"it": {"properties": {"rpm": {}, "tilt": {}}}}}},
        ]);
        profile.set_list(List::Tools, Json::of(&tools));
        let stop =
            StopTool { name: "spin".into(), arguments: [("rpm".into(), json!(0))].into_iter().collect() };
        let robot = Robot { stop_tool: Some(stop), ..Robot::default() };
        for (tool, given, sent) in [
            ("move", r#"{"to":"st\u006fp"}"#, Some(r#"{"to":"stop"}"#)),
            ("move", r#"{"to":"stop","wait":true,"reason":"x"}"#, Some(r#"{"to":"stop","wait":true}"#)),
            ("move", r#"{"to":"stop","TO":"left"}"#, Some(r#"{"to":"stop"}"#)),
            ("move", r#"{"to":"stop","to":"left"}"#, None),
            ("move", r#"{"to":"left"}"#, None),
            ("move", "null", None),
            ("spin", r#"{"toolAction":"x","rpm":0.0}"#, Some(r#"{"rpm":0}"#)),
            ("spin", r#"{"rpm":"0"}"#, Some(r#"{"rpm":0}"#)),
            ("spin", r#"{"rpm":0,"tilt":9}"#, None),
            ("spin", r#"{"rpm":1}"#, None),
        ] {
            let mut request =
                Request::new(None, "tools/call", Object::default().with("arguments", Json::literal(given)));
            request.meta.set("padding", Json::of(&vec![1; 9000]));
            let class = Class::of_call(&robot, Some(&profile), tool, &mut request);
            assert_eq!(request.meta.is_empty(), sent.is_some());
            let forwarded = request.params.get("arguments").unwrap().to_string();
            assert_eq!(
                (class == Class::Stop, &*forwarded),
                (sent.is_some(), sent.unwrap_or(given)),
                "{given}"
            );
        }
    }
}
