//! Normalises names and content for lookup and search.

pub use fleet_text::fold;
use serde_json::Value;

use crate::model::Object;

pub fn words(folded: &str) -> impl Iterator<Item = &str> {
    folded.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Appends a JSON object's values as searchable text. A member that is `true` contributes its key.
pub fn append_members_text(members: &Object, into: &mut String) {
    for (key, member) in members {
        if *member == true { into.extend([key, " "]) } else { append_text(member, into) }
    }
}

fn append_text(value: &Value, into: &mut String) {
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Array(items) => items.iter().for_each(|item| append_text(item, into)),
        Value::Object(members) => append_members_text(members, into),
        Value::Number(number) => into.extend([&number.to_string(), " "]),
        Value::String(text) => into.extend([text, " "]),
    }
}
