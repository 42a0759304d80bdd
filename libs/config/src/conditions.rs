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

    /// Writes the conditions into a tool's input schema. What has a condition becomes required.
    pub fn narrow(&self, schema: &mut Value) {
        self.0.iter().for_each(|(key, condition)| narrow(schema, key, condition));
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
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
        self.0.iter().try_for_each(|(key, condition)| {
            let values = look_up(subject, key);
            match values.iter().find(|value| !meets(value, condition)) {
                Some(value) => {
                    Err(format!("{key} is {:.100}, and must be {}", value.to_string(), in_words(condition)))
                }
                None if values.is_empty() => Err(format!("{key} is missing")),
                None => Ok(()),
            }
        })
    }
}

fn in_words(condition: &Value) -> String {
    let Value::Object(bounds) = condition else { return condition.to_string() };
    let words = bounds.iter().map(|(name, bound)| match name.as_str() {
        "minimum" => format!("at least {bound}"),
        "maximum" => format!("at most {bound}"),
        _ => format!("one of {bound}"),
    });
    words.collect::<Vec<_>>().join(" and ")
}

fn narrow(schema: &mut Value, key: &str, condition: &Value) {
    let is_whole = schema["properties"].get(key).is_some();
    let (name, nested) =
        key.split_once('.').filter(|_| !is_whole).map_or((key, None), |(name, rest)| (name, Some(rest)));
    let mut required = schema["required"].as_array().cloned().unwrap_or_default();
    required.extend((!required.contains(&name.into())).then(|| name.into()));
    object(schema).insert("required".to_owned(), required.into());
    object(&mut schema["properties"]);
    let property = &mut schema["properties"][name];
    if let Some(rest) = nested {
        return narrow(property, rest, condition);
    }
    let property = object(property);
    property.remove("default");
    let bounds = condition
        .as_object()
        .cloned()
        .unwrap_or_else(|| Map::from_iter([("enum".to_owned(), vec![condition.clone()].into())]));
    for (name, bound) in bounds {
        let own = property.get(&name);
        let narrower = match (name.as_str(), own.and_then(number).zip(number(&bound))) {
            ("enum", _) => {
                let is_offered = |it: &&Value| {
                    own.and_then(Value::as_array)
                        .is_none_or(|own| own.iter().any(|own| is_same_value(own, it)))
                };
                bound.as_array().into_iter().flatten().filter(is_offered).cloned().collect()
            }
            ("minimum", Some((own, new))) if own >= new => continue,
            ("maximum", Some((own, new))) if own <= new => continue,
            _ if bound.is_number() => bound,
            _ => number(&bound).into(),
        };
        property.insert(name, narrower);
    }
}

/// A schema may also be `true`, or be missing.
fn object(schema: &mut Value) -> &mut Map<String, Value> {
    match schema {
        Value::Object(members) => members,
        other => {
            *other = Map::new().into();
            object(other)
        }
    }
}

/// A dotted key may be there both as it is written and nested, and then the one must not hide the other.
fn look_up<'a>(subject: &'a Value, key: &str) -> Vec<&'a Value> {
    let nested = key.split_once('.').and_then(|(first, rest)| Some(look_up(subject.get(first)?, rest)));
    nested.into_iter().flatten().chain(subject.get(key)).collect()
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
    fn a_dotted_key_hides_no_nested_one() {
        let limit = read(json!({"at.x": {"maximum": 1}})).unwrap();
        assert!(limit.check(&json!({"at": {"x": 99}, "at.x": 0})).is_err());
    }

    #[test]
    fn a_schema_shows_the_narrower_of_each_bound() {
        let mut schema = json!({"properties": {"cm": {"minimum": 20, "maximum": 500, "default": 99}, "way": {"enum": ["up", "down"]}, "at": true}});
        let limits = json!({"cm": {"minimum": 0, "maximum": 50}, "way": {"enum": ["up", "left"]}, "at.x": 1});
        read(limits).unwrap().narrow(&mut schema);
        let at = json!({"required": ["x"], "properties": {"x": {"enum": [1]}}});
        assert_eq!(
            schema["properties"],
            json!({"cm": {"minimum": 20, "maximum": 50}, "way": {"enum": ["up"]}, "at": at})
        );
        assert_eq!(schema["required"].as_array().unwrap().len(), 3);
    }

    #[test]
    fn a_bound_that_could_never_hold_is_a_mistake() {
        for bounds in [json!({"min": 1}), json!({}), json!({"minimum": "low"}), json!({"enum": "a"})] {
            assert!(read(json!({"speed": bounds})).unwrap_err().to_string().contains("bounds like"));
        }
    }
}
