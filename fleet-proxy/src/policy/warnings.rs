//! Warnings of mismatches between `fleet.yaml` and a robot's tools. A misspelt name leaves a tool unguarded
//! or a robot without a stop, and nobody would know until it mattered.

use fleet_config::{Naming, Robot, did_you_mean};
use fleet_mcp::declaration::Capability;

use crate::wire::{List, Profile};

pub fn about(name: &str, robot: &Robot, profile: &Profile) -> Vec<String> {
    let tools: Vec<_> = profile.tools().iter().map(|tool| &tool.name).collect();
    let is_listed =
        |name: &String| tools.iter().any(|tool| *tool == name || profile.without_prefix(tool) == name);
    let unmatched = robot.named_tools().filter(|(_, tool, naming)| match naming {
        Naming::Own => profile.tool(tool).is_none(),
        Naming::Bare if is_listed(tool) => false,
        Naming::Combined | Naming::Bare => profile.tool_by_either_name(name, tool).is_none(),
    });
    let denied =
        robot.denied_tools.iter().filter(|it| !it.is_for_any_server && !it.names.iter().any(is_listed));
    let denied = denied.filter_map(|denied| Some(("the catalog's file", denied.names.first()?)));
    let unlisted = unmatched.map(|(key, tool, _)| (key, tool)).chain(denied);
    let unlisted = unlisted.filter(|_| profile.list(List::Tools).is_some());
    let describe = |(key, tool): (&str, &String)| {
        format!("{key} names {tool:?}, which {name} does not list; {}", did_you_mean(tool, &tools))
    };
    let mut warnings: Vec<_> = unlisted.map(describe).collect();

    if let [first, others @ ..] = &profile.faults[..] {
        let others = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
        warnings.push(format!(
            "{name} lists what strict clients would refuse; {first}{others}; mend it in the server"
        ));
    }
    let check = robot.rest_check.as_ref().and_then(|check| profile.tool(&check.name));
    if let Some(tool) = check.filter(|tool| tool.definition.tree()["annotations"]["readOnlyHint"] == false) {
        warnings.push(format!(
            "rest_check names {:?}, which {name} says can act; choose a tool that only reads",
            tool.name
        ));
    }
    let has_stop_call = robot.stop_tool.is_some() || profile.declared_stop().is_some();
    if robot.moves.unwrap_or(profile.moves()) && !has_stop_call && !profile.can(Capability::Lifeline) {
        warnings.push(format!(
            "{name} has no stop, so an e-stop can only cancel its calls; give it a stop_tool, or moves: false if it moves nothing"
        ));
    } else if robot.stop_on_cancel && !has_stop_call {
        warnings.push(format!("{name} has stop_on_cancel but no stop to call; give it a stop_tool"));
    }
    warnings
}
