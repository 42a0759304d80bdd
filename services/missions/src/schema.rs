//! Holds arguments against a tool's JSON Schema, for a robot that cannot judge them itself.

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use fleet_config::did_you_mean;
use serde_json::{Map, Value};

const URL: &str = "fleet:///arguments";

pub struct Schema {
    /// `None` if the schema is faulty, or refers to another document. The robot is then the only judge.
    compiled: Option<(Schemas, SchemaIndex)>,
    /// The only arguments that it has, if it says.
    names: Option<Vec<String>>,
}

impl Schema {
    pub fn new(schema: Value) -> Self {
        // A server would ignore a misspelt argument, and move by the default of the one that was meant.
        let others = ["additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if"];
        let is_closed = others.iter().all(|key| schema.get(key).is_none_or(|it| it == false));
        let names =
            schema["properties"].as_object().filter(|_| is_closed).map(|it| it.keys().cloned().collect());
        let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
        // With no loaders, a robot's schema cannot have a file read.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let index =
            compiler.add_resource(URL, schema).ok().and_then(|()| compiler.compile(URL, &mut schemas).ok());
        Self { compiled: index.map(|index| (schemas, index)), names }
    }

    pub fn check(&self, arguments: &Map<String, Value>) -> Result<(), String> {
        if let Some(names) = &self.names
            && let Some(unknown) = arguments.keys().find(|name| !names.contains(name))
        {
            return Err(format!(
                "it has no argument {:?}; {}",
                format!("{unknown:.64}"),
                did_you_mean(unknown, names)
            ));
        }
        let Some((schemas, index)) = &self.compiled else { return Ok(()) };
        let arguments = Value::Object(arguments.clone());
        schemas.validate(&arguments, *index).map_err(|error| format!("{:.500}", first_cause(&error)))
    }
}

fn first_cause(error: &ValidationError<'_, '_>) -> String {
    match (error.causes.first(), error.instance_location.to_string().trim_start_matches('/')) {
        (Some(cause), _) => first_cause(cause),
        (None, "") => error.kind.to_string(),
        (None, path) => format!("{}: {}", path.replace('/', "."), error.kind),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn arguments_are_held_against_references_and_misspelt_names_are_found() {
        let schema = Schema::new(json!({
            "type": "object", "required": ["speed"], "$defs": {"speed": {"type": "number", "maximum": 3}},
            "properties": {"speed": {"$ref": "#/$defs/speed"}, "seconds": {}},
        }));
        let check = |arguments: Value| schema.check(arguments.as_object().unwrap());
        assert_eq!(check(json!({"speed": 3})), Ok(()));
        assert!(check(json!({"speed": 4})).unwrap_err().starts_with("speed: must be <=3"));
        assert!(check(json!({})).unwrap_err().contains("speed"));
        assert!(check(json!({"speed": 1, "secnds": 1})).unwrap_err().ends_with("did you mean \"seconds\"?"));
        assert!(Schema::new(json!({"$ref": "file:///dev/zero"})).compiled.is_none());
    }
}
