//! Conditions on a tool's result, such as `{moving: false, pose.z_m: {maximum: 0.1}}`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::values::impl_json_schema;

/// Maps a key, dotted if it is nested, to a value that it must equal or to `{minimum, maximum, enum}`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct Conditions(Map<String, Value>);

impl_json_schema!(Conditions, {"type": ["object", "null"]});

impl TryFrom<Map<String, Value>> for Conditions {
    type Error = String;

    fn try_from(conditions: Map<String, Value>) -> Result<Self, String> {
        for (key, bounds) in conditions.iter().filter_map(|(key, it)| Some((key, it.as_object()?))) {
            let is_bound = |(name, bound): (&String, &Value)| match name.as_str() {
                "minimum" | "maximum" => number(bound).is_some(),
                "enum" => bound.is_array(),
                _ => false,
            };
            if bounds.is_empty() || !bounds.iter().all(is_bound) {
                return Err(format!(
                    "give {key:?} a value, or bounds like {{minimum: 0, maximum: 3}} or {{enum: [a, b]}}; \
                     write a nested key with a dot, like pose.x_m"
                ));
            }
        }
        Ok(Self(conditions))
    }
}

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks the result of a tool, whose text must also include `contains`.
    pub fn check_result(&self, contains: Option<&str>, result: &Value) -> Result<(), String> {
        let blocks = result["content"].as_array().into_iter().flatten();
        let text = blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n");
        if result["isError"] == true {
            return Err(format!("it failed: {text:.200}"));
        } else if let Some(wanted) = contains.filter(|wanted| !text.contains(*wanted)) {
            return Err(format!("{wanted:?} is not in its answer: {text:.200}"));
        }
        let structured = result.get("structuredContent").filter(|content| !content.is_null());
        // Python's SDK puts a tool's text into `{"result": TEXT}`, even if that text is JSON.
        let structured =
            structured.filter(|content| content["result"] != text || self.check(content).is_ok());
        self.check(structured.unwrap_or(&serde_json::from_str(&text).unwrap_or_default()))
    }

    /// Checks `subject` against every condition. The error names the first that fails.
    pub fn check(&self, subject: &Value) -> Result<(), String> {
        self.0.iter().try_for_each(|(key, condition)| match look_up(subject, key) {
            Some(value) if meets(value, condition) => Ok(()),
            Some(value) => Err(format!("{key} is {:.100}, not {condition}", value.to_string())),
            None => Err(format!("{key} is missing")),
        })
    }
}

fn look_up<'a>(subject: &'a Value, key: &str) -> Option<&'a Value> {
    subject.get(key).or_else(|| {
        let (first, rest) = key.split_once('.')?;
        look_up(subject.get(first)?, rest)
    })
}

fn meets(value: &Value, condition: &Value) -> bool {
    let Value::Object(bounds) = condition else { return is_same_value(value, condition) };
    bounds.iter().all(|(name, bound)| match (name.as_str(), number(value).zip(number(bound))) {
        ("enum", _) => bound.as_array().into_iter().flatten().any(|choice| is_same_value(value, choice)),
        ("minimum", Some((value, bound))) => value >= bound,
        ("maximum", Some((value, bound))) => value <= bound,
        _ => false,
    })
}

/// Like `==`, except that `0`, `0.0` and `"0"` are one number.
pub fn is_same_value(a: &Value, b: &Value) -> bool {
    a == b || ((a.is_number() || b.is_number()) && number(a).is_some() && number(a) == number(b))
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(conditions: Value) -> serde_json::Result<Conditions> {
        serde_json::from_value(conditions)
    }

    #[test]
    fn a_value_that_is_missing_or_of_another_type_fails() {
        let state = json!({"moving": false, "battery": "87", "pose": {"z_m": 0.0}, "a.b": 1, "mode": "LAND"});
        for (conditions, holds) in [
            (json!({"moving": false, "pose.z_m": 0, "a.b": 1}), true),
            (json!({"battery": 87, "mode": {"enum": ["LAND", "RTL"]}}), true),
            (json!({"battery": {"minimum": 87, "maximum": "90"}}), true),
            (json!({"battery": {"minimum": 88}}), false),
            (json!({"pose.z_m": {"maximum": -1}}), false),
            (json!({"moving": 0}), false),
            (json!({"moving": "false"}), false),
            (json!({"moving": {"maximum": 1}}), false),
            (json!({"pose.x_m": null}), false),
        ] {
            assert_eq!(read(conditions.clone()).unwrap().check(&state).is_ok(), holds, "{conditions}");
        }
    }

    #[test]
    fn a_bound_that_could_never_hold_is_a_mistake() {
        for bounds in [json!({"min": 1}), json!({}), json!({"minimum": "low"}), json!({"enum": "a"})] {
            assert!(read(json!({"speed": bounds})).unwrap_err().to_string().contains("bounds like"));
        }
    }
}
