//! What a robot has said about itself. It outlives the robot's process, and through the supervisor the
//! proxy's, so handshakes and lists can be answered while the robot restarts.

use std::borrow::Cow;
use std::collections::BTreeMap;

use fleet_config::{Metadata, StopTool};
use fleet_mcp::declaration::{Capability, Declaration};
use fleet_mcp::tool::{may_be_fitted, rename_mentions};
use fleet_mcp::wire::{Json, Object};
use fleet_mcp::{Revision, key};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::tool::{self, Tool};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];
    /// The lists that have a change notification. That of resources also covers templates.
    pub const ANNOUNCED: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    pub fn asked_by(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|list| list.method() == method)
    }

    pub fn method(self) -> &'static str {
        ["tools/list", "prompts/list", "resources/list", "resources/templates/list"][self as usize]
    }

    /// The key of the items in a result.
    pub fn key(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self as usize]
    }

    pub fn capability(self) -> &'static str {
        ["tools", "prompts", "resources", "resources"][self as usize]
    }

    pub fn changed_notification(self) -> String {
        format!("notifications/{}/list_changed", self.capability())
    }

    /// The list's key in the filter of `subscriptions/listen`.
    pub fn filter_key(self) -> String {
        format!("{}ListChanged", self.capability())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Profile {
    /// The revision that the robot is spoken to in.
    pub revision: Revision,
    pub server_info: Json,
    pub capabilities: Value,
    pub instructions: Option<String>,
    /// The robot died of the protocol probe, so it is sent no method that it might not know.
    pub is_fragile: bool,
    /// True of the server inside the proxy, the only one that may open a tool to every caller.
    #[serde(skip)]
    pub is_fleets_own: bool,
    /// Each list whole, as one array.
    lists: [Option<Json>; 4],
    #[serde(skip)]
    tools: Vec<Tool>,
    /// Where each name is in `tools`.
    #[serde(skip)]
    positions: BTreeMap<String, usize>,
    /// What was wrong with the tools as the robot listed them.
    #[serde(skip)]
    pub faults: Vec<String>,
}

impl Profile {
    /// From the result of `initialize` or of `server/discover`.
    pub fn new(revision: Revision, result: &Object, name: &str) -> Self {
        let result = result.to_json().tree();
        let info = [&result["serverInfo"], &result["_meta"][key::SERVER_INFO]]
            .into_iter()
            .find_map(Value::as_object);
        // Clients require a name and a version, and servers written by hand forget them.
        let mut info = info.cloned().unwrap_or_default();
        info.entry("name").or_insert_with(|| name.into());
        info.entry("version").or_insert_with(|| "0".into());
        Self {
            revision,
            server_info: Json::of(&info),
            capabilities: result["capabilities"].as_object().cloned().unwrap_or_default().into(),
            instructions: result["instructions"].as_str().map(str::to_owned),
            is_fragile: false,
            is_fleets_own: name == fleet_mcp::endpoint::FLEET,
            lists: Default::default(),
            tools: Vec::new(),
            positions: BTreeMap::new(),
            faults: Vec::new(),
        }
    }

    /// These lists, with what a later handshake has said.
    pub fn redescribed(self, Self { server_info, capabilities, instructions, .. }: Self) -> Self {
        Self { server_info, capabilities, instructions, ..self }
    }

    pub fn restore(stored: &str) -> Option<Self> {
        let mut profile: Self = serde_json::from_str(stored).ok()?;
        profile.index_tools();
        Some(profile)
    }

    pub fn list(&self, list: List) -> Option<&Json> {
        self.lists[list as usize].as_ref()
    }

    pub fn set_list(&mut self, list: List, items: Json) {
        self.lists[list as usize] = Some(items);
        if list == List::Tools {
            self.index_tools();
        }
    }

    fn index_tools(&mut self) {
        (self.tools, self.faults) =
            tool::read_all(self.list(List::Tools).and_then(Json::items).unwrap_or_default());
        self.positions = self.tools.iter().map(|tool| tool.name.clone()).zip(0..).collect();
    }

    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.positions.get(name).map(|position| &self.tools[*position])
    }

    /// The tool that has this name of its own, or else has it at `/mcp`.
    pub fn tool_by_either_name(&self, robot: &str, name: &str) -> Option<&Tool> {
        self.tool(name)
            .or_else(|| self.tools.iter().find(|tool| self.is_combined_name(robot, &tool.name, name)))
    }

    /// The first call that the robot itself marks as a stop.
    pub fn declared_stop(&self) -> Option<StopTool> {
        self.declared_stops().next()
    }

    pub fn declared_stops(&self) -> impl DoubleEndedIterator<Item = StopTool> {
        let stop =
            |tool: &Tool| Some(StopTool { name: tool.name.clone(), arguments: tool.stop_arguments.clone()? });
        self.tools.iter().filter_map(stop)
    }

    pub fn offers(&self, list: List) -> bool {
        !self.capabilities[list.capability()].is_null() || (list == List::Tools && !self.tools.is_empty())
    }

    pub fn declaration(&self) -> Declaration<'_> {
        Declaration(&self.capabilities["experimental"][key::ROBOT])
    }

    /// Whether the robot knows of fleet, so that fleet's keys and names mean something to it.
    pub fn has_declaration(&self) -> bool {
        self.declaration().0.is_object()
    }

    pub fn can(&self, capability: Capability) -> bool {
        let declaration = self.declaration();
        declaration.lists(capability)
            || declaration.is_first_kit(&self.server_info.tree()["version"], self.instructions.as_deref())
    }

    /// The prefix that the robot declares for its tools' names, or an empty string.
    pub fn prefix(&self) -> &str {
        self.declaration().0["prefix"].as_str().unwrap_or_default()
    }

    /// The name under which `/mcp` lists this robot's tool.
    pub fn combined_name(&self, robot: &str, tool: &str) -> String {
        match self.is_fleets_own {
            true => tool.to_owned(),
            false => tool::combined_name(robot, self.without_prefix(tool)),
        }
    }

    /// Whether `/mcp` takes `name` for this robot's tool: as listed, or as it was before it was cut to fit.
    pub fn is_combined_name(&self, robot: &str, tool: &str, name: &str) -> bool {
        match name.strip_prefix(robot).and_then(|rest| rest.strip_prefix('_')) {
            _ if self.is_fleets_own => name == tool,
            Some(rest) => {
                rest == self.without_prefix(tool)
                    || (may_be_fitted(name) && name == self.combined_name(robot, tool))
            }
            None => false,
        }
    }

    /// Replaces the names of this robot's tools in a text.
    pub fn rename_tools_in<'a>(
        &self,
        text: &'a str,
        rename: impl Fn(&str) -> Option<String>,
    ) -> Cow<'a, str> {
        rename_mentions(text, |word| rename(&self.tool(word)?.name))
    }

    pub fn without_prefix<'a>(&self, tool: &'a str) -> &'a str {
        tool.strip_prefix(self.prefix()).unwrap_or(tool)
    }

    pub fn moves(&self) -> bool {
        self.declaration().moves()
    }

    pub fn is_simulated(&self) -> bool {
        self.declaration().0["simulated"] == true
    }

    /// The capabilities that hold through the bridge, for a client of this revision.
    pub fn capabilities_for(&self, client: Revision) -> Value {
        let mut capabilities = self.capabilities.as_object().cloned().unwrap_or_default();
        // A restart or a reload can change any list, and fleet announces that.
        for list in List::ANNOUNCED.into_iter().filter(|list| self.offers(*list)) {
            let mut offered = self.capabilities[list.capability()].as_object().cloned().unwrap_or_default();
            offered.insert("listChanged".to_owned(), true.into());
            capabilities.insert(list.capability().to_owned(), offered.into());
        }
        if client.has_sessions() || self.revision.has_sessions() {
            hide_tasks(&mut capabilities);
        }
        capabilities.into()
    }
}

/// Removes the tasks capability. Session-protocol tasks would show every client the tasks of all, and do not
/// translate to the stateless protocol's.
pub fn hide_tasks(capabilities: &mut Map<String, Value>) {
    capabilities.shift_remove("tasks");
    if let Some(Value::Object(extensions)) = capabilities.get_mut("extensions") {
        extensions.shift_remove(key::TASKS);
    }
}

/// The robot's own metadata, overridden by what `fleet.yaml` gives.
pub fn metadata(profile: Option<&Profile>, overrides: &Metadata) -> Value {
    let mut metadata = json!(overrides);
    let own = profile.map_or(&Value::Null, |profile| profile.declaration().0);
    let info = profile.map(|profile| profile.server_info.tree()).unwrap_or_default();
    for (key, value) in metadata.as_object_mut().into_iter().flatten().filter(|(_, value)| value.is_null()) {
        *value = own[key].as_str().or(info[key].as_str()).unwrap_or_default().into();
    }
    metadata
}
