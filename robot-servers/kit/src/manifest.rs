use rmcp::model::JsonObject;
use serde_json::{Value, json};

use crate::{Driver, Failure, Profile, Tool};

/// All that a robot can say about itself without touching its device.
pub(crate) struct Manifest<D> {
    pub profile: Profile,
    pub prefix: String,
    simulated: bool,
    tools: Vec<Tool<D>>,
}

impl<D: Driver> Manifest<D> {
    pub fn new(profile: Profile, simulated: bool, tools: Vec<Tool<D>>) -> Self {
        Self { profile, prefix: format!("{}_", profile.key), simulated, tools }
    }

    pub fn to_json(&self) -> Value {
        json!({"metadata": self.metadata(), "tools": self.definitions()})
    }

    pub fn metadata(&self) -> JsonObject {
        self.profile.metadata(&self.prefix, self.simulated)
    }

    pub fn state_uri(&self) -> String {
        // A URI's scheme has no underscore.
        format!("{}://state", self.profile.key.replace('_', "-"))
    }

    pub fn definitions(&self) -> Vec<rmcp::model::Tool> {
        self.tools.iter().map(|tool| tool.definition(&self.prefix, self.simulated)).collect()
    }

    pub fn find(&self, name: &str) -> Result<&Tool<D>, Failure> {
        let short_name = name.strip_prefix(&self.prefix);
        self.tools.iter().find(|tool| Some(tool.name) == short_name).ok_or_else(|| {
            let names: Vec<_> = self.definitions().into_iter().map(|tool| tool.name).collect();
            Failure::not_sent(format!("Unknown tool: '{name:.64}'; this robot has {}", names.join(", ")))
        })
    }
}
