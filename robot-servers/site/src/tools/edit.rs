//! The tools that change the map. The author is always the caller, and never an argument.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Tool;
use crate::model::{Entity, Kind, Link, Object, Source, object};
use crate::places::Extent;
use crate::routes::for_every_graph;
use crate::store::{Stored, Transaction};
use crate::{Result, image};

const MAX_STEPS: usize = 500;

/// Adds an entity. A robot needs the property robot, its fleet name. A lift is a door.
/// Example: {"entity_type": "room", "name": "Workshop", "properties": {"area_m2": 18}}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateEntity {
    entity_type: Kind,
    #[schemars(length(min = 1, max = 255))]
    name: String,
    /// Its content.
    properties: Option<Object>,
    /// Only these keys and admins see it.
    allowed_callers: Option<Vec<String>>,
}

impl Tool for CreateEntity {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let entity = Entity::new(self.entity_type, &self.name, self.properties.unwrap_or_default());
        check_extent(&entity, &Extent::default())?;
        let stored = tx.save(Entity { allowed_callers: self.allowed_callers, ..entity })?;
        Ok(json!({"entity": tx.entity_json(&stored)?, "created": true}))
    }
}

/// Makes a new version of an entity. Example: {"entity_id": "bench lamp", "updates": {"content": {"colour": "warm"}}}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdateEntity {
    entity_id: String,
    updates: Updates,
    /// Fails unless this is current.
    expected_version: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Updates {
    name: Option<String>,
    /// Merged by key; null removes one.
    #[serde(alias = "properties")]
    content: Option<Object>,
    source_type: Option<Source>,
    /// Only these keys and admins see it; null: all.
    #[serde(default, deserialize_with = "given")]
    #[schemars(with = "Option<Vec<String>>")]
    allowed_callers: Option<Option<Vec<String>>>,
}

fn given<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Option<Option<Vec<String>>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

fn check_extent(entity: &Entity, before: &Extent) -> Result<()> {
    if entity.entity_type == Kind::Room { Extent::of(&entity.content).check(before) } else { Ok(()) }
}

fn current(tx: &Transaction, typed: &str, expected_version: Option<String>) -> Result<Stored> {
    let stored = tx.find(typed, &[])?;
    match expected_version {
        Some(expected) if expected != stored.version => Err(format!(
            "{} has changed it, and its version is now {}; read it again, then repeat",
            stored.user_id, stored.version
        )
        .into()),
        _ => Ok(stored),
    }
}

impl Tool for UpdateEntity {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let Updates { name, content, source_type, allowed_callers } = self.updates;
        let mut applied = object(json!({"name": name, "content": content, "source_type": source_type}));
        applied.extend(allowed_callers.as_ref().map(|names| ("allowed_callers".to_owned(), json!(names))));
        let mut entity = current(tx, &self.entity_id, self.expected_version)?.entity;
        if applied.is_empty() {
            return Err("updates is empty; give name, content, source_type or allowed_callers".into());
        }
        let extent = Extent::of(&entity.content);
        entity.name = name.map_or(entity.name, |name| name.trim().to_owned());
        entity.source_type = source_type.unwrap_or(entity.source_type);
        entity.allowed_callers = allowed_callers.unwrap_or(entity.allowed_callers);
        for (key, value) in content.unwrap_or_default() {
            if value.is_null() {
                entity.content.shift_remove(&key)
            } else {
                entity.content.insert(key, value)
            };
        }
        check_extent(&entity, &extent)?;
        let shown = tx.entity_json(&tx.save(entity)?)?;
        Ok(
            json!({"entity_id": shown["id"], "new_version": shown["version"], "changes_applied": applied, "parent_versions": shown["parent_versions"]}),
        )
    }
}

/// Removes an entity with its relationships, manuals and images.
/// Example: {"entity_id": "Workshop"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveEntity {
    entity_id: String,
    /// Fails unless this is current.
    expected_version: Option<String>,
}

impl Tool for RemoveEntity {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let stored = current(tx, &self.entity_id, self.expected_version)?;
        if stored.entity_type == Kind::Door {
            tx.name_door_in_its_passages(&stored)?;
        }
        let removed = tx.save(Entity { removed: true, ..stored.entity })?;
        Ok(json!({"entity_id": removed.id, "new_version": removed.version, "removed": true}))
    }
}

/// Relates two entities. A door connects_to each of its rooms. located_in moves a robot.
/// Example: {"from_entity_id": "Tumbller", "to_entity_id": "kitchen", "relationship_type": "located_in"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateRelationship {
    from_entity_id: String,
    to_entity_id: String,
    relationship_type: Link,
    /// For connects_to: one_way, distance_m, via (direct, door, lift, window).
    properties: Option<Object>,
}

impl Tool for CreateRelationship {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let (from, to) = (tx.find(&self.from_entity_id, &[])?, tx.find(&self.to_entity_id, &[])?);
        let before = tx.between(&from, self.relationship_type, &to)?;
        let properties = for_every_graph(self.properties.unwrap_or_default(), before.as_ref());
        let (relationship, created) = tx.relate(&from, self.relationship_type, &to, properties)?;
        let shown = tx
            .relationship_json(&from, &relationship, &to)?
            .ok_or("`through` holds the ids of doors, and one of these is none that you know")?;
        Ok(json!({"relationship": shown, "created": created}))
    }
}

/// Removes a relationship, by id or by ends and type.
/// Example: {"from_entity_id": "bench lamp", "to_entity_id": "lab", "relationship_type": "located_in"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveRelationship {
    relationship_id: Option<String>,
    from_entity_id: Option<String>,
    to_entity_id: Option<String>,
    relationship_type: Option<Link>,
}

impl Tool for RemoveRelationship {
    fn run(self, tx: &Transaction) -> Result<Value> {
        const NONE: &str = "there is no such relationship; get_entity lists those of an entity";
        let found =
            match (self.relationship_id, self.from_entity_id, self.relationship_type, self.to_entity_id) {
                (Some(id), None, None, None) => tx.relationship(id.trim())?,
                (None, Some(from), Some(link), Some(to)) => {
                    let (from, to) = (tx.find(&from, &[])?, tx.find(&to, &[])?);
                    tx.between(&from, link, &to)?.map(|relationship| (from, relationship, to))
                }
                _ => {
                    return Err(
                        "give relationship_id, or else from_entity_id, to_entity_id and relationship_type"
                            .into(),
                    );
                }
            };
        let (from, relationship, to) = found.ok_or(NONE)?;
        let shown = tx.relationship_json(&from, &relationship, &to)?.ok_or(NONE)?;
        tx.unrelate(&from, &relationship, &to)?;
        Ok(json!({"relationship": shown, "removed": true}))
    }
}

fn link(tx: &Transaction, from: &Stored, link: Link, to: &Stored) -> Result<Option<Value>> {
    tx.relationship_json(from, &tx.relate(from, link, to, Object::new())?.0, to)
}

/// Saves a manual or image that shares the device's restriction and removal.
fn attach(tx: &Transaction, device: &Stored, entity: Entity) -> Result<Stored> {
    tx.save(Entity {
        attached_to: Some(device.id.clone()),
        allowed_callers: device.allowed_callers.clone(),
        ..entity
    })
}

/// Adds a manual to a device or robot. Example: {"device_id": "bench lamp", "title": "Lamp manual", "content": "Hold the switch to dim."}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddDeviceManual {
    device_id: String,
    title: String,
    /// Up to 1 MiB.
    content: String,
    /// Default markdown.
    format: Option<String>,
}

impl Tool for AddDeviceManual {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let device = tx.find(&self.device_id, Kind::EQUIPMENT)?;
        let content =
            object(json!({"content": self.content, "format": self.format.as_deref().unwrap_or("markdown")}));
        let manual = attach(tx, &device, Entity::new(Kind::Manual, &self.title, content))?;
        Ok(
            json!({"manual": tx.entity_json(&manual)?, "relationship": link(tx, &device, Link::DocumentedBy, &manual)?}),
        )
    }
}

/// Adds a picture to a device or robot.
/// Example: {"device_id": "bench lamp", "image_data": "R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=", "caption": "The switch"}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddDeviceImage {
    device_id: String,
    /// Base64 PNG, JPEG, GIF or WebP, to 10 MiB.
    image_data: String,
    caption: Option<String>,
}

impl Tool for AddDeviceImage {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let (device, bytes) = (tx.find(&self.device_id, Kind::EQUIPMENT)?, image::decode(&self.image_data)?);
        let mut content = object(json!(image::check(&bytes)?));
        content.extend(self.caption.map(|caption| ("caption".to_owned(), json!(caption))));
        let note =
            attach(tx, &device, Entity::new(Kind::Note, &format!("Image of {:.240}", device.name), content))?;
        tx.set_image(note.n, &bytes)?;
        Ok(json!({"image": tx.entity_json(&note)?, "relationship": link(tx, &device, Link::HasBlob, &note)?}))
    }
}

/// Writes down how something is done.
/// Example: {"title": "Change the bulb", "steps": ["Unplug it", "Swap the bulb"], "category": "maintenance", "related_entities": ["bench lamp"]}
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateProcedure {
    title: String,
    #[schemars(length(min = 1, max = MAX_STEPS))]
    steps: Vec<String>,
    category: String,
    /// Devices, robots or homes.
    related_entities: Option<Vec<String>>,
}

impl Tool for CreateProcedure {
    fn run(self, tx: &Transaction) -> Result<Value> {
        let subjects = self.related_entities.unwrap_or_default();
        if !(1..=MAX_STEPS).contains(&self.steps.len()) || subjects.len() > MAX_STEPS {
            return Err(format!(
                "a procedure has 1 to {MAX_STEPS} steps, and up to as many related entities"
            )
            .into());
        }
        let subjects: Vec<_> = subjects.iter().map(|subject| tx.find(subject, &[])).collect::<Result<_>>()?;
        let content = object(json!({"steps": self.steps, "category": self.category.trim()}));
        let procedure = tx.save(Entity::new(Kind::Procedure, &self.title, content))?;
        let relationships: Vec<_> = subjects
            .iter()
            .map(|subject| link(tx, &procedure, Link::ProcedureFor, subject))
            .collect::<Result<_>>()?;
        Ok(json!({"procedure": tx.entity_json(&procedure)?, "relationships": relationships}))
    }
}
