//! Where the robots are, by their live states and the map together.

use serde_json::{Value, json};

use crate::Result;
use crate::model::{Entity, Kind, Link, object};
use crate::places::{Pose, best_fits};
use crate::reading::{Reading, Readings};
use crate::routes::Layout;
use crate::store::{Direction, Stored, Transaction};

/// How many of the map's robots are followed.
const MAX_ROBOTS: u32 = 1000;

/// A robot as the map and its live state together show it.
pub struct Sighting<'a> {
    pub name: &'a str,
    pub reading: Option<&'a Reading>,
    pub entity: Option<Stored>,
    /// The room that the map has it in.
    pub recorded_room: Option<Stored>,
    /// The ids of the zones that it is in. Empty if the map does not say.
    pub zones: Vec<String>,
    /// Whether its pose is in a frame, and on a level, that the map has places in.
    pub is_on_the_map: bool,
    /// The places that its pose is at, the most exact first, each as an id and a name.
    pub places: Vec<(String, String)>,
}

impl Sighting<'_> {
    /// Whether the robot's own pose says where it is, so that the map's record of that is out of date.
    pub fn is_followed(&self) -> bool {
        self.is_on_the_map && self.reading.is_some_and(|it| it.is_localised() && it.is_current())
    }

    /// The live values with their age. `None` if the caller has none for this robot.
    pub fn live(&self) -> Option<Value> {
        let reading = self.reading?;
        let mut live = json!({"age_seconds": reading.age_seconds()});
        for key in ["online", "moving", "battery", "pose"] {
            live[key] = reading.state[key].clone();
        }
        if !reading.is_current() {
            (live["online"], live["moving"]) =
                (json!((live["online"] == false).then_some(false)), Value::Null);
        }
        let key = match (reading.is_localised(), reading.is_current()) {
            (true, true) => "place",
            (true, false) => "last_place",
            (false, _) => "estimated_place",
        };
        live[key] = json!(self.places.first().map(|(_, name)| name));
        Some(object(live).into())
    }

    /// For a robot that the fleet has and the map lacks.
    pub fn stand_in(&self) -> Value {
        json!({"id": null, "entity_type": Kind::Robot, "name": self.name, "content": {"robot": self.name}})
    }
}

pub fn fleet_name(entity: &Entity) -> Option<&str> {
    entity.content.get("robot")?.as_str().filter(|_| entity.entity_type == Kind::Robot)
}

/// Each robot that has a reading.
pub fn sightings<'a>(tx: &Transaction<'a>) -> Result<Vec<Sighting<'a>>> {
    let readings = &tx.caller.readings;
    let robots = if readings.is_empty() { Vec::new() } else { tx.of_kind(Kind::Robot, None, MAX_ROBOTS)? };
    let entity = |name: &str| robots.iter().find(|robot| fleet_name(robot) == Some(name)).cloned();
    readings.iter().map(|(name, reading)| sight(tx, name, entity(name), Some(reading))).collect()
}

/// `name` is the robot's in the fleet.
pub fn sighting_by_name<'a>(tx: &Transaction<'a>, name: &'a str) -> Result<Sighting<'a>> {
    let entity =
        tx.of_kind(Kind::Robot, None, MAX_ROBOTS)?.into_iter().find(|robot| fleet_name(robot) == Some(name));
    sight(tx, name, entity, tx.caller.readings.get(name))
}

/// The live values of an entity, if it is a robot that has any.
pub fn live_values(tx: &Transaction, entity: &Stored, readings: &Readings) -> Result<Option<Value>> {
    match fleet_name(entity).and_then(|name| readings.get_key_value(name)) {
        Some((name, reading)) => Ok(sight(tx, name, Some(entity.clone()), Some(reading))?.live()),
        None => Ok(None),
    }
}

fn sight<'a>(
    tx: &Transaction,
    name: &'a str,
    entity: Option<Stored>,
    reading: Option<&'a Reading>,
) -> Result<Sighting<'a>> {
    let around = |inner: &Stored| tx.related(inner.n, Direction::Out, Some(Link::LocatedIn), 100);
    let (rooms, mut zones): (Vec<_>, Vec<_>) =
        (entity.as_ref().map(around).transpose()?.into_iter().flatten())
            .map(|related| related.other)
            .partition(|other| other.entity_type == Kind::Room);
    let recorded_room = rooms.into_iter().next();
    if let Some(room) = &recorded_room {
        zones = around(room)?.into_iter().map(|related| related.other).collect();
    }
    let is_level =
        |it: &&Stored| it.entity_type == Kind::Zone && it.content.get("level") != Some(&json!(false));
    let zones = zones.iter().filter(is_level).map(|zone| zone.id.clone()).collect();
    let mut sighting =
        Sighting { name, reading, entity, recorded_room, zones, is_on_the_map: false, places: Vec::new() };
    if let Some(pose) = reading.and_then(Reading::pose) {
        place(&mut sighting, &pose, &*tx.layout()?, tx);
    }
    Ok(sighting)
}

fn place(sighting: &mut Sighting, pose: &Pose, layout: &Layout, tx: &Transaction) {
    if sighting.zones.is_empty() && layout.has_several_levels(&pose.frame) {
        return;
    }
    let on_its_level = || layout.rooms_in(&pose.frame).filter(|room| room.is_on_level(&sighting.zones));
    let fits = on_its_level().filter(|room| room.is_visible_to(tx.caller));
    let fits = fits.filter_map(|room| Some((room.content.fit(pose)?, (room.id.clone(), room.name.clone()))));
    (sighting.is_on_the_map, sighting.places) = (on_its_level().next().is_some(), best_fits(fits));
}
