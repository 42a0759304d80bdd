//! The tools. Each is a struct of its arguments, whose comments are what a model reads.

mod edit;
pub mod monitor;
mod places;
mod read;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use fleet_mcp::tool::{coerce, tidy_schema};
use rmcp::model::{CallToolResult, ToolAnnotations};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Result;
use crate::model::{Caller, Object};
use crate::store::{Store, Transaction};

/// The most items that a list in a result holds.
const MAX_LIST: u32 = 500;

/// The tools that use the robots' live states, which the proxy attaches to their calls.
pub const WITH_STATES: [&str; 5] =
    ["get_devices_in_room", "find_device_controls", "monitor_device", "find_place", "mark_place"];

pub trait Arguments: DeserializeOwned + JsonSchema {
    const NAME: &str;
    const READS: bool;

    fn definition() -> rmcp::model::Tool {
        let settings = schemars::generate::SchemaSettings::draft2020_12()
            .with(|settings| settings.inline_subschemas = true);
        let mut schema =
            crate::model::object(settings.into_generator().into_root_schema_for::<Self>().to_value());
        tidy_schema(&mut schema);
        let description =
            schema.shift_remove("description").and_then(|text| Some(text.as_str()?.replace('\n', " ")));
        let hints = ToolAnnotations::new()
            .read_only(Self::READS)
            .destructive(Self::NAME.starts_with("remove"))
            .open_world(false);
        rmcp::model::Tool::new(Self::NAME, description.unwrap_or_default(), schema).with_annotations(hints)
    }

    fn read(given: Object) -> Result<Self> {
        let mut given = given.into();
        for definition in DEFINITIONS.iter().filter(|definition| definition.name == Self::NAME) {
            coerce(&mut given, &definition.schema_as_json_value());
        }
        serde_json::from_value(given)
            .map_err(|error| format!("{:.300}; see this tool's schema", error.to_string()).into())
    }
}

/// A tool that is done within one transaction.
trait Tool: Arguments {
    fn run(self, tx: &Transaction) -> Result<Value>;

    fn result(self, tx: &Transaction) -> Result<CallToolResult> {
        self.run(tx).map(CallToolResult::structured)
    }
}

macro_rules! tools {
    ($($name:literal $tool:ty, reads: $reads:literal;)+) => {
        $(impl Arguments for $tool {
            const NAME: &str = $name;
            const READS: bool = $reads;
        })+

        pub static DEFINITIONS: LazyLock<Vec<rmcp::model::Tool>> =
            LazyLock::new(|| vec![$(<$tool>::definition(),)+ monitor::MonitorDevice::definition()]);

        /// Runs a tool in one transaction. `None` for an unknown name, and for `monitor_device`, which waits.
        pub fn call(store: &mut Store, caller: &Caller, name: &str, given: Object) -> Option<Result<CallToolResult>> {
            match name {
                $($name => Some(run::<$tool>(store, caller, given)),)+
                _ => None,
            }
        }
    };
}

tools! {
    "get_devices_in_room" read::GetDevicesInRoom, reads: true;
    "find_device_controls" read::FindDeviceControls, reads: true;
    "get_room_connections" read::GetRoomConnections, reads: true;
    "search_entities" read::SearchEntities, reads: true;
    "find_procedures" read::FindProcedures, reads: true;
    "get_entity" read::GetEntity, reads: true;
    "get_entity_history" read::GetEntityHistory, reads: true;
    "find_place" places::FindPlace, reads: true;
    "mark_place" places::MarkPlace, reads: false;
    "create_entity" edit::CreateEntity, reads: false;
    "update_entity" edit::UpdateEntity, reads: false;
    "remove_entity" edit::RemoveEntity, reads: false;
    "create_relationship" edit::CreateRelationship, reads: false;
    "remove_relationship" edit::RemoveRelationship, reads: false;
    "add_device_manual" edit::AddDeviceManual, reads: false;
    "add_device_image" edit::AddDeviceImage, reads: false;
    "create_procedure" edit::CreateProcedure, reads: false;
}

fn run<T: Tool>(store: &mut Store, caller: &Caller, given: Object) -> Result<CallToolResult> {
    let tool = T::read(given)?;
    if T::READS {
        store.read(caller, |tx| tool.result(tx))
    } else {
        store.write(caller, |tx| tool.result(tx))
    }
}

fn within(name: &str, given: Option<i64>, default: u32, max: u32) -> Result<u32> {
    (given.map_or(Some(default), |given| given.try_into().ok()))
        .filter(|number| (1..=max).contains(number))
        .ok_or_else(|| format!("{name} must be from 1 to {max}").into())
}
