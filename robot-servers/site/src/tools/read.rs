//! The tools that only read.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rmcp::model::{CallToolResult, ContentBlock};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{MAX_LIST, Tool, within};
use crate::Result;
use crate::live::{live_values, sightings};
use crate::model::{Kind, Link};
use crate::names::fold;
use crate::routes::{Layout, Passage};
use crate::store::{Direction, Related, Stored, Transaction};

const MAX_QUERY: usize = 1000;

/// Puts `items` under `key`, and flags truncation. To detect that, fetch one item more than [`MAX_LIST`].
fn with_items(mut result: Value, key: &str, mut items: Vec<Value>) -> Value {
    if items.len() > MAX_LIST as usize {
        items.truncate(MAX_LIST as usize);
        result["truncated"] = json!(true);
    }
    (result["count"], result[key]) = (json!(items.len()), json!(items));
    result
}

fn with_list(result: Value, key: &str, tx: &Transaction, found: &[Stored]) -> Result<Value> {
    let shown = found.iter().take(MAX_LIST as usize + 1).map(|stored| tx.entity_json(stored));
    Ok(with_items(result, key, shown.collect::<Result<_>>()?))
}

fn with_live(mut entity: Value, live: Option<Value>) -> Value {
    live.into_iter().for_each(|live| entity["live"] = live);
    entity
}

/// Lists the devices and robots in a room, robots live. Example: {"room_name": "kitchen"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetDevicesInRoom {
    room_name: String,
}

impl Tool for GetDevicesInRoom {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let room = tx.find(&self.room_name, &[Kind::Room])?;
        let inside = tx.related(room.n, Direction::In, Some(Link::LocatedIn), MAX_LIST + 1)?;
        let (mut devices, robots) = (Vec::new(), sightings(tx)?);
        let is_followed = |device: &Stored| {
            robots
                .iter()
                .any(|it| it.is_followed() && it.entity.as_ref().is_some_and(|own| own.n == device.n))
        };
        for device in inside.iter().map(|related| &related.other).filter(|device| !is_followed(device)) {
            devices.push(with_live(tx.entity_json(device)?, live_values(tx, device, &tx.caller.readings)?));
        }
        for robot in
            robots.iter().filter(|it| it.is_followed() && it.places.iter().any(|(id, _)| *id == room.id))
        {
            let shown =
                robot.entity.as_ref().map_or(Ok(robot.stand_in()), |entity| tx.entity_json(entity))?;
            devices.push(with_live(shown, robot.live()));
        }
        Ok(with_items(json!({"room": tx.entity_json(&room)?}), "devices", devices))
    }
}

/// Lists a device's controls as recorded, or a robot's live values; operates nothing.
/// Example: {"device_name": "bench lamp"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindDeviceControls {
    device_name: String,
}

impl Tool for FindDeviceControls {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let device = tx.find(&self.device_name, Kind::EQUIPMENT)?;
        let services = || device.content.get("services").and_then(Value::as_array).into_iter().flatten();
        let control = |it: &Value| {
            let writable = it["perms"].as_array().is_some_and(|perms| perms.contains(&json!("pw")));
            json!({"name": it["type"], "type": it["format"].as_str().unwrap_or("unknown"), "value": it["value"], "writable": writable})
        };
        let mut controls: Vec<_> = services()
            .filter_map(|service| service["characteristics"].as_array())
            .flatten()
            .map(control)
            .collect();
        let kinds: Vec<_> =
            services().filter_map(|service| service["type"].as_str().or(service.as_str())).collect();
        let live = live_values(tx, &device, &tx.caller.readings)?;
        for (name, kind) in
            [("online", "bool"), ("moving", "bool"), ("battery", "integer"), ("place", "string")]
        {
            let reading = |live: &Value| {
                Some(
                    json!({"name": name, "type": kind, "value": live.get(name)?, "writable": false, "age_seconds": live["age_seconds"]}),
                )
            };
            controls.extend(live.as_ref().and_then(reading));
        }
        Ok(
            json!({"device": with_live(tx.entity_json(&device)?, live), "controls": controls, "services": kinds}),
        )
    }
}

/// Finds the shortest path between rooms, empty if none. With no to_room, lists the exits.
/// Example: {"from_room": "dock", "to_room": "kitchen"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetRoomConnections {
    from_room: String,
    to_room: Option<String>,
}

impl Tool for GetRoomConnections {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let (from, layout) = (tx.find(&self.from_room, &[Kind::Room])?, tx.layout()?);
        let number = |room: &Stored| layout.number_of(&room.id).ok_or("the map has just changed; try again");
        let start = number(&from)?;
        let Some(to) = self.to_room.filter(|name| !name.trim().is_empty()) else {
            let connection = |passage: &Passage| {
                let via = passage
                    .doors
                    .first()
                    .map_or(json!({"id": null, "name": null, "type": "direct"}), |door| {
                        place(&layout, *door)
                    });
                json!({"to_room": place(&layout, passage.to), "via": via, "path": path(&layout, start, &[passage])})
            };
            // A way that several nav graphs have is listed once.
            let mut seen = HashSet::new();
            let exits =
                layout.exits(start, tx.caller).filter(|passage| seen.insert((passage.to, &passage.doors)));
            let connections: Vec<_> = exits.take(MAX_LIST as usize).map(connection).collect();
            return Ok(json!({"from_room": tx.entity_json(&from)?, "connections": connections}));
        };
        let to = tx.find(&to, &[Kind::Room])?;
        let route = layout.route(start, number(&to)?, tx.caller);
        let metres =
            route.as_ref().and_then(|steps| steps.iter().map(|step| step.metres).sum::<Option<f64>>());
        let (path, metres) = (
            route.map(|steps| path(&layout, start, &steps)),
            metres.map(|metres| (metres.abs() * 10.0).round() / 10.0),
        );
        Ok(
            json!({"from_room": tx.entity_json(&from)?, "to_room": tx.entity_json(&to)?, "path": path.unwrap_or_default(), "distance_m": metres}),
        )
    }
}

fn place(layout: &Layout, number: usize) -> Value {
    let place = &layout.places[number];
    json!({"id": place.id, "name": place.name, "type": place.entity_type})
}

fn path(layout: &Layout, start: usize, steps: &[&Passage]) -> Vec<Value> {
    let places = steps.iter().flat_map(|step| step.doors.iter().chain([&step.to]));
    [&start].into_iter().chain(places).map(|number| place(layout, *number)).collect()
}

/// Searches names and content for plain words. Example: {"query": "charger", "entity_types": ["device"]}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchEntities {
    #[schemars(length(min = 1, max = MAX_QUERY))]
    query: String,
    entity_types: Option<Vec<Kind>>,
    /// Default 10.
    #[schemars(range(min = 1, max = 100))]
    limit: Option<i64>,
}

impl Tool for SearchEntities {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let (limit, mut kinds) =
            (within("limit", self.limit, 10, 100)?, self.entity_types.unwrap_or_default());
        if !(1..=MAX_QUERY).contains(&self.query.trim().chars().count()) {
            return Err(format!("a query has 1 to {MAX_QUERY} characters").into());
        }
        kinds.sort_by_key(|kind| *kind as u8);
        kinds.dedup();
        let results = tx.search(&self.query, &kinds, limit as usize)?;
        Ok(json!({"query": self.query, "count": results.len(), "results": results}))
    }
}

/// Lists procedures with their steps. Example: {"category": "safety", "related_to": "Tello"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindProcedures {
    category: Option<String>,
    /// An entity.
    related_to: Option<String>,
}

impl Tool for FindProcedures {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let [category, subject] =
            [self.category, self.related_to].map(|text| text.filter(|text| !text.trim().is_empty()));
        let Some(subject) = subject else {
            return with_list(
                json!({}),
                "procedures",
                tx,
                &tx.of_kind(Kind::Procedure, category.as_deref(), MAX_LIST + 1)?,
            );
        };
        let (subject, mut found) = (tx.find(&subject, &[])?, Vec::<Stored>::new());
        for (direction, link) in [(Direction::In, Link::ProcedureFor), (Direction::Out, Link::DocumentedBy)] {
            for Related { other, .. } in tx.related(subject.n, direction, Some(link), u32::MAX)? {
                let own = other.content.get("category").and_then(Value::as_str).map(fold);
                let is_wanted = other.entity_type == Kind::Procedure
                    && category.as_deref().is_none_or(|wanted| Some(fold(wanted)) == own);
                found.extend((is_wanted && found.iter().all(|known| known.n != other.n)).then_some(other));
            }
        }
        with_list(json!({}), "procedures", tx, &found)
    }
}

/// Returns an entity, its relationships and any picture. Every tool takes a name for an id.
/// Example: {"entity_id": "Tello"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetEntity {
    entity_id: String,
}

impl Tool for GetEntity {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let (entity, mut relationships) = (tx.find(&self.entity_id, &[])?, Vec::new());
        for Related { relationship, other } in tx.related(entity.n, Direction::Out, None, MAX_LIST)? {
            relationships.extend(tx.relationship_json(&entity, &relationship, &other)?);
        }
        for Related { relationship, other } in tx.related(entity.n, Direction::In, None, MAX_LIST)? {
            relationships.extend(tx.relationship_json(&other, &relationship, &entity)?);
        }
        Ok(json!({"entity": tx.entity_json(&entity)?, "relationships": relationships}))
    }

    fn result(self, tx: &Transaction) -> Result<CallToolResult> {
        let image = tx.image(tx.find(&self.entity_id, &[])?.n)?;
        let mut result = CallToolResult::structured(self.run(tx)?);
        if let Some(bytes) = image {
            result.content.push(ContentBlock::image(
                BASE64_STANDARD.encode(&bytes),
                crate::image::check(&bytes)?.mime_type,
            ));
        }
        Ok(result)
    }
}

/// Lists an entity's versions, newest first, even once removed.
/// Example: {"entity_id": "bench lamp"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetEntityHistory {
    entity_id: String,
    /// Default 50.
    #[schemars(range(min = 1, max = MAX_LIST))]
    limit: Option<i64>,
    /// A version, for paging.
    before: Option<String>,
}

impl Tool for GetEntityHistory {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let (entity, limit) =
            (tx.find_even_removed(&self.entity_id, &[])?, within("limit", self.limit, 50, MAX_LIST)?);
        let found = tx.history(entity.n, self.before.as_deref(), limit + 1)?;
        let versions: Vec<_> = found
            .iter()
            .take(limit as usize)
            .map(|version| tx.version_json(entity.n, version))
            .collect::<Result<_>>()?;
        Ok(
            json!({"entity_id": entity.id, "count": versions.len(), "truncated": found.len() > versions.len(), "versions": versions}),
        )
    }
}
