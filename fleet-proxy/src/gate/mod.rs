//! Who may do what. `door` finds out who is calling; this module judges the call. Neither does I/O.

mod door;

use fleet_config::Robot;
use serde_json::{Map, Value};

pub use door::{Door, Turned};

use crate::profile::Profile;
use crate::wire::{Json, Object};
use fleet_mcp::Failure;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Role {
    Operator,
    Admin,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Caller {
    pub name: &'static str,
    pub role: Role,
}

impl Caller {
    /// On loopback, in a fleet that has no credential.
    pub const ANONYMOUS: Self = Self { name: "anonymous", role: Role::Operator };
    /// Holds `MCP_BEARER_TOKEN`.
    pub const BEARER: Self = Self { name: "bearer", role: Role::Operator };
    /// Got a token over the control socket.
    pub const COMMAND_LINE: Self = Self { name: "cli", role: Role::Admin };
    /// Fleet itself, calling a `stop_tool`.
    pub const FLEET: Self = Self { name: "fleet", role: Role::Admin };
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Class {
    ReadOnly,
    Stop,
    Action,
}

/// The rules of one robot, as they apply to one caller.
pub struct Gate<'a> {
    pub robot: &'a Robot,
    pub profile: &'a Profile,
    pub caller: Caller,
}

impl Gate<'_> {
    pub fn judge(&self, tool: &str, arguments: Option<&Json>) -> Result<Class, Failure> {
        match self.classify(tool, arguments) {
            Class::Stop => Ok(Class::Stop),
            class => self
                .refusal(tool)
                .map_or(Ok(class), |why| Err(Failure::not_sent(format!("the tool {tool:?} {why}")))),
        }
    }

    pub fn shows(&self, tool: &str) -> bool {
        self.refusal(tool).is_none()
    }

    pub fn shows_all(&self) -> bool {
        self.robot.allowed_tools.is_none() && self.profile.tools().iter().all(|tool| !tool.is_for_admins)
    }

    fn refusal(&self, tool: &str) -> Option<&'static str> {
        if self.robot.allowed_tools.as_ref().is_some_and(|allowed| !allowed.iter().any(|name| name == tool)) {
            Some("is not in this robot's allowed_tools; tools/list shows what is")
        } else if self.caller.role < Role::Admin
            && self.profile.tool(tool).is_some_and(|tool| tool.is_for_admins)
        {
            Some("is for admins; ask a person to use the fleet command line")
        } else {
            None
        }
    }

    fn classify(&self, name: &str, arguments: Option<&Json>) -> Class {
        let tool = self.profile.tool(name);
        let configured =
            self.robot.stop_tool.as_ref().filter(|stop| stop.name == name).map(|stop| &stop.arguments);
        let declared = tool.and_then(|tool| tool.stop_arguments.as_ref());
        let given = || {
            arguments.filter(|arguments| !arguments.is_null()).map_or(Some(Object::default()), Json::object)
        };
        // A stop passes every rule. Only a robot that declares its stop can vouch for further arguments.
        let is_configured = configured.is_some_and(|stop| {
            given().is_some_and(|given| given.len() == stop.len() && includes(&given, stop))
        });
        if is_configured || declared.is_some_and(|stop| given().is_some_and(|given| includes(&given, stop))) {
            Class::Stop
        } else if tool.is_some_and(|tool| tool.is_read_only)
            || self.robot.read_only_tools.iter().any(|read| read == name)
        {
            Class::ReadOnly
        } else {
            Class::Action
        }
    }
}

fn includes(given: &Object, stop: &Map<String, Value>) -> bool {
    const MAX_ARGUMENTS: usize = 32;
    let has = |(key, value): (&String, &Value)| given.get(key).is_some_and(|it| it.tree() == *value);
    given.len() <= MAX_ARGUMENTS && given.repeated_key().is_none() && stop.iter().all(has)
}

#[cfg(test)]
mod tests {
    use fleet_config::StopTool;
    use fleet_mcp::Revision;

    use super::*;
    use crate::profile::List;

    #[test]
    fn stops_pass_and_nothing_passes_as_a_stop() {
        let mut profile = Profile::new(Revision::NEWEST, &Object::default(), "arm");
        let tools = r#"[{"name":"move","_meta":{"fleet/stop":{"to":"stop"}}}, {"name":"look","annotations":{"readOnlyHint":true}},
                        {"name":"wipe","_meta":{"fleet/role":"admin"}}]"#;
        profile.set_list(List::Tools, Json::literal(tools));
        let robot = Robot {
            allowed_tools: Some(["look", "grip", "weigh", "wipe"].map(String::from).into()),
            read_only_tools: vec!["weigh".into()],
            stop_tool: Some(StopTool { name: "halt".into(), arguments: Map::new() }),
            ..Robot::default()
        };
        for (caller, tool, arguments, expected) in [
            (Caller::BEARER, "move", r#"{"to":"st\u006fp"}"#, Some(Class::Stop)),
            (Caller::BEARER, "move", r#"{"to":"left"}"#, None),
            (Caller::BEARER, "move", r#"{"to":"stop","to":"left"}"#, None),
            (Caller::BEARER, "move", r#"{"to":"stop","wait":true}"#, Some(Class::Stop)),
            (Caller::BEARER, "halt", r#"{"then":"left"}"#, None),
            (Caller::BEARER, "halt", "null", Some(Class::Stop)),
            (Caller::BEARER, "look", "{}", Some(Class::ReadOnly)),
            (Caller::BEARER, "weigh", "{}", Some(Class::ReadOnly)),
            (Caller::BEARER, "grip", "{}", Some(Class::Action)),
            (Caller::ANONYMOUS, "wipe", "{}", None),
            (Caller::COMMAND_LINE, "wipe", "{}", Some(Class::Action)),
        ] {
            let gate = Gate { robot: &robot, profile: &profile, caller };
            assert_eq!(
                gate.judge(tool, Some(&Json::literal(arguments))).ok(),
                expected,
                "{tool} {arguments}"
            );
        }
    }
}
