use std::sync::Arc;

use rmcp::model::JsonObject;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::twin::VirtualClock;
use crate::{Driver, Failure, Profile, Tool, Toolbox};

/// What the kit does for every robot that moves, in the words of the robot protocol.
const CAPABILITIES: [&str; 6] =
    ["responsive", "confirmed_stop", "rest_on_exit", "unclean_start", "lifeline", "check"];

type Tools<D> = Vec<Arc<Tool<D>>>;

/// All that a robot can say about itself without touching its device.
pub(crate) struct Manifest<D> {
    pub profile: Profile,
    pub prefix: String,
    /// Set in a twin that runs on virtual time.
    pub clock: Option<Arc<VirtualClock>>,
    simulated: bool,
    fixed: Tools<D>,
    found: watch::Sender<Tools<D>>,
    /// Has seen no change, so that a client which subscribes late is told of any.
    never_read: watch::Receiver<Tools<D>>,
}

impl<D: Driver> Manifest<D> {
    pub fn new(profile: Profile, simulated: bool, tools: Vec<Tool<D>>) -> Self {
        let (fixed, (found, never_read)) =
            (tools.into_iter().map(Arc::new).collect(), watch::channel(Vec::new()));
        Self {
            profile,
            prefix: format!("{}_", profile.key),
            clock: None,
            simulated,
            fixed,
            found,
            never_read,
        }
    }

    pub fn to_json(&self) -> Value {
        let mut described = json!({"metadata": self.metadata(), "tools": self.definitions()});
        if let Some((tool, arguments)) =
            self.fixed.iter().find_map(|tool| Some((tool, tool.example.as_ref()?)))
        {
            described["example"] =
                json!({"name": format!("{}{}", self.prefix, tool.name), "arguments": arguments});
        }
        described
    }

    pub fn metadata(&self) -> JsonObject {
        let mut metadata = self.profile.metadata(&self.prefix, self.simulated);
        let capabilities = CAPABILITIES.into_iter().chain(self.clock.is_some().then_some("virtual_time"));
        metadata.insert("capabilities".to_owned(), capabilities.collect());
        if let Some(timeout) = self.profile.rest_timeout {
            metadata.insert("rest_timeout_ms".to_owned(), (timeout.as_millis() as u64).into());
        }
        metadata
    }

    pub fn state_uri(&self) -> String {
        // A URI's scheme has no underscore.
        format!("{}://state", self.profile.key.replace('_', "-"))
    }

    pub fn toolbox(&self) -> Toolbox<D> {
        Toolbox(self.found.clone())
    }

    pub fn tool_changes(&self) -> watch::Receiver<Tools<D>> {
        self.never_read.clone()
    }

    pub fn definitions(&self) -> Vec<rmcp::model::Tool> {
        let found = self.found.borrow();
        let added = found.iter().filter(|tool| self.fixed.iter().all(|fixed| fixed.name != tool.name));
        self.fixed.iter().chain(added).map(|tool| tool.definition(&self.prefix, self.simulated)).collect()
    }

    pub fn find(&self, name: &str) -> Result<Arc<Tool<D>>, Failure> {
        let short_name = name.strip_prefix(&self.prefix);
        let among = |tools: &Tools<D>| tools.iter().find(|tool| Some(&*tool.name) == short_name).cloned();
        among(&self.fixed).or_else(|| among(&self.found.borrow())).ok_or_else(|| {
            let names: Vec<_> = self.definitions().into_iter().map(|tool| tool.name).collect();
            Failure::not_sent(format!("Unknown tool: '{name:.64}'; this robot has {}", names.join(", ")))
        })
    }
}
