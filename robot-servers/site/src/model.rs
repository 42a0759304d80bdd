//! Entities, relationships and callers, and the rules for valid ones.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Result;
use crate::reading::Readings;

pub type Object = Map<String, Value>;

const MAX_NAME: usize = 255;
const MAX_CONTENT: usize = 1 << 20;
const MAX_PROPERTIES: usize = 16 << 10;
const MAX_CALLERS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Home,
    Room,
    Device,
    Robot,
    Zone,
    Door,
    Window,
    Procedure,
    Manual,
    Note,
    Schedule,
    Automation,
    App,
}

impl Kind {
    /// The kinds that tools accept as a device: a robot is placed and documented like one.
    pub const EQUIPMENT: &[Self] = &[Self::Device, Self::Robot];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    LocatedIn,
    PartOf,
    ConnectsTo,
    Controls,
    Manages,
    Monitors,
    Automates,
    TriggeredBy,
    DocumentedBy,
    ProcedureFor,
    ControlledByApp,
    HasBlob,
}

impl Link {
    fn pairs(self) -> &'static [(Kind, Kind)] {
        use Kind::*;
        match self {
            Self::LocatedIn => &[(Device, Room), (Device, Zone), (Room, Zone), (Room, Home), (Zone, Home)],
            Self::PartOf => &[(Room, Home), (Zone, Home), (Device, Zone)],
            Self::ConnectsTo => &[(Room, Room), (Door, Room), (Window, Room), (Zone, Zone)],
            Self::Controls => {
                &[(Device, Device), (Automation, Device), (Schedule, Device), (Schedule, Automation)]
            }
            Self::Manages => &[(Automation, Device), (Schedule, Automation)],
            Self::Monitors => &[(Device, Room), (Device, Zone), (Automation, Device)],
            Self::Automates => &[(Automation, Device), (Automation, Room), (Automation, Zone)],
            Self::TriggeredBy => &[(Automation, Device), (Automation, Schedule)],
            Self::DocumentedBy => &[(Device, Manual), (Device, Procedure), (Home, Manual), (Room, Note)],
            Self::ProcedureFor => &[(Procedure, Device), (Procedure, Home)],
            Self::ControlledByApp => &[(Device, App), (Home, App), (Automation, App)],
            Self::HasBlob => &[(Device, Note), (Manual, Note), (App, Note), (Home, Note)],
        }
    }

    pub fn check(self, from: &Entity, to: &Entity) -> Result<()> {
        let as_device = |kind| if kind == Kind::Robot { Kind::Device } else { kind };
        if from.id == to.id {
            return Err("an entity cannot be related to itself".into());
        } else if self.pairs().contains(&(as_device(from.entity_type), as_device(to.entity_type))) {
            return Ok(());
        }
        let valid: Vec<_> = self
            .pairs()
            .iter()
            .map(|(from, to)| format!("{} → {}", variant_name(from), variant_name(to)))
            .collect();
        let (link, from, to) =
            (variant_name(&self), variant_name(&from.entity_type), variant_name(&to.entity_type));
        Err(format!("{link} cannot go {from} → {to}; it goes {}", valid.join(", ")).into())
    }
}

/// How a variant is spelled in JSON and in the database.
pub fn variant_name(variant: &impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().to_owned()
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Homekit,
    Matter,
    #[default]
    Manual,
    Imported,
    Generated,
}

/// One version of an entity. The defaults are for files written by hand.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entity {
    pub id: String,
    #[serde(default)]
    pub version: String,
    pub entity_type: Kind,
    pub name: String,
    #[serde(default)]
    pub content: Object,
    #[serde(default)]
    pub source_type: Source,
    #[serde(default)]
    pub user_id: String,
    #[serde(default)]
    pub created_at: String,
    #[serde(default)]
    pub updated_at: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_callers: Option<Vec<String>>,
    /// The device whose restriction and removal this manual or image shares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attached_to: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
}

impl Entity {
    pub fn new(entity_type: Kind, name: &str, content: Object) -> Self {
        let (version, user_id, created_at, updated_at) = Default::default();
        let (id, name, source_type) = (new_id(), name.trim().to_owned(), Source::Manual);
        Self {
            id,
            version,
            entity_type,
            name,
            content,
            source_type,
            user_id,
            created_at,
            updated_at,
            allowed_callers: None,
            attached_to: None,
            removed: false,
        }
    }

    /// Advances the entity to its next version. Versions sort as text, even if the clock has been set back.
    pub fn stamp(&mut self, author: &str) {
        let counter = self
            .version
            .split_once("+00:00-")
            .and_then(|(_, rest)| rest.split('-').next()?.parse::<u32>().ok());
        self.updated_at = now().max(std::mem::take(&mut self.updated_at));
        self.version = format!("{}-{:06}-{author}", self.updated_at, counter.unwrap_or(0).saturating_add(1));
        self.user_id = author.to_owned();
        if self.created_at.is_empty() {
            self.created_at = self.updated_at.clone();
        }
    }

    /// Whether the version has the form that [`Self::stamp`] writes. Otherwise the next one might not sort
    /// after it.
    pub fn is_stamped(&self) -> bool {
        let rest = self.version.strip_prefix(&self.updated_at).and_then(|rest| rest.strip_prefix('-'));
        let has_counter = rest.and_then(|rest| rest.split_once('-')).is_some_and(|(counter, _)| {
            counter.len() == 6 && counter.bytes().all(|byte| byte.is_ascii_digit())
        });
        has_counter && self.updated_at.ends_with("+00:00")
    }

    pub fn check(&self) -> Result<()> {
        let is_caller = |name: &String| (1..=64).contains(&name.len());
        let names_a_robot =
            self.content.get("robot").is_some_and(|name| name.as_str().is_some_and(|name| !name.is_empty()));
        Err(if crate::names::fold(&self.name).is_empty()
            || self.name.chars().count() > MAX_NAME
            || self.name.contains(char::is_control)
        {
            format!("a name has 1 to {MAX_NAME} characters, on one line")
        } else if !(1..=MAX_NAME).contains(&self.id.len()) {
            format!("an id has 1 to {MAX_NAME} bytes")
        } else if json!(self.content).to_string().len() > MAX_CONTENT {
            "an entity's content may take 1 MiB; split it".to_owned()
        } else if self.entity_type == Kind::Robot && !names_a_robot {
            "a robot needs the property \"robot\": its name in the fleet, as fleet_list_robots gives it"
                .to_owned()
        } else if self
            .allowed_callers
            .as_ref()
            .is_some_and(|names| names.len() > MAX_CALLERS || !names.iter().all(is_caller))
        {
            format!("allowed_callers holds up to {MAX_CALLERS} names of keys")
        } else {
            return Ok(());
        }
        .into())
    }

    pub fn summary(&self) -> Value {
        json!({"id": self.id, "name": self.name, "type": self.entity_type})
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Relationship {
    #[serde(default = "new_id")]
    pub id: String,
    pub from_entity_id: String,
    pub to_entity_id: String,
    pub relationship_type: Link,
    #[serde(default)]
    pub properties: Object,
    #[serde(default)]
    pub user_id: String,
    #[serde(default = "now")]
    pub created_at: String,
    #[serde(default = "now")]
    pub updated_at: String,
}

impl Relationship {
    /// Checks the properties' size, and the types of those that routing reads.
    pub fn check_properties(&self) -> Result<()> {
        let is = |key: &str, is_right: fn(&Value) -> bool| self.properties.get(key).is_none_or(is_right);
        let is_distance = |value: &Value| value.as_f64().is_some_and(|metres| (0.0..1e7).contains(&metres));
        let is_way =
            |via: &Value| ["direct", "door", "lift", "window"].contains(&via.as_str().unwrap_or_default());
        let is_passage =
            is("one_way", Value::is_boolean) && is("distance_m", is_distance) && is("via", is_way);
        if json!(self.properties).to_string().len() > MAX_PROPERTIES {
            Err("a relationship's properties may take 16 KiB".into())
        } else if self.relationship_type == Link::ConnectsTo && !is_passage {
            Err("one_way is true or false, distance_m a number of metres, and via one of direct, door, lift and window".into())
        } else {
            Ok(())
        }
    }
}

#[derive(Debug, Clone)]
pub struct Caller {
    pub name: String,
    /// An admin sees every entity, restricted or not.
    pub is_admin: bool,
    pub readings: Readings,
}

impl Caller {
    /// A caller that sees only unrestricted entities.
    pub fn public() -> Self {
        Self { name: String::new(), is_admin: false, readings: Readings::new() }
    }

    pub fn admin(name: &str) -> Self {
        Self { name: name.to_owned(), is_admin: true, ..Self::public() }
    }
}

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

pub fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH))
        .to_string()
        .replace('Z', "+00:00")
}

/// The members of a JSON object that are not null.
pub fn object(value: Value) -> Object {
    let Value::Object(members) = value else { return Object::new() };
    members.into_iter().filter(|(_, member)| !member.is_null()).collect()
}
