//! The keys of a robot that name its tools: the lists, `stop_tool` and `rest_check`.

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::conditions::Conditions;
use crate::deserializer::parse_flag;
use crate::file::Check;
use crate::forms::Names;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StopTool {
    #[serde(deserialize_with = "tool_name")]
    pub name: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RestCheck {
    /// A tool that only reads.
    #[serde(deserialize_with = "tool_name")]
    pub name: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
    /// What its result holds at rest: a value, or {minimum, maximum, enum}, for each key. Nested keys are dotted.
    #[serde(default)]
    pub expect: Conditions,
    /// Text that its result contains at rest, for a result that is not JSON.
    pub contains: Option<String>,
}

impl RestCheck {
    /// Checks that a result of the tool shows the robot at rest. The error says why it does not.
    pub fn judge(&self, result: &Value) -> Result<(), String> {
        self.expect.check_result(self.contains.as_deref(), result)
    }
}

impl Check for RestCheck {
    fn check(&self) -> Result<(), String> {
        if self.expect.is_empty() && self.contains.as_ref().is_none_or(String::is_empty) {
            return Err("any answer would pass this; add expect: {moving: false}, or contains: TEXT".into());
        }
        Ok(())
    }
}

/// Deserializes `allowed_tools`. A key with no value is refused, as it could mean all tools or none.
pub fn allowed_tools<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    let ambiguous =
        || D::Error::custom("this could mean all or none; write [] for none, or remove the key for all");
    tool_names(deserializer)?.0.map(Some).ok_or_else(ambiguous)
}

/// Deserializes tool names, and refuses wildcards and booleans, which would silently match no tool.
pub(crate) fn exact_tool_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let names = tool_names(deserializer)?.0.unwrap_or_default();
    match names.iter().find(|name| name.contains('*') || parse_flag(name).is_some()) {
        Some(word) => {
            Err(D::Error::custom(format!("{word:?} names no tool; list each, like [tello_takeoff]")))
        }
        None => Ok(names),
    }
}

pub(crate) fn tool_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Names, D::Error> {
    let names = Names::deserialize(deserializer)?;
    names.0.iter().flatten().try_for_each(|name| check_tool_name(name)).map_err(D::Error::custom)?;
    Ok(names)
}

fn tool_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    check_tool_name(&name).map(|()| name).map_err(D::Error::custom)
}

/// Refuses a tool name with typographic or invisible characters, as pasted from a document or web page.
pub(crate) fn check_tool_name(name: &str) -> Result<(), String> {
    let describe = |c: char| match c {
        '"'
        | '\''
        | '`'
        | '´'
        | '«'
        | '»'
        | '‘'..='‟'
        | '′'
        | '″'
        | '‹'
        | '›'
        | '「'..='』'
        | '＂'
        | '＇' => Some("a quote that YAML takes for part of the name; remove the quotes"),
        '，' | '、' | '；' => Some("a comma that YAML does not know; type a plain one"),
        '‐'..='―' | '−' => Some("a typographic dash; type a plain one"),
        '\u{a0}' | '\u{ad}' | '\u{2000}'..='\u{200f}' | '\u{202f}' | '\u{2060}' | '\u{3000}' | '\u{feff}' => {
            Some("an invisible character; type the name again")
        }
        _ => None,
    };
    name.chars().find_map(describe).map_or(Ok(()), |what| Err(format!("the tool name {name:?} has {what}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rest_is_read_from_structured_content_or_else_from_the_text() {
        let check = |keys: Value| {
            let mut check = json!({"name": "status"});
            check.as_object_mut().unwrap().extend(keys.as_object().cloned().unwrap());
            serde_json::from_value::<RestCheck>(check).unwrap()
        };
        let (expect, contains) =
            (check(json!({"expect": {"moving": false}})), check(json!({"contains": "idle"})));
        let at_rest = r#"{"moving": false}"#;
        for (check, text, structured, is_error, holds) in [
            (&expect, "", json!({"moving": false}), false, true),
            (&expect, at_rest, Value::Null, false, true),
            (&expect, at_rest, json!({"result": at_rest}), false, true),
            (&expect, at_rest, json!({"moving": true}), false, false),
            (&expect, at_rest, Value::Null, true, false),
            (&expect, "not moving", Value::Null, false, false),
            (&contains, "motor idle", Value::Null, false, true),
            (&contains, "motor on", Value::Null, false, false),
        ] {
            let result =
                json!({"content": [{"text": text}], "structuredContent": structured, "isError": is_error});
            assert_eq!(check.judge(&result).is_ok(), holds, "{result}");
        }
    }

    #[test]
    fn a_name_with_pasted_punctuation_is_refused() {
        for name in ["“move”", "‘move’", "`move`", "move，jump", "move\u{200b}", "move\u{a0}", "go–to"]
        {
            assert!(check_tool_name(name).is_err(), "{name}");
        }
        assert_eq!(["go-to", "arm.move/1", "移动"].map(check_tool_name), [Ok(()), Ok(()), Ok(())]);
    }
}
