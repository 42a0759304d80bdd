//! Imports Home Assistant's registries. Only four files are opened, since others in their folder hold
//! credentials, and nothing that identifies hardware is taken.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::draft::Draft;
use super::{json_of, text_of};
use crate::Result;
use crate::model::{Kind, Link};

/// Each registry's file name, and the JSON key of its list.
const REGISTRIES: [(&str, &str); 4] = [
    ("core.floor_registry", "floors"),
    ("core.area_registry", "areas"),
    ("core.device_registry", "devices"),
    ("core.entity_registry", "entities"),
];
/// The domains whose entities can be set.
const SETTABLE: [&str; 20] = [
    "alarm_control_panel",
    "button",
    "climate",
    "cover",
    "fan",
    "humidifier",
    "lawn_mower",
    "light",
    "lock",
    "media_player",
    "number",
    "remote",
    "scene",
    "select",
    "siren",
    "switch",
    "text",
    "vacuum",
    "valve",
    "water_heater",
];

pub fn is_registry(path: &Path) -> bool {
    path.is_file() && REGISTRIES.iter().any(|(name, _)| path.ends_with(name))
}

/// `path` is one of the registries, their folder, or the one above that.
pub fn read(path: &Path, name: Option<&str>) -> Result<Vec<Draft>> {
    let folder = match path.parent() {
        Some(folder) if path.is_file() => folder.to_owned(),
        _ => Some(path.join(".storage")).filter(|inner| inner.is_dir()).unwrap_or(path.to_owned()),
    };
    let [floors, areas, devices, entities] = REGISTRIES.map(|(name, list)| items(&folder.join(name), list));
    let (floors, areas, devices, entities) = (floors?, areas?, devices?, entities?.unwrap_or_default());
    let key = |kind: &str, id: &Value| {
        format!("home-assistant/{}/{kind}/{}", name.unwrap_or_default(), id.as_str().unwrap_or_default())
    };
    let draft = |kind: &str, items: Option<Vec<Value>>, fill: &dyn Fn(&mut Draft, &Value)| {
        let mut draft = Draft::new(key(kind, &Value::Null));
        items?.iter().for_each(|item| fill(&mut draft, item));
        Some(draft)
    };

    let mut services = BTreeMap::<_, Vec<_>>::new();
    let is_enabled = |item: &&Value| item["disabled_by"].is_null();
    for entity in entities.iter().filter(is_enabled) {
        services
            .entry(entity["device_id"].as_str().or(entity["entity_id"].as_str()))
            .or_default()
            .push(service(entity));
    }
    // An entity that has an area but no device is imported as a device.
    let loose = entities
        .iter()
        .filter(is_enabled)
        .filter(|entity| entity["device_id"].is_null() && entity["area_id"].is_string());
    let loose = loose.map(
        |entity| json!({"id": entity["entity_id"], "name": name_of(entity), "area_id": entity["area_id"]}),
    );
    let drafts = [
        draft("floor", floors, &|draft, floor| {
            draft.add(
                &key("floor", &floor["floor_id"]),
                Kind::Zone,
                name_of(floor),
                json!({"level": floor["level"], "aliases": listed(&floor["aliases"])}),
            );
        }),
        draft("area", areas, &|draft, area| {
            let own = key("area", &area["id"]);
            draft.add(
                &own,
                Kind::Room,
                name_of(area),
                json!({"aliases": listed(&area["aliases"]), "labels": listed(&area["labels"])}),
            );
            draft.link(&own, Link::LocatedIn, &key("floor", &area["floor_id"]), json!({}));
        }),
        draft(
            "device",
            devices.map(|devices| physical_devices(devices).into_iter().chain(loose).collect()),
            &|draft, device| {
                let (own, mut content) =
                    (key("device", &device["id"]), json!({"services": services.get(&device["id"].as_str())}));
                ["manufacturer", "model", "sw_version", "disabled_by"]
                    .into_iter()
                    .for_each(|fact| content[fact] = device[fact].clone());
                draft.add(&own, Kind::Device, name_of(device), content);
                // An entity's own area overrides its device's.
                let own_services = services.get(&device["id"].as_str()).into_iter().flatten();
                let areas = own_services.map(|service| {
                    if service["area"].is_string() { &service["area"] } else { &device["area_id"] }
                });
                for area in areas.chain(
                    Some(&device["area_id"]).filter(|_| !services.contains_key(&device["id"].as_str())),
                ) {
                    draft.link(&own, Link::LocatedIn, &key("area", area), json!({}));
                }
            },
        ),
    ];
    let drafts: Vec<_> = drafts.into_iter().flatten().collect();
    match drafts.is_empty() {
        true => Err(format!(
            "{} has no core.area_registry or core.device_registry; name Home Assistant's folder",
            folder.display()
        )
        .into()),
        false => Ok(drafts),
    }
}

/// The items of a registry. `None` if the file is missing.
fn items(path: &Path, list: &str) -> Result<Option<Vec<Value>>> {
    if !path.exists() {
        return Ok(None);
    }
    let file: Value = json_of(path, &text_of(path)?)?;
    let items = file["data"][list]
        .as_array()
        .ok_or_else(|| format!("{} has no data.{list}; check that it is whole", path.display()))?;
    let items: Vec<_> =
        items.iter().chain(file["data"]["child_devices"].as_array().into_iter().flatten()).collect();
    let id = match list {
        "floors" => "floor_id",
        "entities" => "entity_id",
        _ => "id",
    };
    match items.iter().position(|item| !item[id].is_string()) {
        Some(index) => Err(format!("{}: item {} of {list} has no {id}", path.display(), index + 1).into()),
        None => Ok(Some(items.into_iter().cloned().collect())),
    }
}

/// Leaves out online services. A child device with no area of its own gets its parent's.
fn physical_devices(mut devices: Vec<Value>) -> Vec<Value> {
    const MAX_GENERATIONS: usize = 8;
    let by_id: BTreeMap<_, _> = devices.iter().map(|device| (device["id"].as_str(), device)).collect();
    let area_of = |device| {
        let line = std::iter::successors(Some(device), |child: &&Value| {
            by_id.get(&child["parent_device_id"].as_str()).copied()
        });
        line.take(MAX_GENERATIONS).map(|it| it["area_id"].clone()).find(Value::is_string).unwrap_or_default()
    };
    let areas: Vec<_> = devices.iter().map(area_of).collect();
    devices.iter_mut().zip(areas).for_each(|(device, area)| device["area_id"] = area);
    devices.retain(|device| device["entry_type"] != "service");
    devices
}

fn name_of(item: &Value) -> &str {
    let names = ["name_by_user", "name", "original_name", "model", "entity_id", "id", "floor_id"]
        .map(|key| item[key].as_str());
    names.into_iter().flatten().find(|name| !crate::names::fold(name).is_empty()).unwrap_or_default()
}

fn listed(value: &Value) -> Option<&Vec<Value>> {
    value.as_array().filter(|items| !items.is_empty())
}

/// Describes an entity as a service with one control. The control has no value, since registries hold no live
/// state.
fn service(entity: &Value) -> Value {
    let domain = entity["entity_id"].as_str().and_then(|id| id.split('.').next()).unwrap_or_default();
    let perms = if SETTABLE.contains(&domain) { json!(["pr", "pw"]) } else { json!(["pr"]) };
    let control = crate::model::object(
        json!({"type": name_of(entity), "unit": entity["unit_of_measurement"], "perms": perms}),
    );
    crate::model::object(json!({"type": domain, "entity_id": entity["entity_id"], "area": entity["area_id"], "characteristics": [control]})).into()
}
