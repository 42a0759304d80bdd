//! A robot's tool, in the forms that are made for models: at `/mcp`, and as a function spec.

use std::cell::OnceCell;
use std::rc::Rc;

use fleet_credentials::Caller;
use fleet_mcp::openai;
use fleet_mcp::tool::portable_schema;
use fleet_mcp::wire::Json;
use serde_json::Value;

use super::Bridge;
use crate::policy::Gate;
use crate::wire::{Profile, Tool};

pub struct Offer {
    pub bridge: Rc<Bridge>,
    /// Whether the caller may see it.
    pub is_shown: bool,
    profile: Rc<Profile>,
    index: usize,
    /// The tool with this caller's limits in its schema, if they have any.
    narrowed: Option<Box<Tool>>,
}

impl Offer {
    /// A robot's tools in its own order, or `only` those that have this name at `/mcp`.
    pub fn all_of(bridge: &Rc<Bridge>, caller: &Caller, only: Option<&str>) -> Vec<Self> {
        let Some(profile) = bridge.profile() else { return Vec::new() };
        let gate = Gate { name: &bridge.name, robot: &bridge.robot(), profile: &profile, caller };
        let is_wanted = |(_, tool): &(usize, &Tool)| {
            only.is_none_or(|name| profile.is_combined_name(&bridge.name, &tool.name, name))
        };
        let offer = |(index, tool): (usize, &Tool)| Self {
            bridge: Rc::clone(bridge),
            is_shown: gate.shows(&tool.name),
            profile: Rc::clone(&profile),
            index,
            narrowed: gate.limits(&tool.name).next().map(|_| {
                let mut definition = tool.definition.object().unwrap_or_default();
                gate.narrow(&tool.name, &mut definition);
                let (definition, (combined_definition, function_spec)) =
                    (definition.to_json(), Default::default());
                Box::new(Tool { definition, combined_definition, function_spec, ..tool.clone() })
            }),
        };
        profile.tools().iter().enumerate().filter(is_wanted).map(offer).collect()
    }

    pub fn tool(&self) -> &Tool {
        self.narrowed.as_deref().unwrap_or(&self.profile.tools()[self.index])
    }

    pub fn combined_name(&self) -> String {
        self.profile.combined_name(&self.bridge.name, &self.tool().name)
    }

    pub async fn combined_definition(&self) -> Json {
        let rewrite = || {
            let original = self.tool().definition.tree();
            let mut tree =
                self.portable(original.clone(), &|tool| self.profile.combined_name(&self.bridge.name, tool));
            tree["name"] = self.combined_name().into();
            // The map's examples would add a twelfth to the shipped fleet's list, which a model reads at each turn.
            if let Some(Value::String(text)) =
                tree.get_mut("description").filter(|_| self.profile.has_declaration())
            {
                text.truncate(text.find(" Example: {").filter(|_| text.ends_with('}')).unwrap_or(text.len()));
            }
            let mut definition = self.tool().definition.object().unwrap_or_default();
            // What is unchanged keeps the robot's own bytes, and so its numbers.
            for (key, value) in
                tree.as_object().into_iter().flatten().filter(|(key, it)| original[key] != **it)
            {
                definition.set(key.clone(), Json::of(value));
            }
            definition.to_json()
        };
        cached(&self.tool().combined_definition, rewrite).await
    }

    pub async fn function_spec(&self) -> Json {
        let robot = &self.bridge.name;
        let portable =
            || self.portable(self.tool().definition.tree(), &|tool| openai::function_name(robot, tool));
        cached(&self.tool().function_spec, || Json::of(&openai::function(robot, &portable()))).await
    }

    /// Gives a definition a schema that any model takes, and has its descriptions call tools by `name_of`.
    fn portable(&self, mut tree: Value, name_of: &dyn Fn(&str) -> String) -> Value {
        portable_schema(&mut tree["inputSchema"]);
        self.rename_in_descriptions(&mut tree, name_of);
        tree
    }

    fn rename_in_descriptions(&self, tree: &mut Value, name_of: &dyn Fn(&str) -> String) {
        let is_parameter = |word: &str| self.tool().parameters.iter().any(|parameter| parameter == word);
        for (key, value) in tree.as_object_mut().into_iter().flatten() {
            match value {
                Value::String(text) if key == "description" => {
                    let rename = |tool: &str| (!is_parameter(tool)).then(|| name_of(tool));
                    *text = self.profile.rename_tools_in(text, rename).into_owned();
                }
                other => self.rename_in_descriptions(other, name_of),
            }
        }
    }
}

/// Lets other calls run before each rewrite, so that a long list holds up no stop.
async fn cached(cell: &OnceCell<Json>, rewrite: impl FnOnce() -> Json) -> Json {
    if cell.get().is_none() {
        tokio::task::yield_now().await;
    }
    cell.get_or_init(rewrite).clone()
}
