//! Parameters of any shape, from a JSON Schema. Whatever the schema states is enforced.

mod check;
#[cfg(test)]
mod tests;

use std::marker::PhantomData;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Parameters;

type Object = Map<String, Value>;

/// Keywords that restrict a value, and that the kit cannot check.
const UNSUPPORTED: [&str; 15] = [
    "$ref",
    "$dynamicRef",
    "allOf",
    "not",
    "if",
    "contains",
    "patternProperties",
    "propertyNames",
    "minProperties",
    "maxProperties",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// The parameters of a JSON Schema that is known only at run time. The tool gets them as a JSON object.
///
/// A number's schema may have a `unit`, which is added to its description and to error messages.
#[derive(Debug, Clone)]
pub struct Schema(Value);

impl Schema {
    /// Fails unless `schema` is an object's with `properties`, and the kit can check all that it states.
    pub fn new(schema: Value) -> Result<Self, String> {
        if schema["type"] != "object" || has_branches(&schema) || schema["additionalProperties"].is_object() {
            return Err("the parameters must be an object with named properties, as a struct is".to_owned());
        }
        let mut schema = schemars::Schema::try_from(schema).map_err(|error| error.to_string())?;
        let mut fault = None;
        RecursiveTransform(|schema: &mut schemars::Schema| {
            fault = fault.take().or(fault_in(schema.as_value()))
        })
        .transform(&mut schema);
        RecursiveTransform(forbid_unknown_members).transform(&mut schema);
        RecursiveTransform(allow_members_of_branches).transform(&mut schema);
        fault.map_or(Ok(Self(schema.to_value())), Err)
    }
}

impl Parameters for Schema {
    type Values = Object;

    fn describe(&self, properties: &mut Object) {
        let Ok(mut listed) = schemars::Schema::try_from(self.0.clone()) else { return };
        RecursiveTransform(for_a_model).transform(&mut listed);
        properties.extend(listed.get("properties").and_then(Value::as_object).cloned().unwrap_or_default());
    }

    fn read(&self, arguments: &Object) -> Result<Object, String> {
        let mut own = arguments.clone();
        own.retain(|name, _| self.0["properties"].get(name).is_some());
        check::members(&mut own, &self.0, "").map(|()| own)
    }

    fn is_optional(&self, name: &str) -> bool {
        self.0["properties"].get(name).is_some() && !check::required(&self.0).any(|required| required == name)
    }
}

/// The fields of a struct as parameters. Doc comments become descriptions.
///
/// ```
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Drive {
///     /// How far to drive
///     #[schemars(range(min = -5.0, max = 5.0), extend("unit" = "m"))]
///     distance: f64,
///     note: Option<String>,
/// }
/// let parameters = fleet_kit::Typed::<Drive>::new();
/// ```
pub struct Typed<T>(Schema, PhantomData<fn() -> T>);

impl<T: JsonSchema> Typed<T> {
    /// # Panics
    /// If `T` is not a struct with named fields, or contains itself. That shows when the robot starts.
    pub fn new() -> Self {
        let generator =
            SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true).into_generator();
        match Schema::new(generator.into_root_schema_for::<T>().to_value()) {
            Ok(schema) => Self(schema, PhantomData),
            Err(why) => panic!("{} cannot be a tool's parameters: {why}", std::any::type_name::<T>()),
        }
    }
}

impl<T: JsonSchema> Default for Typed<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: DeserializeOwned + Send + 'static> Parameters for Typed<T> {
    type Values = T;

    fn describe(&self, properties: &mut Object) {
        self.0.describe(properties);
    }

    fn read(&self, arguments: &Object) -> Result<T, String> {
        serde_json::from_value(self.0.read(arguments)?.into())
            .map_err(|error| format!("invalid arguments: {:.200}", error.to_string()))
    }

    fn is_optional(&self, name: &str) -> bool {
        self.0.is_optional(name)
    }
}

fn has_branches(schema: &Value) -> bool {
    check::branches(schema).is_some()
}

fn fault_in(schema: &Value) -> Option<String> {
    let is_older_form = schema["items"].is_array() || schema["exclusiveMinimum"].is_boolean();
    if let Some(keyword) = UNSUPPORTED.into_iter().find(|keyword| schema.get(keyword).is_some()) {
        return Some(format!("the kit cannot check `{keyword}`; state the shape without it"));
    } else if let Some([a, b]) = [["anyOf", "oneOf"], ["enum", "const"]]
        .into_iter()
        .find(|both| both.iter().all(|it| schema.get(it).is_some()))
    {
        return Some(format!("the kit cannot check `{a}` beside `{b}`; keep one"));
    } else if is_older_form || schema["exclusiveMaximum"].is_boolean() {
        return Some("the schema has a form of an older draft; use JSON Schema 2020-12".to_owned());
    }
    let pattern = schema["pattern"].as_str()?;
    check::compile(pattern).err().map(|error| format!("the pattern {pattern:?} is invalid: {error}"))
}

/// A misspelt optional member would otherwise be ignored, and the robot would act on its default.
fn forbid_unknown_members(schema: &mut schemars::Schema) {
    if schema.get("properties").is_some() {
        schema.ensure_object().entry("additionalProperties").or_insert(false.into());
    }
}

/// An object with branches has its own members and those of one branch, as with a flattened enum.
fn allow_members_of_branches(schema: &mut schemars::Schema) {
    if schema.get("properties").is_some() && has_branches(schema.as_value()) {
        let schema = schema.ensure_object();
        schema.remove("additionalProperties");
        let branches = schema
            .iter_mut()
            .filter(|(keyword, _)| keyword.ends_with("Of"))
            .filter_map(|(_, it)| it.as_array_mut());
        branches
            .flatten()
            .filter_map(Value::as_object_mut)
            .for_each(|branch| _ = branch.remove("additionalProperties"));
    }
}

/// Puts the unit into words, and drops what only costs tokens.
fn for_a_model(schema: &mut schemars::Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(Value::String(unit)) = schema.remove("unit") {
        let description = match schema.get("description").and_then(Value::as_str) {
            Some(text) => format!("{}, in {unit}", text.trim_end_matches('.')),
            None => format!("In {unit}"),
        };
        schema.insert("description".to_owned(), description.into());
    }
    if check::types(schema.get("type")).any(|name| matches!(name, "number" | "integer")) {
        schema.remove("format");
    }
}
