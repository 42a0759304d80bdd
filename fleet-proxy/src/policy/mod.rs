//! Who may do what with a robot's tools. What changes from call to call (the e-stop, the claim, the rate and
//! approval) is judged in the dispatcher's `admission`. Neither does I/O.

mod class;
pub mod warnings;

use fleet_config::{Conditions, Robot};
use fleet_credentials::Caller;
use fleet_credentials::keys::Role;
use fleet_mcp::Failure;
use fleet_mcp::wire::{Json, Object};
use serde_json::Value;

use crate::wire::Profile;

pub use class::{Class, can_stop};

/// How deep the arguments of a limited tool may nest, and how large they may be.
const MAX_LIMITED_DEPTH: usize = 16;
const MAX_LIMITED_SIZE: usize = 64 << 10;

/// The rules of one robot, as they apply to one caller.
pub struct Gate<'a> {
    pub name: &'a str,
    pub robot: &'a Robot,
    pub profile: &'a Profile,
    pub caller: &'a Caller,
}

impl Gate<'_> {
    /// `tool` is `None` for any method other than `tools/call`.
    pub fn judge(&self, class: Class, tool: Option<&str>) -> Result<(), Failure> {
        if class != Class::Stop && tool.is_some() {
            self.caller.check_time()?;
        }
        let Some(why) = self.refusal(class, tool) else { return Ok(()) };
        let subject = tool.map_or_else(
            || "this method".to_owned(),
            |tool| format!("the tool {:?}", format!("{tool:.200}")),
        );
        Err(Failure::denied(format!("{subject} {why}")))
    }

    /// Whether `tools/list` shows the tool to this caller. A viewer sees the tools that can stop the robot,
    /// unless `allowed_tools` or the key's patterns leave them out.
    pub fn shows(&self, tool: &str) -> bool {
        let listed = self.profile.tool(tool);
        let class = if can_stop(self.robot, listed, tool) || class::reads(self.robot, listed, tool) {
            Class::ReadOnly
        } else {
            Class::Action
        };
        self.refusal(class, Some(tool)).is_none()
    }

    /// Applies the robot's `argument_limits` and the key's. They never bind a stop.
    pub fn judge_arguments(&self, class: Class, tool: &str, arguments: &Json) -> Result<(), Failure> {
        let mut limits = self.limits(tool).filter(|_| class != Class::Stop).peekable();
        if limits.peek().is_none() {
            return Ok(());
        }
        let broken = |why| Failure::denied(format!("{tool} is limited here: {why}"));
        let tree = read_unambiguous(arguments, MAX_LIMITED_DEPTH).map_err(|why| broken(why.to_owned()))?;
        limits.try_for_each(|limits| limits.check(&tree).map_err(broken))
    }

    /// Writes those limits into a tool's definition.
    pub fn narrow(&self, tool: &str, definition: &mut Object) {
        if self.limits(tool).next().is_some() {
            let mut schema = definition.get("inputSchema").map(Json::tree).unwrap_or_default();
            self.limits(tool).for_each(|limits| limits.narrow(&mut schema));
            definition.set("inputSchema", Json::of(&schema));
        }
    }

    pub fn limits(&self, tool: &str) -> impl Iterator<Item = &Conditions> {
        let of_key = self.caller.bounds().into_iter().flat_map(|bounds| &bounds.limits);
        let of_key = of_key.filter(|it| it.robot.as_ref().is_none_or(|robot| robot == self.name));
        let all = self.robot.argument_limits.iter().chain(of_key.map(|it| (&it.tool, &it.arguments)));
        let is_meant = move |name: &str| {
            name == tool
                || name == self.profile.without_prefix(tool)
                || self.profile.is_combined_name(self.name, tool, name)
        };
        all.filter(move |(name, _)| is_meant(name)).map(|(_, limits)| limits)
    }

    pub fn shows_all(&self) -> bool {
        self.robot.offers_all()
            && self.robot.argument_limits.is_empty()
            && self.caller.key.is_none()
            && self.profile.tools().iter().all(|tool| tool.role.is_none())
    }

    fn refusal(&self, class: Class, tool: Option<&str>) -> Option<&'static str> {
        let Self { robot, caller, .. } = self;
        let least = tool.and_then(|tool| self.profile.tool(tool)?.role);
        let is_in_key =
            tool.map_or(class == Class::ReadOnly || caller.has_all_tools(), |tool| caller.has_tool(tool));
        if class == Class::Stop {
            None
        } else if tool.is_some_and(|tool| robot.denies_either_name(tool, self.profile.prefix())) {
            Some("is switched off in the catalog's file; tools/list shows what is on")
        } else if tool.is_some_and(|tool| !robot.offers(tool)) {
            Some("is not in this robot's allowed_tools; tools/list shows what is")
        } else if least.is_some_and(|least| least <= caller.role.min(Role::Operator))
            && self.profile.is_fleets_own
        {
            None
        } else if least == Some(Role::Admin) && caller.role < Role::Admin {
            Some("is for admins; ask a person to use the fleet command line")
        } else if class == Class::Action && caller.role_on(self.name) < Role::Operator {
            Some("can act, and a viewer may only read and stop; ask an admin for an operator's key")
        } else if !is_in_key {
            Some("is not among the tools of your key; tools/list shows which are")
        } else {
            None
        }
    }
}

/// Parses arguments only if every JSON reader would find the same values in them.
fn read_unambiguous(arguments: &Json, depth: usize) -> Result<Value, &'static str> {
    if depth == 0 || arguments.as_bytes().len() > MAX_LIMITED_SIZE {
        return Err("its arguments are over 64 KiB, or nest over 16 deep");
    }
    // Not `tree`, which mends odd values: a limit must judge what the robot gets.
    let Some(object) = arguments.object() else { return Ok(arguments.read().unwrap_or_default()) };
    if object.len() > 256 || object.repeated_key().is_some() {
        return Err("its arguments repeat a key, or have over 256");
    }
    let read = |(key, value): (&[u8], &Json)| {
        Ok((String::from_utf8_lossy(key).into_owned(), read_unambiguous(value, depth - 1)?))
    };
    object.iter().map(read).collect()
}

#[cfg(test)]
mod tests {
    use fleet_config::StopTool;
    use fleet_mcp::Revision;

    use fleet_credentials::keys::Key;

    use super::*;
    use crate::wire::List;
    use fleet_mcp::wire::Request;

    #[test]
    fn a_stop_passes_every_rule_and_other_calls_need_their_rights() {
        let mut profile = Profile::new(Revision::NEWEST, &Object::default(), "arm");
        let tools = r#"[{"name":"move","_meta":{"fleet/stop":{"to":"stop"}}}, {"name":"look","annotations":{"readOnlyHint":true}},
                        {"name":"wipe","_meta":{"fleet/role":"admin"}}]"#;
        profile.set_list(List::Tools, Json::literal(tools));
        let robot = Robot {
            allowed_tools: Some(["look", "grip", "weigh", "wipe"].map(String::from).into()),
            read_only_tools: vec!["weigh".into()],
            stop_tool: Some(StopTool { name: "halt".into(), arguments: Default::default() }),
            ..Robot::default()
        };
        let [viewer, operator, admin] =
            [Role::Viewer, Role::Operator, Role::Admin].map(|role| Caller::builtin("me", role));
        let narrow = Caller::holding(Key {
            tools: Some(vec!["l?o*".into()]),
            ..Key::new("bo".to_owned().try_into().unwrap(), Role::Operator, "bo")
        });
        for (caller, tool, arguments, expected) in [
            (&viewer, "move", r#"{"to":"stop"}"#, Some(Class::Stop)),
            (&viewer, "look", "{}", Some(Class::ReadOnly)),
            (&viewer, "grip", "{}", None),
            (&narrow, "halt", "{}", Some(Class::Stop)),
            (&narrow, "look", "{}", Some(Class::ReadOnly)),
            (&narrow, "weigh", "{}", None),
            (&operator, "move", r#"{"to":"left"}"#, None),
            (&operator, "halt", "null", Some(Class::Stop)),
            (&operator, "look", "{}", Some(Class::ReadOnly)),
            (&operator, "weigh", "{}", Some(Class::ReadOnly)),
            (&operator, "grip", "{}", Some(Class::Action)),
            (&operator, "wipe", "{}", None),
            (&admin, "wipe", "{}", Some(Class::Action)),
        ] {
            let gate = Gate { name: "arm", robot: &robot, profile: &profile, caller };
            let mut request = Request::new(
                None,
                "tools/call",
                Object::default().with("arguments", Json::literal(arguments)),
            );
            let class = Class::of_call(&robot, Some(&profile), tool, &mut request);
            assert_eq!(gate.judge(class, Some(tool)).ok().map(|()| class), expected, "{tool} {arguments}");
        }
    }
}
