//! The tools that tie places to where robots are.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Tool;
use crate::Result;
use crate::live::{Sighting, sighting_by_name, sightings};
use crate::model::{Entity, Kind, Link, Object, object};
use crate::places::Extent;
use crate::store::{Stored, Transaction};

/// How near a robot must be to count as at a spot that was marked, in metres.
const SPOT_RADIUS: f64 = 0.5;
/// The most places that the console's map is given.
const MAX_DRAWN: usize = 2000;

/// Gives a place's pose; with no place, where the robots are. Example: {"place": "kitchen"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindPlace {
    place: Option<String>,
    /// Fails unless on its level.
    robot: Option<String>,
    /// For the console's map: every place, and the zones of each robot.
    #[schemars(skip)]
    #[serde(default)]
    all: bool,
}

impl Tool for FindPlace {
    fn run(self, tx: &Transaction) -> Result<Value> {
        if self.all {
            return all_places(tx);
        }
        let Some(typed) = self.place else {
            let whereabouts = |sighting: &Sighting| {
                let mut shown = sighting.live().unwrap_or_default();
                if let Some(room) = sighting.recorded_room.as_ref().filter(|_| !sighting.is_followed()) {
                    shown["recorded_place"] = json!(room.name);
                }
                (sighting.name.to_owned(), shown)
            };
            return Ok(json!({"robots": sightings(tx)?.iter().map(whereabouts).collect::<Object>()}));
        };
        let room = tx.find(&typed, &[Kind::Room])?;
        let pose = Extent::of(&room.content).pose().ok_or_else(|| {
            format!(
                "{:?} has no pose; bring a robot there and call mark_place, or set its content.pose",
                room.name
            )
        })?;
        if let Some(robot) = &self.robot {
            check_level(tx, &sighting_by_name(tx, robot.trim())?, &room, &pose.frame)?;
        }
        Ok(json!({"place": room.summary(), "pose": pose}))
    }
}

fn all_places(tx: &Transaction) -> Result<Value> {
    let names = |zones: &[String]| {
        let name = |id: &String| Ok(tx.by_id(id)?.map(|zone| zone.name.clone()));
        zones.iter().filter_map(|id| name(id).transpose()).collect::<Result<Vec<_>>>()
    };
    let layout = tx.layout()?;
    let rooms = layout.places.iter().filter(|it| it.entity_type == Kind::Room && it.is_visible_to(tx.caller));
    let mut posed = rooms.filter_map(|room| Some((room, room.content.pose()?)));
    let places = posed.by_ref().take(MAX_DRAWN).map(|(room, pose)| {
        let (bounds, zones) = (room.content.bounds(), names(&room.zones)?);
        Ok(json!({"id": room.id, "name": room.name, "pose": pose, "bounds": bounds, "zones": zones}))
    });
    let places = places.collect::<Result<Vec<_>>>()?;
    let zones_of = |robot: &Sighting| Ok((robot.name.to_owned(), json!({"zones": names(&robot.zones)?})));
    let robots = sightings(tx)?.iter().map(zones_of).collect::<Result<Object>>()?;
    Ok(json!({"places": places, "places_left_out": posed.count(), "robots": robots}))
}

/// A pose says nothing of the level, so that comes from where the map has the robot.
fn check_level(tx: &Transaction, robot: &Sighting, room: &Stored, frame: &str) -> Result<()> {
    let layout = tx.layout()?;
    let is_on_its_level =
        layout.number_of(&room.id).is_some_and(|it| layout.places[it].is_on_level(&robot.zones));
    if robot.zones.is_empty() && layout.has_several_levels(frame) {
        Err(unknown_level(robot).into())
    } else if is_on_its_level {
        Ok(())
    } else {
        Err(format!(
            "{:?} is on another level than {}. Once it has been taken there, say so with create_relationship: \
             it is located_in a room of that level",
            room.name, robot.name
        )
        .into())
    }
}

fn unknown_level(robot: &Sighting) -> String {
    let name = robot.name;
    let add = match robot.entity {
        Some(_) => String::new(),
        None => format!("add it with create_entity, as a robot with the property \"robot\": {name:?}, and "),
    };
    format!(
        "the map has several levels, and does not say which {name:.64} is on; {add}relate it as located_in a room"
    )
}

/// Names the spot where a robot stands, or moves that place there.
/// Example: {"name": "Window seat", "robot": "base"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MarkPlace {
    #[schemars(length(min = 1, max = 255))]
    name: String,
    robot: String,
}

impl Tool for MarkPlace {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let typed = self.robot.trim();
        let named = tx.find(typed, &[Kind::Robot]).ok().filter(|_| !tx.caller.readings.contains_key(typed));
        let name = named.as_ref().and_then(|robot| crate::live::fleet_name(robot)).unwrap_or(typed);
        let (name, reading) = tx.caller.readings.get_key_value(name).ok_or_else(|| {
            format!(
                "no robot named {typed:.64} gives its state to you; fleet_get_overview lists those that do"
            )
        })?;
        let pose = match reading.pose() {
            _ if !reading.is_current() => Err(format!("{name} is offline, or its state is old; check on it")),
            _ if reading.state["moving"] == true => Err(format!("{name} is moving; stop it first")),
            Some(pose) if reading.is_localised() => Ok(pose),
            Some(_) => Err(format!(
                "the pose of {name} is only reckoned, and would drift; localise it in a map first"
            )),
            None => Err(format!(
                "{name} does not report where it is; set the place's content.pose with update_entity"
            )),
        }?;
        let robot = sighting_by_name(tx, name)?;
        let existing =
            tx.has_room_named(&self.name)?.then(|| tx.find(&self.name, &[Kind::Room])).transpose()?;
        if robot.zones.is_empty() && tx.layout()?.has_several_levels(&pose.frame) {
            return Err(unknown_level(&robot).into());
        }
        let Some(room) = existing else { return add_spot(tx, &self.name, json!(pose), &robot) };
        check_level(tx, &robot, &room, &pose.frame)?;
        if !Extent::of(&room.content).admits(&pose) {
            let why = format!(
                "{name} is outside the bounds of {:?}; bring it there, or change them first",
                room.name
            );
            return Err(why.into());
        }
        let mut entity = room.entity;
        entity.content.insert("pose".to_owned(), json!(pose));
        Ok(json!({"entity": tx.entity_json(&tx.save(entity)?)?, "created": false}))
    }
}

/// The spot joins the robot's level, and the room around it, so that routes lead to it.
fn add_spot(tx: &Transaction, name: &str, pose: Value, robot: &Sighting) -> Result<Value> {
    let spot =
        tx.save(Entity::new(Kind::Room, name, object(json!({"pose": pose, "radius_m": SPOT_RADIUS}))))?;
    let around = robot.places.last().map(|(id, _)| (id, Link::ConnectsTo));
    for (id, link) in robot.zones.iter().map(|id| (id, Link::LocatedIn)).chain(around) {
        tx.by_id(id)?.map(|other| tx.relate(&spot, link, &other, Object::new())).transpose()?;
    }
    Ok(json!({"entity": tx.entity_json(&spot)?, "created": true}))
}
