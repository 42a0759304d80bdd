//! A robot's tools, as fleet reads them and passes them on.

use std::cell::OnceCell;
use std::collections::HashSet;

use fleet_credentials::keys::Role;
use fleet_mcp::key;
use fleet_mcp::mirror::Parameter;
use fleet_mcp::tool::{fit_name, mend};
use fleet_mcp::wire::{Json, without_lone_surrogates};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Models take names of up to 64 characters, and clients put up to 12 before them, as in `mcp__fleet__`.
const MAX_COMBINED_NAME: usize = 52;

#[derive(Debug, Clone)]
pub struct Tool {
    pub name: String,
    pub is_read_only: bool,
    /// The least role that the tool declares in `fleet/role`.
    pub role: Option<Role>,
    pub stop_arguments: Option<Map<String, Value>>,
    /// The frame of its goals, if it is a way to navigate.
    pub navigates_in: Option<String>,
    /// The names of the arguments that its schema has.
    pub parameters: Vec<String>,
    pub mirrored: Vec<Parameter>,
    /// Exactly as the robot gave it, unless strict clients would refuse that.
    pub definition: Json,
    /// Made when it is first asked for, as is `function_spec`.
    pub combined_definition: OnceCell<Json>,
    pub function_spec: OnceCell<Json>,
}

/// Reads a list of definitions. Also gives a sentence for each that had to be mended or left out.
pub fn read_all(definitions: Vec<Json>) -> (Vec<Tool>, Vec<String>) {
    let (mut tools, mut faults, mut names) = (Vec::new(), Vec::new(), HashSet::new());
    for (number, mut definition) in (1..).zip(definitions) {
        let (mut tree, damage) = parse(&definition);
        let name = tree.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
        if name.is_empty() {
            faults.push(format!("its tool number {number} is left out: it has no name, or cannot be read"));
            continue;
        }
        let label = format!("its tool {:?}", format!("{name:.64}"));
        if !names.insert(name.clone()) {
            faults.push(format!("{label} is listed twice, and only the first is used"));
            continue;
        }
        if let Some(fault) = damage.or(mend(&mut tree).into_iter().next()) {
            faults.push(format!("{label} is mended: {fault}"));
            definition = Json::of(&tree);
        }
        tools.push(Tool::new(name, &tree.into(), definition));
    }
    (tools, faults)
}

/// Parses as much of a definition as can be parsed, and says if that is not all.
fn parse(definition: &Json) -> (Map<String, Value>, Option<String>) {
    let members = definition.object().unwrap_or_default();
    if let Some(whole) = definition.read::<Map<_, _>>() {
        let damage = (whole.len() < members.len()).then(|| "it repeats a key".to_owned());
        return (whole, damage);
    }
    let read = |(key, value): (&[u8], &Json)| {
        let value = Json::encoded(without_lone_surrogates(&value.to_string()).into());
        Some((String::from_utf8_lossy(key).into_owned(), value.read()?))
    };
    (members.iter().filter_map(read).collect(), Some("a part of it cannot be read".to_owned()))
}

impl Tool {
    fn new(name: String, tree: &Value, definition: Json) -> Self {
        Self {
            name,
            is_read_only: tree["annotations"]["readOnlyHint"] == true,
            role: Role::deserialize(&tree["_meta"][key::ROLE]).ok(),
            stop_arguments: tree["_meta"][key::STOP].as_object().cloned(),
            navigates_in: tree["_meta"][key::NAVIGATE]["frame"].as_str().map(str::to_owned),
            parameters: parameters_in(&tree["inputSchema"], &tree["inputSchema"], 0),
            mirrored: Parameter::all_in(&tree["inputSchema"]),
            definition,
            combined_definition: OnceCell::new(),
            function_spec: OnceCell::new(),
        }
    }
}

/// It always starts with `ROBOT_`, since a robot's name has at most 32 characters.
pub fn combined_name(robot: &str, tool_without_prefix: &str) -> String {
    fit_name(&format!("{robot}_{tool_without_prefix}"), MAX_COMBINED_NAME).into_owned()
}

/// The properties of `schema`, and of the schemas that it combines or refers to.
fn parameters_in(schema: &Value, root: &Value, depth: usize) -> Vec<String> {
    const MAX_DEPTH: usize = 3;
    const MAX_PARTS: usize = 8;
    let referred = fleet_mcp::tool::referred(&schema["$ref"], root);
    let combined = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    let parts = combined.chain(referred).take(if depth < MAX_DEPTH { MAX_PARTS } else { 0 });
    let own = schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned();
    own.chain(parts.flat_map(|part| parameters_in(part, root, depth + 1))).collect()
}
