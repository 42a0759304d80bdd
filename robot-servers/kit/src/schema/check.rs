//! Holds a value against its schema, and says what is wrong in words that a model can act on.

use serde_json::{Map, Value};

type Object = Map<String, Value>;
type Checked = Result<(), String>;

/// The longest text that is read as JSON where another type is wanted.
const MAX_QUOTED: usize = 64 << 10;

/// Checks `value`. What is only spelt otherwise, such as `"5"` for a number, is given the right type first.
fn conform(value: &mut Value, schema: &Value, path: &str) -> Checked {
    if *schema == false {
        return Err(format!("{path} is not allowed; leave it out"));
    }
    if let Some(branches) = branches(schema) {
        choose_branch(value, branches, path)?;
    }
    let wanted: Vec<_> = types(schema.get("type")).collect();
    respell(value, &wanted);
    let allowed =
        schema["enum"].as_array().map(Vec::as_slice).or(schema.get("const").map(std::slice::from_ref));
    if let Some(allowed) = allowed.filter(|allowed| !allowed.contains(value)) {
        let words: Vec<_> =
            allowed.iter().map(|it| it.as_str().map_or(it.to_string(), String::from)).collect();
        return Err(format!("{path} must be one of: {}", words.join(", ")));
    }
    let is_of_type = wanted.is_empty() || wanted.iter().any(|name| has_type(value, name));
    match value {
        _ if !is_of_type => Err(format!("{path} must be {}", expected(schema))),
        Value::Number(number) if !number.as_f64().is_some_and(|number| is_in_range(number, schema)) => {
            Err(format!("{path} must be {}", expected(schema)))
        }
        Value::String(string) => text(string, schema, path),
        Value::Array(list) => items(list, schema, path),
        Value::Object(object) => members(object, schema, &format!("{path}.")),
        _ => Ok(()),
    }
}

/// `prefix` is the path of the object and a dot, or empty for the arguments themselves.
pub fn members(object: &mut Object, schema: &Value, prefix: &str) -> Checked {
    let properties = &schema["properties"];
    // Models often send null for what they mean to leave out.
    object.retain(|name, value| {
        !value.is_null()
            || required(schema).any(|required| required == name)
            || conform(value, &properties[name], "").is_ok()
    });
    for (name, value) in object.iter_mut() {
        let member = properties.get(name).unwrap_or(&schema["additionalProperties"]);
        if *member == false {
            let known: Vec<_> = properties.as_object().into_iter().flat_map(Object::keys).cloned().collect();
            return Err(format!("unknown member '{prefix}{name:.64}'; it takes {}", known.join(" and ")));
        }
        conform(value, member, &format!("{prefix}{name:.64}"))?;
    }
    match required(schema).find(|name| !object.contains_key(*name)) {
        Some(name) => Err(format!("{prefix}{name} is missing; it must be {}", expected(&properties[name]))),
        None => Ok(()),
    }
}

fn items(list: &mut [Value], schema: &Value, path: &str) -> Checked {
    count(list.len(), [&schema["minItems"], &schema["maxItems"]], path, "items")?;
    for (index, item) in list.iter_mut().enumerate() {
        conform(
            item,
            schema["prefixItems"].get(index).unwrap_or(&schema["items"]),
            &format!("{path}[{index}]"),
        )?;
    }
    let mut seen = std::collections::HashSet::new();
    if schema["uniqueItems"] == true && !list.iter().all(|item| seen.insert(item)) {
        return Err(format!("{path} must not repeat an item"));
    }
    Ok(())
}

fn text(text: &str, schema: &Value, path: &str) -> Checked {
    count(text.chars().count(), [&schema["minLength"], &schema["maxLength"]], path, "characters")?;
    match schema["pattern"].as_str() {
        Some(pattern) if !compile(pattern).is_ok_and(|regex| regex.find(text).is_some()) => {
            Err(format!("{path} must match {pattern}"))
        }
        _ => Ok(()),
    }
}

fn count(count: usize, bounds: [&Value; 2], path: &str, things: &str) -> Checked {
    match bounds.map(Value::as_f64) {
        [Some(least), _] if (count as f64) < least => {
            Err(format!("{path} must have at least {least} {things}"))
        }
        [_, Some(most)] if count as f64 > most => Err(format!("{path} may have {most} {things} at most")),
        _ => Ok(()),
    }
}

/// Takes the first branch that fits, as serde does. One that fits as it is comes before one that respells.
fn choose_branch(value: &mut Value, branches: &[Value], path: &str) -> Checked {
    let (mut respelt, mut faults) = (None, Vec::new());
    for branch in branches {
        let mut candidate = value.clone();
        match conform(&mut candidate, branch, path) {
            Ok(()) if candidate == *value => return Ok(()),
            Ok(()) => _ = respelt.get_or_insert(candidate),
            Err(fault) if branch["type"] != "null" && !faults.contains(&fault) => faults.push(fault),
            Err(_) => {}
        }
    }
    *value = respelt.ok_or_else(|| faults.join("; or "))?;
    Ok(())
}

fn respell(value: &mut Value, wanted: &[&str]) {
    if !wanted.is_empty()
        && !wanted.contains(&"string")
        && let Some(text) = value.as_str().filter(|text| text.len() <= MAX_QUOTED)
        && let Ok(parsed) = serde_json::from_str(text)
    {
        *value = parsed;
    }
    let whole = value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < i64::MAX as f64);
    if let Some(whole) = whole.filter(|_| value.is_f64() && wanted.contains(&"integer")) {
        *value = (whole as i64).into();
    }
}

fn has_type(value: &Value, name: &str) -> bool {
    match name {
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => value.is_null(),
    }
}

fn is_in_range(number: f64, schema: &Value) -> bool {
    let holds = |keyword: &str, test: &dyn Fn(f64) -> bool| schema[keyword].as_f64().is_none_or(test);
    holds("minimum", &|bound| number >= bound)
        && holds("maximum", &|bound| number <= bound)
        && holds("exclusiveMinimum", &|bound| number > bound)
        && holds("exclusiveMaximum", &|bound| number < bound)
        && holds("multipleOf", &|step| (number / step - (number / step).round()).abs() < 1e-9)
        // serde would make an `f32` infinite.
        && (schema["format"] != "float" || number.abs() <= f32::MAX.into())
}

/// Words that complete "it must be …".
fn expected(schema: &Value) -> String {
    let kind = |name| match name {
        "integer" => Some("a whole number"),
        "number" => Some("a number"),
        "string" => Some("text"),
        "boolean" => Some("true or false"),
        "array" => Some("a list"),
        "object" => Some("an object"),
        _ => None,
    };
    let kinds: Vec<_> = types(schema.get("type")).filter_map(kind).collect();
    let mut words = if kinds.is_empty() { "as its schema says".to_owned() } else { kinds.join(" or ") };
    let unit = schema["unit"].as_str().map(|unit| format!(" {unit}")).unwrap_or_default();
    let bounds = [
        ("minimum", "at least"),
        ("exclusiveMinimum", "above"),
        ("maximum", "at most"),
        ("exclusiveMaximum", "below"),
        ("multipleOf", "a multiple of"),
    ];
    for (keyword, relation) in bounds {
        words.extend(schema[keyword].as_f64().map(|bound| format!(", {relation} {bound}{unit}")));
    }
    words
}

pub fn types(names: Option<&Value>) -> impl Iterator<Item = &str> {
    let listed = names.and_then(Value::as_array).into_iter().flatten();
    listed.chain(names).filter_map(Value::as_str)
}

pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

pub fn branches(schema: &Value) -> Option<&[Value]> {
    schema["anyOf"].as_array().or(schema["oneOf"].as_array()).map(Vec::as_slice)
}

pub fn compile(pattern: &str) -> Result<regress::Regex, regress::Error> {
    regress::Regex::new(pattern)
}
