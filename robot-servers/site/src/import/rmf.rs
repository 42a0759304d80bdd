//! Open-RMF's two formats: the building map that its editor saves, and the nav graphs made from that.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::draft::Draft;
use super::lanes::{Building, Lane, Point};
use super::lifts::{self, Fiducial, Lift, LiftCabin};
use crate::{Error, Result};

const MAX_YAML: usize = 16 << 20;
/// The vertex parameters that are copied into a room's content.
const KEPT_PARAMETERS: [&str; 7] = [
    "is_charger",
    "is_parking_spot",
    "is_holding_point",
    "dock_name",
    "pickup_dispenser",
    "dropoff_ingestor",
    "spawn_robot_name",
];

type Xy = (f64, f64);

#[derive(Deserialize)]
struct File<Level> {
    name: Option<String>,
    building_name: Option<String>,
    coordinate_system: Option<String>,
    levels: Option<BTreeMap<String, Level>>,
}

/// Enough of a level to tell the formats apart.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AnyLevel {
    vertices: Option<Vec<Vec<Value>>>,
}

#[derive(Deserialize)]
struct Lifts {
    lifts: Option<BTreeMap<String, Lift>>,
}

pub fn read(path: &Path, text: &str, name: Option<&str>) -> Result<Draft> {
    fn parse<Level: DeserializeOwned>(path: &Path, text: &str) -> Result<File<Level>> {
        fleet_config::parse_yaml(path, text).map_err(|error| error.to_string().into())
    }
    let (shown, stem) = (path.display(), path.file_name().unwrap_or_default().to_string_lossy());
    if text.len() > MAX_YAML {
        return Err(format!("{shown} is over the limit of 16 MiB for a map").into());
    }
    let (file, stem) = (parse::<AnyLevel>(path, text)?, stem.split('.').next().unwrap_or_default());
    let levels = file.levels.unwrap_or_default();
    if levels.is_empty() {
        return Err(
            format!("{shown} has no levels, so it is not an Open-RMF building map or nav graph").into()
        );
    }
    let own_name =
        file.building_name.as_deref().or(file.name.as_deref()).filter(|name| !name.trim().is_empty());
    let name = name.or(own_name).unwrap_or(stem);
    let mut vertices = levels.values().flat_map(|level| level.vertices.iter().flatten());
    let filled = if file.building_name.is_some()
        || vertices.any(|vertex| vertex.get(2).is_some_and(Value::is_object))
    {
        let mut building = Building::new(name, &format!("nav graph {stem}"));
        let levels = parse::<NavLevel>(path, text)?.levels.unwrap_or_default();
        levels
            .into_iter()
            .try_for_each(|(name, level)| level.add_to(&mut building, &name, &format!("file {stem}")))
            .and_then(|()| building.finish())
    } else {
        // A building has one map, but many buildings have the name that the editor starts with.
        let scope = if name == "building" {
            format!("map {}", stem.split(" (").next().unwrap_or(stem))
        } else {
            "map".to_owned()
        };
        let (mut building, system) =
            (Building::new(name, &scope), file.coordinate_system.as_deref().unwrap_or("reference_image"));
        let levels = parse::<MapLevel>(path, text)?.levels.unwrap_or_default();
        let Lifts { lifts } = fleet_config::parse_yaml(path, text).map_err(|error| error.to_string())?;
        let fiducials = levels
            .iter()
            .map(|(name, level)| (name.clone(), level.fiducials.clone().unwrap_or_default()))
            .collect();
        levels
            .into_iter()
            .try_for_each(|(name, level)| {
                let cabins = lifts::on_level(lifts.iter().flatten(), &name, &fiducials);
                level.add_to(&mut building, &name, system, &cabins)
            })
            .and_then(|()| building.finish())
    };
    filled.map_err(|Error(why)| format!("{shown}: {why}").into())
}

fn point(level: &str, name: &str, place: Option<Xy>, parameter: impl Fn(&str) -> Value) -> Point {
    let rounded = |metres: f64| (metres * 100.0).round() / 100.0;
    let mut content = json!({"x_m": place.map(|(x, _)| rounded(x)), "y_m": place.map(|(_, y)| rounded(y))});
    if place.is_some() {
        content["pose"] = json!({"frame": "map", "x_m": content["x_m"], "y_m": content["y_m"]});
    }
    for (fact, value) in KEPT_PARAMETERS
        .map(|fact| (fact, parameter(fact)))
        .into_iter()
        .filter(|(_, value)| *value != false && *value != "")
    {
        content[fact] = value;
    }
    let lift = ["lift_cabin", "lift"].into_iter().find_map(|key| text(&parameter(key)));
    Point { level: level.to_owned(), name: name.trim().to_owned(), content, lift }
}

/// A value as non-empty text. Numbers count, since YAML may hold a name as one.
fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(str::to_owned)
        .or(value.as_number().map(ToString::to_string))
        .filter(|text| !text.trim().is_empty())
}

fn ends(places: &[Xy], level: &str, from: usize, to: usize) -> Result<(Xy, Xy)> {
    let both = places.get(from).copied().zip(places.get(to).copied());
    both.ok_or_else(|| {
        format!("level {level} joins vertices {from} and {to}, but has only {}", places.len()).into()
    })
}

fn length((a, b): (Xy, Xy)) -> f64 {
    (a.0 - b.0).hypot(a.1 - b.1)
}

/// In metres, between two points of longitude and latitude that are within one site.
fn ground_distance((a, b): (Xy, Xy)) -> f64 {
    const EARTH_RADIUS: f64 = 6_371_000.0;
    let east = ((b.0 - a.0 + 180.0).rem_euclid(360.0) - 180.0) * a.1.midpoint(b.1).to_radians().cos();
    EARTH_RADIUS * east.hypot(b.1 - a.1).to_radians()
}

/// Where the lane `a`-`b` crosses the door `c`-`d`, as a fraction of the lane's length.
fn crossing((a, b): (Xy, Xy), (c, d): (Xy, Xy)) -> Option<f64> {
    let cross = |from: Xy, to: Xy, start: Xy, end: Xy| {
        (to.0 - from.0) * (end.1 - start.1) - (to.1 - from.1) * (end.0 - start.0)
    };
    let [along_lane, along_door] =
        [cross(a, c, c, d), cross(a, c, a, b)].map(|area| area / cross(a, b, c, d));
    ((0.0..=1.0).contains(&along_lane) && (0.0..=1.0).contains(&along_door)).then_some(along_lane)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MapLevel {
    elevation: Option<f64>,
    vertices: Option<Vec<MapVertex>>,
    lanes: Option<Vec<Edge>>,
    doors: Option<Vec<Edge>>,
    measurements: Option<Vec<Edge>>,
    fiducials: Option<Vec<Fiducial>>,
}

#[derive(Deserialize)]
struct MapVertex(
    f64,
    f64,
    #[serde(default)] IgnoredAny,
    #[serde(default)] Option<String>,
    #[serde(default)] BTreeMap<String, Value>,
);

#[derive(Deserialize)]
struct Edge(usize, usize, #[serde(default)] BTreeMap<String, Value>);

/// A parameter's value. Building maps wrap each in a `[type code, value]` pair.
fn parameter(parameters: &BTreeMap<String, Value>, key: &str) -> Value {
    parameters.get(key).map(|given| given.get(1).unwrap_or(given).clone()).unwrap_or_default()
}

impl MapLevel {
    fn add_to(self, building: &mut Building, level: &str, system: &str, cabins: &[LiftCabin]) -> Result<()> {
        let (vertices, first) = (self.vertices.unwrap_or_default(), building.points.len());
        let places: Vec<_> = vertices.iter().map(|vertex| (vertex.0, vertex.1)).collect();
        let mut scales = Vec::new();
        for Edge(from, to, parameters) in self.measurements.unwrap_or_default() {
            let pixels = length(ends(&places, level, from, to)?);
            scales.extend(
                parameter(&parameters, "distance")
                    .as_f64()
                    .map(|metres| metres / pixels)
                    .filter(|scale| scale.is_normal() && *scale > 0.0),
            );
        }
        // Metres for each unit of x and of y. In an image, y points down.
        let scale = match system {
            "cartesian_meters" => Some((1.0, 1.0)),
            "reference_image" if !scales.is_empty() => {
                Some(scales.iter().sum::<f64>() / scales.len() as f64).map(|mean| (mean, -mean))
            }
            _ => None,
        };
        let metres = |line: (Xy, Xy)| match system {
            "wgs84" => Some(ground_distance(line)),
            _ => scale.map(|scale| length(line) * scale.0),
        };
        if scale.is_none() && !vertices.is_empty() {
            building.draft.notes.push(match system {
                "wgs84" => format!("level {level} is in longitude and latitude, so it gets distances but no poses; import its nav graphs for those"),
                "reference_image" => format!("level {level} has no measurement, so it gets no distances or poses; add one in the editor"),
                _ => format!("level {level} is in {system:.64}, so it gets no distances or poses; import its nav graphs for those"),
            });
        }
        building.add_level(level, json!({"elevation_m": self.elevation}));
        for MapVertex(x, y, _, name, parameters) in &vertices {
            let place = scale.map(|scale| (x * scale.0, y * scale.1));
            let mut point =
                point(level, name.as_deref().unwrap_or_default(), place, |key| parameter(parameters, key));
            let holds_it = |cabin: &&LiftCabin| {
                metres((cabin.centre, (*x, *y))).is_some_and(|off| off <= cabin.radius_m)
            };
            point.lift = point.lift.or(cabins.iter().find(holds_it).map(|cabin| cabin.lift.clone()));
            building.points.push(point);
        }
        let mut doors = Vec::new();
        for (number, Edge(from, to, parameters)) in (1..).zip(self.doors.unwrap_or_default()) {
            let name =
                text(&parameter(&parameters, "name")).unwrap_or_else(|| format!("{level} door {number}"));
            doors.push((
                building.add_door(level, &name, json!({"kind": parameter(&parameters, "type")})),
                ends(&places, level, from, to)?,
            ));
        }
        for Edge(from, to, parameters) in self.lanes.unwrap_or_default() {
            let line = ends(&places, level, from, to)?;
            let mut crossed: Vec<_> =
                doors.iter().filter_map(|(key, door)| Some((crossing(line, *door)?, key.clone()))).collect();
            crossed.sort_by(|a, b| a.0.total_cmp(&b.0));
            let lane = Lane {
                from: first + from,
                to: first + to,
                metres: metres(line),
                doors: crossed.into_iter().map(|(_, key)| key).collect(),
                graph: parameter(&parameters, "graph_idx").as_u64().unwrap_or(0).to_string(),
            };
            let back = Lane {
                from: lane.to,
                to: lane.from,
                doors: lane.doors.iter().rev().cloned().collect(),
                ..lane.clone()
            };
            building.lanes.extend(
                [lane].into_iter().chain((parameter(&parameters, "bidirectional") == true).then_some(back)),
            );
        }
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NavLevel {
    vertices: Option<Vec<NavVertex>>,
    lanes: Option<Vec<Edge>>,
}

#[derive(Deserialize)]
struct NavVertex(f64, f64, #[serde(default)] NavParameters);

#[derive(Default, Deserialize)]
struct NavParameters {
    name: Option<String>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

impl NavLevel {
    fn add_to(self, building: &mut Building, level: &str, graph: &str) -> Result<()> {
        let (vertices, first) = (self.vertices.unwrap_or_default(), building.points.len());
        let places: Vec<_> = vertices.iter().map(|vertex| (vertex.0, vertex.1)).collect();
        building.add_level(level, json!({}));
        for NavVertex(x, y, NavParameters { name, others }) in &vertices {
            building.points.push(point(level, name.as_deref().unwrap_or_default(), Some((*x, *y)), |key| {
                parameter(others, key)
            }));
        }
        let mut keys = BTreeMap::new();
        for Edge(from, to, parameters) in self.lanes.unwrap_or_default() {
            let door = text(&parameter(&parameters, "door_name"));
            let doors = door.map(|name| {
                keys.entry(name).or_insert_with_key(|name| building.add_door(level, name, json!({}))).clone()
            });
            let metres = Some(length(ends(&places, level, from, to)?));
            building.lanes.push(Lane {
                from: first + from,
                to: first + to,
                metres,
                doors: doors.into_iter().collect(),
                graph: graph.to_owned(),
            });
        }
        Ok(())
    }
}
