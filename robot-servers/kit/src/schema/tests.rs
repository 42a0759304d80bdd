use serde::Deserialize;
use serde_json::json;

use super::*;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Route {
    /// How fast to go.
    #[schemars(range(min = 0.05, max = 0.5), extend("unit" = "m/s"))]
    speed: f64,
    #[schemars(length(min = 1, max = 3))]
    points: Vec<Point>,
    #[schemars(length(max = 8), regex(pattern = "^[a-z]*$"))]
    label: Option<String>,
    #[serde(default)]
    laps: u8,
    gait: Option<Gait>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Point {
    x: f32,
    y: Option<f32>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Gait {
    Walk,
    Trot,
}

/// Reads a valid route with these changes.
fn read(changes: Value) -> Result<Route, String> {
    let mut arguments = rmcp::model::object(json!({"speed": 0.1, "points": [{"x": 1}]}));
    arguments.extend(rmcp::model::object(changes));
    Typed::<Route>::new().read(&arguments)
}

#[test]
fn what_is_only_spelt_otherwise_is_read() {
    let spelt =
        json!({"speed": " 0.5", "points": "[{\"x\": \"2\"}]", "laps": 3.0, "label": null, "gait": "trot"});
    let points = vec![Point { x: 2.0, y: None }];
    assert_eq!(read(spelt), Ok(Route { speed: 0.5, points, label: None, laps: 3, gait: Some(Gait::Trot) }));
    assert_eq!(read(json!({"laps": null})).unwrap().laps, 0);
}

#[test]
fn all_that_the_schema_states_is_enforced() {
    let speed = "speed must be a number, at least 0.05 m/s, at most 0.5 m/s";
    let cases = [
        (json!({"speed": 0.51}), speed),
        (json!({"speed": 0}), speed),
        (json!({"speed": "NaN"}), speed),
        (json!({"speed": true}), speed),
        (json!({"speed": null}), speed),
        (json!({"points": []}), "points must have at least 1 items"),
        (json!({"points": [{}, {}, {}, {}]}), "points may have 3 items at most"),
        (json!({"points": [{"x": 1}, {}]}), "points[1].x is missing; it must be a number"),
        (json!({"points": [{"x": 1e300}]}), "points[0].x must be a number"),
        (json!({"points": [{"x": 1, "why": 2}]}), "unknown member 'points[0].why'; it takes x and y"),
        (json!({"label": "overlongtext"}), "label may have 8 characters at most"),
        (json!({"label": "A"}), "label must match ^[a-z]*$"),
        (json!({"laps": 1.5}), "laps must be a whole number, at least 0, at most 255"),
        (json!({"gait": "fly"}), "gait must be one of: walk, trot, null"),
    ];
    for (changes, message) in cases {
        assert_eq!(read(changes).unwrap_err(), message);
    }
}

#[test]
fn the_listed_schema_has_the_unit_in_words_and_knows_what_is_optional() {
    let (route, mut properties) = (Typed::<Route>::new(), Object::new());
    route.describe(&mut properties);
    let speed =
        json!({"description": "How fast to go, in m/s", "type": "number", "minimum": 0.05, "maximum": 0.5});
    assert_eq!(properties["speed"], speed);
    let optional: Vec<_> = properties.keys().filter(|name| route.is_optional(name)).collect();
    assert_eq!(optional, ["label", "laps", "gait"]);
}

#[test]
fn a_branch_that_fits_as_it_is_comes_first() {
    let either =
        json!({"anyOf": [{"type": "integer", "exclusiveMinimum": 0}, {"type": "string", "maxLength": 1}]});
    let schema = Schema::new(json!({"type": "object", "properties": {"id": either}})).unwrap();
    let read = |id: Value| schema.read(&rmcp::model::object(json!({"id": id}))).map(|it| it["id"].clone());
    assert_eq!([json!("7"), json!("77")].map(read), [Ok(json!("7")), Ok(json!(77))]);
    assert_eq!(read(json!(0)).unwrap_err(), "id must be a whole number, above 0; or id must be text");
}

#[test]
fn a_schema_that_cannot_be_enforced_is_refused() {
    let with = |property: Value| Schema::new(json!({"type": "object", "properties": {"a": property}}));
    assert!(with(json!({"items": {"$ref": "#"}})).unwrap_err().contains("`$ref`"));
    assert!(with(json!({"pattern": "("})).unwrap_err().contains("invalid"));
    assert!(with(json!({"minimum": 0, "exclusiveMinimum": true})).unwrap_err().contains("older draft"));
    assert!(Schema::new(json!({"type": "string"})).unwrap_err().contains("named properties"));
}
